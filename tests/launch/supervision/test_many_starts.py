"""A supervisor with many processes to start stays in touch meanwhile."""

import time
from unittest import mock

import psutil
from harness import plain_settings

from launch.backends.background import Child
from launch.supervision import supervisor
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest


def test_slow_starts_are_spread_over_ticks(tmp_path, monkeypatch):
    folder, settings, started, now = RunFolder(tmp_path), plain_settings(), [], time.monotonic()
    folder.state.mkdir()
    folder.write_run(Manifest(settings, "id", {}))

    def start(_, spec):
        started.append(spec.name)
        return psutil.Process()

    monkeypatch.setattr(supervisor, "time", mock.Mock(monotonic=lambda: now + 0.6 * len(started)))
    monkeypatch.setattr(supervisor, "ForkServer", lambda *_: mock.Mock(is_worth_waiting_for=False, exits={}))
    monkeypatch.setattr(supervisor.Supervisor, "_new", start)
    agent = supervisor.Supervisor(folder, "host-0", Child(settings), folder.report("host-0"))
    agent.take_on(Child(settings).plan(folder, ["w-0", "w-1", "w-2"]))
    agent.tick(0.5, {})
    assert started == ["w-0", "w-1"]
    assert folder.report("host-0").read().of("w-2").state == "starting"
    agent.tick(0.5, {})
    assert started == ["w-0", "w-1", "w-2"]
