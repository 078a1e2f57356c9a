"""Polyak averages on the servers, and pushes that are no update."""

import torch

from ps.client import Client
from ps.messages import Follower, Layout, Progress, Push, Snapshot
from ps.rules import Add
from ps.shared_memory import SharedShard


def test_a_polyak_average_moves_once_per_update(tmp_path):
    layout = Layout({"weights": 1}, {"weights": Add()}, {"target": Follower("weights", rate=0.25)})
    client, vectors = Client(SharedShard(tmp_path / "memory", layout), layout), {"weights": torch.zeros(1)}
    client.load(Snapshot(vectors, Progress()))
    vectors["target"] = torch.ones(1)
    client.pull(vectors)
    change, seen = {"weights": torch.tensor([4.0])}, []
    for push in (Push(change), Push({}, steps=5), Push(None), Push(change)):
        progress = client.push(push, vectors)
        seen.append(vectors["target"].item())
    assert seen == [1, 1, 1, 2.75]
    assert (progress.step, progress.updates, progress.skipped) == (5, 2, 1)
