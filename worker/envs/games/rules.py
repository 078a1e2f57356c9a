"""Loading a game, and reading its positions as arrays."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from worker.common.errors import InputError, suggestion

PREFIX = "openspiel:"

Position = Any
"""A `pyspiel.State`."""


class Views(NamedTuple):
    boards: np.ndarray  # [N, …], as the player to move sees it
    players: np.ndarray  # [N], 0 or 1
    legal: np.ndarray  # [N, A]


class Game:
    def __init__(self, name: str) -> None:
        """`name` is as OpenSpiel writes it, such as go(board_size=9)."""
        try:
            import pyspiel
            from open_spiel.python.observation import make_observation
        except ModuleNotFoundError:
            raise InputError('--env-id: board games need the extra [games]: pip install ".[games]"') from None
        name = name.removeprefix(PREFIX)
        short, known = name.partition("(")[0], pyspiel.registered_names()
        if short not in known:
            raise InputError(f"--env-id: OpenSpiel has no game {short!r}.{suggestion(short, known)}")
        self.rules = pyspiel.load_game(name)
        kind, kinds = self.rules.get_type(), pyspiel.GameType
        needs = {
            "two players": self.rules.num_players() == 2,
            "turns": kind.dynamics == kinds.Dynamics.SEQUENTIAL,
            "no chance": kind.chance_mode == kinds.ChanceMode.DETERMINISTIC,
            "nothing hidden": kind.information == kinds.Information.PERFECT_INFORMATION,
            "a zero sum": kind.utility == kinds.Utility.ZERO_SUM,
            "an observation tensor": kind.provides_observation_tensor,
        }
        if unmet := [need for need, is_met in needs.items() if not is_met]:
            raise InputError(f"--env-id: self-play needs a game with {' and '.join(unmet)}, unlike {short}")
        self.shape = tuple(self.rules.observation_tensor_shape())
        self.moves: int = self.rules.num_distinct_actions()
        self.longest: int = self.rules.max_game_length()
        self._observation = make_observation(self.rules)

    def after(self, moves: Sequence[int] = ()) -> Position:
        position = self.rules.new_initial_state()
        for move in moves:
            position.apply_action(move)
        return position

    def look(self, positions: Sequence[Position]) -> Views:
        count, observation = len(positions), self._observation
        boards, legal = np.empty((count, observation.tensor.size), np.float32), np.zeros((count, self.moves), bool)
        players = [max(0, position.current_player()) for position in positions]
        for row, position in enumerate(positions):
            observation.set_from(position, players[row])
            boards[row] = observation.tensor
            legal[row, position.legal_actions()] = True
        return Views(boards.reshape(count, *self.shape), np.array(players, int), legal)


load_game = functools.cache(Game)


def outcome(position: Position) -> float:
    """For player 0: 1 if won, −1 if lost, and otherwise 0."""
    score = position.player_return(0)
    return float((score > 0) - (score < 0))
