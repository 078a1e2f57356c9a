"""launch eval."""

import json
from dataclasses import asdict, replace
from typing import Any

from rich.progress import Progress

from launch.runs.checks import check_tree
from launch.runs.configure import open_environment
from launch.views.terminal import err, out
from worker.evaluation.agent import Agent
from worker.evaluation.baselines import baseline_scores
from worker.config.catalogue import entry
from worker.run.checkpoints import Checkpoint, find_checkpoint
from worker.training.devices import seed_globals
from worker.envs.collect.config import read_config
from worker.envs.make import is_collect, is_game
from worker.common.errors import InputError
from worker.evaluation.scoring import evaluate
from worker.common.seeds import derive_seed


def open_agent(path: str, branch: tuple[int, ...] | None = None, config: str | None = None) -> Agent:
    checkpoint = Checkpoint.load(find_checkpoint(path))
    settings = checkpoint.settings
    if config:
        if not is_collect(settings):
            raise InputError(f"--config is for Collect, and this run is on {settings.env_id}")
        settings = replace(settings, config=config, collect=asdict(read_config(config)))
    task = open_environment(settings)
    if config and task != open_environment(checkpoint.settings):
        raise InputError(f"--config: {config} changes the maze's size or remaining_time, which the network depends on")
    if branch:
        if not entry(settings.alg).plans:
            raise InputError(f"--branch: {settings.alg} does not plan")
        check_tree("--branch", branch, task.action_size)
        settings = replace(settings, eval_branch=branch)
    return Agent(replace(checkpoint, settings=settings))


def run(agent: Agent, episodes: int | None, seed: int | None, baselines: bool, as_json: bool) -> None:
    policy, step = agent.network, agent.step
    settings = policy.settings
    episodes = episodes or settings.eval_num
    # The tester's episodes chose the best checkpoint, so they would flatter it.
    seed = derive_seed(settings.seed, "unseen") if seed is None else seed
    seed_globals(seed)
    with Progress(console=err, transient=True, disable=not err.is_terminal) as progress:
        bar = progress.add_task("Playing", total=episodes)
        tally = evaluate(policy, episodes, seed, lambda done: progress.update(bar, completed=done))
        others = {}
        if baselines and is_collect(settings):
            progress.reset(bar, description="Baselines")
            others = baseline_scores(settings, episodes, seed, lambda done: progress.update(bar, completed=done))

    if tally.capped:
        err.print(f"{tally.capped:,} of {episodes:,} episodes were cut short by the length limit.", style="yellow")
    draws = tally.episodes - tally.positive - tally.negative
    games = {"won": tally.positive, "drawn": draws, "lost": tally.negative} if is_game(settings) else {}
    if as_json:
        result: dict[str, Any] = {"mean": tally.mean, "stderr": tally.stderr, "episodes": tally.episodes, "step": step}
        result |= games
        result["baselines"] = {name: {"mean": other.mean, "stderr": other.stderr} for name, other in others.items()}
        print(json.dumps(result, indent=2))
        return
    out.print(f"Step {step:,}, over {episodes:,} episodes (mean ± standard error):")
    for name, score in {settings.alg: tally, **others}.items():
        out.print(f"  {name:<10}{score.mean:9.3f} ± {score.stderr:.3f}")
    if games:
        out.print("  " + ", ".join(f"{result} {count:,}" for result, count in games.items()))
