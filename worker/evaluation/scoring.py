"""Scoring a policy. The tester and `launch eval` both go through here."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from worker.algorithms.base import Policy, build_policy
from worker.common.seeds import derive_seed
from worker.config.settings import Settings
from worker.envs.atari.env import is_atari
from worker.envs.batch import EnvBatch, task_of
from worker.envs.make import first_remote, is_collect, is_game, is_mtsp
from worker.rollouts import Observation
from worker.run.checkpoints import Checkpoint
from worker.training.vectors import load_weights

LONGEST_EPISODE = 100_000
"""Steps after which evaluation gives up on an episode, if nothing else limits it."""
_BATCHED_WAVE, _GAME_WAVE, _OTHER_WAVE = 250, 50, 10


@dataclass
class Tally:
    """Running mean and spread, so that memory does not grow with the number of episodes."""

    episodes: int = 0
    capped: int = 0
    """Episodes that were cut short by --max-episode-length, Atari's frame limit or `LONGEST_EPISODE`."""
    mean: float = 0.0
    positive: int = 0
    negative: int = 0
    _squares: float = 0.0

    def add(self, scores: np.ndarray) -> None:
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
    settings = replace(checkpoint.settings, branch=checkpoint.settings.eval_branch or checkpoint.settings.branch)
    policy = build_policy(task_of(settings), settings).to(device)
    load_weights(policy, checkpoint)
    return policy.eval().requires_grad_(False)


def waves(settings: Settings, episodes: int, seed: int) -> Iterator[tuple[EnvBatch, np.ndarray]]:
    """Freshly reset environments, and a mask of those that count, until there are `episodes`.

    Each environment plays one episode per wave. So the starts depend on the seed alone, and short
    episodes are not favoured.
    """
    size = _wave_size(settings)
    envs = EnvBatch(settings, size, 0, first_remote(settings))
    try:
        for first in range(0, episodes, size):
            envs.reset(derive_seed(seed, "evaluation", first))
            yield envs, np.arange(first, first + size) < episodes
    finally:
        envs.close()


def _wave_size(settings: Settings) -> int:
    if is_collect(settings) or is_mtsp(settings):
        return _BATCHED_WAVE
    return 1 if settings.remotes else _GAME_WAVE if is_game(settings) else _OTHER_WAVE


def play_wave(
    envs: EnvBatch, counted: np.ndarray, choose: Callable[[np.ndarray], np.ndarray], tally: Tally
) -> np.ndarray:
    """Play the counted episodes to their end, and return their scores. `choose` gets the mask of those playing."""
    playing, scores = counted.copy(), np.zeros(envs.count)
    # A task's own time limit is part of it. Ours, and the emulator's, cut an episode short.
    truncation_is_a_cap = bool(envs.settings.max_episode_length) or is_atari(envs.settings.env_id)
    for _ in range(envs.settings.max_episode_length or LONGEST_EPISODE):
        step = envs.step(choose(playing))
        scores[playing] = envs.scores[playing]
        if truncation_is_a_cap:
            tally.capped += int((playing & step.truncated & ~step.terminated).sum())
        playing &= ~envs.ended
        if not playing.any():
            break
    tally.capped += int(playing.sum())
    tally.add(scores[counted])
    return scores[counted]


def evaluate(policy: Policy, episodes: int, seed: int, on_step: Callable[[int], None] = lambda _: None) -> Tally:
    """Greedy play, but for --eps-eval. `on_step` is told how many episodes have ended."""
    settings, task, device = policy.settings, policy.task, next(policy.parameters()).device
    tally, rng = Tally(), np.random.default_rng(derive_seed(seed, "exploration"))

    @torch.no_grad()
    def choose(playing: np.ndarray) -> np.ndarray:
        on_step(tally.episodes + int(counted.sum() - playing.sum()))
        rows = torch.from_numpy(playing).to(device)
        chosen, memory[rows] = policy(Observation.from_arrays(envs.observation, device)[rows], memory[rows])
        actions = task.random_actions(envs.count, rng)
        exploits = rng.random(envs.count) >= settings.eps_eval
        actions[playing & exploits] = chosen.cpu().numpy()[exploits[playing]]
        return actions

    for envs, counted in waves(settings, episodes, seed):
        memory = policy.encoder.blank_memory(envs.count, device)
        play_wave(envs, counted, choose, tally)
    on_step(tally.episodes)
    return tally
