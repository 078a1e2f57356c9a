"""The command line. Each command imports what it needs when it runs, so that all of them start quickly."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Exit, Option

from launch.options import DEFAULT_COMMAND, ExactCommand, GroupWithDefault, with_setting_flags
from launch.views.terminal import err
from worker.errors import InputError, RunFailure
from worker.presets import with_preset
from worker.run_folder import RunFolder
from worker.settings import Settings, parse_value, parse_values

app = typer.Typer(
    cls=GroupWithDefault,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)

RunArgument = Annotated[str | None, Argument(metavar="[RUN]", help=f"A run folder. Default: {Settings.log}.")]
Source = Annotated[str | None, Argument(metavar="[RUN|CHECKPOINT]", help="Of a run, the best checkpoint is taken.")]
Log = Annotated[str | None, Option("--log", "-l", metavar="FOLDER", help="Another way to give RUN.")]
Preset = Annotated[str | None, Option(metavar="NAME|FILE", help="Flag values to start from. Typed flags win.")]
DryRun = Annotated[bool, Option("--dry-run", "-d", help="Print the commands and change nothing.")]
Wait = Annotated[bool, Option("--wait", help="Stay in the foreground until the run ends. Ctrl-C saves and stops.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Branch = Annotated[str | None, Option(metavar="N,N", help="Plan with this tree instead.")]
Config = Annotated[str | None, Option(metavar="FILE", help="Play this Collect config instead.")]
Seed = Annotated[str | None, Option(metavar="N", help="Picks the episodes. The run's own seed gives the tester's.")]


@app.command(DEFAULT_COMMAND, cls=ExactCommand)
@with_setting_flags(show_defaults=True)
def train(
    preset: Preset = None,
    dry_run: DryRun = False,
    wait: Wait = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an ended run in the folder.")] = False,
    **flags: Any,
) -> None:
    """Start a run. The word train may be left out.

    Other commands, each with its own --help: status, logs, stop, resume, join, eval, play, plot, export, presets.
    """
    from launch.commands import start

    raise Exit(start.launch(with_preset(preset, _typed(**flags)), dry_run, overwrite, wait))


@app.command(cls=ExactCommand)
@with_setting_flags(show_defaults=False)
def resume(run: RunArgument = None, dry_run: DryRun = False, wait: Wait = False, **flags: Any) -> None:
    """Continue a run from its last checkpoint, or bring back its monitor. Flags not typed keep their values."""
    from launch.commands import start

    folder = _folder(run, flags.pop("log"))
    raise Exit(start.resume(folder, _typed(**flags), dry_run, wait))


@app.command(cls=ExactCommand)
def join(
    run: RunArgument = None,
    log: Log = None,
    num_workers: Annotated[str, Option("--num-workers", "-w", metavar="N", help="Workers to add, or auto.")] = "auto",
    gpu: Annotated[str | None, Option("--gpu", "-gpu", metavar="N,N", help="This host's GPU ids for them.")] = None,
    remotes: Annotated[str | None, Option("--remotes", "-r", metavar="A,B", help="An address for each.")] = None,
    interface: Annotated[str | None, Option(metavar="NAME", help="This host's interface, if not the run's.")] = None,
    dry_run: DryRun = False,
    wait: Annotated[bool, Option("--wait", help="Stay in the foreground. Ctrl-C takes these workers away.")] = False,
) -> None:
    """Add workers on this host to a live run."""
    from launch.commands import join

    typed = _typed(num_workers=num_workers, gpu=gpu, remotes=remotes, interface=interface)
    raise Exit(join.run(_folder(run, log), typed, dry_run, wait))


@app.command(cls=ExactCommand)
def status(run: RunArgument = None, log: Log = None, as_json: Json = False) -> None:
    """Report on a run, live or not."""
    from launch.commands import control

    control.status(_folder(run, log), as_json)


@app.command(cls=ExactCommand)
def stop(
    run: RunArgument = None, log: Log = None, launch_id: Annotated[str | None, Option(hidden=True)] = None
) -> None:
    """Save a checkpoint and end every process of a run."""
    from launch.commands import control

    raise Exit(control.stop(_folder(run, log), launch_id))


@app.command(cls=ExactCommand)
def logs(
    run: RunArgument = None,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A process, such as w-0. Default: all.")] = None,
    log: Log = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
) -> None:
    """Print the end of a run's logs."""
    from launch.commands import control

    if run and name is None and control.is_process_name(run):
        run, name = None, run
    control.logs(_folder(run, log), name, follow)


@app.command("eval", cls=ExactCommand)
def evaluate(
    source: Source = None,
    log: Log = None,
    episodes: Annotated[str | None, Option(metavar="N", help="Default: the run's --eval-num.")] = None,
    seed: Seed = None,
    branch: Branch = None,
    config: Config = None,
    baselines: Annotated[bool, Option(help="On Collect, also score the greedy and optimal policies.")] = True,
    as_json: Json = False,
) -> None:
    """Score a trained policy, by default on episodes that played no part in choosing it."""
    typed = _typed(seed=seed, branch=branch, config=config)
    count = parse_value("eval_num", episodes, "--episodes") if episodes is not None else None
    from launch.commands import evaluate

    agent = evaluate.open_agent(_path(source, log), typed.get("branch"), typed.get("config"))
    evaluate.run(agent, count, typed.get("seed"), baselines, as_json)


@app.command(cls=ExactCommand)
def play(
    source: Source = None,
    log: Log = None,
    gif: Annotated[Path | None, Option(metavar="FILE", help="Write a GIF instead. It needs no display.")] = None,
    episodes: Annotated[str, Option(metavar="N", help="How many to play.")] = "1",
    seed: Annotated[str, Option(metavar="N", help="Picks the episodes.")] = "0",
    branch: Branch = None,
    config: Config = None,
) -> None:
    """Watch a trained policy, in the terminal or as a GIF."""
    typed, count = _typed(seed=seed, branch=branch, config=config), parse_value("eval_num", episodes, "--episodes")
    if gif:
        _check_output(gif, ".gif")
    from launch.commands import evaluate, play

    agent = evaluate.open_agent(_path(source, log), typed.get("branch"), typed.get("config"))
    play.run(agent, count, typed["seed"], gif)


@app.command(cls=ExactCommand)
def plot(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Run folders.")] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .png, .svg or .pdf.")] = Path(
        "scores.png"
    ),
    x: Annotated[Literal["steps", "time"], Option("--x", "-x", help="The horizontal axis.")] = "steps",
) -> None:
    """Draw evaluation scores. Runs that differ only in their seed share a line, with a band over their range."""
    _check_output(output, ".png", ".svg", ".pdf")
    from launch.commands import plot

    plot.run([_folder(run, None) for run in runs or [Settings.log]], output, against_time=x == "time")


@app.command(cls=ExactCommand)
def export(
    source: Source = None,
    log: Log = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .pt2 file.")] = Path("policy.pt2"),
    branch: Branch = None,
) -> None:
    """Write a policy that needs only torch to run."""
    typed = _typed(branch=branch)
    _check_output(output, ".pt2")
    from launch.commands import evaluate, export

    export.run(evaluate.open_agent(_path(source, log), typed.get("branch")), output)


@app.command(cls=ExactCommand)
def presets() -> None:
    """List the shipped presets."""
    from launch.commands import control

    control.presets()


def _typed(**flags: Any) -> dict[str, Any]:
    return parse_values({name: value for name, value in flags.items() if value is not None})


def _path(argument: str | None, log: str | None) -> str:
    if "" in (argument, log):
        raise InputError("the run's name is empty")
    if argument and log:
        raise InputError(f"name the run once: either {argument} or -l {log}")
    return argument or log or Settings.log


def _folder(argument: str | None, log: str | None) -> RunFolder:
    return RunFolder(_path(argument, log))


def _check_output(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"cannot write {path}: it needs to be a file in an existing, writable folder")


def main() -> None:
    try:
        app(prog_name="launch")
    except (InputError, RunFailure) as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
