"""Refusing a run that cannot fit into this machine's memory. Every figure is a lower bound."""

import contextlib
import itertools
import math

from launch.backends.modes import backend_for
from launch.backends.placement import HOME, shares
from launch.backends.plan import is_worker
from worker.algorithms.catalogue import built_in_options, spec_of
from worker.common.errors import InputError
from worker.common.machine import address_space_limit, memory_limit
from worker.envs.task import Task
from worker.nets.geometry import convolutions_for
from worker.settings import Settings

_BYTES_OF_A_PROCESS = 150_000_000
_ADDRESSES_OF_TORCH = 850_000_000
"""What a worker maps with the smallest build of torch."""
_COPIES_IN_A_WORKER = 2
"""Of the weights: themselves and their gradient."""
_COPIES_ELSEWHERE = 6
"""The servers', the optimiser's two, the chief's, a snapshot and the tester's."""
_COPIES_OF_A_ROLLOUT = 4
_ROOM_FOR_HEADS = 20
"""No built-in algorithm has more weights than this many times those of its encoder and one head."""
_WEIGHTS_OF_DEFAULT_LAYERS = 20_000
_ALL_STEPS = 10**15


def check_memory(settings: Settings, task: Task) -> None:
    _check_one_process(settings, task)  # A job inherits the limit.
    backend = backend_for(settings)
    if backend.is_scheduler and not backend.allocation():
        return
    names, limit = shares(settings, backend.hosts(is_dry_run=True))[HOME], memory_limit()
    here = settings.changed(num_workers=sum(map(is_worker, names)))
    # A buffer is allocated whole, though the run may be too short to fill it.
    _check(replay_needs(here, task, _ALL_STEPS), limit)
    _check(_needs(here, task, len(names), 0), limit)
    if ":" not in settings.model + settings.alg:
        with contextlib.suppress(InputError):
            return _check(_needs(here, task, len(names), _ROOM_FOR_HEADS * _rough_weights(settings, task)), limit)
    from launch.runs.network_checks import count_weights  # Imports torch, which takes seconds.

    _check(_needs(here, task, len(names), count_weights(settings, task)), limit)


def check_room_for(workers: int) -> None:
    _check({"--num-workers": workers * _BYTES_OF_A_PROCESS}, memory_limit())


def replay_needs(settings: Settings, task: Task, steps: int | None = None) -> dict[str, int]:
    """The bytes of each buffer after so many steps, or else at the run's end, by the flags that size it."""
    steps = steps or settings.max_step or _ALL_STEPS
    return built_in_options(settings).replay_bytes(settings, task, steps)


def _needs(settings: Settings, task: Task, processes: int, weights: int) -> dict[str, int]:
    algorithm, workers = spec_of(settings), settings.num_workers
    copies = _COPIES_IN_A_WORKER * workers + _COPIES_ELSEWHERE
    needs = {
        "--num-workers": (processes - 1) * _BYTES_OF_A_PROCESS,  # The monitor does without torch.
        f"the network, of {weights:,} weights": 4 * weights * copies,
        **replay_needs(settings, task),
    }
    if algorithm.keeps_rollouts:
        steps = workers * settings.num_envs * settings.t_max
        needs["--num-envs and --t-max"] = _COPIES_OF_A_ROLLOUT * steps * task.observation_bytes
    return needs | built_in_options(settings).working_bytes(settings, task, weights)


def _check_one_process(settings: Settings, task: Task) -> None:
    """Against `ulimit -v`, with a worker's share of the buffers and rollouts."""
    needs = _needs(settings, task, 1, 0) | replay_needs(settings, task, _ALL_STEPS)
    needs = {flags: size // settings.num_workers for flags, size in needs.items()} | {"torch": _ADDRESSES_OF_TORCH}
    if (total := sum(needs.values())) > (limit := address_space_limit()):
        raise InputError(
            f"{max(needs, key=needs.__getitem__)}: a process needs over {total / 1e9:,.1f} GB of address space, "
            f"and ulimit -v allows {limit / 1e9:,.1f} GB"
        )


def _check(needs: dict[str, int], limit: int) -> None:
    if (total := sum(needs.values())) > limit:
        raise InputError(
            f"{max(needs, key=needs.__getitem__)}: that needs over {total / 1e9:,.1f} GB of memory, "
            f"and there are {limit / 1e9:,.1f} GB"
        )


def _rough_weights(settings: Settings, task: Task) -> int:
    """Of the encoder and one head, without torch."""
    weights, channels, features = _WEIGHTS_OF_DEFAULT_LAYERS, task.image_shape[0], math.prod(task.image_shape)
    for layer in convolutions_for(settings, task):
        weights += channels * layer.filters * layer.kernel**2
        channels, features = layer.filters, layer.filters * layer.area
    memory = [settings.lstm_dim] * 2 if settings.has_lstm else []
    widths = [features + task.vector_size, *settings.h_dim, *memory, settings.dim, settings.dim + task.action_size]
    weights += built_in_options(settings).weights_of_core(task, channels, max(channels, *settings.h_dim[-1:], 0))
    return weights + sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
