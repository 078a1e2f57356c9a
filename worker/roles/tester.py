"""test: score each epoch's checkpoint, and keep the best."""

import logging
import time
from dataclasses import replace

from worker.common.errors import InputError
from worker.common.files import write_atomically
from worker.evaluation.scoring import evaluate, restore_policy
from worker.run import checkpoints
from worker.run.checkpoints import Checkpoint
from worker.run.events import EventLog
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.run.scores import Score, best_first, read_scores, write_scores
from worker.training.devices import beat_while_computing, own_device, seed_globals

log = logging.getLogger(__name__)


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    tester = Tester(folder, heartbeat)
    heartbeat.publish(ready=True)
    while not folder.is_over():
        if steps := folder.unscored_steps():
            tester.score(steps[0])
        else:
            heartbeat.rest()


class Tester:
    def __init__(self, folder: RunFolder, heartbeat: Heartbeat) -> None:
        self.settings = folder.read_run().settings
        self.folder = folder
        self.heartbeat = heartbeat
        self.device = own_device(self.settings)
        self.events = EventLog(folder.eval_events)

    def score(self, step: int) -> None:
        """Safe to repeat after a kill at any point."""
        scores = read_scores(self.folder.scores)
        if not scores or scores[-1].step < step:
            try:
                checkpoint = Checkpoint.load(self.folder.checkpoint(step))
            except InputError as error:
                log.warning("Not scored: %s", error)
            else:
                self._record(scores, self._new_rows(scores, checkpoint))
        self.folder.unscored_mark(step).unlink(missing_ok=True)
        checkpoints.prune(self.folder, self.settings)

    def _new_rows(self, scores: list[Score], checkpoint: Checkpoint) -> list[Score]:
        settings, progress = self.settings, checkpoint.snapshot.progress
        seed_globals(settings.seed)
        policy = restore_policy(replace(checkpoint, settings=settings), self.device)
        beat_while_computing(policy, self._beat)
        tally = evaluate(policy, settings.eval_num, settings.seed)
        log.info("Step %s scores %.3f ± %.3f.", f"{progress.step:,}", tally.mean, tally.stderr)
        if tally.capped:
            log.warning("%d of %d episodes were cut short by the length limit.", tally.capped, tally.episodes)
        # Epochs that ended too close together for a checkpoint each share this one.
        passed = progress.step // settings.eval_freq - scores[-1].step // settings.eval_freq if scores else 1
        first = scores[-1].epoch + 1 if scores else 0
        figures = (
            round(tally.mean, 6),
            round(tally.stderr, 6),
            tally.episodes,
            progress.step,
            round(progress.seconds, 2),
        )
        return [Score(first + index, *figures) for index in range(max(1, passed))]

    def _record(self, scores: list[Score], rows: list[Score]) -> None:
        """Waits out a full disk, as long as the run goes on."""
        newest = rows[-1]
        while True:
            try:
                if best_first([*scores, newest])[0].step == newest.step:
                    write_atomically(self.folder.best_checkpoint, self.folder.checkpoint(newest.step).read_bytes())
                write_scores(self.folder.scores, scores + rows)
                break
            except OSError as error:
                if self.heartbeat.ending:
                    raise
                self.heartbeat.publish(save_warning=f"Cannot save the latest score: {error.strerror}.")
                time.sleep(1)
        self.heartbeat.publish(save_warning=None)
        self.events.write({"eval/greedy_score": newest.reward}, newest.step)

    def _beat(self) -> None:
        self.heartbeat.beat()
        if self.heartbeat.ending and self.heartbeat.ending.state != "finished":
            raise SystemExit
