"""No command loses or strands a run."""

import errno
import json
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from harness import SMALL, contents_of, wait_for
from sweep_parts import new_sweep, stored

import launch
from launch.runs import scripts, startup
from launch.supervision.replacement import Replacement
from worker.common.errors import InputError
from worker.run.checkpoints import Checkpoint
from worker.run.folder import RunFolder
from worker.run.rewind import last_healthy
from worker.run.state import TrainingProgress

STORED = Path(__file__).parents[2] / "fixtures" / "format-1" / "run"


@pytest.fixture
def old(tmp_path):
    return RunFolder(shutil.copytree(STORED, tmp_path / "run"))


def test_an_overwrite_that_never_updates_leaves_the_old_run_as_it_was(launcher, old):
    launcher.bring_user_code()
    before, flags = contents_of(old.path), ("-e", "tasks:Faulty-v0", "-ps", 0, "--overwrite")
    (launcher.directory / "raise").touch()
    error = launcher.start(*flags, expect=1)
    assert "the simulator broke" in error
    assert "again holds what it was to replace" in error
    assert contents_of(old.path) == before

    (launcher.directory / "raise").rename(launcher.directory / "hang")
    starting = launcher.in_background(*SMALL, "-l", old.path, "-m", "nohup", *flags)
    wait_for(lambda: old.live_processes().keys() == {"monitor", "chief", "w-0", "test"})
    starting.kill()
    starting.communicate()
    launcher.kill_everything()
    status = launcher.status_by_command()
    assert (status["state"], status["step"]) == ("stopped", 4295)
    assert "back as it was" in status["warnings"][0]
    assert before.items() <= contents_of(old.path).items()


@pytest.mark.parametrize("renames", [0, 1, 9, 20])
def test_a_file_that_cannot_be_moved_leaves_no_half_of_a_run(old, monkeypatch, renames):
    before, rename, calls = contents_of(old.path), Path.rename, []

    def failing_once(path, target):
        calls.append(path)
        if len(calls) == renames + 1:
            raise OSError(errno.EBUSY, "Device or resource busy", str(path))
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing_once)
    with pytest.raises(InputError, match=r"cannot move .*busy"):
        Replacement(old).begin()
    assert contents_of(old.path) == before


def test_the_old_runs_own_progress_is_never_taken_for_the_first_update(old, monkeypatch):
    """Another process has begun to roll back just as this one looks."""
    before, rolling_back = contents_of(old.path), Replacement(old)
    rolling_back.begin()

    def has_updated():
        monkeypatch.undo()
        monkeypatch.setattr(Replacement, "_discard", lambda replacement: discarded.append(replacement))
        rolling_back.settle()
        return old.has_updated()

    discarded = []
    monkeypatch.setattr(old, "has_updated", has_updated)
    Replacement(old).commit_if_due()
    assert discarded == [rolling_back]
    assert before.items() <= contents_of(old.path).items()


def test_a_sweep_that_was_killed_while_it_moved_comes_back(command, tmp_path):
    folder = stored(tmp_path / "sweep", new_sweep("lr=1,2"))
    shutil.copytree(STORED, folder.run(0).path)
    (folder.path / ".replaced").mkdir()
    folder.sweep_json.rename(folder.path / ".replaced" / "sweep.json")
    assert "back as it was" in json.loads(command("status", folder.path, "--json"))["reason"]


def test_a_file_that_cannot_be_deleted_is_in_nobodys_way(old, monkeypatch):
    for folder in (old.path, old.checkpoints):
        (folder / ".nfs000000000123").touch()
    monkeypatch.setattr(shutil, "rmtree", lambda *_, **__: None)
    replacement = Replacement(old)
    replacement.begin()
    old.progress.write(TrainingProgress(updates=1))
    assert not replacement.settle()
    assert not replacement.is_pending
    assert old.contents() == ([old.progress.path, old.launch_lock.path, old.state], [])


def test_a_run_comes_back_from_a_blow_up_and_goes_back_on_request(launcher, command, old):
    assert "lower --lr" in launcher("resume", old.path, "-ps", 0, "-lr", "1e9", "--wait", expect=1).lower()
    assert f" -l {old.path} " in old.cmd_script.read_text()
    blown_up = old.checkpoint_steps()[-1]
    assert blown_up > 4295
    said = launcher("resume", old.path, "-lr", "1e-4", "-ms", 4296, "--wait", both=True)
    assert "Going back to step-4295.pt" in said
    assert Checkpoint.load(old.checkpoint(old.checkpoint_steps()[-1])).snapshot.vectors["weights"].abs().max() < 100
    assert (old.checkpoints / "set-aside-1" / f"step-{blown_up}.pt").exists()

    assert "The run has best.pt, step-" in command("resume", old.path, "--from", 17, expect=2)
    kept = set(contents_of(old.checkpoints).values()) | {old.scores.read_bytes()}
    run = launch.open_run(old.path).resume(from_checkpoint="set-aside-1/step-4028.pt", max_step=4029, eval_num=7)
    status = run.wait()
    assert 4028 < status.step < 4295
    assert kept <= set(contents_of(old.checkpoints).values())
    # The best was scored again, under the new evaluation flags.
    assert status.best.episodes == 7
    assert run.evaluate(seed=status.settings.seed, baselines=False).mean == pytest.approx(status.best_score, abs=1e-5)


@pytest.mark.parametrize(
    "save", [lambda text: text.replace(",", ";").replace(".", ",").encode("utf-8-sig"), lambda _: b"\xff\x00 gone"]
)
def test_eval_csv_is_not_needed_to_read_or_stop_a_run(command, old, save):
    old.scores.write_bytes(save(old.scores.read_text()))
    assert json.loads(command("status", old.path, "--json"))["step"] == 4295
    assert "Nothing is running" in command("stop", old.path)


@pytest.mark.parametrize(("kept", "expected"), [([4295], ["step-4295.pt"] * 2), ([], [None, "best.pt"])])
def test_a_blow_up_is_found_also_when_only_the_best_checkpoint_is_from_before_it(old, kept, expected):
    checkpoint = Checkpoint.load(old.checkpoint(4295))
    for step in set(old.checkpoint_steps()) - set(kept):
        old.checkpoint(step).unlink()
    checkpoint.snapshot.vectors["weights"].mul_(1e4)
    for step in (5000, 6000):
        checkpoint.save(old.checkpoint(step))
    found = (last_healthy(old, since_best) for since_best in (False, True))
    assert [file and file.name for file in found] == expected


def test_a_resume_without_the_newest_checkpoints_goes_back_and_never_starts_over(command, old, monkeypatch):
    monkeypatch.setattr(startup, "begin", mock.Mock(side_effect=InputError("about to begin")))
    for step in old.checkpoint_steps():
        old.checkpoint(step).unlink()
    aside = old.best_checkpoint.rename(old.path.with_name("best.pt"))
    assert "no checkpoint left" in command("resume", old.path, "-m", "nohup", expect=2)
    aside.rename(old.best_checkpoint)
    scores = launch.open_run(old.path).scores()
    old.scores.write_text(old.scores.read_text() + "3,-9.0,0.5,10,4295,15.0\n")
    assert "Going back to best.pt" in command("resume", old.path, "-m", "nohup", expect=2)
    assert launch.open_run(old.path).scores() == scores


def test_the_first_releases_scores_are_read_as_a_spreadsheet_saves_them(old):
    scores = launch.open_run(old.path).scores()
    old.scores.write_text(old.scores.read_text().title().replace(",", "; ").replace(".", ",") + " \n")
    assert launch.open_run(old.path).scores() == scores != []


def test_a_damaged_best_checkpoint_gives_way_to_a_whole_one(command, old):
    old.best_checkpoint.write_bytes(b"")
    with pytest.warns(UserWarning, match=r"best\.pt is damaged\. Using step-4028\.pt"):
        assert launch.load_policy(old.path).step == 4028
    assert json.loads(command("eval", old.path, "--episodes", 1, "--json"))["step"] == 4028
    assert json.loads(command("eval", old.path, "--episodes", 1, "--json", "--last"))["step"] == 4295


@pytest.mark.parametrize("way", ['sh "$0" -d', 'cd "${0%/*}" && ./cmd.sh -d', 'bash -c \'. "$1" -d\' - "$0"'])
def test_cmd_sh_aims_at_the_folder_that_it_is_in(old, tmp_path, way):
    scripts.write_cmd_script(old, old.read_run().settings.changed(directory="/"), {"log": "run", "mode": "child"})
    moved = old.path.rename(tmp_path / "it's $moved")
    plan = subprocess.check_output(["sh", "-c", way, moved / "cmd.sh"], text=True)
    assert f"They read these settings from {moved}/run.json" in plan


def test_after_a_deletion_the_best_checkpoint_may_be_the_newest(command, old, monkeypatch):
    monkeypatch.setattr(startup, "begin", mock.Mock(side_effect=InputError("about to begin")))
    old.checkpoint(4028).rename(old.checkpoint(2014))
    old.checkpoint(4295).unlink()
    assert "Going back to best.pt" in command("resume", old.path, "-m", "nohup", expect=2)
