"""The fixed players that a policy is scored against."""

import functools
from collections.abc import Callable

import numpy as np

from worker.common.errors import InputError
from worker.envs.games.rules import Game, Position, outcome

_MOST_SOLVED_POSITIONS, _LONGEST_SOLVED_GAME = 100_000, 200
_UCT_CONSTANT, _MCTS_MEGABYTES = 2.0, 1000

Opponent = Callable[[Position, np.random.Generator], int]
_Key = tuple[int, int, str]


def make_opponent(kind: str, game: Game, simulations: int) -> Opponent:
    if kind == "random":
        return lambda position, rng: int(rng.choice(position.legal_actions()))
    if kind == "perfect":
        return functools.partial(_play_perfectly, _solution(game))
    if kind == "mcts" and isinstance(simulations, int) and 2 <= simulations <= 1_000_000:
        return functools.partial(_play_by_mcts, simulations)
    raise InputError("--env-arg: opponent is mcts, perfect or random, and simulations is from 2 to 1,000,000")


def _play_by_mcts(simulations: int, position: Position, rng: np.random.Generator) -> int:
    """OpenSpiel's own, with one random rollout per leaf and its solver on."""
    import pyspiel

    rollouts, seed = pyspiel.RandomRolloutEvaluator(1, int(rng.integers(2**31))), int(rng.integers(2**31))
    bot = pyspiel.MCTSBot(position.get_game(), rollouts, _UCT_CONSTANT, simulations, _MCTS_MEGABYTES, True, seed, False)
    return bot.step(position)


def _play_perfectly(values: dict[_Key, float], position: Position, rng: np.random.Generator) -> int:
    moves, sign = position.legal_actions(), 1 - 2 * position.current_player()
    results = np.array([sign * values[_key(position.child(move))] for move in moves])
    return int(rng.choice(np.array(moves)[results == results.max()]))


def _key(position: Position) -> _Key:
    """A board that comes again is nearer to the game's limit on moves, and so may have another outcome."""
    return position.move_number(), position.current_player(), str(position)


@functools.cache
def _solution(game: Game) -> dict[_Key, float]:
    """Every position's outcome under perfect play."""
    values: dict[_Key, float] = {}

    def solve(position: Position) -> float:
        if (key := _key(position)) not in values:
            if len(values) > _MOST_SOLVED_POSITIONS or game.longest > _LONGEST_SOLVED_GAME:
                raise InputError(
                    f"--env-arg: a perfect opponent needs a game of up to {_MOST_SOLVED_POSITIONS:,} positions "
                    f"and {_LONGEST_SOLVED_GAME} moves. Use opponent=mcts."
                )
            best = min if position.current_player() == 1 else max
            later = [solve(position.child(move)) for move in position.legal_actions()]
            values[key] = best(later) if later else outcome(position)
        return values[key]

    solve(game.after())
    return values
