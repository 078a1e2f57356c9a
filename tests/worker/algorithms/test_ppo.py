"""PPO's loss against hand-computed values, its fast paths against the plain one, and its rounds with lost workers."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from parts import PLAIN, Function, OneProcess, rollout_of

from launch.runs.configure import new_settings
from worker import actor
from worker.accelerated import ppo_epochs
from worker.accelerated.actor_critic import DenseActorCritic
from worker.accelerated.kernels import library
from worker.accelerated.ppo import HandDerivedExperience
from worker.algorithms.ppo import rounds, sharing
from worker.algorithms.ppo.experience import Experience, Segments, Standardiser
from worker.algorithms.ppo.rounds import Gather, Learn
from worker.algorithms.ppo.sharing import Differentiate, is_worth_sharing
from worker.common.errors import InputError

SMALL = {"alg": "PPO", "env_id": "CartPole-v1", "h_dim": (8, 8), "num_envs": 2, "max_episode_length": 7}
SMALL |= {"rollout_steps": 48, "batch_size": 16, "update_epochs": 2}
LSTM = {"model": "LSTM", "lstm_dim": 4, "t_max": 4}


def gathered(**flags):
    """A worker, and the rollout that it has just played."""
    pool = OneProcess(**SMALL | flags)
    part = pool.assign({"w-0": Gather(0, 24, sends=True)})["w-0"]
    return pool.worker, part.segments


def totals(gradient):
    return {name: total for name, (total, _) in gradient.metrics.items()}


def shared(monkeypatch, is_shared):
    monkeypatch.setattr(sharing, "_PRODUCTS_PER_CALL", -math.inf if is_shared else math.inf)


def test_the_loss_by_hand():
    pool = OneProcess(**SMALL | PLAIN | {"env_id": "tasks:Counter-v0", "gamma": 0.5, "ld": 0.5, "entropy_coef": 0})
    policy = pool.worker.policy
    policy.encoder.body = Function(lambda image, vector: vector)
    policy.critic = Function(lambda states: states / 2)
    logits = policy.logits = torch.nn.Parameter(torch.tensor([0.5, 0.5]).log())
    policy.actor = Function(lambda states: logits.expand(len(states), 2))
    # 1 → 2 → 3 terminates, and 4 → 5 is cut off by the rollout's end.
    rollout = rollout_of([1, 2, 3, 4, 5], [0, 1, 0, 1], [1, 2, 0, -1], [1, 2, 0, 2], ".TR.")
    experience = Experience(policy, pool.worker.loss, Segments.in_sequence([rollout]))

    estimate = experience.estimate()
    returns = np.array([1 + 0.5 * (0.5 * 1 + 0.5 * 2), 2, -1 + 0.25 * 2.5])
    advantages = returns - [0.5, 1, 2]
    assert (estimate.steps, estimate.mean) == (6, pytest.approx(advantages.mean()))
    assert estimate.explained_variance == pytest.approx(1 - advantages.var() / returns.var())

    logits.data = torch.tensor([0.25, 0.75]).log()
    gradient = experience.gradient(np.arange(3), Standardiser(0, 1))
    # The ratios are 0.5, 1.5 and 1.5. Only the second would gain by being far from 1, so only it is cut off.
    entropy = -3 * (0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    expected = {
        "loss/policy": -(0.5 * advantages[0] + 1.2 * advantages[1] + 1.5 * advantages[2]),
        "loss/value": (advantages**2).sum(),
        "loss/entropy": entropy,
        "train/entropy": entropy,
        "train/kl": sum(ratio - 1 - math.log(ratio) for ratio in (0.5, 1.5, 1.5)),
        "train/clip_fraction": 3,
    }
    assert totals(gradient) == pytest.approx(expected)
    slope = 0.5 * advantages[0] * 0.75 - 1.5 * advantages[2] * 0.25
    assert gradient.vector.tolist() == pytest.approx([-slope, slope])


@pytest.mark.parametrize("activation", ["elu", "relu", "tanh"])
@pytest.mark.parametrize("env_id", ["Acrobot-v1", "Pendulum-v1"])
def test_the_gradient_by_hand_is_autograds(env_id, activation):
    ppo, segments = gathered(env_id=env_id, activation=activation, entropy_coef=0.1, clip_range=0.1, initial_std=2)
    policy = ppo.policy
    policy.encoder.normalisers.absorb(segments.rollout.observations.map(lambda part: part.flatten(0, 1)))
    both = Experience(policy, ppo.loss, segments), HandDerivedExperience(ppo, DenseActorCritic(policy), segments)
    for experience in both:
        experience.estimate()
    for weight in policy.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    overall, _ = (experience.estimate() for experience in both)
    standardise = Standardiser(overall.mean, overall.variance**0.5)
    plain, fast = (experience.gradient(np.arange(1, 40, 2), standardise) for experience in both)
    assert 0 < totals(plain)["train/clip_fraction"] < plain.steps == fast.steps, (
        "some ratios, and not all, must be clipped"
    )
    torch.testing.assert_close(fast.vector, plain.vector, atol=1e-4, rtol=1e-4)
    assert totals(fast) == pytest.approx(totals(plain), abs=1e-4, rel=1e-4)


@pytest.mark.skipif(not library(), reason="there is no C compiler")
@pytest.mark.parametrize(
    "flags",
    [
        {"env_id": "Acrobot-v1", "max_grad_norm": 100},
        {"env_id": "Taxi-v4", "model": "MLP", "activation": "elu", "batch_size": 11, "normalize": False},
        {"env_id": "Hopper-v5", "initial_std": 2, "batch_size": 13, "target_kl": 0},
    ],
)
def test_whole_epochs_in_the_kernel_are_those_of_autograd_and_torchs_adam(flags, monkeypatch):
    monkeypatch.setattr(ppo_epochs, "_ROWS_BETWEEN_BEATS", 20)
    flags, learned = SMALL | {"lr": 0.01, "entropy_coef": 0.1, "clip_range": 0.02} | flags, []
    played, segments = gathered(**flags)
    played.policy.encoder.normalisers.absorb(segments.rollout.new_observations)
    for kernels in (False, True):
        ppo = OneProcess(**flags, kernels=kernels).worker
        assert isinstance(ppo.epochs, ppo_epochs.CompiledEpochs) == kernels
        for name, vector in played.vectors.items():
            ppo.vectors[name].copy_(vector)
        state = ppo.state._replace(steps=3, lr_factor=0.4)
        learned.append(ppo.epochs.run(ppo.make_experience(segments), state, 0.01, 0, lambda: None))
    plain, fast = learned
    assert plain.metrics["train/clip_fraction"][0] > 0
    assert (plain.vectors["weights"] - played.vectors["weights"]).abs().max() > 0.01
    torch.testing.assert_close((fast.vectors, fast.state), (plain.vectors, plain.state), atol=1e-4, rtol=1e-3)
    assert fast.metrics == {name: pytest.approx(each, 1e-3, 1e-3) for name, each in plain.metrics.items()}


def test_an_lstms_segments_start_from_the_memory_that_they_were_played_with():
    ppo, segments = gathered(**LSTM)
    ppo.policy.actor.weight.data *= 300
    experience = Experience(ppo.policy, ppo.loss, segments)
    overall = experience.estimate()
    gradient = experience.gradient(
        np.arange(experience.rows)[::-1].copy(), Standardiser(overall.mean, overall.variance**0.5)
    )
    assert gradient.steps == segments.rollout.valid.sum() > experience.rows
    assert totals(gradient)["loss/value"] == pytest.approx(overall.advantage_squares, rel=1e-4)
    assert totals(gradient)["train/kl"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("flags", [{}, {"env_id": "Pendulum-v1"}, LSTM], ids=["discrete", "box", "lstm"])
def test_sharing_the_gradient_changes_nothing(monkeypatch, flags):
    weights = {}
    for is_shared in (False, True):
        shared(monkeypatch, is_shared)
        torch.manual_seed(0)
        pool = OneProcess(**SMALL | flags, num_workers=3)
        first, weights[is_shared] = pool.play(0), pool.play(2)
        assert any(isinstance(job, Differentiate) for job in pool.jobs) == is_shared
        assert {"train/kl", "train/clip_fraction", "train/explained_variance"} <= pool.metrics.keys()
    assert (weights[True] - first).abs().max() > 1e-3
    torch.testing.assert_close(weights[True], weights[False], atol=2e-5, rtol=0)


@pytest.mark.parametrize("workers", [1, 2, 16])
def test_batches_are_global(workers):
    pool = OneProcess(alg="PPO", env_id="Pendulum-v1", num_workers=workers, update_epochs=1, batch_size=256)
    pool.play()
    assert (pool.steps, pool.chief.state.steps, workers * pool.settings.num_envs) == (2048, 8, 16)


def test_only_large_gradients_are_shared():
    small, large = (OneProcess(alg="PPO", env_id=env_id).chief for env_id in ("Pendulum-v1", "maze"))
    assert not is_worth_sharing(small.policy, small.options)
    assert is_worth_sharing(large.policy, large.options)


@pytest.mark.parametrize(("is_shared", "fatal"), [(True, Differentiate), (False, Learn)])
def test_a_restarted_worker_costs_at_most_its_round(monkeypatch, is_shared, fatal):
    shared(monkeypatch, is_shared)
    pool = OneProcess(**SMALL, num_workers=2)
    first, assign = pool.play(0), pool.assign

    def assign_after_a_restart(jobs):
        if isinstance(jobs.get("w-0"), fatal):
            pool.restart("w-0")
            pool.assign = assign
        return assign(jobs)

    pool.assign = assign_after_a_restart
    second = pool.play()
    assert pool.assign == assign
    assert torch.equal(second, first) != is_shared
    assert not torch.equal(pool.play(), second)


def test_the_workers_that_are_left_gather_the_whole_batch():
    pool = OneProcess(**SMALL | {"env_id": "Pendulum-v1", "max_episode_length": 0}, num_workers=3)
    del pool.workers["w-0"]
    pool.play()
    assert pool.steps == 48


@pytest.mark.parametrize("lockstep", [True, False])
def test_with_uneven_simulators_a_round_does_not_wait_for_its_slowest_worker(monkeypatch, lockstep):
    now, flags = [0.0], {"env_id": "Pendulum-v1", "max_episode_length": 0, "rollout_steps": 120, "update_epochs": 1}
    monkeypatch.setattr(actor, "monotonic", lambda: now[0])
    monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=actor.monotonic))
    pool = OneProcess(**SMALL | flags, num_workers=3)
    pool.chief.settings = pool.settings.changed(lockstep=lockstep)
    for context, seconds in zip(pool.contexts.values(), (1, 1, 10), strict=True):

        def slowly(actions, step=context.envs.step, seconds=seconds):
            now[0] += seconds
            return step(actions)

        context.envs.step = slowly
    pool.play(5)
    before = pool.steps
    pool.play()
    lengths = [len(worker._experience.rollout.valid) for worker in pool.workers.values()]
    assert lengths == pytest.approx([20, 20, 20] if lockstep else [60 / 2.1, 60 / 2.1, 6 / 2.1], abs=0.9)
    assert pool.steps - before == 2 * sum(lengths)


def test_a_resume_goes_on_with_the_optimisers_statistics():
    weights = []
    for resumes in (False, True):
        torch.manual_seed(0)
        pool = OneProcess(**SMALL)
        pool.play()
        if resumes:
            pool.reload()
        weights.append(pool.play())
    assert torch.equal(*weights)


def test_a_round_with_a_reward_that_is_not_finite_is_dropped():
    pool = OneProcess(**SMALL | {"env_id": "Pendulum-v1"})
    before, envs = pool.play(), pool.contexts["w-0"].envs
    step = envs.step
    envs.step = lambda actions: step(actions)._replace(reward=np.full(2, np.nan, np.float32))
    assert torch.equal(pool.play(), before)
    envs.step = step
    after = pool.play(2)
    assert after.isfinite().all()
    assert not torch.equal(after, before)


def test_a_batch_smaller_than_the_environments_is_refused():
    with pytest.raises(InputError, match=r"^--rollout-steps"):
        new_settings(SMALL | {"num_workers": 16, "num_envs": 4})
