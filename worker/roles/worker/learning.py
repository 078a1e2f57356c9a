"""The asynchronous loop: act, compute a gradient, push it, and take the new weights."""

import copy
from collections import defaultdict
from contextlib import AbstractContextManager

from torch import Tensor

from ps.messages import Metrics, Progress, Push
from worker.accelerated.choice import accelerated
from worker.actor import Actor
from worker.algorithms.base import Learner, algorithm_class, update_rules_of
from worker.common.stopwatch import Stopwatch
from worker.nets.encoder import Encoder
from worker.roles.keeper import StateKeeper
from worker.roles.worker.base import Worker, episode_metrics
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.training.optimiser import Optimiser, flat_gradient
from worker.training.schedules import is_at_limit
from worker.training.vectors import TARGET, WEIGHTS, changes_since, copy_of_buffers, flatten, share_buffers


class LearningWorker(Worker):
    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        super().__init__(folder, name, heartbeat)
        self._stopwatch = Stopwatch("learning")
        self._optimiser = Optimiser(self.settings, update_rules_of(self.policy), self.vectors)
        for encoder in (module for module in self.policy.modules() if isinstance(module, Encoder)):
            encoder.mode.workers = self.settings.num_workers
        target = self.policy
        if self.layout.followers:
            target = copy.deepcopy(self.policy).requires_grad_(False)
            self.vectors[TARGET] = flatten(target)[WEIGHTS]
            share_buffers(self.policy, target)
        self._learner: Learner = accelerated(algorithm_class(self.settings)(self.policy, target, self._make_actor))
        self._keeper = StateKeeper(folder, name, heartbeat, self.settings, self._optimiser.local, self._learner)

    def keeping_state(self) -> AbstractContextManager[None]:
        return self._keeper.keeping()

    def work(self) -> None:
        progress = self.client.pull(self.vectors)
        self._stopwatch.take()
        while not is_at_limit(self.settings, progress.step, progress.seconds):
            push = self._next_push(progress)
            with self._stopwatch.timing("servers"):
                progress = self.client.push(push, self.vectors)
            self.note(progress)
            self._keeper.after_update()

    def _make_actor(self, purpose: str) -> Actor:
        envs = self.envs if purpose == "training" else self.make_envs(purpose)
        return Actor(envs, self.policy.encoder, self.device, self._stopwatch, self.beat)

    def _next_push(self, progress: Progress) -> Push:
        before = copy_of_buffers(self.vectors)
        gradient, steps, scalars = self._differentiate(progress)
        while self._learner.actor.seen:
            self.policy.encoder.normalisers.absorb(self._learner.actor.seen.pop())
        changes = changes_since(before, self.vectors)
        if gradient is None:
            return Push(changes, steps=steps, metrics=self._metrics(scalars))
        return self._optimiser.push(gradient, changes, steps, self._metrics(scalars), progress)

    def _differentiate(self, progress: Progress) -> tuple[Tensor | None, int, dict[str, float]]:
        """The gradient and steps summed over --update-freq rollouts, and their mean metrics."""
        steps, scalars, has_loss = 0, defaultdict[str, float](float), False
        for _ in range(self.settings.update_freq):
            update = self._learner.update(progress)
            if update.loss is not None:
                update.loss.backward()
                has_loss = True
            steps += update.steps
            for name, value in update.scalars().items():
                scalars[name] += value / self.settings.update_freq
        return flat_gradient(self.policy) if has_loss else None, steps, scalars

    def _metrics(self, scalars: dict[str, float]) -> Metrics:
        metrics: Metrics = {name: (value, 1) for name, value in scalars.items()}
        return metrics | episode_metrics(self._learner.actor) | self._stopwatch.shares("time")
