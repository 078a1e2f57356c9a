"""CURVE, which lets only the holders of a run's keys call its servers, and hands each the keys of its connection."""

import secrets
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import zmq
from zmq.utils import z85

from ps.sealing import KEY_BYTES, Seal

_AUTHENTICATOR = "inproc://zeromq.zap.01"
"""Where ZeroMQ asks about each new connection (RFC 27)."""


@dataclass(frozen=True)
class Keys:
    """In Z85. All servers share one pair, and all clients the other. Even the public ones are told to nobody."""

    server_public: str = field(repr=False)
    server_secret: str = field(repr=False)
    client_public: str = field(repr=False)
    client_secret: str = field(repr=False)

    @classmethod
    def generate(cls) -> "Keys":
        return cls(*(key.decode() for _ in range(2) for key in zmq.curve_keypair()))

    def present(self, client: zmq.Socket) -> None:
        client.curve_serverkey = self.server_public.encode()
        client.curve_publickey, client.curve_secretkey = self.client_public.encode(), self.client_secret.encode()


class Pass(NamedTuple):
    """For one connection to the socket that takes the calls."""

    endpoint: bytes
    name: bytes
    """It travels in the clear, and admits once. It only keeps strangers from filling the server's memory."""
    calls_key: bytes
    answers_key: bytes

    def present(self, client: zmq.Socket) -> None:
        client.plain_username = client.plain_password = self.name

    def seal(self) -> Seal:
        return Seal(self.calls_key, self.answers_key)


class Gate:
    """Of one server. It answers any message on the `door` with a new pass for the socket of the `calls`.

    Without an authenticator ZeroMQ would let any client in, so every message on either socket is checked too.
    """

    def __init__(self, door: zmq.Socket, calls: zmq.Socket, keys: Keys) -> None:
        self._door, self._client = door, keys.client_public
        self._unused: set[bytes] = set()
        self._seals: dict[str, Seal] = {}
        self.authenticator = door.context.socket(zmq.REP)
        self.authenticator.bind(_AUTHENTICATOR)
        door.curve_secretkey, door.curve_server = keys.server_secret.encode(), True
        calls.plain_server = True

    def start(self, endpoint_of_calls: str) -> None:
        threading.Thread(target=self._attend, args=(endpoint_of_calls.encode(),), daemon=True).start()

    def seal_of(self, frame: zmq.Frame) -> Seal | None:
        return self._seals.get(_user(frame))

    def revoke(self, frame: zmq.Frame) -> None:
        self._seals.pop(_user(frame), None)

    def _attend(self, endpoint: bytes) -> None:
        while True:
            for socket in zmq.select([self.authenticator, self._door], [], [])[0]:
                self._issue(endpoint) if socket is self._door else self._authenticate()

    def _authenticate(self) -> None:
        version, request, _domain, _address, _id, mechanism, claim, *_ = self.authenticator.recv_multipart()
        user = b""
        if mechanism == b"CURVE" and secrets.compare_digest(z85.encode(claim), self._client.encode()):
            user = self._client.encode()
        elif mechanism == b"PLAIN" and claim in self._unused:
            self._unused.remove(user := claim)
        self.authenticator.send_multipart([version, request, b"200" if user else b"400", b"", user, b""])

    def _issue(self, endpoint: bytes) -> None:
        sender, frame, *_ = self._door.recv_multipart(copy=False)
        if _user(frame) == self._client:
            new = Pass(endpoint, secrets.token_hex().encode(), *(secrets.token_bytes(KEY_BYTES) for _ in range(2)))
            self._seals[new.name.decode()] = Seal(new.answers_key, new.calls_key)
            self._unused.add(new.name)
            self._door.send_multipart([sender, *new])


def _user(frame: zmq.Frame) -> str:
    """Only the authenticator can give a connection a name."""
    try:
        return str(frame.get("User-Id"))
    except zmq.ZMQError:
        return ""
