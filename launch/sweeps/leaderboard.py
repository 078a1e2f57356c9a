"""A sweep's status as one screen, or as one line."""

from collections import Counter

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from launch.sweeps.axes import SEED
from launch.sweeps.definition import describe
from launch.sweeps.folder import trial_name
from launch.sweeps.status import SweepStatus
from launch.sweeps.trials import STATES, Configuration, Trial, gist
from worker.run.scores import score_text

_STYLES = dict(zip(STATES, ("green", "magenta", "red", "yellow", "cyan", "yellow", "dim"), strict=True))
_MOST_CONFIGURATIONS, _MOST_FAILURES = 30, 3
_LINES_BESIDE_ROWS = 10


def leaderboard(status: SweepStatus, height: int | None = None) -> RenderableType:
    """With a `height`, the lower ranks give way until it fits."""
    live = [trial for trial in status.trials if trial.is_live]
    failed = [trial for trial in status.trials if trial.state == "failed"][-_MOST_FAILURES:]
    rows = _MOST_CONFIGURATIONS
    if height:
        room = max(2, height - _LINES_BESIDE_ROWS - len(failed))
        live = live[: room // 2]
        rows = room - len(live)
    title = Text.assemble(
        (status.state, f"bold {_STYLES[status.state]}"), "  sweep  ", (str(status.folder.path), "dim")
    )
    progress = Table.grid(Column(ratio=1), Column(), padding=(0, 1), expand=True)
    progress.add_row(ProgressBar(total=1, completed=status.fraction_done), Text(counts_of(status)))
    notes = [Text(f"{trial_name(trial.number)} failed: {gist(trial.reason)}", "red") for trial in failed]
    if status.waiting_for:
        notes.append(Text(f"The next trial waits for {status.waiting_for}.", "dim"))
    for line in (title, *(notes if height else [])):
        line.no_wrap, line.overflow = True, "ellipsis"
    activity: list[RenderableType] = [Text(), _live_trials(live)] if live else []
    reason = [Text(gist(status.reason))] if status.reason else []
    return Group(title, progress, Text(), ranking(status, rows), *activity, Text(), *notes, *reason)


def ranking(status: SweepStatus, most_rows: int = _MOST_CONFIGURATIONS) -> RenderableType:
    names = [axis.name for axis in status.definition.axes if axis.name != SEED]
    columns = (Column(Text(name), overflow="fold") for name in names)
    score = next((trial.scores[-1].name for trial in status.trials if trial.scores), "score")
    figures = (Column(Text(title), justify="right", no_wrap=True) for title in (score, "± stderr"))
    table = Table(Column("rank", justify="right"), *columns, *figures, "trials", box=None, pad_edge=False)
    most_rows = min(most_rows, status.definition.population) if status.definition.search.pbt else most_rows
    for rank, each in enumerate(status.ranking[:most_rows], 1):
        place = "" if each.score is None else str(rank)
        values = (Text(each.values[name]) for name in names)
        table.add_row(place, *values, _figure(each.score), _figure(each.stderr), _states(each))
    hidden = len(status.ranking) - most_rows
    return Group(table, Text(f"and {hidden:,} more in results.csv", "dim")) if hidden > 0 else table


def schedule_table(status: SweepStatus) -> Table:
    names = [axis.name for axis in status.definition.axes]
    figures = [Column(title, justify="right", no_wrap=True) for title in ("from step", "score")]
    table = Table(figures[0], "trial", *(Column(Text(name)) for name in names), figures[1], box=None, pad_edge=False)
    for each in status.schedule or ():
        values = (Text(each["values"][name]) for name in names)
        table.add_row(f"{each['step']:,}", trial_name(each["trial"]), *values, _figure(each["score"]))
    return table


def summary_line(status: SweepStatus) -> str:
    leaders = [each for each in status.ranking[:1] if each.score is not None]
    best = [f"best {_figure(each.score)} {describe(each.values)}" for each in leaders]
    parts = [status.state, counts_of(status), *best]
    return " · ".join(parts).strip()


def counts_of(status: SweepStatus) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in status.counts.items() if count)


def _states(configuration: Configuration) -> Text:
    counts = Counter(trial.state for trial in configuration.trials)
    if len(configuration.trials) == 1:
        trial = configuration.trials[0]
        return Text.assemble((trial.state, _STYLES[trial.state]), (f" {trial_name(trial.number)}", "dim"))
    return Text(", ").join(Text(f"{counts[state]} {state}", _STYLES[state]) for state in STATES if counts[state])


def _live_trials(trials: list[Trial]) -> Table:
    figures = (Column(title, justify="right", no_wrap=True) for title in ("done", "step", "latest"))
    table = Table(Column("trial", no_wrap=True), "state", *figures, "values", box=None, pad_edge=False)
    for trial in trials:
        table.add_row(
            trial_name(trial.number),
            Text(trial.state + ("" if trial.gpu is None else f" on GPU {trial.gpu}"), _STYLES[trial.state]),
            f"{trial.fraction_done:.0%}",
            f"{trial.step:,}",
            _figure(trial.score),
            Text(describe(trial.values), no_wrap=True, overflow="ellipsis"),
        )
    return table


def _figure(value: float | None) -> str:
    return "" if value is None else score_text(value)
