"""Sweeps with real processes."""

import contextlib
import csv
import json
import os
import shlex
import signal

import psutil
from harness import needs_tmux, processes_naming, tmux, wait_for

from launch.sweeps.folder import SweepFolder
from launch.sweeps.status import Observer

QUIZ = shlex.split("-e quiz:Quiz-v0 -a A3C --h-dim 16 -w 1 -ps 0 --num-envs 16 -n 4 --eval-freq 4000 --eval-num 200")


def results(launcher):
    with (launcher.run / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_crash_is_recorded_and_a_hopeless_learning_rate_is_pruned(launcher):
    launcher.bring_user_code()
    presets = {
        "broken": "env-arg = { broken = true }\nlr = 1e-9",
        "hopeless": "lr = 1e-9\nmax-step = 1e12",  # It ends only if it is pruned.
        "good one": "lr = 0.02\nmax-step = 12000",
    }
    for name, text in presets.items():
        (launcher.directory / f"{name}.toml").write_text(text)
    grid = "preset=" + ",".join(f"{name}.toml" for name in presets)
    room = ["--max-parallel", 2, "--trial-cpus", 0, "--trial-memory", 0, "--reserve-memory", 0]
    output = launcher("sweep", *QUIZ, "--grid", grid, *room, "--grace", 0, "-l", launcher.run, "-m", "nohup", "--wait")

    broken, hopeless, good = results(launcher)
    assert (broken["state"], hopeless["state"], good["state"]) == ("failed", "pruned", "finished")
    assert "ZeroDivisionError: the quiz broke" in broken["reason"]
    assert "against the others' median" in hopeless["reason"]
    assert good["rank"] == "1"
    assert float(good["score"]) > float(hopeless["score"]) + 0.2
    assert shlex.split(output.splitlines()[-1])[:3] == ["launch", "--preset", "good one.toml"]
    wait_for(lambda: not processes_naming(launcher.run), "every process to be gone")
    pruned_run = json.loads(launcher("status", launcher.run / "trial-001", "--json"))
    assert pruned_run["state"] == "stopped"
    assert pruned_run["checkpoint_step"] > 0


@needs_tmux
def test_a_killed_sweep_resumes_without_repeating_and_a_stop_leaves_nothing(launcher):
    launcher.bring_user_code()
    folder = SweepFolder(launcher.run)
    command = ["sweep", *QUIZ, "--grid", "max-step=100,1e12,200", "--no-prune", "--max-parallel", 1, "-l", launcher.run]
    assert "tmux attach -t e" in launcher(*command)
    observer = Observer(folder)
    wait_for(lambda: any(folder.run(1).checkpoint_steps()), "the second trial to save")
    wait_for(lambda: "1 finished, 1 running, 1 waiting" in tmux("capture-pane", "-p", "-t", "e"), "the leaderboard")
    assert "holds a live sweep" in launcher(*command, "--overwrite", expect=2)
    first_launch = folder.run(0).read_run().launch_id

    def kill_scheduler():
        os.kill(folder.scheduler_lock.holder(), signal.SIGKILL)
        wait_for(lambda: "scheduler is dead" in (observer.status().reason or ""), "the scheduler to be missed")

    kill_scheduler()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes_naming(launcher.run):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    wait_for(lambda: observer.status().state == "failed", "every process to be gone")
    saved = folder.run(1).checkpoint_steps()[-1]
    launcher(*command, "-m", "nohup")
    assert f"Training starts from step {saved:,}" in folder.run(1).log("e", "chief").read_text()

    # A trial trains on without the scheduler, and the next one takes it over.
    worker = folder.run(1).lock("w-0").holder()
    kill_scheduler()
    launcher("resume", launcher.run)
    wait_for(lambda: observer.status().waiting_for == "--max-parallel", "the running trial to be counted")
    assert folder.run(1).lock("w-0").holder() == worker

    assert "Next: launch resume" in launcher("stop", launcher.run)
    assert not folder.is_live()
    wait_for(lambda: not processes_naming(launcher.run), "every process to be gone")
    assert [row["state"] for row in results(launcher)] == ["finished", "stopped", "waiting"]
    assert folder.run(0).read_run().launch_id == first_launch
    assert not folder.run(2).path.exists()
