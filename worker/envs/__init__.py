"""Environments. Importing this package registers ours with Gymnasium."""

import gymnasium

gymnasium.register(
    "Collect-v0",
    entry_point="worker.envs.collect.env:CollectEnv",
    vector_entry_point="worker.envs.collect.env:CollectVectorEnv",
)
gymnasium.register(
    "MTSP-v0", entry_point="worker.envs.mtsp.env:MtspEnv", vector_entry_point="worker.envs.mtsp.env:MtspVectorEnv"
)
gymnasium.register("OpenSpiel-v0", entry_point="worker.envs.games.env:GameEnv")
