"""Replay memories and workers' own statistics outlast a stop."""

import re

import numpy as np
import pytest
import torch
from harness import wait_for
from hypothesis import given
from hypothesis import strategies as st
from parts import make_learner
from tiny import TINY

from ps.messages import Progress
from worker.algorithms.base import update_rules_of
from worker.config.flags import as_arguments
from worker.replay.buffer import ReplayBuffer
from worker.roles import keeper
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.run.heartbeat import Heartbeat
from worker.run.worker_state import WorkerState, redistribute
from worker.training.optimiser import Optimiser, flat_gradient
from worker.training.vectors import flatten


def new_folder(path):
    folder = RunFolder(path)
    folder.state.mkdir()
    folder.checkpoints.mkdir()
    return folder


class Process:
    def __init__(self, folder, alg, **flags):
        torch.manual_seed(0)
        self.learner = make_learner(**TINY[alg] | {"optimizer": "muon", "h_dim": (16, 16), "buffer_size": 100} | flags)
        settings, policy = self.learner.settings, self.learner.policy
        self.optimiser = Optimiser(settings, update_rules_of(policy), flatten(policy))
        own = self.optimiser.local, self.learner
        self.keeper = keeper.StateKeeper(folder, "w-0", Heartbeat(folder, "w-0"), settings, *own)

    def live(self, updates):
        with self.keeper.keeping():
            for _ in range(updates):
                self.learner.update(Progress()).loss.backward()
                self.optimiser.push(flat_gradient(self.learner.policy), {}, 0, {}, Progress())
                self.keeper.after_update()
        return self


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "ignore_requests_to_leave", lambda: None)
    return new_folder(tmp_path)


@pytest.mark.parametrize("alg", ["SAC", "ACER"])
def test_the_next_process_has_the_same_memory_and_momentum(folder, alg):
    first = Process(folder, alg).live(300 if alg == "SAC" else 12)
    assert first.learner.buffer.added > first.learner.buffer.capacity
    second = Process(folder, alg).live(0)
    assert second.learner.can_replay
    for part in (lambda each: each.learner.buffer.oldest_first(), lambda each: each.optimiser.local.save()):
        torch.testing.assert_close(part(second), part(first), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("flags", "has_replay", "has_statistics"),
    [
        ({"t_max": 3}, False, True),
        ({"reward_scale": 2}, False, True),
        ({"save_replay": False}, False, True),
        ({"optimizer": "adam", "shared": False}, True, False),
        ({"buffer_size": 50}, True, True),
    ],
)
def test_what_a_resume_has_outdated_is_left_out(folder, flags, has_replay, has_statistics):
    Process(folder, "ACER").live(4)
    later = Process(folder, "ACER", **flags).live(0)
    assert (bool(later.learner.buffer), bool(later.optimiser.local.save()["updates"])) == (has_replay, has_statistics)
    later.live(3)


def test_a_damaged_file_costs_only_its_contents(folder, caplog):
    Process(folder, "ACER").live(4)
    (path,) = folder.worker_states(1).iterdir()
    data = bytearray(path.read_bytes())
    data[len(data) // 8] ^= 1
    path.write_bytes(data)
    assert not Process(folder, "ACER").live(0).learner.buffer
    assert "w-0.npz is damaged" in caplog.text
    assert "w-0.npz is damaged" in redistribute(folder, 2)[0]


def test_rows_that_a_signal_has_left_half_written_are_not_saved():
    class Interrupted:
        def __len__(self):
            raise SystemExit

    buffer = ReplayBuffer(4)
    buffer.add([torch.arange(4), torch.arange(4)])
    with pytest.raises(SystemExit):
        buffer.add([torch.tensor([4]), Interrupted()])
    assert [column.tolist() for column in buffer.save()[0]] == [[1, 2, 3], [1, 2, 3]]


@given(st.integers(1, 5), st.integers(1, 7), st.integers(0, 59))
def test_every_row_goes_to_one_new_worker_oldest_first(tmp_path_factory, before, after, oldest):
    folder = new_folder(tmp_path_factory.mktemp("run"))
    for worker in range(before):
        ages = np.roll(np.arange(60), oldest)
        WorkerState({}, 9, [np.ones(2)], [ages, ages + 100 * worker], oldest).save(
            folder.worker_states(before) / f"w-{worker}.npz"
        )
    assert not redistribute(folder, after)
    assert folder.all_worker_states() == [folder.worker_states(after)]
    states = [WorkerState.load(folder.worker_states(after) / f"w-{worker}.npz") for worker in range(after)]
    rows = sorted(row for state in states for row in state.columns[1])
    assert rows == [100 * worker + age for worker in range(before) for age in range(60)]
    for state in states:
        ages = np.roll(state.columns[0], -state.oldest)
        assert (state.updates, abs(len(ages) - 60 * before / after) <= before) == (9, True)
        assert np.diff(ages).min() >= -after


def restored(launcher, name):
    return int(
        re.findall(r"Restored ([\d,]+) steps", launcher.log(name).rpartition("started as")[2])[0].replace(",", "")
    )


def test_a_stopped_run_comes_back_with_all_its_replay_under_another_number_of_workers(launcher):
    flags = as_arguments(TINY["SAC"] | {"buffer_size": 10**6, "shared": False, "checkpoint_interval": 1000})
    launcher.start(*flags, "-w", 2, "-ms", 0)
    wait_for(lambda: all("Global step" in launcher.log(name) for name in ("w-0", "w-1")))
    launcher("stop", launcher.run)
    step = launcher.status()["checkpoint_step"]
    launcher("resume", launcher.run, "-w", 3)
    assert sum(restored(launcher, f"w-{index}") for index in range(3)) == pytest.approx(step, abs=2 * 40)
    assert "Restored the optimiser's statistics" in launcher.log("w-2")
    launcher("stop", launcher.run)
    launcher.start("-ms", 100, "--overwrite", "--wait")
    assert not RunFolder(launcher.run).worker_states(3).exists()


def test_a_round_based_run_with_muon_learns_across_a_stop_as_without_one(launcher):
    flags, weights = as_arguments(TINY["NES"] | {"optimizer": "muon", "h_dim": (16, 16), "max_step": 1500}), []
    for name, pause in (("whole", 0), ("halves", 700)):
        launcher.run = launcher.directory / name
        launcher.start(*flags, "--stop-at", pause, "--wait")
        if pause:
            assert pause <= launcher.status()["step"] < 1500
            launcher("resume", launcher.run, "--stop-at", 0, "--wait")
        folder = RunFolder(launcher.run)
        weights.append(Checkpoint.load(folder.checkpoint(folder.checkpoint_steps()[-1])).snapshot.vectors["weights"])
    assert torch.equal(*weights)
