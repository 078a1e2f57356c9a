"""Figures, from run folders that hold only scores and curves."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

import launch
from launch.comparison.plotting import plot
from launch.comparison.selection import Selection
from worker.run.events import EventLog
from worker.run.folder import RunFolder
from worker.run.manifest import CodeVersion, Manifest
from worker.run.scores import Score, Scoreboard, write_scoreboard
from worker.settings import Settings


@pytest.fixture
def scored(tmp_path):
    def scored(name, rewards, curves=None, of_another_task=0, **flags):
        """`rewards` and each of the `curves` map steps to values. A step takes a tenth of a second."""
        folder = RunFolder(tmp_path / name)
        folder.state.mkdir(parents=True)
        folder.eval_events.mkdir(parents=True)
        folder.write_run(Manifest(Settings(**flags), "", {}))
        rows = [Score(0, reward, 0, 10, step, step / 10) for step, reward in rewards.items()]
        write_scoreboard(folder, Scoreboard(rows, of_another_task=of_another_task))
        for tag, points in ({"eval/greedy_score": rewards} | (curves or {})).items():
            events = EventLog(folder.eval_events if tag.startswith("eval/") else folder.train_events)
            for step, value in points.items():
                events.write({tag: value}, step)
        return folder.path

    return scored


def drawn(*runs, **options):
    panels = launch.plot(*runs, **options).axes
    return {(axes.get_title(), line.get_label()): dict(line.get_xydata()) for axes in panels for line in axes.lines}


def test_seeds_share_a_line_and_each_task_has_a_panel(scored):
    runs = [
        scored("a", {0: 0, 10: 1, 20: 5}, lr=0.1),
        scored("b", {0: 2, 20: 4, 30: 9}, lr=0.1, seed=1),
        scored("c", {0: 7}, lr=0.5),
        scored("d", {0: 1, 10: 2}, env_id="mtsp"),
    ]
    assert drawn(runs) == {
        ("maze", "VPN --lr 0.1 (2 seeds)"): {0: 1, 10: 2, 20: 4.5},
        ("maze", "VPN --lr 0.5"): {0: 7},
        ("mtsp", "VPN"): {0: 1, 10: 2},
    }


def test_labels_go_to_arguments_or_to_methods_and_never_join_other_settings(scored):
    a, b, c = scored("a", {0: 0}), scored("b", {0: 2}, seed=1), scored("c", {0: 7}, lr=0.5)
    assert drawn(a, b, c, labels=["X", "Y"], task_labels=["T"]) == {("T", "X"): {0: 1}, ("T", "Y"): {0: 7}}
    assert drawn(a, b, labels=["Before", "After"]) == {("maze", "Before"): {0: 0}, ("maze", "After"): {0: 2}}
    assert [label for _, label in drawn({"X": [a, c]})] == ["X: VPN --lr 0.001", "X: VPN --lr 0.5"]
    with pytest.raises(launch.InputError, match=r"in this order: VPN --lr 0\.001; VPN --lr 0\.5"):
        drawn(a, b, c, labels=["X"])


def test_any_curve_is_drawn_and_episodes_without_a_number_are_not_passed_over(scored):
    curves = {"train/entropy": {5: 2, 15: 1}, "eval/info/is_success": {20: 0.5}}
    curves |= {"eval/info/time": {20: 4}, "eval/reported/time": {20: 0.5}}
    lucky, luckless = scored("a", {0: 0, 20: 1}, curves), scored("b", {0: 0, 20: 0}, seed=1)
    assert list(drawn(lucky, metric="train/entropy", x="time").values()) == [{0.5: 2, 1.5: 1}]
    assert list(drawn(lucky, luckless, metric="is_success").values()) == [{0: 0, 20: 0.25}]
    assert list(drawn(lucky, metric="time", missing=10).values()) == [{0: 10, 20: 7}]
    with pytest.warns(UserWarning, match="Left out for having no curve of train/entropy"):
        drawn(lucky, luckless, metric="train/entropy")
    for metric, error in [("time", "--missing"), ("train/entrpy", "Did you mean")]:
        with pytest.raises(launch.InputError, match=error):
            drawn(lucky, metric=metric)


def test_scores_from_before_a_change_of_task_are_left_out(scored):
    with pytest.warns(UserWarning, match="were of another task"):
        assert list(drawn(scored("a", {0: 9, 10: 9, 20: 1}, of_another_task=2)).values()) == [{20: 1}]


def test_users_text_stays_text_and_a_pdf_embeds_its_font(scored, command, tmp_path):
    texts = {"--label": "_a $x^$ & b", "--title": "50% $\\frac$", "--task-label": "<$1$>", "--ylabel": "$y$"}
    arguments = [scored("a", {0: 0, 10: 1}), *(word for pair in texts.items() for word in pair)]
    for file in ("figure.svg", "figure.pdf"):
        command("plot", *arguments, "-o", file)
    assert set(texts.values()) < set(ElementTree.parse(tmp_path / "figure.svg").getroot().itertext())
    assert b"/FontFile2" in (tmp_path / "figure.pdf").read_bytes()


def test_labels_that_fit_both_the_arguments_and_the_methods_are_refused(scored, tmp_path):
    for seed, folder in enumerate(("old", "new")):
        for lr in 0.1, 0.2:
            scored(f"{folder}/{lr}", {0: lr}, lr=lr, seed=seed)
    with pytest.raises(launch.InputError, match="could be meant for either"):
        drawn([tmp_path / "old" / "0.1", tmp_path / "old" / "0.2"], [*(tmp_path / "new").iterdir()], labels=["A", "B"])


def test_runs_that_only_seem_to_be_seeds_are_named(scored):
    runs = [RunFolder(scored(name, {0: 1})) for name in "ab"]
    for run, changed in zip(runs, ({"lr": 0.5, "eval_num": 1}, {}), strict=True):
        code = (CodeVersion("here", None, [], run.path.name, is_used=True),)
        run.write_run(replace(run.read_run(), code=code, earlier_settings=changed))
    result = plot(Selection.typed([run.path for run in runs]))
    assert [line.get_label() for line in result.figure.axes[0].lines] == ["VPN"]
    same_seed, other_code, resumed = result.warnings
    assert "share a seed" in same_seed and "different code" in other_code and resumed.endswith("changed --lr.")
