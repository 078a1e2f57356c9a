"""A run's status as one screen, or as one line."""

import math
from datetime import timedelta

from rich import filesize
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from launch.state.processes import ProcessStatus
from launch.state.status import Status
from worker.run.metric import SUCCESSES
from worker.run.scores import Score, score_text

COLOURS = {
    "starting": "yellow",
    "running": "green",
    "finished": "green",
    "stopped": "yellow",
    "exited": "dim",
    "failed": "red",
    "frozen": "red",
    "dead": "red",
    "lost": "red",
}
_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 24
_PROCESS_COLUMN_WIDTH = 40
_LONGEST_HOST = 16
_LINES_BESIDE_PROCESSES = 10


def dashboard(status: Status, width: int, height: int | None = None) -> RenderableType:
    """With a `height`, healthy processes give way until it fits."""
    settings = status.settings
    title = Text.assemble((status.state, f"bold {COLOURS[status.state]}"), f"  {settings.alg} on {settings.env_id}")
    progress = Table.grid(Column(ratio=1), Column(), padding=(0, 1), expand=True)
    progress.add_row(ProgressBar(total=1, completed=status.fraction_done), Text(_steps(status)))
    notes = [Text(warning, "yellow") for warning in status.warnings]
    if status.speed_advice:
        notes.append(Text(status.speed_advice, "dim"))
    if status.reason:
        notes.insert(0, Text(status.reason, "red" if status.state == "failed" else ""))
    note_lines = sum(math.ceil(len(note) / width) for note in notes)
    rows = max(1, height - _LINES_BESIDE_PROCESSES - note_lines) if height else None
    lines = [
        title.append(f"  {status.folder.path}", "dim"),
        Text(" · ".join(filter(None, [_pace(status), _transport(status)]))),
        Text(_time_shares(status.time_shares)),
        Text(_scores(status.scores, status.best)),
        Text(_training(status) or ""),
        Text(f"TensorBoard {tensorboard_address(status)}" if status.tensorboard else ""),
    ]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    processes = _process_tables(status.processes, width, rows)
    return Group(lines[0], progress, *lines[1:], processes, *notes)


def summary_line(status: Status) -> str:
    score = _score(status.scores[-1]) if status.scores else None
    parts = [status.state, f"step {_steps(status)}", _pace(status), score, _training(status)]
    parts += [status.reason, *status.warnings]
    return " · ".join(part for part in parts if part)


def tensorboard_address(status: Status) -> str | None:
    is_here = status.folder.is_home() or not status.tensorboard
    return status.tensorboard if is_here else f"{status.tensorboard} on {status.processes[0].host}"


def _training(status: Status) -> str | None:
    if status.training_return is None:
        return None
    return f"training return {score_text(status.training_return)}{_success(status.training_success_rate)}"


def _time_shares(shares: dict[str, float] | None) -> str:
    return "time: " + " · ".join(f"{name} {share:.0%}" for name, share in shares.items()) if shares else ""


def _transport(status: Status) -> str | None:
    return status.transport and f"over {status.transport}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))


def _steps(status: Status) -> str:
    limit = status.settings.max_step
    return f"{status.step:,}" + (f" of {limit:,}" if limit else "")


def _pace(status: Status) -> str:
    parts = [
        f"{status.steps_per_second:,.0f} steps/s" if status.steps_per_second else None,
        f"{_clock(status.seconds)} trained",
        None if status.seconds_left is None else f"{_clock(status.seconds_left)} left",
        None if status.checkpoint_step is None else f"saved at {status.checkpoint_step:,}",
    ]
    return " · ".join(part for part in parts if part)


def _scores(scores: list[Score], best: Score | None) -> str:
    if not scores:
        return "no score yet"
    record = f" · best {score_text(best.value)} (epoch {best.epoch})" if best else ""
    latest = scores[-1]
    rate = next((latest.info[key] for key in SUCCESSES if key in latest.info and key != latest.name), None)
    return f"{_score(latest)} ± {score_text(latest.error)}{_success(rate)}{record}  {_curve(scores)}"


def _score(score: Score) -> str:
    return f"{'' if score.is_trained else 'untrained '}{score.name} {score_text(score.value)}"


def _success(rate: float | None) -> str:
    return "" if rate is None else f" · success {rate:.0%}"


def _curve(scores: list[Score]) -> str:
    stride = math.ceil(len(scores) / _CURVE_WIDTH)
    values = [score.value for score in scores[::-stride][::-1] if math.isfinite(score.value)]
    low, high = min(values, default=0), max(values, default=0)
    return "".join(_BARS[round((value - low) / (high - low or 1) * (len(_BARS) - 1))] for value in values)


def _process_tables(processes: list[ProcessStatus], width: int, most_rows: int | None) -> RenderableType:
    hosts = {process.host or "" for process in processes}
    host_width = min(_LONGEST_HOST, max(4, *map(len, hosts))) if len(hosts) > 1 else 0
    columns = max(1, width // (_PROCESS_COLUMN_WIDTH + host_width + bool(host_width)))
    shown = processes
    if most_rows and len(processes) > most_rows * columns:
        troubled_first = sorted(processes, key=lambda p: (p.state == "running", -p.restarts))[: most_rows * columns]
        shown = [process for process in processes if process in troubled_first]
    rows = max(math.ceil(len(shown) / columns), min(8, most_rows or 8))
    side_by_side = Table.grid(padding=(0, 2))
    parts = [shown[first : first + rows] for first in range(0, len(shown), rows)]
    side_by_side.add_row(*(_process_table(part, host_width) for part in parts))
    hidden = len(processes) - len(shown)
    return Group(side_by_side, Text(f"and {hidden} more", "dim")) if hidden else side_by_side


def _process_table(processes: list[ProcessStatus], host_width: int) -> Table:
    numbers = (Column(title, justify="right") for title in ("restarts", "CPU", "memory"))
    host = [Column("host", max_width=host_width, no_wrap=True)] if host_width else []
    table = Table("process", *host, "state", *numbers, box=None, padding=(0, 1, 0, 0), pad_edge=False)
    for process in processes:
        load = (
            (f"{process.cpu:.0f}%", filesize.decimal(process.memory, precision=0, separator=""))
            if process.memory
            else ()
        )
        place = [Text(process.host or "")] if host_width else []
        table.add_row(process.name, *place, Text(process.state, COLOURS[process.state]), str(process.restarts), *load)
    return table
