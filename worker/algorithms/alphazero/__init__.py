"""AlphaZero."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from worker.algorithms.parts.options import Batches, Buffer, ValueLoss
from worker.config.algorithm_spec import OPTIMISER_FLAGS, Actions, AlgorithmSpec, Options
from worker.config.flags import Group
from worker.config.parsers import FRACTION, POSITIVE, boolean, count

if TYPE_CHECKING:
    from worker.config.settings import Settings
    from worker.envs.task import Task


_BYTES_OF_AN_EDGE = 17

_flag = Group("AlphaZero")


@dataclass(frozen=True)
class SelfPlay(Options):
    simulations: int = _flag(100, count(1, 100_000), "Simulations per move.", affects_score=True)
    eval_simulations: int | None = _flag(
        None,
        count(1, 100_000),
        "AlphaZero's simulations in evaluation, if not --simulations.",
        metavar="N",
        affects_score=True,
    )
    puct: float = _flag(1.5, POSITIVE, "Weight of the prior in the search.", affects_score=True)
    root_noise: float = _flag(0.25, FRACTION, "Share of Dirichlet noise in the root's prior, in self-play.")
    sampled_moves: int = _flag(10, count(0), "Opening moves that self-play draws in proportion to their visits.")
    games: int = _flag(256, count(1, 10**7), "Games per iteration, of which a worker plays --num-envs at once.")
    train_steps: int = _flag(100, count(1), "Updates after each iteration's games.")
    evaluator: bool = _flag(False, boolean, "One process runs the network for all games, as suits one GPU.")

    @staticmethod
    def replay_bytes(settings: Settings, task: Task, steps: int) -> dict[str, int]:
        """The chief holds the pool, and two copies while it saves."""
        from worker.envs.games.rules import load_game  # Gymnasium is slow to import.

        game = load_game(settings.env_id)
        return {"--buffer-size": 3 * min(settings.buffer_size, steps) * (2 * math.prod(game.shape) + 3 * game.moves)}

    @staticmethod
    def working_bytes(settings: Settings, task: Task, weights: int) -> dict[str, int]:
        nodes = max(settings.num_workers * settings.num_envs * settings.simulations, settings.eval_simulations or 0)
        return {"--num-envs and --simulations": nodes * task.action_size * _BYTES_OF_AN_EDGE}


AlphaZero = AlgorithmSpec(
    "worker.algorithms.alphazero.learner:AlphaZero",
    (Actions.MOVES,),
    (ValueLoss, Batches, Buffer, SelfPlay),
    OPTIMISER_FLAGS | {"dim", "ld"},
    defaults={"optimizer": "adamw", "value_coef": 1.0, "num_envs": 32},
    usual_steps=2_000_000,
    is_recurrent=False,
    is_exportable=False,
    keeps_rollouts=False,
    uses_evaluator=True,
)
