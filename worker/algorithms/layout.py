"""What a run's servers hold."""

from ps.messages import Layout, Vectors
from ps.rules import Add, Rule
from worker.algorithms.base import algorithm_class
from worker.config.settings import Settings
from worker.training.optimisers import runs_on_servers, update_rule
from worker.training.vectors import STATISTICS, TARGET, WEIGHTS


def layout_of(vectors: Vectors, settings: Settings) -> Layout:
    algorithm = algorithm_class(settings)
    rules: dict[str, Rule] = {name: Add() for name in vectors}
    if algorithm.takes_gradients and runs_on_servers(settings):
        rules[WEIGHTS] = update_rule(settings)
    target = algorithm.target_rule(settings)
    sizes = {name: len(vector) for name, vector in vectors.items()}
    return Layout(sizes, rules, {TARGET: target} if target else {}, doubles=(STATISTICS,))
