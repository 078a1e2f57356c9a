"""The learner's queue, its place in the plan, and runs with real actors that die, join and wait."""

import json
import signal

import pytest
from harness import plain_settings, wait_for

from launch.backends.placement import shares
from launch.backends.plan import plan, process_names
from ps.messages import Unavailable
from worker.run.events import read_points
from worker.run.folder import RunFolder
from worker.run.manifest import OVERRIDES
from worker.training.rollout_queue import RolloutQueue

IMPALA = "-a", "IMPALA", "--num-envs", 8, "-n", 5, "--batch-size", 80, "-lr", 0.01, "-g", 0.5


def test_workers_wait_at_a_full_queue_and_are_admitted_in_order():
    queue = RolloutQueue(capacity=2)
    answers = [queue.put(f"w-{index}", index) for index in range(5)]
    assert [answer.done() for answer in answers] == [True, True, False, False, False]
    assert queue.take(2, timeout=0) == [0, 1]
    assert [answer.done() for answer in answers[2:]] == [True, True, False]
    assert (queue.take(2, timeout=0), queue.take(2, timeout=0), queue.size()) == ([2, 3], [], 1)


def test_a_worker_that_keeps_restarting_does_not_grow_the_queue():
    queue = RolloutQueue(capacity=1)
    answers = [queue.put("w-0", index) for index in range(4)]
    assert all(isinstance(answer.result(0), Unavailable) for answer in answers[1:3])
    assert [queue.take(1, timeout=0) for _ in range(3)] == [[0], [3], []]


@pytest.mark.parametrize(
    ("gpus", "joined", "expected"),
    [((3,), {}, ["3", "", ""]), ((3, 4, 5), {}, ["3", "4", "5"]), ((3,), {"gpu": [7]}, ["7", "7", "7"])],
)
def test_the_first_gpu_is_the_learners_alone(tmp_path, gpus, joined, expected):
    specs = plan(plain_settings(alg="IMPALA", gpu=gpus), RunFolder(tmp_path), ["learner", "w-0", "w-1"], joined)
    assert [spec.environment["CUDA_VISIBLE_DEVICES"] for spec in specs] == expected
    for spec in specs:  # A process that believed in a GPU which it cannot see would refuse to start.
        believed = json.loads(spec.environment.get(OVERRIDES, "{}")).get("gpu", gpus)
        assert bool(believed) == bool(spec.environment["CUDA_VISIBLE_DEVICES"])


def test_the_learner_goes_to_the_first_host_without_workers():
    assert "learner" in shares(plain_settings(alg="IMPALA", num_workers=2), ["a", "big:0", "c:0"])["big"]
    assert "learner" not in process_names(plain_settings(alg="A3C"))


def curve(launcher, tag):
    return [point.value for point in read_points(RunFolder(launcher.run).train_events) if point.tag == tag]


def restarts(launcher):
    return {process["name"]: process["restarts"] for process in launcher.status()["processes"] if process["restarts"]}


def test_it_learns_while_an_actor_and_the_learner_die_and_no_step_is_lost(launcher):
    launcher.start(*launcher.paced(), *IMPALA, "-w", 2, "-ms", 0, "--eval-freq", 1000, "--checkpoint-interval", 1000)
    actor = launcher.signal("w-0")
    step, learner = launcher.status()["step"], launcher.signal("learner")
    launcher.wait_for_restart("w-0", actor)
    launcher.wait_for_restart("learner", learner)
    launcher.wait_for_training()
    wait_for(lambda: launcher.status()["latest_score"] == 10, "the best score")
    launcher("stop", launcher.run)

    status = launcher.wait_for_end()
    assert (restarts(launcher), status["warnings"]) == ({"w-0": 1, "learner": 1}, [])
    assert status["step"] > step
    assert launcher.log("chief").count("Training starts from") == 1
    assert float(launcher.scores()[0]["reward"]) < 8
    assert 0 < max(curve(launcher, "train/policy_lag")) < 5


@pytest.mark.matrix
def test_actors_wait_for_a_frozen_learner_and_only_it_is_replaced(launcher):
    launcher.start(*launcher.paced(), *IMPALA, "-w", 2, "-ps", 0, "-ms", 0, "--hang-timeout", 4)
    launcher.wait_for_restart("learner", launcher.signal("learner", signal.SIGSTOP))
    launcher.wait_for_training()
    assert restarts(launcher) == {"learner": 1}
    assert max(curve(launcher, "train/queued_rollouts")) <= 4


@pytest.mark.matrix
def test_a_dead_server_or_chief_costs_no_restart_of_the_others(launcher):
    launcher.start(*launcher.paced(), *IMPALA, "-ps", 2, "-ms", 0, "--checkpoint-interval", 1)
    for name in ("ps-1", "chief"):
        launcher.wait_for_restart(name, launcher.signal(name))
        launcher.wait_for_training()
    assert restarts(launcher) == {"ps-1": 1, "chief": 1}
    assert min(curve(launcher, "train/policy_lag")) >= 0


@pytest.mark.matrix
def test_an_actor_that_joins_keeps_the_run_going_alone_and_may_die(launcher):
    launcher.start(*launcher.paced(), *IMPALA, "-ms", 0)
    launcher("join", launcher.run, "-w", 1)
    launcher.signal("monitor")  # Nothing restarts w-0 now.
    launcher.signal("w-0")
    launcher.wait_for_training()
    launcher.wait_for_training()
    launcher("resume", launcher.run)
    wait_for(lambda: launcher.process("w-0")["state"] == "running")
    launcher.signal("w-1")
    launcher.wait_for_training()
    assert "learner" not in restarts(launcher)
