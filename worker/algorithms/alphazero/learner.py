"""AlphaZero (Silver et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ps.messages import Metrics, Vectors, merge_metrics
from ps.wire import sendable
from worker.algorithms.alphazero.board_player import BoardPlayer
from worker.algorithms.alphazero.config import AlphaZeroOptions
from worker.algorithms.alphazero.puct import Found
from worker.algorithms.alphazero.self_play import PLAYED_OUT_SHARE, Games, Resignation, self_play
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.rounds import Job, JobContext, Rounds, WorkerPool, shares, summed_gradient
from worker.common.seeds import derive_seed
from worker.envs.games.rules import Position, load_game
from worker.replay import ReplayBuffer
from worker.run.checkpoints import State
from worker.training.vectors import changes_since, copy_of_buffers, mean_of

_SMALLEST_SHARE_OF_A_BATCH = 64


@sendable
@dataclass(frozen=True)
class Play(Job):
    thresholds: list[float | None]
    """Of resignation, for each game."""


@sendable
@dataclass(frozen=True)
class Minibatch(Job):
    examples: list[Tensor]


class Positions(NamedTuple):
    """A batch for the loss, with the search's policies and the value targets for the player to move."""

    boards: Tensor
    players: Tensor
    legal: Tensor
    policies: Tensor
    values: Tensor


class AlphaZero(Rounds[BoardPlayer]):
    make_policy = BoardPlayer
    Options = AlphaZeroOptions
    options: AlphaZeroOptions

    def __init__(self, policy: BoardPlayer, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        self.buffer = ReplayBuffer(self.options.buffer_size)
        self.resignation = Resignation()
        self.iteration = self.games_played = self.updates_made = self.jobs_posted = 0

    def round(self, workers: WorkerPool) -> None:
        """Play --games into the buffer, then make --train-steps updates from it."""
        self._play_remaining_games(workers)
        while self.updates_made < self.options.train_steps:
            self._update(workers)
            self.updates_made += 1
        self.iteration, self.games_played, self.updates_made = self.iteration + 1, 0, 0

    def work(self, job: Play | Minibatch, context: JobContext) -> Games | tuple[Tensor, Vectors, Metrics]:
        if not isinstance(job, Play):
            return self._differentiate(job, context)
        with context.envs.stopwatch.timing("acting"):
            return self._play(job, context)

    def loss(self, batch: Positions) -> Update:
        """−π · log p + value_coef · (v − target)²"""
        log_priors, predicted = self.policy.judge(batch.boards.float(), batch.players, batch.legal)
        losses = {
            "policy": -(batch.policies[batch.legal] * log_priors[batch.legal]).sum() / len(predicted),
            "value": (predicted - batch.values).square().mean(),
        }
        return weighted_sum(losses, 0, value=self.options.value_coef)

    def save(self) -> State:
        counters = {name: getattr(self, name) for name in ("iteration", "games_played", "updates_made", "jobs_posted")}
        return {"counters": counters, "pool": self.buffer.oldest_first(), "lows": list(self.resignation.lows)}

    def load(self, state: State) -> None:
        vars(self).update(state["counters"])
        self.resignation = Resignation(state["lows"])
        if state["pool"]:
            self.buffer.add(state["pool"])

    def _play_remaining_games(self, workers: WorkerPool) -> None:
        settings, options, threshold = self.settings, self.options, self.resignation.threshold
        left, first = options.games - self.games_played, self.iteration * options.games + self.games_played
        played_out = round(1 / PLAYED_OUT_SHARE)
        thresholds = (None if number % played_out == 0 else threshold for number in range(first, first + left))
        counts = shares(left, min(settings.num_envs, math.ceil(options.games / settings.num_workers)))
        jobs = [Play(self._next_seed(), [next(thresholds) for _ in range(count)]) for count in counts]
        games: Games
        for position, games in workers.as_finished(jobs):
            self.buffer.add([torch.from_numpy(column) for column in games.examples])
            self.resignation.lows.extend(games.lows)
            self.games_played += counts[position]
            metrics: Metrics = {
                "train/game_length": (len(games.examples.values), counts[position]),
                "train/resigned": (games.resigned, counts[position]),
                "train/resignation_threshold": (threshold, 1),
                "train/pool": (len(self.buffer), 1),
            }
            workers.add({}, 0, metrics)

    def _update(self, workers: WorkerPool) -> None:
        size = self.options.batch_size
        counts = shares(size, max(_SMALLEST_SHARE_OF_A_BATCH, math.ceil(size / self.settings.num_workers)))
        generator = torch.Generator().manual_seed(self._next_seed())
        batches = (self.buffer.rows(self.buffer.uniform_indices(count, generator)) for count in counts)
        results = workers.map([Minibatch(self._next_seed(), batch) for batch in batches])
        metrics: Metrics = {}
        for _, _, own_metrics in results:
            merge_metrics(metrics, own_metrics)
        gradients, changes, _ = zip(*results, strict=True)
        workers.apply_gradient(torch.stack(gradients).sum(0) / size, mean_of(changes), 0, metrics)

    def _next_seed(self) -> int:
        self.jobs_posted += 1
        return derive_seed(self.settings.seed, "self-play", self.jobs_posted)

    def _play(self, job: Play, context: JobContext) -> Games:
        rng, options = np.random.default_rng(job.seed), self.options

        def search(positions: Sequence[Position]) -> Found:
            found = self.policy.search(positions, self.options.simulations, context.infer, rng)
            context.count(len(positions))
            return found

        return self_play(
            load_game(self.settings.env_id), search, job.thresholds, options.sampled_moves, self.settings.ld, rng
        )

    def _differentiate(self, job: Minibatch, context: JobContext) -> tuple[Tensor, Vectors, Metrics]:
        before = copy_of_buffers(self.vectors)
        batch = Positions(*(column.to(context.device) for column in job.examples))
        gradient, metrics = summed_gradient(self.loss(batch), self.policy, len(batch.values))
        changes = {name: change.cpu() for name, change in changes_since(before, self.vectors).items()}
        return gradient.cpu(), changes, metrics
