"""Each sign of a run that is not learning, beside the healthy runs that look most like it."""
# ruff: noqa: C408

import math
import re
import shutil
from dataclasses import replace

import pytest
from gymnasium import spaces
from harness import USER_CODE

from worker.algorithms.catalogue import spec_of
from worker.algorithms.spec import NOT_FOR_ALL
from worker.envs.task import Task
from worker.evaluation.diagnosis import diagnose
from worker.evaluation.history import History
from worker.run.events import Point
from worker.run.scores import Score
from worker.settings import Settings

EPOCH = 10_000
DISCRETE, BOX = (Task((0, 0, 0), 1, 4, 2, actions) for actions in (spaces.Discrete(3), spaces.Box(-1, 1, (2,))))
FLAT, RISING, COLLAPSING = [-500] * 6, [-500, -500, -300, -150, -100, -90], [1.09, 0.5, 0.1, 0.001, 0, 0]
FALLING = [10, 200, 500, 480, 30, 20]


def gaussian_entropy(*stds):
    return [2 * math.log(std * math.sqrt(2 * math.pi * math.e)) for std in stds]


def warnings(scores, returns=None, task=DISCRETE, stderr=0.0, entropy=(), value=(), value_loss=(), over=False, **flags):
    """Each list has one number per epoch. Unless they are given, the training returns are the scores."""
    settings = Settings(alg=flags.pop("alg", "A3C"), max_step=10 * EPOCH)
    spec = spec_of(settings)
    settings = replace(settings, options=vars(spec.options()), unread=NOT_FOR_ALL - spec.reads).changed(**flags)
    curves = {"train/return": scores if returns is None else returns, "train/entropy": entropy, "train/value": value}
    curves |= {"loss/value": value_loss, "train/episodes": [20] * len(curves["train/return"])}
    points = [Point(tag, EPOCH * i or 5000, y, 0) for tag, curve in curves.items() for i, y in enumerate(curve)]
    rows = [Score(epoch, score, stderr, 20, EPOCH * epoch, epoch) for epoch, score in enumerate(scores)]
    return diagnose(History.of(settings, task, rows, points, over))


SICK = {
    "entropy": (dict(scores=FLAT, entropy=COLLAPSING), r"entropy is gone.* --entropy-coef 0.05 or --lr 0.0002\.$"),
    "entropy, with a gain within the noise": (
        dict(scores=[*FLAT[1:], -480], stderr=10, entropy=COLLAPSING),
        "entropy is gone",
    ),
    "a Gaussian's entropy": (
        dict(scores=FLAT, task=BOX, entropy=gaussian_entropy(1, 0.3, 0.05, 0.01, 0.01, 0.005)),
        "entropy is gone",
    ),
    "entropy in a user's algorithm": (dict(scores=FLAT, entropy=COLLAPSING, alg="my:Own"), r"with --lr 0.0002\.$"),
    "value": (dict(scores=FLAT, value=[0, -50, -900, -2e4, -1e5, -1e6]), r"exploded to about 1e\+05.* --lr 0.0001\.$"),
    "value loss": (dict(scores=FLAT, value_loss=[1, 10, 1e4, 1e12, math.inf, math.inf]), "exploded"),
    "fall": (dict(scores=FALLING), r"fallen to 20.00, from 500.00 at step 20,000.* --lr 0.0003\.$"),
    "fall without returns": (dict(scores=FALLING, returns=[]), "fallen"),
    "fall from a trained start": (dict(scores=[500, 480, 100, 20], init_from="other"), "fallen"),
    "fall without a rate": (dict(scores=FALLING, alg="CMAES"), r"Try --sigma 0.03\.$"),
    "greedy far below the return": (
        dict(scores=FLAT, returns=[-500, -400, -200, -120, -110, -100], entropy=[1] * 6),
        r"greedy score of -500.00 lies far below the training return of -100.00.* eval --sample",
    ),
    "greedy far below the return, on few episodes": (
        dict(scores=[0, 2, 4, 0.3, 5.7, 3], stderr=3, returns=[5, 10, 12, 14.2, 14.3, 13.8], alg="VPN"),
        r"greedy score of 3.00 lies far below the training return of 13.80.* --eps-eval 0.05",
    ),
    "greedy far below the return of a short run whose best policy is random": (
        dict(scores=[1, 3], returns=[10, 10], entropy=[0.7] * 2, max_step=EPOCH),
        r"greedy score of 3.00 lies far below the training return of 10.00",
    ),
    "greedy far below the return, under a cap that training never meets": (
        dict(scores=FLAT, returns=[-100] * 6, eval_max_steps=1000),
        "lies far below",
    ),
    "no progress": (
        dict(scores=FLAT, alg="VPN", max_step=5 * EPOCH),
        r"ended no better than it began: its score at step 50,000 is -500 ± 0.*--max-step 500000",
    ),
    "no progress beyond the noise, in a stopped run": (dict(scores=[20, 25], stderr=5, over=True), "no better"),
    "no progress without curves": (dict(scores=[20, 9], returns=[], alg="my:Own", over=True), "no better"),
    "no progress but for less exploration": (dict(scores=[9, 9], returns=[2, 9], alg="Q", over=True), "no better"),
    "no progress beyond chance": (
        dict(scores=[0, *[3.1] * 5], returns=[2.5] * 6, stderr=0.3, over=True),
        "no better.*its early training return was 2.5",
    ),
    "no progress on a trained start": (dict(scores=[9, 9], init_from="other", over=True), "that of --init-from was 9"),
    "no reward": (dict(scores=[0] * 4), "zero for 30,000 steps.* --novelty-bonus 0.002 or --entropy-coef 0.05"),
    "no reward despite the bonus": (
        dict(scores=[0] * 4, novelty_bonus=0.002),
        "with --entropy-coef 0.05 or --max-step 300000",
    ),
    "no reward for Q": (dict(scores=[0] * 4, alg="Q", eps_step=20_000), "--novelty-bonus 0.002 or --eps-step 100000"),
    "no reward in a run without end": (dict(scores=[0] * 26, max_step=0), "zero for 250,000 steps"),
}
HEALTHY = {
    "no score yet": dict(scores=[], returns=[0, 0], entropy=COLLAPSING),
    "only the untrained score": dict(scores=[-500], entropy=COLLAPSING),
    "sure because it has learned": dict(scores=RISING, entropy=COLLAPSING),
    "still exploring": dict(scores=FLAT, entropy=[1.09, 1.0, 0.9, 0.8, 0.5, 0.4]),
    "one dip in entropy": dict(scores=FLAT, entropy=[1.09, 1.0, 0.9, 0.8, 0.5, 0]),
    "right by luck when untrained": dict(scores=[10] * 6, returns=[5, 9, 10, 10, 10, 10], entropy=COLLAPSING),
    "trained before": dict(scores=[500] * 6, entropy=[0.01] * 6, init_from="other"),
    "a Gaussian's negative entropy": dict(scores=FLAT, task=BOX, entropy=gaussian_entropy(1, 0.5, 0.2, 0.1, 0.1, 0.1)),
    "no entropy or value": dict(scores=FLAT, alg="NES"),
    "values that fit large rewards": dict(scores=[1e5] * 6, value=[1e5] * 6, value_loss=[1e9] * 6),
    "values that fit scaled rewards": dict(scores=FLAT, value=[-1e5] * 6, reward_scale=1000),
    "one spike in the value": dict(scores=FLAT, value=[0, -50, -90, -99, -99, -1e9]),
    "curves that are not numbers": dict(scores=[*RISING, math.nan], entropy=[math.nan] * 6, value=[math.nan] * 6),
    "one bad score": dict(scores=[10, 200, 500, 480, 490, 20]),
    "a moderate fall": dict(scores=[10, 200, 500, 480, 300, 280]),
    "a fall within the noise": dict(scores=FALLING, stderr=200),
    "greedy swings while the return rises": dict(scores=[-300, -130, -900, -800], returns=[-200, -150, -100, -60]),
    "greedy below the return for a while": dict(scores=[*FLAT[:5], -150], returns=[-500, -400, -200, -120, -110, -100]),
    "greedy below the return within the noise": dict(scores=[0, 2, 4, 3, 5, 3], stderr=6, returns=[5, 10, *[14] * 4]),
    "ended better": dict(scores=RISING, over=True),
    "learned in the first epoch": dict(scores=[0, *[10] * 5], returns=[2.5, *[10] * 5], over=True),
    "lucky first episodes": dict(scores=[-99, *[-10] * 8], returns=[-8, -60, *[-10] * 7], over=True),
    "stopped before a trained score": dict(scores=[-500], over=True),
    "ended, and right by luck at first": dict(scores=[10, 10], returns=[5, 9.9], entropy=[1, 0.2], over=True),
    "ended a little below the return": dict(scores=[-900, -200], returns=[-900, -170], over=True),
    "ended below the return by a cap": dict(scores=[9, 100], returns=[9, 500], eval_max_steps=100, over=True),
    "recovered": dict(scores=[*FALLING, 450]),
    "sparse rewards early on": dict(scores=[0] * 3),
    "no episode has ended yet": dict(scores=[0] * 6, returns=[]),
    "one reward in training": dict(scores=[0] * 6, returns=[0, 0, 0.01, 0, 0, 0]),
    "wins and losses that cancel": dict(scores=[0] * 6, stderr=0.2),
}


@pytest.mark.parametrize(("run", "message"), SICK.values(), ids=SICK)
def test_one_warning_names_the_trouble_and_a_flag_that_the_algorithm_heeds(run, message):
    [warning] = warnings(**run)
    assert re.search(message, warning)


@pytest.mark.parametrize("run", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_run_has_none(run):
    assert warnings(**run) == []


def test_a_finished_run_still_says_it(launcher):
    shutil.copy(USER_CODE / "quiz.py", launcher.directory)
    (launcher.directory / "unpaid.py").write_text(
        "import gymnasium as gym\ndef Unpaid(env): return gym.wrappers.TransformReward(env, lambda _: 0.0)"
    )
    flags = "-e", "quiz:Quiz-v0", "--wrapper", "unpaid:Unpaid", "-ps", 0, "-ms", 2000, "--wait"
    assert "All rewards have been zero" in " ".join(launcher.start(*flags, both=True).split())
    [warning] = launcher.wait_for_end()["warnings"]
    assert "--entropy-coef" in warning
