"""MLflow. MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME say where a run goes."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, RunTag

from worker.config.settings import show_value
from worker.run.events import Point

_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class Tracker:
    def __init__(self, name: str, flags: dict[str, Any], run_id: str | None) -> None:
        self._client = client = MlflowClient()
        run = client.get_run(run_id) if run_id else client.create_run(self._experiment(), run_name=name)
        self.id: str = run.info.run_id
        client.update_run(self.id, status="RUNNING")
        values, first = {key: show_value(value) for key, value in flags.items()}, run.data.params
        # A parameter can never change, so what a resume has changed becomes a tag.
        params = [Param(key, value) for key, value in values.items() if key not in first]
        changed = {f"resumed.{key}": value for key, value in values.items() if first.get(key, value) != value}
        client.log_batch(self.id, params=params, tags=[RunTag(*pair) for pair in changed.items()])

    def log(self, points: Sequence[Point]) -> None:
        metrics = [Metric(_key(each.tag), each.value, int(1000 * each.wall_time), each.step) for each in points]
        self._client.log_batch(self.id, metrics=metrics)

    def close(self, state: str) -> None:
        self._client.set_terminated(self.id, _STATUSES[state])

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "launch")
        with contextlib.suppress(MlflowException):  # It exists, perhaps since a moment ago.
            return self._client.create_experiment(name)
        if not (found := self._client.get_experiment_by_name(name)):
            raise MlflowException(f"the experiment {name} cannot be created")
        return found.experiment_id


def _key(tag: str) -> str:
    """A curve may be named after any key of an environment's info, and MLflow refuses a batch for one odd name."""
    return "/".join(re.sub(r"[^\w .-]|^\.+$|^$", "_", part) for part in tag.split("/"))[:250]
