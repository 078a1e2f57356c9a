"""An evaluation spends nothing on episodes that are over, and little on those that are stuck."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from worker.envs.atari.stuck import Idleness
from worker.envs.batch import EnvBatch
from worker.envs.episodes import play_episodes
from worker.envs.minatar.stuck import Unrewarded
from worker.envs.stuck import ExactLoop
from worker.evaluation.scoring import waves
from worker.settings import Settings

NOOP, FIRE, RIGHT, LEFT = range(4)
PATIENCE, LENGTH = 50, 400


class Corridor(gym.Env):
    """Ends by a clock of its own: after `length` steps or, without one, after a number that the seed picks."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)
    steps = 0

    def __init__(self, length=None, reward=1.0, is_noisy=False):
        self.length, self.reward, self.is_noisy = length, reward, is_noisy

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length or self.np_random.integers(1, 50)
        return np.float32([0]), {}

    def step(self, action):
        Corridor.steps += 1
        self.left -= 1
        position = self.np_random.integers(2) if self.is_noisy else self.left % 2
        return np.float32([position]), self.reward, self.left == 0, False, {}


@pytest.fixture
def corridor(monkeypatch):
    def corridor(max_episode_steps=None, **arguments):
        spec = gym.envs.registration.EnvSpec("Corridor-v0", Corridor, max_episode_steps=max_episode_steps)
        spec.kwargs = arguments
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return Settings(env_id=spec.id)

    monkeypatch.setattr(Corridor, "steps", 0)
    monkeypatch.setattr(ExactLoop, "PATIENCE", PATIENCE)
    return corridor


def play(settings, episodes, choose=lambda playing: np.zeros(len(playing), int), is_greedy=True):
    played = [play_episodes(envs, counted, choose, is_greedy) for envs, counted in waves(settings, episodes, 0)]
    return np.concatenate([each.scores for each in played]).tolist(), sum(each.capped.sum() for each in played)


def test_only_the_steps_that_count_are_taken(corridor):
    scores, capped = play(corridor(), 13)
    assert (len(scores), capped) == (13, 0)
    assert len(set(scores)) > 5
    assert Corridor.steps == sum(scores)


def test_a_loop_without_gain_is_given_up_and_reported(corridor):
    scores, capped = play(corridor(length=LENGTH, reward=-1.0), 2)
    assert capped == 2
    assert sum(scores) == -Corridor.steps > -LENGTH


@pytest.mark.parametrize(
    ("arguments", "is_greedy"),
    [
        ({"reward": 1.0}, True),
        ({"reward": -1.0, "is_noisy": True}, True),
        ({"reward": -1.0, "max_episode_steps": 2 * LENGTH}, True),
        ({"reward": -1.0}, False),
    ],
)
def test_gain_noise_a_time_limit_or_exploration_lets_an_episode_run_on(corridor, arguments, is_greedy):
    assert play(corridor(length=LENGTH, **arguments), 1, is_greedy=is_greedy) == ([LENGTH * arguments["reward"]], 0)


@pytest.mark.parametrize(
    ("steps_per_picture", "steps_per_reward", "expected"),
    [(10**6, 10**6, 1000), (100, 10**6, 1000), (15, 10**6, 4500), (10**6, 900, None), (1, 4000, None)],
    ids=["still", "twitching", "clock", "still but paying", "sparse rewards"],
)
def test_when_a_game_counts_as_idle(steps_per_picture, steps_per_reward, expected):
    idleness = Idleness(frameskip=4, planes_per_picture=1)
    stuck = (
        step
        for step in range(1, 9000)
        if idleness.is_stuck(np.array([[step], [step // steps_per_picture]]), None, step % steps_per_reward == 0)
    )
    assert next(stuck, None) == expected


def test_breakout_without_fire_is_soon_given_up():
    pytest.importorskip("ale_py")
    rng, steps = np.random.default_rng(0), []

    def choose(playing):
        steps.append(len(playing))
        return rng.choice([FIRE, RIGHT, LEFT] if len(steps) < 60 else [NOOP], len(playing))

    scores, capped = play(Settings(env_id="ALE/Breakout-v5"), 1, choose)
    assert (len(scores), capped, set(steps)) == (1, 1, {1})
    assert len(steps) < 1500


@pytest.mark.parametrize(
    ("game", "flags", "length", "is_capped"),
    [
        ("Seaquest", {}, 3100, True),
        ("Freeway", {}, 2501, False),
        ("Seaquest", {"max_episode_length": 3200}, 3200, True),
        ("Seaquest", {"wrapper": ("gymnasium.wrappers:TimeLimit(max_episode_steps=3200)",)}, 3200, False),
    ],
)
def test_a_minatar_player_that_idles_is_given_up_unless_something_else_may_end_the_game(game, flags, length, is_capped):
    pytest.importorskip("minatar")
    (played,) = [
        play_episodes(envs, counted, lambda playing: np.full(len(playing), NOOP), is_greedy=True)
        for envs, counted in waves(Settings(env_id=f"MinAtar/{game}-v1", **flags), 1, 0)
    ]
    assert (played.lengths.tolist(), played.capped.tolist()) == ([length], [is_capped])


def test_a_reward_renews_the_patience_with_a_minatar_player():
    unrewarded = Unrewarded()
    assert next(step for step in range(1, 9000) if unrewarded.is_stuck(None, None, step in (2000, 4500))) == 7500


def test_separate_games_play_as_a_batch_does():
    pytest.importorskip("ale_py")
    settings, rng = Settings(env_id="ALE/SpaceInvaders-v5"), np.random.default_rng(0)
    batch, separate = EnvBatch(settings, 2, 7), EnvBatch(settings, 2, 7, evaluates=True)
    for actions in rng.integers(6, size=(120, 2)):
        assert np.array_equal(batch.step(actions).reward, separate.step(actions).reward)
    assert np.array_equal(batch.observation[0], separate.observation[0])
    assert batch.scores.tolist() == separate.scores.tolist() != [0, 0]
