"""Drawing a sweep's configurations."""

from dataclasses import replace
from statistics import median

import pytest
from sweep_parts import new_sweep, stored, trial
from sweep_parts import sleeping_launchers as sleeping_launchers

from launch.sweeps.flags import Limits
from launch.sweeps.sampling import next_values
from launch.sweeps.scheduler import Scheduler


def sampled(sweep, score):
    trials = []
    while len(trials) < sweep.total:
        values = next_values(sweep, trials)
        rewards = [0, 1 - score(values), score(values)]  # The worse it ends, the luckier it was before.
        trials.append(replace(trial(len(trials), "", rewards, "finished"), values=values))
    return [each.values for each in trials]


def test_samples_are_distinct_and_each_runs_with_every_seed():
    sweep = new_sweep("seed=1,2", "optimizer=sgd,adam", range=("num-envs=1:6",), samples=12)
    values = sampled(sweep, lambda values: int(values["num-envs"]))
    assert [each["seed"] for each in values] == ["1", "2"] * 12
    points = [(each["optimizer"], int(each["num-envs"])) for each in values]
    assert points[::2] == points[1::2]
    assert sorted(points[::2]) == [(name, count) for name in ("adam", "sgd") for count in range(1, 7)]


def test_tpe_moves_toward_good_scores():
    def late_distance(best):
        sweep = new_sweep(range=("gamma=0:1",), samples=25)
        values = sampled(sweep, lambda values: -abs(float(values["gamma"]) - best))
        return median(abs(float(each["gamma"]) - best) for each in values[10:])

    assert late_distance(0.1) < 0.2 > late_distance(0.9)


@pytest.mark.parametrize(("text", "samples"), [("num-envs=1:40:log", 40), ("gamma=0.1:0.12", 30)])
def test_samples_stay_distinct_when_new_ones_are_hard_to_draw(monkeypatch, text, samples):
    monkeypatch.setattr("launch.sweeps.sampling._DRAWS_TO_FIND_A_NEW_ONE", 10)
    monkeypatch.setattr("launch.sweeps.axes._SIGNIFICANT_DIGITS", 1)
    values = sampled(new_sweep(range=(text,), samples=samples, sampler="random"), lambda _: 0)
    assert len({float(*each.values()) for each in values}) == samples


def test_a_sample_heeds_the_trial_that_made_room_for_it(tmp_path, monkeypatch, sleeping_launchers):
    seen = []

    def spy(sweep, earlier):
        seen.append([each.state for each in earlier])
        return {"gamma": str(len(seen) / 100)}

    monkeypatch.setattr("launch.sweeps.sampling.next_values", spy)
    scheduler = Scheduler(stored(tmp_path, new_sweep(range=("gamma=0:1",), samples=2, limits=Limits(max_parallel=1))))
    scheduler.tick()
    scheduler.tick()
    sleeping_launchers.kill(0)
    scheduler.tick()
    assert seen == [[], ["starting"], ["failed"]]
    assert [each.values["gamma"] for each in scheduler.observer.trials()] == ["0.01", "0.03"]
