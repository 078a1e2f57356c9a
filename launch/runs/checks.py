"""Refusing settings that cannot work together, before anything starts."""

import math
from collections.abc import Iterable

import psutil

from launch.views.terminal import err
from worker.config.catalogue import ALGORITHMS, PARTICULAR_FLAGS, Actions, entry
from worker.envs.defaults import observation_bytes
from worker.envs.games.rules import load_game
from worker.envs.make import is_collect, is_game, is_mtsp
from worker.envs.task import Task
from worker.common.errors import InputError
from worker.config.flags import long_flag
from worker.nets.geometry import centred_shape, convolutions
from worker.config.settings import Settings, show_value

MOST_EXPANSIONS = 100_000
_BYTES_OF_AN_OUTCOME, _BYTES_OF_AN_EDGE = 9, 17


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

    _check_algorithm(settings, task)
    if entry(settings.alg).plans:
        check_tree("--branch", settings.branch, task.action_size)
        check_tree("--eval-branch", settings.eval_branch or settings.branch, task.action_size)
    if not settings.hosts and settings.mode != "slurm":  # Other hosts' memory is unknown here.
        _check_memory(settings, task)


def warn_of_ignored_flags(settings: Settings, given: Iterable[str]) -> None:
    if settings.alg in ALGORITHMS:
        for name in sorted((set(given) & PARTICULAR_FLAGS) - entry(settings.alg).flags):
            err.print(f"Warning: {settings.alg} ignores {long_flag(name)}.", style="yellow")


def _actions(settings: Settings, task: Task) -> Actions:
    if is_game(settings) or is_mtsp(settings):
        return Actions.MOVES if is_game(settings) else Actions.ROUTES
    return Actions.DISCRETE if task.is_discrete else Actions.BOX if task.bounded.all() else Actions.UNBOUNDED


def _check_algorithm(settings: Settings, task: Task) -> None:
    algorithm, actions = entry(settings.alg), _actions(settings, task)
    if actions not in algorithm.actions:
        able = " or ".join(name for name, other in ALGORITHMS.items() if actions in other.actions)
        raise InputError(f"--alg: {settings.alg} cannot handle the {actions} of {settings.env_id}. Use {able}.")
    if settings.model == "LSTM" and not algorithm.recurrent:
        raise InputError(f"--model: {settings.alg} learns from single steps, so it cannot train an LSTM")
    if (settings.model == "ATTENTION") != (actions == Actions.ROUTES):
        raise InputError("--model: ATTENTION is for mtsp, which takes no other")
    if actions in (Actions.ROUTES, Actions.MOVES):
        for name in ("normalize", "wrapper", "eps_eval", "max_episode_length"):
            if getattr(settings, name):
                raise InputError(f"{long_flag(name)} cannot be used with {settings.env_id}")
    if settings.evaluator and actions != Actions.MOVES:
        raise InputError(f"--evaluator: {settings.alg} has no search whose positions it could judge")
    if "pop_episodes" in algorithm.flags and settings.num_envs % settings.pop_episodes:
        raise InputError(f"--num-envs: {settings.num_envs} is no multiple of --pop-episodes {settings.pop_episodes}")
    if "noise" in algorithm.flags and settings.pop_size % 2:
        raise InputError(f"--pop-size: {settings.alg} tries noise in mirrored pairs, so it needs an even number")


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


def replay_needs(settings: Settings, task: Task) -> dict[str, int]:
    """The bytes of each replay memory when it is full, by the flag that sizes it."""
    reads, workers, observation = entry(settings.alg).flags, settings.num_workers, observation_bytes(task)
    needs = {}
    if "buf" in reads:
        needs["--buf"] = settings.buf * observation
    if "learning_starts" in reads:
        # A step is stored with the observation that it led to, which in a segment is mostly the next step's own.
        copies = 1 + 1 / settings.t_max if task.is_discrete else 2
        step = int(copies * observation) + 4 * task.action_size + _BYTES_OF_AN_OUTCOME
        needs["--buffer-size, which is per worker"] = workers * settings.buffer_size * step
    if "simulations" in reads:
        game = load_game(settings.env_id)
        # The chief holds the pool, and two copies while it saves.
        needs["--buffer-size"] = 3 * settings.buffer_size * (2 * math.prod(game.shape) + 3 * game.moves)
    return needs


def _check_memory(settings: Settings, task: Task) -> None:
    """Lower bounds, on what grows with the flags."""
    reads, workers = entry(settings.alg).flags, settings.num_workers
    needs = {}
    if "t_max" in reads or settings.alg not in ALGORITHMS:
        needs["--num-envs and --t-max"] = 4 * workers * settings.num_envs * settings.t_max * observation_bytes(task)
    needs |= replay_needs(settings, task)
    if "simulations" in reads:
        nodes = max(workers * settings.num_envs * settings.simulations, settings.eval_simulations or 0)
        needs["--num-envs and --simulations"] = nodes * load_game(settings.env_id).moves * _BYTES_OF_AN_EDGE
    total = psutil.virtual_memory().total
    for flags, needed in needs.items():
        if needed > total:
            raise InputError(
                f"{flags}: that needs over {needed / 1e9:,.0f} GB, and this machine has {total / 1e9:,.0f}"
            )
