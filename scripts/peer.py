"""Stable-Baselines3, for benchmark.py to run as a process of its own. Prints one number."""

import argparse
import time
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

_WARM_UP_STEPS = 400


class UntilSolved(BaseCallback):
    def __init__(self, score: float, episodes: int) -> None:
        super().__init__()
        self.score, self.episodes = score, episodes

    def _on_step(self) -> bool:
        returns = [episode["r"] for episode in self.model.ep_info_buffer or ()][-self.episodes :]
        return len(returns) < self.episodes or bool(np.mean(returns) < self.score)


class ForSeconds(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.started = time.monotonic()

    def _on_step(self) -> bool:
        return time.monotonic() - self.started < self.seconds


def cartpole(seed: int, _: float) -> float:
    """Steps until the mean of 100 training episodes is 475."""
    torch.set_num_threads(1)  # Faster than two for so small a network.
    # The Zoo's settings for this task, in its a2c.yml: 8 environments, no entropy bonus, and otherwise the defaults.
    model = A2C("MlpPolicy", make_vec_env("CartPole-v1", 8, seed), ent_coef=0.0, seed=seed, device="cpu")
    return model.learn(10**6, UntilSolved(475, 100)).num_timesteps


def pendulum(seed: int, _: float) -> float:
    """Steps until the mean of 10 training episodes is −200."""
    torch.set_num_threads(1)
    model = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed, device="cpu")
    return model.learn(30_000, UntilSolved(-200, 10)).num_timesteps


def pong(seed: int, seconds: float) -> float:
    """Steps per second with the Nature network, on all cores."""
    import ale_py  # noqa: F401  (registers the games)

    arguments: dict[str, Any] = {"frameskip": 1, "repeat_action_probability": 0.25}
    envs = VecFrameStack(make_atari_env("ALE/Pong-v5", 16, seed, env_kwargs=arguments), 4)
    model = A2C("CnnPolicy", envs, seed=seed, device="cpu").learn(_WARM_UP_STEPS)
    before, timer = model.num_timesteps, ForSeconds(seconds)
    model.learn(10**9, timer, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.monotonic() - timer.started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["cartpole", "pendulum", "pong"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    print({"cartpole": cartpole, "pendulum": pendulum, "pong": pong}[options.task](options.seed, options.seconds))
