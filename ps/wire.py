"""Messages as a typed header and raw frames. Reading one runs no code but the constructors listed here.

The header is MessagePack. What that has no type for is a list that begins with a tag, such as [tuple, 1, 2].
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgpack
import numpy as np
import torch

LARGEST_FRAME = 2**26
"""In bytes, also of the header. A larger tensor takes several frames."""
LARGEST_MESSAGE = 2**34
_LARGEST_INLINE, _MOST_INLINE = 2**10, 2**14
"""So many tensors of so many bytes lie in the header, since a frame costs more than copying them."""

Frame = bytes | memoryview
T = TypeVar("T", bound=type)


class BadMessage(ValueError):
    pass


class _Builder(NamedTuple):
    build: Callable[..., Any]


_builders = {b"tuple": _Builder(lambda *items: items)}
_TUPLE, _ARRAY, _TENSOR = (msgpack.ExtType(0, name) for name in (b"tuple", b"array", b"tensor"))
_to_list: dict[type, Callable[[Any], list[Any]]] = {tuple: lambda items: [_TUPLE, *items]}


def sendable(kind: T) -> T:
    """Lets a dataclass, a named tuple or an exception travel, between processes that have imported it."""
    tag = msgpack.ExtType(0, f"{kind.__module__}.{kind.__qualname__}".encode())
    _builders[tag.data] = _Builder(kind)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        _to_list[kind] = lambda value: [tag, *[getattr(value, name) for name in names]]
    else:
        _to_list[kind] = lambda value: [tag, *(value.args if isinstance(value, Exception) else value)]
    return kind


sendable(RuntimeError)


def encode(message: Any) -> list[Frame]:
    """The frames after the first are views of the message's tensors."""
    frames: list[Frame] = []
    describe = partial(_describe, frames, iter(range(_MOST_INLINE, 0, -1)))
    header = msgpack.packb(message, default=describe, strict_types=True)
    if len(header) > LARGEST_FRAME or sum(map(len, frames)) > LARGEST_MESSAGE:
        raise BadMessage(
            f"a message may hold {LARGEST_MESSAGE // 2**30} GiB of tensors and {LARGEST_FRAME // 2**20} MiB of all else"
        )
    return [header, *frames]


def decode(frames: Sequence[Frame]) -> Any:
    rest = iter(frames[1:])
    of_frames = {b"array": _Builder(partial(_array, rest)), b"tensor": _Builder(partial(_tensor, rest))}
    try:
        message = msgpack.unpackb(
            frames[0],
            ext_hook=lambda _, name: _builders.get(name) or of_frames[name],
            list_hook=lambda items: items[0].build(*items[1:]) if items and type(items[0]) is _Builder else items,
            strict_map_key=False,
        )
    except (ValueError, TypeError, LookupError, OverflowError, msgpack.UnpackException) as error:
        raise BadMessage(f"the message cannot be read: {error!r:.200}") from None
    if next(rest, None) is not None:
        raise BadMessage("the message has more frames than its header names")
    return message


def _describe(frames: list[Frame], room_in_header: Iterator[int], value: Any) -> Any:
    if to_list := _to_list.get(type(value)):
        return to_list(value)
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, torch.Tensor | np.ndarray):
        raise BadMessage(f"a {type(value).__qualname__} cannot be sent, as its class is not marked @sendable")
    tag, array = (_ARRAY, value) if isinstance(value, np.ndarray) else (_TENSOR, value.detach().numpy())
    data = array.ravel().view(np.uint8).data
    if len(data) <= _LARGEST_INLINE and next(room_in_header, 0):
        return [tag, array.dtype.str, list(array.shape), 0, data.tobytes()]
    pieces = [data[first : first + LARGEST_FRAME] for first in range(0, len(data), LARGEST_FRAME)]
    frames += pieces
    return [tag, array.dtype.str, list(array.shape), len(pieces)]


_NUMBERS = {np.dtype(code).str: np.dtype(code) for code in "?bBhHiIlLefd"}


def _array(frames: Iterator[Frame], dtype: str, shape: list[int], count: int, inline: bytes = b"") -> np.ndarray:
    pieces = [np.frombuffer(frame, _NUMBERS[dtype]) for frame in itertools.islice(frames, count)]
    data = pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.frombuffer(inline, _NUMBERS[dtype])])
    # Small frames lie anywhere in the buffer that they arrived in.
    return (data if data.flags.behaved else data.copy()).reshape(shape)


def _tensor(frames: Iterator[Frame], *description: Any) -> torch.Tensor:
    return torch.from_numpy(_array(frames, *description))
