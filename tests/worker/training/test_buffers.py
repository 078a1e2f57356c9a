"""The buffers of a user's network are the same in every process, and in its checkpoints."""

from types import SimpleNamespace

import pytest
import torch
from harness import USER_CODE
from local_chief import ThreeServers, started_chief
from parts import CPU, OneProcess

from launch.runs.configure import new_settings
from ps.client import Client
from ps.messages import Progress, Push, Snapshot
from ps.shared_memory import SharedShard
from worker.algorithms.base import build_policy
from worker.algorithms.layout import layout_of
from worker.common.errors import InputError
from worker.envs.batch import task_of
from worker.evaluation.scoring import restore_policy
from worker.rollouts import Observation
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.training.vectors import changes_since, copy_of_buffers, flatten, shapes_of

FLAGS = {"env_id": "CartPole-v1", "model": "variants:Shuffled", "alg": "A3C"}


@pytest.fixture
def settings(monkeypatch):
    monkeypatch.chdir(USER_CODE)
    return new_settings(FLAGS)


def process(settings):
    policy = build_policy(task_of(settings), settings)
    return SimpleNamespace(policy=policy, body=policy.encoder.body, vectors=flatten(policy))


def learn(policy):
    policy.encoder(Observation(torch.zeros(8, 0, 0, 0), torch.randn(8, 4)), torch.zeros(8, 0), is_learning=True)


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("kind", [ThreeServers, SharedShard])
def test_workers_and_checkpoints_have_the_chiefs_buffers_with_all_changes(settings, tmp_path, kind):
    chief, *workers = (process(settings) for _ in range(3))
    layout = layout_of(chief.policy, chief.vectors)
    client = Client(kind(tmp_path / "vectors", layout), layout)
    client.load(Snapshot(chief.vectors, Progress()))
    pushes = []
    for worker in workers:
        client.pull(worker.vectors)
        assert_same(worker.policy, chief.policy)
        before = copy_of_buffers(worker.vectors)
        learn(worker.policy)
        pushes.append(Push(changes_since(before, worker.vectors)))
    for push in pushes:
        client.push(push, chief.vectors)
    assert chief.body.layers[1].num_batches_tracked == 2
    assert chief.body.has_learned.view(torch.int8) == 1
    assert torch.equal(chief.body.order, workers[0].body.order)

    Checkpoint(settings, shapes_of(chief.policy), client.snapshot()).save(tmp_path / "saved.pt")
    assert_same(restore_policy(Checkpoint.load(tmp_path / "saved.pt"), CPU), chief.policy)


@pytest.mark.parametrize(
    ("flags", "is_shared"),
    [({"alg": "PPO", "rollout_steps": 32, "batch_size": 16, "update_epochs": 1}, each) for each in (False, True)]
    + [({"alg": "NES", "pop_size": 4, "pop_episodes": 1}, False)],
)
def test_a_round_keeps_the_tables_and_moves_the_counters(settings, flags, is_shared):
    pool = OneProcess(**FLAGS | flags, num_workers=2, num_envs=2)
    pool.chief._is_worth_sharing = is_shared
    body = pool.chief.policy.encoder.body
    order = body.order.clone()
    pool.play()
    assert body.has_learned and body.layers[1].num_batches_tracked > 0 and torch.equal(body.order, order)


def test_batch_norm_goes_on_from_its_statistics_in_a_new_process(settings):
    first, second = process(settings), process(settings)
    for _ in range(12):
        learn(first.policy)
    for name, vector in first.vectors.items():
        second.vectors[name].copy_(vector)
    for each in (first, second):
        torch.manual_seed(1)
        learn(each.policy)
    assert_same(first.policy, second.policy)


def test_a_checkpoint_with_only_floats_gets_the_other_buffers_from_the_chief(settings, tmp_path):
    folder, old = RunFolder(tmp_path), process(settings)
    folder.checkpoints.mkdir()
    shapes = {name: each for name, each in shapes_of(old.policy).items() if "." not in name}
    checkpoint = Checkpoint(settings, shapes, Snapshot({name: old.vectors[name] for name in shapes}, Progress(5)))
    checkpoint.save(folder.checkpoint(5))
    assert torch.equal(restore_policy(checkpoint, CPU).encoder.body.layers[0].weight, old.body.layers[0].weight)

    chief = started_chief(folder, settings)
    chief.client.pull(old.vectors)
    assert torch.equal(old.body.order, chief.policy.encoder.body.order)


@pytest.mark.parametrize("infinity", [torch.inf, -torch.inf])
def test_a_buffer_cannot_leave_infinity_since_no_sum_would_follow_it(infinity):
    before = {"buffers": torch.tensor([infinity, 1.0])}
    assert changes_since(before, {"buffers": torch.tensor([infinity, 3.0])})["buffers"].tolist() == [0, 2]
    overflowed = changes_since(before, {"buffers": torch.tensor([infinity, infinity])})
    assert overflowed["buffers"].tolist() == [0, infinity]
    with pytest.raises(InputError, match="start it at a finite value"):
        changes_since(before, {"buffers": torch.tensor([5.0, 1.0])})


def test_a_buffer_that_is_assigned_anew_stays_in_its_vector():
    layer = torch.nn.Linear(2, 2)
    layer.register_buffer("mean", torch.ones(2))
    layer.register_buffer("own", torch.ones(2), persistent=False)
    vectors = flatten(layer)
    for expected in (2, 4):
        earlier, loss = layer.mean, (layer.bias * layer.mean).sum()
        layer.mean = 2 * layer.mean
        assert vectors["buffers"].tolist() == (2 * earlier).tolist() == [expected] * 2
        assert torch.equal(torch.autograd.grad(loss, layer.bias)[0], earlier)
    vectors["buffers"].zero_()
    assert not layer.mean.any()
    layer.own = torch.ones(3)
    for unfit in (torch.ones(3), None):
        with pytest.raises(InputError, match="mean of Linear is shared"):
            layer.mean = unfit


def test_a_mask_with_infinities_is_no_overflow(settings, tmp_path):
    body = process(settings).body
    torch.save(body.state_dict(), file := tmp_path / "encoder.pt")
    started_chief(folder := RunFolder(tmp_path), settings.changed(init_encoder=str(file)))
    assert_same(restore_policy(Checkpoint.load(folder.checkpoint(0)), CPU).encoder.body, body)
