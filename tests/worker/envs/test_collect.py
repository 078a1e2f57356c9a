import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from worker.common.errors import InputError
from worker.envs.collect.baselines import greedy_options, optimal_returns
from worker.envs.collect.config import Config, read_config
from worker.envs.collect.env import CollectEnv, CollectVectorEnv

UP, RIGHT, DOWN, LEFT = range(4)
LAYOUT = ["#######", "#o....#", "###.#.#", "###.#x#", "###.#.#", "###x..#", "#######"]
STOCHASTIC = "config/collect_stochastic.xml"


def env_on_layout(**changes):
    env = CollectEnv(Config(size=7, remaining_time=True, **changes), gamma=0.5, render_mode="ansi")
    env.reset(seed=0, options={"layout": LAYOUT})
    return env


@pytest.mark.parametrize("config", ["config/collect_deterministic.xml", STOCHASTIC])
def test_gymnasium_accepts_it(config):
    env = gym.make("worker.envs:Collect-v0", config=config)
    check_env(env.unwrapped)
    assert set(env.observation_space) == {"grid", "time"}


def test_options_stop_at_walls_junctions_and_goals():
    env = env_on_layout()
    steps = [env.step(option) for option in (UP, RIGHT, RIGHT, DOWN, DOWN, LEFT)]
    assert [step[1] for step in steps] == pytest.approx([-0.5, -0.4, -0.4, 1.8, -0.4, 1.8])
    assert [step[4]["duration"] for step in steps] == [1, 2, 2, 2, 2, 2]
    assert steps[3][4]["discounted_reward"] == pytest.approx(-0.2 + 0.5 * 2)
    assert [step[2] for step in steps] == [False] * 5 + [True]
    assert steps[-1][0]["time"] == pytest.approx(9 / 20)
    assert env.render().split()[3:6] == ["###.#.#", "###.#.#", "###o..#"]


def test_what_render_returns_is_a_layout():
    env = env_on_layout()
    text = env.render()
    env.reset()
    env.reset(options={"layout": text})
    assert env.render().split() == LAYOUT


def test_time_running_out_terminates_in_the_middle_of_an_option():
    _, reward, terminated, truncated, info = env_on_layout(time=1).step(RIGHT)
    assert (reward, terminated, truncated, info["duration"]) == (-0.2, True, False, 1)


def test_slipping_passes_junctions_and_stalling_never_ends_an_option():
    assert env_on_layout(p_slip=1).step(RIGHT)[4]["duration"] == 4
    stalling = env_on_layout(p_stop=1)
    assert stalling.step(UP)[1:3] == (pytest.approx(-0.2 * 20), True)
    assert stalling.render().split() == LAYOUT


def test_moving_goals_never_share_a_cell():
    envs = CollectVectorEnv(200, Config(p_goal=1, num_goal=25))
    envs.reset(seed=0)
    before = envs.mazes.goals.copy()
    for _ in range(2):
        grid = envs.step(np.zeros(200, int))[0]["grid"]
    assert grid.sum(1).max() == 1
    assert np.array_equal(grid[:, 2].sum((1, 2)), (envs.mazes.goals > 0).sum(1))
    assert (envs.mazes.goals != before).mean() > 0.3


@pytest.mark.parametrize(
    ("config", "random", "greedy"), [("config/collect_deterministic.xml", -3.21, 8.65), (STOCHASTIC, -2.60, 7.60)]
)
def test_statistics_match_the_original_environment(config, random, greedy):
    envs, rng = CollectVectorEnv(10_000, config), np.random.default_rng(0)
    for expected, choose in ((random, lambda _: rng.integers(4, size=10_000)), (greedy, greedy_options)):
        envs.reset(seed=0)
        walls = envs.mazes.walls.sum(1) - 36
        playing, scores = np.ones(10_000, bool), np.zeros(10_000)
        while playing.any():
            _, reward, terminated, _, _ = envs.step(choose(envs.mazes))
            scores += reward * playing
            playing &= ~terminated
        assert scores.mean() == pytest.approx(expected, abs=0.1)
    assert (walls.mean(), walls.std()) == pytest.approx((19.5, 1.5), abs=0.06)


def test_the_optimum_equals_trying_every_sequence():
    def best(env):
        branches = [(child := copy.deepcopy(env), child.step(option)) for option in range(4)]
        return max(step[1] + (0 if step[2] else best(child)) for child, step in branches)

    for seed in range(4):
        env = CollectEnv(Config(size=6, time=5, num_goal=3))
        env.reset(seed=seed)
        assert optimal_returns(env.batch.mazes, env.batch.config)[0] == pytest.approx(best(env))


def test_the_sequence_of_mazes_does_not_depend_on_the_policy():
    def mazes(option):
        env, seen = CollectEnv(STOCHASTIC, render_mode="ansi"), []
        env.reset(seed=3)
        for _ in range(3):
            while not env.step(option)[2]:
                pass
            env.reset()
            seen.append(env.render())
        return seen

    assert mazes(UP) == mazes(LEFT)
    assert len(set(mazes(UP))) == 3


@pytest.mark.parametrize(
    "text",
    [
        "<maze size=8 holes=2 />\n<reward goal=1.5 success=10 />\n<meta remaining_time=1 />\n",
        "\ufeff<MAZE Size = 8 holes=2/>\r\n\r\n<reward\tgoal='1.5'/>\r\n<meta remaining_time=YES>",
        '<?xml version="1.0"?><config><!-- size=3 --><maze size="8" holes="2"></maze>'
        '<reward goal="15e-1"/><meta remaining_time="true"/></config>',
    ],
)
def test_config_files_as_people_write_them(tmp_path, text):
    (tmp_path / "c.xml").write_bytes(text.encode())
    assert read_config(tmp_path / "c.xml") == Config(size=8, holes=2, goal=1.5, remaining_time=True)


def test_shipped_configs():
    deterministic = read_config("config/collect_deterministic.xml")
    assert deterministic == Config(10, 20, 5, 8, -0.2, -0.5, 2.0, 0, 0, 0, True)
    assert read_config(STOCHASTIC) == replace(deterministic, p_slip=0.3, p_goal=0.3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no settings"),
        ("<maze size=10 />\n<maze sise=3 />", "line 2.*no attribute 'sise'"),
        ("<mase size=10 />", "Did you mean maze"),
        ("<maze size=10 /><maze size=8 />", "size is set twice"),
        ("<random p_slip=0,3 />", "p_slip: expected a number from 0 to 1"),
        ("<maze size=10 /> time=20", "outside any tag"),
        ("<maze size=10 /><object num_goal=3", "not closed"),
        ("<maze size=8 />\n<object\u00a0num_goal=3 />", "line 2.*plain space"),
        ("<maze size=8 /><num_goal=3 />", "needs a tag's name"),
        ("<maze><size>8</size></maze>", "Write a value as in <maze size=10 />"),
        ("<maze size=9.5 />", "whole number"),
        ("<object num_goal=60 />", "num_goal=60 does not fit"),
    ],
)
def test_bad_configs_are_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "c.xml").write_text(text)
    with pytest.raises(InputError, match=message):
        CollectEnv(tmp_path / "c.xml")
