"""The options of the algorithms that learn from a replay buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Interval

from worker.algorithms.parts.policy_options import BatchOptions
from worker.algorithms.spec import (
    LEARNER_FLAGS,
    AlgorithmSpec,
)
from worker.common.action_kinds import Actions
from worker.common.conversion import Count, Fraction, NotNegative, PositiveCount, between
from worker.common.errors import InputError
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task

_BYTES_OF_AN_OUTCOME = 9


@dataclass(kw_only=True)
class BufferOptions(BatchOptions):
    buffer_size: PositiveCount = option(100_000, "Steps in each worker's replay buffer, or in AlphaZero's one.")


@dataclass(kw_only=True)
class ReplayOptions(BufferOptions):
    learning_starts: Count = option(1000, "Steps that the workers gather between them before replay starts.")
    replay_ratio: Annotated[float, Interval(gt=0, le=1000)] = option(1.0, "Updates from replay per rollout.")
    tau: Annotated[float, Interval(gt=0, le=1)] = option(
        0.005, "Share of the way to the weights that the target network moves per update."
    )

    def replay_bytes(self, settings: Settings, task: Task, steps: int) -> dict[str, int]:
        step = int(self.copies_of_an_observation(settings) * task.observation_bytes)
        step += 4 * task.action_size + _BYTES_OF_AN_OUTCOME
        return {"--buffer-size, which is per worker": min(settings.num_workers * self.buffer_size, steps) * step}

    def copies_of_an_observation(self, settings: Settings) -> float:
        """In a segment, a step's next observation is mostly the next step's own."""
        return 1 + 1 / settings.t_max


@dataclass(kw_only=True)
class OffPolicyOptions(ReplayOptions):
    n_step: Annotated[int, between(1, 1000)] = option(1, "Steps whose rewards a replayed transition sums up.")
    priority_exponent: Fraction = option(
        0.0, "Replay a transition in proportion to its TD error to this power. 0 replays uniformly."
    )
    importance_exponent: Fraction = option(0.5, "How far importance weights make up for the priorities. 1 is fully.")
    relabel: Annotated[int, between(0, 64)] = option(
        0, "Copies of each step to replay with other goals than its own. 4 in a task with goals."
    )
    serial_updates: bool = option(False, "Workers update one at a time from the newest weights, so that none is stale.")
    demo_share: Fraction = option(0.5, "Share of each batch that comes from --demos.")
    cloning_weight: NotNegative = option(0.1, "Weight of cloning --demos in the loss. It fades as the run adds steps.")

    def check(self, settings: Settings, task: Task) -> None:
        super().check(settings, task)
        if self.relabel and not task.goal_parts:
            raise InputError(
                f"--relabel: the observations of {settings.env_id} must be a Dict with an achieved_goal and a "
                "desired_goal of one shape"
            )

    def copies_of_an_observation(self, settings: Settings) -> float:
        return (2 + self.keeps_successors) * (1 + self.relabel)

    @property
    def keeps_successors(self) -> bool:
        """Whether a batch has `successors`."""
        return False


def is_off_policy(settings: Settings) -> bool:
    """Whether the algorithm replays single steps, and so can replay anybody's."""
    return "demo_share" in settings.options


def only_clones(settings: Settings) -> bool:
    """The algorithm then lends only its policy to the run."""
    return settings.offline and not is_off_policy(settings)


OFF_POLICY = AlgorithmSpec(
    "worker.algorithms.off_policy:OffPolicyLearner",
    (Actions.DISCRETE, Actions.BOX),
    OffPolicyOptions,
    LEARNER_FLAGS | {"dim", "normalize_rewards"},
    defaults={"t_max": 1, "num_envs": 2, "max_step": 100_000, "normalize_rewards": True},
    is_recurrent=False,
)
