import shutil
import subprocess
import tempfile

import pytest
import torch
from harness import Launcher
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def private_tmux(monkeypatch):
    # Not under tmp_path: a socket's path must be short.
    directory = tempfile.mkdtemp(prefix="tmux-test-")
    monkeypatch.setenv("TMUX_TMPDIR", directory)
    monkeypatch.delenv("TMUX", raising=False)
    yield
    if shutil.which("tmux"):
        subprocess.run(["tmux", "kill-server"], capture_output=True)
    shutil.rmtree(directory)


@pytest.fixture
def launcher(tmp_path, private_tmux):
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.clean_up()
