"""What the networks see of an environment: any observation as one image and one vector."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from worker.common.errors import InputError

_MOST_FEATURES = 10_000_000
_MOST_CHANNELS_LAST = 4
_LARGE_IMAGE = 36

Convert = Callable[[Any], Any]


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
    def has_large_image(self) -> bool:
        """Pixels of a screen or a camera, as opposed to the cells of a grid."""
        return min(self.image_shape[1:]) >= _LARGE_IMAGE

    @property
    def observation_bytes(self) -> int:
        return math.prod(self.image_shape) * self.image_bytes + 4 * self.vector_size

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete)

    @property
    def action_size(self) -> int:
        """The number of discrete actions, or of numbers in a continuous one."""
        return spaces.flatdim(self.action_space)

    @property
    def bounded(self) -> np.ndarray:
        """Which numbers of a continuous action have both bounds."""
        assert isinstance(self.action_space, spaces.Box)
        return self.action_space.bounded_below & self.action_space.bounded_above

    def random_actions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.is_discrete:
            return rng.integers(self.action_size, size=count)
        return rng.uniform(-1, 1, (count, self.action_size))

    def env_actions(self, actions: Any, xp: ModuleType = np) -> Any:
        """Networks count discrete actions from 0, and see each bounded range as −1 to 1."""
        space = self.action_space
        dtype = getattr(xp, space.dtype.name)
        if isinstance(space, spaces.Discrete):
            return xp.asarray(actions + int(space.start), dtype=dtype)
        centre, half_range, low, high = map(xp.asarray, self._action_ranges)
        scaled = centre + actions.reshape(-1, *space.shape) * half_range
        if space.dtype.kind != "f":
            scaled = scaled.round()
        return xp.asarray(scaled.clip(low, high), dtype=dtype)

    @cached_property
    def _action_ranges(self) -> tuple[np.ndarray, ...]:
        space = self.action_space
        assert isinstance(space, spaces.Box)
        low, high = np.where(self.bounded, space.low, -1), np.where(self.bounded, space.high, 1)
        return (high + low) / 2, (high - low) / 2, space.low, space.high


class Observer:
    """Converts batched observations, with `xp` as NumPy or, for an exported policy, as torch.

    Boxes of three or four dimensions, or of two if they hold bytes, stack into the image if equal in size.
    All else is flattened into the vector, with discrete values one-hot.
    """

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, xp: ModuleType = np) -> None:
        if not isinstance(action_space, spaces.Discrete | spaces.Box):
            raise InputError(f"no algorithm handles the action space {action_space}, only Discrete and Box")
        images: list[tuple[spaces.Box, Convert]] = []
        vectors: list[tuple[gym.Space, Convert]] = []
        channels, size = 0, None
        for leaf, pick in _leaves(observation_space, lambda observation: observation):
            if isinstance(leaf, spaces.Box) and (shape := _image_shape(leaf)) and size in (None, shape[1:]):
                channels, size = channels + shape[0], shape[1:]
                images.append((leaf, pick))
            else:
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
            vector_size=sum(spaces.flatdim(leaf) for leaf, _ in vectors),
            action_space=action_space,
        )

    def __call__(self, observation: Any, count: int) -> tuple[Any, Any]:
        """Copies of the images [N, C, H, W], as bytes or floats, and of the vectors [N, D]."""
        xp = self._xp
        images = [convert(observation) for convert in self._images] or [xp.zeros((count, 0, 0, 0), dtype=xp.uint8)]
        vectors = [convert(observation) for convert in self._vectors] or [xp.zeros((count, 0))]
        return xp.concatenate(images, 1), xp.concatenate([xp.asarray(part, dtype=xp.float32) for part in vectors], 1)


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
