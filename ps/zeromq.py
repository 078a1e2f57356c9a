"""Calls between processes, over ZeroMQ: on Unix sockets in a private folder, or on TCP with CURVE."""

import contextlib
import queue
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import torch
import zmq

from ps.curve import Gate, Keys
from ps.messages import Unavailable
from ps.service import Service, raise_first_error
from ps.wire import LARGEST_FRAME, BadMessage, Frame, decode, encode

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


def _send(socket: zmq.Socket, frames: Sequence[Frame]) -> None:
    """Large frames are not copied, so their tensors must stay as they are until the answer has come."""
    for frame in frames[:-1]:
        socket.send(frame, _MORE, copy=False)
    socket.send(frames[-1], 0, copy=False)


def _receive(socket: zmq.Socket) -> list[zmq.Frame]:
    frames = [socket.recv(copy=False)]
    while frames[-1].more:
        frames.append(socket.recv(copy=False))
    return frames


class Server:
    """Answers calls from a background thread.

    `endpoint` is ipc://PATH, which only its folder's permissions guard, or tcp://INTERFACE:* with `keys`.
    """

    def __init__(self, service: Service, endpoint: str, keys: Keys | None = None) -> None:
        self._service = service
        self._context = context = zmq.Context()
        self._socket = _socket(context, zmq.ROUTER, endpoint)
        self._socket.backlog, self._socket.rcvtimeo = 4096, int(1000 * _SECONDS_BETWEEN_LOOKS)
        self._make_folder: Callable[[], None] | None = None
        self._next_look = 0.0
        self.gate = Gate(self._socket, keys) if keys else None
        try:
            self._socket.bind(endpoint)
        except zmq.ZMQError as error:
            raise OSError(error.errno, zmq.strerror(error.errno or 0), endpoint) from None
        self.address = self._socket.get_string(zmq.LAST_ENDPOINT)
        # Only one thread may use a socket. Others leave their answers in a queue, and ring.
        self._late: queue.SimpleQueue[tuple[bytes, Any]] = queue.SimpleQueue()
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
            if sender.bytes != bell and (not self.gate or self.gate.admits(frames[0])):
                self._handle(sender.bytes, frames)
            while not self._late.empty():
                self._reply(*self._late.get())

    def _rebind_if_deleted(self) -> None:
        if self._make_folder and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            with contextlib.suppress(OSError, ValueError, zmq.ZMQError):  # It is tried again at the next look.
                if not Path(self.address.removeprefix("ipc://")).exists():
                    self._make_folder()
                    self._socket.bind(self.address)  # Unbinding first would break the connections that still work.

    def _handle(self, sender: bytes, frames: list[zmq.Frame]) -> None:
        try:
            identity, method, arguments = decode([frame.buffer for frame in frames])
            answer = self._service.answer(identity, method, arguments)
        except (ValueError, TypeError) as error:
            answer = RuntimeError(f"{self._service.identity} got a bad call: {error}")
        if isinstance(answer, Future):
            answer.add_done_callback(partial(self._answer_late, sender))
        else:
            self._reply(sender, answer)

    def _answer_late(self, sender: bytes, answer: Future) -> None:
        self._late.put((sender, answer.result()))
        if threading.current_thread() is not self._thread:
            with self._bell_lock, contextlib.suppress(zmq.Again):  # It has been rung already.
                self._bell.send(b"", zmq.DONTWAIT)

    def _reply(self, sender: bytes, answer: Any) -> None:
        try:
            frames = encode(answer)
        except (ValueError, TypeError) as error:
            frames = encode(RuntimeError(f"{self._service.identity} cannot send its answer: {error}"))
        _send(self._socket, [sender, *frames])


class _Peer:
    """One connection. It is never made again, as ZeroMQ would then send an old call to a new server."""

    def __init__(self, context: zmq.Context, address: str, keys: Keys | None) -> None:
        self.address = address
        self.socket = socket = _socket(context, zmq.DEALER, address)
        socket.reconnect_ivl, socket.connect_timeout, socket.handshake_ivl = -1, 30_000, 0
        socket.rcvtimeo, socket.sndtimeo = _WAIT_SLICE_MS, 0
        if keys:
            keys.present(socket)
        self._events = socket.get_monitor_socket(_LOST, f"inproc://events-{uuid.uuid4().hex}")
        socket.connect(address)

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
                with contextlib.suppress(zmq.Again):  # The connection is lost, which the wait will show.
                    _send(peer.socket, frames)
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
        self._peers[identity] = _Peer(zmq.Context.instance(), address, self._keys)
        return self._peers[identity]

    def _result(self, identity: str) -> Any:
        peer, slices, result = self._peers[identity], 0, None
        while result is None:
            try:
                result = decode([frame.buffer for frame in _receive(peer.socket)])
                break
            except BadMessage as error:
                result = Unavailable(f"{identity}: {error}")
            except zmq.Again:
                self._waiting()
                slices += 1
                if peer.is_lost():
                    result = Unavailable(f"{identity} has hung up, or has refused the call")
                elif slices % _SLICES_BETWEEN_CHECKS == 0 and self._address_of(identity) != peer.address:
                    result = Unavailable(f"{identity} has left {peer.address}")
        if type(result) is Unavailable:
            self._peers.pop(identity).close()
        return result
