"""AlphaZero's config."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from worker.algorithms.parts.policy_options import ValueLossOptions
from worker.algorithms.parts.replay_options import BufferOptions
from worker.algorithms.spec import (
    OPTIMISER_FLAGS,
    AlgorithmSpec,
)
from worker.common.action_kinds import Actions
from worker.common.conversion import Count, Fraction, Positive, PositiveCount, between
from worker.common.flags import option
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.envs.task import Task

_BYTES_OF_AN_EDGE = 17

Simulations = Annotated[int, between(1, 100_000)]


@dataclass(kw_only=True)
class AlphaZeroOptions(BufferOptions, ValueLossOptions):
    simulations: Simulations = option(100, "Simulations per move.", affects_score=True)
    eval_simulations: Simulations | None = option(
        None, "Simulations in evaluation, if not --simulations.", affects_score=True
    )
    puct: Positive = option(1.5, "Weight of the prior in the search.", affects_score=True)
    root_noise: Fraction = option(0.25, "Share of Dirichlet noise in the root's prior, in self-play.")
    sampled_moves: Count = option(10, "Opening moves that self-play draws in proportion to their visits.")
    games: Annotated[int, between(1, 10**7)] = option(
        256, "Games per iteration, of which a worker plays --num-envs at once."
    )
    train_steps: PositiveCount = option(100, "Updates after each iteration's games.")
    evaluator: bool = option(False, "One process runs the network for all games, as suits one GPU.")

    def replay_bytes(self, settings: Settings, task: Task, steps: int) -> dict[str, int]:
        """The chief holds the buffer, and two copies while it saves."""
        from worker.envs.games.rules import load_game  # Gymnasium is slow to import.

        game = load_game(settings.env_id)
        return {"--buffer-size": 3 * min(self.buffer_size, steps) * (2 * math.prod(game.shape) + 3 * game.moves)}

    def working_bytes(self, settings: Settings, task: Task, weights: int) -> dict[str, int]:
        nodes = max(settings.num_workers * settings.num_envs * self.simulations, self.eval_simulations or 0)
        return {"--num-envs and --simulations": nodes * task.action_size * _BYTES_OF_AN_EDGE}

    def processes(self) -> list[str]:
        return ["evaluator"] if self.evaluator else []


ALPHAZERO = AlgorithmSpec(
    "worker.algorithms.alphazero.learner:AlphaZero",
    (Actions.MOVES,),
    AlphaZeroOptions,
    OPTIMISER_FLAGS | {"dim", "ld"},
    defaults={"optimizer": "adamw", "value_coef": 1.0, "num_envs": 32, "max_step": 2_000_000},
    is_recurrent=False,
    is_exportable=False,
    keeps_rollouts=False,
)
