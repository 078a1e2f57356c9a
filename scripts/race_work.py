"""The work of each race, as launch's flags and as Stable-Baselines3's arguments."""

from typing import Any, NamedTuple

EPISODES = 20


class Race(NamedTuple):
    alg: str
    env_id: str
    steps: int
    flags: str
    environments: int
    arguments: dict[str, Any]


def _ppo(env_id: str, steps: int, workers: int, lr: float, gamma: float, ld: float, entropy: float) -> Race:
    """With normalised observations and rewards, and a learning rate that falls to 0."""
    flags = f"-w {workers} --num-envs {8 // workers} --h-dim 64,64 --rollout-steps 2048 --update-epochs 10"
    flags += " --batch-size 64 --initial-std 1 --target-kl 0"
    flags += f" --lr {lr} --gamma {gamma} -ld {ld} --entropy-coef {entropy}"
    sizes = {"n_steps": 256, "batch_size": 64, "n_epochs": 10, "policy_kwargs": {"net_arch": [64, 64]}}
    rates = {"learning_rate": lambda left: lr * left, "gamma": gamma, "gae_lambda": ld, "ent_coef": entropy}
    return Race("PPO", env_id, steps, flags, 8, sizes | rates)


RACES = {
    "ppo-hopper": _ppo("Hopper-v5", 500_000, 2, 3e-4, 0.995, 0.98, 0.005),
    "sac-hopper": Race(
        "SAC",
        "Hopper-v5",
        30_000,
        "-w 2 --num-envs 4 --replay-ratio 4 --h-dim 256 --dim 256 --batch-size 256 --learning-starts 1000"
        " --no-bfloat16 --lr 1e-3 --lr-schedule linear",
        1,
        {"learning_starts": 1000, "batch_size": 256, "policy_kwargs": {"net_arch": [256, 256]}}
        | {"learning_rate": lambda left: 1e-3 * left},
    ),
    # A step of 8 pendulums takes hardly longer than one of 4, so a second worker would only add messages.
    "ppo-pendulum": _ppo("Pendulum-v1", 300_000, 1, 1e-3, 0.9, 0.95, 0.0),
}
