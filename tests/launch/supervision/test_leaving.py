"""How processes leave, and what is done about those that they leave behind."""

import os
import shutil
import signal
import subprocess
import uuid

import pytest
from harness import plain_settings

from launch import process
from launch.backends.signalling import OWNER
from launch.runs.stop import stop
from launch.supervision.shutdown import shut_down
from worker.run.folder import RunFolder
from worker.run.manifest import Manifest
from worker.run.state import KILLED


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_worker_unwinds_and_so_saves_its_state_after_any_request_to_leave(monkeypatch, number):
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(signal, "getsignal", handlers.get)
    monkeypatch.setattr("worker.envs.batch.close_all", lambda: None)
    with pytest.raises(SystemExit), process._leaving_tidily():
        handlers[number]()
    assert handlers[number] == signal.SIG_IGN


def test_a_stop_kills_a_dead_runs_simulators_and_a_copy_of_the_folder_does_not(tmp_path):
    folder, launch_id = RunFolder(tmp_path / "run"), uuid.uuid4().hex
    folder.state.mkdir(parents=True)
    folder.write_run(Manifest(plain_settings(), launch_id, {}))
    simulator = subprocess.Popen(["sleep", "30"], env=os.environ | {OWNER: f"{folder.identity(launch_id)}/w-0"})
    try:
        shut_down(RunFolder(shutil.copytree(folder.path, tmp_path / "copy")), KILLED)  # As its resume does.
        with pytest.raises(subprocess.TimeoutExpired):
            simulator.wait(0.05)
        stop(folder)
        assert simulator.wait(5) == -signal.SIGKILL
    finally:
        simulator.kill()
        simulator.wait()
