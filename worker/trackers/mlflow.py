"""MLflow. MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME say where a run goes."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run, RunTag

from worker.config.flags import show_value
from worker.run.state import Mirrored
from worker.trackers import Row

_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class Tracker:
    rows = spool = None

    def __init__(self, name: str, flags: dict[str, Any], earlier: Mirrored) -> None:
        self._client = client = MlflowClient()
        found = self._find(earlier.id) if earlier.id else None
        run = found or client.create_run(self._experiment(), run_name=name)
        self.is_new = found is None
        self.id: str = run.info.run_id
        client.update_run(self.id, status="RUNNING")
        values, first = {key: show_value(value) for key, value in flags.items()}, run.data.params
        # A parameter can never change, so what a resume has changed becomes a tag.
        params = [Param(key, value) for key, value in values.items() if key not in first]
        changed = {f"resumed.{key}": value for key, value in values.items() if first.get(key, value) != value}
        client.log_batch(self.id, params=params, tags=[RunTag(*pair) for pair in changed.items()])

    def log(self, rows: Sequence[Row]) -> None:
        points = (point for row in rows for point in row)
        metrics = [Metric(_key(each.tag), each.value, int(1000 * each.wall_time), each.step) for each in points]
        self._client.log_batch(self.id, metrics=metrics)

    def close(self, state: str) -> None:
        self._client.set_terminated(self.id, _STATUSES[state])

    def _find(self, run_id: str) -> Run | None:
        """None if this store does not have it, or only in its bin."""
        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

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
