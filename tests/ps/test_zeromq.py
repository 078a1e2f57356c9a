"""What a ZeroMQ server does with callers and messages that are not its run's. Every server here is the test's own."""

import contextlib
import itertools
import socket
from dataclasses import replace
from unittest import mock

import pytest
import torch
import zmq
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from servers import Servers

from ps import sealing, wire
from ps.client import Client
from ps.curve import Gate, Keys
from ps.messages import Layout, Progress, Push, Snapshot, Unavailable
from ps.rules import Add
from ps.sealing import BrokenSeal, Seal
from ps.zeromq import ZmqTransport, _Peer

LAYOUT = Layout({"weights": 3}, {"weights": Add()})


@pytest.fixture(scope="module")
def servers():
    with contextlib.closing(Servers("curve").start("a")) as servers:
        yield servers


@pytest.fixture
def member(servers):
    client = Client(servers.transport("a"), LAYOUT)
    client.load(Snapshot({"weights": torch.ones(3)}, Progress()))
    return client


def assert_unharmed(member):
    vectors = {"weights": torch.zeros(3)}
    assert member.pull(vectors).updates == 0
    assert member.push(Push({"weights": torch.ones(3)}), vectors).updates == 1
    assert vectors["weights"].tolist() == [2, 2, 2]


def stranger(servers, keys):
    return Client(ZmqTransport("a", servers.addresses.get, lambda: None, keys), LAYOUT)


@pytest.mark.parametrize("has", ["no key", "another run's keys", "only the server's public key"])
def test_a_client_without_the_runs_keys_gets_nothing_and_changes_nothing(servers, member, has):
    keys = None if has == "no key" else Keys.generate()
    if has == "only the server's public key":
        keys = replace(keys, server_public=servers.keys.server_public)
    with pytest.raises(Unavailable, match="refused the call"):
        stranger(servers, keys).snapshot()
    with pytest.raises(Unavailable, match="refused the call"):
        stranger(servers, keys).load(Snapshot({"weights": torch.zeros(3)}, Progress()))
    assert_unharmed(member)


def test_the_door_gives_no_pass_to_a_connection_that_was_not_vouched_for():
    """Without an authenticator, ZeroMQ admits whoever knows the server's public key."""
    keys = Keys.generate()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as door, context.socket(zmq.ROUTER) as calls:
        gate = Gate(door, calls, keys)
        gate.authenticator.unbind(gate.authenticator.last_endpoint.decode())
        gate.authenticator.close()
        door.bind("tcp://127.0.0.1:*")
        with contextlib.closing(_Peer(door.last_endpoint.decode(), keys)) as client:
            client.send([b""])
            assert door.poll(60_000)
            gate._issue(b"endpoint")
            assert not gate._seals and not client.socket.poll(50)


def pass_for(servers):
    return servers.transport("a")._pass_from("a", servers.addresses["a"])


def answer_to(servers, peer):
    return wire.decode(servers.transport("a")._answer("a", peer))


def test_a_pass_admits_one_connection_and_its_name_alone_opens_nothing(servers, member):
    address, call = servers.addresses["a"], wire.encode(["a", "report", ()])
    used, overheard = pass_for(servers), pass_for(servers)._replace(calls_key=bytes(32))
    with contextlib.closing(_Peer(address, used)) as first:
        first.send(call)
        assert answer_to(servers, first).stamp.progress == Progress()
    for credentials, error in ((used, Unavailable), (used._replace(name=b"x"), Unavailable), (overheard, BrokenSeal)):
        with contextlib.closing(_Peer(address, credentials)) as peer, pytest.raises(error):
            peer.send(call)
            answer_to(servers, peer)
    assert_unharmed(member)


def test_a_push_that_is_played_again_is_not_applied_and_its_client_recovers(servers, member):
    vectors, peer = {"weights": torch.zeros(3)}, member._transport._peers["a"]
    member.pull(vectors)
    with mock.patch.object(peer.seal, "close", wraps=peer.seal.close) as close:
        member.push(Push({"weights": torch.ones(3)}), vectors)
    frames = close.call_args.args[0]
    _, method, arguments = wire.decode(frames)
    peer.seal._sent = itertools.count(next(peer.seal._sent) - len(frames))  # The very same bytes go out again.
    with pytest.raises(Unavailable, match="changed on its way"):
        member._transport.call(method, [arguments])
    assert member.pull(vectors).updates == 1


def test_a_connection_gets_new_keys_before_its_own_are_worn_out(member, monkeypatch):
    first = member._transport._peers["a"]
    monkeypatch.setattr(sealing, "MOST_BYTES", 100)
    assert_unharmed(member)
    assert first.socket.closed


@pytest.mark.parametrize(
    "change",
    [
        lambda one, two: [one[0], bytes([one[1][0] ^ 1, *one[1][1:]])],
        lambda one, two: one[::-1],
        lambda one, two: one[:1],
        lambda one, two: [one[0], b""],
        lambda one, two: one + two,
        lambda one, two: two,
    ],
    ids=["altered", "reordered", "cut short", "emptied", "joined", "skipped"],
)
def test_only_the_frames_that_were_sealed_open(change):
    keys, message = (b"a" * 32, b"b" * 32), [b"header", b"weights"]
    sender = Seal(*keys)
    one, two = sender.close(message), sender.close(message)
    assert bytes(two[1]) == AESGCM(keys[0]).encrypt(bytes(11) + b"\3", b"weights", bytes(7) + b"\2")
    assert list(map(bytes, Seal(*keys[::-1]).open(one))) == message
    with pytest.raises(BrokenSeal):
        Seal(*keys[::-1]).open(change(one, two))
    with pytest.raises(BrokenSeal):
        sender.open(one)


def test_garbage_and_cut_or_oversized_frames_cost_nothing(servers, member):
    address, own = servers.addresses["a"], pass_for(servers)
    garbage = (b"", b"GET / HTTP/1.0\r\n\r\n", bytes(range(256)) * 100, b"\xff" + bytes(8) + b"\x7f\x03")
    for endpoint, data in itertools.product((address, own.endpoint.decode()), garbage):
        with socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2]))) as plain:
            plain.sendall(data)
    header, weights = wire.encode(["a", "load", (LAYOUT, {"weights": torch.zeros(300)}, None)])
    with contextlib.closing(_Peer(address, own)) as careless:
        bad = [[b"garbage"], [header[:-3], weights], [header, weights[:5]], [header], wire.encode(7)]
        for frames in [*bad, wire.encode(["a", "__init__", ()]), wire.encode(["a", "ledger", ()])]:
            careless.send(frames)
            assert isinstance(answer_to(servers, careless), RuntimeError)
        careless.send([header, bytes(wire.LARGEST_FRAME + 2048)])
        with pytest.raises(Unavailable, match="hung up"):
            answer_to(servers, careless)
    assert_unharmed(member)


def test_keys_do_not_show_in_a_traceback_or_a_log_line():
    assert repr(Keys.generate()) == "Keys()"
