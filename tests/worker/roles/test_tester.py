"""Which checkpoints the tester scores, by a clock that only evaluations move."""

import time
import uuid
from types import SimpleNamespace

import pytest

from ps.messages import Progress, Snapshot
from worker.algorithms.base import build_policy
from worker.config.settings import Settings
from worker.envs.batch import task_of
from worker.evaluation.scoring import Tally
from worker.roles import tester
from worker.run.checkpoints import Checkpoint
from worker.run.folder import Manifest, RunFolder
from worker.run.heartbeat import Heartbeat
from worker.run.scores import read_scoreboard
from worker.run.state import Ending
from worker.training.vectors import flatten, shapes_of

SETTINGS = Settings(alg="A3C", env_id="CartPole-v1", model="MLP", h_dim=(2,), eval_freq=100, keep_last=1)


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path)
    for path in (folder.state, folder.checkpoints, folder.events):
        path.mkdir()
    folder.write_run(Manifest(SETTINGS, uuid.uuid4().hex, {}))
    return folder


@pytest.fixture
def score(folder, monkeypatch):
    """Runs the tester on a finished run. Returns each row's epoch and step, and the seconds that it all took."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(tester, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=time.sleep))

    def score(steps, durations):
        def evaluate(policy, episodes, seed):
            for _ in range(10):
                clock.now += durations[0] / 10
                policy.actor(policy.actor.weight)  # It beats whenever the network computes.
            return Tally(episodes=1, mean=durations.pop(0))

        monkeypatch.setattr(tester, "evaluate", evaluate)
        policy = build_policy(task_of(SETTINGS), SETTINGS)
        for step in steps:
            snapshot = Snapshot(flatten(policy), Progress(step))
            Checkpoint(SETTINGS, shapes_of(policy), snapshot).save(folder.checkpoint(step))
            folder.unscored_mark(step).touch()
        folder.end(Ending("finished", "it is a test"))
        tester.run(folder, "test", Heartbeat(folder, "test"))
        assert folder.checkpoint_steps() == steps[-1:]
        return [(row.epoch, row.step) for row in read_scoreboard(folder).rows], clock.now

    return score


def test_a_quick_tester_scores_every_checkpoint_once(score):
    rows, _ = score([0, 104, 420, 501, 550], [0.5] * 5)
    assert rows == [(0, 0), (1, 104), (4, 420), (5, 501), (6, 550)]


def test_a_slow_tester_scores_the_first_and_skips_to_the_last(score):
    rows, seconds = score(list(range(0, 1001, 100)), [60, 60])
    assert (rows, seconds) == ([(0, 0), (10, 1000)], 120)


def test_an_evaluation_that_turns_out_long_gives_way_to_the_last(score):
    rows, seconds = score([0, 100, 200, 300], [1, 100])
    assert rows == [(0, 0), (3, 300)]
    assert seconds < 120


def test_a_best_checkpoint_whose_score_was_lost_is_not_replaced_by_a_worse_one(folder, score):
    policy = build_policy(task_of(SETTINGS), SETTINGS)
    Checkpoint(SETTINGS, shapes_of(policy), Snapshot(flatten(policy), Progress(50))).save(folder.best_checkpoint)
    score([100], [2, 1])
    assert Checkpoint.load(folder.best_checkpoint).snapshot.progress.step == read_scoreboard(folder).best.step == 50
