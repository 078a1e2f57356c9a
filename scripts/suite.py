"""Trains one setting on the tasks of suite.toml, and prints each score as a share of a published one.

Any other flag, such as -a DQN or -lr 1e-4, goes to every run. Repeating the command skips the runs that have a score.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.ticker import EngFormatter
from runs import LAUNCH, Row

import launch
from launch.comparison.tables import digits_for
from worker.envs.episodes import play_episodes
from worker.evaluation.scoring import waves
from worker.settings import Settings

HERE = Path(__file__).resolve().parent
TASKS: dict[str, Row] = tomllib.loads((HERE / "suite.toml").read_text())["tasks"]
EPISODES = 100
_REFUSED = 2

Results = dict[str, Row]
"""By task: the score of `random` play, and the `steps` and `scores` of the runs, by seed."""


def share(score: float, random: float, reference: float) -> float:
    return (score - random) / (reference - random)


def random_score(settings: Settings) -> float:
    rng, scores = np.random.default_rng(0), []

    def choose(_: np.ndarray) -> np.ndarray:
        return envs.task.actions.random(envs.count, rng, envs.task.legal(envs.observation[1]))

    for envs, counted in waves(settings, EPISODES, 0):
        scores.append(play_episodes(envs, counted, choose).scores)
    return float(np.concatenate(scores).mean())


def train(task: Row, seed: int, flags: list[str], folder: Path) -> str | None:
    """The reason, if `launch` refuses the task: the algorithm does not suit it, or an extra is missing."""
    # The tester's episodes take time, and do not touch training.
    own = f"{task['flags']} -ms {task['steps']} --eval-freq {task['steps']} --eval-num 1 --no-tensorboard -m child"
    command = [*LAUNCH, *shlex.split(own), *flags, "--seed", str(seed), "-l", str(folder), "--overwrite", "--wait"]
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    if result.returncode not in (0, _REFUSED):
        sys.exit(f"The run in {folder} failed:\n{result.stderr}")
    return " ".join(result.stderr.split()) if result.returncode else None


def add_score(results: Results, name: str, seed: int, folder: Path) -> None:
    run = launch.open_run(folder)
    assert isinstance(run, launch.Run)
    if (status := run.status()).state != "finished":
        sys.exit(f"The run in {folder} was stopped before its end.")
    if name not in results:
        results[name] = {"random": random_score(status.settings), "steps": status.settings.max_step, "scores": {}}
    results[name]["scores"][str(seed)] = run.evaluate(EPISODES, last=True, baselines=False).mean


def report(results: Results) -> str:
    lines = ["| Task | Steps | Score by seed | Random | Reference | Share |", "|---" * 6 + "|"]
    shares, short = {}, EngFormatter(sep="")
    for name in filter(results.get, TASKS):
        task, (random, steps, scores) = TASKS[name], (results[name][key] for key in ("random", "steps", "scores"))
        shares[name] = share(fmean(scores.values()), random, task["reference"])
        form = f"{{:,.{digits_for(task['reference'])}f}}".format
        source = task["source"] + (f" at {short(task['reference_steps'])}" if "reference_steps" in task else "")
        by_seed = "; ".join(f"{seed}: {form(score)}" for seed, score in scores.items())
        figures = [by_seed, form(random), f"{form(task['reference'])}, {source}", f"{shares[name]:.2f}"]
        cells = [name + ", held out" * task.get("held_out", False), short(steps)]
        lines.append(f"| {' | '.join([*cells, *(text.replace('-', '−') for text in figures)])} |")
    lowest = min(shares, key=shares.__getitem__)
    summary = f"The mean share is {fmean(shares.values()):.3f} over {len(shares)} of the {len(TASKS)} tasks"
    if held_out := [value for name, value in shares.items() if TASKS[name].get("held_out")]:
        summary += f", and {fmean(held_out):.2f} over the {len(held_out)} held out"
    return "\n".join([*lines, "", f"{summary}. The lowest is {shares[lowest]:.2f}, on {lowest}."])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="NAME", help=", ".join(TASKS))
    parser.add_argument("--tuning", action="store_true", help="leave out the tasks that are held out")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N", help="default: 1 2 3")
    parser.add_argument("--folder", type=Path, default=Path("runs/suite"), help="default: runs/suite")
    options, flags = parser.parse_known_args()
    folder = options.folder / (re.sub(r"[^\w.]+", "-", " ".join(flags)).strip("-.") or "defaults")
    store = folder / "results.json"
    results: Results = json.loads(store.read_text()) if store.exists() else {}
    names = [name for name in options.tasks if not (options.tuning and TASKS[name].get("held_out"))]
    for seed in options.seeds:
        for name in [name for name in names if str(seed) not in results.get(name, {}).get("scores", ())]:
            print(f"Training {name} with seed {seed}", file=sys.stderr)
            if refusal := train(TASKS[name], seed, flags, folder / f"{name}-{seed}"):
                print(f"{name} is left out. {refusal}", file=sys.stderr)
                names.remove(name)
                continue
            add_score(results, name, seed, folder / f"{name}-{seed}")
            store.write_text(json.dumps(results, indent=1))
    if not results:
        sys.exit("No task could be run.")
    print(report(results))


if __name__ == "__main__":
    main()
