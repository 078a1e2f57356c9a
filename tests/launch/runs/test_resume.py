import json

import pytest
import torch
from harness import wait_for
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from ps.messages import Progress, Snapshot
from worker.common.errors import InputError, RunFailed
from worker.common.seeds import derive_seed
from worker.run import checkpoints
from worker.run.checkpoints import Checkpoint, DamagedCheckpoint
from worker.run.folder import RunFolder
from worker.run.scores import Score, write_csv
from worker.settings import Settings


def test_resuming_after_a_kill_a_move_damage_and_changed_flags(launcher, command):
    launcher.start("-a", "Q", "--eval-freq", 500, "--checkpoint-interval", 0.5, "--eps-step", "1e7")
    wait_for(lambda: (launcher.run / "eval.csv").exists() and len(launcher.scores()) >= 3)
    status = launcher.kill_everything()
    assert status["state"] == "failed"
    assert {process["state"] for process in status["processes"]} == {"dead"}

    launcher.run = launcher.run.rename(launcher.directory / "moved")
    assert "--h-dim cannot change" in command("resume", launcher.run, "--h-dim", 17, expect=2)
    assert "--config cannot change" in command("resume", launcher.run, "--config", "other.xml", expect=2)
    folder = RunFolder(launcher.run)
    *_, older, newest = folder.checkpoint_steps()
    folder.checkpoint(newest).write_bytes(folder.checkpoint(newest).read_bytes()[:-100])
    limit = (newest // 500 + 3) * 500
    launcher("resume", launcher.run, "-w", 2, "-ps", 2, "-m", "child", "-ms", limit, "-lr", 0.001, "--wait")

    status = launcher.wait_for_end()
    assert status["state"] == "finished"
    assert status["warnings"][0] == f"step-{newest}.pt is damaged. Continued from step-{older}.pt."
    epochs = [int(row["epoch"]) for row in launcher.scores()]
    assert (epochs, epochs[0], epochs[-1]) == (sorted(set(epochs)), 0, limit // 500)
    curve = EventAccumulator(str(folder.train_events)).Reload().Tensors("train/epsilon")
    steps, epsilons = [point.step for point in curve], [point.tensor_proto.float_val[0] for point in curve]
    assert steps == sorted(set(steps))
    assert epsilons == sorted(epsilons, reverse=True)
    assert "resume with a higher limit" in command("resume", launcher.run, expect=2)


def test_a_resume_restores_every_vector_whatever_the_number_of_servers(launcher, command):
    launcher.start("-a", "Q", "-ps", 3, "--h-dim", 256, "-ms", 700, "-s", 500, "--wait")
    folder = RunFolder(launcher.run)
    before = Checkpoint.load(folder.checkpoint(folder.checkpoint_steps()[-1])).snapshot
    assert not torch.equal(before.vectors["target"], before.vectors["weights"])

    # One more update, with a rate and betas that change next to nothing.
    frozen = "-lr", 1e-30, "--betas", "0.9999999,0.9999999"
    launcher("resume", launcher.run, "-ps", 0, "-ms", before.progress.step + 1, *frozen, "--wait")
    after = Checkpoint.load(folder.checkpoint(folder.checkpoint_steps()[-1])).snapshot
    assert after.progress.updates == before.progress.updates + 1
    assert after.progress.seconds >= before.progress.seconds > 0
    assert set(after.vectors) == {"weights", "weights/exp_avg", "weights/exp_avg_sq", "target"}
    torch.testing.assert_close(after.vectors, before.vectors, atol=1e-4, rtol=1e-4)

    run = json.loads(folder.run_json.read_text())
    folder.run_json.write_text(json.dumps(run | {"format": 99}))
    assert "has format 99" in command("resume", launcher.run, expect=2)


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path)
    folder.checkpoints.mkdir()
    folder.state.mkdir()
    for step in range(8):
        Checkpoint(Settings(), {}, Snapshot({"weights": torch.ones(5000)}, Progress(step))).save(
            folder.checkpoint(step)
        )
    return folder


def test_one_flipped_bit_counts_as_damage(folder):
    data = bytearray(folder.checkpoint(7).read_bytes())
    data[len(data) // 2] ^= 1
    folder.checkpoint(7).write_bytes(data)
    with pytest.raises(DamagedCheckpoint):
        Checkpoint.load(folder.checkpoint(7))
    assert checkpoints.load_newest(folder)[0].snapshot.progress.step == 6


def test_a_run_with_only_damaged_checkpoints_never_starts_over(folder):
    for step in range(8):
        folder.checkpoint(step).write_bytes(b"")
    for _ in range(2):
        with pytest.raises(RunFailed, match="Every checkpoint"):
            checkpoints.load_newest(folder)


def test_a_newer_checkpoint_is_refused_and_not_taken_for_damaged(folder):
    torch.save(torch.load(folder.checkpoint(7), weights_only=True) | {"format": 99}, folder.checkpoint(7))
    with pytest.raises(InputError, match="has format 99"):
        checkpoints.load_newest(folder)
    assert folder.checkpoint(7).exists()


@pytest.mark.parametrize(("keep_best", "kept"), [(1, [4, 6, 7]), (2, [1, 3, 4, 6, 7])])
def test_pruning_keeps_the_last_the_best_and_the_unscored(folder, keep_best, kept):
    write_csv(
        folder.scores, [Score(step, reward, 0, 1, step, 0) for step, reward in enumerate([0, 9, float("nan"), 5])]
    )
    folder.unscored_mark(4).touch()
    checkpoints.prune(folder, Settings(keep_last=2, keep_best=keep_best))
    assert folder.checkpoint_steps() == kept


def test_each_worker_and_each_restart_has_its_own_stream(folder):
    seeds = {derive_seed(seed, name, folder.count_start(name)) for seed in (0, 0, 1) for name in ("w-0", "w-1")}
    assert len(seeds) == 6
