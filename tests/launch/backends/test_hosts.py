"""One run on several hosts: over real ssh, under real Slurm, and by joining."""

import os
import signal
import sys

import psutil
import pytest
from cluster import Cluster, needs
from harness import LAUNCH, SMALL, command_lines, contents_of, needs_tmux, processes_naming, tmux, wait_for
from servers import needs_rpc

from worker.run.folder import RunFolder

ECHO = [*SMALL, "-e", "paced:Echo-v0", "-g", 0, "-lr", 0.01, "--entropy-coef", 0.2, "-ms", 0, "--eval-num", 5]
PREEMPTION = """
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=low Nodes=ALL PriorityTier=0 GraceTime=4
"""


@pytest.fixture
def make_cluster(launcher):
    launcher.bring_user_code()
    clusters = []

    def make(*names):
        clusters.append(Cluster(*names))
        return clusters[-1]

    yield make
    for cluster in clusters:
        cluster.close()


def place(launcher, name):
    process = launcher.process(name)
    return process["host"], process["state"]


@pytest.mark.matrix
def test_a_curriculum_reaches_the_workers_of_other_hosts(launcher, make_cluster):
    needs("ssh", "sshd")
    cluster = make_cluster("login", "a")
    cluster.start_ssh()
    flags = "-e levels:Levels --env-arg pause=0.002 --callback levels:Harder --eval-freq 300 -ms 0 -m nohup --hosts a"
    cluster.hosts[0].launcher(launcher.directory)(*SMALL, *flags.split(), "-l", launcher.run)
    assert place(launcher, "w-0") == ("a", "running")
    wait_for(lambda: (launcher.status()["training_return"] or 0) > 12)


@needs_tmux
def test_three_hosts_learn_through_a_partition_and_a_dead_host_and_stop_clean(launcher, make_cluster):
    needs("ssh", "sshd", "ss")
    cluster = make_cluster("login", "a", "b", "c")
    cluster.start_ssh()
    login, a, b, c = cluster.hosts
    launcher.run = launcher.directory / """it's a "$HOME" !run;"""
    (launcher.directory / "hostfile").write_bytes(b"\xef\xbb\xbf# servers\r\na slots=0\r\n\r\nb:1\r\nc slots=1\r\n")
    flags = *ECHO, "-w", 2, "--hosts", "hostfile", "--host-timeout", 8, "-l", launcher.run
    flags += "--checkpoint-interval", 2, "--eval-freq", 2000
    output = login.launcher(launcher.directory)(*flags, env={"TOKEN": "it's $new;"}, both=True)

    assert (launcher.status()["transport"], "RPC" in output) == ("zmq", False)
    keys = RunFolder(launcher.run).read_keys()
    assert not [secret for secret in (*keys, "$new;") if secret in output + command_lines()]
    assert [host.processes() for host in (a, b, c)] == [["host-0", "ps-0"], ["host-1", "w-0"], ["host-2", "w-1"]]
    for host in cluster.hosts:
        assert {port.split(":")[0] for port in host.listening() if not port.endswith(":22")} == {host.address}
    assert "connected to None with it's $new;" in launcher("logs", launcher.run, "w-1")
    wait_for(lambda: "Global step" in tmux("capture-pane", "-p", "-t", "=e:w-1"))
    windows = tmux("list-windows", "-t", "=e", "-F", "#{window_name}").split()
    assert sorted(windows) == sorted(process["name"] for process in launcher.status()["processes"])
    assert "live run on login" in c.launcher(launcher.directory)(*flags, "--overwrite", expect=2)

    cluster.cut_off(c)
    assert "w-2 joined" in b.launcher(launcher.directory)("join", launcher.run, "-w", 1)
    wait_for(lambda: place(launcher, "w-1") == ("c", "lost"))
    wait_for(lambda: not c.processes())
    launcher.wait_for_training()
    assert place(launcher, "w-2") == ("b", "running")
    assert launcher.log("chief").count("Training starts from") == 1

    cluster.reconnect(c)
    saved = wait_for(lambda: launcher.status()["checkpoint_step"])
    cluster.cut_off(a)
    a.power_off()
    wait_for(lambda: place(launcher, "w-1") == ("c", "running"))
    wait_for(lambda: launcher.log("chief").count("Training starts from") >= 2)
    launcher.wait_for_training()
    assert launcher.process("ps-0")["host"] in ("b", "c")
    wait_for(
        lambda: "Global step" in launcher.log("w-1").rpartition("started as")[2], "the worker that came back to push"
    )
    wait_for(lambda: launcher.status()["latest_score"] == 10, "the task to be learned")
    assert float(launcher.scores()[0]["reward"]) < 8

    step = launcher.status()["step"]
    c.launcher(launcher.directory).run_script(launcher.run / "kill.sh")
    assert not {"ps-0", "w-0", "w-1", "w-2"} & {*b.processes(), *c.processes()}
    status = launcher.wait_for_end()
    assert status["state"] == "stopped"
    assert status["checkpoint_step"] >= step >= saved
    wait_for(lambda: not tmux("list-sessions"))
    holders = [name for name, data in contents_of(launcher.run).items() if any(key.encode() in data for key in keys)]
    assert list(map(str, holders)) == ["state/keys.json"]


def test_rpc_across_hosts_takes_the_flag_that_calls_it_insecure(launcher, make_cluster):
    needs("ssh", "sshd", "ss")
    needs_rpc()
    cluster = make_cluster("login", "a")
    cluster.start_ssh()
    login, a = cluster.hosts
    there, flags = login.launcher(launcher.directory), (*ECHO, "-m", "nohup", "--hosts", "a", "-l", launcher.run)
    assert "accept that with --insecure-rpc" in there(*flags, "--transport", "rpc", expect=2)
    assert "whoever can reach eth0 (10.77.0.1) can run code" in there(*flags, "--insecure-rpc", both=True)
    assert launcher.status()["transport"] == "rpc"
    assert RunFolder(launcher.run).record("ps-0").read().address.removeprefix("uv://") in a.listening()
    there("stop", launcher.run)


def test_each_unfit_host_is_named_before_anything_starts(launcher, make_cluster):
    needs("ssh", "sshd", "ss")
    cluster = make_cluster("login", "fit", "apart", "bare", "off")
    cluster.start_ssh()
    login, _, apart, bare, off = cluster.hosts
    launcher.run.mkdir()
    apart.sh(f"mount -t tmpfs tmpfs {launcher.run}")
    bare.sh(f"mount --bind /dev/null {sys.executable}")
    off.sh("kill $(cat /run/sshd.pid)")
    wait_for(lambda: not off.listening())

    there = login.launcher(launcher.directory)
    errors = there.start("-w", 4, "--hosts", "fit,apart,bare,off", expect=2).removeprefix("Error: ").splitlines()
    assert [error.split(":")[0].split("/")[0] for error in errors] == [
        "apart does not share the run folder ",
        "bare lacks the Python environment",
        "off cannot be reached without a prompt",
    ]
    login.sh("ip link add name ib0 type bridge; ip address add 10.77.1.1/24 dev ib0")
    assert "fit has no interface ib0" in there.start("--hosts", "fit", "--interface", "ib0", expect=2)
    assert not (launcher.run / "run.json").exists()


def test_a_slurm_job_saves_when_it_is_requeued_and_continues_from_that_step(launcher, make_cluster, monkeypatch):
    needs("slurmctld", "slurmd", "sbatch", "munged", "ss")
    cluster = make_cluster("login", "a", "b")
    cluster.start_slurm(monkeypatch)
    login, a, b = cluster.hosts
    there, folder = login.launcher(launcher.directory), RunFolder(launcher.directory / "it's 100%j")
    there.run = launcher.run = folder.path
    flags = *ECHO, "-m", "slurm", "-ps", 2, "--nodes", 2, "--checkpoint-interval", 1000, "-l", folder.path
    assert "invalid partition" in there(*flags, "--sbatch", "-p nowhere", expect=2)
    there(*flags, "--eval-freq", "1e9", "--auto-requeue", "--sbatch", """--time 20 --comment "it's #1" """)
    job = folder.job.read().id
    assert login.sh(f"squeue --noheader --jobs={job} --format='%l %k'") == "20:00 it's #1"

    def wait_until_queued_and_saved():
        wait_for(lambda: login.sh("squeue --noheader --format=%T") == "PENDING", "the job to be requeued")
        status = there.status_by_command()
        assert f"job {job} is PENDING" in status["reason"]
        assert (status["state"], status["warnings"], a.processes(), b.processes()) == ("starting", [], [], [])
        return status["checkpoint_step"]

    step = wait_for(lambda: folder.progress.read().step)
    assert b.processes() == ["host-0", "ps-1"]
    login.sh(f"scontrol update partition=main state=down; scontrol requeue {job}")
    saved = wait_until_queued_and_saved()
    assert saved >= step
    assert "already under way" in there("resume", folder.path, expect=2)

    login.sh(f"scontrol update job={job} StartTime=now; scontrol update partition=main state=up")
    wait_for(lambda: folder.progress.read().step > saved, "the job to train on")
    assert f"Training starts from step {saved:,}." in launcher.log("chief")
    login.sh("scontrol update partition=main state=down")
    login.sh(f"scancel --batch --signal=USR1 {job}")  # What Slurm sends ahead of the time limit.
    assert wait_until_queued_and_saved() > saved

    there("stop", folder.path)
    assert there.status_by_command()["state"] == "stopped"
    assert not login.sh("squeue --noheader")

    # A job that has to wait for its nodes is queued, though `sbatch --test-only` refuses it.
    login.sh("scontrol update node=a,b state=drain reason=repair; scontrol update partition=main state=up")
    assert "failure" in login.sh("sbatch --test-only --wrap true 2>&1 || :")
    before = contents_of(folder.path)
    replacing = there.in_background(*flags, "--overwrite")
    wait_for(lambda: folder.job.read().id not in (None, job), "the job to be queued")
    assert "again holds what it was to replace" in there("stop", folder.path)
    replacing.communicate()
    assert not login.sh("squeue --noheader")
    assert contents_of(folder.path) == before
    login.sh("scontrol update node=a,b state=resume")

    # In an allocation of the user's own. If that is requeued, not even --overwrite starts the run afresh.
    flags = " ".join(map(str, [LAUNCH, *ECHO, "-m", "slurm", "-ms", 200, "-l", "own", "--overwrite", "--wait"]))
    script = f"{flags} && SLURM_RESTART_COUNT=1 {flags}"
    output = login.sh(f"cd {launcher.directory}; salloc --quiet --nodelist=b sh -c '{script}'")
    assert output.count("The run finished") == 2
    assert (launcher.directory / "own" / "e.w-0.out").read_text().count("w-0 started as") == 1
    assert "on b." in (launcher.directory / "own" / "e.w-0.out").read_text()


def test_a_preempted_job_saves_at_the_warning_and_comes_back_with_its_replay(launcher, make_cluster, monkeypatch):
    needs("slurmctld", "slurmd", "sbatch", "munged", "ss")
    cluster = make_cluster("login", "a", "b")
    cluster.start_slurm(monkeypatch, PREEMPTION)
    login, _, b = cluster.hosts
    there, folder = login.launcher(launcher.directory), RunFolder(launcher.run)
    flags = *ECHO, "-a", "ACER", "--learning-starts", 50, "--h-dim", "256,256", "-ps", 2, "-w", 2, "--eval-freq", "1e9"
    there(*flags, "--checkpoint-interval", 1000, "-m", "slurm", "--nodes", 2, "--sbatch=-p low", "-l", folder.path)
    assert b.processes() == ["host-0", "ps-1", "w-1"]
    step, job = wait_for(lambda: folder.progress.read().step), folder.job.read().id

    rival = login.sh("sbatch --parsable --partition=main --nodes=2 --exclusive --output=/dev/null --wrap 'sleep 600'")
    wait_for(lambda: folder.checkpoint_steps()[-1] >= step, "the save at the first signal")
    wait_for(lambda: login.sh(f"squeue --noheader --format=%T --jobs={job}") == "PENDING", "the job to be requeued")
    saved = folder.checkpoint_steps()[-1]
    login.sh(f"scancel {rival}; scontrol update job={job} StartTime=now")
    wait_for(lambda: folder.progress.read().step > saved and not folder.ending(), "the job to train on")
    assert "from step 0." not in launcher.log("chief").partition("from step 0.")[2]
    for name in ("w-0", "w-1"):
        wait_for(lambda name=name: "steps of replay" in launcher.log(name).rpartition("started as")[2])
    there("stop", folder.path)


def test_workers_join_and_leave_a_run_on_its_own_host(launcher):
    launcher.bring_user_code()
    launcher(*ECHO, "-m", "nohup", "-ps", 0, "-r", "sim:0", "-l", launcher.run)
    assert "2 workers need as many addresses" in launcher("join", launcher.run, "-w", 2, "-r", "sim:1", expect=2)
    assert "only on the loopback" in launcher("join", launcher.run, "-w", 1, "-r", "x", "--interface", "e0", expect=2)
    assert "launch.process w-1 " in launcher("join", launcher.run, "-w", 1, "-r", "sim:1", "-d")

    joiners = [launcher.in_background("join", launcher.run, "-w", 1, "-r", f"sim:{n}", "--wait") for n in (1, 2)]
    wait_for(lambda: all("Global step" in launcher.log(name) for name in ("w-1", "w-2")))
    addresses = {launcher.log(name).partition("connected to ")[2][:5]: name for name in ("w-1", "w-2")}
    assert sorted(addresses) == ["sim:1", "sim:2"]

    leaving, orphaned = (psutil.Process(launcher.process(addresses[key])["pid"]) for key in sorted(addresses))
    joiners[0].send_signal(signal.SIGINT)
    os.kill(RunFolder(launcher.run).lock(addresses["sim:2"].replace("w-", "join-")).holder(), signal.SIGKILL)
    assert f"{addresses['sim:1']} left" in joiners[0].communicate()[0]
    assert "agent was killed" in joiners[1].communicate()[0]
    assert [joiner.returncode for joiner in joiners] == [0, 1]
    wait_for(lambda: not {leaving, orphaned} & set(processes_naming(launcher.run)))
    launcher.wait_for_training()
    assert [process["name"] for process in launcher.status()["processes"]] == ["monitor", "chief", "w-0", "test"]
    launcher("stop", launcher.run)
    assert "only a run that is training" in launcher("join", launcher.run, "-w", 1, "-r", "sim:1", expect=2)
