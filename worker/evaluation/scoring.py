"""Scoring a policy. The tester and `launch eval` both go through here."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from worker.algorithms.base import Policy, build_policy
from worker.common.seeds import derive_seed
from worker.config.settings import Settings
from worker.envs.batch import EnvBatch, task_of
from worker.envs.families import family_of
from worker.envs.make import first_remote
from worker.rollouts import Observation
from worker.run.checkpoints import Checkpoint
from worker.training.vectors import load_weights


@dataclass
class Tally:
    """Running mean and spread, so that memory does not grow with the number of episodes."""

    episodes: int = 0
    capped: int = 0
    """Episodes that were cut short by a length limit, or for being stuck in a loop."""
    mean: float = 0.0
    positive: int = 0
    negative: int = 0
    _squares: float = 0.0

    def add(self, scores: np.ndarray, capped: int = 0) -> None:
        self.capped += capped
        for score in scores.tolist():
            self.episodes += 1
            self.positive += score > 0
            self.negative += score < 0
            surprise = score - self.mean
            self.mean += surprise / self.episodes
            self._squares += surprise * (score - self.mean)

    @property
    def stderr(self) -> float:
        return math.sqrt(self._squares / (self.episodes - 1) / self.episodes) if self.episodes > 1 else 0.0


def restore_policy(checkpoint: Checkpoint, device: torch.device) -> Policy:
    """The checkpoint's policy, set up for evaluation."""
    settings = checkpoint.settings.changed(branch=checkpoint.settings.eval_branch or checkpoint.settings.branch)
    policy = build_policy(task_of(settings), settings).to(device)
    load_weights(policy, checkpoint)
    return policy.eval().requires_grad_(False)


def waves(settings: Settings, episodes: int, seed: int) -> Iterator[tuple[EnvBatch, np.ndarray]]:
    """Freshly reset environments, and a mask of those that count, until there are `episodes`.

    Each environment plays one episode per wave. So the starts depend on the seed alone, and short
    episodes are not favoured.
    """
    envs = EnvBatch(settings, episodes, derive_seed(seed, "evaluation", 0), first_remote(settings), evaluates=True)
    with closing(envs):
        for first in range(0, episodes, envs.count):
            if first:
                envs.reset(derive_seed(seed, "evaluation", first))
            yield envs, np.arange(first, first + envs.count) < episodes


def evaluate(policy: Policy, episodes: int, seed: int, on_step: Callable[[int], None] = lambda _: None) -> Tally:
    """Greedy play, but for --eps-eval. `on_step` is told how many episodes have ended."""
    settings, task, device = policy.settings, policy.task, next(policy.parameters()).device
    tally, rng = Tally(), np.random.default_rng(derive_seed(seed, "exploration"))

    @torch.no_grad()
    def choose(playing: np.ndarray) -> np.ndarray:
        on_step(tally.episodes + int(counted.sum() - playing.sum()))
        rows = slice(None) if playing.all() else torch.from_numpy(playing).to(device)
        chosen, memory[rows] = policy(Observation.from_arrays(envs.observation, device)[rows], memory[rows])
        actions = task.random_actions(envs.count, rng)
        exploits = rng.random(envs.count) >= settings.eps_eval
        actions[playing & exploits] = chosen.cpu().numpy()[exploits[playing]]
        return actions

    for envs, counted in waves(settings, episodes, seed):
        memory = policy.encoder.blank_memory(envs.count, device)
        tally.add(*envs.play_episodes(counted, choose, is_greedy=not settings.eps_eval))
    on_step(tally.episodes)
    return tally


def baseline_scores(settings: Settings, episodes: int, seed: int, on_wave: Callable[[int], None]) -> dict[str, Tally]:
    """Of the family's own policies, on the very episodes of an evaluation."""
    baselines = family_of(settings).baselines()
    tallies, done = {name: Tally() for name in baselines}, 0
    for envs, counted in waves(settings, episodes, seed) if baselines else ():
        for name in list(tallies):
            if (scores := baselines[name](envs, counted)) is None:
                del tallies[name]
            else:
                tallies[name].add(scores)
        on_wave(done := done + int(counted.sum()))
    return dict(sorted(tallies.items()))
