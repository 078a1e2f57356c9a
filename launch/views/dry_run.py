"""What a launch would start, host by host."""

import shlex
from typing import Any

from launch.backends.modes import backend_for
from launch.backends.placement import HOME, first_assignments, home_overrides, shares
from launch.views.terminal import out
from worker.config.flags import as_arguments
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.settings import Settings


def print_plan(run: Manifest, folder: RunFolder, sources: dict[str, str]) -> None:
    """`sources` says where each value came from, unless it is the algorithm's own default."""
    settings, backend = run.settings, backend_for(run.settings)
    if script := backend.batch_script(run, folder):
        out.print(script)
    # After a batch script the rest are comments, so that the whole is still that script.
    prefix = "#   " if script else ""

    def print_commands(names: list[str], overrides: dict[str, Any]) -> None:
        for spec in backend.plan(folder, names, overrides):
            out.print(prefix + spec.command_line())

    out.print(
        f"# Dry run. {settings.alg} on {settings.env_id}, with these processes, "
        f"{backend.whereabouts.format(session=settings.session)}."
    )
    out.print(f"# They read these settings from {folder.run_json}:")
    for source, values in _by_source(settings, sources).items():
        out.print(f"#   From {source}: {shlex.join(as_arguments(values))}")
    others = first_assignments(run)
    if others:
        out.print(f"# On {'NODE1' if script else 'this machine'}:")
    print_commands(shares(settings, run.hosts)[HOME], home_overrides(run))
    for agent, assignment in others.items():
        (spec,) = backend.plan(folder, [agent])
        out.print(f"# On {assignment.host}, an agent:")
        out.print(
            f"{prefix}echo {shlex.quote(shlex.join(spec.argv))} | {shlex.join(backend.shell_on(assignment.host))}"
        )
        out.print("# which starts there:")
        print_commands(assignment.names, {})


def _by_source(settings: Settings, sources: dict[str, str]) -> dict[str, dict[str, Any]]:
    """In the order of the layers, of which later ones win."""
    lowest = f"the config of {settings.alg}"
    groups: dict[str, dict[str, Any]] = {source: {} for source in (lowest, *sources.values())}
    for name, value in settings.values.items():
        if name in sources or value not in (None, (), ""):
            groups[sources.get(name, lowest)][name] = value
    return {source: values for source, values in groups.items() if as_arguments(values)}
