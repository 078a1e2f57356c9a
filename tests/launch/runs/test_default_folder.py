"""Runs and sweeps that are given no folder, and folders of other users."""

import json
import os
import shutil
from pathlib import Path

import pytest
from harness import SMALL, processes_naming, wait_for

import launch
from launch.runs.default_folder import folder_name, next_free, of_requeued_job, reserved
from launch.runs.scripts import write_cmd_script
from worker.run.folder import RunFolder
from worker.run.state import BatchJob, Ending
from worker.settings import Settings

STORED = Path(__file__).parents[2] / "fixtures" / "format-1" / "run"
STORED_SWEEP = STORED.parents[1] / "sweep-format-1"
NOBODY = 65534


@pytest.mark.parametrize(
    ("parts", "name"),
    [
        (("ALE/Pong-v5", "PPO"), "ALE-Pong-v5-PPO"),
        (("../my envs.py:Grid", "sarsa:Sarsa"), "Grid-Sarsa"),
        (("openspiel:go(board_size=9)", "AlphaZero"), "go-board_size-9-AlphaZero"),
        (("teams:parallel_env", "PPO"), "teams-PPO"),
        (("x" * 300, "Q"), "x" * 60 + "-Q"),
    ],
)
def test_a_folder_is_named_for_the_task_and_the_algorithm(parts, name):
    assert folder_name(*parts) == name


def test_each_launch_gets_a_new_folder_and_an_unused_one_goes(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with reserved("a") as first, reserved("a") as second:
        assert (first, second) == (tmp_path / "runs/a", tmp_path / "runs/a-2")
    assert not any(tmp_path.iterdir())
    (tmp_path / "runs/a-9").mkdir(parents=True)
    assert next_free("a") == tmp_path / "runs/a-10"


def test_a_requeued_job_finds_the_folder_that_it_made(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    settings = Settings(alg="Q", mode="slurm")
    for name, job, seed in (("maze-Q", "7", 1), ("maze-Q-2", "8", 1), ("maze-Q-3", "8", 10)):
        (folder := RunFolder(f"runs/{name}")).state.mkdir(parents=True)
        folder.job.write(BatchJob(job))
        write_cmd_script(folder, settings, {"seed": seed})
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "a")
    assert of_requeued_job(settings, {"seed": 1}) is None
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    found = [of_requeued_job(settings, {"seed": seed}) for seed in (1, 10, 2)]
    assert found == [tmp_path / "runs/maze-Q-2", tmp_path / "runs/maze-Q-3", None]


def test_a_requeued_script_gets_past_a_run_that_has_finished(command, monkeypatch, tmp_path):
    folder = RunFolder(shutil.copytree(STORED, tmp_path / "run"))
    folder.job.write(BatchJob("8"))
    folder.clear_ending()
    folder.end(Ending("finished", "reached --max-step 4295"))
    for name, value in {"JOB_ID": "8", "JOB_NODELIST": "a", "RESTART_COUNT": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert "The run finished at step 4,295" in command(*SMALL, "-m", "slurm", "-l", folder.path, "--wait")


def test_a_dry_run_or_a_refusal_leaves_no_folder(command, tmp_path):
    assert str(tmp_path / "runs/maze-A3C") in command(*SMALL, "-d")
    assert "--init-from" in command(*SMALL, "--init-from", "missing.pt", expect=2)
    assert "holds none of yours" in command("status", expect=2)
    assert not any(tmp_path.iterdir())
    (tmp_path / "runs").touch()
    assert "runs: it is not a folder" in command(*SMALL, expect=2)


def test_a_run_and_a_sweep_start_under_runs_and_commands_take_the_newest(launcher, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED, tmp_path / "runs/maze-A3C")
    small = {"alg": "A3C", "model": "MLP", "num_workers": 1, "num_ps": 0, "mode": "nohup", "tensorboard": False}
    run = launch.train(**small, max_step=1, eval_num=1)
    assert run.path == launch.open_run().path == tmp_path / "runs/maze-A3C-2"
    run.wait()
    assert "Using runs/maze-A3C-2, the newest run." in launcher("status", both=True)
    assert json.loads(launcher("status", "--json"))["state"] == "finished"

    said = launcher("sweep", *SMALL, "-ps", 0, "-m", "nohup", "--grid", "seed=1", "--trial-cpus", 0)
    assert str(tmp_path / "runs/maze-A3C-sweep") in said
    assert "Using runs/maze-A3C-sweep, the newest run." in launcher("stop", both=True)
    wait_for(lambda: not processes_naming(tmp_path))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_folder_can_be_read_and_not_used(command, tmp_path):
    run, sweep = (shutil.copytree(each, tmp_path / "runs" / each.name) for each in (STORED, STORED_SWEEP))
    (empty := tmp_path / "empty").mkdir()
    for folder in (run, sweep, empty):
        os.chown(folder, NOBODY, NOBODY)
        for start in (SMALL, ["sweep", *SMALL, "--grid", "seed=1"]):
            assert "belongs to another user" in command(*start, "-l", folder, "--overwrite", expect=2)
    for folder in (run, sweep):
        for name in ("resume", "stop", "join"):
            assert "belongs to another user" in command(name, folder, expect=2)
        for method in ("resume", "stop"):
            with pytest.raises(launch.InputError, match="belongs to another user"):
                getattr(launch.open_run(folder), method)()
        command("status", folder)
    assert "holds none of yours" in command("status", expect=2)
    assert not any(empty.iterdir())
