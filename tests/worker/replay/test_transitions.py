"""n-step transitions and priorities against naive references."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parts import CPU, rollout_of

from worker.replay import PrioritisedBuffer, TransitionBuffer
from worker.replay.priorities import SumTree


def filled(buffer, ends, length):
    """Step t shows t, pays t + 1, and lasts 1 or 2. It arrives in rollouts of that `length`."""
    for first in range(0, len(ends), length):
        times = range(first, min(first + length, len(ends)))
        observations, rewards, durations = [*times, times.stop], [t + 1 for t in times], [1 + t % 2 for t in times]
        buffer.add_rollout(rollout_of(observations, list(times), rewards, durations, ends[first : times.stop]))
    return buffer


@given(st.lists(st.sampled_from([".", ".", "TR", "CR"]), min_size=5, max_size=12), st.integers(1, 4), st.integers(1, 5))
def test_a_transition_sums_up_to_n_steps_within_its_episode(pieces, n, length):
    ends, expected = "".join(pieces), {}
    for start in (t for t in range(len(ends) - n + 1) if ends[t] != "R"):
        time, reward, discount = start, 0.0, 1.0
        while time < start + n and ends[time] != "R":
            reward, discount, time = reward + discount * (time + 1), discount * 0.5 ** (1 + time % 2), time + 1
        expected[start] = (start, reward, discount * (ends[time - 1] != "T"), time)
    buffer = filled(TransitionBuffer(100, 0.5, n, keeps_successors=True), ends, length)
    assert len(buffer) == 2 * len(expected)
    batch = buffer.sample(500, CPU)
    columns = batch.actions, batch.rewards, batch.discounts, batch.next_observations.vector[:, 0]
    found = dict(
        zip(
            batch.observations.vector[:, 0].tolist(),
            zip(*(each.tolist() for each in columns), strict=True),
            strict=True,
        )
    )
    assert found == expected
    assert torch.equal(batch.after_one_step.vector, batch.observations.vector + 1)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20).filter(any))
def test_the_tree_finds_what_a_running_sum_does(weights):
    tree, shares = SumTree(len(weights)), (np.arange(37) + 0.41) / 37
    tree.set(np.arange(len(weights)), np.array(weights, float))
    assert tree.find(shares).tolist() == np.searchsorted(np.cumsum(weights), shares * sum(weights), "right").tolist()
    assert weights[tree.find(np.ones(1))[0]]


def test_priorities_decide_the_draws_and_survive_a_restart():
    buffer = filled(PrioritisedBuffer(8, 0.5, 1, alpha=0.5, beta=1.0), "..", 2)
    buffer.set_priorities(torch.arange(4), torch.tensor([1.0, -4, 9, 16]))
    restored, uniform = PrioritisedBuffer(8, 0.5, 1, alpha=0.5, beta=1.0), TransitionBuffer(8, 0.5)
    for other in (restored, uniform):
        other.load(*buffer.save())
    batch = filled(restored, ".", 1).sample(1800, CPU)
    priorities = torch.tensor([1.0, 2, 3, 4, 4, 4])  # The two new ones have the highest.
    assert batch.indices.bincount().tolist() == pytest.approx((100 * priorities).tolist(), abs=2)
    torch.testing.assert_close(batch.weights, 1 / priorities[batch.indices])
    assert len(filled(uniform, ".", 1)) == 6
