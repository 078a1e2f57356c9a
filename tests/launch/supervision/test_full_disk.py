"""A full disk, or a full /dev/shm, costs as little as it can and is named as the cause."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Launcher, contents_of, wait_for
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tiny import TINY

from worker.config.flags import as_arguments
from worker.run.checkpoints import Checkpoint
from worker.run.events import EventLog, event_files, read_points

STORED = Path(__file__).parents[2] / "fixtures" / "format-1" / "run"


@pytest.fixture
def disk(launcher):
    disk = launcher.directory / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    launcher.run = disk / "run"
    yield disk
    launcher.clean_up()
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    command = ["dd", "if=/dev/zero", f"of={disk / 'filler'}", "bs=4k", "oflag=append", "conv=notrunc"]
    return subprocess.run(command, capture_output=True)


def test_a_full_disk_is_reported_and_harms_no_checkpoint_and_no_curve(launcher, disk):
    launcher.start(*launcher.paced(), "--checkpoint-interval", 0.5)
    wait_for(lambda: fill(disk) and launcher.status()["warnings"])
    assert "No space left" in launcher.status()["warnings"][0]
    (events,) = event_files(launcher.run / "events" / "train")
    wait_for(lambda: fill(disk) and events.stat().st_size % 4096 == 0, "a record to be cut off")
    launcher.wait_for_training()
    steps = [Checkpoint.load(path).snapshot.progress.step for path in (launcher.run / "checkpoints").glob("*.pt")]

    (disk / "filler").unlink()
    step = launcher.status()["step"]
    wait_for(lambda: not launcher.status()["warnings"] and launcher.status()["checkpoint_step"] > max(steps))
    wait_for(lambda: read_points(events.parent)[-1].step > step)
    assert not any(process["restarts"] for process in launcher.status()["processes"])

    wait_for(lambda: fill(disk) and launcher.status()["warnings"])
    assert "No space left" in launcher("stop", launcher.run, expect=1)


def test_tensorboard_reads_on_after_a_record_that_the_disk_has_cut_off(disk):
    events = EventLog(disk / "events")
    reader = LegacyEventFileLoader(str(*event_files(disk / "events")))
    fill(disk)
    for step in range(200):
        events.write({"score": step}, step)
    steps = [event.step for event in reader.Load() if event.summary.value]
    assert 0 < len(steps) < 200
    (disk / "filler").unlink()
    events.write({"score": 200}, 200)
    assert steps + [event.step for event in reader.Load()] == list(range(201))
    assert [point.value for point in read_points(disk / "events")] == list(range(201))


def test_a_replay_buffer_that_is_lost_is_reported_by_stop_status_and_resume(launcher, disk):
    launcher.start(*as_arguments(TINY["SAC"]), "-ms", 0, "--checkpoint-interval", 1000, "--eval-freq", "1e9")
    fill(disk)
    unsaved = "w-0 could not save the replay buffer: No space left"
    assert unsaved in launcher("stop", launcher.run, expect=1, both=True)
    (disk / "filler").unlink()
    assert unsaved in launcher("status", launcher.run)
    assert "w-0 started without the replay buffer, which could not be saved" in launcher(
        "resume", launcher.run, both=True
    )
    launcher("stop", launcher.run)

    (file,) = launcher.run.glob("workers-1/w-0.npz")
    file.write_bytes(file.read_bytes().replace(b"columns-1", b"columns-X", 1))
    assert "workers-1/w-0.npz is damaged" in " ".join(launcher.status_by_command()["warnings"])
    lost = "w-0 started without the replay buffer: workers-1/w-0.npz is damaged."
    assert lost in launcher("resume", launcher.run, both=True)
    assert lost in launcher("stop", launcher.run, both=True)


def test_going_back_on_a_full_disk_names_the_cause_and_changes_nothing(launcher, disk):
    shutil.copytree(STORED, launcher.run)
    results = [launcher.run / "checkpoints", launcher.run / "events"]
    launcher("status", launcher.run)
    before = [*map(contents_of, results), (launcher.run / "eval.csv").read_bytes()]
    fill(disk)
    error = launcher("resume", launcher.run, "--from", 4028, "--trust", "-m", "nohup", expect=2)
    assert ("No space left" in error, "Traceback" in error) == (True, False)
    assert [*map(contents_of, results), (launcher.run / "eval.csv").read_bytes()] == before
    assert not (launcher.run / "checkpoints" / "set-aside-1").exists()


@pytest.mark.parametrize(
    ("flags", "need"),
    [
        (("-ps", 0), "-ps 0 needs 0.0"),
        pytest.param(("--transport", "zmq"), "zmq cannot make its sockets", marks=pytest.mark.matrix),
    ],
)
def test_a_full_dev_shm_is_named(launcher, disk, flags, need):
    mount = "mount -t tmpfs -o size=4k,nr_inodes=2 tmpfs /dev/shm && echo >/dev/shm/taken"
    cramped = Launcher(launcher.directory, ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "-"])
    error = cramped.start("-e", "CartPole-v1", *flags, expect=1)
    assert (need in error, "in /dev/shm: No space left" in error, "Traceback" in error) == (True, True, False)
