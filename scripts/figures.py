"""Trains the entries of figures.toml as sweeps, scores them, and writes docs/scores.md and docs/scores.png.

Results are kept in docs/scores.json, so it trains only the seeds that are missing there, and may be interrupted.
"""

import argparse
import json
import math
import shlex
import subprocess
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from runs import LAUNCH, Row

import launch
from launch.comparison.curves import banded
from launch.comparison.result import Comparison
from launch.comparison.tables import digits_for, with_interval

ENTRIES = tomllib.loads(Path(__file__).with_name("figures.toml").read_text())
DOCS = Path(__file__).parents[1] / "docs"
STORE, PAGE, PICTURE = (DOCS / f"scores.{suffix}" for suffix in ("json", "md", "png"))
SEEDS, EPISODES, POINTS = [21, 22, 23], 100, 40
_FIRST_LINE_OF_THE_TABLE = "| Flags |"
_LITTLE_TESTING = ["--eval-num", "3", "--eval-freq", "1e12"]

Results = dict[str, list[Row]]


def stored() -> Results:
    """Read anew for each use, since another call may be training other entries."""
    return json.loads(STORE.read_text()) if STORE.exists() else {}


def store(name: str, runs: list[Row]) -> None:
    lines = [f'"{key}": {json.dumps(own)}' for key, own in (stored() | {name: runs}).items()]
    STORE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def missing_seeds(name: str) -> list[int]:
    return sorted(set(SEEDS) - {run["seed"] for run in stored().get(name, [])})


def train(name: str, seed: int, folder: Path, gpu: int | None) -> None:
    """A sweep of one trial, since repeating a sweep's command resumes it."""
    grid = f"--grid seed={seed} --no-prune --trial-cpus 0 -m child --wait"
    # The tester's episodes take time and do not touch training, unless its scores end the run or are reported.
    spared = [] if ENTRIES[name].keys() & {"needs_the_tester", "holds"} else _LITTLE_TESTING
    flags = [*shlex.split(f"{ENTRIES[name]['flags']} {grid}"), *spared, *([] if gpu is None else ["--gpu", str(gpu)])]
    subprocess.run([*LAUNCH, "sweep", *flags, "-l", folder], check=True)


def collect(name: str, folder: Path, gpu: int | None) -> None:
    """Scores the finished trials whose seeds are missing."""
    for sweep in launch.list_runs(folder) if folder.is_dir() else ():
        for run in sweep.runs() if isinstance(sweep, launch.Sweep) else ():
            status = run.status()
            if status.state == "finished" and status.settings.seed in missing_seeds(name):
                episodes, metric = ENTRIES[name].get("episodes", EPISODES), status.settings.metric
                result = run.evaluate(episodes, last=True, baselines=False, metric=metric, gpu=gpu)
                kept: Row = {"seed": status.settings.seed, "step": result.step, "score": result.mean}
                kept["curve"] = _curve(run, result.step)
                if ENTRIES[name].get("holds"):
                    kept["last_evaluations"] = [
                        round(point["value"], 1) for point in run.curves("eval/greedy_score")[-5:]
                    ]
                store(name, [*stored().get(name, []), kept])


def _curve(run: launch.Run, length: int) -> list[float]:
    """The mean training return in each of `POINTS` equal parts of the run. Self-play has none."""
    returns = [(point["step"], point["value"]) for point in run.curves() if point["tag"] == "train/return"]
    if not returns:
        return []
    steps, values = np.array(returns).T
    fine = np.interp(np.linspace(0, length, 20 * POINTS), steps, values)
    return [float(f"{mean:.4g}") for mean in fine.reshape(POINTS, -1).mean(1)]


def table(results: Results) -> str:
    lines = [f"{_FIRST_LINE_OF_THE_TABLE} Steps | Seeds | Scores | Mean [95% CI] | Elsewhere |", "|---" * 6 + "|"]
    for name in filter(results.get, ENTRIES):
        runs = sorted(results[name], key=lambda run: run["seed"])
        (group,) = Comparison.of([run | {"task": name, "label": ""} for run in runs]).groups
        digits = digits_for(group["mean"])
        scores = "; ".join(f"{run['score']:,.{digits}f}" for run in runs)
        if ENTRIES[name].get("holds"):
            scores += f". Lowest of the last five evaluations: {min(min(run['last_evaluations']) for run in runs):.0f}"
        figures = [text.replace("-", "−") for text in (scores, with_interval(group, "mean", digits))]
        steps, seeds = EngFormatter(sep="")(float(f"{group['step']:.2g}")), ", ".join(str(run["seed"]) for run in runs)
        cells = [f"`{ENTRIES[name]['flags']}`", steps, seeds, *figures, ENTRIES[name].get("peer", "")]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def draw(results: Results) -> None:
    names = [name for name in filter(results.get, ENTRIES) if results[name][0]["curve"]]
    columns = min(4, len(names))
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(2.8 * columns, 2.2 * rows + 0.3), dpi=100, layout="constrained")
    for position, name in enumerate(names, 1):
        axes: Any = figure.add_subplot(rows, columns, position)
        steps = (np.arange(POINTS) + 0.5) / POINTS * np.mean([run["step"] for run in results[name]])
        x, middle, low, high = banded(steps, np.array([run["curve"] for run in results[name]]), "mean")
        axes.plot(x, middle)
        axes.fill_between(x, low, high, alpha=0.2, linewidth=0)
        axes.set_title(f"{name}, n = {len(results[name])}", fontsize="medium")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    figure.supxlabel("global steps", fontsize="medium")
    figure.supylabel("training return", fontsize="medium")
    figure.savefig(PICTURE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ENTRIES)}; default: all")
    parser.add_argument("--folder", type=Path, default=Path("runs/figures"), help="for the sweeps")
    parser.add_argument("--again", action="store_true", help="forget these entries' results; use a new --folder too")
    parser.add_argument("--no-training", action="store_true", help="only score what has finished in the folder")
    parser.add_argument("--gpu", type=int, metavar="N", help="train and score on this GPU")
    options = parser.parse_args()
    if unknown := set(options.names) - ENTRIES.keys():
        parser.error(f"there is no entry {min(unknown)}")
    for name in options.names or ENTRIES:
        if options.again:
            store(name, [])
        collect(name, options.folder / name, options.gpu)
        for seed in () if options.no_training else missing_seeds(name):
            train(name, seed, options.folder / name / str(seed), options.gpu)
            collect(name, options.folder / name, options.gpu)
    if results := stored():
        PAGE.write_text(PAGE.read_text().partition(_FIRST_LINE_OF_THE_TABLE)[0] + table(results))
        draw(results)


if __name__ == "__main__":
    main()
