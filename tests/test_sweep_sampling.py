"""Drawing a sweep's configurations."""

from dataclasses import replace
from statistics import median

from test_sweep_parts import new_sweep, trial

from launch.sweeps.sampling import next_values


def sampled(sweep, score):
    trials = []
    while len(trials) < sweep.total:
        values = next_values(sweep, trials)
        trials.append(replace(trial(len(trials), "", [score(values)], "finished"), values=values))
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
