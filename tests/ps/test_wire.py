"""Messages without pickle."""

import pickle

import msgpack
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parts import sent

from ps import wire
from ps.messages import Follower, Layout, NotLoaded, Progress, Push, Stamp
from ps.rules import Adam

LEAVES = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.integers(-99, 99).map(lambda n: n / 7) | st.text()
)
VALUES = st.recursive(LEAVES, lambda each: st.lists(each) | st.tuples(each, each) | st.dictionaries(st.text(), each))
PUSH = [
    bytes(frame)
    for frame in wire.encode((Push({"weights": torch.ones(300)}, 0.1, 4, {"a": (1.0, 2)}), Stamp("g", Progress())))
]


@given(VALUES)
def test_plain_values_come_back_with_their_types(value):
    assert repr(sent(value)) == repr(value)


def test_marked_classes_and_errors_come_back():
    layout = Layout({"weights": 3}, {"weights": Adam((0.5, 0.9))}, {"target": Follower("weights", 7)})
    assert sent(layout) == layout
    assert repr(sent([NotLoaded("empty"), np.float32(0.5)])) == "[NotLoaded('empty'), 0.5]"


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(), (0,), (4, 0, 0), (5, 7)])
@pytest.mark.parametrize("inline", [0, 16])
def test_tensors_and_arrays_keep_their_type_shape_and_order(dtype, shape, inline, monkeypatch):
    monkeypatch.setattr(wire, "_LARGEST_INLINE", inline)
    tensor = (100 * torch.rand(shape)).to(dtype).permute(list(range(len(shape)))[::-1])
    monkeypatch.setattr(wire, "LARGEST_FRAME", 128)
    assert max(map(len, wire.encode(tensor))) <= 128
    received, array = sent((tensor, tensor.numpy()))
    torch.testing.assert_close(received, tensor, rtol=0, atol=0)
    np.testing.assert_array_equal(array, tensor.numpy(), strict=True)
    assert array.flags.writeable


def test_what_cannot_be_sent_is_refused_by_the_sender(monkeypatch):
    with pytest.raises(wire.BadMessage, match="a set cannot be sent"):
        wire.encode({1})
    monkeypatch.setattr(wire, "LARGEST_MESSAGE", 100)
    with pytest.raises(wire.BadMessage, match="a message may hold"):
        wire.encode(torch.zeros(260))


def test_small_tensors_lie_in_the_header_while_it_has_room(monkeypatch):
    monkeypatch.setattr(wire, "_MOST_INLINE", 2)
    message = [torch.arange(300), *torch.arange(6).view(3, 2)]
    assert [len(frame) for frame in wire.encode(message)[1:]] == [2400, 16]
    torch.testing.assert_close(sent(message), message)


@pytest.mark.parametrize(
    "frames",
    [
        [pickle.dumps(Progress())],
        [msgpack.packb([msgpack.ExtType(0, b"builtins.print"), "hello"])],
        [msgpack.packb([msgpack.ExtType(0, b"array"), "|O", [1], 1]), bytes(8)],
        [msgpack.packb([msgpack.ExtType(0, b"array"), "<f4", [10**12], 1]), bytes(8)],
        [b"\x91" * 5000],
        PUSH[:1],
        [PUSH[0], PUSH[1][:-4]],
        [*PUSH, b""],
    ],
    ids=["pickle", "unlisted", "objects", "huge shape", "deep", "missing frame", "cut frame", "extra frame"],
)
def test_a_bad_message_is_refused(frames):
    with pytest.raises(wire.BadMessage):
        wire.decode(frames)


def test_every_cut_header_is_refused():
    for length in range(len(PUSH[0])):
        with pytest.raises(wire.BadMessage):
            wire.decode([PUSH[0][:length], PUSH[1]])
