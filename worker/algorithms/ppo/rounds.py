"""PPO's rounds: all workers gather, and then some epochs of minibatches follow."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ps.messages import Metrics, Vectors
from ps.wire import sendable
from worker.actor import Actor
from worker.algorithms.base import Update
from worker.algorithms.parts.actor_critic import ActorCritic
from worker.algorithms.parts.opponents import OpponentPool
from worker.algorithms.ppo.config import PPOOptions
from worker.algorithms.ppo.epochs import Epochs, Learned, OptimiserState
from worker.algorithms.ppo.experience import Experience, Minibatch, Segments
from worker.algorithms.ppo.pacing import MOST_SHARES, next_seconds
from worker.algorithms.ppo.sharing import Differentiate, SharedExperience, WithVectors, is_worth_sharing
from worker.algorithms.ppo.steering import Endings, scheduled_lambda
from worker.algorithms.ppo.turns import OwnMoves
from worker.algorithms.rounds import Job, JobContext, Rounds, WorkerPool
from worker.common.seeds import derive_seed
from worker.nets.preprocessing import Sums
from worker.nets.reward_normaliser import RewardNormaliser
from worker.run.checkpoints import State
from worker.training.schedules import paced_step
from worker.training.update_rules import Rates
from worker.training.vectors import WEIGHTS, buffers_in, changes_since


@sendable
@dataclass(frozen=True)
class Gather(Job):
    length: int
    sends: bool
    """Whether the result holds the rollout, which the worker keeps in any case."""
    opponent: Vectors | None = None
    step: int = 0
    """The run's, which decides λ."""
    endings: Endings = Endings()
    """The run's so far."""
    seconds: float = math.inf
    """After which the rollout ends, though it is short of its length."""


@sendable
class Gathered(NamedTuple):
    steps: int
    rows: int
    scores: list[float]
    observation_sums: Sums
    return_sums: Tensor
    segments: Segments | None
    endings: Endings
    seconds: float


@sendable
@dataclass(frozen=True)
class Learn(WithVectors):
    """All of the round's epochs, on the worker's own rollout and the others'."""

    others: list[Segments]
    state: OptimiserState
    lr: Rates


class OnPolicyRounds(Rounds[ActorCritic]):
    takes_gradients = False
    options: PPOOptions

    def __init__(self, policy: ActorCritic, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        self.make_experience: Callable[[Segments], Experience] = lambda own: Experience(policy, self.loss, own)
        self.epochs = Epochs(policy, vectors, self.options)
        self.state = OptimiserState([torch.zeros(len(vectors[WEIGHTS])) for _ in self.epochs.rules.rule.slots], 0, [])
        self.rounds, self.pool = 0, OpponentPool(policy)
        self.endings = Endings()
        self._seconds_to_gather = math.inf
        self._actor: Actor | None = None
        self._own_moves = OwnMoves(policy.encoder)
        self._experience: Experience | None = None

    @abstractmethod
    def loss(self, batch: Minibatch) -> Update:
        """A mean over the batch's steps."""

    def round(self, workers: WorkerPool) -> None:
        """The servers and the optimiser change only at its end, so a checkpoint on the way is of its start."""
        before = {name: vector.clone() for name, vector in self.vectors.items()}
        seed = derive_seed(self.settings.seed, "round", self.rounds)
        lr = self.epochs.rules.scheduled(workers.progress)
        names = workers.present()
        is_shared, length = len(names) > 1 and self._is_worth_sharing, self._rollout_length(len(names))
        seeds = {name: derive_seed(seed, name) for name in names}
        step = paced_step(self.settings, workers.progress.step, workers.progress.seconds, self.options.ld_step)
        common = step, self.endings, self._seconds_to_gather
        jobs = {
            name: Gather(own, length, name != names[0] and not is_shared, self.pool.draw(own), *common)
            for name, own in seeds.items()
        }
        gathered: dict[str, Gathered] = workers.assign(jobs)
        if not (steps := sum(part.steps for part in gathered.values())):
            return
        if not (self.settings.lockstep or self.policy.encoder.is_recurrent or self.policy.task.takes_turns):
            taken, share = [part.seconds for part in gathered.values()], steps / self.options.rollout_steps
            self._seconds_to_gather = next_seconds(self._seconds_to_gather, taken, share)
        if self.policy.reward_normaliser:
            self.policy.reward_normaliser.add(torch.stack([part.return_sums for part in gathered.values()]).sum(0))

        # Observations are normalised alike for acting and for learning, so their statistics move only afterwards.
        # But an untrained policy hardly depends on them, and the first round needs some to learn with.
        observed = [part.observation_sums for part in gathered.values()]
        while observed and not (self.rounds or self.settings.init_from or self.settings.demos):
            self.policy.encoder.normalisers.add(observed.pop())

        learned: Learned | None
        if is_shared:
            rows = {name: part.rows for name, part in gathered.items()}
            shared = SharedExperience(workers, self.vectors, rows, derive_seed(seed, "minibatches"))
            learned = self.epochs.run(shared, self.state, lr, seed, lambda: None)
        else:
            first, *rest = gathered
            others = [segments for name in rest if (segments := gathered[name].segments)]
            learned = workers.assign({first: Learn(seed, self.vectors, others, self.state, lr)}).get(first)

        for sums in observed:
            self.policy.encoder.normalisers.add(sums)
        after = self.vectors | (learned.vectors if learned else {})
        metrics: Metrics = self.epochs.rules.curves(lr) | (learned.metrics if learned else {})
        if scores := [score for part in gathered.values() for score in part.scores]:
            metrics["train/return"] = (sum(scores), len(scores))
        workers.add(changes_since(before, after), steps, metrics)
        self.state = learned.state if learned else self.state
        self.endings = self.endings.plus(part.endings for part in gathered.values())
        self.rounds += 1
        self.pool.keep(self.vectors, self.rounds)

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
            experience = self.make_experience(Segments.side_by_side(parts))
            experience.gamma, experience.ld = self._experience.gamma, self._experience.ld
            with self.policy.encoder.normalisers.held():
                return self.epochs.run(experience, job.state, job.lr, job.seed, context.beat)
        if isinstance(job, Differentiate):
            gradient = self._experience.gradient(job.rows, job.standardise)
            buffers = {name: self.vectors[name].to("cpu", copy=True) for name in buffers_in(self.vectors)}
            return gradient._replace(vector=gradient.vector.cpu()), buffers
        return self._experience.estimate()

    def save(self) -> State:
        own = {"rounds": self.rounds, "rule": self.settings.optimizer, "endings": list(self.endings)}
        return own | self.state._asdict() | self.pool.save()

    def load(self, state: State) -> None:
        self.rounds, self.endings = state["rounds"], Endings(*state["endings"])
        self.pool.load(state)
        # A resume may choose another optimiser.
        if (state["rule"], len(state["slots"])) == (self.settings.optimizer, len(self.state.slots)):
            self.state = OptimiserState(state["slots"], state["steps"], state["variances"], state["lr_factor"])

    @cached_property
    def _is_worth_sharing(self) -> bool:
        return is_worth_sharing(self.policy, self.options)

    def _rollout_length(self, workers: int) -> int:
        length = math.ceil(self.options.rollout_steps / (workers * self.settings.num_envs * self.policy.task.movers))
        segment = self.settings.t_max if self.policy.encoder.is_recurrent else 1
        return math.ceil(length / segment) * segment * (1 if math.isinf(self._seconds_to_gather) else MOST_SHARES)

    def _gather(self, job: Gather, context: JobContext) -> Gathered:
        policy, self._experience = self.policy, None  # The last round's rollout must not lie beside the next.
        if self._actor is None:
            self._actor = Actor(context.envs, policy.encoder, context.device, context.envs.stopwatch, context.beat)
        actor, length = self._actor, self.settings.t_max if policy.encoder.is_recurrent else job.length
        self.pool.seat(job.opponent, context.envs)
        steps_before = context.envs.steps_under_way
        actor.deadline = (began := time.monotonic()) + job.seconds
        segments = Segments.in_sequence([policy.rollout(actor, length) for _ in range(job.length // length)])
        if policy.task.takes_turns:
            segments = self._own_moves(segments)
        self._experience = self.make_experience(segments)
        self._set_horizons(self._experience, job)
        rollout, scores, actor.scores, actor.seen = segments.rollout, actor.scores, [], []
        return Gathered(
            steps=int(rollout.valid.sum()),
            rows=self._experience.rows,
            scores=scores,
            observation_sums=policy.encoder.normalisers.sums(rollout.new_observations),
            return_sums=policy.reward_normaliser.follow(rollout) if policy.reward_normaliser else torch.zeros(0),
            segments=segments.to(torch.device("cpu")) if job.sends else None,
            endings=Endings.of(rollout, steps_before, context.envs.steps_under_way),
            seconds=time.monotonic() - began,
        )

    def _set_horizons(self, experience: Experience, job: Gather) -> None:
        experience.ld = scheduled_lambda(self.settings.ld, job.step, self.options.ld_step)
        experience.gamma = job.endings.gamma(self.settings.gamma, self.options.endless_gamma)
        for module in self.policy.modules():
            if isinstance(module, RewardNormaliser):
                module.gamma = experience.gamma
