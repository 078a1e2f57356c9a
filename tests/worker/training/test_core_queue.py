"""Workers that share a core take turns, and none can hold up the others for good."""

import multiprocessing
import time
from contextlib import nullcontext

import pytest

from launch.backends import plan
from worker.run.folder import RunFolder
from worker.settings import Settings
from worker.training import core_queue, turns
from worker.training.core_queue import CORE, CoreQueue


@pytest.fixture
def holder(monkeypatch):
    """Another worker, which is in the middle of its turn at core 0."""
    monkeypatch.setattr(core_queue, "_locks", None)
    monkeypatch.setattr(turns, "INTERVAL", 0.01)
    monkeypatch.setenv(CORE, "0")
    core_queue.open_queues()
    context = multiprocessing.get_context("fork")
    has_begun = context.Event()

    def compute_for_ever():
        with CoreQueue(True, lambda: None).turn(nullcontext):
            has_begun.set()
            time.sleep(600)

    process = context.Process(target=compute_for_ever)
    process.start()
    assert has_begun.wait(60)
    yield process
    process.kill()
    process.join()


def test_a_worker_beats_while_it_waits_and_a_killed_one_frees_its_core(holder):
    with CoreQueue(True, beat=holder.kill).turn(nullcontext):
        holder.join(60)
        assert holder.exitcode == -9


def test_a_worker_that_hangs_is_passed_and_quick_updates_do_not_queue(holder, monkeypatch):
    monkeypatch.setattr(turns, "_PATIENCE", 0.05)
    monkeypatch.setattr(core_queue, "_SHORTEST_UPDATE", 60)
    beats = []
    queue = CoreQueue(True, lambda: beats.append(1))
    with queue.turn(nullcontext):
        assert beats and holder.is_alive()
    with queue.turn(waiting=pytest.fail):
        pass


def test_another_core_and_a_worker_that_waits_for_its_simulator_are_not_held_up(holder, monkeypatch):
    with CoreQueue(False, beat=pytest.fail).turn(waiting=pytest.fail):
        pass
    monkeypatch.setenv(CORE, "1")
    monkeypatch.setattr(turns, "INTERVAL", 10)
    with CoreQueue(True, beat=pytest.fail).turn(nullcontext):
        pass


@pytest.mark.parametrize(("cores", "assigned"), [(2, ["0", "1", "0"]), (3, [None] * 3)])
def test_only_workers_that_outnumber_their_hosts_cores_are_assigned_to_them(monkeypatch, tmp_path, cores, assigned):
    monkeypatch.setattr(plan, "cores", lambda: cores)
    specs = plan.plan(Settings(), RunFolder(tmp_path), ["ps-0", "w-4", "w-6", "w-8"])
    assert [spec.environment.get(CORE) for spec in specs] == [None, *assigned]
