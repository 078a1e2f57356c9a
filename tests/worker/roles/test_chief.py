"""When the chief saves, and what it restores."""

import time

import pytest
import torch
from harness import USER_CODE
from local_chief import started_chief

from launch.runs.configure import new_settings
from ps.messages import Progress, Push
from worker.roles.chief.base import Chief
from worker.rollouts import Observation
from worker.run.folder import RunFolder
from worker.settings import Settings


@pytest.mark.parametrize(("waited", "trained", "is_due"), [(1, 1, False), (29.5, 1, True), (1, 29.5, True)])
def test_a_save_is_due_just_within_the_interval_by_either_clock(waited, trained, is_due):
    chief = object.__new__(Chief)
    chief.settings, chief.saved_at = Settings(checkpoint_interval=30), time.monotonic() - waited
    chief.progress, chief.saved_seconds = Progress(seconds=100 + trained), 100
    assert chief._is_save_due() == is_due


@pytest.mark.parametrize(("optimizer", "is_kept"), [("rmsprop", True), ("sgd", False)])
def test_only_the_same_optimiser_gets_the_stored_statistics(tmp_path, optimizer, is_kept):
    folder, settings = (
        RunFolder(tmp_path),
        new_settings({"env_id": "CartPole-v1", "alg": "A3C", "optimizer": "rmsprop"}),
    )
    chief = started_chief(folder, settings)
    chief.client.pull(chief.vectors)
    chief.client.push(Push({"weights": torch.ones_like(chief.vectors["weights"])}, 0.1, steps=5), chief.vectors)
    chief._save_or_fail(chief.client.snapshot())
    restored = started_chief(folder, settings.changed(optimizer=optimizer)).client.snapshot()
    assert torch.equal(restored.vectors["weights"], chief.vectors["weights"])
    assert restored.vectors["weights/momentum"].any() == is_kept


def test_the_first_statistics_leave_out_an_agent_who_has_yet_to_come(tmp_path):
    chief = started_chief(RunFolder(tmp_path), new_settings({"env_id": f"{USER_CODE}/teams.py:Shifts"}))
    assert chief.policy.encoder.normalisers.each[1].count == 2


def test_two_workers_may_both_be_the_first_to_meet_a_role(tmp_path):
    settings = new_settings({"env_id": f"{USER_CODE}/teams.py:Shifts", "alg": "A3C", "policies": "role"})
    chief = started_chief(RunFolder(tmp_path), settings)
    normalisers, statistics = chief.policy.encoder.normalisers, chief.vectors["statistics"]
    pulled = statistics.clone()
    normalisers.absorb(Observation(torch.zeros(1, 0, 0, 0), torch.tensor([[2.0, 100, 100, 100, 100]])))
    statistics += statistics - pulled
    late = normalisers.each[-1]
    assert (late.count, late.mean_and_inverse_std()[0].tolist()) == (2, [100] * 4)
