"""The Python interface, from scripts, threads and a notebook's kernel."""

import json
import re
import runpy
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
from harness import PATIENCE, USER_CODE
from jupyter_client.manager import start_new_kernel
from tiny import TINY

import launch
from launch.runs.configure import new_settings
from launch.runs.keywords import typed_values
from launch.runs.listener import Listener
from launch.sweeps.keywords import grid_texts, range_texts
from worker import algorithms
from worker.algorithms.catalogue import ALGORITHMS
from worker.common.flags import flags_of
from worker.common.imports import import_object
from worker.run.folder import RunFolder

ROOT = Path(__file__).parents[2]
SMALL = {"alg": "A3C", "h_dim": [8], "num_workers": 1, "num_ps": 0, "mode": "child", "tensorboard": False}
SCRIPT = """
import gymnasium as gym
import numpy as np

import launch

PRIZE = 5


class Gift(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, times=1):
        self.times = times

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), PRIZE * self.times, True, False, {}

"""


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def python(script, cwd):
    result = subprocess.run([sys.executable, script], cwd=cwd, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert result.returncode == 0, result.stderr
    return result


def test_the_manuals_examples_run(launcher):
    shutil.copytree(ROOT / "examples", launcher.directory, dirs_exist_ok=True)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    (launcher.directory / "manual.py").write_text("\n".join(blocks))
    result = python("manual.py", launcher.directory)
    assert "100%" in result.stderr
    assert (launcher.directory / "policy.pt2").exists()
    assert [each.status().state for each in launch.list_runs("runs")] == ["finished"] * 3
    assert "--lr: expected a number" in result.stdout


def test_from_a_second_thread_it_is_silent_and_leaves_the_caller_as_it_was(launcher, capfd):
    def handlers():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]

    launcher.bring_user_code()
    before, learner = handlers(), import_object("learners.py:Tuned", str(launcher.directory))
    flags = SMALL | {"alg": learner, "alg_arg": {"scale": 0.25}, "env_id": "CartPole-v1", "max_step": 10**9}
    with ThreadPoolExecutor() as pool:
        run = pool.submit(launch.train, **flags, log=launcher.run).result()
    assert run.status().state == "running"
    with pytest.raises(TimeoutError):
        run.wait(0.1)
    with pytest.raises(launch.InputError, match="holds a live run"):
        launch.train(**flags, log=run, overwrite=True)
    assert run.stop().state == run.wait().state == "stopped"

    assert {point["value"] for point in run.curves("option/scale")} == {0.25}
    assert "scale=0.25" in json.loads((run.path / "run.json").read_text())["settings"]["alg_arg"]
    with pytest.raises(launch.InputError, match="Did you mean option/scale"):
        run.curves("options/scale")
    with pytest.raises(launch.InputError, match="--alg-arg: the checkpoint is of another network"):
        run.resume(alg_arg={"width": 4})
    assert run.evaluate(episodes=3).episodes == 3
    assert (handlers(), *capfd.readouterr()) == (before, "", "")


def test_a_scripts_own_class_trains_outlives_it_and_resumes_from_elsewhere(launcher):
    call = f"launch.train(env_id=Gift, env_arg={{'times': 3}}, max_step=10**9, log={str(launcher.run)!r}, **{SMALL})"
    (launcher.directory / "project").mkdir()
    (launcher.directory / "project" / "my script.py").write_text(SCRIPT + call)
    result = python("my script.py", launcher.directory / "project")
    assert result.stdout + result.stderr == ""
    launcher.wait_for_training()
    launcher("stop", launcher.run)
    launcher("resume", launcher.run, "-ms", launcher.status()["step"] + 1, "--wait")
    assert json.loads(launcher("eval", launcher.run, "--json"))["mean"] == 15


def test_in_a_notebook_it_trains_and_a_cells_class_is_refused_with_what_to_do(launcher):
    manager, kernel = start_new_kernel(cwd=str(launcher.directory))

    def cell(code):
        messages = []
        reply = kernel.execute_interactive(code, output_hook=messages.append, timeout=PATIENCE)["content"]
        return reply.get("evalue") or "".join(each["content"].get("text", "") for each in messages)

    try:
        assert "%%writefile" in cell(SCRIPT + "launch.train(env_id=Gift)")
        cell(f"%%writefile gift.py\n{SCRIPT}")
        assert cell(f"from gift import Gift; run = launch.train(env_id=Gift, max_step=500, log='run', **{SMALL})") == ""
        assert "100%" in cell("run.wait(progress=True)")
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert launcher.status()["best_score"] == 5


def test_a_failure_is_raised_with_its_cause(launcher):
    shutil.copy(USER_CODE / "quiz.py", launcher.directory)
    with pytest.raises(launch.RunFailed, match="the quiz broke"):
        launch.train(**SMALL, env_id="quiz:Quiz-v0", env_arg={"broken": True}, log="run")
    with pytest.raises(launch.RunFailed, match="the quiz broke"):
        launch.open_run("run").wait()


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"lr": "-1"}, "--lr=-1"),
        ({"alg": "SAC"}, "-a SAC"),
        ({"f_num": [8, 8]}, "--f-num 8,8"),
        ({"preset": "cartpol"}, "--preset cartpol"),
        ({"log": "/dev/null/run"}, "-l /dev/null/run"),
    ],
)
def test_bad_values_get_the_command_lines_message(command, keywords, flags):
    with pytest.raises(ValueError) as refusal:
        launch.train(**keywords)
    assert command(*flags.split(), expect=2) == f"Error: {refusal.value}\n"
    assert refusal.type is launch.InputError


def test_what_no_other_process_could_find_is_refused(tmp_path, monkeypatch):
    class Local(gym.Env): ...

    monkeypatch.setitem(
        gym.registry, "Local-v0", gym.envs.registration.EnvSpec("Local-v0", gym.spec("CartPole-v1").entry_point)
    )
    for keywords, message in [
        ({"env_id": Local}, "at the top level of a .py file"),
        ({"env_id": "Local-v0"}, "registered only in this process"),
        ({"overwrite": "perhaps"}, "--overwrite: expected"),
        ({"preset": 3}, "--preset: expected some text"),
        ({"env_arg": {"reward": print}}, "cannot be stored in run.json"),
        ({"max_steps": 1}, "Did you mean max_step"),
        ({"num_workers": True}, "expected a whole number"),
    ]:
        with pytest.raises(launch.InputError, match=message):
            launch.train(**keywords, log="run")
    assert not (tmp_path / "run").exists()


START = "launch.train(env_id=Gift)"
GUARDED = 'if __name__ == "__main__":\n    '


@pytest.mark.parametrize(
    ("rest", "outcome"),
    [
        (f"PRIZE += 1\n{START}", "the script changes PRIZE"),
        (f"import sys\nclass Long(Gift): size = SIZE if 0 else 1\nSIZE = sys.argv\n{START}", "the script changes SIZE"),
        (f"def change():\n    global PRIZE\n    PRIZE = 9\nchange()\n{START}", "uses PRIZE.* would find 5"),
        (f"{GUARDED}PRIZE = 9\n    {START}", "uses PRIZE.* would find 5"),
        (f"{GUARDED}Gift.action_space = gym.spaces.Discrete(3)\n    {START}", "uses Gift.action_space"),
        (f"{GUARDED}times = 2\n    {START}\n    {START}", "started script.py:Gift"),
        (f"try:\n    import math\nexcept ImportError: ...\ndef go(): {START}\ngo()", "started script.py:Gift"),
        (
            "ARGS = {'n': 2}\ndef make(): return Gift(ARGS['n'])\nARGS.get('n')\nlaunch.train(env_id=make)",
            "started .*:make",
        ),
        ("gym.register('Gift-v0', Gift)\nlaunch.train(env_id='script.py:Gift-v0')", "started"),
    ],
)
def test_a_scripts_class_is_taken_only_if_the_run_would_get_the_same(tmp_path, monkeypatch, rest, outcome):
    def train(given, *_, **__):
        started.append(new_settings(given | SMALL).env_id)
        return SimpleNamespace(outcome=None, folder=RunFolder("run"), listener=Listener())

    started = []
    monkeypatch.setattr("launch.runs.start.train", train)
    (tmp_path / "script.py").write_text(SCRIPT + rest)
    try:
        runpy.run_path("script.py", run_name="__main__")
        said = f"started {started[-1]}"
    except launch.InputError as error:
        said = str(error)
    gym.registry.pop("Gift-v0", None)
    assert re.search(outcome, said)


def test_a_built_in_algorithms_class_stands_for_its_name():
    assert [typed_values({"alg": getattr(algorithms, name)})["alg"] for name in ALGORITHMS] == list(ALGORITHMS)


def test_a_run_records_no_other_algorithms_option():
    recorded = new_settings({"env_id": "CartPole-v1"}).to_json().keys()
    of_all = {name for spec in ALGORITHMS.values() for name in flags_of(spec.options)}
    assert recorded & of_all == {
        *("value_coef", "entropy_coef", "separate_critic", "initial_std"),
        *("batch_size", "rollout_steps", "update_epochs", "clip_range"),
        *("target_kl", "ld_step", "endless_gamma"),
    }
    assert not recorded & {"update_freq", "shared", "dim"}


@pytest.mark.parametrize(
    "flags",
    [
        {"env_id": "CartPole-v1"},
        {"env_id": "Pendulum-v1", "alg": f"{ROOT}/examples/calmer.py:Calmer", "alg_arg": {"weight": 2}},
        *TINY.values(),
    ],
    ids=["default", "subclass", *TINY],
)
def test_the_settings_of_run_json_are_keywords(flags):
    settings = new_settings(flags | {"num_workers": 2, "log": "run"})
    stored = json.loads(json.dumps(settings.to_json()))
    assert new_settings(typed_values(stored)) == settings
    for change in ({"directory": "/"}, {"collect": {"size": 3}}):
        with pytest.raises(launch.InputError, match=f"{min(change)}: "):
            typed_values(stored | change)


def test_python_values_become_the_axes_that_flags_would_give():
    grid = {"lr": (1e-3, 1), "h_dim": [(4, 4), []], "normalize": [True], "env_arg": {"a": ["1", "x,y", 2]}}
    assert grid_texts(grid) == ["lr=0.001,1", "h_dim=[4,4]/[]", "normalize=True", "env_arg.a='1','x,y',2"]
    assert range_texts({"lr": (1e-4, 0.1, "log")}) == ["lr=0.0001:0.1:log"]
    with pytest.raises(launch.InputError, match="expected a list"):
        grid_texts({"alg": "A3C"})


def test_the_public_names_need_neither_torch_nor_optuna(tmp_path):
    (tmp_path / "names.py").write_text("import sys; from launch import *; print(*sys.modules)")
    assert not {"torch", "optuna"} & set(python("names.py", tmp_path).stdout.split())


def test_an_export_takes_the_plan_to_use(tmp_path):
    run = launch.open_run(shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/run", tmp_path / "run"))
    with pytest.raises(launch.InputError, match="--branch: "):
        run.export(tmp_path / "policy.pt2", branch=(0,))
