"""eval.csv: one row per epoch."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from worker.common.errors import InputError
from worker.common.files import write_atomically
from worker.config.settings import Settings


class Score(NamedTuple):
    epoch: int
    reward: float
    stderr: float
    episodes: int
    step: int
    seconds: float


def read_scores(path: Path) -> list[Score]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8-sig") as file:
        try:
            return [
                Score(*(kind(row[name]) for name, kind in Score.__annotations__.items()))
                for row in csv.DictReader(file)
            ]
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} was changed: it needs numbers under {','.join(Score._fields)}") from None


def write_scores(path: Path, scores: Sequence[Score]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Score._fields, *scores])
    write_atomically(path, text.getvalue().encode())


def best_first(scores: Sequence[Score]) -> list[Score]:
    """One score per checkpoint. Of equal scores, the later is the better."""
    distinct = {score.step: score for score in scores}.values()
    return sorted(distinct, key=lambda s: (-math.inf if math.isnan(s.reward) else s.reward, s.step), reverse=True)


def reason_to_finish(settings: Settings, step: int, seconds: float, scores: Sequence[Score]) -> str | None:
    if 0 < settings.max_step <= step:
        return f"reached --max-step {settings.max_step}"
    if 0 < settings.max_time <= seconds:
        return f"reached --max-time {settings.max_time:g}"
    if settings.target_score is not None and any(score.reward >= settings.target_score for score in scores):
        return f"reached --target-score {settings.target_score:g}"
    return None
