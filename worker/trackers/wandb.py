"""Weights & Biases. Its own environment variables, such as WANDB_PROJECT and WANDB_MODE, say where a run goes."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import wandb

from worker.run.events import Point

_STEP = "global_step"
"""W&B's own step may never fall, while the tester's scores arrive late and a resume may go back."""


class Tracker:
    def __init__(self, name: str, flags: dict[str, Any], run_id: str | None) -> None:
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "launch"),
            name=os.environ.get("WANDB_NAME", name),
            id=run_id,
            resume="allow",
            reinit="finish_previous",
            settings=wandb.Settings(console="off"),
        )
        self.id: str = self._run.id
        self._run.config.update(flags, allow_val_change=True)
        self._run.define_metric("*", step_metric=_STEP)

    def log(self, points: Sequence[Point]) -> None:
        for step, together in itertools.groupby(points, key=lambda point: point.step):
            self._run.log({_STEP: step} | {point.tag: point.value for point in together})

    def close(self, state: str) -> None:
        self._run.finish(exit_code=int(state == "failed"))
