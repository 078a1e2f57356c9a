"""Random mazes, many at a time."""

import numpy as np

from worker.common.errors import InputError
from worker.envs.collect.config import Config
from worker.envs.collect.mazes import Mazes, moves

_CELLS_PER_REFILL = 100_000
_NEVER_OPENS = 8


class MazeSupply:
    """An endless sequence of fresh mazes. They are made in bulk, which is far cheaper per maze."""

    def __init__(self, config: Config, rng: np.random.Generator, first: int) -> None:
        self._config, self._rng = config, rng
        self._stock = generate(config, first, rng)

    def take(self, count: int) -> Mazes:
        while len(self._stock) < count:
            refill = generate(self._config, max(count, _CELLS_PER_REFILL // self._config.size**2), self._rng)
            self._stock = Mazes.concatenate([self._stock, refill])
        taken, self._stock = self._stock[:count], self._stock[count:]
        return taken


def check_room(config: Config) -> None:
    """Refuse a config whose mazes mostly lack the open cells for its goals."""
    typical = int(np.median((~_walls(config, 15, np.random.default_rng(0))).sum(1)))
    if config.num_goal >= typical:
        raise InputError(
            f"num_goal={config.num_goal} does not fit: a maze of size {config.size} has about "
            f"{typical} open cells, and the agent needs one"
        )


def generate(config: Config, count: int, rng: np.random.Generator) -> Mazes:
    """`count` mazes, less any that turn out too tight for the agent and all the goals."""
    walls = _walls(config, count, rng)
    walls = walls[(~walls).sum(1) > config.num_goal]
    open_cells_shuffled = (rng.random(walls.shape) + walls).argsort(1)
    agent, goals = open_cells_shuffled[:, 0], open_cells_shuffled[:, 1 : config.num_goal + 1]
    return Mazes(config.size, walls, agent.copy(), goals.copy(), np.zeros(len(walls), int))


def choose(allowed: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each row, a uniformly chosen allowed column, and whether there was one."""
    return ((1 + rng.random(allowed.shape)) * allowed).argmax(1), np.asarray(allowed.any(1))


def _walls(config: Config, count: int, rng: np.random.Generator) -> np.ndarray:
    walls = _carve(config.size, count, rng)
    for _ in range(config.holes):
        if not _open_hole(walls, rng):
            break
    return walls.reshape(count, -1)


def _carve(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Depth-first search in all mazes at once. Returns walls, [count, size, size]."""
    move = moves(size)
    # Cells of all mazes share one numbering here, so that a lookup needs a single index.
    border = np.tile(np.pad(np.zeros((size - 2, size - 2), bool), 1, constant_values=True).ravel(), count)
    open_neighbours = border.astype(np.int8) * _NEVER_OPENS
    walls = np.ones(len(border), bool)
    parent = np.full(len(border), -1)
    heading = np.full(len(border), -1, np.int8)
    must_go_straight = np.zeros(len(border), bool)

    def open_up(cells: np.ndarray) -> None:
        walls[cells] = False
        open_neighbours[cells] += _NEVER_OPENS
        open_neighbours[cells[:, None] + move] += 1

    top = np.arange(count) * size**2 + rng.integers(1, size - 1, (count, 2)) @ (size, 1)
    open_up(top)
    while len(top):
        allowed = open_neighbours[top[:, None] + move] == 1
        allowed &= ~must_go_straight[top, None] | (heading[top, None] == np.arange(4))
        direction, advances = choose(allowed, rng)
        old, direction = top[advances], direction[advances]
        new = old + move[direction]
        open_up(new)
        parent[new], heading[new] = old, direction
        must_go_straight[new] = (heading[old] >= 0) & (heading[old] != direction)
        top = np.concatenate([new, parent[top[~advances]]])
        top = top[top >= 0]
    return walls.reshape(count, size, size)


def _open_hole(walls: np.ndarray, rng: np.random.Generator) -> bool:
    """Open one wall that parts two corridors, in each maze that has such a wall."""
    up, down, left, right = walls[:, :-2, 1:-1], walls[:, 2:, 1:-1], walls[:, 1:-1, :-2], walls[:, 1:-1, 2:]
    interior = walls[:, 1:-1, 1:-1]
    thin = interior & (up == down) & (left == right) & (up != left)
    cell, found = choose(thin.reshape(len(walls), -1), rng)
    interior[(np.flatnonzero(found), *np.divmod(cell[found], interior.shape[1]))] = False
    return bool(found.any())
