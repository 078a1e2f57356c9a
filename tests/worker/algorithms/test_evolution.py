"""NES and CMA-ES, in one process."""

import numpy as np
import pytest
import torch
from parts import OneProcess, tasks

from worker.algorithms.evolution.nes import centred_ranks
from worker.algorithms.evolution.population import Scores
from worker.algorithms.parts.episodes import Seen
from worker.common.errors import RunFailed
from worker.envs.batch import EnvBatch
from worker.rollouts import Observation

TINY = {
    "env_id": "tasks:Counter-v0",
    "h_dim": (2,),
    "num_envs": 8,
    "pop_episodes": 2,
    "pop_size": 6,
    "normalize": False,
}


def with_fitness(workers, function):
    def score(group, seed, context):
        return Scores(np.array([function(own).item() for own in group]), 1, Seen([], {}))

    workers.worker.score = score
    return workers


def test_equal_scores_share_a_rank():
    assert centred_ranks(np.array([7, -3, 7, 100, 0])).tolist() == [0.125, -0.5, 0.125, 0.5, -0.25]


def test_nes_recovers_the_gradient_of_a_linear_fitness():
    workers = OneProcess(alg="NES", fitness="raw", **TINY | {"pop_size": 600})
    slope = torch.linspace(-1, 1, len(workers.chief.vectors["weights"]))
    with_fitness(workers, lambda weights: weights @ slope + 1000).play()
    torch.testing.assert_close(workers.gradient, -slope, atol=0.3, rtol=0)


def test_raw_fitness_weighs_a_rare_penalty_by_its_size():
    workers = OneProcess(alg="NES", fitness="raw", **TINY)
    before = workers.chief.vectors["weights"][0].item()
    with_fitness(workers, lambda w: w[0] * (-10_000 if workers.chief.generation % 5 == 0 else 100))
    assert workers.play(20)[0] < before


@pytest.mark.parametrize("model", ["MLP", "LSTM"])
def test_candidates_score_side_by_side_as_each_does_alone(model):
    flags = {"env_id": "Pendulum-v1", "max_episode_length": 9, "normalize": True, "model": model, "lstm_dim": 3}
    workers, candidates = OneProcess(alg="NES", **TINY | flags), []
    for _ in range(3):
        weights, scores = workers.chief.vectors["weights"].normal_().clone(), []
        for seed in (5, 6):
            envs, memory = EnvBatch(workers.settings, 1, seed), workers.chief.policy.encoder.blank_memory(1, "cpu")
            while not envs.ended.all():
                actions, memory = workers.chief.policy(Observation.from_arrays(envs.observation, "cpu"), memory)
                envs.step(actions.detach().numpy())
            scores.append(envs.scores[0])
        candidates.append((weights, np.mean(scores)))
    scored = workers.worker.score(torch.stack([weights for weights, _ in candidates]), 5, workers.contexts["w-0"])
    assert scored.fitness.tolist() == pytest.approx([score for _, score in candidates], rel=1e-4)
    assert scored.steps == 3 * 2 * 9


def test_layer_noise_follows_each_layers_size():
    plain, scaled = (OneProcess(alg="NES", noise=noise, **TINY).chief for noise in ("gaussian", "layer"))
    scaled.vectors["weights"].copy_(torch.tensor([3.0, -3, 3, 3, 0, 0, 0, 0, 0, 0]))
    assert (scaled.noise(1) / plain.noise(1)).tolist() == pytest.approx([3] * 4 + [0.05] * 6)


@pytest.mark.parametrize("alg", ["NES", "CMAES"])
def test_every_observation_joins_the_statistics(alg):
    workers = OneProcess(alg=alg, **TINY | {"normalize": True})
    workers.play(2)
    assert workers.chief.policy.encoder.normalisers.each[1].count == 1 + workers.steps


@pytest.mark.parametrize("alg", ["NES", "CMAES"])
def test_a_score_that_is_no_number_is_not_ranked(alg):
    with pytest.raises(RunFailed, match="not finite"):
        with_fitness(OneProcess(alg=alg, **TINY), lambda weights: weights.log().sum()).play()


def test_cmaes_finds_an_optimum():
    workers = with_fitness(OneProcess(alg="CMAES", **TINY | {"pop_size": 16}), lambda w: -(w - 2).square().sum())
    torch.testing.assert_close(workers.play(80), torch.full((10,), 2.0), atol=0.02, rtol=0)
    assert not workers.notices


def test_cmaes_keeps_an_optimum_once_its_search_has_become_very_narrow():
    workers = with_fitness(OneProcess(alg="CMAES", **TINY), lambda w: -(w.sum() - 3).abs())
    workers.play()
    search = workers.chief._search
    search.pc[:], search.sm.C = 0, np.eye(10) - (1 - 1e-13) / 10  # It hardly varies the sum any more.
    search.sm.update_now(-1)
    before = workers.chief.vectors["weights"].sum().item()
    assert workers.play(3).sum().item() == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize("width", [2, 300])
def test_cmaes_goes_on_from_a_checkpoint_as_if_never_stopped(width):
    def run(reloads):
        torch.manual_seed(0)
        workers = with_fitness(
            OneProcess(alg="CMAES", **TINY | {"h_dim": (width,)}), lambda w: -w.cumsum(0).abs().sum()
        )
        workers.play(5)
        if reloads:
            workers.reload()
        assert any("diagonal" in notice for notice in workers.notices) == (width == 300)
        return workers.play(5)

    assert torch.equal(run(reloads=True), run(reloads=False))


@pytest.mark.parametrize("alg", ["NES", "REINFORCE"])
@pytest.mark.parametrize(("limit", "length"), [(0, 5), (7, 7)])
def test_only_episodes_without_a_time_limit_are_cut_where_evaluation_cuts_them(alg, limit, length, monkeypatch):
    monkeypatch.setattr(tasks.Counter, "step", lambda *_: (np.float32([0]), 1.0, False, False, {}))
    flags = {"env_id": "tasks:Counter", "eval_max_steps": 5, "max_episode_length": limit, "batch_size": 4}
    workers = OneProcess(alg=alg, **TINY | flags)
    workers.play()
    assert workers.metrics["train/return"] == length
    assert ["--max-episode-length" in notice for notice in workers.notices] == [True] * (not limit)
