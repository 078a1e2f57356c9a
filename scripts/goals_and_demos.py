"""Scores with goals and with demonstrations: the last checkpoint on 100 fresh episodes, with default flags."""

import argparse
from pathlib import Path
from typing import Any

import launch

LAYOUT: dict[str, Any] = {"num_workers": 1, "num_ps": 0, "mode": "child", "tensorboard": False, "eval_num": 2}


def trained(folder: Path, **flags: Any) -> launch.Run:
    run = launch.train(log=folder, overwrite=True, **LAYOUT, **flags)
    run.wait()
    return run


def maze(folder: Path, seed: int) -> str:
    run = trained(folder / f"maze-{seed}", env_id="PointMaze_Medium-v3", max_step=200_000, seed=seed)
    result = run.evaluate(100, last=True)
    return f"{result.info['success']:.0%} of the episodes end at the goal, and the score is {result.mean:.0f}"


def lander(folder: Path, seed: int, alg: str) -> str:
    if not (demos := folder / "landings-v0").exists():
        teacher = trained(folder / "teacher", env_id="LunarLander-v3", alg="PPO", max_step=500_000)
        print(f"The teacher scores {teacher.evaluate(50, last=True, record=demos).mean:.0f}.", flush=True)
    flags = {"env_id": "LunarLander-v3", "alg": alg, "demos": demos, "max_step": 20_000, "seed": seed}
    return f"{trained(folder / f'lander-{alg}-{seed}', **flags).evaluate(100, last=True).mean:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["maze", "lander"])
    parser.add_argument("--alg", default="PPO", help="the one that learns from the demonstrations")
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    parser.add_argument("--folder", type=Path, default=Path("runs/goals-and-demos"))
    options = parser.parse_args()
    for seed in options.seeds:
        result = maze(options.folder, seed) if options.task == "maze" else lander(options.folder, seed, options.alg)
        print(f"seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    main()
