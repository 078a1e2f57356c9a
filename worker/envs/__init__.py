"""Environments. Importing this package registers Collect with Gymnasium."""

import gymnasium

gymnasium.register(
    "Collect-v0",
    entry_point="worker.envs.collect.env:CollectEnv",
    vector_entry_point="worker.envs.collect.env:CollectVectorEnv",
)
