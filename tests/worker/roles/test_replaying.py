"""Off-policy workers, with real processes."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import TINY

import launch
from worker.config.flags import as_arguments
from worker.run.folder import RunFolder


def test_updates_run_while_the_environment_steps_and_keep_their_ratio_with_any_workers(launcher):
    launcher.bring_user_code()
    task = "-a", "patient:Meeting", "-e", "patient:Patient", "--num-envs", 1, "--n-step", 1, "--batch-size", 8
    launcher.start(*task, "-w", 2, "--learning-starts", 100, "-ms", 600, "--eval-freq", 600, "--eval-num", 1, "--wait")
    status, folder = launcher.status(), RunFolder(launcher.run)
    assert not any(process["restarts"] for process in status["processes"])
    assert "train/met" in EventAccumulator(str(folder.train_events)).Reload().Tags()["scalars"]
    # The steps that only reset an episode earn updates too.
    assert folder.progress.read().updates == pytest.approx(550, abs=60)


@pytest.mark.parametrize("flag", ["--serial-updates", "--no-serial-updates"])
def test_serial_updates_are_never_stale_and_lose_no_statistics(launcher, flag):
    flags = *as_arguments(TINY["TD7"]), "--num-envs", 1, "-w", 3, "-ms", 450, "--eval-freq", 150
    launcher.start(*flags, flag, "--wait")
    staleness = launch.open_run(launcher.run).curves("train/staleness")[-1]["value"]
    assert (staleness < 0.1) == (flag == "--serial-updates")
    policy = launch.load_policy(launcher.run, last=True).network
    assert policy.reward_normaliser.levels[1].sum() == pytest.approx(450, abs=6)
