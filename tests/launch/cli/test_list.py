import json
import shutil
from dataclasses import replace
from pathlib import Path

from sweep_parts import new_sweep, stored, trial

import launch

STORED = Path(__file__).parents[2] / "fixtures" / "format-1" / "run"


def test_runs_and_sweeps_are_listed_whatever_is_wrong_with_one(command, tmp_path):
    for name in ("[red]a/run-10", "[red]a/run-2", "broken", ".hidden/run"):
        shutil.copytree(STORED, tmp_path / name)
    (tmp_path / "broken" / "run.json").write_text("{")
    (tmp_path / "sweep.json").write_text('{"method": "bayes"}')  # Another tool's.
    (tmp_path / "loop").symlink_to(tmp_path)
    sweep = stored(tmp_path / "sweep", new_sweep("lr=1,2"), [trial(0, "lr=1", [0, 7], "finished", step=100)])
    shutil.copytree(STORED, sweep.run(0).path)

    listed = json.loads(command("list", "--json"))
    paths = [tmp_path / name for name in ("[red]a/run-2", "[red]a/run-10", "broken", "sweep")]
    assert [Path(each.pop("path")) for each in listed] == [each.path for each in launch.list_runs()] == paths
    assert listed[2]["state"] == "unreadable"
    for index in (0, 3):
        assert listed[index] == json.loads(command("status", paths[index], "--json"))

    rows = [line.split() for line in command("list").splitlines()]
    assert rows[1][:2] + rows[1][3:] == ["[red]a/run-2", "stopped", "maze", "4,295", f"{listed[0]['best_score']:.2f}"]
    assert rows[4][-4:] == ["A3C", "CartPole-v1", "100", "7.00"]
    assert json.loads(command("list", tmp_path / "broken" / "state", "--json")) == []


def test_a_sweep_that_names_no_algorithm_is_listed_with_that_of_its_task(command, tmp_path):
    stored(tmp_path / "sweep", replace(new_sweep("lr=1,2"), presets={"cartpole": {"env_id": "CartPole-v1"}}))
    assert "PPO CartPole-v1" in " ".join(command("list").split())
