"""What a sweep takes from its flags, and what it refuses."""

import shlex
import subprocess
import sys
from dataclasses import fields

import pytest
from harness import USER_CODE
from sweep_parts import new_sweep

from launch.sweeps.flags import Limits, Search
from worker.common.errors import InputError
from worker.config.flags import FLAGS


def planned(command, arguments):
    lines = command("sweep", "-d", *shlex.split(arguments)).splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith("# trial-")]


def test_a_grid_goes_in_the_typed_order_or_shuffled(command):
    grid = "--preset cartpole --grid n=8,16,32 --grid seed=1,2"
    in_order = planned(command, grid)
    assert in_order == [f"t-max={length} seed={seed}" for length in (8, 16, 32) for seed in (1, 2)]
    shuffled = planned(command, f"{grid} --shuffle")
    assert sorted(shuffled) == sorted(in_order)
    assert in_order != shuffled == planned(command, f"{grid} --shuffle")
    assert shuffled != planned(command, f"{grid} --shuffle --search-seed 1")


@pytest.mark.parametrize(
    ("grid", "setting", "values"),
    [
        ("h-dim=4,4/2", "h_dim", [(4, 4), (2,)]),
        ("h_dim=[4, 4],[],2", "h_dim", [(4, 4), (), (2,)]),
        ("eval-branch=3,2/1", "eval_branch", [(3, 2), (1,)]),
        ("--normalize=no,yes", "normalize", [False, True]),
        ("ms=1e3,2000", "max_step", [1000, 2000]),
        ("wrapper=[]/tasks:Doubled,tasks:Doubled", "wrapper", [(), ("tasks:Doubled",) * 2]),
        ("env-arg.broken=[1,2],a b", "env_arg", [("broken=[1,2]",), ("broken=a b",)]),
    ],
)
def test_every_kind_of_flag_can_be_swept(monkeypatch, grid, setting, values):
    monkeypatch.syspath_prepend(USER_CODE)
    sweep = new_sweep(grid, typed={"env_id": "quiz:Quiz-v0"})
    assert [sweep.given_for(point)[setting] for point in sweep.grid] == values


def test_a_sweeps_own_flags_hide_no_setting():
    assert not {field.name for holder in (Search, Limits) for field in fields(holder)} & FLAGS.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing is swept"),
        ("--grid lr", "expected a flag, = and its values"),
        ("--grid gama=1,0.9", "Did you mean gamma?"),
        ("--grid lr=1,x", "--lr: expected a number"),
        ("--grid lr=1,,2", "a value is empty"),
        ("--grid lr=1e-3,0.001", "0.001 comes twice"),
        ("--grid branch=4,4,4", "Part lists by /"),
        ("--grid h-dim=[4,4", "brackets do not match"),
        ("--grid lr=1 --range lr=1:2 --samples 2", "lr is swept twice"),
        ("--grid lr=1,2 -lr 3", "--lr is both set and swept"),
        ("--grid gpu=0,1", "cannot be swept"),
        ("--grid env-arg=g=1,2", "as in env-arg.size"),
        ("--grid model=MLP,CNN", "with model=CNN: --model: CNN needs an image"),
        ("--grid lr=1,2 -ms 0 --lr-schedule constant", "a trial must end"),
        ("--grid lr=1,2 --max-parallel 0", "--max-parallel: expected a whole number from 1"),
        ("--grid lr=1,2 --init-from sweep/best.pt", "would overwrite"),
        ("--grid lr=1,2 --samples 3", "only 2 configurations"),
        ("--grid lr=1,2 --search-seed 1", "needs --shuffle or --samples"),
        ("--grid lr=1, 2", "'2' belongs to no flag"),
        ("--range lr=1:2", "needs --samples"),
        ("--range lr=2:1 --samples 2", "must be the lower"),
        ("--range gamma=0:1:log --samples 2", "must lie above 0"),
        ("--range branch=1:4 --samples 2", "no range to sample from"),
        ("--range lr=1:2 --samples 1e4 --grid seed=1,2", "20,000 trials. The limit is 10,000"),
    ],
)
def test_a_bad_sweep_gets_one_message_and_changes_nothing(command, tmp_path, arguments, message):
    error = command("sweep", "--preset", "cartpole", "-l", "sweep", *arguments.split(), expect=2)
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_placement_beyond_one_machine_is_refused():
    for given, message in [({"hosts": ("a",)}, "--hosts: a sweep runs on one"), ({"mode": "slurm"}, "--mode slurm")]:
        with pytest.raises(InputError, match=message):
            new_sweep("lr=1,2", typed=given)


def test_a_dry_run_needs_no_torch_and_a_missing_optuna_is_named(tmp_path):
    def dry_run_without(module):
        program = f"import sys; sys.modules[{module!r}] = None; from launch.cli import main; main()"
        arguments = shlex.split("sweep -d --preset cartpole --range lr=1e-4:1:log --samples 2 -l s")
        return subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, text=True)

    assert dry_run_without("torch").stdout.count("\nlaunch -a A3C") == 2
    assert not list(tmp_path.iterdir())
    refusal = dry_run_without("optuna")
    assert refusal.returncode == 2
    assert refusal.stderr.startswith("Error: sweeps need the extra [sweep]")


def test_a_swept_preset_cannot_choose_the_gpus(command, tmp_path):
    (tmp_path / "fast.toml").write_text("gpu = [0]")
    assert "fast.toml sets --gpu" in command("sweep", "-d", "--grid", "preset=cartpole,fast.toml", expect=2)
