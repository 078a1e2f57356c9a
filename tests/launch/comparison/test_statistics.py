"""The estimates and their intervals, against hand-computed values, SciPy, and simulated experiments."""

import numpy as np
import pytest
from scipy import stats

from launch.cli.plot import banded
from launch.comparison.result import Comparison
from launch.comparison.statistics import estimate, interquartile_mean, mean, probability_of_improvement
from launch.comparison.tables import as_csv, as_latex, as_markdown

X = np.random.default_rng(1).normal(0.5, 1, 12)
EXPERIMENTS = 2000


def test_the_estimates_are_as_worked_out_by_hand():
    # The winsorised scores are 2, 2, 2, 3, 4, 5, 5, 5, whose squared deviations add up to 14.
    margin = stats.t.ppf(0.975, 3) * 14**0.5 / 3
    found = estimate(interquartile_mean, [100, 1, 2, 3, 4, 5, 9, -50])
    assert found == pytest.approx((3.5, 3.5 - margin, 3.5 + margin))
    assert estimate(mean, X) == pytest.approx((X.mean(), *stats.ttest_1samp(X, 0).confidence_interval()))
    assert probability_of_improvement([1, 3], [1, 2, 0]).value == (0.5 + 0 + 1 + 3) / 6
    assert probability_of_improvement([1, 3], [0, 0], [5, 5], [4, 6]).value == (1 + 0.5) / 2
    assert probability_of_improvement([4, 5, 6], [0, 1, 2, 3]) == pytest.approx((1, (0.025 / 0.75) ** (1 / 3), 1))


def test_one_seed_or_no_spread_gives_no_interval():
    assert estimate(mean, [7]) == (7, None, None)
    assert estimate(mean, [0.1] * 3)[1:] == estimate(interquartile_mean, [500, 500, 500, 500, 9])[1:] == (None, None)
    assert probability_of_improvement([7], [1, 2, 3]) == (1, None, None)


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 8, 10])
@pytest.mark.parametrize("statistic", [mean, interquartile_mean])
def test_a_groups_interval_covers_the_truth(statistic, seeds):
    _, low, high = statistic(np.random.default_rng(seeds).normal(7, 3, (10 * EXPERIMENTS, seeds)))
    coverage = np.mean((low < 7) & (high > 7))
    print(f"{statistic.__name__}, {seeds} seeds: covers {coverage:.1%}")
    assert 0.94 < coverage < 0.965


def simulated(seeds, other_seeds, spread, probability, tasks=1):
    """The ends of each experiment's interval. The scores are normal, and the other method's spread is 1."""
    rng, shift = np.random.default_rng(0), stats.norm.ppf(probability) * np.hypot(spread, 1)
    ends = []
    for _ in range(EXPERIMENTS):
        samples = [rng.normal(*each) for each in [(shift, spread, seeds), (0, 1, other_seeds)] * tasks]
        ends.append(probability_of_improvement(*samples)[1:])
    return np.transpose(ends)


@pytest.mark.parametrize(
    ("seeds", "other_seeds", "spread", "tasks"),
    [
        *((seeds, seeds, spread, 1) for seeds in (2, 3, 5, 10) for spread in (1, 10)),
        *((seeds, 10, 10, 1) for seeds in (2, 3, 5)),
        (2, 2, 10, 3),
    ],
)
def test_a_probabilitys_interval_covers_the_truth_and_equal_methods_rarely_differ(seeds, other_seeds, spread, tasks):
    coverage = {}
    for truth in (0.5, 0.8):
        low, high = simulated(seeds, other_seeds, spread, truth, tasks)
        coverage[truth] = float(np.mean((low <= truth) & (truth <= high)))
    print(f"{seeds} and {other_seeds} seeds, spread {spread}, {tasks} tasks: covers {coverage}")
    assert min(coverage.values()) >= 0.93


@pytest.mark.parametrize(("seeds", "deviations"), [(5, 3), (10, 2)])
def test_a_real_difference_is_found(seeds, deviations):
    low, _ = simulated(seeds, seeds, 1, stats.norm.cdf(deviations / 2**0.5))
    assert np.mean(low > 0.5) > 0.9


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


@pytest.mark.parametrize(
    ("ours", "finding"),
    [
        ([9], "too few seeds"),
        ([6, 7, 8, 9], "too few seeds"),
        ([5, 6, 7, 8, 9], "X is better"),
        ([0, 1, 2, 8, 9], "no difference shown"),
    ],
)
def test_a_claim_needs_five_seeds_and_an_interval_beside_one_half(ours, finding):
    last_line = str(comparison(task={"A": ours, "B": [0, 1, 2, 3, 4]})).splitlines()[-1]
    assert last_line.endswith(finding)
    assert ("." in last_line) == (len(ours) > 1)


def test_runs_that_share_a_seed_count_once():
    runs = [{"task": "", "label": "", "step": 1, "seed": seed, "score": s} for seed, s in [(0, 1), (0, 3), (1, 8)]]
    (group,) = Comparison.of(runs).groups
    assert (group["seeds"], group["mean"], group["mean_high"]) == (2, 5, pytest.approx(5 + 3 * 12.7062))


def test_users_text_stays_text_in_every_table():
    found = comparison(**{"=cmd|x_1": {"Q --lr 5% & $": [-1.0, -3.0], "R": [-9.0]}})
    assert as_csv(found).splitlines()[2] == "'=cmd|x_1,R,1,10,-9.0,,,-9.0,,,Q --lr 5% & $,1.0,,,too few seeds"
    assert (
        as_markdown(found)
        .splitlines()[2]
        .startswith(r"| =cmd\|x\_1 | Q --lr 5% \& \$ | 2 | 10 | -2.00 [-14.71, 10.71] |")
    )
    assert (
        as_latex(found)
        .splitlines()[4]
        .startswith(r"=cmd\textbar{}x\_1 & Q -{}-lr 5\% \& \$ & 2 & 10 & $-$2.00 {[}$-$14.71,")
    )
