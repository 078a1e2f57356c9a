"""The tester's scores: in state/ for the run itself, and as eval.csv for users, who may edit that."""

import contextlib
import csv
import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from worker.common.files import write_atomically
from worker.run.folder import RunFolder
from worker.settings import Settings

REACHED_TARGET = "reached --target-score"
STANDARD_ERRORS = 2
"""How many of them a difference between scores must exceed to count."""


class Score(NamedTuple):
    epoch: int
    reward: float
    stderr: float
    episodes: int
    step: int
    seconds: float

    @property
    def is_trained(self) -> bool:
        return self.step > 0

    def surely_reaches(self, target: float | None) -> bool:
        return target is not None and self.reward - STANDARD_ERRORS * self.stderr >= target


@dataclass(frozen=True)
class Scoreboard:
    rows: list[Score] = field(default_factory=list)
    best: Score | None = None
    """That of best.pt, under the current evaluation flags."""
    outdated: int = 0
    """How many of the first rows were taken under other flags."""
    warning: str | None = None
    confirmed: Score | None = None
    """That of best.pt on fresh episodes, if it has reached --target-score there."""

    def comparable(self) -> list[Score]:
        return [*filter(None, [self.best]), *self.rows[self.outdated :]]

    def best_once_trained(self, checkpoint_steps: Sequence[int]) -> Score | None:
        """best.pt holds the untrained network until another is scored, but that is no best beside a trained one."""
        if self.best is None or self.best.is_trained or not any(checkpoint_steps):
            return self.best
        return next((score for score in best_first(self.comparable()) if score.is_trained), None)


def score_text(value: float, decimals: int = 2) -> str:
    """A task may pay in any unit, so a score that those decimals would show badly gets significant digits."""
    return f"{value:.{decimals}f}" if value == 0 or 0.01 <= abs(value) < 1e9 else f"{value:.3g}"


def read_scoreboard(folder: RunFolder) -> Scoreboard:
    with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        stored = json.loads(folder.scoreboard.read_bytes())
        best = stored["best"] and Score(*stored["best"])
        confirmed = Score(*stored["confirmed"]) if best and stored.get("confirmed") else None
        return Scoreboard([Score(*row) for row in stored["rows"]], best, stored["outdated"], confirmed=confirmed)
    try:  # The first release kept only eval.csv.
        rows = _read_csv(folder.scores)
    except FileNotFoundError:
        return Scoreboard()
    except (OSError, KeyError, AttributeError, ValueError, csv.Error):
        columns = ",".join(Score._fields)
        return Scoreboard(warning=f"eval.csv was changed and is left out: it needs numbers under {columns}.")
    return Scoreboard(rows, next(iter(best_first(rows)), None))


def write_scoreboard(folder: RunFolder, board: Scoreboard) -> None:
    if board.warning:
        with contextlib.suppress(FileNotFoundError):
            folder.scores.replace(f"{folder.scores}.damaged")
    write_csv(folder.scores, board.rows)
    write_atomically(folder.scoreboard, json.dumps(vars(board) | {"warning": None}).encode())


def write_csv(path: Path, scores: Sequence[Score]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Score._fields, *scores])
    write_atomically(path, text.getvalue().encode())


def _read_csv(path: Path) -> list[Score]:
    """A spreadsheet may have saved it with semicolons and decimal commas."""
    header, *lines = filter(str.strip, path.read_text(encoding="utf-8-sig").lower().splitlines())
    header = header.replace(" ", "")
    dialect = csv.Sniffer().sniff(header, ",;\t")
    rows = csv.DictReader([header, *lines], dialect=dialect)
    decimal_mark, kinds = "." if dialect.delimiter == "," else ",", Score.__annotations__.items()
    return [
        Score(*(kind(row[name].replace(decimal_mark, ".")) for name, kind in kinds))
        for row in rows
        if any(row.values())
    ]


def best_first(scores: Sequence[Score]) -> list[Score]:
    """One score per checkpoint. The untrained network's comes last, and of equal scores the later is the better."""

    def merit(score: Score) -> tuple[bool, float, int]:
        return score.is_trained, -math.inf if math.isnan(score.reward) else score.reward, score.step

    return sorted({score.step: score for score in scores}.values(), key=merit, reverse=True)


def checkpoints_best_first(folder: RunFolder) -> list[Path]:
    """Those with a score, then the others from the newest. Some may have been pruned."""
    board, steps = read_scoreboard(folder), folder.checkpoint_steps()
    scored = [score.step for score in best_first(board.comparable()) if score.is_trained]
    files = [*map(folder.checkpoint, dict.fromkeys([*scored, *reversed(steps)]))]
    is_passed_over = board.best != board.best_once_trained(steps)
    return [*files, folder.best_checkpoint] if is_passed_over else [folder.best_checkpoint, *files]


def reason_to_finish(settings: Settings, step: int, seconds: float, confirmed: Score | None) -> str | None:
    if confirmed and confirmed.surely_reaches(settings.target_score):
        return f"{REACHED_TARGET} {settings.target_score:g}"
    if 0 < settings.max_step <= step:
        return f"reached --max-step {settings.max_step}"
    if 0 < settings.stop_at <= step:
        return f"reached --stop-at {settings.stop_at}"
    if 0 < settings.max_time <= seconds:
        return f"reached --max-time {settings.max_time:g}"
    return None
