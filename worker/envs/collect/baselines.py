"""The greedy and the optimal policy, to hold a learned score against. Training never uses them."""

import numpy as np

from worker.envs.collect.config import Config
from worker.envs.collect.mazes import COLLECTED, Mazes, moves
from worker.envs.collect.rules import take_options

_MAZES_PER_SEARCH = 8
_MOST_SEARCH_CELLS = 200_000_000
_MOST_GOALS = 32


class SearchTooLarge(Exception):
    """The config has too many positions to try them all."""


def greedy_options(mazes: Mazes) -> np.ndarray:
    """The first move of a shortest path to the nearest goal, [N]."""
    rows, move = np.arange(len(mazes))[:, None], moves(mazes.size)
    beside_agent = mazes.agent[:, None] + move
    reached = np.zeros_like(mazes.walls)
    reached[rows, mazes.goals] = mazes.goals != COLLECTED
    options = np.full(len(mazes), -1)
    # Flood outwards from the goals. The side on which the flood first meets the agent is the way to go.
    while True:
        met = reached[rows, beside_agent]
        options = np.where((options < 0) & met.any(1), met.argmax(1), options)
        wider = reached | np.any([np.roll(reached, step, 1) for step in move], 0) & ~mazes.walls
        if (options >= 0).all() or (wider == reached).all():
            return options.clip(0)
        reached = wider


def optimal_returns(mazes: Mazes, config: Config) -> np.ndarray:
    """The highest return that any sequence of options reaches in each maze, [N]. Needs a noiseless config."""
    if mazes.goals.shape[1] > _MOST_GOALS:
        raise SearchTooLarge
    starts = range(0, len(mazes), _MAZES_PER_SEARCH)
    return np.concatenate([_search(mazes[start : start + _MAZES_PER_SEARCH], config) for start in starts])


def _search(mazes: Mazes, config: Config) -> np.ndarray:
    """Play every option from every reachable position, earliest positions first."""
    best = np.full(len(mazes), -np.inf)
    origin, earned, frontier = np.arange(len(mazes)), np.zeros(len(mazes)), mazes
    goal_bits = 1 << np.arange(mazes.goals.shape[1])
    unused_noise = np.random.default_rng(0)
    searched = 0
    while len(frontier):
        is_earliest = frontier.time == frontier.time.min()
        earliest, later = np.flatnonzero(is_earliest), np.flatnonzero(~is_earliest)
        # Of several ways to one position, only the best paid matters.
        earliest = earliest[np.argsort(-earned[earliest])]
        place = origin[earliest] * mazes.size**2 + frontier.agent[earliest]
        position = (place << _MOST_GOALS) + (frontier.goals[earliest] != COLLECTED) @ goal_bits
        parents = earliest[np.unique(position, return_index=True)[1]].repeat(4)
        searched += len(parents) * mazes.size**2
        if searched > _MOST_SEARCH_CELLS:
            raise SearchTooLarge

        children, every = frontier[parents], np.arange(len(parents))
        outcome = take_options(children, every, every % 4, config, 1.0, unused_noise)
        total, ended = earned[parents] + outcome.reward, outcome.terminated
        np.maximum.at(best, origin[parents[ended]], total[ended])
        frontier = Mazes.concatenate([frontier[later], children[~ended]])
        origin = np.concatenate([origin[later], origin[parents[~ended]]])
        earned = np.concatenate([earned[later], total[~ended]])
    return best
