"""Calls between processes, over ZeroMQ: on Unix sockets in a private folder, or encrypted on TCP."""

import contextlib
import queue
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import zmq

from ps.curve import Gate, Keys, Pass
from ps.messages import Unavailable
from ps.sealing import BrokenSeal, Frames, Seal
from ps.service import Service, raise_first_error
from ps.wire import LARGEST_FRAME, BadMessage, decode, encode

_WAIT_SLICE_MS = 250
_SLICES_BETWEEN_CHECKS = 8
_SECONDS_BETWEEN_LOOKS = 1.0
_OPTIONS = {zmq.LINGER: 0, zmq.MAXMSGSIZE: LARGEST_FRAME + 1024, zmq.SNDHWM: 8, zmq.RCVHWM: 8}
# A peer's kernel answers these probes however long its process takes. 30 s without an answer break the connection.
# TCP_MAXRT is not set, since it would also break one to a suspended process, whose buffer stays full.
_OPTIONS |= {zmq.TCP_KEEPALIVE: 1, zmq.TCP_KEEPALIVE_IDLE: 5, zmq.TCP_KEEPALIVE_INTVL: 5, zmq.TCP_KEEPALIVE_CNT: 5}
_UNIX_BUFFER = 2**22
"""TCP sizes its own. The kernel may grant less."""
_MORE = int(zmq.SNDMORE)
_LOST = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED


def _socket(context: zmq.Context, kind: int, address: str) -> zmq.Socket:
    socket = context.socket(kind)
    for option, value in (_OPTIONS | ({zmq.SNDBUF: _UNIX_BUFFER} if address.startswith("ipc:") else {})).items():
        socket.set(option, value)
    return socket


def _send(socket: zmq.Socket, frames: Frames) -> None:
    """Large frames are not copied, so their tensors must stay as they are until the answer has come."""
    for frame in frames[:-1]:
        socket.send(frame, _MORE, copy=False)
    socket.send(frames[-1], 0, copy=False)


def _receive(socket: zmq.Socket) -> list[zmq.Frame]:
    frames = [socket.recv(copy=False)]
    while frames[-1].more:
        frames.append(socket.recv(copy=False))
    return frames


def _listener(context: zmq.Context, endpoint: str) -> zmq.Socket:
    socket = _socket(context, zmq.ROUTER, endpoint)
    socket.backlog, socket.rcvtimeo = 4096, int(1000 * _SECONDS_BETWEEN_LOOKS)
    return socket


def _bind(socket: zmq.Socket, endpoint: str) -> str:
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        raise OSError(error.errno, zmq.strerror(error.errno or 0), endpoint) from None
    return socket.get_string(zmq.LAST_ENDPOINT)


class _Caller(NamedTuple):
    routing_id: bytes
    seal: Seal | None


class Server:
    """Answers calls from a background thread.

    `endpoint` is ipc://PATH, which only its folder's permissions guard, or tcp://INTERFACE:* with `keys`.
    """

    def __init__(self, service: Service, endpoint: str, keys: Keys | None = None) -> None:
        self._service = service
        self._context = context = zmq.Context()
        self._socket = _listener(context, endpoint)
        self._make_folder: Callable[[], None] | None = None
        self._next_look = 0.0
        self.gate: Gate | None = None
        if keys:
            door = _listener(context, endpoint)
            self.gate = Gate(door, self._socket, keys)
            self.address = _bind(door, endpoint)
            self.gate.start(_bind(self._socket, endpoint))
        else:
            self.address = _bind(self._socket, endpoint)
        # Only one thread may use a socket. Others leave their answers in a queue, and ring.
        self._late: queue.SimpleQueue[tuple[_Caller, Any]] = queue.SimpleQueue()
        self._bell, self._bell_lock, self._bell_id = context.socket(zmq.DEALER), threading.Lock(), uuid.uuid4().hex
        self._socket.bind("inproc://bell")
        self._bell.routing_id = self._bell_id.encode()
        self._bell.connect("inproc://bell")
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def outlast_deletion(self, make_folder: Callable[[], None]) -> None:
        """Listen again whenever the socket's file is gone, as after systemd has emptied /dev/shm at a logout."""
        self._make_folder = make_folder

    def _serve(self) -> None:
        torch.set_flush_denormal(True)  # Denormal optimiser state makes an update 20 times slower.
        bell = self._bell_id.encode()
        while True:
            self._rebind_if_deleted()
            try:
                sender, *frames = _receive(self._socket)
            except zmq.Again:
                continue
            if sender.bytes != bell:
                self._take(sender.bytes, frames)
            while not self._late.empty():
                self._reply(*self._late.get())

    def _rebind_if_deleted(self) -> None:
        if self._make_folder and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            with contextlib.suppress(OSError, ValueError, zmq.ZMQError):  # It is tried again at the next look.
                if not Path(self.address.removeprefix("ipc://")).exists():
                    self._make_folder()
                    self._socket.bind(self.address)  # Unbinding first would break the connections that still work.

    def _take(self, sender: bytes, frames: list[zmq.Frame]) -> None:
        buffers = [frame.buffer for frame in frames]
        if not self.gate:
            self._handle(_Caller(sender, None), buffers)
        elif seal := self.gate.seal_of(frames[0]):
            try:
                self._handle(_Caller(sender, seal), seal.open(buffers))
            except BrokenSeal:
                self.gate.revoke(frames[0])
                _send(self._socket, [sender, b""])  # It breaks the caller's seal too, so that it dials again.

    def _handle(self, sender: _Caller, frames: Frames) -> None:
        try:
            identity, method, arguments = decode(frames)
            answer = self._service.answer(identity, method, arguments)
        except (ValueError, TypeError) as error:
            answer = RuntimeError(f"{self._service.identity} got a bad call: {error}")
        if isinstance(answer, Future):
            answer.add_done_callback(partial(self._answer_late, sender))
        else:
            self._reply(sender, answer)

    def _answer_late(self, sender: _Caller, answer: Future) -> None:
        self._late.put((sender, answer.result()))
        if threading.current_thread() is not self._thread:
            with self._bell_lock, contextlib.suppress(zmq.Again):  # It has been rung already.
                self._bell.send(b"", zmq.DONTWAIT)

    def _reply(self, sender: _Caller, answer: Any) -> None:
        try:
            frames = encode(answer)
        except (ValueError, TypeError) as error:
            frames = encode(RuntimeError(f"{self._service.identity} cannot send its answer: {error}"))
        _send(self._socket, [sender.routing_id, *(sender.seal.close(frames) if sender.seal else frames)])


class _Lost(Unavailable):
    """Unlike what `waiting` may raise, it concerns only one connection."""


class _Peer:
    """One connection. It is never made again, as ZeroMQ would then send an old call to a new server."""

    def __init__(self, address: str, credentials: Keys | Pass | None) -> None:
        self.address = address
        self.seal = credentials.seal() if isinstance(credentials, Pass) else None
        self.socket = socket = _socket(zmq.Context.instance(), zmq.DEALER, address)
        socket.reconnect_ivl, socket.connect_timeout, socket.handshake_ivl = -1, 30_000, 0
        socket.rcvtimeo, socket.sndtimeo = _WAIT_SLICE_MS, 0
        if credentials:
            credentials.present(socket)
        self._events = socket.get_monitor_socket(_LOST, f"inproc://events-{uuid.uuid4().hex}")
        socket.connect(credentials.endpoint.decode() if isinstance(credentials, Pass) else address)

    def send(self, frames: Frames) -> None:
        with contextlib.suppress(zmq.Again):  # The connection is lost, which the wait will show.
            _send(self.socket, self.seal.close(frames) if self.seal else frames)

    def receive(self) -> Frames:
        frames = [frame.buffer for frame in _receive(self.socket)]
        return self.seal.open(frames) if self.seal else frames

    def is_lost(self) -> bool:
        return bool(self._events.poll(0)) and not self.socket.poll(0)

    def close(self) -> None:
        self.socket.disable_monitor()
        self._events.close(linger=0)
        self.socket.close()


class ZmqTransport:
    """It behaves as `RpcTransport` does, and takes the same arguments. Only one thread may use it."""

    def __init__(
        self,
        identities: Sequence[str],
        address_of: Callable[[str], str | None],
        waiting: Callable[[], None],
        keys: Keys | None = None,
    ) -> None:
        self.count = len(identities)
        self._identities = identities
        self._address_of = address_of
        self._waiting = waiting
        self._keys = keys
        self._peers: dict[str, _Peer] = {}

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        peers = [self._peers.get(identity) or self._dial(identity) for identity in self._identities]
        calls = [encode([identity, method, own]) for identity, own in zip(self._identities, arguments, strict=True)]
        try:
            for peer, frames in zip(peers, calls, strict=True):
                peer.send(frames)
            results = [self._result(identity) for identity in self._identities]
        except BaseException:  # An answer that came later would pass for that of the next call.
            for identity in list(self._peers):
                self._peers.pop(identity).close()
            raise
        return raise_first_error(results)

    def _dial(self, identity: str) -> _Peer:
        address = self._address_of(identity)
        if address is None:
            raise Unavailable(f"{identity} is down")
        self._peers[identity] = _Peer(address, self._pass_from(identity, address) if self._keys else None)
        return self._peers[identity]

    def _pass_from(self, identity: str, address: str) -> Pass:
        with contextlib.closing(_Peer(address, self._keys)) as door:
            door.send([b""])
            return Pass(*map(bytes, self._answer(identity, door)))

    def _result(self, identity: str) -> Any:
        peer = self._peers[identity]
        try:
            result = decode(self._answer(identity, peer))
        except (BadMessage, BrokenSeal) as error:
            result = Unavailable(f"{identity}: {error}")
        except _Lost as error:
            result = Unavailable(str(error))
        if type(result) is Unavailable or (peer.seal and peer.seal.is_worn):
            self._peers.pop(identity).close()
        return result

    def _answer(self, identity: str, peer: _Peer) -> Frames:
        slices = 0
        while True:
            with contextlib.suppress(zmq.Again):
                return peer.receive()
            self._waiting()
            slices += 1
            if peer.is_lost():
                raise _Lost(f"{identity} has hung up, or has refused the call")
            if slices % _SLICES_BETWEEN_CHECKS == 0 and self._address_of(identity) != peer.address:
                raise _Lost(f"{identity} has left {peer.address}")
