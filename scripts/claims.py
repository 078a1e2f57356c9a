"""The claims of the VPN paper: that VPN beats Q, that deeper plans help, and that a model carries over to other mazes.

It trains Q, and VPN with 1, 3 and 5 prediction steps, for equally many steps, and writes claims.md and claims.png into
the folder. Repeating the command goes on where it was interrupted.
"""

import argparse
import json
import multiprocessing
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from runs import LAUNCH, Row

import launch
from launch.comparison.tables import with_interval
from worker.common.files import write_atomically
from worker.common.machine import cores

PREDICTION_STEPS = (1, 3, 5)
BRANCHES = {1: (4,), 3: (2, 1, 1), 5: (2, 1, 1, 1, 1)}
"""By depth. They are narrow, since scoring takes longer than training."""
USUAL = "As trained"
MAZES = {USUAL: "", "5 goals, not 8": "<object num_goal=5 />", "5 more walls": "<maze holes=0 />"}


def train(options: argparse.Namespace) -> Iterator[tuple[str, int, Path]]:
    """Each run's folder, with its method and how deep that plans."""
    seeds, lengths = (",".join(map(str, values)) for values in (options.seeds, PREDICTION_STEPS))
    budget = f"--max-time 0 -ms {options.steps} -n {max(PREDICTION_STEPS)} --eval-num 10 --eval-branch 4"
    sweep = f"{budget} --grid seed={seeds} --no-prune -m child --wait".split()
    sweep += [] if options.gpu is None else ["--gpu", str(options.gpu)]
    for alg, own in (("Q", []), ("VPN", ["--grid", f"prediction-step={lengths}"])):
        folder = options.folder / alg
        if not folder.exists() or launch.open_run(folder).status().state != "finished":
            flags = "--preset", options.preset, "-a", alg, *own, *sweep, *options.flags, "-l", folder
            subprocess.run([*LAUNCH, "sweep", *flags], check=True)
        trials = launch.open_run(folder)
        assert isinstance(trials, launch.Sweep)
        for run in trials.runs():
            depth = run.status().settings.options.get("prediction_step", 0)
            yield f"{alg}({depth})" if depth else alg, depth, run.path


def conditions(own_depth: int) -> list[tuple[str, int]]:
    """Every depth on the usual mazes, and the method's own on the others."""
    return [(maze, depth) for maze in MAZES for depth in (BRANCHES if own_depth and maze == USUAL else [own_depth])]


def score(method: str, own_depth: int, folder: Path, maze: str, depth: int, options: argparse.Namespace) -> Row:
    branch = BRANCHES.get(depth)
    name = f"{method} {folder.name}, {maze}, {options.episodes} episodes, branch {branch}"
    kept = options.folder / "scores" / f"{name}.json"
    if not kept.exists():
        run, config = launch.open_run(folder), kept.with_suffix(".xml")
        assert isinstance(run, launch.Run)
        kept.parent.mkdir(exist_ok=True)
        config.write_text(f"{MAZES[maze]}\n<meta remaining_time=1 />\n")
        result = run.evaluate(
            options.episodes, last=True, baselines=False, branch=branch, config=config, gpu=options.gpu
        )
        config.unlink()
        write_atomically(kept, json.dumps({"step": result.step, "score": result.mean}).encode())
        print(f"{name}: {result.mean:.2f}", flush=True)
    where = {"method": method, "maze": maze, "depth": depth, "is_own": depth == own_depth}
    return where | json.loads(kept.read_text())


def over_seeds(rows: list[Row], **wanted: object) -> Row:
    """Their mean, with the lowest and the highest."""
    scores = [row["score"] for row in rows if wanted.items() <= row.items()]
    return {"mean": fmean(scores), "mean_low": min(scores), "mean_high": max(scores)}


def tables(rows: list[Row], methods: list[str]) -> str:
    def table(columns: dict[str, Row], methods: list[str]) -> str:
        lines = [["Method", *columns], ["---"] * (1 + len(columns))]
        for method in methods:
            groups = (over_seeds(rows, method=method, **wanted) for wanted in columns.values())
            lines.append([method, *(with_interval(group, "mean", 2) for group in groups)])
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)

    by_maze = {maze: {"maze": maze, "is_own": True} for maze in MAZES}
    by_depth = {f"Depth {depth}": {"maze": USUAL, "depth": depth} for depth in BRANCHES}
    return table(by_maze, methods) + "\n" + table(by_depth, methods[1:])


def draw(rows: list[Row], methods: list[str], path: Path) -> None:
    figure = Figure(figsize=(5, 3.4), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlabel="planning depth", ylabel="score", xticks=list(BRANCHES))
    for method in methods:
        groups = [over_seeds(rows, method=method, maze=USUAL, depth=depth * (method != "Q")) for depth in BRANCHES]
        axes.plot(list(BRANCHES), [group["mean"] for group in groups], "--" if method == "Q" else "o-", label=method)
        low, high = ([group[edge] for group in groups] for edge in ("mean_low", "mean_high"))
        axes.fill_between(list(BRANCHES), low, high, alpha=0.15, linewidth=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="collect-paper")
    parser.add_argument("--steps", type=int, default=3_000_000, help="of each run")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=10_000, help="for each score")
    parser.add_argument("--folder", type=Path, default=Path("runs/claims"))
    parser.add_argument("--gpu", type=int, help="for training and scoring")
    parser.add_argument("flags", nargs="*", help="for every run, after --, such as: -- -w 1")
    options = parser.parse_args()
    runs = list(train(options))
    jobs = [(method, own, folder, *each, options) for method, own, folder in runs for each in conditions(own)]
    with multiprocessing.get_context("spawn").Pool(min(cores(), len(jobs))) as pool:
        rows = pool.starmap(score, jobs, chunksize=1)
    methods = list(dict.fromkeys(row["method"] for row in rows))
    page = tables(rows, methods)
    (options.folder / "claims.md").write_text(page)
    draw(rows, methods, options.folder / "claims.png")
    print(page)


if __name__ == "__main__":
    main()
