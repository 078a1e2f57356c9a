"""Handing out jobs, and round-based runs with real processes."""

import json
import subprocess

import pytest
import torch
from harness import LAUNCH, PATIENCE, wait_for

from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.training import job_board
from worker.training.job_board import JobBoard


def last_checkpoint(launcher):
    folder = RunFolder(launcher.run)
    return Checkpoint.load(folder.checkpoint(folder.checkpoint_steps()[-1]))


def test_a_restarted_workers_job_is_handed_out_again():
    board = JobBoard()
    early = board.exchange("w-0", None)
    assert not early.done()
    results = board.post(["a", "b"])
    assert early.result(0)[1] == "a"
    ticket, job = board.exchange("w-0", None).result(0)
    assert job == "a"
    assert board.exchange("w-0", (ticket, "A")).result(0)[1] == "b"
    assert results.get_nowait() == (0, "A")


def test_a_vanished_workers_job_goes_to_another_and_counts_once(monkeypatch):
    board = JobBoard()
    results = board.post(["a"])
    slow, idle = board.exchange("w-0", None), board.exchange("w-1", None)
    board.reassign_overdue()
    assert not idle.done()
    monkeypatch.setattr(job_board, "_FIRST_PATIENCE", 0)
    board.reassign_overdue()
    board.exchange("w-1", (idle.result(0)[0], "first"))
    board.exchange("w-0", (slow.result(0)[0], "second"))
    assert results.get_nowait() == (0, "first")
    assert results.empty()


def test_a_result_for_withdrawn_jobs_is_dropped():
    board = JobBoard()
    board.post(["old"])
    ticket, _ = board.exchange("w-0", None).result(0)
    results = board.post(["new"])
    assert board.exchange("w-0", (ticket, "stale")).result(0)[1] == "new"
    assert results.empty()


def test_evolution_ends_the_same_with_other_workers_and_after_any_kill(launcher):
    launcher.bring_user_code()
    flags = (
        "-a",
        "NES",
        "-e",
        "tasks:Gated-v0",
        "--normalize",
        "--pop-size",
        6,
        "--num-envs",
        4,
        "-ms",
        800,
        "--eval-freq",
        100,
    )
    launcher.start(*flags, "-ps", 0, "--wait")
    undisturbed = last_checkpoint(launcher)

    (launcher.directory / "gate").touch()
    launcher.start(*flags, "-w", 2, "--overwrite")
    for name in ("w-0", "chief", "ps-0"):
        launcher.wait_for_restart(name, launcher.signal(name))
    assert launcher.status()["state"] == "running"
    (launcher.directory / "gate").unlink()
    assert launcher.wait_for_end()["state"] == "finished"

    disturbed = last_checkpoint(launcher)
    assert disturbed.state == undisturbed.state
    torch.testing.assert_close(disturbed.snapshot.vectors, undisturbed.snapshot.vectors, atol=0, rtol=0)


def test_self_play_resumes_and_can_be_played_against(launcher, command):
    game = "-a", "AlphaZero", "-e", "openspiel:tic_tac_toe", "--env-arg", "opponent=perfect", "--simulations", 4
    launcher.start(*game, "-ps", 0, "--evaluator", "--games", 10**6, "--num-envs", 4, "--checkpoint-interval", 0.5)
    wait_for(lambda: (launcher.status()["checkpoint_step"] or 0) > 100)
    launcher("stop", launcher.run)
    stopped = last_checkpoint(launcher)
    played = stopped.state["counters"]["games_played"]
    assert played * 3 <= len(stopped.state["pool"][0]) <= played * 9

    limit = stopped.snapshot.progress.step + 500
    launcher(
        "resume", launcher.run, "--no-evaluator", "--games", played + 4, "--train-steps", 2, "-ms", limit, "--wait"
    )
    assert torch.equal(last_checkpoint(launcher).state["pool"][0][:played], stopped.state["pool"][0][:played])
    assert all("ended no better" in warning for warning in launcher.status()["warnings"])

    result = json.loads(command("eval", launcher.run, "--json"))
    assert (result["won"], result["drawn"] + result["lost"], result["mean"]) == (
        0,
        20,
        pytest.approx(-result["lost"] / 20),
    )
    typed = "nonsense\n" + "".join(f"{row} {column}\n" for row in range(3) for column in range(3))
    screen = subprocess.run(
        [LAUNCH, "play", launcher.run], input=typed, timeout=PATIENCE, capture_output=True, text=True
    ).stdout
    assert "The legal moves are: 0,0  0,1" in screen
    assert screen.splitlines()[-1] in ("You win.", "The agent wins.", "It is a draw.")


def test_a_reserved_job_waits_for_its_worker_even_through_a_restart():
    board = JobBoard(["w-0", "w-1"])
    idle = board.exchange("w-0", None)
    results = board.post(["a"], ["w-1"])
    board.exchange("w-1", None)
    ticket, job = board.exchange("w-1", None).result(0)
    board.exchange("w-1", (ticket, job.upper()))
    assert results.get_nowait() == (0, "A")
    assert not idle.done()


def test_a_vanished_workers_reserved_job_is_given_up_until_it_asks_again(monkeypatch):
    board = JobBoard(["w-0", "w-2", "w-10"])
    results = board.post(["a"], ["w-2"])
    ticket, _ = board.exchange("w-2", None).result(0)
    monkeypatch.setattr(job_board, "_FIRST_PATIENCE", 0)
    board.reassign_overdue()
    assert results.empty(), "nobody else is waiting"
    board.exchange("w-0", None)
    board.reassign_overdue()
    assert (results.get_nowait(), board.present()) == ((0, None), ["w-0", "w-10"])
    board.exchange("w-2", (ticket, "late"))
    assert (results.empty(), board.present()) == (True, ["w-0", "w-2", "w-10"])


@pytest.mark.parametrize(
    "network", [("--h-dim", 16), pytest.param(("--h-dim", "256,256", "--batch-size", 512), marks=pytest.mark.matrix)]
)
def test_ppo_learns_on_after_any_kill(launcher, network):
    """The larger network's gradient is shared among the workers."""
    flags = "-a", "PPO", "-e", "CartPole-v1", "-w", 2, "-ms", 0, "--rollout-steps", 512, "--checkpoint-interval", 1
    launcher.start(*flags, *network)
    for name in ("w-0", "chief", "ps-0"):
        launcher.wait_for_restart(name, launcher.signal(name))
        goal = launcher.status()["step"] + 2000
        wait_for(lambda goal=goal: launcher.status()["step"] > goal)
    launcher("stop", launcher.run)
    checkpoint = last_checkpoint(launcher)
    progress = checkpoint.snapshot.progress
    assert (checkpoint.state["rounds"], progress.skipped) == (progress.updates, 0)
    assert checkpoint.state["steps"] > progress.updates
