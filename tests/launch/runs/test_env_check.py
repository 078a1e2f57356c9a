"""Users' environments in real runs: the check before the start, faults after it, and heavy simulators."""

import json

import pytest
from harness import processes_naming, wait_for

import launch


@pytest.fixture
def launcher(launcher):
    launcher.bring_user_code()
    return launcher


@pytest.mark.parametrize(
    ("kind", "message"),
    [("raise", "'the simulator broke' (/"), ("crash", "crashed its process with SIGABRT")],
)
def test_a_broken_environment_is_refused_before_anything_starts(launcher, kind, message):
    error = " ".join(launcher.start("-e", "cues:Odd-v0", "--env-arg", f"kind={kind}", expect=2).split())
    assert message in error and "cues.py" in error
    assert not launcher.run.exists()


def test_check_reports_on_a_task(command):
    assert json.loads(command("check", "-e", "mtsp", "--json"))["algorithms"] == ["REINFORCE"]
    screen = " ".join(command("check", "-e", "cues:Masked").split())
    for line in ('mask info["action_mask"]', "length 10.0", "A seed repeats yes", "Actions Discrete(4)", "PPO"):
        assert line in screen


def test_a_reward_of_none_that_comes_late_fails_the_run(launcher):
    error = launcher.start("-e", "cues:Odd-v0", "--env-arg", "kind=none", "--no-check-env", "--wait", expect=1)
    assert "step() returned the reward None" in " ".join(error.split())


def test_a_masked_task_trains_and_shows_the_users_numbers(launcher):
    flags = "-e cues:Masked -a PPO -ms 3000 --rollout-steps 256 --batch-size 64 -lr 0.01 -g 0 --wait"
    launcher.start(*flags.split())
    run = launch.open_run(launcher.run)
    assert run.status().settings.action_mask == "info"
    assert "10.00 ± 0.00 · success 100%" in launcher("status", launcher.run)
    for curve in ("eval/info/counts/right", "train/info/counts/right"):
        assert run.curves(curve)[-1]["value"] > 7
    assert run.curves("eval/info/is_success")[0]["value"] < 1


def test_a_task_that_never_ends_gets_a_curve_and_a_short_evaluation(launcher):
    flags = "-e cues:Cue --env-arg length=0 --eval-env-arg pay=2 -ms 3000 -lr 0.01 -g 0 --eval-num 1 --eval-freq 1e4"
    assert "Evaluation plays at most 10,000 of each" in " ".join(
        launcher.start(*flags.split(), "--wait", both=True).split()
    )
    run = launch.open_run(launcher.run)
    assert run.scores()[-1]["reward"] > 10_000
    assert 0.2 < run.curves("train/reward_per_step")[-1]["value"] <= 1  # It starts at chance, which is 0.25.


def test_a_heavy_simulator_is_alone_numbered_and_closed_and_leaves_no_child(launcher):
    flags = "-e cues:Heavy -a VPN --branch 1 --num-envs 1 -w 2 -ms 0 --eval-num 3 --eval-freq 1e9"
    launcher.start(*flags.split())
    wait_for(lambda: launcher.status()["latest_score"] is not None and launcher.process("w-1")["state"] == "running")
    killed = launcher.process("w-0")["pid"]
    launcher.wait_for_restart("w-0", launcher.signal("w-0"))
    launcher("stop", launcher.run)
    wait_for(lambda: not processes_naming(launcher.directory / "simulator"), "the simulators to go")

    live, most = {}, 0
    for event, index, pid in map(str.split, (launcher.directory / "instances").read_text().splitlines()):
        if event == "made":
            live[index, pid] = None
        else:
            del live[index, pid]
        most = max(most, len({index for index, _ in live}))
    assert most >= 2
    assert [pid for _, pid in live] == [str(killed)]


def test_instances_in_processes_of_their_own_are_closed_at_a_stop(launcher):
    launcher.start("-e", "cues:Heavy", "--num-envs", 3, "--env-processes", "-ms", 0, "-ps", 0, "--eval-freq", 1e9)
    wait_for(lambda: launcher.status()["latest_score"] is not None)
    launcher("stop", launcher.run)
    events = [line.split()[0] for line in (launcher.directory / "instances").read_text().splitlines()]
    assert events.count("made") == events.count("closed") > 3
