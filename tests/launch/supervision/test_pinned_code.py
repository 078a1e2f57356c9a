"""A restarted process runs the code that the run started with, whatever has become of the files."""

import shutil
import zlib
from pathlib import Path

import psutil
from harness import USER_CODE, processes_naming, wait_for

import launch
from launch.runs.pinning import pin_code
from worker.accelerated.tested import fingerprint
from worker.common import pinned
from worker.common.pinned import PinnedCode
from worker.run.manifest import Manifest
from worker.settings import Settings

TASK = """
import importlib
from pathlib import Path

import gymnasium as gym
from paced import Echo

PAY = importlib.import_module("pay" + "ment").PAY


class Paid(Echo):
    def step(self, action):
        if Path(__file__).with_name("bonus-time").exists():
            from rules import bonus

            print("The bonus is", bonus.BONUS)
        observation, _, *rest = super().step(action)
        return observation, PAY, *rest


gym.register("Paid-v0", Paid, max_episode_steps=10)
"""
WRAPPER = "import gymnasium\nclass Times(gymnasium.RewardWrapper):\n    def reward(self, r): return 2 * r\n"


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def kernels_of(launcher, name):
    return {
        each.path for each in psutil.Process(launcher.process(name)["pid"]).memory_maps() if "kernels-" in each.path
    }


def test_neither_an_edit_nor_an_upgrade_reaches_a_live_run_and_a_resume_takes_both(launcher):
    here, installation = launcher.directory, launcher.directory / "installation"
    for package in ("launch", "worker", "ps"):
        shutil.copytree(Path(launch.__file__).parents[1] / package, installation / package)
    shutil.copy(USER_CODE / "paced.py", here)
    write(here, {"task.py": TASK, "payment.py": "PAY = 1", "lib/times.py": WRAPPER})
    write(here, {"rules/__init__.py": "", "rules/bonus.py": "BONUS = 1"})
    launcher.run = here / "12:30"
    flags = "-e", "task:Paid-v0", "--wrapper", "lib/times.py:Times", "-a", "PPO", "--rollout-steps", 64, "-ms", 0
    launcher.start(*flags, "--eval-freq", 64, "--eval-num", 1, env={"PYTHONPATH": str(installation)})
    kernels = wait_for(lambda: kernels_of(launcher, "w-0")) if shutil.which("cc") else set()

    for file in installation.rglob("*.py"):
        file.write_text("raise SystemError('upgraded')")
    for file in installation.rglob("*.[ch]"):
        file.write_text("#error upgraded")
    write(here, {"payment.py": "PAY = 100", "rules/bonus.py": "BONUS = 100", "bonus-time": ""})
    (here / "task.py").rename(here / "task.bak")
    (here / "lib").rename(here / "lib.bak")

    (fork_server,) = [each for each in processes_naming(launcher.run) if "fork_server" in str(each.info["cmdline"])]
    fork_server.kill()
    launcher.wait_for_restart("w-0", launcher.signal("w-0"))
    launcher.wait_for_training()
    assert kernels_of(launcher, "w-0") == kernels
    launcher.signal("monitor")
    wait_for(lambda: "monitor is dead" in " ".join(launcher.status()["warnings"]))
    old_tester = launcher.signal("test")
    launcher("resume", launcher.run)
    launcher.wait_for_restart("test", old_tester)
    scored = len(launcher.scores())
    wait_for(lambda: len(launcher.scores()) > scored)
    assert {float(score["reward"]) for score in launcher.scores()} == {20}
    assert {line for line in launcher.log("w-0").splitlines() if "The bonus" in line} == {"The bonus is 1"}

    launcher("stop", launcher.run)
    (here / "task.bak").rename(here / "task.py")
    (here / "lib.bak").rename(here / "lib")
    launcher("resume", launcher.run)
    wait_for(lambda: launcher.status()["latest_score"] == 2000)


def test_the_local_modules_are_found_without_running_them(tmp_path):
    wanted = {
        "arena/__init__.py": "raise SystemExit\nregister('A-v0', entry_point='arena.maze.env:Maze')",
        "arena/maze/__init__.py": "",
        "arena/maze/env.py": "import numpy, plain.inner as x\nfrom . import (\n  walls,\n)\nfrom ..shared import name",
        "arena/maze/walls.py": "def later():\n    from .bricks import Brick",
        "arena/maze/bricks.py": "import arena",
        "arena/shared.py": "",
        "plain/inner.py": "",
        "nets/encoder.py": "import layers",
        "nets/layers.py": "",
    }
    write(tmp_path, wanted | {"arena/unused.py": "", "notes.py": ""})
    code = PinnedCode(tmp_path / "code")
    settings = Settings(env_id="arena:A-v0", model="nets/encoder.py:Encoder", directory=str(tmp_path))
    pin_code(code, Manifest(settings, "", {}))
    assert {str(file.relative_to(tmp_path)) for file in tmp_path.rglob("*.py") if code.has(file)} == set(wanted)
    assert len(list(code.folder.glob("*.py"))) == len(wanted)


def test_a_fast_path_goes_by_the_imported_code_and_not_by_its_file(tmp_path):
    (file := tmp_path / "losses.py").write_text("def loss():\n    return 1\n")
    exec(pinned._Loader("losses", str(file), file.read_bytes()).get_code("losses"), module := {})
    file.write_text("def loss():\n    return 2\n")
    assert fingerprint([module["loss"]]) == format(zlib.crc32(b"def loss():\n    return 1\n"), "08x")
