"""What a run's servers hold."""

from ps.messages import Follower, Layout, Vectors
from ps.rules import Add
from worker.algorithms.base import learner_class
from worker.optimisers import runs_on_servers, update_rule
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
