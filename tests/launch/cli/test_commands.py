"""Flags and refusals, none of which starts a process."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from launch.cli.options import COMMANDS
from launch.runs.configure import new_settings
from worker.algorithms.base import build_policy
from worker.algorithms.parts.value_options import ActionValueOptions
from worker.common.flags import long_flag
from worker.common.machine import cores
from worker.common.seeds import derive_seed
from worker.config.flags import FLAGS, as_arguments
from worker.config.presets import read_preset, shipped_presets
from worker.envs.batch import task_of
from worker.evaluation.scoring import evaluate
from worker.settings import Settings
from worker.training import schedules
from worker.training.devices import seed_globals

ROOT = Path(__file__).parents[3]


@pytest.fixture
def given(monkeypatch, command):
    """What a command line hands to the launch."""

    def given(*arguments):
        seen = {}
        monkeypatch.setattr("launch.runs.start.train", lambda values, *_, **__: seen.update(values) or sys.exit(0))
        command(*arguments)
        return seen

    return given


def test_the_originals_spellings_and_defaults(given):
    line = """-w 16 -ps 4 -e maze -l runs/a -m tmux -a VPN -mo CNN -ms 15e6 --config config/collect_deterministic.xml
        --seed 0 --eval-freq 250000 --eval-num 2000 -n 10 -g 0.98 -lr 1e-4 --decay 0.95 --dim 64 --f-num 32,32,64
        --f-size 3,3,4 --f-stride 1,1,2 --f-pad SAME --h-dim= -s 10000 -f 1 --eps-step 1e6 --eps 0.05 --eps-eval 0
        --prediction-step 3 --branch 4,4,4 --buf 1000000 -ld 1 -gpu= -r="""
    typed = given(*line.split())
    assert len(typed) == 33
    assert new_settings(typed) == new_settings({"log": "runs/a"})


def test_other_spellings(given):
    assert given("-w=auto", "-a", "a3c", "--branch", "3, 2", "--target-score", "-2") == {
        "num_workers": cores(),
        "alg": "A3C",
        "branch": (3, 2),
        "target_score": -2,
    }


def test_every_setting_survives_being_written_as_flags(given):
    values = {name: value for name in FLAGS if (value := FLAGS[name].default) not in (None, ())}
    values |= {"env_arg": ("a=1,2", "b='x y'"), "shared": False, "log": "a $b 'c'"}
    assert given(*as_arguments(values)) == values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-pss 2", "no flag -pss. Did you mean -ps?"),
        ("-lr0.1", "no flag -lr0.1"),
        ("stpo", "Did you mean stop?"),
        ("-l x stop", "'stop' belongs to no flag"),
        ("--preset cartpole runs/a", "a new folder follows -l"),
        ("-l --wait", "-l needs a value"),
        ("-a TRPO", "--alg: expected one of A3C, IMPALA, Q, VPN"),
        ("-m screen", "--mode: expected one of"),
        ("--branch 4,,4", "--branch: expected 1 to 64 values parted by commas"),
        ("--f-num 8,8", "--f-num has 2, --f-size has 3"),
        ("--f-size 9,9,9 --f-pad VALID", "its input is only 2×2"),
        ("-w 0", "--num-workers: expected a whole number from 1"),
        ("-ms 1.5", "--max-step: expected a whole number"),
        ("-g 1.5", "--gamma: expected a number from 0 to 1"),
        ("-lr nan", "--lr: expected a number"),
        ("--session a.b", "--session: expected"),
        ("--config nothing.xml", "cannot read nothing.xml"),
        ("--branch 4,4,4,4,4,4,4,4,4", "349,524 nodes"),
        ("--buf 1e14", "--buf: that needs over"),
        ("-ms 0 --lr-schedule linear", "needs --max-step or --max-time"),
        ("-ms 0 --lr-schedule cooldown", "needs --max-step or --max-time"),
        ("--preset hoper-ppo", "Did you mean hopper-ppo"),
        ("-e CartPol-v1", "Did you mean CartPole-v1?"),
        ("-e nowhere:Task-v0", "cannot import 'nowhere'"),
        ("-e mine/tasks.py:Counter-v0", "there is no such file"),
        ("-e tasks:Counter-v", "gymnasium.register. Did you mean Counter-v0?"),
        ("-e random:Task-v0", "random.py) registers no 'Task-v0'"),
        ("-mo random:Encoder", "random.py) has no 'Encoder'"),
        ("-e Pendulum-v1 -a Q", "Box actions of Pendulum-v1. Use A3C"),
        ("-e CartPole-v1 -mo CNN", "CNN needs an image"),
        ("-e CartPole-v1 --env-arg gravity=2", "unexpected keyword argument 'gravity'"),
        ("-e CartPole-v1 -w 1 -r a:1", "takes no remote="),
        ("-e tasks:Remote-v0 -w 2 -r a:1", "2 workers need as many addresses"),
        ("-mo tasks:Nothing", "has no 'Nothing'"),
        ("-a tasks:Counter", "not a subclass"),
        ("--gpu 900", "there is no GPU 900"),
        ("--init-from nothing.pt", "--init-from:"),
        ("-l /proc/run", "cannot write to /proc/run"),
        ("-l /dev/null/run", "/dev/null is not a folder"),
        ("--env-arg gamma=1", "Collect takes none"),
        ("--config ~nobody-here/c.xml", "cannot read"),
        ("stop --log=", "name is empty"),
        ("status nothing", "holds no run"),
        ("status a b", "'b' is one argument too many"),
        (f"-l {'x' * 300}", "is too long"),
        ("-d -mo broken:Encoder", "cannot import 'broken'"),
        ("-d -a broken:Learner", "cannot import 'broken'"),
        ("-a SAC -e Pendulum-v1 --alg-arg tau=1", "are flags: --separate-critic, --batch-size"),
        ("-e CartPole-v1 --centred", "--centred is for Collect"),
        ("--nodes 2", "--nodes is for -m slurm"),
        ("list nothing", "is not a folder"),
        ("--wait=no", "--wait takes no value"),
        ("plot . -x epochs", "expected one of steps, time"),
        ("resume nothing", "holds no run"),
        ("eval nothing", "neither a checkpoint nor a run"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(command, tmp_path, arguments, message):
    folder = ["-l", "run"] if arguments.startswith("-") and not arguments.startswith("-l ") else []
    error = command(*arguments.split(), *folder, expect=2)
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes.txt", "eval.csv", "checkpoints/best.pt"])
def test_a_folder_with_other_files_is_never_touched(command, tmp_path, name):
    file = tmp_path / "mine" / name
    file.parent.mkdir(parents=True)
    file.write_text("precious")
    assert "never overwritten" in command("-l", "mine", "--overwrite", expect=2)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [file]


def test_a_dry_run_prints_the_plan_without_torch_and_changes_nothing(tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "launch",
        "-d",
        "-w",
        "3",
        "-ps",
        "2",
        "--gpu",
        "4,7",
        "-l",
        "r",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    lines = [line.split() for line in result.stdout.splitlines() if not line.startswith("#")]
    gpus = {line[line.index("launch.process") + 1]: line[0].removeprefix("CUDA_VISIBLE_DEVICES=") for line in lines}
    assert "CUDA" not in gpus.pop("monitor"), "it keeps the caller's, to hand them out"
    assert gpus == dict.fromkeys(["ps-0", "ps-1", "tb"], "''") | {
        "chief": "4",
        "w-0": "4",
        "w-1": "7",
        "w-2": "4",
        "test": "7",
    }
    assert all("OMP_NUM_THREADS=1" in line for line in lines)
    assert not {"torch", "optuna"} & {line.split()[-1] for line in result.stderr.splitlines()}
    assert not list(tmp_path.iterdir())


def test_a_dry_run_names_the_layer_of_each_value(command, tmp_path):
    (tmp_path / "p.toml").write_text("gamma = 0.5\nlr = 0.5")
    plan = command("-d", "-e", "CartPole-v1", "--preset", "p.toml", "-lr", "0.25")
    layers = dict(re.findall(r"#   From (.*?): (.*)", plan))
    order = list(layers)
    assert (order[0], order[-2:]) == ("the config of PPO", ["the preset p.toml", "your flags"])
    assert (layers["the preset p.toml"], layers["your flags"]) == ("-g 0.5", "-lr 0.25 -e CartPole-v1")
    assert "--clip-range 0.2" in layers["the config of PPO"]
    assert "-mo MLP" in layers["the defaults for no image"]
    flags = [word for text in layers.values() for word in text.split() if word.startswith("-")]
    assert len(flags) == len(set(flags))
    assert "--branch" not in flags


def test_a_dry_run_names_the_flags_that_set_other_flags(command):
    flags = "-e", "Pendulum-v1", "-a", f"{ROOT}/examples/calmer.py:Calmer", "--alg-arg", "clip_range=0.4"
    plan = command("-d", *flags, "--hosts", "a:9,b:8").splitlines()
    assert {"#   From --alg-arg: --clip-range 0.4", "#   From --hosts: -w 17"} <= set(plan)


def test_status_imports_neither_pydantic_nor_torch(tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/format-1/run", tmp_path / "run")
    command = [sys.executable, "-X", "importtime", "-m", "launch", "status", run]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "4,295" in result.stdout
    assert imported & {"rich", "pydantic", "torch"} == {"rich"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_the_terminal_and_cuts_nothing(command, monkeypatch, name):
    monkeypatch.setattr("launch.views.terminal.out._width", 80)
    text = command(name, "--help-all" if COMMANDS[name].flags else "--help")
    assert max(map(len, text.splitlines())) <= 80
    assert "None" not in text
    if name == "train":
        assert all(f"\n  {other} " in text for other in COMMANDS)
        assert all(
            long_flag(setting) in text and flag.help in " ".join(text.split()) for setting, flag in FLAGS.items()
        )


def test_the_first_help_fits_a_screen_and_leads_to_the_rest(command, monkeypatch):
    monkeypatch.setattr("launch.views.terminal.out._width", 80)
    text = command("--help")
    assert len(text.splitlines()) < 24
    assert max(map(len, text.splitlines())) <= 80
    assert all(word in text for word in (*COMMANDS, "--env-id", "--num-workers", "--help-all"))
    assert "--tau" not in command("resume", "--help")


def test_an_algorithms_help_has_its_own_flags_with_its_own_defaults(command):
    text = " ".join(command("-a", "acer", "--help").split())
    assert "Updates from replay per rollout. Default: 4." in text
    assert "--branch" not in text


def test_typed_flags_beat_the_preset_which_beats_the_defaults(given, tmp_path):
    (tmp_path / "p.toml").write_bytes(
        b'\xef\xbb\xbfw = 3\r\nMax_Step = 1e5\r\nbranch = "2,1"\r\nlr = 0.5\r\n[env-arg]\r\na = "1"\r\nb = 2\r\n'
    )
    assert given("--preset", "p.toml", "-lr", "1e-4", "--env-arg", "b=3") == {
        "num_workers": 3,
        "max_step": 100_000,
        "branch": (2, 1),
        "lr": 1e-4,
        "env_arg": ("a='1'", "b=3"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [("gama = 1", "Did you mean gamma"), ("lr = 1\nlr = 2\n", "line 2"), ("w = true", "--num-workers: expected")],
)
def test_a_bad_preset_is_refused(command, tmp_path, text, message):
    (tmp_path / "p.toml").write_text(text)
    assert message in command("--preset", "p.toml", "-d", expect=2)


def test_shipped_presets_are_listed(command):
    assert set(shipped_presets()) <= set(command("presets").split())


@pytest.mark.parametrize("name", shipped_presets())
def test_shipped_presets_are_valid_and_end_by_themselves(name):
    settings = new_settings(read_preset(name))
    assert settings.max_step or settings.max_time


@pytest.mark.parametrize("name", [name for name in shipped_presets() if name.startswith("cartpole")])
def test_a_cartpole_preset_has_something_to_learn(name):
    settings = new_settings(read_preset(name))
    seed_globals(derive_seed(settings.seed, "weights"))
    assert evaluate(build_policy(task_of(settings), settings).eval(), 3, settings.seed).mean < 200


def test_the_version_names_torchs_too(command):
    assert command("--version").startswith(f"launch {version('launch')}, torch {version('torch')}, ")


def test_schedules():
    settings = Settings(lr=1, decay=0.5, max_step=8_000_000, max_time=100)
    assert schedules.learning_rate(settings, 2_000_000, 0) == 0.25
    linear = Settings(**vars(settings) | {"lr_schedule": "linear"})
    assert [schedules.learning_rate(linear, 2_000_000, seconds) for seconds in (0, 50, 200)] == [0.75, 0.5, 0]
    cooldown = Settings(**vars(settings) | {"lr_schedule": "cooldown"})
    assert [schedules.learning_rate(cooldown, 0, seconds) for seconds in (0, 75, 87.5, 100)] == [1, 1, 0.5, 0]
    options = ActionValueOptions(eps=0.2, eps_step=100)
    assert [options.epsilon(step) for step in (0, 50, 900)] == pytest.approx([1, 0.6, 0.2])


def test_a_spread_lowers_the_final_epsilon_of_the_last_environments():
    options = ActionValueOptions(eps=0.5, eps_spread=16, eps_step=100)
    assert [options.epsilon(100, rank) for rank in (0, 0.5, 1)] == pytest.approx([0.5, 0.25, 2**-17])
    assert options.epsilon(0, 1) == 1


@pytest.mark.parametrize(("env_id", "gap"), [("CartPole-v1", 0.7), ("FrozenLake-v1", 0), ("maze", 0)])
def test_action_gaps_are_widened_except_on_collect_and_on_a_tabular_task(env_id, gap):
    assert new_settings({"alg": "Q", "env_id": env_id}).options["action_gap"] == gap


@pytest.mark.parametrize("alg", ["Q", "VPN", "DQN"])
def test_on_a_small_image_a_value_learners_state_keeps_its_planes_unless_asked(alg):
    task = {"alg": alg, "env_id": "MinAtar/Breakout-v1"}
    assert (new_settings(task).h_dim, new_settings(task | {"h_dim": (32,)}).h_dim) == ((), (32,))


@pytest.mark.parametrize(("flags", "is_short"), [({}, True), ({"lstm": True}, False), ({"model": "LSTM"}, False)])
def test_ppos_returns_on_a_table_of_states_are_short_unless_it_has_a_memory(flags, is_short):
    settings = new_settings({"alg": "PPO", "env_id": "FrozenLake-v1"} | flags)
    assert (settings.ld < 0.8, settings.options["ld_step"] == 0) == (is_short, is_short)


def test_an_epsilon_that_the_user_gives_holds_for_every_environment():
    task = {"alg": "Q", "env_id": "CartPole-v1"}
    assert new_settings(task).options["eps_spread"] > new_settings(task | {"eps": 0.1}).options["eps_spread"] == 0
