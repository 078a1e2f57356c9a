"""Batched simulators give the plain environment's task."""

from contextlib import closing
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from scipy.stats import ks_2samp

from launch.runs.configure import new_settings
from worker.common.errors import BrokenEnvironment, InputError
from worker.envs.batch import EnvBatch
from worker.envs.episodes import play_episodes
from worker.envs.vector import stand_ins
from worker.envs.vector.pool import Pool
from worker.envs.vector.together import Hoppers, Pendulums
from worker.evaluation.probe import BRIEF, probe
from worker.settings import Settings

pytestmark = pytest.mark.usefixtures("command")
needs_envpool = pytest.mark.skipif(not find_spec("envpool"), reason="it needs the extra envpool")
MODES = [{"env_id": "batches:in_mode", "env_arg": (f"mode={mode}",)} for mode in ("NextStep", "SameStep", "Disabled")]


def batch_of(count=3, seed=5, evaluates=False, **flags):
    return closing(EnvBatch(Settings(**flags), count, seed, evaluates=evaluates))


@pytest.mark.parametrize("env_id", list(stand_ins._OUR_OWN))
def test_our_own_batched_forms_play_the_plain_episodes_of_a_seed(env_id):
    flags, rng, ends = {"env_id": env_id, "max_episode_length": 25}, np.random.default_rng(0), np.zeros(2)
    with batch_of(**flags) as own, batch_of(**flags, simulator="plain") as plain:
        assert (type(own.envs), type(plain.envs)) == (stand_ins._OUR_OWN[env_id], SyncVectorEnv)
        assert own.task == plain.task and own.observer.observation_space == plain.observer.observation_space
        for _ in range(120):
            actions = rng.uniform(-1.5, 1.5, (3, own.task.action_size)).astype(np.float32)
            step = own.step(actions)
            np.testing.assert_allclose(step, plain.step(actions), atol=1e-5)
            np.testing.assert_allclose(own.raw_observation, plain.raw_observation, atol=1e-6)
            ends += step.terminated.sum(), step.truncated.sum()
        curves, expected = own.take_metrics(), plain.take_metrics()
    assert curves.keys() == expected.keys() and all(curves[key] == pytest.approx(expected[key]) for key in curves)
    assert ends[1] and bool(ends[0]) == (env_id in ("Hopper-v5", "Walker2d-v5"))


def test_batched_rows_can_start_alike_and_be_paused():
    with batch_of(4, env_id="Hopper-v5") as envs:
        envs.reset(7, period=2)
        scores = play_episodes(envs, np.array([1, 1, 1, 0], bool), lambda _: np.ones((4, 3), np.float32)).scores
        assert scores[0] == scores[2] != scores[1] and envs.envs._plain[3].data.time == 0


@pytest.mark.parametrize(
    "flags",
    [
        {"env_arg": ("g=1.6",)},
        {"wrapper": ("tasks:Doubled",)},
        {"callback": ("levels:Harder",)},
        {"evaluates": True},
        {"evaluates": True, "env_id": "CartPole-v1"},
        {"evaluates": True, "env_id": "batches:Both-v0"},
    ],
)
def test_evaluation_and_whatever_may_change_the_task_get_plain_environments(flags):
    with batch_of(**{"env_id": "Pendulum-v1"} | flags) as envs:
        assert type(envs.envs) is SyncVectorEnv


def test_a_version_of_the_task_that_plays_differently_gets_plain_environments(monkeypatch):
    monkeypatch.setattr("gymnasium.envs.classic_control.pendulum.PendulumEnv.__init__.__defaults__", (None, 9.81))
    assert not stand_ins.plays_alike(Pendulums, gym.spec("Pendulum-v1"))
    with batch_of(env_id="Pendulum-v1") as envs:
        assert type(envs.envs) is SyncVectorEnv
    monkeypatch.setattr(Hoppers, "healthy_ranges", ((0.7, np.inf), (-0.1, 0.1)))
    assert not stand_ins.plays_alike(Hoppers, gym.spec("Hopper-v5"))


@needs_envpool
@pytest.mark.parametrize("env_id", stand_ins._IN_ENVPOOL)
def test_envpool_has_the_plain_spaces_starts_rewards_and_endings(env_id):
    assert stand_ins.plays_alike(Pool, gym.spec(env_id))
    with batch_of(100, env_id=env_id, simulator="envpool") as pool, gym.make(env_id) as plain:
        assert type(pool.envs) is Pool and pool.envs._limit == plain.spec.max_episode_steps
        assert pool.envs._pool.observation_space.shape == plain.observation_space.shape
        starts = np.array([plain.reset(seed=seed)[0] for seed in range(100)])
        assert ks_2samp(pool.raw_observation, starts).pvalue.min() > 1e-4
        first = pool.raw_observation.copy()
        pool.reset(5, period=2)
        assert (pool.raw_observation[2:4] == first[:2]).all() and (first[0] != first[1]).any()


@needs_envpool
def test_envpool_also_terminates_on_the_last_allowed_step():
    with batch_of(50, env_id="CartPole-v1", simulator="envpool", max_episode_length=9) as envs:
        *_, last, reset, first = (envs.step(np.zeros(50, int)) for _ in range(11))
        assert (last.truncated & last.terminated).any() and (last.truncated & ~last.terminated).any()
        assert not reset.valid[last.truncated].any() and first.valid[last.truncated].all()
        assert (abs(envs.raw_observation[last.truncated, 2]) < 0.06).all()


@needs_envpool
def test_envpool_is_refused_where_it_may_be_another_task():
    with batch_of(env_id="Acrobot-v1") as envs:
        assert type(envs.envs) is Pool
    with pytest.raises(InputError, match="only for Acrobot-v1"):
        new_settings({"env_id": "Ant-v5", "simulator": "envpool"})
    with pytest.raises(InputError, match="cannot be used with --env-arg"):
        new_settings({"env_id": "Pendulum-v1", "simulator": "envpool", "env_arg": ("g=1.6",)})


@pytest.mark.parametrize("flags", [*MODES, {"env_id": "batches:InTorch"}, {"env_id": "batches:Both-v0"}])
def test_a_users_vector_environment_gives_whole_true_episodes_in_any_mode(flags):
    rng, valid, ends = np.random.default_rng(0), 0, 0
    with batch_of(**flags) as envs:
        for _ in range(100):
            before, had_ended, actions = envs.observation[1][:, 0], envs.ended, (rng.random(3) < 0.3).astype(int)
            step, after = envs.step(actions), envs.observation[1][:, 0]
            for row in np.flatnonzero(step.valid):
                height = before[row] + 1
                assert (after[row], step.reward[row]) == (height, 10 * actions[row] + height)
                assert (step.terminated[row], step.truncated[row]) == (actions[row], height == 4)
                if envs.ended[row]:
                    assert envs.final_infos[row] == {"height": height, "inner/action": actions[row]}
                    assert envs.scores[row] == 10 * actions[row] + height * (height + 1) / 2
            assert (after[had_ended & ~envs.ended] == 0).all()
            valid, ends = valid + step.valid.sum(), ends + len(envs.final_scores)
    assert valid > 120 and ends > 40


def test_a_vector_environment_that_resets_at_once_must_say_so():
    with batch_of(env_id="batches:Undeclared") as envs, pytest.raises(BrokenEnvironment, match="SAME_STEP"):
        envs.step(np.ones(3, int))


def test_a_launch_finds_a_fixed_size_and_a_vector_form_with_other_spaces():
    def found(env_id, *given):
        return probe(Settings(env_id=env_id), False, BRIEF, given)[0].found

    assert found("batches:Three")["num_envs"] == 3
    assert found("batches:Unlike-v0")["simulator"] == "plain" and "simulator" not in found("batches:Both-v0")
    with pytest.raises(InputError, match="always has 3"):
        found("batches:Three", "num_envs")


def test_a_vector_form_that_may_ignore_the_time_limit_is_not_used():
    with batch_of(env_id="batches:Heedless-v0") as envs:
        assert [envs.step(np.zeros(3, int)).truncated.all() for _ in range(2)] == [False, True]
