"""Running statistics against float64 references."""

import numpy as np
import pytest
import torch
from parts import make_learner, rollout_of

from worker.nets.normaliser import Normaliser, PlaneNormaliser, RewardNormaliser
from worker.rollouts import Observation
from worker.training.vectors import flatten


def test_small_batches_still_count_after_ten_billion_samples():
    """Two workers, whose changes a server adds up in float32. There a sum of 1e10 moves in units of 1,024."""
    workers = [Normaliser((1,)), Normaliser((1,))]
    vectors = [flatten(worker)["statistics"] for worker in workers]
    server = torch.tensor([0, 1e10, 3e10, 13e10])  # The origin, and the sums of samples with mean 3 and variance 4.
    exact = server.double()
    for index, batch in enumerate(torch.randn(2000, 80, 1) + 5):
        before = vectors[index % 2].copy_(server).clone()
        workers[index % 2].absorb(batch)
        server += vectors[index % 2] - before
        exact[1:] += torch.stack([batch.double().pow(power).sum() for power in range(3)])
    torch.testing.assert_close(server.double(), exact, atol=0, rtol=2**-23)


def test_a_batch_that_is_not_finite_leaves_no_trace():
    normaliser = Normaliser((1,))
    vector = flatten(normaliser)["statistics"]
    normaliser.absorb(torch.ones(1, 1))
    before = vector.clone()
    normaliser.absorb(torch.full((1, 1), torch.nan))
    vector.copy_(before)  # As the servers' reply does.
    normaliser.absorb(torch.full((1, 1), 3.0))
    assert vector.tolist() == [1, 3, 2, 5]


def test_rewards_are_divided_by_the_spread_of_the_discounted_return():
    normaliser = RewardNormaliser(0.5)
    # The first episode spans two rollouts, and its second step lasts twice as long.
    normaliser.add(normaliser.follow(rollout_of([0, 0], [0], [8], [1], ".")))
    normaliser.add(normaliser.follow(rollout_of([0, 0, 0, 0], [0, 0, 0], [4, 0, -2], [2, 0, 1], "TR.")))
    returns = np.array([8, 8 / 4 + 4, -2] * 2)
    variance = (1 + (returns**2).sum()) / 7 - (returns.sum() / 7) ** 2  # With the one sample that the sums start from.
    assert normaliser(torch.tensor([3.0, 1e6])).tolist() == pytest.approx([3 / variance**0.5, 10])


def test_many_images_are_summed_in_parts_as_they_are_at_once():
    encoder = make_learner(alg="A3C", normalize=True).policy.encoder
    image, vector = encoder.normalisers
    images, vectors = torch.rand(2001, *image.origin.shape), torch.rand(2001, *vector.origin.shape)
    of_images, of_vectors = encoder.sums(Observation(images, vectors))
    assert torch.allclose(of_images, image.sums(images), rtol=1e-4)
    assert torch.allclose(of_vectors, vector.sums(vectors), rtol=1e-4)


def test_a_planes_pixels_share_the_statistics_of_them_all():
    images = torch.randn(5000, 2, 3, 4) * torch.rand(2, 3, 4) + 3 * torch.randn(2, 3, 4)
    normaliser = PlaneNormaliser((2, 3, 4))
    normaliser.absorb(images)
    variance, mean = torch.var_mean(images.double(), (0, 2, 3), keepdim=True)
    torch.testing.assert_close(normaliser(images).double(), (images - mean) / variance.sqrt(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kernels", [False, True])
def test_by_plane_an_object_looks_the_same_wherever_it_is(kernels):
    flags = {"env_id": "MinAtar/Breakout-v1", "f_num": (4,), "f_size": (1,), "f_stride": (1,), "h_dim": ()}
    encoder = make_learner(alg="Q", normalize=True, normalize_by_plane=True, kernels=kernels, **flags).policy.encoder
    images = torch.zeros(100, 4, 10, 10, dtype=torch.uint8)
    images[0, :, 2, 3] = images[1:, :, 6, 7] = 1
    observation = Observation(images, torch.zeros(100, 0))
    encoder.absorb(observation)
    rare, usual = encoder.perceive(observation[:2])
    torch.testing.assert_close(rare.roll((4, 4), (1, 2)), usual)
    assert not torch.allclose(rare, usual)
