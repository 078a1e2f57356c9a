"""scripts/suite.py: its table of tasks, its arithmetic, and one real run."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent.parent / "scripts"


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module("suite")


def test_a_third_of_the_tasks_is_held_out(suite):
    assert 3 * sum(task.get("held_out", False) for task in suite.TASKS.values()) >= len(suite.TASKS) >= 12


def test_random_play_has_a_share_of_0_and_the_reference_one_of_1(suite):
    results = {
        "reacher": {"random": -44.1, "steps": 1000, "scores": {"1": -44.1, "2": -4.1}},
        "ant": {"random": -60, "steps": 1000, "scores": {"1": 3258}},
    }
    assert suite.report(results).splitlines()[-1] == (
        "The mean share is 0.750 over 2 of the 14 tasks, and 0.50 over the 1 held out. The lowest is 0.50, on reacher."
    )


@pytest.mark.matrix
def test_it_scores_the_tasks_that_suit_the_algorithm_and_names_the_others(tmp_path):
    flags = "--tasks pendulum frozen-lake --seeds 1 -a Q -ms 2000 -w 1 -ps 0"
    command = [sys.executable, SCRIPTS / "suite.py", *flags.split()]
    first, again = (subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True) for _ in "12")
    assert "pendulum is left out" in first.stderr
    assert "| frozen-lake | 2k | 1: " in first.stdout
    assert (again.stdout, "Training frozen-lake" in again.stderr) == (first.stdout, False)
