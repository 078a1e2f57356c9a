"""The asynchronous loop: act, compute a gradient, push it, and take the new weights."""

import copy
from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import replace

from torch import Tensor

from ps.messages import Metrics, Progress, Push
from worker.accelerated.choice import accelerated
from worker.accelerated.kernels.weights import forget_rearranged
from worker.actor import Actor
from worker.algorithms.base import Learner, Update, update_rules_of
from worker.algorithms.cloning import class_that_trains
from worker.envs.families import family_of
from worker.nets.encoder import Encoder
from worker.roles.keeper import StateKeeper
from worker.roles.worker.base import Worker, episode_metrics
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.core_queue import CoreQueue
from worker.training.devices import CPU
from worker.training.optimiser import Optimiser, flat_gradient
from worker.training.schedules import is_at_limit
from worker.training.vectors import TARGET, WEIGHTS, changes_since, copy_of_buffers, flatten, share_buffers


class LearningWorker(Worker):
    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        super().__init__(folder, name, heartbeat)
        self._optimiser = Optimiser(self.settings, update_rules_of(self.policy), self.vectors)
        self._weights = list(self.policy.parameters())
        for encoder in (module for module in self.policy.modules() if isinstance(module, Encoder)):
            encoder.mode.workers = self.settings.num_workers
        target = self.policy
        if self.layout.followers:
            target = copy.deepcopy(self.policy).requires_grad_(False)
            self.vectors[TARGET] = flatten(target)[WEIGHTS]
            share_buffers(self.policy, target)
        self._learner: Learner = accelerated(class_that_trains(self.settings)(self.policy, target, self._make_actor))
        self._keeper = StateKeeper(folder, name, heartbeat, self.settings, self._optimiser.local, self._learner)
        may_wait = self.device != CPU or family_of(self.settings.for_training()).runs_users_code
        self._core_queue = CoreQueue(only_computes=not may_wait, beat=self.beat, drop_caches=forget_rearranged)

    def keeping_state(self) -> AbstractContextManager[None]:
        return self._keeper.keeping()

    def work(self) -> None:
        self._take_up(self.pull())
        self._stopwatch.take()
        while not self._is_at_limit():
            self.training_envs.update_if_due()
            self._advance()
            self._keeper.after_update()

    def _advance(self) -> None:
        with self._core_queue.turn(waiting=lambda: self._stopwatch.timing("cores")):
            push, measurements = self._next_push(), self._measurements()
        with self._stopwatch.timing("servers"):
            self._send(push, measurements)

    def _send(self, push: Push, measurements: Metrics) -> None:
        self._take_up(self.client.push(replace(push, metrics=push.metrics | measurements), self.vectors))
        self.note(self._progress)

    def _take_up(self, progress: Progress) -> None:
        self._progress, self._pulled = progress, copy_of_buffers(self.vectors)

    def _is_at_limit(self) -> bool:
        return is_at_limit(self.settings, self._progress.step, self._progress.seconds)

    def _make_actor(self, purpose: str) -> Actor:
        envs = self.envs if purpose == "training" else self.make_envs(purpose)
        return Actor(envs, self.policy.encoder, self.device, self._stopwatch, self.beat)

    def _next_push(self) -> Push:
        gradient, steps, scalars = self._differentiate(self._progress)
        while self._learner.actor.seen:
            self.policy.encoder.normalisers.absorb(self._learner.actor.seen.pop())
        changes = changes_since(self._pulled, self.vectors)
        metrics: Metrics = {name: (value, 1) for name, value in scalars.items()}
        if gradient is None:
            return Push(changes, steps=steps, metrics=metrics)
        return self._optimiser.push(gradient, changes, steps, metrics, self._progress)

    def _differentiate(self, progress: Progress) -> tuple[Tensor | None, int, dict[str, float]]:
        """The gradient and steps summed over --update-freq rollouts, and their mean metrics."""
        steps, scalars, gradient = 0, defaultdict[str, float](float), None
        for _ in range(self.settings.update_freq):
            update = self._learner.update(progress)
            if update.loss is not None:
                own = self._gradient_of(update)
                gradient = own if gradient is None else gradient.add_(own)
            steps += update.steps
            for name, value in update.scalars().items():
                scalars[name] += value / self.settings.update_freq
        return gradient, steps, scalars

    def _gradient_of(self, update: Update) -> Tensor:
        assert update.loss is not None
        if update.known_gradient and update.known_gradient[0] is update.loss and self.settings.update_freq == 1:
            return update.known_gradient[1]
        update.loss.backward()
        return flat_gradient(self._weights)

    def _measurements(self) -> Metrics:
        return episode_metrics(self._learner.actor) | self._stopwatch.shares("time")
