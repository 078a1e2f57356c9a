"""How an option plays out, in many mazes at once."""

from typing import NamedTuple

import numpy as np

from worker.envs.collect.config import Config
from worker.envs.collect.generation import choose
from worker.envs.collect.mazes import COLLECTED, Mazes, moves


class Outcome(NamedTuple):
    """Each is [N], and zero for mazes that took no option."""

    reward: np.ndarray
    discounted_reward: np.ndarray
    duration: np.ndarray
    terminated: np.ndarray


def take_options(
    mazes: Mazes, rows: np.ndarray, options: np.ndarray, config: Config, gamma: float, rng: np.random.Generator
) -> Outcome:
    """Repeat primitive steps in the mazes at `rows`, in place, until each one's option (of [N]) ends."""
    count, move = len(mazes), moves(mazes.size)
    outcome = Outcome(np.zeros(count), np.zeros(count), np.zeros(count, int), np.zeros(count, bool))
    discount = 1.0
    while len(rows):
        heading = move[options[rows]]
        stalled = _chance(config.p_stop, len(rows), rng)
        bumped = ~stalled & mazes.walls[rows, mazes.agent[rows] + heading]
        agent = mazes.agent[rows] + heading * ~(stalled | bumped)
        goals = mazes.goals[rows]
        underfoot = goals == agent[:, None]
        collected = underfoot.any(1)
        goals[underfoot] = COLLECTED
        mazes.agent[rows], mazes.goals[rows] = agent, goals
        mazes.time[rows] += 1

        reward = np.where(collected, config.goal, np.where(bumped, config.lazy, config.default))
        terminated = (mazes.time[rows] >= config.time) | (goals == COLLECTED).all(1)
        outcome.reward[rows] += reward
        outcome.discounted_reward[rows] += discount * reward
        outcome.duration[rows] += 1
        outcome.terminated[rows] = terminated
        discount *= gamma
        if config.p_goal:
            _move_goals(mazes, rows[~terminated], config.p_goal, rng)

        at_junction = mazes.walls[rows[:, None], agent[:, None] + move].sum(1) < 2
        slips = _chance(config.p_slip, len(rows), rng)
        stops = mazes.walls[rows, agent + heading] | collected | (at_junction & ~slips)
        rows = rows[~terminated & (stalled | ~stops)]
    return outcome


def _chance(probability: float, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random(count) < probability if probability else np.zeros(count, bool)


def _move_goals(mazes: Mazes, rows: np.ndarray, probability: float, rng: np.random.Generator) -> None:
    goals, move = mazes.goals[rows], moves(mazes.size)
    moving = (rng.random(goals.shape) < probability) & (goals != COLLECTED)
    # Cells of all mazes share one numbering here, so that a lookup needs a single index.
    origin = np.arange(len(rows)) * mazes.size**2
    goals += origin[:, None]
    taken = mazes.walls[rows].ravel()
    taken[goals] = taken[origin + mazes.agent[rows]] = True
    # Goals move in turn, as each may free or take a cell for the next. Pass k moves each maze's k-th mover.
    turn = moving.cumsum(1) * moving
    for number in range(1, turn.max(initial=0) + 1):
        mover = np.nonzero(turn == number)
        old = goals[mover]
        direction, is_free = choose(~taken[old[:, None] + move], rng)
        goals[mover] = new = old + move[direction] * is_free
        taken[old], taken[new] = False, True
    mazes.goals[rows] = goals - origin[:, None]
