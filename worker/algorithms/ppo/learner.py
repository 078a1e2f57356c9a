"""Proximal policy optimisation (Schulman et al., 2017): all workers gather, then some epochs of minibatches follow."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ps.messages import Metrics, Vectors
from ps.wire import sendable
from worker.actor import Actor
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.ppo.dense import DenseExperience
from worker.algorithms.ppo.epochs import Learned, Optimiser, run_epochs
from worker.algorithms.ppo.experience import Experience, Segments
from worker.algorithms.ppo.policy import ProximalActorCritic
from worker.algorithms.ppo.sharing import (
    Differentiate,
    SharedExperience,
    WithVectors,
    is_small_rollout,
    is_worth_sharing,
)
from worker.algorithms.rounds import Job, JobContext, Rounds, WorkerPool
from worker.common.seeds import derive_seed
from worker.common.stopwatch import Stopwatch
from worker.nets.encoder import Sums
from worker.run.checkpoints import State
from worker.training.optimisers import update_rule
from worker.training.schedules import learning_rate
from worker.training.vectors import BUFFERS, WEIGHTS, copy_of_buffers


@sendable
@dataclass(frozen=True)
class Gather(Job):
    length: int
    sends: bool
    """Whether the result holds the rollout, which the worker keeps in any case."""


@sendable
class Gathered(NamedTuple):
    steps: int
    rows: int
    scores: list[float]
    observation_sums: Sums
    return_sums: Tensor
    segments: Segments | None


@sendable
@dataclass(frozen=True)
class Learn(WithVectors):
    """All of the round's epochs, on the worker's own rollout and the others'."""

    others: list[Segments]
    optimiser: Optimiser
    lr: float


class PPO(Rounds[ActorCritic]):
    takes_gradients = False
    make_policy = ProximalActorCritic

    def __init__(self, policy: ActorCritic, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        slots = [torch.zeros(len(vectors[WEIGHTS])) for _ in update_rule(self.settings).slots]
        self.optimiser = Optimiser(slots, 0, [])
        self.rounds = 0
        self._actor: Actor | None = None
        self._experience: Experience | None = None

    def round(self, workers: WorkerPool) -> None:
        """The servers and the optimiser change only at its end, so a checkpoint on the way is of its start."""
        before = {name: vector.clone() for name, vector in self.vectors.items()}
        seed = derive_seed(self.settings.seed, "round", self.rounds)
        lr = learning_rate(self.settings, workers.progress.step, workers.progress.seconds)
        names = workers.present()
        is_shared, length = len(names) > 1 and self._is_worth_sharing, self._rollout_length(len(names))
        jobs = {name: Gather(derive_seed(seed, name), length, name != names[0] and not is_shared) for name in names}
        gathered: dict[str, Gathered] = workers.assign(jobs)
        if not (steps := sum(part.steps for part in gathered.values())):
            return
        if self.policy.reward_normaliser:
            self.policy.reward_normaliser.add(torch.stack([part.return_sums for part in gathered.values()]).sum(0))

        # Observations are normalised alike for acting and for learning, so their statistics move only afterwards.
        # But an untrained policy hardly depends on them, and the first round needs some to learn with.
        observed = [part.observation_sums for part in gathered.values()]
        while observed and not (self.rounds or self.settings.init_from):
            self.policy.encoder.add_sums(observed.pop())

        learned: Learned | None
        if is_shared:
            rows = {name: part.rows for name, part in gathered.items()}
            shared = SharedExperience(workers, self.vectors, rows, derive_seed(seed, "minibatches"))
            learned = run_epochs(shared, self.policy, self.vectors, self.optimiser, lr, seed, lambda: None)
        else:
            first, *rest = gathered
            others = [segments for name in rest if (segments := gathered[name].segments)]
            learned = workers.assign({first: Learn(seed, self.vectors, others, self.optimiser, lr)}).get(first)

        for sums in observed:
            self.policy.encoder.add_sums(sums)
        after = self.vectors | (learned.vectors if learned else {})
        metrics: Metrics = {"train/lr": (lr, 1)} | (learned.metrics if learned else {})
        if scores := [score for part in gathered.values() for score in part.scores]:
            metrics["train/return"] = (sum(scores), len(scores))
        workers.add({name: after[name] - before[name] for name in before}, steps, metrics)
        self.optimiser = learned.optimiser if learned else self.optimiser
        self.rounds += 1

    def work(self, job: Gather | WithVectors, context: JobContext) -> Any:
        """None from a worker that was restarted, and so has lost its rollout."""
        if isinstance(job, Gather):
            return self._gather(job, context)
        if self._experience is None:
            return None
        for name, vector in job.vectors.items():
            self.vectors[name].copy_(vector)
        if isinstance(job, Learn):
            parts = [self._experience.segments, *(other.to(context.device) for other in job.others)]
            experience = self._experience_of(Segments.side_by_side(parts))
            return run_epochs(experience, self.policy, self.vectors, job.optimiser, job.lr, job.seed, context.beat)
        if isinstance(job, Differentiate):
            gradient = self._experience.gradient(job.rows, job.standardise)
            buffers = {name: vector.cpu() for name, vector in copy_of_buffers(self.vectors, [BUFFERS]).items()}
            return gradient._replace(vector=gradient.vector.cpu()), buffers
        return self._experience.estimate()

    def save(self) -> State:
        return {"rounds": self.rounds, "rule": self.settings.optimizer} | self.optimiser._asdict()

    def load(self, state: State) -> None:
        self.rounds = state["rounds"]
        if state["rule"] == self.settings.optimizer:  # A resume may choose another.
            self.optimiser = Optimiser(state["slots"], state["steps"], state["variances"])

    @cached_property
    def _is_worth_sharing(self) -> bool:
        return is_worth_sharing(self.policy)

    def _rollout_length(self, workers: int) -> int:
        length = math.ceil(self.settings.rollout_steps / (workers * self.settings.num_envs * self.policy.task.agents))
        segment = self.settings.t_max if self.policy.encoder.is_recurrent else 1
        return math.ceil(length / segment) * segment

    def _gather(self, job: Gather, context: JobContext) -> Gathered:
        policy, self._experience = self.policy, None  # The last round's rollout must not lie beside the next.
        if self._actor is None:
            self._actor = Actor(context.envs, policy.encoder, context.device, Stopwatch("acting"), context.beat)
        actor, length = self._actor, self.settings.t_max if policy.encoder.is_recurrent else job.length
        rollouts = [policy.rollout(actor, length) for _ in range(job.length // length)]
        segments = Segments.in_sequence(rollouts)
        self._experience = self._experience_of(segments)
        rollout, scores, actor.scores, actor.seen = segments.rollout, actor.scores, [], []
        return Gathered(
            steps=int(rollout.valid.sum()),
            rows=self._experience.rows,
            scores=scores,
            observation_sums=policy.encoder.sums(rollout.observations[1:].map(lambda part: part.flatten(0, 1))),
            return_sums=policy.reward_normaliser.follow(rollout).cpu() if policy.reward_normaliser else torch.zeros(0),
            segments=segments.to(torch.device("cpu")) if job.sends else None,
        )

    def _experience_of(self, segments: Segments) -> Experience:
        is_quicker = self.settings.separate_critic and self.policy.fits_numpy and is_small_rollout(self.policy)
        return (DenseExperience if is_quicker else Experience)(self.policy, segments)
