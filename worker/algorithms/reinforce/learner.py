"""REINFORCE with a greedy rollout baseline (Kool, van Hoof and Welling, 2019)."""

import copy
import warnings
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical

from ps.messages import Metrics, Vectors, merge_metrics
from ps.wire import sendable
from worker.algorithms.base import Update, weighted_sum
from worker.algorithms.parts.advantage_scale import pooled_variance, remembered
from worker.algorithms.parts.direct import StochasticPolicy
from worker.algorithms.parts.episodes import Choose, Played, Seen, Statistics, notice_of_cuts, play
from worker.algorithms.reinforce.config import REINFORCEOptions
from worker.algorithms.reinforce.router import Router
from worker.algorithms.rounds import Job, JobContext, Rounds, WorkerPool, shares, summed_gradient
from worker.common.seeds import derive_seed
from worker.envs.task import Task
from worker.nets.distributions import sample_logits
from worker.rollouts import Observation
from worker.run.checkpoints import State
from worker.settings import Settings
from worker.training.vectors import flatten

SIGNIFICANCE = 0.05
_SAVED = ("baseline", "updates", "last_test", "replacements", "variances")

Player = StochasticPolicy | Router


@sendable
@dataclass(frozen=True)
class Sampling(Job):
    """Sample episodes, and differentiate their advantage over the baseline's."""

    episodes: int
    baseline: Vectors
    variances: list[float]


@sendable
@dataclass(frozen=True)
class GreedyEpisodes(Job):
    """Play greedily with these vectors."""

    episodes: int
    vectors: Vectors


@sendable
class Gradient(NamedTuple):
    vector: Tensor
    """Summed over the episodes."""
    spread: float
    """By which its advantages were divided, unless it is 0."""
    metrics: Metrics
    seen: Seen
    squared_advantages: float
    steps: int
    score: float
    baseline_score: float
    is_cut: bool


class Episodes(NamedTuple):
    """A batch for the loss. Each is [episodes]."""

    log_likelihoods: Tensor
    advantages: Tensor
    """The score less the baseline's, divided by the recent spread of that difference."""


def p_value(scores: np.ndarray, baseline_scores: np.ndarray) -> float:
    """Of a one-sided paired t-test that the first are higher. It is 1 where the two are the same."""
    from scipy.stats import ttest_rel  # It takes a second, which the workers and the tester are spared.

    with warnings.catch_warnings(action="ignore"):  # Of differences that hardly vary.
        return float(np.nan_to_num(ttest_rel(scores, baseline_scores, alternative="greater").pvalue, nan=1.0))


class REINFORCE(Rounds[Player]):
    Options = REINFORCEOptions
    options: REINFORCEOptions

    @staticmethod
    def make_policy(task: Task, settings: Settings) -> Player:
        return Router(task, settings) if settings.model == "ATTENTION" else StochasticPolicy(task, settings)

    def __init__(self, policy: Player, vectors: Vectors) -> None:
        super().__init__(policy, vectors)
        self._greedy = copy.deepcopy(policy)
        self._greedy_vectors = flatten(self._greedy)
        self._statistics = Statistics(policy, vectors)
        self.baseline = self._frozen()
        self.updates = self.last_test = self.replacements = 0
        self.variances: list[float] = []
        """Of the latest updates' advantages."""

    def round(self, workers: WorkerPool) -> None:
        """One update from --batch-size episodes, after a test against the baseline if one is due."""
        options = self.options
        tested = self._test_baseline(workers) if self.updates - self.last_test >= options.baseline_freq else {}
        parts = self._parts(options.batch_size, "practice", self.updates)
        results: list[Gradient] = workers.map([Sampling(*part, self.baseline, self.variances) for part in parts])
        if any(result.is_cut for result in results):
            workers.notify(notice_of_cuts(self.settings))
        changes = self._statistics.changes([result.seen for result in results])
        metrics: Metrics = {
            "train/return": (sum(result.score for result in results), options.batch_size),
            "train/baseline_return": (sum(result.baseline_score for result in results), options.batch_size),
        }
        variance = sum(result.squared_advantages for result in results) / options.batch_size
        for result in results:
            merge_metrics(metrics, result.metrics)
        # All jobs need one unit, or those that met a large penalty would count for too little.
        spread = pooled_variance(self.variances, variance) ** 0.5
        vectors = [result.vector * (result.spread / spread if spread else 1.0) for result in results]
        gradient = torch.stack(vectors).sum(0) / options.batch_size
        self.variances = remembered(self.variances, variance)
        workers.apply_gradient(gradient, changes, sum(result.steps for result in results), metrics | tested)
        self.updates += 1

    def work(self, job: Sampling | GreedyEpisodes, context: JobContext) -> Gradient | np.ndarray:
        return (
            self._differentiate(job, context)
            if isinstance(job, Sampling)
            else self._play_greedily(job.vectors, job, context).scores
        )

    def loss(self, batch: Episodes) -> Update:
        """−log π(episode) · advantage"""
        return weighted_sum({"policy": -(batch.log_likelihoods * batch.advantages).mean()}, 0)

    def save(self) -> State:
        return {name: getattr(self, name) for name in _SAVED}

    def load(self, state: State) -> None:
        vars(self).update({name: state[name] for name in _SAVED})

    def _test_baseline(self, workers: WorkerPool) -> Metrics:
        """The instances follow from the number of replacements, so each new baseline gets new ones.

        The baseline plays them anew each time, since a curriculum may have changed the environments.
        """

        def scores_of(vectors: Vectors) -> np.ndarray:
            parts = self._parts(self.options.baseline_episodes, "baseline test", self.replacements)
            return np.concatenate(workers.map([GreedyEpisodes(*part, vectors) for part in parts]))

        candidate = self._frozen()
        p = p_value(scores_of(candidate), scores_of(self.baseline))
        if p < SIGNIFICANCE:
            self.baseline = candidate
            self.replacements += 1
        self.last_test = self.updates
        return {"train/baseline_p": (p, 1), "train/baseline_replacements": (self.replacements, 1)}

    def _differentiate(self, job: Sampling, context: JobContext) -> Gradient:
        log_probabilities: list[Tensor] = []
        self._statistics.begin()
        scores, steps, is_cut = play(context, job.seed, job.episodes, partial(self._sample, log_probabilities))
        baseline_scores, _, is_baseline_cut = self._play_greedily(job.baseline, job, context)
        likelihoods = torch.stack(log_probabilities).sum(0)[: job.episodes]
        advantages = scores - baseline_scores
        squares = float(advantages @ advantages)
        spread = pooled_variance(job.variances, squares / job.episodes) ** 0.5
        update = self.loss(Episodes(likelihoods, torch.from_numpy(advantages / (spread or 1.0)).to(likelihoods)))
        gradient, metrics = summed_gradient(update, self.policy, job.episodes)
        totals = squares, steps, float(scores.sum()), float(baseline_scores.sum())
        return Gradient(gradient.cpu(), spread, metrics, self._statistics.seen(), *totals, is_cut or is_baseline_cut)

    def _sample(self, log_probabilities: list[Tensor], first: Observation) -> Choose:
        decide = self.policy.episode(first)

        def choose(observation: Observation, playing: Tensor) -> Tensor:
            self._statistics.see(observation, playing)
            choices = decide(observation)
            actions = sample_logits(choices.logits.detach()) if isinstance(choices, Categorical) else choices.sample()
            log_probabilities.append(choices.log_prob(actions) * playing)
            return actions

        return choose

    @torch.no_grad()
    def _play_greedily(self, vectors: Vectors, job: Sampling | GreedyEpisodes, context: JobContext) -> Played:
        def start(first: Observation) -> Choose:
            decide = self._greedy.episode(first)
            return lambda observation, _: decide(observation).mode

        for name, vector in vectors.items():
            self._greedy_vectors[name].copy_(vector)
        return play(context, job.seed, job.episodes, start)

    def _parts(self, episodes: int, purpose: str, number: int) -> list[tuple[int, int]]:
        """A seed and a count of episodes for each job."""
        counts = shares(episodes, self.settings.num_envs)
        return [(derive_seed(self.settings.seed, purpose, number, index), count) for index, count in enumerate(counts)]

    def _frozen(self) -> Vectors:
        return {name: vector.clone() for name, vector in self.vectors.items()}
