"""Any observation as one image and one vector."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import getitem
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from worker.common.errors import InputError
from worker.envs.task import Part, Task
from worker.settings import Settings

MASK = "action_mask"
_MOST_FEATURES = 10_000_000
_MOST_CHANNELS_LAST = 4

Convert = Callable[[Any], Any]


class Observer:
    """Converts batched observations, with `xp` as NumPy or, for an exported policy, as torch.

    Boxes of three or four dimensions, or of two if they hold bytes, stack into the image if equal in size.
    All else is flattened into the vector, with discrete values one-hot.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        xp: ModuleType = np,
        settings: Settings | None = None,
        agents: int = 1,
        time_limit: int = 0,
    ) -> None:
        """The `settings` say whether there is an action mask, and whether the algorithm makes only one choice."""
        self.observation_space = observation_space
        self.mask_source = settings.action_mask if settings else "none"
        images: list[tuple[spaces.Box, Convert]] = []
        vectors: list[tuple[gym.Space, Convert]] = []
        channels, numbers, size, parts = 0, 0, None, []
        for leaf, keys in _leaves(observation_space, ()):
            pick = partial(reduce, getitem, keys)
            if isinstance(leaf, spaces.Box) and (shape := _image_shape(leaf)) and size in (None, shape[1:]):
                parts.append(Part(keys, True, channels, channels := channels + shape[0], shape))
                size = shape[1:]
                images.append((leaf, pick))
            else:
                shape = leaf.shape if isinstance(leaf, spaces.Box) else (spaces.flatdim(leaf),)
                parts.append(Part(keys, False, numbers, numbers := numbers + spaces.flatdim(leaf), shape))
                vectors.append((leaf, pick))
        if not 0 < sum(spaces.flatdim(leaf) for leaf, _ in images + vectors) <= _MOST_FEATURES:
            raise InputError(f"an observation must hold 1 to {_MOST_FEATURES:,} numbers: {observation_space}")

        # Bytes stay bytes, which saves memory, as long as one scale fits the whole stack.
        peaks = {_peak(leaf) for leaf, _ in images}
        as_bytes = len(peaks) <= 1 and all(leaf.dtype == np.uint8 for leaf, _ in images)
        self._xp = xp
        self._images = [_then(pick, _image_converter(leaf, as_bytes, xp)) for leaf, pick in images]
        self._vectors = [_then(pick, _vector_converter(leaf, xp)) for leaf, pick in vectors]
        self.task = Task(
            image_shape=(channels, *(size or (0, 0))),
            image_scale=1 / max(peaks, default=1.0) if as_bytes else 1.0,
            image_bytes=1 if as_bytes else 4,
            vector_size=numbers,
            joins_choices=bool(settings and settings.joins_choices),
            parts=tuple(parts),
            observation_space=observation_space,
            action_space=action_space,
            is_masked=self.mask_source != "none",
            agents=agents,
            time_limit=time_limit,
            is_tabular=isinstance(observation_space, spaces.Discrete),
        )
        is_floats = isinstance(observation_space, spaces.Box) and observation_space.dtype.kind == "f"
        self._is_plain_vector = xp is np and is_floats and parts[0].shape == (numbers,) and not self.task.is_masked
        if not self.task.actions.choices and self.task.is_masked:
            raise InputError(f"--action-mask: the actions {action_space} have no options to mask")
        if self.mask_source == "observation" and not has_mask_entry(observation_space):
            raise InputError(f"--action-mask: the observation is not a Dict with the entry {MASK!r}")

    def __call__(self, observation: Any, count: int, masks: Any = None) -> tuple[Any, Any]:
        """Copies of the images [N, C, H, W], as bytes or floats, and of the vectors [N, D].

        With action masks, given here unless they are observed, each vector ends in what `Task.legal` reads.
        """
        if self._is_plain_vector:  # The usual case, at every step.
            return np.empty((count, 0, 0, 0), np.uint8), np.array(observation, np.float32, order="C")
        xp = self._xp
        images = [convert(observation) for convert in self._images] or [xp.zeros((count, 0, 0, 0), dtype=xp.uint8)]
        vectors = [convert(observation) for convert in self._vectors] or [xp.zeros((count, 0))]
        if self.task.is_masked:
            masks = observation[MASK] if self.mask_source == "observation" else masks
            legal = self.task.actions.legal_options(self.task.actions.flat_mask(masks, (count,), xp), xp)
            # Where an episode is over, nothing need be legal.
            vectors.append(legal | ~legal.any(1)[:, None])
        return xp.concatenate(images, 1), xp.concatenate([xp.asarray(part, dtype=xp.float32) for part in vectors], 1)


def has_mask_entry(space: gym.Space) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def _leaves(space: gym.Space, keys: tuple[Any, ...]) -> Iterator[tuple[gym.Space, tuple[Any, ...]]]:
    """Each simple space inside `space`, with the keys that lead to its part of an observation."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*keys, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield space, keys
    else:
        raise InputError(f"observations of the kind {type(space).__name__} need a --wrapper that makes arrays")


def _then(first: Convert, second: Convert) -> Convert:
    return lambda observation: second(first(observation))


def _is_channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    return last < first == middle or last <= _MOST_CHANNELS_LAST < first


def _image_shape(space: spaces.Box) -> tuple[int, ...] | None:
    """A fourth axis is a stack of frames, which joins the channels."""
    if len(space.shape) not in ((2, 3, 4) if space.dtype == np.uint8 else (3, 4)):
        return None
    height, width = space.shape[-3:-1] if _is_channels_last(space.shape) else space.shape[-2:]
    return spaces.flatdim(space) // (height * width), height, width


def _peak(image: spaces.Box) -> float:
    return max(1.0, float(image.high.max())) if image.dtype == np.uint8 else 1.0


def _image_converter(space: spaces.Box, as_bytes: bool, xp: ModuleType) -> Convert:
    peak = _peak(space)

    def convert(values: Any) -> Any:
        image = xp.asarray(values, dtype=xp.uint8) if as_bytes else xp.asarray(values, dtype=xp.float32) / peak
        image = xp.moveaxis(image, -1, -3) if _is_channels_last(space.shape) else image
        return image.reshape(len(image), -1, *image.shape[-2:])

    return convert


def _vector_converter(space: gym.Space, xp: ModuleType) -> Convert:
    def flat(values: Any) -> Any:
        return values.reshape(len(values), -1)

    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        column = np.repeat(np.arange(len(sizes)), sizes)
        value = np.concatenate([np.arange(size) for size in sizes]) + np.ravel(space.start)[column]
        column, value = xp.asarray(column), xp.asarray(value)
        return lambda values: flat(values)[:, column] == value
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        peak = xp.asarray(space.high.ravel().clip(1))
        return lambda values: flat(values) / peak
    return flat
