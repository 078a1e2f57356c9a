"""A run's parameter servers: what they hold, and how to reach them."""

from collections.abc import Callable

from ps.client import Client
from ps.messages import Follower, Layout, Vectors
from ps.rpc import RpcTransport
from ps.rules import Add
from ps.shared_memory import SharedShard
from worker.algorithms.base import learner_class
from worker.optimisers import runs_on_servers, update_rule
from worker.run_folder import Run, RunFolder
from worker.settings import Settings
from worker.vectors import TARGET, WEIGHTS


def layout_of(vectors: Vectors, settings: Settings) -> Layout:
    has_target = learner_class(settings).uses_target and settings.sync > 0
    return Layout(
        sizes={name: len(vector) for name, vector in vectors.items()},
        rules={
            name: update_rule(settings) if name == WEIGHTS and runs_on_servers(settings) else Add() for name in vectors
        },
        followers={TARGET: Follower(WEIGHTS, settings.sync)} if has_target else {},
    )


def connect(folder: RunFolder, run: Run, layout: Layout, waiting: Callable[[], None]) -> Client:
    if run.settings.num_ps == 0:
        return Client(SharedShard(folder.shared_memory(run.launch_id), layout), layout)
    names = {f"{run.launch_id}/ps-{index}": f"ps-{index}" for index in range(run.settings.num_ps)}

    def address_of(identity: str) -> str | None:
        facts = folder.record(names[identity]).read()
        # A dead server's port may belong to anyone by now.
        return facts.get("address") if facts.get("pid") == folder.lock(names[identity]).holder() else None

    return Client(RpcTransport(list(names), address_of, waiting), layout)
