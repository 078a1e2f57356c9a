"""A run in tmux belongs to its caller, and not to the tmux server."""

import os
import resource
import signal
import subprocess
import sys

import psutil
from harness import Launcher, needs_tmux, tmux, wait_for

from launch.backends.plan import ProcessSpec
from launch.backends.signalling import send
from launch.backends.spawn import spawn


@needs_tmux
def test_a_run_has_its_callers_resources_and_outlives_the_job_of_an_older_server(launcher):
    subprocess.run(["tmux", "new-session", "-d", "-s", "older"], check=True)
    server = psutil.Process(int(tmux("display-message", "-p", "#{pid}")))
    cpu, niceness = max(os.sched_getaffinity(0)), os.nice(0) + 1
    caller = Launcher(launcher.directory, f"taskset -c {cpu} nice -n 1 prlimit --core=12345:12345".split())
    caller.start(*launcher.paced(), "--tensorboard", "--tb-port", 0, mode="tmux")
    pids = {process["name"]: process["pid"] for process in launcher.status()["processes"]}
    for process in map(psutil.Process, pids.values()):
        resources = process.cpu_affinity(), process.nice(), process.rlimit(resource.RLIMIT_CORE)
        assert resources == ([cpu], niceness, (12345, 12345))
        assert server not in process.parents()  # A cgroup is inherited in the same way.
    wait_for(lambda: "steps/s" in tmux("capture-pane", "-p", "-t", "=e:"), "the dashboard")

    # As Slurm ends a job: all that is in its cgroup, which holds the server and the shells of the windows.
    for process in [server, *server.children()]:
        send(process, signal.SIGTERM)
    wait_for(lambda: not tmux("list-sessions"))
    launcher.wait_for_restart("w-0", launcher.signal("w-0"))
    launcher.wait_for_training()
    assert launcher.process("monitor")["pid"] == pids["monitor"]
    launcher("stop", launcher.run)


def test_a_detached_child_hears_the_signals_that_its_caller_blocks_or_ignores(tmp_path):
    spec = ProcessSpec("child", ("grep", "-E", "SigBlk|SigIgn", "/proc/self/status"), {}, tmp_path / "log")
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert os.waitpid(spawn(spec, new_session=True), 0)[1] == 0
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGHUP, handler)
    blocked, ignored = (int(word, 16) for word in spec.log.read_text().split()[1::2])
    assert (blocked, ignored >> (signal.SIGHUP - 1) & 1) == (0, 0)


def test_libtmux_is_imported_only_when_tmux_is_driven():
    code = "import sys, launch.cli.commands, launch.runs.start, launch.process; sys.exit('libtmux' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
