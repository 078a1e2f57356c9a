"""The other side of race.py, as a process of its own: it trains and saves a model, or prints a saved one's score."""

import argparse
import importlib

import torch
from race_work import EPISODES, RACES
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=["stable_baselines3", "sbx"])
    parser.add_argument("race", choices=list(RACES))
    parser.add_argument("file")
    parser.add_argument("--steps", type=int, default=0, help="without any, it scores the file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    race = RACES[options.race]
    if race.alg == "PPO":
        torch.set_num_threads(1)  # Faster than two for so small a network.
    kind = getattr(importlib.import_module(options.package), race.alg)
    if options.steps:
        envs = make_vec_env(race.env_id, race.environments, options.seed)
        if race.alg == "PPO":
            envs = VecNormalize(envs, gamma=race.arguments["gamma"])
        model = kind("MlpPolicy", envs, seed=options.seed, device="cpu", **race.arguments)
        model.learn(options.steps)
        model.save(options.file)
        if isinstance(envs, VecNormalize):
            envs.save(f"{options.file}.statistics")
    else:
        envs = make_vec_env(race.env_id, 1, 10**6)
        if race.alg == "PPO":
            envs = VecNormalize.load(f"{options.file}.statistics", envs)
            envs.training = envs.norm_reward = False
        print(evaluate_policy(kind.load(options.file, device="cpu"), envs, EPISODES)[0])


if __name__ == "__main__":
    main()
