import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from harness import USER_CODE, Launcher
from hypothesis import settings

from launch import cli

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_reports_by_the_clock(monkeypatch):
    """On a busy machine, a replay learner's update would otherwise come back without a loss."""
    monkeypatch.setattr("worker.algorithms.off_policy._SECONDS_BETWEEN_REPORTS", float("inf"))


@pytest.fixture(autouse=True)
def private_record_of_launches(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(autouse=True)
def private_tmux(monkeypatch):
    # Not under tmp_path: a socket's path must be short.
    directory = tempfile.mkdtemp(prefix="tmux-test-")
    monkeypatch.setenv("TMUX_TMPDIR", directory)
    monkeypatch.delenv("TMUX", raising=False)
    yield
    if any(Path(directory).iterdir()):  # Only tmux writes there.
        subprocess.run(["tmux", "kill-server"], capture_output=True)
    shutil.rmtree(directory)


@pytest.fixture
def launcher(tmp_path, private_tmux):
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.clean_up()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(USER_CODE)
    # The check of an environment runs in another process. Our own worker package must come first there.
    monkeypatch.setenv("PYTHONPATH", f"{Path(cli.__file__).parents[2]}:{USER_CODE}")

    def command(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["launch", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        output = capsys.readouterr()
        assert exit_info.value.code == expect, output
        return output.err if expect else output.out

    return command
