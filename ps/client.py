"""The one way to the vectors, whichever transport reaches the shards."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch

from ps.messages import Layout, Metrics, NotLoaded, Progress, Push, Reply, Snapshot, Stamp, Vectors


class Transport(Protocol):
    count: int

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method once on every server, each with its own arguments."""


class Client:
    """Every method may raise `Unavailable`. After that, `pull` before the next `push`.

    A failed push may have reached some shards, so it must never be sent again.
    """

    def __init__(self, transport: Transport, layout: Layout) -> None:
        self._transport = transport
        self._layout = layout
        self._known: list[Stamp] = []

    def load(self, snapshot: Snapshot) -> None:
        """Replace all that the shards hold. Vectors that the snapshot lacks start afresh."""
        vectors = {
            name: snapshot.vectors.get(name, torch.zeros(size)) for name, size in self._layout.stored_sizes().items()
        }
        for name, follower in self._layout.followers.items():
            vectors[name] = snapshot.vectors.get(name, vectors[follower.source]).clone()
        # Adam corrects its fresh statistics by the number of updates, so that starts afresh with them.
        has_slots = all(slot in snapshot.vectors for name in self._layout.sizes for slot in self._layout.slots(name))
        stamp = Stamp(uuid.uuid4().hex, snapshot.progress if has_slots else replace(snapshot.progress, updates=0))
        pieces = enumerate(self._cut(vectors))
        self._call("load", [(self._layout.of_shard(index, self._transport.count), own, stamp) for index, own in pieces])

    def pull(self, into: Vectors, starts_clock: bool = False) -> Progress:
        """One that `starts_clock` makes the work on the first push after a load count as training time."""
        return self._receive(self._call("pull", [(starts_clock,)] * self._transport.count), into)

    def push(self, push: Push, into: Vectors) -> Progress:
        """Send gradients and receive the new vectors, in one call per shard."""
        pieces = zip(self._cut(push.gradients or {}), self._known, strict=True)
        arguments = [
            (replace(push, gradients=push.gradients and piece, metrics={} if index else push.metrics), known)
            for index, (piece, known) in enumerate(pieces)
        ]
        return self._receive(self._call("push", arguments), into)

    def snapshot(self) -> Snapshot:
        replies = self._call("snapshot")
        vectors = {name: torch.cat([reply.vectors[name] for reply in replies]) for name in replies[0].vectors}
        return Snapshot(vectors, replies[0].stamp.progress)

    def report(self) -> tuple[Progress, Metrics]:
        """The progress, and the metrics pushed since the last report."""
        first = self._call("report")[0]
        return first.stamp.progress, first.metrics

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]] | None = None) -> list[Reply]:
        replies = self._transport.call(method, arguments or [()] * self._transport.count)
        if len({reply.stamp.generation for reply in replies}) > 1:
            raise NotLoaded("the shards come from different loads")
        return replies

    def _cut(self, vectors: Vectors) -> list[Vectors]:
        count = self._transport.count
        if count == 1:
            return [{name: vector.cpu() for name, vector in vectors.items()}]
        pieces = {name: vector.tensor_split(count) for name, vector in vectors.items()}
        # Copies, because RPC sends a large view's whole storage.
        return [{name: pieces[name][index].to("cpu", copy=True) for name in vectors} for index in range(count)]

    def _receive(self, replies: list[Reply], into: Vectors) -> Progress:
        for index, reply in enumerate(replies):
            for name, piece in reply.vectors.items():
                into[name].tensor_split(len(replies))[index].copy_(piece, non_blocking=True)
        self._known = [reply.stamp for reply in replies]
        return self._known[0].progress
