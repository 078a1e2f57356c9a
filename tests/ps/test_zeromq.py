"""What a ZeroMQ server does with callers and messages that are not its run's. Every server here is the test's own."""

import contextlib
import socket
from dataclasses import replace

import pytest
import torch
import zmq
from servers import Servers

from ps import wire
from ps.client import Client
from ps.curve import Keys
from ps.messages import Layout, Progress, Push, Snapshot, Unavailable
from ps.rules import Add
from ps.zeromq import ZmqTransport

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


def stranger(servers, keys, waiting=lambda: None):
    return Client(ZmqTransport("a", servers.addresses.get, waiting, keys), LAYOUT)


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


def test_a_server_whose_authenticator_is_gone_admits_no_one():
    with contextlib.closing(Servers("curve").start("a")) as servers:
        member = Client(servers.transport("a"), LAYOUT)
        member.load(Snapshot({"weights": torch.ones(3)}, Progress()))
        servers.run_in("a", "server.gate.authenticator.stop()")
        for keys in (servers.keys, replace(Keys.generate(), server_public=servers.keys.server_public)):
            slices = iter(range(4))
            with pytest.raises((Unavailable, StopIteration)):
                stranger(servers, keys, slices.__next__).load(Snapshot({"weights": torch.zeros(3)}, Progress()))
        assert_unharmed(member)


def test_garbage_and_cut_or_oversized_frames_cost_nothing(servers, member):
    address = servers.addresses["a"]
    for garbage in (b"", b"GET / HTTP/1.0\r\n\r\n", bytes(range(256)) * 100, b"\xff" + bytes(8) + b"\x7f\x03"):
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as plain:
            plain.sendall(garbage)
    header, weights = wire.encode(["a", "load", (LAYOUT, {"weights": torch.zeros(3)}, None)])
    with zmq.Context.instance().socket(zmq.DEALER) as careless:
        servers.keys.present(careless)
        careless.linger, careless.rcvtimeo = 0, 60_000
        hang_ups = careless.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        careless.connect(address)
        bad = [[b"garbage"], [header[:-3], weights], [header, weights[:5]], [header], wire.encode(7)]
        for frames in [*bad, wire.encode(["a", "__init__", ()]), wire.encode(["a", "ledger", ()])]:
            careless.send_multipart(frames)
            assert isinstance(wire.decode(careless.recv_multipart()), RuntimeError)
        careless.send_multipart([header, bytes(wire.LARGEST_FRAME + 2048)])
        assert hang_ups.poll(60_000)
        careless.disable_monitor()
        hang_ups.close()
    assert_unharmed(member)


def test_keys_do_not_show_in_a_traceback_or_a_log_line():
    assert repr(Keys.generate()) == "Keys()"
