"""CURVE, which lets only the holders of a run's keys call its servers, and encrypts what they say."""

from dataclasses import dataclass, field

import zmq
from zmq.auth.thread import ThreadAuthenticator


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


class Gate:
    """Of one server. Without its authenticator ZeroMQ would let any client in, so every message is checked too."""

    def __init__(self, server: zmq.Socket, keys: Keys) -> None:
        self._client = keys.client_public
        self.authenticator = ThreadAuthenticator(server.context)
        self.authenticator.start()
        self.authenticator.configure_curve_callback(credentials_provider=self)
        server.curve_secretkey, server.curve_server = keys.server_secret.encode(), True

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator asks this of each new connection."""
        return key == self._client.encode()

    def admits(self, frame: zmq.Frame) -> bool:
        """Only the authenticator can give a connection this name."""
        try:
            return frame.get("User-Id") == self._client
        except zmq.ZMQError:
            return False
