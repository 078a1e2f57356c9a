"""A chief and its servers in the test's own process."""

import uuid
from unittest import mock

from parts import sent

from ps.client import Client
from ps.shard import Shard
from worker.roles.chief import base
from worker.run.heartbeat import Heartbeat
from worker.run.manifest import Manifest


class ThreeServers:
    count = 3

    def __init__(self, *_):
        self.shards = [Shard() for _ in range(self.count)]

    def call(self, method, arguments):
        return sent([getattr(shard, method)(*sent(own)) for shard, own in zip(self.shards, arguments, strict=True)])


def started_chief(folder, settings):
    """It has loaded the servers, from the folder's newest checkpoint if there is one."""
    for path in (folder.state, folder.checkpoints, folder.events):
        path.mkdir(exist_ok=True)
    folder.write_run(Manifest(settings, uuid.uuid4().hex, {}))

    def connect(folder, run, layout, waiting):
        return Client(ThreeServers(), layout)

    with mock.patch.multiple(base, connect=connect, StopSignal=mock.Mock()):
        chief = base.Chief(folder, Heartbeat(folder, "chief"))
    chief._restore()
    return chief
