"""Refusing settings that cannot work together, before anything starts."""

import psutil

from worker.catalogue import ALGORITHMS, entry
from worker.defaults import observation_bytes
from worker.envs.make import is_collect
from worker.envs.task import Task
from worker.errors import InputError
from worker.nets.geometry import centred_shape, convolutions
from worker.settings import Settings, show_value

MOST_EXPANSIONS = 100_000


def check_settings(settings: Settings, task: Task) -> None:
    lengths = {"--f-num": len(settings.f_num), "--f-size": len(settings.f_size), "--f-stride": len(settings.f_stride)}
    if len(settings.f_pad) > 1:
        lengths["--f-pad"] = len(settings.f_pad)
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{flag} has {length}" for flag, length in lengths.items())
        raise InputError(f"each convolution needs one value in each list, but {counts}")
    if settings.model == "MAP" and not (settings.alg == "VPN" and settings.centred and not settings.normalize):
        raise InputError("--model: MAP is for -a VPN on Collect, centred and without --normalize")
    if settings.centred and (not is_collect(settings) or settings.wrapper):
        raise InputError("--centred: only Collect's own grid, without a --wrapper, can be centred")
    if task.has_image and settings.model in ("CNN", "LSTM"):
        convolutions(settings, *(centred_shape(task.image_shape[1]) if settings.centred else task.image_shape)[1:])
    if not task.has_image and settings.model == "CNN":
        raise InputError(f"--model: CNN needs an image, and {settings.env_id} has none. Use MLP or LSTM.")
    if settings.remotes and len(settings.remotes) != settings.num_workers:
        raise InputError(
            f"--remotes: {settings.num_workers} workers need as many addresses, not {len(settings.remotes)}"
        )
    if settings.lr_schedule in ("linear", "cosine") and not (settings.max_step or settings.max_time):
        raise InputError(f"--lr-schedule: {settings.lr_schedule} needs --max-step or --max-time")

    kind = "Discrete" if task.is_discrete else "Box"
    if kind not in entry(settings.alg).actions:
        able = " or ".join(name for name, algorithm in ALGORITHMS.items() if kind in algorithm.actions)
        raise InputError(f"--alg: {settings.alg} cannot handle the {kind} actions of {settings.env_id}. Use {able}.")
    if entry(settings.alg).plans:
        check_tree("--branch", settings.branch, task.action_size)
        check_tree("--eval-branch", settings.eval_branch or settings.branch, task.action_size)
    _check_memory(settings, task)


def check_tree(flag: str, branch: tuple[int, ...], options: int) -> None:
    expansions, states = 0, 1
    for kept in branch:
        expansions += states * options
        states *= min(kept, options)
    if expansions > MOST_EXPANSIONS:
        raise InputError(
            f"{flag}: {show_value(branch)} expands {expansions:,} nodes for every decision. "
            f"The limit is {MOST_EXPANSIONS:,}."
        )


def _check_memory(settings: Settings, task: Task) -> None:
    """A lower bound: the observations alone."""
    steps = {"--num-envs and --t-max": 4 * settings.num_workers * settings.num_envs * settings.t_max}
    if entry(settings.alg).plans:
        steps["--buf"] = settings.buf
    for flags, count in steps.items():
        needed, total = count * observation_bytes(task), psutil.virtual_memory().total
        if needed > total:
            raise InputError(
                f"{flags}: that needs over {needed / 1e9:,.0f} GB, and this machine has {total / 1e9:,.0f}"
            )
