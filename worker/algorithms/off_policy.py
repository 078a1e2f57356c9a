"""The loop of the algorithms that learn from a replay buffer: collect a rollout, then make some updates."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from torch import Tensor

from ps.messages import Follower, Progress
from worker.actor import Actor
from worker.algorithms.base import Learner, P, Update, options_of
from worker.algorithms.cloning import replayed_cloning_term
from worker.algorithms.parts.absorbing import absorb
from worker.algorithms.parts.replay_options import OffPolicyOptions, ReplayOptions
from worker.common.errors import InputError
from worker.replay import PrioritisedBuffer, ReplayBuffer, TransitionBuffer, Transitions
from worker.replay.demonstrations import DemonstrationReplay
from worker.replay.hindsight import Relabeller
from worker.settings import Settings
from worker.training.schedules import fraction_done
from worker.training.vectors import WEIGHTS

_SECONDS_BETWEEN_REPORTS = 10.0
_MOST_TIME_TO_WARM_UP = 0.1


class ReplayLearner(Learner[P]):
    """Each rollout is followed by --replay-ratio updates from the buffer, which survives restarts."""

    options: ReplayOptions
    buffer: ReplayBuffer

    def __init__(self, policy: P, target: P, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        self.buffer = self.make_buffer()
        self.collected = 0
        """Steps since the buffer was empty."""
        self.replays_due = 0.0
        self._unreported_steps = 0
        self._is_overdue = False

    @staticmethod
    def target_rule(settings: Settings) -> Follower | None:
        return Follower(WEIGHTS, rate=options_of(settings).tau)

    @abstractmethod
    def make_buffer(self) -> ReplayBuffer: ...

    @abstractmethod
    def collect(self, progress: Progress) -> Update:
        """Add one rollout to the buffer. The result has its steps, and a loss if it is also learned from at once."""

    @abstractmethod
    def replay(self) -> Update:
        """The loss of one batch from the buffer."""

    def gather(self, progress: Progress) -> Update:
        """`collect`, which earns updates. The next `update` reports its steps."""
        self._is_overdue = fraction_done(self.settings, 0, progress.seconds) >= _MOST_TIME_TO_WARM_UP
        update = self.collect(progress)
        self.collected += update.steps
        self._unreported_steps += update.steps
        # Rows that are still resetting earn none, or a slow reset would raise the updates for each step.
        envs = self.actor.envs
        share = update.steps / (envs.count * self.settings.t_max) if envs.is_uneven else 1
        self.replays_due += share * self.updates_in_each_rollout
        return update

    def update(self, progress: Progress) -> Update:
        report_at = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        while self.replays_due < 1:
            update = self.gather(progress)
            # A slow environment's warm-up must not look like a stall.
            if update.loss is not None or time.monotonic() > report_at:
                return self._with_steps(update)
        self.replays_due -= 1
        return self._with_steps(self.replay())

    def _with_steps(self, update: Update) -> Update:
        steps, self._unreported_steps = self._unreported_steps, 0
        return replace(update, steps=steps)

    @property
    def updates_in_each_rollout(self) -> float:
        """That it earns now. They can be made while the environments take the next one."""
        return self.options.replay_ratio if self.can_replay else 0

    @property
    def can_replay(self) -> bool:
        has_its_share = self.collected >= self.options.learning_starts // self.settings.num_workers
        return len(self.buffer) > 0 and (
            has_its_share or (self._is_overdue and self.collected >= self.options.batch_size)
        )

    @property
    def buffer_depends_on(self) -> dict[str, Any]:
        """A resume that changes one of these starts with an empty buffer."""
        return {"reward_scale": self.settings.reward_scale, "novelty_bonus": self.settings.novelty_bonus}

    @property
    def notice(self) -> str | None:
        """What the user should know of its replay."""
        return None

    @property
    def stored_steps(self) -> int:
        return len(self.buffer) * self.buffer.steps_per_row

    def restore_buffer(self, columns: Sequence[Tensor], oldest: int) -> None:
        self.buffer.load(columns, oldest)
        is_full = len(self.buffer) == self.buffer.capacity
        self.collected = max(self.stored_steps, self.options.learning_starts if is_full else 0)


class OffPolicyLearner(ReplayLearner[P]):
    """Learns from single transitions. A subclass says how it explores, and what a batch's loss is.

    Batches also hold relabelled goals and --demos, if the run has any.
    """

    Options = OffPolicyOptions
    options: OffPolicyOptions
    buffer: TransitionBuffer
    has_own_cloning_term: ClassVar[bool] = False
    """Whether `loss` itself keeps the policy near the demonstrations, by `cloning_weight`."""

    def __init__(self, policy: P, target: P, make_actor: Callable[[str], Actor]) -> None:
        super().__init__(policy, target, make_actor)
        relabeller = partial(Relabeller, self.actor.envs, self.options.relabel, self.options.n_step)
        self.demos = DemonstrationReplay(self.actor, self._buffer_for, relabeller()) if self.settings.demos else None
        self._relabeller = relabeller()
        self._relabeller.follow()
        self._has_relabelled = False
        self._step = 0

    @abstractmethod
    def explore(self, states: Tensor, progress: Progress) -> Tensor:
        """The actions to take in these encoded states. Until --learning-starts, random ones take their place."""

    @abstractmethod
    def loss(self, batch: Transitions) -> Update:
        """For priorities, it weighs each transition by `batch.weights`, and gives its `td_errors`."""

    def make_buffer(self) -> TransitionBuffer:
        return self._buffer_for(self.options.buffer_size)

    def update(self, progress: Progress) -> Update:
        return replace(self.replay(), steps=1) if self.settings.offline else super().update(progress)

    def collect(self, progress: Progress) -> Update:
        self._step = progress.step
        is_warming_up = progress.step < self.options.learning_starts and not self.can_replay
        choose = None if is_warming_up else lambda states, _: self.explore(states, progress)
        rollout = self.actor.rollout(self.settings.t_max, choose, on_cpu=True)
        self.policy.absorb_rewards(rollout)
        self._add_relabelled()
        self.buffer.add_rollout(rollout)
        return Update(None, int(rollout.valid.sum()), {})

    def replay(self) -> Update:
        batch = self._sample()
        update = self.loss(batch._replace(rewards=self.policy.replayed_rewards(batch.rewards)))
        own = len(batch.actions) - batch.demonstrated
        for buffer, rows in (self.buffer, slice(own)), (self.demos and self.demos.buffer, slice(own, None)):
            if isinstance(buffer, PrioritisedBuffer) and len(indices := batch.indices[rows]):
                if update.td_errors is None:
                    raise InputError(f"--priority-exponent: the loss of {self.settings.alg} gives no td_errors")
                buffer.set_priorities(indices, update.td_errors[rows])
        if batch.demonstrated and self.cloning_weight and not self.has_own_cloning_term:
            term = replayed_cloning_term(self.policy, batch.observations[own:], batch.actions[own:])
            return update if term is None else update.plus(cloning=self.cloning_weight * term)
        return update

    @property
    def updates_in_each_rollout(self) -> float:
        return 0 if self.settings.offline else super().updates_in_each_rollout

    @property
    def cloning_weight(self) -> float:
        """It falls with the demonstrations' share of all steps, so that a run can surpass them."""
        return self.options.cloning_weight * self.demos.steps / (self.demos.steps + self._step) if self.demos else 0.0

    @property
    def notice(self) -> str | None:
        problem = self._relabeller.problem
        return problem and f"The goals of {self.settings.env_id} are not relabelled: {problem}."

    @property
    def stored_steps(self) -> int:
        return len(self.buffer) // (1 + self.options.relabel)

    @property
    def buffer_depends_on(self) -> dict[str, Any]:
        summed = {"gamma": self.settings.gamma} if self.options.n_step > 1 else {}
        return super().buffer_depends_on | {"n_step": self.options.n_step, "relabel": self.options.relabel} | summed

    def _buffer_for(self, steps: int) -> TransitionBuffer:
        options = self.options
        shape = steps * (1 + options.relabel), self.settings.gamma, options.n_step
        if options.priority_exponent:
            return PrioritisedBuffer(
                *shape, options.priority_exponent, options.importance_exponent, options.keeps_successors
            )
        return TransitionBuffer(*shape, options.keeps_successors)

    def _add_relabelled(self) -> None:
        """The statistics follow what is replayed: a goal that never varies would make all others outliers."""
        for rows, episode in self._relabeller.take():
            self.buffer.add_rows(rows)
            absorb(self.policy, rows.observations, episode)
            self._has_relabelled = True
        if self._relabeller.problem and self._has_relabelled:  # Those rewards may have been wrong.
            self.buffer, self.replays_due, self._has_relabelled = self.make_buffer(), 0.0, False

    def _sample(self) -> Transitions:
        count, device = self.options.batch_size, self.actor.device
        if self.demos:
            return self.demos.sample_beside(self.buffer, count, self.options.demo_share, device)
        return self.buffer.sample(count, device)
