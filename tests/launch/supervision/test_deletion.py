"""What a live run does when its folder, or its entries in /dev/shm, are deleted."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import processes_naming, wait_for

from worker.run.deletion import DeletionWatch
from worker.run.folder import RunFolder

STORED = Path(__file__).parents[2] / "fixtures" / "format-1" / "run"


@pytest.mark.parametrize("flags", [("-ps", 0), ("--transport", "zmq")])
def test_a_run_outlives_its_entries_in_dev_shm_but_leaves_nothing_once_its_folder_is_deleted(launcher, flags):
    launcher.start(*launcher.paced(), *flags, "-ms", 0)
    vectors = RunFolder(launcher.run).shared_memory(RunFolder(launcher.run).read_run().launch_id)

    def entries():
        return list(vectors.parent.glob(f"{vectors.name}*"))

    (entry,) = entries()
    subprocess.run(["rm", "-r", entry], check=True)
    launcher.wait_for_restart("w-0", launcher.signal("w-0"))
    launcher.wait_for_training()
    assert launcher.log("chief").count("Training starts from") == 1

    launcher.signal("test", signal.SIGSTOP)  # It cannot notice anything.
    # As if `rm` had lost a race with a write: the files go, and the folders stay.
    subprocess.run(["find", launcher.run, "-type", "f", "-delete"], check=True)
    wait_for(lambda: not processes_naming(launcher.run))
    assert (launcher.run.exists(), entries()) == (False, [])


@pytest.mark.parametrize("kept", ["checkpoints/best.pt", "cmd.sh", "state/launch.lock"])
def test_what_the_user_has_kept_or_a_new_launch_has_made_is_not_cleaned_up(tmp_path, kept):
    folder = RunFolder(shutil.copytree(STORED, tmp_path / "run"))
    watch = DeletionWatch(folder, "w-0")
    shutil.rmtree(folder.path)
    for file in (folder.path / kept, folder.progress.path):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    watch.clean_up()
    assert (folder.path / kept).exists()
