"""`launch.Run`. Its methods import what they need, so that reading a run stays quick."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from launch.runs.claim import check_owner, settle_abandoned_overwrite
from launch.runs.evaluation import Evaluation
from launch.runs.following import Launch
from launch.runs.listener import Listener
from launch.runs.stop import stop
from launch.state.status import Status, read_status
from worker.common.conversion import Text, checked
from worker.common.errors import InputError, RunFailed, suggestion
from worker.common.files import output_file
from worker.run.folder import RunFolder
from worker.run.metric import Metric
from worker.run.scores import read_scoreboard

if TYPE_CHECKING:
    from worker.evaluation.agent import Agent

ROLLED_BACK = "It made no update, so the folder again holds what it was to replace."


class Run:
    """A run folder, live or not. All that it knows is in that folder, so any process may open it again."""

    def __init__(self, folder: RunFolder, warnings: Iterable[str] = ()) -> None:
        """Use `launch.train` or `launch.open_run`."""
        self.path: Path = folder.path
        self.warnings: list[str] = list(warnings)
        """What the command line would have printed about the latest start or resume through this object."""
        self._folder = folder

    def status(self) -> Status:
        """The fields of `launch status --json`, as attributes."""
        settle_abandoned_overwrite(self._folder)
        return read_status(self._folder)

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> Status:
        """Until it has ended. Raises `RunFailed`. After a `TimeoutError` or an interrupt, the run goes on."""
        from launch.views.progress_bar import progress_bar, progress_of

        settle_abandoned_overwrite(self._folder)
        with progress_bar(is_shown=progress) as show:
            status = Launch(self._folder, Listener()).until_ended(lambda now: show(*progress_of(now)), timeout)
            show(*progress_of(status))
        return raise_if_failed(status)

    def stop(self) -> Status:
        """Saves a checkpoint and ends every process."""
        check_owner(self.path)
        settle_abandoned_overwrite(self._folder)
        return stop(self._folder) or self.status()

    def resume(
        self, *, from_checkpoint: str | int | os.PathLike[str] | None = None, trust: bool = False, **settings: Any
    ) -> Self:
        """Returns once it trains again. Settings that are not given keep their values."""
        from launch.runs.keywords import typed_values
        from launch.runs.resume import resume
        from launch.runs.trust import check_resume

        given = typed_values(settings)
        if "log" in given and RunFolder(given.pop("log")).path != self.path:
            raise InputError("--log cannot change on a resume. Move the folder, and open it there.")
        settle_abandoned_overwrite(self._folder)
        check_resume(self._folder, given, trust)
        launch = resume(self._folder, given, Listener(), None if from_checkpoint is None else str(from_checkpoint))
        self.warnings = launch.listener.warnings
        if launch.outcome:
            raise_if_failed(launch.outcome)
        return self

    def scores(self) -> list[dict[str, Any]]:
        """The rows of eval.csv."""
        return [score.columns for score in read_scoreboard(self._folder).rows]

    def curves(self, tag: str | None = None) -> list[dict[str, Any]]:
        """The points of one TensorBoard curve, or of all, each with its tag, step, value and wall_time."""
        from worker.run.events import read_points

        points = [*read_points(self._folder.train_events), *read_points(self._folder.eval_events)]
        tags = sorted({point.tag for point in points})
        if tag is not None and tag not in tags and not self.status().is_live:
            raise InputError(
                f"the run has no curve {tag!r}.{suggestion(str(tag), tags)} It has {', '.join(tags) or 'none'}."
            )
        return [point._asdict() for point in points if tag in (None, point.tag)]

    def evaluate(
        self,
        episodes: int | None = None,
        seed: int | None = None,
        *,
        last: bool = False,
        baselines: bool = True,
        branch: tuple[int, ...] | None = None,
        config: str | os.PathLike[str] | None = None,
        env_id: Any = None,
        env_arg: Mapping[str, Any] | None = None,
        wrapper: Any = None,
        metric: str = "return",
        missing: float | None = None,
        sample: bool = False,
        max_steps: int | None = None,
        csv: str | os.PathLike[str] | None = None,
        beam: int | None = None,
        gpu: int | None = None,
        against: str | os.PathLike[str] | None = None,
        record: str | os.PathLike[str] | None = None,
        trust: bool = False,
    ) -> Evaluation:
        """Scores the best checkpoint, or the `last`, as `launch eval` does."""
        from launch.runs.evaluate import evaluate, open_agent
        from launch.runs.opponent import open_opponent
        from launch.runs.transfer import Variant

        rows = None if csv is None else output_file(checked("csv", Text, csv), ".csv")
        agent = open_agent(
            self.path, last, branch, beam, Variant.typed(env_id, env_arg, wrapper, config, max_steps), trust
        )
        opponent = open_opponent(agent, against, last, trust)
        return evaluate(
            agent,
            episodes,
            seed,
            baselines,
            samples=sample,
            rows=rows,
            gpu=gpu,
            opponent=opponent,
            metric=Metric.typed([agent.network.settings], metric, missing=missing),
            record=None if record is None else checked("record", Text, record),
        )

    def policy(self, *, last: bool = False, trust: bool = False) -> Agent:
        """As `launch.load_policy`."""
        return load_agent(self.path, last, trust)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        batch: bool = False,
        sample: bool = False,
        outputs: Sequence[str] = (),
        agent: str | None = None,
        branch: tuple[int, ...] | None = None,
        last: bool = False,
        trust: bool = False,
    ) -> Path:
        """Writes a .pt2 file that needs only torch, or an .onnx file."""
        from worker.evaluation.export import export

        file = output_file(checked("path", Text, path), ".pt2", ".onnx")
        policy = load_agent(self.path, last, trust, branch)
        export(policy if agent is None else policy[agent], file, batch, sample, outputs)
        return file

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def raise_if_failed(status: Status) -> Status:
    if status.state == "failed":
        sequel = ROLLED_BACK if status.is_rolled_back else f"Its logs are in {status.folder.path}"
        raise RunFailed(f"The run failed at step {status.step:,}. {sequel}\n{status.reason}")
    return status


def load_agent(path: str | Path, last: bool, trust: bool, branch: tuple[int, ...] | None = None) -> Agent:
    from launch.runs.evaluate import open_agent

    agent = open_agent(path, last, branch, trust=trust)
    if agent.warning:
        warnings.warn(agent.warning, stacklevel=3)
    return agent
