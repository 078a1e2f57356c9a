"""--alg-arg: the options of a user's algorithm."""

import dataclasses
import shlex
from typing import Annotated

import pytest
from annotated_types import Ge, Interval, Le
from harness import USER_CODE
from parts import make_learner
from pydantic import PositiveFloat

from launch.runs.configure import new_settings, resumed_settings
from worker.algorithms.base import options_of
from worker.common.conversion import describe
from worker.common.errors import InputError

TUNED = {"alg": "learners:Tuned", "env_id": "CartPole-v1", "num_workers": 1}
FLAGS = "-a", "learners:Tuned", "-e", "CartPole-v1", "-w", 1


@pytest.fixture(autouse=True)
def user_code(monkeypatch):
    monkeypatch.syspath_prepend(USER_CODE)


def test_the_learner_gets_typed_values_and_the_run_records_all_of_them():
    learner = make_learner(**TUNED, alg_arg=("scale=2", "name=3", "clips=true", "sizes=7", "width=1e1"))
    options = dataclasses.astuple(learner.options)
    assert options == (10, 2.0, "3", True, (7,))
    assert list(map(type, options)) == [int, float, str, bool, tuple]
    assert new_settings(TUNED | {"alg_arg": {"name": "b c"}}).alg_arg == (
        "name='b c'", "width=3", "scale=1.0", "clips=False", "sizes=(1, 2)"
    )  # fmt: skip


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("widht=3", "no option 'widht'. Did you mean width?"),
        ("width=1.5", "width takes int"),
        ("width=true", "width takes int"),
        ("scale=big", "scale takes float"),
        ("clips=2", "clips takes bool"),
    ],
)
def test_a_bad_option_is_refused_with_the_known_ones(command, text, message):
    error = command(*FLAGS, "-d", "--alg-arg", text, expect=2)
    assert message in error
    assert "width: int = 3, scale: float = 1.0, name: str = 'a'" in error


def test_post_init_runs_once_on_the_users_value_however_often_the_run_is_resumed():
    settings = resumed_settings(new_settings(TUNED | {"alg": "learners:Doubling", "alg_arg": {"scale": 3}}), {})
    assert options_of(settings).scale == 6
    with pytest.raises(InputError, match="ZeroDivisionError"):
        resumed_settings(settings, {"alg_arg": {"scale": 0}})


def test_an_algorithm_without_options_takes_none():
    with pytest.raises(InputError, match="nested dataclass named Options"):
        new_settings(TUNED | {"alg": "learners:Plain", "alg_arg": {"width": 1}})


def test_options_that_are_borrowed_from_a_built_in_class_are_the_algorithms_own():
    options = options_of(new_settings(TUNED | {"alg": "learners:Borrowing", "alg_arg": {"tau": 0.5}, "batch_size": 7}))
    assert (options.tau, options.batch_size, options.width) == (0.5, 7, 3)


@pytest.mark.parametrize(
    ("hint", "text"),
    [
        (PositiveFloat, "a number above 0"),
        (Annotated[float, Interval(lt=1)], "a number below 1"),
        (Annotated[int, Ge(2)], "a whole number of at least 2"),
        (Annotated[int, Le(1000), Ge(2)], "a whole number from 2 to 1,000"),
        (Annotated[float, Interval(gt=0, le=1)], "a number from 0 to 1, other than 0"),
    ],
)
def test_each_limit_of_a_number_is_described(hint, text):
    assert describe(hint) == text


def test_a_preset_a_flag_and_a_grid_each_set_their_own_keys(command, tmp_path):
    (tmp_path / "p.toml").write_text("alg-arg = { width = 5, scale = 0.5 }\n")
    plan = command(
        "sweep", *FLAGS, "--preset", "p.toml", "--alg-arg", "scale=2", "--grid", "alg-arg.name='x,y',z", "-d"
    )
    trials = [shlex.split(line) for line in plan.splitlines() if line.startswith("launch")]
    assert [[word for word in words if "=" in word] for words in trials] == [
        ["width=5", "scale=2", "name='x,y'"],
        ["width=5", "scale=2", "name=z"],
    ]
    assert "no option 'nme'" in command("sweep", *FLAGS, "--grid", "alg-arg.nme=a,b", "-d", expect=2)
    assert "scale  float = 1.0" in command(*FLAGS, "--help")


def test_a_resume_changes_only_the_typed_key_and_passes_over_one_that_the_class_has_dropped():
    old = new_settings(TUNED | {"alg_arg": {"width": 5}})
    resumed = resumed_settings(old.changed(alg_arg=(*old.alg_arg, "gone=1")), {"alg_arg": {"scale": 4}})
    assert resumed.alg_arg[:2] == ("width=5", "scale=4.0")
