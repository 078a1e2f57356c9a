"""What the networks see of an environment: any observation as one image and one vector."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from worker.errors import InputError

_MOST_FEATURES = 10_000_000
_MOST_CHANNELS_LAST = 4

Convert = Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Task:
    """The shapes of an environment, as networks need them."""

    image_shape: tuple[int, ...]
    """(channels, height, width), all zero if there is no image."""
    image_scale: float
    """Brings the image's values to about 0 to 1."""
    image_bytes: int
    """Per value."""
    vector_size: int
    action_space: spaces.Discrete | spaces.Box

    @property
    def has_image(self) -> bool:
        return self.image_shape[0] > 0

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete)

    @property
    def action_size(self) -> int:
        """The number of discrete actions, or of numbers in a continuous one."""
        return spaces.flatdim(self.action_space)

    def random_actions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.is_discrete:
            return rng.integers(self.action_size, size=count)
        return rng.uniform(-1, 1, (count, self.action_size))

    def env_actions(self, actions: np.ndarray) -> np.ndarray:
        """Networks count discrete actions from 0, and see each bounded range as −1 to 1."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return actions + space.start
        bounded = np.isfinite(space.low) & np.isfinite(space.high)
        low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
        scaled = low + (actions.reshape(-1, *space.shape) + 1) * (high - low) / 2
        return scaled.clip(space.low, space.high).astype(space.dtype)


class Observer:
    """Converts batched observations.

    Three-dimensional Boxes of one size, and two-dimensional ones of bytes, stack into the image.
    All else is flattened into the vector, with discrete values one-hot.
    """

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        if not isinstance(action_space, spaces.Discrete | spaces.Box):
            raise InputError(f"no algorithm handles the action space {action_space}, only Discrete and Box")
        self._images: list[Convert] = []
        self._vectors: list[Convert] = []
        channels, size, peak, image_bytes, vector_size = 0, None, 1.0, 1, 0
        for leaf, pick in _leaves(observation_space, lambda observation: observation):
            shape = _image_shape(leaf)
            if shape and size in (None, shape[1:]):
                assert isinstance(leaf, spaces.Box)
                if leaf.dtype == np.uint8:
                    peak = max(peak, float(leaf.high.max()))
                else:
                    image_bytes = 4
                channels, size = channels + shape[0], shape[1:]
                self._images.append(_image_converter(leaf, pick))
            else:
                vector_size += spaces.flatdim(leaf)
                self._vectors.append(_vector_converter(leaf, pick))
        self.task = Task((channels, *(size or (0, 0))), 1 / peak, image_bytes, vector_size, action_space)
        if not 0 < np.prod(self.task.image_shape) + vector_size <= _MOST_FEATURES:
            raise InputError(f"an observation must hold 1 to {_MOST_FEATURES:,} numbers: {observation_space}")

    def __call__(self, observation: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Copies of the images [N, C, H, W], as bytes if they came so, and of the vectors [N, D]."""
        images = [convert(observation) for convert in self._images] or [np.empty((count, 0, 0, 0), np.uint8)]
        vectors = [convert(observation) for convert in self._vectors] or [np.empty((count, 0), np.float32)]
        return np.concatenate(images, 1), np.concatenate(vectors, 1, dtype=np.float32)


def _leaves(space: gym.Space, pick: Convert) -> Iterator[tuple[gym.Space, Convert]]:
    """Each simple space inside `space`, with the function that picks its part from an observation."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, _then(pick, itemgetter(key)))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield space, pick
    else:
        raise InputError(f"observations of the kind {type(space).__name__} need a --wrapper that makes arrays")


def _then(first: Convert, second: Convert) -> Convert:
    return lambda observation: second(first(observation))


def _is_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and (shape[2] < shape[0] == shape[1] or shape[2] <= _MOST_CHANNELS_LAST < shape[0])


def _image_shape(space: gym.Space) -> tuple[int, ...] | None:
    if not isinstance(space, spaces.Box):
        return None
    if len(space.shape) == 3:
        return (space.shape[2], *space.shape[:2]) if _is_channels_last(space.shape) else space.shape
    return (1, *space.shape) if len(space.shape) == 2 and space.dtype == np.uint8 else None


def _image_converter(space: spaces.Box, pick: Convert) -> Convert:
    dtype = np.uint8 if space.dtype == np.uint8 else np.float32

    def convert(observation: Any) -> np.ndarray:
        image = pick(observation).astype(dtype, copy=False)
        if _is_channels_last(space.shape):
            return image.transpose(0, 3, 1, 2)
        return image if image.ndim == 4 else image[:, None]

    return convert


def _vector_converter(space: gym.Space, pick: Convert) -> Convert:
    def flat(observation: Any) -> np.ndarray:
        values = pick(observation)
        return values.reshape(len(values), -1)

    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        column = np.repeat(np.arange(len(sizes)), sizes)
        value = np.concatenate([np.arange(size) for size in sizes]) + np.ravel(space.start)[column]
        return lambda observation: flat(observation)[:, column] == value
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return lambda observation: flat(observation) / space.high.ravel().clip(1)
    return flat
