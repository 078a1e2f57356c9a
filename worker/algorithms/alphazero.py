"""AlphaZero (Silver et al., 2018): an iteration plays --games into a pool, then makes --train-steps updates from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ps.messages import Metrics, Vectors
from worker.algorithms.board_player import BoardPlayer
from worker.algorithms.puct import Found
from worker.algorithms.replay import Ring
from worker.algorithms.rounds import Bench, Crew, Job, Rounds, shares
from worker.algorithms.self_play import PLAYED_OUT_SHARE, Games, Resignation, self_play
from worker.checkpoints import State
from worker.descent import flat_gradient
from worker.envs.games.rules import Position, load_game
from worker.seeds import derive_seed

_SMALLEST_SHARE_OF_A_BATCH = 64


@dataclass(frozen=True)
class Play(Job):
    thresholds: list[float | None]
    """Of resignation, for each game."""


@dataclass(frozen=True)
class Study(Job):
    examples: list[Tensor]


class AlphaZero(Rounds[BoardPlayer]):
    make_policy = BoardPlayer

    def __init__(self, policy: BoardPlayer, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        self.pool = Ring(self.settings.buffer_size)
        self.resignation = Resignation()
        self.iteration = self.games_played = self.updates_made = self.jobs_posted = 0

    def round(self, crew: Crew) -> None:
        self._play_remaining_games(crew)
        while self.updates_made < self.settings.train_steps:
            self._update(crew)
            self.updates_made += 1
        self.iteration, self.games_played, self.updates_made = self.iteration + 1, 0, 0

    def _play_remaining_games(self, crew: Crew) -> None:
        settings, threshold = self.settings, self.resignation.threshold
        left, first = settings.games - self.games_played, self.iteration * settings.games + self.games_played
        played_out = round(1 / PLAYED_OUT_SHARE)
        thresholds = (None if number % played_out == 0 else threshold for number in range(first, first + left))
        counts = shares(left, min(settings.num_envs, math.ceil(settings.games / settings.num_workers)))
        jobs = [Play(self._next_seed(), [next(thresholds) for _ in range(count)]) for count in counts]
        games: Games
        for position, games in crew.as_finished(jobs):
            self.pool.add([torch.from_numpy(column) for column in games.examples])
            self.resignation.lows.extend(games.lows)
            self.games_played += counts[position]
            metrics: Metrics = {
                "train/game_length": (len(games.examples.values), counts[position]),
                "train/resigned": (games.resigned, counts[position]),
                "train/resignation_threshold": (threshold, 1),
                "train/pool": (len(self.pool), 1),
            }
            crew.add({}, 0, metrics)

    def _update(self, crew: Crew) -> None:
        size = self.settings.batch_size
        counts = shares(size, max(_SMALLEST_SHARE_OF_A_BATCH, math.ceil(size / self.settings.num_workers)))
        generator = torch.Generator().manual_seed(self._next_seed())
        results = crew.map([Study(self._next_seed(), self.pool.sample(count, generator)) for count in counts])
        gradients, policy_losses, value_losses = zip(*results, strict=True)
        metrics: Metrics = {"loss/policy": (sum(policy_losses), size), "loss/value": (sum(value_losses), size)}
        crew.descend(torch.stack(gradients).sum(0) / size, {}, 0, metrics)

    def _next_seed(self) -> int:
        self.jobs_posted += 1
        return derive_seed(self.settings.seed, "self-play", self.jobs_posted)

    def work(self, job: Play | Study, bench: Bench) -> Games | tuple[Tensor, float, float]:
        if isinstance(job, Study):
            policy_loss, value_loss = self.losses(*(column.to(bench.device) for column in job.examples))
            (policy_loss + self.settings.value_coef * value_loss).backward()
            return flat_gradient(self.policy).cpu(), policy_loss.item(), value_loss.item()
        rng = np.random.default_rng(job.seed)

        def search(positions: Sequence[Position]) -> Found:
            found = self.policy.search(positions, self.settings.simulations, bench.infer, rng)
            bench.count(len(positions))
            return found

        return self_play(load_game(self.settings.env_id), search, job.thresholds, self.settings, rng)

    def losses(
        self, boards: Tensor, players: Tensor, legal: Tensor, policies: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Summed: −π · log p, and (v − target)²."""
        log_priors, predicted = self.policy.judge(boards.float(), players, legal)
        return -(policies[legal] * log_priors[legal]).sum(), (predicted - values).square().sum()

    def save(self) -> State:
        counters = {name: getattr(self, name) for name in ("iteration", "games_played", "updates_made", "jobs_posted")}
        return {"counters": counters, "pool": self.pool.oldest_first(), "lows": list(self.resignation.lows)}

    def load(self, state: State) -> None:
        vars(self).update(state["counters"])
        self.resignation = Resignation(state["lows"])
        if state["pool"]:
            self.pool.add(state["pool"])
