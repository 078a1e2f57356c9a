"""The estimates and their intervals, against hand-computed values and SciPy's own bootstrap."""

import numpy as np
import pytest
from scipy import stats

from launch.cli.plot import banded
from launch.comparison.result import Comparison
from launch.comparison.statistics import estimate, interquartile_mean, mean, probability_of_improvement
from launch.comparison.tables import as_csv, as_latex, as_markdown

X, Y = np.random.default_rng(1).normal(0.5, 1, 12), np.random.default_rng(2).normal(0, 1, 9)


def test_the_estimates_are_as_worked_out_by_hand():
    assert estimate(interquartile_mean, [100, 1, 2, 3, 4, 5, 9, -50]).value == 3.5
    assert estimate(probability_of_improvement, [1, 3], [1, 2, 0]).value == (0.5 + 0 + 1 + 3) / 6
    assert estimate(probability_of_improvement, [1, 3], [0, 0], [5, 5], [4, 6]).value == (1 + 0.5) / 2
    assert estimate(mean, [0, 1]) == (0.5, 0, 1)
    assert estimate(mean, [7]) == (7, None, None)


@pytest.mark.parametrize(
    ("ours", "theirs", "samples"),
    [
        (mean, np.mean, [X]),
        (interquartile_mean, lambda x, axis: stats.trim_mean(x, 0.25, axis), [X]),
        (
            probability_of_improvement,
            lambda x, y, axis: stats.mannwhitneyu(x, y, axis=axis, method="asymptotic")[0] / 108,
            [X, Y],
        ),
    ],
)
def test_the_intervals_are_those_of_scipys_bootstrap(ours, theirs, samples):
    expected = stats.bootstrap(samples, theirs, method="percentile", rng=np.random.default_rng(5)).confidence_interval
    found = estimate(ours, *samples)
    assert found.value == pytest.approx(theirs(*samples, axis=-1))
    assert found[1:] == pytest.approx(expected, abs=0.03 * (expected.high - expected.low))


@pytest.mark.parametrize(("band", "statistic"), [("mean", mean), ("iqm", interquartile_mean)])
def test_a_plots_band_is_the_same_interval(band, statistic):
    _, *lines = banded(np.array([0, 10]), np.stack([np.zeros(12), X], 1), band)
    assert [line[1] for line in lines] == pytest.approx(estimate(statistic, X))


def comparison(**tasks):
    scored = ((task, label, scores) for task, groups in tasks.items() for label, scores in groups.items())
    return Comparison.of([{"task": t, "label": label, "step": 10, "score": s} for t, label, own in scored for s in own])


def test_groups_are_ranked_per_task_and_paired_over_all_tasks():
    found = comparison(one={"A": [1, 2], "B": [3, 4]}, two={"A": [5, 7], "B": [4, 6]})
    assert [(group["task"], group["label"], group["mean"]) for group in found.groups] == [
        ("one", "B", 3.5),
        ("one", "A", 1.5),
        ("two", "A", 6),
        ("two", "B", 5),
    ]
    assert [(pair["task"], pair["label"], pair["probability"]) for pair in found.pairs] == [
        ("one", "B", 1),
        ("two", "A", 0.75),
        ("all tasks", "B", (1 + 0.25) / 2),
    ]


def test_users_text_stays_text_in_every_table():
    found = comparison(**{"=cmd|x_1": {"Q --lr 5% & $": [-1.0, -3.0], "R": [-9.0]}})
    assert as_csv(found).splitlines()[2] == "'=cmd|x_1,R,1,10,-9.0,,,-9.0,,,Q --lr 5% & $,1.0,,"
    assert (
        as_markdown(found)
        .splitlines()[2]
        .startswith(r"| =cmd\|x\_1 | Q --lr 5% \& \$ | 2 | 10 | -2.00 [-3.00, -1.00] |")
    )
    assert (
        as_latex(found)
        .splitlines()[4]
        .startswith(r"=cmd\textbar{}x\_1 & Q -{}-lr 5\% \& \$ & 2 & 10 & $-$2.00 {[}$-$3.00,")
    )
