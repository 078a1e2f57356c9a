"""The other side of race.py, as a process of its own: it trains and saves a model, or prints a saved one's score."""

import argparse
import importlib
from typing import Any

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

ENVIRONMENTS = {"PPO": 8, "SAC": 1}
ARGUMENTS: dict[str, dict[str, Any]] = {
    "PPO": {"n_steps": 256, "batch_size": 64, "n_epochs": 10, "policy_kwargs": {"net_arch": [64, 64]}},
    "SAC": {"learning_starts": 1000, "batch_size": 256, "policy_kwargs": {"net_arch": [256, 256]}},
}
TUNING: dict[str, dict[str, Any]] = {
    "PPO": {"learning_rate": lambda left: 3e-4 * left, "gamma": 0.995, "gae_lambda": 0.98, "ent_coef": 0.005},
    "SAC": {"learning_rate": 1e-3},
}
"""launch's defaults, as are PPO's normalised observations and rewards."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=["stable_baselines3", "sbx"])
    parser.add_argument("alg", choices=list(ARGUMENTS))
    parser.add_argument("file")
    parser.add_argument("--steps", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=20, help="to score, when there are no --steps")
    options = parser.parse_args()
    if options.alg == "PPO":
        torch.set_num_threads(1)  # Faster than two for so small a network.
    kind = getattr(importlib.import_module(options.package), options.alg)
    if options.steps:
        envs = make_vec_env("Hopper-v5", ENVIRONMENTS[options.alg], options.seed)
        if options.alg == "PPO":
            envs = VecNormalize(envs, gamma=TUNING["PPO"]["gamma"])
        arguments = ARGUMENTS[options.alg] | TUNING[options.alg]
        kind("MlpPolicy", envs, seed=options.seed, device="cpu", **arguments).learn(options.steps).save(options.file)
        if isinstance(envs, VecNormalize):
            envs.save(f"{options.file}.statistics")
    else:
        envs = make_vec_env("Hopper-v5", 1, 10**6)
        if options.alg == "PPO":
            envs = VecNormalize.load(f"{options.file}.statistics", envs)
            envs.training = envs.norm_reward = False
        print(evaluate_policy(kind.load(options.file, device="cpu"), envs, options.episodes)[0])


if __name__ == "__main__":
    main()
