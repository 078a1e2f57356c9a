"""The frames of one connection under AES-256-GCM, which is several times as fast as CURVE's own cipher.

As in TLS 1.3, each direction has a key of its own, and a frame's nonce is its number. So a frame that is changed,
repeated, left out or moved does not open. The keys are random, and travel under CURVE.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES, _NONCE_BYTES, _TAG_BYTES = 32, 12, 16
MOST_BYTES = 2**38
"""A connection is replaced after so many, which is within TLS 1.3's limit for one key."""

Frames = Sequence[bytes | memoryview]


class BrokenSeal(Exception):
    """Nothing more can be trusted on this connection."""


class Seal:
    def __init__(self, sending_key: bytes, receiving_key: bytes) -> None:
        self._sending, self._receiving = AESGCM(sending_key), AESGCM(receiving_key)
        self._sent, self._received = itertools.count(), itertools.count()
        self._bytes = 0

    @property
    def is_worn(self) -> bool:
        return self._bytes > MOST_BYTES

    def close(self, frames: Frames) -> Frames:
        sealed = [self._buffer(len(frame) + _TAG_BYTES) for frame in frames]
        for frame, into in zip(frames, sealed, strict=True):
            self._sending.encrypt_into(next(self._sent).to_bytes(_NONCE_BYTES), frame, _count(frames), into)
        return sealed

    def open(self, frames: Frames) -> Frames:
        opened = [self._buffer(max(0, len(frame) - _TAG_BYTES)) for frame in frames]
        try:
            for frame, into in zip(frames, opened, strict=True):
                self._receiving.decrypt_into(next(self._received).to_bytes(_NONCE_BYTES), frame, _count(frames), into)
        except InvalidTag:
            raise BrokenSeal("a message was changed on its way") from None
        return opened

    def _buffer(self, size: int) -> memoryview:
        self._bytes += size
        return np.empty(size, np.uint8).data  # A bytearray would be zeroed first.


def _count(frames: Frames) -> bytes:
    """Authenticated with each of them, so that a message cannot be cut short or joined to the next."""
    return len(frames).to_bytes(8)
