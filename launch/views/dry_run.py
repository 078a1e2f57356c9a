"""What a launch would start, host by host."""

import shlex
from typing import Any

from launch.backends import slurm, ssh
from launch.backends.placement import HOME, home_overrides, shares
from launch.backends.plan import plan
from launch.runs.scripts import as_arguments
from launch.supervision.remote_hosts import first_assignments
from launch.views.terminal import out
from worker.config.settings import FLAGS, Settings
from worker.run.folder import Run, RunFolder


def print_plan(run: Run, folder: RunFolder, is_submitted: bool) -> None:
    settings = run.settings
    changed = {name: value for name in FLAGS if (value := getattr(settings, name)) != getattr(Settings(), name)}
    where = {"tmux": f"one window each in the tmux session {settings.session}", "slurm": "in a Slurm job"}
    if is_submitted:
        out.print(slurm.batch_script(run, folder))
    # After a batch script the rest are comments, so that the whole is still that script.
    prefix = "#   " if is_submitted else ""

    def print_commands(names: list[str], overrides: dict[str, Any]) -> None:
        for spec in plan(settings, folder, names, overrides):
            out.print(prefix + spec.command_line())

    out.print(
        f"# Dry run. {settings.alg} on {settings.env_id}, with these processes, "
        f"{where.get(settings.mode, 'in the background')}."
    )
    out.print(f"# They read from {folder.run_json}: {shlex.join(as_arguments(changed)) or 'the defaults'}")
    others = first_assignments(run)
    if others:
        out.print(f"# On {'NODE1' if is_submitted else 'this machine'}:")
    print_commands(shares(settings, run.hosts)[HOME], home_overrides(run))
    for agent, assignment in others.items():
        (spec,) = plan(settings, folder, [agent])
        out.print(f"# On {assignment.host}, an agent:")
        out.print(
            f"{prefix}echo {shlex.quote(shlex.join(spec.argv))} | {shlex.join(ssh.shell_on(assignment.host, settings))}"
        )
        out.print("# which starts there:")
        print_commands(assignment.names, {})
