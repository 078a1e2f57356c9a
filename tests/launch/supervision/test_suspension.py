"""A job on several hosts that is suspended as a whole, as by Slurm's gang scheduling."""

import contextlib
import signal
import time

import psutil
import pytest
from cluster import Cluster, needs
from harness import processes_naming, wait_for

from worker.run.folder import RunFolder

HOST_TIMEOUT = 4


def test_a_suspended_job_goes_on_and_its_hosts_restart_the_code_that_it_started_with(launcher):
    needs("ssh", "sshd", "ss")
    with contextlib.closing(Cluster("login", "a")) as cluster:
        cluster.start_ssh()
        flags = *launcher.paced(), "-a", "PPO", "--rollout-steps", 64, "-ms", 0, "--checkpoint-interval", 1000
        cluster.hosts[0].launcher(launcher.directory).start(*flags, "--hosts", "a", "--host-timeout", HOST_TIMEOUT)
        before, began = launcher.status(), time.monotonic()
        assert {each["name"] for each in before["processes"] if each["host"] == "a"} == {"ps-0", "w-0"}

        processes = processes_naming(launcher.run)
        for number, pause in ((signal.SIGSTOP, 2 * HOST_TIMEOUT), (signal.SIGCONT, 0)):
            for process in processes:
                process.send_signal(number)
            time.sleep(pause)
        launcher.wait_for_training()
        after = launcher.status()
        assert all(map(psutil.Process.is_running, processes))
        assert (after["warnings"], launcher.log("chief").count("Training starts from")) == ([], 1)
        assert "lost" not in launcher.log("monitor")
        assert after["seconds"] - before["seconds"] < time.monotonic() - began - HOST_TIMEOUT

        (launcher.directory / "paced.py").write_text("raise SystemError('edited')")
        (worker,) = [each for each in processes if "w-0" in each.info["cmdline"]]
        worker.kill()
        wait_for(lambda: launcher.log("w-0").count("started as") == 2)
        wait_for(lambda: "Global step" in launcher.log("w-0").rpartition("started as")[2])
        assert "edited" not in launcher.log("w-0")


@pytest.mark.matrix
def test_a_slurm_job_runs_the_code_that_it_was_submitted_with_and_goes_on_after_scontrol_suspend(launcher, monkeypatch):
    needs("slurmctld", "slurmd", "sbatch", "munged", "ss")
    with contextlib.closing(Cluster("login", "a", "b")) as cluster:
        cluster.start_slurm(monkeypatch)
        login, folder = cluster.hosts[0], RunFolder(launcher.run)
        there = login.launcher(launcher.directory)
        flags = *launcher.paced(), "-ms", 0, "-ps", 2, "-w", 2, "--nodes", 2, "--host-timeout", HOST_TIMEOUT
        there.start(*flags, "--sbatch", "--hold", mode="slurm")
        (launcher.directory / "paced.py").write_text("raise SystemError('edited')")
        job = folder.job.read().id
        login.sh(f"scontrol release {job}")
        wait_for(lambda: there.status_by_command()["state"] == "running" and folder.record("test").read().ready)

        login.sh(f"scontrol suspend {job}")
        time.sleep(3 * HOST_TIMEOUT)
        step = folder.progress.read().step
        login.sh(f"scontrol resume {job}")
        wait_for(lambda: folder.progress.read().step > step + 2000)
        assert not any(process["restarts"] for process in there.status_by_command()["processes"])
        assert ("lost" in launcher.log("monitor"), launcher.log("chief").count("Training starts from")) == (False, 1)
