"""What a run's servers hold."""

from ps.messages import Layout, Vectors
from ps.rules import Add, Rule, Switch
from worker.algorithms.base import Policy, algorithm_class, update_rules_of
from worker.training.vectors import BOOLEANS, TARGET, WEIGHTS


def layout_of(policy: Policy, vectors: Vectors) -> Layout:
    algorithm, own = algorithm_class(policy.settings), update_rules_of(policy)
    rules: dict[str, Rule] = {name: Switch() if name == BOOLEANS else Add() for name in vectors}
    if (algorithm.takes_gradients or policy.settings.offline) and own.run_on_servers:
        rules[WEIGHTS] = own.rule
    target = algorithm.target_rule(policy.settings)
    sizes = {name: len(vector) for name, vector in vectors.items()}
    dtypes = {name: str(vector.dtype).removeprefix("torch.") for name, vector in vectors.items()}
    return Layout(sizes, rules, {TARGET: target} if target else {}, dtypes)
