"""A short version of every fault that a run must survive."""

import math
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from harness import TMUX, in_matrix, processes_naming, wait_for

import launch
from launch.supervision.health import Health
from worker.run.checkpoints import Checkpoint


def restarts(launcher):
    return {process["name"]: process["restarts"] for process in launcher.status()["processes"] if process["restarts"]}


@pytest.fixture
def faulty(launcher):
    launcher.bring_user_code()

    def start(*flags):
        launcher.start("-e", "tasks:Faulty-v0", "-ms", 0, *flags)
        return launcher.directory

    return start


@pytest.mark.parametrize("mode", [TMUX, in_matrix("nohup"), in_matrix("child")])
def test_each_role_restarts_alone(launcher, mode):
    two_shards = "-ps", 2, "--h-dim", "256,256", "--transport", "zmq" if mode == "child" else "auto"
    launcher.start(*launcher.paced(), *two_shards, "--tensorboard", "--checkpoint-interval", 1000, mode=mode)
    names = ["w-0", "test", "tb", "chief"]
    for name, pid in [(name, launcher.signal(name)) for name in names]:
        launcher.wait_for_restart(name, pid)
    launcher.wait_for_training()
    assert launcher.log("chief").count("Training starts from") == 1

    saved = wait_for(lambda: launcher.status()["checkpoint_step"], "the new chief to save at once")
    launcher.wait_for_restart("ps-1", launcher.signal("ps-1"))
    wait_for(lambda: launcher.log("chief").count("Training starts from") == 2)
    assert f"Training starts from step {saved:,}." in launcher.log("chief").rpartition("started as")[2]
    launcher.wait_for_training()

    launcher.signal("monitor")
    wait_for(lambda: "monitor is dead" in " ".join(launcher.status()["warnings"]))
    launcher.wait_for_training()
    assert launcher.status()["state"] == "running"
    pid = launcher.signal("w-0")
    launcher("resume", launcher.run)
    launcher.wait_for_restart("w-0", pid)
    launcher.wait_for_training()
    assert restarts(launcher) == dict.fromkeys(["monitor", *names, "ps-1"], 1) | {"w-0": 2}
    launcher("stop", launcher.run)
    assert launcher.wait_for_end()["state"] == "stopped"


def test_shared_memory_outlives_the_chief_and_goes_with_the_run(launcher):
    launcher.start(*launcher.paced(), "-ps", 0)
    launcher("stop", shutil.copytree(launcher.run, launcher.directory / "copy", ignore=shutil.ignore_patterns("*.pt*")))
    worker = psutil.Process(launcher.process("w-0")["pid"])
    (memory,) = {file.path for file in worker.open_files() if file.path.startswith("/dev/shm")}
    for name in ("chief", "w-0"):
        launcher.wait_for_restart(name, launcher.signal(name))
    launcher.wait_for_training()
    assert launcher.log("chief").count("Training starts from") == 1
    launcher("stop", launcher.run)
    assert not os.path.exists(memory)  # noqa: PTH110


def test_a_server_that_is_told_to_leave_has_the_chief_save_first(launcher):
    launcher.start(*launcher.paced(), "--checkpoint-interval", 1000, "--eval-freq", "1e9")
    step = wait_for(lambda: launcher.status()["step"])
    launcher.wait_for_restart("ps-0", launcher.signal("ps-0", signal.SIGTERM))
    wait_for(lambda: launcher.log("chief").count("Training starts from") == 2)
    assert int(re.findall(r"starts from step ([\d,]+)", launcher.log("chief"))[1].replace(",", "")) >= step


def test_a_run_finishes_without_its_monitor(launcher):
    launcher.start(*launcher.paced(), "--max-time", 4, "--tensorboard")
    launcher.signal("monitor")
    assert launcher.wait_for_end()["state"] == "finished"


@pytest.mark.parametrize("transport", ["auto", in_matrix("zmq")])
def test_frozen_processes_are_replaced_and_those_waiting_for_them_are_not(launcher, transport):
    launcher.start(*launcher.paced(), "--hang-timeout", 4, "--transport", transport)
    launcher.wait_for_restart("ps-0", launcher.signal("ps-0", signal.SIGSTOP))
    launcher.wait_for_training()
    assert "most recent call first" in launcher.log("ps-0")
    pid = launcher.signal("monitor", signal.SIGSTOP)
    wait_for(lambda: "monitor is frozen" in " ".join(launcher.status()["warnings"]))
    launcher("resume", launcher.run)
    launcher.wait_for_restart("monitor", pid)
    assert restarts(launcher) == {"monitor": 1, "ps-0": 1}


def test_a_hung_or_spinning_worker_has_its_stack_dumped_and_its_helpers_killed(launcher, faulty):
    directory = faulty("--hang-timeout", 3)
    for count, fault in enumerate(["hang", "spin"], 1):
        (directory / "helper").touch()
        wait_for(lambda: processes_naming(directory / "helper"))
        (directory / fault).touch()
        wait_for(lambda count=count: restarts(launcher) == {"w-0": count})
        (directory / fault).unlink()
        assert "tasks.py" in launcher.log("w-0").split("started as")[count].partition("hung")[2]
        wait_for(lambda: not processes_naming(directory / "helper"))
        launcher.wait_for_training()


def test_waiting_for_a_cpu_is_not_silence():
    core = str(min(os.sched_getaffinity(0)))
    spin = ["taskset", "-c", core, "sh", "-c", "while :; do :; done"]
    children = [subprocess.Popen(command) for command in (spin, ["nice", "-n", "19", *spin], ["sleep", "600"])]
    try:
        _, starved, asleep = [(psutil.Process(child.pid), Health()) for child in children]
        while not asleep[1].is_hung(2, is_ready=True):
            time.sleep(0.1)
            for process, health in (starved, asleep):
                health.update(process, beats=1, elapsed=0.1)
        assert starved[1].silence < 1
    finally:
        for child in children:
            child.kill()
            child.wait()


def test_a_crash_loop_fails_the_run_with_its_traceback(launcher, faulty):
    (faulty("--max-restarts", 1) / "raise").touch()
    assert launcher.wait_for_end()["state"] == "failed"
    assert restarts(launcher) == {"w-0": 1}
    assert "ZeroDivisionError: the simulator broke" in launcher("status", launcher.run)


def test_a_tester_that_always_hangs_cannot_keep_a_run_alive(launcher, faulty):
    (launcher.directory / "hang-test").touch()
    faulty("--max-time", 1, "--hang-timeout", 3, "--max-restarts", 1)
    status = launcher.wait_for_end()
    assert (status["state"], restarts(launcher)) == ("failed", {"test": 1})
    assert "test hung" in status["reason"]

    launcher("resume", launcher.run, "--hang-timeout", 600)
    assert launcher.status()["state"] == "running"
    (launcher.directory / "hang-test").unlink()
    assert launcher.wait_for_end()["state"] == "finished"


def test_a_broken_tensorboard_holds_up_nothing_and_processes_leave_when_their_folder_is_moved(launcher):
    (launcher.directory / "sitecustomize.py").write_text("import sys; sys.modules['tensorboard.program'] = None")
    launcher.start(*launcher.paced(), "--tensorboard", env={"PYTHONPATH": str(launcher.directory)})
    assert "TensorBoard keeps failing" in launcher.status()["warnings"][0]
    launcher.wait_for_training()

    launcher.signal("monitor")
    moved = launcher.run.rename(launcher.directory / "moved")
    wait_for(lambda: not processes_naming(launcher.run))
    assert (launcher.run.exists(), (moved / "run.json").exists()) == (False, True)


def test_no_progress_fails_the_run(launcher, faulty):
    (faulty("--stall-timeout", 5) / "hang").touch()
    status = launcher.wait_for_end()
    assert status["state"] == "failed"
    assert "No update arrived" in status["reason"]
    assert "tasks.py" in status["reason"]
    assert " in hang\n" in status["reason"]


def test_a_round_may_take_longer_than_the_stall_timeout_while_its_steps_come(launcher):
    flags = "-a", "PPO", *launcher.paced(), "--wrapper", "paced:Slower", "-w", 1, "--num-envs", 1, "--eval-num", 1
    launcher.start(*flags, "--rollout-steps", 64, "-ms", 100, "--stall-timeout", 5, "--wait")
    assert launcher.status()["state"] == "finished"


def test_a_reward_that_is_not_finite_is_named_and_fails_the_run_only_if_it_persists(launcher, faulty):
    directory = faulty("--max-restarts", 1)
    (directory / "nan-once").touch()
    [warning] = wait_for(lambda: launcher.status()["warnings"])
    named = (
        r"w-0, near global step [\d,]+: tasks:Faulty-v0 \(instance \d+, step \d of its episode\): step\(\) returned nan"
    )
    assert re.search(f"{named} as the reward", warning)
    wait_for(lambda: launcher.process("w-0")["restarts"] == 1)
    launcher.wait_for_training()
    (directory / "nan").touch()
    status = launcher.wait_for_end()
    assert status["state"] == "failed"
    assert re.search(named, status["reason"])
    assert all(math.isfinite(point["value"]) for point in launch.open_run(launcher.run).curves())
    for path in (launcher.run / "checkpoints").iterdir():
        assert all(vector.isfinite().all() for vector in Checkpoint.load(path).snapshot.vectors.values())
