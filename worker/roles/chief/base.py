"""Filling the servers, writing checkpoints, and ending the run."""

import logging
import math
import time
from contextlib import closing, suppress
from dataclasses import replace

import torch

from ps.messages import NotLoaded, Progress, Snapshot, Unavailable
from worker.algorithms.base import build_policy
from worker.algorithms.cloning import begin_from_demonstrations
from worker.algorithms.layout import layout_of
from worker.common.errors import RunFailed
from worker.common.seeds import derive_seed
from worker.common.signals import StopSignal
from worker.envs.batch import EnvBatch, task_of
from worker.envs.make import first_remote
from worker.evaluation.target import make_best_the_last
from worker.nets.pretrained import load_encoders
from worker.roles.chief.callbacks import CallbackFailed, Callbacks
from worker.rollouts import Observation
from worker.run import checkpoints
from worker.run.checkpoints import Checkpoint, State
from worker.run.curves import Curves
from worker.run.events import EventLog
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.run.scores import REACHED_TARGET, Score, read_scoreboard, reason_to_finish
from worker.run.state import Ending, TrainingProgress
from worker.training.devices import seed_globals
from worker.training.schedules import epochs_between, epochs_done, is_at_limit
from worker.training.servers import connect
from worker.training.vectors import WEIGHTS, buffers_in, check_shapes, flatten, load_weights, shapes_of

log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _SHORT_PAUSE, _LONGEST_PAUSE = 0.02, 0.1, 0.5
_PATIENCE_WHILE_LEAVING = 5.0


class Chief:
    def __init__(self, folder: RunFolder, heartbeat: Heartbeat) -> None:
        run = folder.read_run()
        self.settings = settings = run.settings
        self.folder = folder
        self.heartbeat = heartbeat
        seed_globals(derive_seed(settings.seed, "weights"))
        self.policy = build_policy(task_of(settings), settings)
        self.vectors = flatten(self.policy)
        self.client = connect(folder, run, layout_of(self.policy, self.vectors), self._while_waiting)
        self.curves = Curves(EventLog(folder.train_events))
        self.progress = Progress()
        self.saved_at = -math.inf  # Training went on while an earlier chief was dead, so a save is due at once.
        self.saved_step = max(folder.checkpoint_steps(), default=-1)
        self.saved_updates, self.saved_seconds = -1, 0.0
        # Marks first: the tester removes one only after it has written the score.
        self.epoch_step = max([-1, *folder.unscored_steps(), *(score.step for score in read_scoreboard(folder).rows)])
        self.epoch_seconds = max((score.seconds for score in read_scoreboard(folder).rows), default=0.0)
        self.callbacks: Callbacks | None = None
        self.leaving_since: float | None = None
        self.stop = StopSignal()

    def run(self) -> None:
        try:
            self._train()
        except CallbackFailed:
            if self.callbacks:  # Without them, this chief has yet to take up the run.
                self._save_before_leaving()
            raise

    def _train(self) -> None:
        while not self._is_leaving():
            try:
                self._look()
                self._publish_env_attributes()
            except NotLoaded:
                with suppress(Unavailable):
                    self._restore()
            except Unavailable:
                pass  # The monitor is restarting a server.
            time.sleep(self._pause())
            self.heartbeat.beat()
        self._save_before_leaving()

    def _look(self) -> None:
        self.progress, metrics = self.client.report()
        self.curves.add(self.progress, metrics)
        self._publish(**{"has_trained": True} if metrics else {})
        stop = self._tell_callbacks()
        if reason := reason_to_finish(self.settings, *self._position, self._confirmed_score()) or stop:
            self._finish(reason)
        elif self._has_epoch_ended():
            self._save_or_warn(self.client.snapshot(), is_epoch=True)
        elif self._is_unsaved(self.progress) and self._is_save_due():
            self._save_or_warn(self.client.snapshot(), is_epoch=False)
        elif self.folder.save_request.read().is_open and not self._is_leaving():
            snapshot = self.client.snapshot()
            self.folder.save_request.write(None)
            self._save_or_warn(snapshot, is_epoch=False)

    def _tell_callbacks(self) -> str | None:
        """Returns their reason to stop."""
        if not self.settings.callback:
            return None
        if not self.callbacks:  # This chief was restarted, and the servers have lived on.
            self.callbacks = Callbacks(self.folder, self.settings, self._callbacks_state(), self.progress)
        self.callbacks.tell(self.progress, self.curves)
        return self.callbacks.reason_to_stop

    def _callbacks_state(self) -> State:
        if self.callbacks:
            return self.callbacks.save()
        newest = checkpoints.load_newest(self.folder)[0] if self.settings.callback else None
        return newest.callbacks if newest else {}

    def _publish_env_attributes(self) -> None:
        if self.callbacks:
            self.callbacks.publish()

    @property
    def _position(self) -> tuple[int, float]:
        return self.progress.step, self.progress.seconds

    def _has_epoch_ended(self) -> bool:
        ended = epochs_between(self.settings, (self.epoch_step, self.epoch_seconds), self._position)
        return self.progress.step > self.epoch_step and (ended > 0 or self.epoch_step < 0)

    def _confirmed_score(self) -> Score | None:
        """After a resume, the tester must first drop one that no longer holds."""
        is_known = self.settings.target_score is not None and self.folder.record("test").read().has_checked_best
        return read_scoreboard(self.folder).confirmed if is_known else None

    def _is_unsaved(self, progress: Progress) -> bool:
        """Updates from replay, or from a pool, take no steps."""
        return (progress.step, progress.updates) != (self.saved_step, self.saved_updates)

    def _is_save_due(self) -> bool:
        """A little early, since the next look could be too late to keep the loss within one interval.

        The training clock counts too: what was last saved may have been a round old by then.
        """
        interval = self.settings.checkpoint_interval
        unsaved = max(time.monotonic() - self.saved_at, self.progress.seconds - self.saved_seconds)
        return unsaved >= max(interval - 2 * _LONGEST_PAUSE, interval / 2)

    def _pause(self) -> float:
        """Short when an epoch or the run is about to end, while the rate is unknown, and for callbacks."""
        if not (rate := self.curves.steps_per_second):
            return _SHORTEST_PAUSE if self._is_unsaved(self.progress) else _SHORT_PAUSE
        in_a_second = self.progress.step + math.ceil(rate), self.progress.seconds + 1
        now, then = epochs_done(self.settings, *self._position), epochs_done(self.settings, *in_a_second)
        until_epoch = (1 - now % 1) / (then - now) if then > now else math.inf
        is_urgent = self.callbacks or is_at_limit(self.settings, *in_a_second)
        return min(max(until_epoch, _SHORTEST_PAUSE), _SHORT_PAUSE if is_urgent else _LONGEST_PAUSE)

    def _restore(self) -> None:
        """Load every shard, so that none keeps updates that another has lost."""
        checkpoint, warning = checkpoints.load_newest(self.folder)
        if warning:
            log.warning(warning)
            self.heartbeat.publish(restore_warning=warning)
        if checkpoint:
            check_shapes(self.policy, checkpoint)
            snapshot = self._snapshot_from(checkpoint)
        else:
            snapshot = self._first_snapshot()
        self._take_up(checkpoint.state if checkpoint else {})
        if self.settings.callback:
            self.callbacks, saved = None, checkpoint.callbacks if checkpoint else {}
            self.callbacks = Callbacks(self.folder, self.settings, saved, snapshot.progress)
        if not checkpoint or self.epoch_step < 0:
            self._save_or_fail(snapshot)
        self.progress, self.saved_step, self.saved_at = snapshot.progress, snapshot.progress.step, time.monotonic()
        self.saved_updates, self.saved_seconds = snapshot.progress.updates, snapshot.progress.seconds
        self.curves.rewind(self.progress.step)
        self._publish()
        self.client.load(snapshot)
        log.info("Training starts from step %s.", f"{self.progress.step:,}")

    def _take_up(self, state: State) -> None:
        """An asynchronous algorithm has no state but the servers'."""

    def _state(self) -> State:
        return {}

    def _snapshot_from(self, checkpoint: Checkpoint) -> Snapshot:
        vectors = self.vectors | checkpoint.snapshot.vectors  # Format 1 has only the buffers of floats.
        if checkpoint.settings.optimizer != self.settings.optimizer:  # Its statistics may have the same names.
            vectors = {name: vector for name, vector in vectors.items() if not name.startswith(f"{WEIGHTS}/")}
        return Snapshot(vectors, checkpoint.snapshot.progress)

    def _first_snapshot(self) -> Snapshot:
        settings = self.settings
        if settings.init_encoder:
            load_encoders(self.policy, settings.init_encoder)
        if settings.init_from:
            load_weights(self.policy, checkpoints.load_best(settings.init_from)[0])
        elif settings.normalize:
            with closing(EnvBatch(settings, 1, derive_seed(settings.seed, "origin"), first_remote(settings))) as envs:
                is_blank = envs.ended if envs.waiting is None else envs.ended | envs.waiting
                seen = Observation.from_arrays(envs.observation, torch.device("cpu"))
                self.policy.encoder.normalisers.absorb(seen[torch.from_numpy(~is_blank)])
        if settings.demos:
            begin_from_demonstrations(self.policy, self._while_waiting)
        return Snapshot(self.vectors, Progress())

    def _finish(self, reason: str) -> None:
        if reason.startswith(REACHED_TARGET):
            self.progress = make_best_the_last(self.folder)
            self.curves.rewind(self.progress.step)
            self._publish()
        else:
            self._save_or_fail(self.client.snapshot())
            self._flush_curves()
            if self.callbacks and not self._tell_last_scores(self.callbacks):
                return
        self.folder.end(Ending("finished", reason))
        log.info("Finished: %s", reason)
        raise SystemExit

    def _tell_last_scores(self, callbacks: Callbacks) -> bool:
        """Returns False if the chief is asked to leave while it waits for them."""
        while not (self._is_leaving() or callbacks.reason_to_stop):
            is_last = not self.folder.unscored_steps() or self._confirmed_score()
            callbacks.tell(self.progress, self.curves)
            if is_last:
                break
            self._publish(is_finishing=True)
            time.sleep(_SHORT_PAUSE)
        self._flush_curves()
        with suppress(OSError):  # A resume would then only tell of those scores again.
            self._save_callbacks_in(self.saved_step)
        return not self._is_leaving()

    def _flush_curves(self) -> None:
        self.curves.flush(self.progress)
        if self.callbacks:
            self.callbacks.write_points(self.curves)

    def _save_before_leaving(self) -> None:
        try:
            snapshot = self.client.snapshot()
        except Unavailable as error:
            log.warning("No last checkpoint: %s", error)
            if self.progress.step > self.saved_step >= 0:
                self._publish(save_warning=f"The steps after {self.saved_step:,} could not be saved: {error}.")
            return
        if self._is_unsaved(snapshot.progress) or self.callbacks:
            self._save_or_warn(snapshot, is_epoch=False)
        self._flush_curves()

    def _save_or_fail(self, snapshot: Snapshot) -> None:
        if problem := self._save(snapshot, is_epoch=True):
            raise RunFailed(problem)

    def _save_or_warn(self, snapshot: Snapshot, is_epoch: bool) -> None:
        if problem := self._save(snapshot, is_epoch):
            log.error(problem)
            time.sleep(1)  # An epoch's checkpoint is tried again at the next look.
        self._publish(save_warning=problem)

    def _save(self, snapshot: Snapshot, is_epoch: bool) -> str | None:
        """Returns what went wrong with the disk, if anything."""
        buffers = buffers_in(snapshot.vectors)  # A mask among them may hold infinities.
        if not all(each.isfinite().all() for name, each in snapshot.vectors.items() if name not in buffers):
            raise RunFailed("The weights overflowed, and were not saved. Lower --lr and resume.")
        step = snapshot.progress.step
        self.progress, self.saved_at, self.saved_seconds = (
            snapshot.progress,
            time.monotonic(),
            snapshot.progress.seconds,
        )
        self.heartbeat.publish(saving=True)
        try:
            # An epoch's checkpoint stays as the tester found it, even if updates without steps have followed.
            if step != self.epoch_step or not self.folder.checkpoint(step).exists():
                checkpoint = Checkpoint(self.settings, shapes_of(self.policy), snapshot, self._state())
                replace(checkpoint, callbacks=self._callbacks_state()).save(self.folder.checkpoint(step))
            else:
                self._save_callbacks_in(step)
            if is_epoch and step > self.epoch_step:
                self.folder.unscored_mark(step).touch()
                self.epoch_step, self.epoch_seconds = step, snapshot.progress.seconds
        except OSError as error:
            return f"Cannot save the checkpoint at step {step:,}: {error.strerror}. Earlier ones are intact."
        finally:
            self._publish(saving=False)
        self.saved_step, self.saved_updates = step, snapshot.progress.updates
        if not (self.heartbeat.ending and self.heartbeat.ending.state == "failed"):  # These weights may be the cause.
            checkpoints.prune(self.folder, self.settings)
        log.info("Saved step %s.", f"{step:,}")
        return None

    def _save_callbacks_in(self, step: int) -> None:
        """They go on hearing of scores while the step stands still."""
        if self.callbacks:
            file = self.folder.checkpoint(step)
            replace(Checkpoint.load(file), callbacks=self.callbacks.save()).save(file)

    def _publish(self, **facts: object) -> None:
        curves = self.curves
        self.folder.progress.renew(TrainingProgress(**vars(self.progress)))
        facts |= {"training_return": curves.returns.mean, "training_success_rate": curves.successes.mean}
        self.heartbeat.publish(ready=True, steps_per_second=curves.steps_per_second, **facts)

    def _is_leaving(self) -> bool:
        return bool(self.stop.received_at or self.heartbeat.ending)

    def _while_waiting(self) -> None:
        self.heartbeat.beat()
        if self._is_leaving():
            self.leaving_since = self.leaving_since or time.monotonic()
            if time.monotonic() - self.leaving_since > _PATIENCE_WHILE_LEAVING:
                raise Unavailable("a server does not answer")
