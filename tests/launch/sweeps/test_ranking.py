"""Comparing trials: which are pruned, and which lead."""

import pytest
from sweep_parts import trial

from launch.sweeps.definition import SweepDefinition
from launch.sweeps.flags import Limits, Search
from launch.sweeps.pruning import reason_to_prune
from launch.sweeps.trials import ranked
from worker.settings import Settings

RISING, FLAT = [0, 40, 80, 100, 100], [0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("own", "others", "limits", "is_pruned"),
    [
        pytest.param(FLAT, [("lr=2", RISING)], {}, True, id="it trails a running rival"),
        pytest.param(FLAT, [("lr=2", RISING)], {"prune": False}, False, id="switched off"),
        pytest.param(FLAT[:3], [("lr=2", RISING)], {}, False, id="within the grace"),
        pytest.param(FLAT, [("lr=2", RISING[:3])], {}, False, id="no rival is past the grace"),
        pytest.param(FLAT, [("lr=2", RISING[:4])], {}, True, id="ahead of its rival"),
        pytest.param(FLAT, [("lr=2", RISING[:3], "finished")], {}, True, id="the rival reached its target early"),
        pytest.param(FLAT, [("lr=2", [*FLAT, 100])], {}, False, id="the rival was no better at that step"),
        pytest.param([0, 10, 30, 60], [("lr=2", RISING)], {}, False, id="slower, within the margin"),
        pytest.param([0, 10, 30, 60], [("lr=2", RISING)], {"prune_margin": 0}, True, id="no margin"),
        pytest.param([0, 90, 0, 0], [("lr=2", RISING)], {}, True, id="fallen after a good score"),
        pytest.param([0, 40, 90, 0], [("lr=2", RISING)], {}, False, id="one dip"),
        pytest.param([0, 20, 20, 20], [("lr=2", [0, 20, 20, 100])], {}, False, id="a rival's one lucky score"),
        pytest.param([0, 20, 20, 20], [("lr=2", [0, 100, 20, 20])], {}, False, id="a rival's early luck"),
        pytest.param(FLAT, [("lr=2", RISING, "running", 60)], {}, False, id="within the noise"),
        pytest.param(FLAT, [("lr=1 seed=2", RISING), ("lr=1 seed=3", RISING)], {}, False, id="only its own seeds lead"),
        pytest.param(FLAT, [("lr=1 seed=2", RISING), ("lr=2", RISING)], {}, False, id="carried by another seed"),
        pytest.param(FLAT, [("lr=1 seed=2", FLAT), ("lr=2", RISING)], {}, True, id="its seeds trail together"),
        pytest.param(FLAT, [("lr=1 env-id=Other-v0", RISING)], {}, False, id="another environment"),
        pytest.param(FLAT, [("lr=1 env-arg.g=2", RISING)], {}, False, id="another variant"),
        pytest.param(FLAT, [("lr=1 preset=elsewhere", RISING)], {}, False, id="a preset for another task"),
        pytest.param(FLAT, [("lr=1 preset=tuned", RISING)], {}, True, id="a preset for the same task"),
    ],
)
def test_pruning(own, others, limits, is_pruned):
    trials = [trial(0, "lr=1 seed=1", own), *(trial(number, *other) for number, other in enumerate(others, 1))]
    search = Search(grid=("lr=1,2", "env-id=Other-v0", "env-arg.g=2", "preset=elsewhere,tuned"))
    presets = {"elsewhere": {"env_id": "Other-v0"}, "tuned": {"gamma": 0.9}}
    sweep = SweepDefinition(search, Limits(**limits), {}, {}, None, presets, "")
    for budget in (Settings(max_step=1000), Settings(max_step=0, max_time=10)):
        assert bool(reason_to_prune(trials[0], budget, trials, sweep)) == is_pruned


def test_seeds_are_ranked_together():
    trials = [
        trial(0, "lr=lucky seed=1", [0, 100], "finished"),
        trial(1, "lr=lucky seed=2", [0, 10], "pruned"),
        trial(2, "lr=slow seed=1", [0, 0, 60], "finished"),
        trial(3, "lr=quick seed=1", [0, 70, 70], "finished"),
        trial(4, "lr=quick seed=2", [0, 50, 50], "finished"),
        trial(5, "lr=crashed seed=1", [0, 500], "failed"),
        trial(6, "lr=untried seed=1", [], "waiting"),
        trial(7, "lr=fallen seed=1", [0, 85, 37], "finished"),
        trial(8, "lr=untrained seed=1", [900]),
        trial(9, "lr=quick seed=3", [0]),
    ]
    standings = [(each.values["lr"], each.score) for each in ranked(trials)]
    assert standings[:4] == [("quick", 60), ("slow", 60), ("lucky", 55), ("fallen", 37)]
    assert standings[4:] == [("crashed", 500), ("untrained", 900), ("untried", None)]
