"""Running statistics against float64 references."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from parts import make_learner, rollout_of

from launch.runs.configure import new_settings
from worker.envs.batch import task_of
from worker.nets.normaliser import BackgroundNormaliser, Normaliser
from worker.nets.preprocessing import Preprocessing
from worker.nets.reward_normaliser import RewardNormaliser
from worker.rollouts import Observation
from worker.training.vectors import flatten


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e30, -1e31), (1, 1e5)])
def test_two_workers_standardise_in_any_units(scale, offset):
    workers = [Normaliser((1,)), Normaliser((1,))]
    vectors = [flatten(worker)["statistics"] for worker in workers]
    batches, server = torch.randn(20, 80, 1) * scale + offset, vectors[0].clone()
    for index, batch in enumerate(batches):
        before = vectors[index % 2].copy_(server).clone()
        workers[index % 2].absorb(batch)
        server += vectors[index % 2] - before
    exact = batches.flatten(0, 1).double()
    expected = (exact - exact.mean()) / exact.std(correction=0)
    torch.testing.assert_close(workers[1](batches.flatten(0, 1)).double(), expected, atol=0.005, rtol=0)


def test_a_constant_is_zero_and_one_wild_observation_flattens_no_other():
    normaliser = Normaliser((2,))
    normaliser.absorb(torch.tensor([[7.0, -1], [7, 1]]).repeat(5000, 1))
    normaliser.absorb(torch.tensor([[7, 1e30]]))
    # It counts as 100 standard deviations, which doubles the variance.
    assert normaliser(torch.tensor([[7.0, 1]]))[0].tolist() == pytest.approx([0, 0.99 / 2**0.5], abs=1e-3)


def absorb(normaliser, *rewards, share=1.0):
    """One episode for each."""
    steps = [each for reward in rewards for each in (reward, 0)]
    rollout = rollout_of([0] * (len(steps) + 1), [0] * len(steps), steps, [1] * len(steps), "TR" * len(rewards))
    normaliser.add(normaliser.follow(rollout), share)


def test_rewards_are_divided_by_the_spread_of_the_discounted_return_and_never_clipped():
    normaliser = RewardNormaliser(0.5)
    # The first episode spans two rollouts, and its second step lasts twice as long.
    normaliser.add(normaliser.follow(rollout_of([0, 0], [0], [8], [1], ".")))
    normaliser.add(normaliser.follow(rollout_of([0, 0, 0, 0], [0, 0, 0], [4, 0, -2], [2, 0, 1], "TR.")))
    spread = np.std([8, 8 / 4 + 4, -2])
    assert normaliser(torch.tensor([3.0, 60])).tolist() == pytest.approx([3 / spread, 60 / spread])
    assert normaliser(torch.tensor([3.0, 1e6])).tolist() == pytest.approx([3 * 16 / 1e6, 16])


@pytest.mark.parametrize(("rewards", "scale"), [([20, 21], 20.5 / 5), ([0] * 9999 + [100], 128 / 16), ([0], 0)])
def test_the_scale_keeps_steady_and_rare_rewards_within_reach(rewards, scale):
    absorb(normaliser := RewardNormaliser(0.9), *rewards)
    assert normaliser.scale() == pytest.approx(scale)


def test_a_huge_reward_enters_the_scale_only_when_it_comes_again():
    normaliser, rewards = RewardNormaliser(0.9), torch.tensor([1, -1e6])
    for _ in range(2):
        absorb(normaliser, 1, -1)
    for _ in range(2):  # Two workers meet it at once.
        absorb(normaliser, -1e6, share=0.5)
    assert (normaliser.scale(), normaliser.with_glitches_tamed(rewards).tolist()) == (1, [1, -2])
    absorb(normaliser, -1e6, share=0.5)
    assert normaliser.scale() == pytest.approx(np.std([1, -1] * 2 + [-1e6] * 3))
    assert torch.equal(normaliser.with_glitches_tamed(rewards), rewards)


def test_many_images_are_summed_in_parts_as_they_are_at_once():
    encoder = make_learner(alg="A3C", normalize=True).policy.encoder
    image, vector = encoder.normalisers.each
    images, vectors = torch.rand(2001, *image.origin.shape), torch.rand(2001, *vector.origin.shape)
    of_images, of_vectors = encoder.normalisers.sums(Observation(images, vectors))
    assert torch.allclose(of_images, image.sums(images), rtol=1e-4)
    assert torch.allclose(of_vectors, vector.sums(vectors), rtol=1e-4)


def test_a_planes_pixels_share_the_statistics_of_them_all():
    images = torch.randn(5000, 2, 3, 4) * torch.rand(2, 3, 4) + 3 * torch.randn(2, 3, 4)
    normaliser = Normaliser((2, 1, 1))
    normaliser.absorb(images)
    variance, mean = torch.var_mean(images.double(), (0, 2, 3), keepdim=True)
    torch.testing.assert_close(normaliser(images).double(), (images - mean) / variance.sqrt(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kernels", [False, True])
def test_by_plane_an_object_looks_the_same_wherever_it_is(kernels):
    flags = {"env_id": "MinAtar/Breakout-v1", "f_num": (4,), "f_size": (1,), "f_stride": (1,), "h_dim": ()}
    encoder = make_learner(alg="Q", normalize=True, kernels=kernels, **flags).policy.encoder
    images = torch.zeros(100, 4, 10, 10, dtype=torch.uint8)
    images[0, :, 2, 3] = images[1:, :, 6, 7] = 1
    observation = Observation(images, torch.zeros(100, 0))
    encoder.normalisers.absorb(observation)
    rare, usual = encoder.perceive(observation[:2])
    torch.testing.assert_close(rare.roll((4, 4), (1, 2)), usual)
    assert not torch.allclose(rare, usual)


def screens_normaliser(**stored_network):
    pytest.importorskip("ale_py")
    settings = new_settings({"alg": "Q", "env_id": "ALE/Pong-v5"})
    return Preprocessing(task_of(settings), replace(settings, stored_network=stored_network))


@pytest.mark.parametrize("contrast", [2, 120])
def test_a_screens_background_vanishes_and_a_small_object_keeps_its_contrast(contrast):
    """An object of contrast c is in each of two pixels half of the time. There σ² = c²/4 and mean |x − μ| = c/2."""
    images = torch.randint(128, (4, 84, 84), dtype=torch.uint8).repeat(2, 1, 1, 1)
    images[0, :3, 2, 3] += contrast
    images[1, :3, 60, 70] += contrast
    observation, normalisers = Observation(images, torch.zeros(2, 0)), screens_normaliser()
    normalisers.absorb(observation)
    normalisers.add(normalisers.sums(observation))
    expected = torch.zeros(4, 84, 84)
    expected[:3, 2, 3], expected[:3, 60, 70] = (np.pi / 2) ** 0.5, -((np.pi / 2) ** 0.5)
    torch.testing.assert_close(normalisers(observation)[0], torch.stack([expected, -expected]), atol=1e-3, rtol=0)


def test_many_screens_at_once_are_treated_as_each_alone():
    observation = Observation(torch.randint(256, (70, 4, 84, 84), dtype=torch.uint8), torch.zeros(70, 0))
    normalisers = screens_normaliser()
    normalisers.absorb(observation[:5])
    normalisers.absorb(observation[5:])
    torch.testing.assert_close(normalisers.each[0].mean_and_inverse_std()[0], (observation.image / 255).mean(0))
    alone = [normalisers(observation[row : row + 1])[0] for row in range(70)]
    assert torch.equal(normalisers(observation)[0], torch.cat(alone))


def test_one_wild_pixel_in_a_still_background_flattens_no_other():
    normaliser, images = BackgroundNormaliser((1, 1, 2)), torch.tensor([[7.0, -1], [7, 1]]).view(2, 1, 1, 2)
    normaliser.absorb(images.repeat(5000, 1, 1, 1))
    normaliser.absorb(torch.tensor([[[[1e12, 0]]]]))
    # It counts as 100 of the plane's standard deviations, so σ² rises from 0.5 to 0.75. Mean |x − μ| stays at 0.5.
    assert normaliser(images)[1, 0, 0, 1].item() == pytest.approx((np.pi / 2) ** 0.5 * 0.5 / 0.75, abs=0.01)


@pytest.mark.parametrize(("by_pixel", "shape"), [(False, (4, 1, 1)), (True, (4, 84, 84))])
def test_a_screen_keeps_the_statistics_that_format_1_gave_it(by_pixel, shape):
    normaliser = screens_normaliser(by_pixel=by_pixel, by_variance=True).each[0]
    assert (type(normaliser), normaliser.origin.shape) == (Normaliser, shape)


def test_a_large_reward_counts_in_full_once_one_of_many_workers_has_met_it_twice():
    normaliser, replayed = RewardNormaliser(0.9), []
    for reward in (-0.01, -0.01, 10, 10):
        normaliser.absorb(rollout_of([0, 0], [0], [reward], [1], "T"), workers=16)
        replayed.append(normaliser.with_glitches_tamed(torch.tensor([10.0])).item())
    assert replayed[2:] == [2**-6, 10]


@pytest.mark.parametrize("share", [0.1, 0.001])
@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_an_input_that_mostly_rests_is_not_magnified(share, unit):
    """For events of ±1, σ² = mean |x| = their share."""
    events = torch.zeros(4000)
    events[:: int(1 / share)] = torch.tensor([1.0, -1]).repeat(int(2000 * share))
    batch = torch.stack([events, torch.tensor([3.0, -3]).repeat(2000), torch.zeros(4000)], 1) * unit
    normaliser = make_learner(alg="A3C", env_id="Pendulum-v1").policy.encoder.normalisers.each[1]
    for _ in range(2):
        normaliser.absorb(batch)
    assert normaliser(batch[:1])[0].tolist() == pytest.approx([(np.pi / 2) ** 0.5, 1, 0], abs=1e-4)
