"""The commands that start, watch and stop runs and sweeps."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from launch.cli.arguments import (
    DryRun,
    Json,
    Log,
    Overwrite,
    Preset,
    RunArgument,
    Trust,
    Wait,
    named_folder,
    own_folder,
    typed_settings,
)
from launch.cli.options import DEFAULT_COMMAND, command
from launch.sweeps.flags import MANY_MACHINES, Limits, Search, take_flags
from launch.sweeps.folder import SweepFolder
from worker.common.errors import InputError
from worker.config.presets import with_preset
from worker.settings import Settings


@command(DEFAULT_COMMAND, Settings)
def train(
    preset: Preset = None,
    dry_run: DryRun = False,
    wait: Wait = False,
    overwrite: Overwrite = False,
    trust: Trust = False,
    version: Annotated[bool, Option("--version", help="Print the versions that a run would record.")] = False,
    **flags: Any,
) -> None:
    """Start a run. The word train may be left out.

    Distributed reinforcement learning in one command. The flags below start a run, and every other command has its
    own --help.

        launch --preset cartpole -l runs/cartpole --wait
    """
    if version:
        from launch.backends.profile import versions

        return print(", ".join(f"{package} {number}" for package, number in versions().items()))
    given = with_preset(preset, typed := typed_settings(**flags))
    from launch.cli.follow import follow
    from launch.cli.listener import TerminalListener
    from launch.runs import start
    from launch.views.dry_run import print_plan

    if dry_run:
        run, folder, sources = start.dry_run(given, TerminalListener(), trust)
        chosen = {name: "your flags" if name in typed else f"the preset {preset}" for name in given}
        return print_plan(run, folder, {name: kind for name, kind in sources.items() if name not in given} | chosen)
    raise Exit(follow(start.train(given, TerminalListener(), overwrite, waits_in_queue=wait, trust=trust), wait))


@command("check")
def check(
    env_id: Annotated[str | None, Option("--env-id", "-e", metavar="ID", help="As for a run.")] = None,
    env_arg: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Likewise. May be repeated.")] = None,
    wrapper: Annotated[list[str] | None, Option(metavar="MODULE:CLASS", help="Likewise. May be repeated.")] = None,
    action_mask: Annotated[str | None, Option(metavar="SOURCE", help="Likewise.")] = None,
    max_episode_length: Annotated[str | None, Option(metavar="N", help="Likewise.")] = None,
    preset: Preset = None,
    as_json: Json = False,
) -> None:
    """Try an environment with a random policy, and say what is wrong with it or which algorithms fit.

    launch check -e Taxi-v4
    """
    flags = {"env_arg": env_arg or None, "wrapper": wrapper or None, "max_episode_length": max_episode_length}
    given = with_preset(preset, typed_settings(env_id=env_id, action_mask=action_mask, **flags))
    from launch.cli import check

    check.run(given, as_json)


@command("sweep", Search, Limits, Settings, hidden=MANY_MACHINES)
def sweep(
    preset: Preset = None,
    dry_run: DryRun = False,
    wait: Wait = False,
    overwrite: Overwrite = False,
    trust: Trust = False,
    **flags: Any,
) -> None:
    """Train with many values of some flags, and rank them.

        launch sweep --preset cartpole --grid lr=1e-3,4e-3 --grid seed=1,2,3
        launch sweep --preset cartpole --range lr=1e-4:1e-2:log --samples 20

    The flags of a run apply to every trial, except that -l, -m and --session place the sweep itself, each trial gets
    the freest GPU of --gpu, and TensorBoard is off unless asked for.
    """
    search, limits = take_flags(Search, flags), take_flags(Limits, flags)
    from launch.cli.follow_sweep import carry_out
    from launch.cli.listener import TerminalListener
    from launch.sweeps.start import plan_sweep

    listener = TerminalListener()
    plan = plan_sweep(preset, typed_settings(**flags), search, limits, listener, overwrite, trust)
    raise Exit(carry_out(plan, listener, dry_run, wait))


@command("status")
def status(run: RunArgument = None, log: Log = None, as_json: Json = False) -> None:
    """Report on a run or a sweep, live or not."""
    if isinstance(folder := named_folder(run, log), SweepFolder):
        from launch.cli import sweep_control

        return sweep_control.status(folder, as_json)
    from launch.cli import control

    control.status(folder, as_json)


@command("list")
def list_runs(
    folder: Annotated[str, Argument(metavar="[FOLDER]", help="Where to look. Default: the current folder.")] = ".",
    as_json: Json = False,
) -> None:
    """List the runs and sweeps under a folder."""
    from launch.cli import listing

    listing.run(folder, as_json)


@command("logs")
def logs(
    run: RunArgument = None,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="A process, such as w-0, or a sweep's trial. Default: all.")
    ] = None,
    log: Log = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
) -> None:
    """Print the end of the logs."""
    from launch.cli import logs

    if run and name is None and logs.is_process_name(run) and not SweepFolder(run).exists():
        run, name = None, run
    if isinstance(folder := named_folder(run, log), SweepFolder):
        from launch.cli import sweep_control

        return sweep_control.logs(folder, name, follow)
    logs.run(folder, name, follow)


@command("stop")
def stop(
    run: RunArgument = None, log: Log = None, launch_id: Annotated[str | None, Option(hidden=True)] = None
) -> None:
    """Save a checkpoint and end every process."""
    if isinstance(folder := own_folder(run, log), SweepFolder):
        if launch_id:
            raise InputError(f"{folder.path} now holds a sweep, which was left alone")
        from launch.cli import sweep_control

        raise Exit(sweep_control.stop(folder))
    from launch.cli import control

    raise Exit(control.stop(folder, launch_id))


@command("resume", Settings, keeps_values=True)
def resume(
    run: RunArgument = None,
    dry_run: DryRun = False,
    wait: Wait = False,
    source: Annotated[
        str | None,
        Option("--from", metavar="CHECKPOINT", help="Go back to this file or step of the run. Later ones are kept."),
    ] = None,
    trust: Trust = False,
    **flags: Any,
) -> None:
    """Continue a run or a sweep after a stop or a crash.

    Flags not typed keep their values. On a live run, this brings back a dead monitor.
    """
    from launch.cli.listener import TerminalListener

    folder, typed, listener = own_folder(run, flags.pop("log")), typed_settings(**flags), TerminalListener()
    if isinstance(folder, SweepFolder):
        if source is not None:
            raise InputError("--from is for one run, and this is a sweep")
        from launch.cli.follow_sweep import carry_out
        from launch.sweeps.start import plan_resume

        raise Exit(carry_out(plan_resume(folder, typed, listener, trust), listener, dry_run, wait))
    from launch.cli.follow import follow
    from launch.runs import resume
    from launch.runs.trust import check_resume
    from launch.views.dry_run import print_plan

    check_resume(folder, typed, trust)
    if dry_run:
        planned = resume.dry_run(folder, typed, listener, source)
        return print_plan(
            planned, folder, dict.fromkeys(planned.settings.values, "the run") | dict.fromkeys(typed, "your flags")
        )
    raise Exit(follow(resume.resume(folder, typed, listener, source, waits_in_queue=wait), wait))


@command("join")
def join(
    run: Annotated[str | None, Argument(metavar="[RUN]", help="A run folder. Default: the newest in ./runs.")] = None,
    log: Log = None,
    num_workers: Annotated[str, Option("--num-workers", "-w", metavar="N", help="Workers to add, or auto.")] = "auto",
    gpu: Annotated[str | None, Option("--gpu", "-gpu", metavar="N,N", help="This host's GPU ids for them.")] = None,
    remotes: Annotated[str | None, Option("--remotes", "-r", metavar="A,B", help="An address for each.")] = None,
    interface: Annotated[str | None, Option(metavar="NAME", help="This host's interface, if not the run's.")] = None,
    dry_run: DryRun = False,
    wait: Annotated[bool, Option("--wait", help="Stay in the foreground. Ctrl-C takes these workers away.")] = False,
) -> None:
    """Add workers on this host to a live run."""
    if isinstance(folder := own_folder(run, log), SweepFolder):
        raise InputError(f"{folder.path} holds a sweep, and only a run can be joined")
    from launch.cli import join

    typed = typed_settings(num_workers=num_workers, gpu=gpu, remotes=remotes, interface=interface)
    raise Exit(join.run(folder, typed, dry_run, wait))
