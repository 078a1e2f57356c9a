"""Parameter groups against torch.optim."""

import copy

import pytest
import torch
from torch import nn

import launch
from ps.client import Client
from ps.messages import Layout, Progress, Snapshot
from ps.rules import Add
from ps.shard import Shard
from worker.common.errors import InputError
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.settings import Settings
from worker.training.optimiser import Optimiser, flat_gradient
from worker.training.update_rules import ParameterGroup, UpdateRules
from worker.training.vectors import flatten


class Shards:
    def __init__(self, count):
        self.count, self._shards = count, [Shard() for _ in range(count)]

    def call(self, method, arguments):
        return [getattr(shard, method)(*own) for shard, own in zip(self._shards, arguments, strict=True)]


@pytest.mark.parametrize(("servers", "shared"), [(1, True), (3, True), (7, True), (2, False)])
def test_each_group_follows_its_own_optimiser_and_rests_without_a_gradient(servers, shared):
    ours = nn.ModuleList(nn.Linear(3, 2) for _ in range(4))
    theirs, vectors = copy.deepcopy(ours), flatten(ours)
    settings = Settings(lr=0.1, lr_schedule="constant", max_step=10, shared=shared, max_grad_norm=1e9)
    slow = ParameterGroup("slow", ours[1].parameters(), lr=0.02, weight_decay=0.1, lr_schedule="linear")
    rules = UpdateRules(
        settings, ours, [slow, ParameterGroup("plain", ours[3].parameters(), optimizer="sgd", momentum=0.5)]
    )
    references = [
        torch.optim.Adam([*theirs[0].parameters(), *theirs[2].parameters()], 0.1),
        torch.optim.Adam(theirs[1].parameters(), weight_decay=0.1),
        torch.optim.SGD(theirs[3].parameters(), 0.1, momentum=0.5),
    ]
    layout = Layout({"weights": 32}, {"weights": rules.rule if shared else Add()})
    optimiser, snapshot = Optimiser(settings, rules, vectors), Snapshot(vectors, Progress())
    for step in range(6):
        # Cut anew each time, as a resume with other servers does.
        client = Client(Shards(servers + step % 2), layout)
        client.load(snapshot)
        progress, inputs = client.pull(vectors), torch.randn(5, 3)
        for network in (ours, theirs):
            sum(network[index](inputs).square().sum() for index in ([0, 1, 2], [0, 2, 3], [1, 3])[step % 3]).backward()
        client.push(optimiser.push(flat_gradient(ours), {}, 1, {}, progress), vectors)
        references[1].param_groups[0]["lr"] = 0.02 * (1 - step / 10)
        for reference in references:
            reference.step()
            reference.zero_grad()
        snapshot = client.snapshot()
        torch.testing.assert_close(vectors["weights"], nn.utils.parameters_to_vector(theirs.parameters()).detach())


def test_a_group_that_cannot_work_is_refused():
    layer = nn.Linear(1, 1)
    with pytest.raises(InputError, match="lr of the parameter group a: expected a number"):
        ParameterGroup("a", layer.parameters(), lr=-1)
    with pytest.raises(InputError, match="cannot set gamma"):
        ParameterGroup("a", layer.parameters(), gamma=1)
    with pytest.raises(InputError, match="group b needs weights of the policy that are in no other"):
        UpdateRules(Settings(), layer, [ParameterGroup(name, layer.parameters()) for name in "ab"])


def test_in_a_real_run_a_resting_actor_does_not_move(launcher):
    launcher.bring_user_code()
    flags = "-a variants:RestingActor -e CartPole-v1 --h-dim 200,200 --optimizer adam -lr 0.001 -ps 2 -ms 2000 --wait"
    launcher.start(*flags.split(), "--keep-last", 99)
    folder = RunFolder(launcher.run)
    first, last = (Checkpoint.load(folder.checkpoint(folder.checkpoint_steps()[index])) for index in (0, -1))
    sizes = {name: torch.Size(shape).numel() for name, shape in last.shapes["weights"].items()}
    moves = (last.snapshot.vectors["weights"] - first.snapshot.vectors["weights"]).abs().split(list(sizes.values()))
    largest = {name: float(move.max()) for name, move in zip(sizes, moves, strict=True)}
    assert largest["actor.weight"] == pytest.approx(0.001, rel=0.01)  # Adam's one step.
    assert largest["critic.bias"] > 0.01
    assert launch.open_run(launcher.run).curves("train/lr/critic")[-1]["value"] == pytest.approx(0.01)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_weight_decay_leaves_frozen_weights_alone(is_grouped):
    network = nn.Sequential(nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1))
    groups = [ParameterGroup("all", network.parameters(), weight_decay=0.5)] if is_grouped else []
    rules = UpdateRules(Settings(optimizer="sgd", lr=0.1, weight_decay=0 if is_grouped else 0.5), network, groups)
    weights, gradient = torch.ones(4), torch.tensor([0.0, 0, 1, 1])
    slots = [torch.zeros(4) for _ in rules.rule.slots]
    rules.rule.apply(weights, gradient, slots, rules.rates_for(gradient, rules.scheduled(Progress())), 1)
    assert weights.tolist() == pytest.approx([1, 1, 0.85, 0.85])
