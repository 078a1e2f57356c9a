"""Hindsight experience replay (Andrychowicz et al., 2017): each step again, with goals that it did not have.

Every other copy of a step gets a goal that its episode reached later, which brings rewards. The rest get goals of
recent episodes. Without those, nothing teaches that a near goal may need a detour.

An episode is relabelled once, as it ends, while its infos are at hand. The results are ordinary rows of a buffer, so
they have priorities of their own and are saved with the rest.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch

from worker.envs.batch import EnvBatch
from worker.envs.goals import ACHIEVED, DESIRED
from worker.envs.recording import Episode, EpisodeRecorder
from worker.replay.episodes import novelty_bonuses, rollout_of, scaled
from worker.replay.transitions import Rows
from worker.rollouts import Rollout

_LONGEST_EPISODE = 1000
"""A longer one is relabelled in pieces, since it may never end."""
_RECENT_GOALS = 1000
_MOST_MISMATCHES_IN_A_ROW = 3
"""Of episodes. In a single one, a curriculum may have changed the rules, or rounding may have crossed a threshold."""

Relabelled = tuple[Rows, Rollout]
"""An episode's transitions under other goals, and the episode with the rewards of their first steps."""


class _Unconventional(Exception):
    pass


class Relabeller:
    def __init__(self, envs: EnvBatch, copies: int, n_step: int) -> None:
        self._envs, self._copies, self._n_step = envs, copies, n_step
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())) if copies else 0)
        self._ready: deque[Relabelled] = deque()
        self._recent_goals: deque[np.ndarray] = deque(maxlen=_RECENT_GOALS)
        self._mismatches = [0] * envs.count
        self.problem: str | None = None
        """Why it has given up, if the environment has turned out to break the convention."""

    def follow(self) -> None:
        """Relabels each episode that the environments play from now on."""
        if self._copies:
            EpisodeRecorder(self._envs, lambda *ended: self._ready.extend(self.relabelled(*ended)), _LONGEST_EPISODE)

    def take(self) -> Iterator[Relabelled]:
        while self._ready:
            yield self._ready.popleft()

    def relabelled(self, episode: Episode, row: int = 0) -> list[Relabelled]:
        """The environment in that `row` judges the steps."""
        if self.problem or not self._copies:
            return []
        try:
            if (ends_anyway := self._under_true_goals(episode, row)) is None:
                return []
            return [self._copy(episode, row, *aim, ends_anyway) for aim in self._other_goals(episode)]
        except _Unconventional as error:
            self.problem = str(error)
            return []

    def _other_goals(self, episode: Episode) -> Iterator[tuple[np.ndarray, int]]:
        """For each copy, a goal for each step, and the steps that a transition spans.

        The steps that follow lead to a later goal, but say nothing of the way to another episode's.
        """
        achieved, desired = (episode.observations[key][1:] for key in (ACHIEVED, DESIRED))
        length, recent = len(achieved), self._recent_goals
        recent += [goals[self._rng.integers(length)].copy() for goals in (achieved, desired)]
        for copy in range(self._copies):
            if copy % 2:
                yield np.array([recent[index] for index in self._rng.integers(len(recent), size=length)]), 1
            else:
                yield achieved[self._rng.integers(np.arange(length), length)], self._n_step

    def _copy(self, episode: Episode, row: int, goals: np.ndarray, n_step: int, ends_anyway: np.ndarray) -> Relabelled:
        envs, times = self._envs, np.arange(length := len(goals))
        aimed = episode.observations | {DESIRED: goals[[*times, -1]]}
        rollout = rollout_of(episode._replace(observations=aimed), envs)
        steps = times[:, None] + np.arange(min(n_step, length))  # [T, n]: those that each transition sums up.
        is_inside, steps = steps < length, steps.clip(max=length - 1)

        verdict = self._judged(episode, row, steps.ravel(), goals.repeat(steps.shape[1], 0))
        rewards, ends = (each.reshape(steps.shape) for each in verdict)
        bonuses = novelty_bonuses(episode, envs)
        rewards, ends = scaled(rewards, envs) + bonuses[steps], ends | ends_anyway[steps]

        counts = is_inside & (ends.cumsum(1) == ends)  # Up to and with the first end.
        durations = counts * rollout.durations[:, 0].numpy()[steps]
        returns = (counts * envs.settings.gamma ** (durations.cumsum(1) - durations) * rewards).sum(1)
        total, duration, ended = map(
            torch.tensor, (returns.astype(np.float32), durations.sum(1), (counts & ends).any(1))
        )
        before, part = rollout.observations[:-1, 0], envs.task.goal_parts[1]
        after, successors = (rollout.observations[times + span, 0] for span in (counts.sum(1), 1))
        for later in after, successors:
            source, target = (each.image if part.is_image else each.vector for each in (before, later))
            target[:, part.start : part.stop] = source[:, part.start : part.stop]
        seen = before.image, before.vector, after.image, after.vector
        rows = Rows(*seen, rollout.actions[:, 0], total, duration, ended, successors)
        return rows, rollout._replace(rewards=torch.tensor(rewards[:, :1], dtype=torch.float32))

    def _under_true_goals(self, episode: Episode, row: int) -> np.ndarray | None:
        """Which steps are ends under every goal, or None if the rewards that were paid are not the computed ones."""
        steps, desired = np.arange(len(episode.rewards)), episode.observations[DESIRED]
        # Where the goal moves on once it is reached, a step may have been paid for the one before.
        verdict = self._judged(episode, row, np.tile(steps, 2), np.concatenate([desired[1:], desired[:-1]]))
        rewards, ends = (each.reshape(2, -1) for each in verdict)
        wrong = steps[~np.isclose(rewards, episode.rewards, rtol=1e-3, atol=1e-5).any(0)]
        self._mismatches[row] = self._mismatches[row] + 1 if len(wrong) else 0
        if self._mismatches[row] >= _MOST_MISMATCHES_IN_A_ROW:
            raise _Unconventional(
                f"a step paid {episode.rewards[wrong[0]]:g} where compute_reward() gives {rewards[0, wrong[0]]:g}. "
                "A wrapper that changes rewards must be a gymnasium.RewardWrapper, or have its own compute_reward()"
            )
        return None if len(wrong) else (steps == steps[-1]) & episode.terminated & ~ends.any(0)

    def _judged(self, episode: Episode, row: int, steps: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, ...]:
        achieved, infos = episode.observations[ACHIEVED][steps + 1], np.array(episode.infos)[steps + 1]
        if not hasattr(envs := self._envs.envs, "call"):
            raise _Unconventional("that needs single environments, each with one agent")
        if isinstance(answer := envs.call("judge_goals", row, achieved, goals, infos)[row], str):
            raise _Unconventional(answer)
        if not np.isfinite(answer[0]).all():
            raise _Unconventional("compute_reward() gives a number that is not finite")
        return answer
