"""Any action space as some choices and some numbers, which is all that networks know of it."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from worker.common.errors import InputError

MOST_FLAT_CHOICES = 1024
_MOST_OUTPUTS = 1_000_000
_NO_LIMIT_EITHER_WAY, _NO_LIMIT = 1e9, 1e18


class ActionLayout:
    """A network's action is a row of the choices, each counted from 0, and then the numbers. A bounded one is −1 to 1.

    If there is only one choice, or the choices are `flattened` into one, the action is that index alone.
    """

    def __init__(self, space: gym.Space, flattens: bool = False) -> None:
        """If it `flattens`, it does so where the space is a small product of choices."""
        self.space = space
        leaves = list(_leaves(space))
        if not 0 < sum(map(spaces.flatdim, leaves)) <= _MOST_OUTPUTS:
            raise InputError(f"an action must hold 1 to {_MOST_OUTPUTS:,} options and numbers: {space}")
        self.sizes = tuple(size for leaf in leaves for size in _sizes(leaf))
        """The options of each of the space's own choices."""
        self.first_options = np.cumsum(self.sizes, dtype=int) - np.array(self.sizes, int)
        boxes = [leaf for leaf in leaves if isinstance(leaf, spaces.Box)]
        self._low = np.concatenate([np.zeros(0), *(box.low.ravel() for box in boxes)])
        self._high = np.concatenate([np.zeros(0), *(box.high.ravel() for box in boxes)])
        self.bounded = np.concatenate([np.zeros(0, bool), *(_has_limits(box).ravel() for box in boxes)])
        """For each number, whether it has two bounds that are real limits."""
        self.nearest_to_zero = np.where(self.bounded, 0, np.clip(0, self._low, self._high))
        """Where a policy's numbers start. One that started outside its one bound would never see an action matter."""
        self.numbers = len(self.bounded)
        is_small = not self.numbers and math.prod(self.sizes) <= MOST_FLAT_CHOICES
        self.flattened = flattens and is_small and len(self.sizes) > 1
        self.choices = (math.prod(self.sizes),) if self.flattened else self.sizes
        """The options of each choice that the network makes."""
        self.is_single_choice = len(self.choices) == 1 and not self.numbers
        low, high = np.where(self.bounded, self._low, -1), np.where(self.bounded, self._high, 1)
        self.centres, self.half_ranges = (high + low) / 2, (high - low) / 2
        """The environment gets centre + half range · number."""
        self._is_plain_box = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"

    @cached_property
    def padded_options(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each choice's options are among all options, [choices, most options], and which of those are real."""
        sizes, options = np.array(self.choices)[:, None], np.arange(max(self.choices))
        return sizes.cumsum(0) - sizes + options % sizes, options < sizes

    def decode(self, actions: Any, xp: ModuleType = np) -> Any:
        """A batch of the network's actions, as a batch of the space."""
        if isinstance(self.space, spaces.Discrete):
            return xp.asarray(actions + int(self.space.start), dtype=getattr(xp, self.space.dtype.name))
        if xp is np and self._is_plain_box:  # The usual continuous case, at every step.
            numbers = np.minimum(np.maximum(self.centres + actions * self.half_ranges, self._low), self._high)
            return numbers.astype(self.space.dtype)
        rows = xp.asarray(self._combinations)[actions] if self.flattened else actions.reshape(len(actions), -1)
        left = {"choices": xp.asarray(rows[:, : len(self.sizes)], dtype=xp.int64)} if self.sizes else {}
        if self.numbers:
            numbers = xp.asarray(self.centres) + rows[:, len(self.sizes) :] * xp.asarray(self.half_ranges)
            left["numbers"] = numbers.clip(xp.asarray(self._low), xp.asarray(self._high))

        def take(space: Any) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: take(part) for key, part in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(map(take, space))
            kind, size = "numbers" if isinstance(space, spaces.Box) else "choices", math.prod(space.shape)
            values, left[kind] = left[kind][:, :size].reshape(-1, *space.shape), left[kind][:, size:]
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                values = values + xp.asarray(np.array(space.start, np.int64))
            elif kind == "numbers" and space.dtype.kind != "f":
                values = values.round()
            return xp.asarray(values, dtype=getattr(xp, space.dtype.name))

        return take(self.space)

    def encode(self, actions: Any) -> np.ndarray:
        """The inverse of `decode`. Numbers beyond their bounds count as at them."""
        choices, numbers = [], []
        for leaf, values in _with_values(self.space, actions):
            rows = np.reshape(values, (len(values), -1))
            if isinstance(leaf, spaces.Box):
                numbers.append(rows)
            else:
                choices.append(rows.astype(np.int64) - np.ravel(getattr(leaf, "start", 0)).astype(np.int64))
        if self.is_single_choice:
            return np.ravel_multi_index(tuple(np.hstack(choices).T), self.sizes)
        if numbers:
            distances = np.hstack(numbers).clip(self._low, self._high) - self.centres
            choices.append(distances / np.where(self.half_ranges > 0, self.half_ranges, 1))
        return np.hstack(choices).astype(np.float32 if numbers else np.int64)

    def legal_options(self, masks: Any, xp: ModuleType = np) -> Any:
        """From a batch of masks over the space's own options, to masks over the network's."""
        if not self.flattened:
            return masks
        return masks[:, xp.asarray(self._combinations + self.first_options)].all(2)

    def flat_mask(self, mask: Any, batch: tuple[int, ...] = (), xp: ModuleType = np) -> Any:
        """One flag for each option of each choice in turn. It may also come nested, as `space.sample` takes it."""

        def parts(space: gym.Space, value: Any) -> Iterator[Any]:
            if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
                yield from (each for key, part in space.items() for each in parts(part, value.get(key)))
            elif isinstance(value, tuple | list) and not all(map(np.isscalar, value)):
                inner = space.spaces if isinstance(space, spaces.Tuple) else [space] * len(value)
                yield from (each for part, own in zip(inner, value, strict=True) for each in parts(part, own))
            elif value is not None:
                yield xp.asarray(value).reshape(*batch, -1) != 0

        flat = xp.concatenate(list(parts(self.space, mask)), -1)
        if flat.shape[-1] != sum(self.sizes):
            raise ValueError(f"it has {flat.shape[-1]} flags, and {self.space} has {sum(self.sizes)} options")
        return flat

    def random(self, count: int, rng: np.random.Generator, legal: np.ndarray | None = None) -> np.ndarray:
        """Uniform among the `legal` options, [count, options]."""
        if not self.choices:
            return rng.uniform(-1, 1, (count, self.numbers))
        if self.is_single_choice and legal is None:
            return rng.integers(self.choices[0], size=count)
        index, is_real = self.padded_options
        allowed = is_real if legal is None else is_real & legal[:, index]
        chosen = (rng.random((count, *index.shape)) + allowed).argmax(2)
        return chosen[:, 0] if self.is_single_choice else np.hstack([chosen, rng.uniform(-1, 1, (count, self.numbers))])

    @cached_property
    def _combinations(self) -> np.ndarray:
        return np.indices(self.sizes).reshape(len(self.sizes), -1).T.copy()


def _leaves(space: gym.Space) -> Iterator[gym.Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(part)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box):
        yield space
    else:
        raise InputError(
            f"no algorithm handles actions of the kind {type(space).__name__}, only Discrete, MultiDiscrete, "
            "MultiBinary, Box, and Tuples and Dicts of them"
        )


def _with_values(space: gym.Space, values: Any) -> Iterator[tuple[gym.Space, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _with_values(part, values[key])
    else:
        yield space, values


def _has_limits(box: spaces.Box) -> np.ndarray:
    """People write "no limit" as an infinity, as a type's largest number, or as some huge number on both sides."""
    low, high = box.low.astype(float), box.high.astype(float)
    largest = float(np.finfo(np.float16).max) if box.dtype == np.float16 else np.iinfo(np.int32).max
    is_placeholder = np.isclose(high, largest, rtol=1e-7)
    is_huge = (np.maximum(-low, high) >= _NO_LIMIT) | (np.minimum(-low, high) >= _NO_LIMIT_EITHER_WAY)
    return box.bounded_below & box.bounded_above & ~is_placeholder & ~is_huge


def _sizes(leaf: gym.Space) -> list[int]:
    if isinstance(leaf, spaces.MultiBinary):
        return [2] * math.prod(leaf.shape)
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.nvec.ravel().tolist()
    return [int(leaf.n)] if isinstance(leaf, spaces.Discrete) else []
