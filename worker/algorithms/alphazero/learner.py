"""AlphaZero (Silver et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ps.messages import Metrics, Vectors, merge_metrics
from ps.wire import sendable
from worker.algorithms.alphazero.board_player import BoardPlayer
from worker.algorithms.alphazero.puct import Found
from worker.algorithms.alphazero.self_play import PLAYED_OUT_SHARE, Games, Resignation, self_play
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.parts.replay import Ring
from worker.algorithms.rounds import Job, JobContext, Rounds, WorkerPool, shares
from worker.common.seeds import derive_seed
from worker.envs.games.rules import Position, load_game
from worker.run.checkpoints import State
from worker.training.descent import flat_gradient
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


class AlphaZero(Rounds[BoardPlayer]):
    make_policy = BoardPlayer

    def __init__(self, policy: BoardPlayer, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        self.pool = Ring(self.settings.buffer_size)
        self.resignation = Resignation()
        self.iteration = self.games_played = self.updates_made = self.jobs_posted = 0

    def round(self, workers: WorkerPool) -> None:
        """Play --games into the pool, then make --train-steps updates from it."""
        self._play_remaining_games(workers)
        while self.updates_made < self.settings.train_steps:
            self._update(workers)
            self.updates_made += 1
        self.iteration, self.games_played, self.updates_made = self.iteration + 1, 0, 0

    def work(self, job: Play | Minibatch, context: JobContext) -> Games | tuple[Tensor, Vectors, Metrics]:
        return self._play(job, context) if isinstance(job, Play) else self._differentiate(job, context)

    def loss(self, boards: Tensor, players: Tensor, legal: Tensor, policies: Tensor, values: Tensor) -> Update:
        """−π · log p + value_coef · (v − target)², summed over the examples."""
        log_priors, predicted = self.policy.judge(boards.float(), players, legal)
        losses = {"policy": -(policies[legal] * log_priors[legal]).sum(), "value": (predicted - values).square().sum()}
        return weighted_sum(losses, 0, value=self.settings.value_coef)

    def save(self) -> State:
        counters = {name: getattr(self, name) for name in ("iteration", "games_played", "updates_made", "jobs_posted")}
        return {"counters": counters, "pool": self.pool.oldest_first(), "lows": list(self.resignation.lows)}

    def load(self, state: State) -> None:
        vars(self).update(state["counters"])
        self.resignation = Resignation(state["lows"])
        if state["pool"]:
            self.pool.add(state["pool"])

    def _play_remaining_games(self, workers: WorkerPool) -> None:
        settings, threshold = self.settings, self.resignation.threshold
        left, first = settings.games - self.games_played, self.iteration * settings.games + self.games_played
        played_out = round(1 / PLAYED_OUT_SHARE)
        thresholds = (None if number % played_out == 0 else threshold for number in range(first, first + left))
        counts = shares(left, min(settings.num_envs, math.ceil(settings.games / settings.num_workers)))
        jobs = [Play(self._next_seed(), [next(thresholds) for _ in range(count)]) for count in counts]
        games: Games
        for position, games in workers.as_finished(jobs):
            self.pool.add([torch.from_numpy(column) for column in games.examples])
            self.resignation.lows.extend(games.lows)
            self.games_played += counts[position]
            metrics: Metrics = {
                "train/game_length": (len(games.examples.values), counts[position]),
                "train/resigned": (games.resigned, counts[position]),
                "train/resignation_threshold": (threshold, 1),
                "train/pool": (len(self.pool), 1),
            }
            workers.add({}, 0, metrics)

    def _update(self, workers: WorkerPool) -> None:
        size = self.settings.batch_size
        counts = shares(size, max(_SMALLEST_SHARE_OF_A_BATCH, math.ceil(size / self.settings.num_workers)))
        generator = torch.Generator().manual_seed(self._next_seed())
        results = workers.map([Minibatch(self._next_seed(), self.pool.sample(count, generator)) for count in counts])
        metrics: Metrics = {}
        for _, _, own_metrics in results:
            merge_metrics(metrics, own_metrics)
        gradients, changes, _ = zip(*results, strict=True)
        workers.descend(torch.stack(gradients).sum(0) / size, mean_of(changes), 0, metrics)

    def _next_seed(self) -> int:
        self.jobs_posted += 1
        return derive_seed(self.settings.seed, "self-play", self.jobs_posted)

    def _play(self, job: Play, context: JobContext) -> Games:
        rng = np.random.default_rng(job.seed)

        def search(positions: Sequence[Position]) -> Found:
            found = self.policy.search(positions, self.settings.simulations, context.infer, rng)
            context.count(len(positions))
            return found

        return self_play(load_game(self.settings.env_id), search, job.thresholds, self.settings, rng)

    def _differentiate(self, job: Minibatch, context: JobContext) -> tuple[Tensor, Vectors, Metrics]:
        before = copy_of_buffers(self.vectors)
        update = self.loss(*(column.to(context.device) for column in job.examples))
        assert update.loss is not None
        update.loss.backward()
        metrics: Metrics = {name: (total, len(job.examples[0])) for name, total in update.scalars().items()}
        changes = {name: change.cpu() for name, change in changes_since(before, self.vectors).items()}
        return flat_gradient(self.policy).cpu(), changes, metrics
