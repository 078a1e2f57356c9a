"""w-N: act, compute a gradient, push it, and take the new weights."""

import copy
import logging
import math
import time
from collections import defaultdict

import torch
from torch import Tensor

from ps.messages import Metrics, Progress, Push, Unavailable
from worker import schedules
from worker.actor import Actor
from worker.algorithms.base import build_policy, learner_class
from worker.devices import beat_while_computing, own_device, seed_globals
from worker.envs.batch import EnvBatch
from worker.errors import RunFailure
from worker.heartbeat import Heartbeat
from worker.layout import layout_of
from worker.optimisers import LocalOptimiser, runs_on_servers, update_rule
from worker.run_folder import RunFolder
from worker.seeds import derive_seed
from worker.servers import connect
from worker.stopwatch import Stopwatch
from worker.vectors import STATISTICS, TARGET, WEIGHTS, flatten, share_buffers

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 25
_SECONDS_BETWEEN_LOG_LINES = 30


def run(folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
    worker = Worker(folder, name, heartbeat)
    while True:
        try:
            worker.train()
        except Unavailable as error:
            worker.note_outage(error)
            time.sleep(0.25)
            worker.beat()


class Worker:
    def __init__(self, folder: RunFolder, name: str, heartbeat: Heartbeat) -> None:
        run = folder.read_run()
        self.settings = settings = run.settings
        self._heartbeat = heartbeat
        self._stopwatch = Stopwatch("learning")
        self._skips_in_a_row = 0
        self._next_log_line = 0.0
        self._is_connected = False

        seed = derive_seed(settings.seed, name, folder.count_start(name))
        remote = settings.remotes[int(name.removeprefix("w-"))] if settings.remotes else None
        device = own_device(settings)
        seed_globals(seed)

        def make_envs(purpose: str) -> EnvBatch:
            return EnvBatch(settings, settings.num_envs, derive_seed(seed, purpose), remote)

        def make_actor(purpose: str) -> Actor:
            envs = training_envs if purpose == "training" else make_envs(purpose)
            return Actor(envs, policy.encoder, device, self._stopwatch, self.beat)

        training_envs = make_envs("training")
        self.policy = target = policy = build_policy(training_envs.task, settings).to(device)
        self.vectors = flatten(policy)
        beat_while_computing(policy, self.beat)
        layout = layout_of(self.vectors, settings)
        if layout.followers:
            target = copy.deepcopy(policy).requires_grad_(False)
            self.vectors[TARGET] = flatten(target)[WEIGHTS]
            share_buffers(policy, target)
        self.learner = learner_class(settings)(policy, target, make_actor)
        rule = update_rule(settings, [weight.shape for weight in policy.parameters()])
        self.optimiser = None if runs_on_servers(settings) else LocalOptimiser(rule, self.vectors[WEIGHTS])
        self.client = connect(folder, run, layout, self.beat)
        heartbeat.publish(ready=True)

    def beat(self) -> None:
        self._heartbeat.beat()
        if self._heartbeat.ending:
            raise SystemExit

    def note_outage(self, error: Unavailable) -> None:
        if self._is_connected:
            log.warning("Waiting for the servers: %s", error)
        self._is_connected = False

    def train(self) -> None:
        progress = self.client.pull(self.vectors)
        self._is_connected = True
        self._stopwatch.take()
        while schedules.fraction_done(self.settings, progress.step, progress.seconds) < 1:
            push = self._next_push(progress)
            with self._stopwatch.timing("servers"):
                progress = self.client.push(push, self.vectors)
            if self._skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
                raise RunFailure(
                    f"{_MOST_SKIPS_IN_A_ROW} gradients in a row were not finite. "
                    "Check the environment's observations and rewards, or lower --lr."
                )
            if time.monotonic() >= self._next_log_line:
                self._next_log_line = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
                log.info("Global step %s, update %s.", f"{progress.step:,}", f"{progress.updates:,}")
        time.sleep(0.25)  # The chief is about to end the run.
        self.beat()

    def _next_push(self, progress: Progress) -> Push:
        settings = self.settings
        lr = schedules.learning_rate(settings, progress.step, progress.seconds)
        statistics = self.vectors[STATISTICS].clone() if STATISTICS in self.vectors else None
        gradient, steps, scalars = self._differentiate(progress)
        norm = float(gradient.norm())
        if not math.isfinite(norm):
            self._skips_in_a_row += 1
            log.warning("Dropped a gradient that is not finite.")
            return Push({}, lr, 0, {})
        self._skips_in_a_row = 0
        if norm > settings.max_grad_norm:
            gradient *= settings.max_grad_norm / norm
        gradients = {WEIGHTS: self.optimiser.change(gradient, lr) if self.optimiser else gradient}
        if statistics is not None:
            if settings.normalize and (rollout := self.learner.actor.latest):
                self.policy.encoder.absorb(rollout.observations[1:].map(lambda part: part.flatten(0, 1)))
            gradients[STATISTICS] = self.vectors[STATISTICS] - statistics
        return Push(gradients, lr, steps, self._metrics(scalars | {"train/lr": lr, "train/gradient_norm": norm}))

    def _differentiate(self, progress: Progress) -> tuple[Tensor, int, dict[str, float]]:
        """The gradient and steps summed over --update-freq rollouts, and their mean metrics."""
        self.policy.zero_grad()
        steps, scalars = 0, defaultdict[str, float](float)
        for _ in range(self.settings.update_freq):
            update = self.learner.update(progress)
            update.loss.backward()
            steps += update.steps
            for name, value in update.metrics.items():
                scalars[name] += torch.as_tensor(value).item() / self.settings.update_freq
        pieces = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.policy.parameters()]
        return torch.cat([piece.reshape(-1) for piece in pieces]), steps, scalars

    def _metrics(self, scalars: dict[str, float]) -> Metrics:
        metrics: Metrics = {name: (value, 1) for name, value in scalars.items()}
        if scores := self.learner.actor.scores:
            metrics["train/return"] = (sum(scores), len(scores))
            scores.clear()
        seconds = self._stopwatch.take()
        return metrics | {f"time/{activity}": (spent, sum(seconds.values())) for activity, spent in seconds.items()}
