"""Opening a trained policy, and scoring it."""

import csv
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from launch.runs.checks import open_environment
from launch.runs.decline import decline_warning
from launch.runs.evaluation import Baseline, Evaluation
from launch.runs.provenance import code_warnings
from launch.runs.transfer import Variant
from launch.runs.trust import trusted_settings
from worker.algorithms.catalogue import built_in_options
from worker.common.conversion import checked
from worker.common.errors import EnvironmentFault, InputError, RunFailed
from worker.common.files import real_path, write_atomically
from worker.common.seeds import derive_seed
from worker.config.flags import parse_value, parse_values
from worker.datasets.writing import recording
from worker.envs.episodes import Episodes
from worker.envs.families import family_of
from worker.evaluation import scoring
from worker.evaluation.agent import Agent
from worker.placement import GpuNumber
from worker.run.checkpoints import Checkpoint, load_best
from worker.run.folder import RunFolder
from worker.run.metric import RETURN, Metric
from worker.training.devices import device_for, seeded, threads_as_asked


class StoredAgent(Agent):
    """An agent that knows where it came from."""

    def __init__(
        self, checkpoint: Checkpoint, warning: str | None, best_of: RunFolder | None, variant: Variant
    ) -> None:
        """`best_of` is the run, if the checkpoint was taken for being its best."""
        super().__init__(checkpoint, warning)
        self.file = checkpoint.path
        self.best_of = best_of
        self.variant = variant


def open_agent(
    path: str | Path,
    last: bool = False,
    branch: Any = None,
    beam: Any = None,
    variant: Variant | None = None,
    trust: bool = False,
) -> StoredAgent:
    """Of a checkpoint, or of a run's best or `last` one."""
    changes = parse_values(
        {name: value for name, value in {"branch": branch, "beam": beam}.items() if value is not None}
    )
    checkpoint, warning = load_best(path, last)
    own, variant = trusted_settings(checkpoint.settings, path, trust), variant or Variant()
    settings = variant.checked(own)
    warning = " ".join(filter(None, [warning, *_about_the_code(real_path(path)), variant.warning(own)])) or None
    if branch or beam is not None:
        if "branch" not in settings.options:
            raise InputError(f"{'--branch' if branch else '--beam'}: {settings.alg} does not plan")
        tree = changes.get("branch") or settings.options["eval_branch"] or settings.options["branch"]
        settings = settings.changed(branch=tree, eval_branch=None, beam=changes.get("beam", 0))
        built_in_options(settings).check(settings, open_environment(settings))
    best_of = RunFolder(path) if real_path(path).is_dir() and not last else None
    with seeded(settings.seed):  # Building the network draws numbers.
        return StoredAgent(replace(checkpoint, settings=settings), warning, best_of, variant)


def evaluate(
    agent: StoredAgent,
    episodes: Any = None,
    seed: Any = None,
    baselines: bool = True,
    on_progress: Callable[[str, int, int], None] = lambda *_: None,
    samples: bool = False,
    rows: Path | None = None,
    gpu: Any = None,
    opponent: StoredAgent | None = None,
    metric: Metric | None = None,
    record: str | Path | None = None,
) -> Evaluation:
    """`on_progress` is told the activity, and how many of how many episodes have ended. `rows` is for a CSV.

    With a `gpu`, the agent's network moves there. Against an `opponent` both sample, or all games would be alike.
    """
    samples, metric = samples or opponent is not None, metric or Metric()
    settings = agent.network.settings
    device = device_for(None if gpu is None else checked("--gpu", GpuNumber, gpu))
    count = settings.eval_num if episodes is None else parse_value("eval_num", episodes, "--episodes")
    # The tester's episodes chose the best checkpoint, so they would flatter it.
    seed = derive_seed(settings.seed, "unseen") if seed is None else parse_value("seed", seed)
    played: list[Episodes] = []
    with seeded(seed, device), threads_as_asked():
        try:
            with recording(record, settings) as on_wave:
                tally = scoring.evaluate(
                    agent.network.to(device),
                    count,
                    seed,
                    lambda done: on_progress("Playing", done, count),
                    samples,
                    played.append if rows else lambda _: None,
                    on_wave,
                    opponent.network.to(device) if opponent else None,
                )
            score, decline = tally.score(Metric.of(settings), agent.step), None
            if agent.best_of and not opponent:
                decline = decline_warning(agent.best_of, agent.network, score, seed, samples, bool(agent.variant.flags))
        except EnvironmentFault as fault:
            raise RunFailed(str(fault)) from fault
        others = {}
        if baselines and metric.key == RETURN:
            others = scoring.baseline_scores(settings, count, seed, lambda done: on_progress("Baselines", done, count))
    if rows:
        _write_rows(rows, played)
    reports, measured = tally.reported(metric).episodes, tally.of(metric)
    if unreported := metric.fault(reports, count, tally.numbers):
        raise InputError(f"--metric: {unreported}")
    warnings = [agent.warning, opponent and opponent.warning, decline]
    if tally.capped:
        warnings.append(f"{tally.capped:,} of {count:,} episodes were cut short by a length limit, or for being stuck.")
    if not reports:
        warnings.append(f"Warning: {metric.absence(tally.numbers)}")
    result = Evaluation(
        measured.mean,
        measured.stderr,
        count,
        agent.step,
        str(agent.file),
        {name: Baseline(other.mean, other.stderr) for name, other in others.items()},
        metric=metric.name,
        info=tally.info,
        info_shares=tally.shares,
        against=str(opponent.file) if opponent else "random" if settings.two_sided else None,
        warnings=[text for text in warnings if isinstance(text, str)],
    )
    if family_of(settings).has_opponent:
        return replace(result, won=tally.positive, drawn=count - tally.positive - tally.negative, lost=tally.negative)
    return result


def _about_the_code(source: Path) -> list[str]:
    """A checkpoint that was taken out of its run has no record of it."""
    try:
        return list(code_warnings(RunFolder(source if source.is_dir() else source.parent.parent).read_run()))
    except InputError:
        return []


def _write_rows(path: Path, played: list[Episodes]) -> None:
    keys = list(dict.fromkeys(key for wave in played for info in wave.infos for key in info))
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["episode", "return", "length", "cut_short", *(f"info/{key}" for key in keys)])
    episodes = (episode for wave in played for episode in zip(*wave, strict=True))
    for number, (score, length, is_capped, info) in enumerate(episodes):
        writer.writerow([number, score, length, int(is_capped), *(info.get(key, "") for key in keys)])
    write_atomically(path, text.getvalue().encode())
