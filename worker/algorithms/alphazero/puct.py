"""PUCT search in many games at once. Each simulation adds one leaf to every tree, and they are judged together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from worker.envs.games.rules import Game, Position, Views, outcome

_NOISE_CONCENTRATION = 10.0
"""Spread over the legal moves, which gives AlphaZero's α for chess, shogi and Go."""

Judge = Callable[[Views], tuple[np.ndarray, np.ndarray]]
"""Priors [N, A], and values [N] for the player to move."""


class Found(NamedTuple):
    views: Views
    visits: np.ndarray  # [N, A]
    best: np.ndarray  # [N], the most visited move
    values: np.ndarray  # [N], of that move, for the player who makes it


class Forest:
    """Node `n` of tree `t` is row `n · trees + t`. Values are for the player to move at the node."""

    def __init__(self, game: Game, judge: Judge, roots: Sequence[Position], simulations: int, puct: float) -> None:
        self._game, self._judge, self._puct = game, judge, puct
        self._trees = len(roots)
        rows = self._trees * (simulations + 1)
        self._positions: dict[int, Position] = {}
        self._children = np.zeros((rows, game.moves), np.int32)
        self._priors, self._visits, self._totals = np.zeros((3, rows, game.moves), np.float32)
        self._illegal = np.zeros((rows, game.moves), bool)
        self._signs, self._values = np.zeros((2, rows), np.float32)
        self._root_views = self._add(np.arange(self._trees), roots)
        self._simulations = 0

    def add_root_noise(self, share: float, rng: np.random.Generator) -> None:
        legal = self._root_views.legal
        noise = rng.gamma(legal * _NOISE_CONCENTRATION / legal.sum(1, keepdims=True))
        roots = self._priors[: self._trees]
        roots += share * (noise / noise.sum(1, keepdims=True) - roots)

    def simulate(self) -> None:
        self._simulations += 1
        path, last_rows, last_moves = self._descend()
        edges = zip(last_rows.tolist(), last_moves.tolist(), strict=True)
        leaves = [self._positions[row].child(move) for row, move in edges]
        # An ended game gets no node, so the search comes to it anew each time.
        continues = np.array([not leaf.is_terminal() for leaf in leaves])
        values = np.zeros(self._trees, np.float32)
        values[~continues] = [outcome(leaves[tree]) for tree in np.flatnonzero(~continues)]
        if len(trees := np.flatnonzero(continues)):
            rows = self._simulations * self._trees + trees
            self._add(rows, [leaves[tree] for tree in trees.tolist()])
            self._children[last_rows[trees], last_moves[trees]] = rows
            values[trees] = self._values[rows] * self._signs[rows]
        rows, moves = np.concatenate(path, 1)
        self._visits[rows, moves] += 1
        self._totals[rows, moves] += values[rows % self._trees] * self._signs[rows]

    def found(self) -> Found:
        visits, roots = self._visits[: self._trees], np.arange(self._trees)
        means = self._totals[: self._trees] / np.maximum(visits, 1)
        best = (visits + means / 4).argmax(1)  # The value only breaks ties.
        return Found(self._root_views, visits.copy(), best, means[roots, best])

    def _descend(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Every edge that is passed, level by level, and each tree's last one."""
        rows, path = np.arange(self._trees), []
        last_rows, last_moves = np.zeros((2, self._trees), int)
        while len(rows):
            moves = self._select(rows)
            path.append(np.stack([rows, moves]))
            last_rows[rows % self._trees], last_moves[rows % self._trees] = rows, moves
            children = self._children[rows, moves]
            rows = children[children > 0]
        return path, last_rows, last_moves

    def _select(self, rows: np.ndarray) -> np.ndarray:
        """The highest Q + c · P · √N / (1 + n). An untried move's Q is the node's mean value so far."""
        visits, totals = self._visits[rows], self._totals[rows]
        node_visits = visits.sum(1, keepdims=True) + 1
        node_means = (totals.sum(1, keepdims=True) + self._values[rows, None]) / node_visits
        means = np.where(visits > 0, totals / np.maximum(visits, 1), node_means)
        scores = means + self._puct * np.sqrt(node_visits) * self._priors[rows] / (1 + visits)
        scores[self._illegal[rows]] = -np.inf
        return scores.argmax(1)

    def _add(self, rows: np.ndarray, positions: Sequence[Position]) -> Views:
        views = self._game.look(positions)
        self._positions.update(zip(rows.tolist(), positions, strict=True))
        self._priors[rows], self._values[rows] = self._judge(views)
        self._illegal[rows], self._signs[rows] = ~views.legal, 1 - 2 * views.players
        return views
