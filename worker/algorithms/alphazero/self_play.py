"""A batch of games of a policy against itself, as examples to learn from, and when to give up on one."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ps.wire import sendable
from worker.algorithms.alphazero.puct import Found
from worker.envs.games.rules import Game, Position, outcome

PLAYED_OUT_SHARE = 0.1
_MOST_WRONG_SHARE = 0.05
_FEWEST_GAMES, _RECENT_GAMES = 20, 100


class Resignation:
    """Learns from the games that were played out how low a value can sink for a player who does not then lose."""

    def __init__(self, lows: Iterable[float] = ()) -> None:
        self.lows = deque(lows, maxlen=_RECENT_GAMES)

    @property
    def threshold(self) -> float:
        """A player resigns below it. It is the highest at which at most 5% of those players would have."""
        if len(self.lows) < _FEWEST_GAMES:
            return -1.0
        return sorted(self.lows)[math.floor(_MOST_WRONG_SHARE * len(self.lows))]


@sendable
class Examples(NamedTuple):
    boards: np.ndarray
    players: np.ndarray
    legal: np.ndarray
    policies: np.ndarray
    values: np.ndarray


@sendable
class Games(NamedTuple):
    examples: Examples
    lows: list[float]
    """For each game without resignation, the lowest value seen after the opening by a player who did not lose."""
    resigned: int


def value_targets(values: np.ndarray, result: float, ld: float) -> np.ndarray:
    """Gₜ = (1 − λ) vₜ + λ Gₜ₊₁, ending in the result. With λ = 1 that is the result throughout."""
    targets = np.empty_like(values)
    for move in reversed(range(len(values))):
        result = targets[move] = (1 - ld) * values[move] + ld * result
    return targets


def self_play(
    game: Game,
    search: Callable[[Sequence[Position]], Found],
    thresholds: Sequence[float | None],
    sampled_moves: int,
    ld: float,
    rng: np.random.Generator,
) -> Games:
    """One game for each resignation threshold. None plays it out."""
    positions = {index: game.after() for index in range(len(thresholds))}
    turns: list[tuple[np.ndarray, ...]] = []
    results, resigned = np.zeros(len(thresholds)), 0
    while positions:
        (boards, players, legal), visits, best, values = search(list(positions.values()))
        policies = visits.astype(float) / visits.sum(1, keepdims=True)
        is_opening = len(turns) < sampled_moves
        moves = rng.multinomial(1, policies).argmax(1) if is_opening else best
        turns.append((np.array(list(positions)), boards.astype(np.float16), players, legal, policies, values))
        for row, (index, position) in enumerate(list(positions.items())):
            if not is_opening and (threshold := thresholds[index]) is not None and values[row] < threshold:
                # Not a sure loss: that would teach the network ever more gloom, and so ever earlier resignation.
                results[index] = (1 - 2 * players[row]) * values[row]
                resigned += 1
                del positions[index]
                continue
            position.apply_action(int(moves[row]))
            if position.is_terminal():
                results[index] = outcome(positions.pop(index))

    owners, boards, players, legal, policies, values = map(np.concatenate, zip(*turns, strict=True))
    signs, targets, lows = 1 - 2 * players, np.empty_like(values), []
    for index, result in enumerate(results):
        own = owners == index
        targets[own] = signs[own] * value_targets(signs[own] * values[own], result, ld)
        if thresholds[index] is None:
            unbeaten = np.where(signs[own] * result >= 0, values[own], 1.0)
            lows.append(float(unbeaten[sampled_moves:].min(initial=1.0)))
    return Games(Examples(boards, players.astype(np.int8), legal, policies.astype(np.float16), targets), lows, resigned)
