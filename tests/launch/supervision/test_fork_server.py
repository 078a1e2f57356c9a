"""Processes are forked from one warm parent, and are none the worse for it."""

import shlex
import signal
import subprocess

import psutil
from harness import needs_tmux, processes_naming, tmux, wait_for


def fork_servers(launcher):
    return [each for each in processes_naming(launcher.run) if "launch.commands.fork_server" in each.info["cmdline"]]


def parent_of(launcher, name):
    return psutil.Process(launcher.process(name)["pid"]).parent()


def test_the_parent_is_clean_and_its_death_costs_only_a_slower_restart(launcher):
    flags = launcher.paced()
    with (launcher.directory / "paced.py").open("a") as module:
        module.write("\nimport os\nprint(os.getpid(), file=open('importers', 'a'), flush=True)\n")
    launcher.start(*flags, "-w", 2)
    (server,) = fork_servers(launcher)
    assert {parent_of(launcher, name) for name in ("chief", "ps-0", "w-0", "w-1", "test")} == {server}
    assert server.num_threads() == 1
    assert str(server.pid) not in (launcher.directory / "importers").read_text().split()
    worker = psutil.Process(launcher.process("w-1")["pid"])
    assert [word for word in worker.cmdline() if word][-3:] == ["launch.process", "w-1", str(launcher.run)]
    wait_for(lambda: 0 < launcher.process("ps-0")["memory"] < server.memory_info().rss / 3, "its unshared memory")

    server.kill()
    launcher.wait_for_restart("w-0", launcher.signal("w-0"))
    launcher.wait_for_training()
    assert launcher.process("w-1")["pid"] == worker.pid

    def is_forked_again():
        launcher.wait_for_restart("test", launcher.signal("test"))
        return parent_of(launcher, "test") in fork_servers(launcher)

    assert is_forked_again() or is_forked_again()
    launcher.wait_for_restart("test", launcher.signal("test", signal.SIGSEGV))
    assert "test died of signal 11" in launcher.log("monitor")
    launcher("stop", launcher.run)
    assert launcher.wait_for_end()["state"] == "stopped"


def test_a_dry_runs_command_still_works_when_typed_by_hand(launcher):
    flags = launcher.paced()
    launcher.start(*flags)
    (line,) = [each for each in launcher.start(*flags, "--dry-run").splitlines() if "launch.process w-0 " in each]
    launcher.signal("monitor")
    old = launcher.signal("w-0")
    wait_for(lambda: launcher.process("w-0")["pid"] != old)
    with subprocess.Popen(line, shell=True, cwd=launcher.directory) as typed:
        launcher.wait_for_restart("w-0", old)
        launcher.wait_for_training()
        launcher("stop", launcher.run)
    assert typed.returncode == 0, shlex.split(line)


@needs_tmux
def test_a_window_shows_its_process_and_closing_it_restarts_that(launcher):
    launcher.start(*launcher.paced(), mode="tmux")
    for action in (["kill-window"], ["send-keys", "C-c"]):
        pid = launcher.process("w-0")["pid"]
        wait_for(lambda pid=pid: f"started as process {pid}" in tmux("capture-pane", "-p", "-S", "-", "-t", "=e:w-0"))
        tmux(action[0], "-t", "=e:w-0", *action[1:])
        launcher.wait_for_restart("w-0", pid)
    assert sorted(tmux("list-windows", "-F", "#{window_name}").split()) == ["chief", "monitor", "ps-0", "test", "w-0"]
    launcher("stop", launcher.run)
    wait_for(lambda: not tmux("list-sessions"))
