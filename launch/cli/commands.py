"""The command line. Each command imports what it needs when it runs, so that all of them start quickly."""

import logging
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from launch.cli.arguments import (
    Branch,
    Config,
    DryRun,
    EnvArg,
    Json,
    Last,
    Log,
    MaxSteps,
    Overwrite,
    Preset,
    RunArgument,
    Seed,
    Source,
    Wait,
    named_folder,
    named_path,
    typed_settings,
)
from launch.cli.options import DEFAULT_COMMAND, command, run_command
from launch.sweeps.finding import policy_source
from launch.sweeps.flags import MANY_MACHINES, Limits, Search, take_flags
from launch.sweeps.folder import SweepFolder
from launch.views.terminal import err
from worker.common.errors import InputError, RunFailed
from worker.common.files import output_file, real_path
from worker.config.presets import with_preset
from worker.config.settings import Settings, parse_value

if TYPE_CHECKING:
    from worker.evaluation.agent import Agent


@command(DEFAULT_COMMAND, Settings)
def train(
    preset: Preset = None,
    dry_run: DryRun = False,
    wait: Wait = False,
    overwrite: Overwrite = False,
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
    given = with_preset(preset, typed_settings(**flags))
    from launch.cli.follow import follow
    from launch.cli.listener import TerminalListener
    from launch.runs import start
    from launch.views.dry_run import print_plan

    if dry_run:
        return print_plan(*start.dry_run(given, TerminalListener()))
    raise Exit(follow(start.train(given, TerminalListener(), overwrite, waits_in_queue=wait), wait))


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
    preset: Preset = None, dry_run: DryRun = False, wait: Wait = False, overwrite: Overwrite = False, **flags: Any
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
    plan = plan_sweep(preset, typed_settings(**flags), search, limits, listener, overwrite)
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
    if isinstance(folder := named_folder(run, log), SweepFolder):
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
    **flags: Any,
) -> None:
    """Continue a run or a sweep after a stop or a crash.

    Flags not typed keep their values. On a live run, this brings back a dead monitor.
    """
    from launch.cli.listener import TerminalListener

    folder, typed, listener = named_folder(run, flags.pop("log")), typed_settings(**flags), TerminalListener()
    if isinstance(folder, SweepFolder):
        if source is not None:
            raise InputError("--from is for one run, and this is a sweep")
        from launch.cli.follow_sweep import carry_out
        from launch.sweeps.start import plan_resume

        raise Exit(carry_out(plan_resume(folder, typed, listener), listener, dry_run, wait))
    from launch.cli.follow import follow
    from launch.runs import resume
    from launch.views.dry_run import print_plan

    if dry_run:
        return print_plan(resume.dry_run(folder, typed, listener, source), folder)
    raise Exit(follow(resume.resume(folder, typed, listener, source, waits_in_queue=wait), wait))


@command("join")
def join(
    run: Annotated[str | None, Argument(metavar="[RUN]", help=f"A run folder. Default: {Settings.log}.")] = None,
    log: Log = None,
    num_workers: Annotated[str, Option("--num-workers", "-w", metavar="N", help="Workers to add, or auto.")] = "auto",
    gpu: Annotated[str | None, Option("--gpu", "-gpu", metavar="N,N", help="This host's GPU ids for them.")] = None,
    remotes: Annotated[str | None, Option("--remotes", "-r", metavar="A,B", help="An address for each.")] = None,
    interface: Annotated[str | None, Option(metavar="NAME", help="This host's interface, if not the run's.")] = None,
    dry_run: DryRun = False,
    wait: Annotated[bool, Option("--wait", help="Stay in the foreground. Ctrl-C takes these workers away.")] = False,
) -> None:
    """Add workers on this host to a live run."""
    if isinstance(folder := named_folder(run, log), SweepFolder):
        raise InputError(f"{folder.path} holds a sweep, and only a run can be joined")
    from launch.cli import join

    typed = typed_settings(num_workers=num_workers, gpu=gpu, remotes=remotes, interface=interface)
    raise Exit(join.run(folder, typed, dry_run, wait))


@command("eval")
def evaluate(
    source: Source = None,
    log: Log = None,
    episodes: Annotated[str | None, Option(metavar="N", help="Default: the run's --eval-num.")] = None,
    seed: Seed = None,
    branch: Branch = None,
    config: Config = None,
    baselines: Annotated[bool, Option(help="On Collect, also score the greedy and optimal policies.")] = True,
    as_json: Json = False,
    last: Last = False,
    env_arg: EnvArg = None,
    sample: Annotated[bool, Option("--sample", help="Draw actions from the policy, as in training.")] = False,
    max_steps: MaxSteps = None,
    csv: Annotated[str | None, Option(metavar="FILE", help="Also write a row for each episode.")] = None,
) -> None:
    """Score a trained policy.

    By default, the episodes are other than those on which it was chosen.
    """
    typed = typed_settings(seed=seed, branch=branch, config=config)
    count = parse_value("eval_num", episodes, "--episodes") if episodes is not None else None
    rows = None if csv is None else output_file(csv, ".csv")
    agent = _open_agent(source, log, last, typed, env_arg, max_steps)
    from launch.cli import evaluate

    evaluate.run(agent, count, typed.get("seed"), baselines, as_json, sample, rows)


@command("play")
def play(
    source: Source = None,
    log: Log = None,
    gif: Annotated[str | None, Option(metavar="FILE", help="Write a GIF instead. It needs no display.")] = None,
    episodes: Annotated[str, Option(metavar="N", help="How many to play.")] = "1",
    seed: Annotated[str, Option(metavar="N", help="Picks the episodes.")] = "0",
    branch: Branch = None,
    config: Config = None,
    last: Last = False,
    video: Annotated[str | None, Option(metavar="FILE", help="Write an .mp4 instead. It needs no display.")] = None,
    env_arg: EnvArg = None,
    max_steps: MaxSteps = None,
) -> None:
    """Watch a trained policy, in the terminal or as a GIF or a video."""
    typed = typed_settings(seed=seed, branch=branch, config=config)
    count = parse_value("eval_num", episodes, "--episodes")
    if gif is not None and video is not None:
        raise InputError("--video: choose either it or --gif")
    file = output_file(gif, ".gif") if gif is not None else None if video is None else output_file(video, ".mp4")
    from launch.cli.recording import prepare_rendering

    prepare_rendering(file)
    agent = _open_agent(source, log, last, typed, env_arg, max_steps)
    from launch.cli import play

    play.run(agent, count, typed["seed"], file)


@command("compare")
def compare(
    runs: Annotated[list[str] | None, Argument(metavar="RUN...", help="Runs, sweeps, or folders of them.")] = None,
    episodes: Annotated[str | None, Option(metavar="N", help="For each run. Default: 100.")] = None,
    step: Annotated[
        str | None, Option(metavar="N", help="Score near this step. Default: the shortest run's last.")
    ] = None,
    as_json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    latex: Annotated[bool, Option("--latex", help="Print LaTeX.")] = False,
) -> None:
    """Compare runs over their seeds, with confidence intervals.

    Runs that differ only in their seed form a group. Their last checkpoints are scored on fresh episodes.
    """
    forms = [
        name for name, is_on in {"json": as_json, "csv": csv, "markdown": markdown, "latex": latex}.items() if is_on
    ]
    if len(forms) > 1:
        raise InputError(f"--{forms[0]} and --{forms[1]} would both be printed. Choose one.")
    from launch.cli import compare

    compare.run([named_path(run, None) for run in runs or []], episodes, step, next(iter(forms), None))


@command("plot")
def plot(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Folders of runs or sweeps.")] = None,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="A .png, .svg or .pdf. Default: scores.png.")
    ] = "scores.png",
    x: Annotated[str, Option("--x", "-x", metavar="steps|time", help="The horizontal axis.")] = "steps",
    band: Annotated[
        str, Option(metavar="range|mean|iqm", help="The seeds' range, or the 95% interval of their mean or IQM.")
    ] = "range",
) -> None:
    """Draw evaluation scores.

    Runs that differ only in their seed share a line, with a band around it.
    """
    if x not in ("steps", "time"):
        raise InputError(f"--x: expected steps or time, but got {x!r}")
    if band not in ("range", "mean", "iqm"):
        raise InputError(f"--band: expected range, mean or iqm, but got {band!r}")
    file = output_file(output, ".png", ".svg", ".pdf")
    from launch.cli import plot

    plot.run([named_folder(run) for run in runs or [Settings.log]], file, x == "time", band)


@command("export")
def export(
    source: Source = None,
    log: Log = None,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="A .pt2 or .onnx file. Default: policy.pt2.")
    ] = "policy.pt2",
    branch: Branch = None,
    last: Last = False,
) -> None:
    """Write a policy that needs only torch, or an ONNX runtime, to run."""
    typed, file = typed_settings(branch=branch), output_file(output, ".pt2", ".onnx")
    agent = _open_agent(source, log, last, typed)
    from launch.cli import export

    export.run(agent, file)


@command("presets")
def presets() -> None:
    """List the shipped presets."""
    from launch.cli import control

    control.presets()


def _open_agent(
    argument: str | None,
    log: str | None,
    last: bool,
    typed: dict[str, Any],
    env_arg: list[str] | None = None,
    max_steps: str | None = None,
) -> "Agent":
    path = policy_source(named := named_path(argument, log))
    if path != real_path(named):
        err.print(f"Using {path.name}, the best trial of the best configuration.")
    from launch.runs.evaluate import open_agent

    agent = open_agent(path, last, typed.get("branch"), typed.get("config"), env_arg, max_steps)
    if agent.warning:
        err.print(agent.warning, style="yellow")
    return agent


def main() -> None:
    notices = logging.getLogger("launch")
    notices.setLevel(logging.INFO)
    notices.addHandler(handler := logging.StreamHandler())
    try:
        run_command(sys.argv[1:])
    except (InputError, RunFailed, OSError) as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(1 if isinstance(error, RunFailed) else 2)
    finally:
        notices.removeHandler(handler)
