"""A game against a fixed opponent, for Gymnasium. It is how a policy is scored, not how it is trained."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from worker.envs.games.opponents import make_opponent
from worker.envs.games.rules import Game, Position, load_game, outcome


class GameEnv(gym.Env):
    """The reward is 1 for a win and −1 for a loss or an illegal move. An even seed moves first, and sides alternate.

    The observation's `moves` are those played so far, padded with −1, from which a search rebuilds the position.
    """

    def __init__(self, game: str, opponent: str = "mcts", simulations: int = 100) -> None:
        self.game = load_game(game)
        self._opponent = make_opponent(opponent, self.game, simulations)
        self.action_space = spaces.Discrete(self.game.moves)
        self.observation_space = spaces.Dict(
            board=spaces.Box(-np.inf, np.inf, self.game.shape, np.float32),
            moves=spaces.Box(-1, self.game.moves, (self.game.longest,), np.int32),
        )
        self._side = 1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._side = 1 - self._side if seed is None else seed % 2
        self._position = self.game.after()
        self._let_opponent_move()
        return observe(self.game, self._position), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        position = self._position
        if action not in position.legal_actions():
            return observe(self.game, position), -1.0, True, False, {}
        position.apply_action(int(action))
        self._let_opponent_move()
        reward = (1 - 2 * self._side) * outcome(position) if position.is_terminal() else 0.0
        return observe(self.game, position), reward, position.is_terminal(), False, {}

    def _let_opponent_move(self) -> None:
        while self._position.current_player() == 1 - self._side:
            self._position.apply_action(self._opponent(self._position, self.np_random))


def observe(game: Game, position: Position) -> dict[str, np.ndarray]:
    moves, history = np.full(game.longest, -1, np.int32), position.history()
    moves[: len(history)] = history
    return {"board": game.look([position]).boards[0], "moves": moves}
