"""Whole runs, from the command to the result."""

import json
import os
import pty
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import psutil
import pytest
from harness import LAUNCH, SMALL, TMUX, in_matrix, needs_tmux, processes_naming, tmux, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.mark.parametrize(
    ("mode", "alg", "servers"),
    [pytest.param("tmux", "VPN", 2, marks=needs_tmux), ("nohup", "Q", 0), in_matrix("child", "A3C", 1)],
)
def test_a_run_finishes_by_itself_in_an_awkward_folder(launcher, command, mode, alg, servers):
    launcher.run = launcher.directory / """it's a "$HOME" #{run} [red];"""
    flags = "-a", alg, "-ps", servers, "-w", 2, "-ms", "3e3", "--eval-freq", 1000, "--buf", 500, "--wait"
    output = launcher.start(*flags, mode=mode)

    assert "finished" in output
    assert str(launcher.run) in launcher("status", launcher.run, env={"COLUMNS": "300"})
    status = launcher.wait_for_end()
    assert status == launcher.status_by_command()
    assert status["state"] == "finished"
    assert 3000 <= status["checkpoint_step"] == status["step"] < 3200
    scores = launcher.scores()
    assert list(scores[0]) == ["epoch", "reward", "stderr", "episodes", "step", "seconds"]
    assert [int(row["epoch"]) for row in scores] == sorted({int(row["step"]) // 1000 for row in scores})
    assert (scores[0]["step"], scores[-1]["step"]) == ("0", str(status["step"]))
    assert all(launcher.log(process["name"]) for process in status["processes"])
    assert not tmux("list-sessions") if mode == "tmux" else not any(p["restarts"] for p in status["processes"])

    tags = EventAccumulator(str(launcher.run / "events" / "train")).Reload().Tags()["scalars"]
    expected = {"train/return", "loss/value", "train/lr", "train/gradient_norm", "train/staleness"}
    assert set(tags) >= expected | (set() if alg == "A3C" else {"train/epsilon"})

    as_the_tester = json.loads(command("eval", launcher.run, "--seed", 0, "--json"))
    assert as_the_tester["mean"] == pytest.approx(max(float(row["reward"]) for row in scores[1:]), abs=1e-5)
    assert as_the_tester["baselines"]["optimal"]["mean"] > as_the_tester["baselines"]["greedy"]["mean"] > 6
    repeated = subprocess.run(["sh", launcher.run / "cmd.sh", "-d"], capture_output=True, text=True, check=True)
    assert "-ms 3000" in repeated.stdout


def served_tags(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(f"{url}data/plugin/scalars/tags").read().decode()
    except urllib.error.HTTPError:  # TensorBoard can trip over a tag that it is just loading.
        return ""


@needs_tmux
def test_tmux_shows_the_run_and_leaves_other_sessions_alone(launcher, command):
    subprocess.run(["tmux", "new-session", "-d", "-s", "experiment"], env=os.environ | {"TOKEN": "stale"}, check=True)
    launcher.start(*launcher.paced(), "-r", "sim:1", "--tensorboard", mode="tmux", env={"TOKEN": "it's $new;"})
    windows = tmux("list-windows", "-t", "=e", "-F", "#{window_name}#{?window_active,*,}").split()
    assert windows == ["monitor*", "chief", "ps-0", "w-0", "test", "tb"]
    wait_for(lambda: "steps/s" in tmux("capture-pane", "-p", "-t", "=e:monitor"))
    wait_for(lambda: "Global step" in tmux("capture-pane", "-p", "-t", "=e:w-0"))
    assert "connected to sim:1 with it's $new;" in command("logs", launcher.run, "w-0")

    first_run, first_url = launcher.run, launcher.status()["tensorboard"]
    wait_for(lambda: "eval/greedy_score" in served_tags(first_url))
    listening = [c for p in processes_naming(first_run) for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert "live run" in launcher.start("--overwrite", expect=2)
    assert "already running" in launcher("resume", launcher.run, expect=2)

    launcher.run = launcher.directory / "second"
    assert "already has a session" in launcher.start("--session", "e", mode="tmux", expect=2)
    assert "tmux attach -t e-2" in launcher.start(*launcher.paced(), "--tensorboard", mode="tmux")
    assert launcher.status()["tensorboard"] != first_url

    subprocess.run(["sh", "-c", '. "$0"', first_run / "kill.sh"], check=True)
    wait_for(lambda: not processes_naming(first_run))
    assert tmux("list-sessions", "-F", "#{session_name}").split() == ["e-2", "experiment"]
    launcher.wait_for_training()


@pytest.mark.parametrize(
    "way", ["stop", in_matrix("sigterm"), "ctrl-c", "sigterm to all", pytest.param("kill-session", marks=needs_tmux)]
)
def test_every_way_to_stop_saves_and_leaves_nothing(launcher, way):
    mode = "tmux" if way == "kill-session" else "child"
    flags = *SMALL, *launcher.paced(), "-l", launcher.run, "-m", mode, "--checkpoint-interval", 1000
    waiting = launcher.in_background(*flags, "--wait")
    wait_for(lambda: "Stop" in waiting.stdout.readline())
    step = wait_for(lambda: launcher.status()["step"])
    if way == "stop":
        launcher.signal("ps-0", signal.SIGSTOP)
        launcher("stop", launcher.run)
    elif way == "sigterm":
        launcher.signal("monitor", signal.SIGTERM)
    elif way == "ctrl-c":
        waiting.send_signal(signal.SIGINT)
    elif way == "sigterm to all":
        for process in launcher.status()["processes"]:
            os.kill(process["pid"], signal.SIGTERM)
    else:
        tmux("kill-session", "-t", "=e")
    assert "The run stopped" in waiting.communicate()[0]
    assert waiting.returncode == 0
    status = launcher.wait_for_end()
    assert status["state"] == "stopped"
    assert status["checkpoint_step"] >= step


@pytest.mark.parametrize("mode", [TMUX, in_matrix("nohup"), in_matrix("child")])
def test_a_failed_start_shows_the_error_and_leaves_nothing(launcher, mode):
    launcher.bring_user_code()
    (launcher.directory / "raise").touch()
    error = launcher.start("-e", "tasks:Faulty-v0", mode=mode, expect=1)
    assert "w-0 failed to start" in error
    assert "ZeroDivisionError: the simulator broke" in error
    assert launcher.wait_for_end()["state"] == "failed"


def in_terminal(launcher, *arguments, typed=""):
    """Runs the command as the leader of a new terminal, which then closes."""
    outer, inner = pty.openpty()
    command = ["setsid", "--ctty", "--wait", LAUNCH, *map(str, arguments)]
    process = subprocess.Popen(command, cwd=launcher.directory, stdin=inner, stdout=inner, stderr=inner)
    os.close(inner)
    os.write(outer, typed.encode())
    try:
        while os.read(outer, 4096):
            pass
    except OSError:
        pass
    status = process.wait()
    os.close(outer)
    return status


def test_a_run_outlives_its_terminal_and_is_replaced_only_on_request(launcher):
    flags = *SMALL, *launcher.paced(), "-l", launcher.run, "-m", "child"
    assert in_terminal(launcher, *flags) == 0
    launcher.wait_for_training()
    launcher("stop", launcher.run)
    old_run, old_kill = (launcher.run / "run.json").read_text(), (launcher.run / "kill.sh").read_text()

    assert "already holds a run" in launcher(*flags, expect=2)
    assert in_terminal(launcher, *flags, typed="\n") == 2
    (launcher.run / "checkpoints" / "mine.pt").touch()
    assert "mine.pt" in launcher(*flags, "--overwrite", expect=2)
    (launcher.run / "checkpoints" / "mine.pt").unlink()
    assert (launcher.run / "run.json").read_text() == old_run

    assert in_terminal(launcher, *flags, typed="y\n") == 0
    assert (launcher.run / "run.json").read_text() != old_run
    assert subprocess.run(["sh", "-c", old_kill], capture_output=True).returncode == 2
    launcher.wait_for_training()


@needs_tmux
def test_of_simultaneous_launches_one_gets_each_folder_and_each_gets_a_session(launcher):
    flags = *SMALL, *launcher.paced(), "-ps", 0, "--overwrite"
    racers = [launcher.in_background(*flags, "-l", launcher.directory / name) for name in "aab"]
    for racer in racers:
        racer.communicate()
    assert [racer.returncode for racer in racers] in ([0, 2, 0], [2, 0, 0])
    assert tmux("list-sessions", "-F", "#{session_name}").split() == ["e", "e-2"]


def test_a_run_that_is_live_in_another_container_is_not_taken_for_dead(launcher):
    elsewhere = ["unshare", "--pid", "--fork"]
    if subprocess.run([*elsewhere, "true"], capture_output=True).returncode:
        pytest.skip("a new process namespace needs root")
    launcher.start(*launcher.paced(), "-ps", 0)
    result = subprocess.run([*elsewhere, LAUNCH, "-l", launcher.run, "--overwrite"], capture_output=True, text=True)
    assert "holds a live run on" in result.stderr
    launcher.wait_for_training()


def test_without_tmux_it_falls_back_unless_tmux_was_asked_for(launcher):
    no_tmux = {"PATH": os.path.dirname(sys.executable)}  # noqa: PTH120
    assert " nohup " in launcher("-d", env=no_tmux)
    assert "tmux is not installed" in launcher.start(mode="tmux", env=no_tmux, expect=2)


@pytest.mark.parametrize(("flag", "value"), [("--max-time", 2), in_matrix("--target-score", -20)])
def test_the_other_ways_to_finish(launcher, flag, value):
    assert f"reached {flag} {value}" in launcher.start(flag, value, "--wait")
    assert launcher.scores()[-1]["step"] == str(launcher.wait_for_end()["checkpoint_step"])


def test_the_seed_decides_a_lone_workers_whole_run(launcher):
    def scores(seed):
        launcher.start("--seed", seed, "-ms", 500, "-ps", 0, "-lr", 0.01, "--wait", "--overwrite")
        return [(row["step"], row["reward"], row["stderr"]) for row in launcher.scores()]

    assert scores(1) == scores(1) != scores(2)
