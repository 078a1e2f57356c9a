"""MiniGrid, MinAtar, the extras, and defaults by the kind of task."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from launch.runs.configure import new_settings
from worker.common.errors import InputError
from worker.config.presets import with_preset
from worker.envs import extras
from worker.envs.batch import EnvBatch
from worker.envs.families import family_of
from worker.envs.task import Task
from worker.training.schedules import learning_rate


def batch_of(env_id, **flags):
    return closing(EnvBatch(new_settings({"env_id": env_id, "alg": "PPO"} | flags), 2, 0))


def test_minigrids_codes_are_one_hot_and_its_mission_is_seen():
    with batch_of("MiniGrid-Fetch-5x5-N2-v0") as envs:
        _, vectors = envs.observation
        assert (envs.task.has_image, set(vectors.ravel())) == (False, {0, 1})
        assert vectors.sum(1).tolist() == [1 + 7 * 7 * 3 + 6] * 2
    env = family_of(envs.settings).make_single()
    missions = {(tuple(env.reset(seed=seed)[0]["mission"]), *env.unwrapped.mission.split()[-2:]) for seed in range(20)}
    assert len({numbers for numbers, *_ in missions}) == len({tuple(words) for _, *words in missions}) > 3


@pytest.mark.parametrize(
    ("wrapper", "image"),
    [("ImgObsWrapper", (3, 7, 7)), ("RGBImgPartialObsWrapper", (3, 56, 56)), ("FullyObsWrapper", (0, 0, 0))],
)
def test_minigrids_own_wrappers_still_work(wrapper, image):
    with batch_of("MiniGrid-DoorKey-5x5-v0", wrapper=(f"minigrid.wrappers:{wrapper}",)) as envs:
        envs.step(np.zeros(2, int))
        assert envs.task.image_shape == envs.observation[0].shape[1:] == image


@pytest.mark.parametrize(("game", "planes"), [("Breakout", 4), ("Seaquest", 10)])
def test_each_kind_of_minatar_object_is_a_plane(game, planes):
    with batch_of(f"MinAtar/{game}-v1") as envs:
        expected = np.moveaxis(gym.make(f"MinAtar/{game}-v1").reset(seed=0)[0], -1, 0)
        assert (envs.task.image_shape, envs.task.image_bytes) == ((planes, 10, 10), 1)
        np.testing.assert_array_equal(envs.observation[0][0], expected)
    env = family_of(envs.settings).make_watchable("rgb_array")
    env.reset()
    assert (env.render().dtype, env.render().shape) == (np.uint8, (240, 240, 3))


@pytest.mark.parametrize(
    ("env_id", "extra"),
    [
        ("LunarLander-v3", "box2d"),
        ("Hopper-v5", "mujoco"),
        ("MiniGrid-Empty-5x5-v0", "minigrid"),
        ("MinAtar/Breakout-v1", "minatar"),
        ("dm_control/cheetah-run-v0", "dm-control"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, env_id, extra):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf'^{env_id} needs .* pip install "\.\[{extra}\]"$'):
        new_settings({"env_id": env_id})


def test_a_task_other_than_collect_gets_ppo_with_its_defaults():
    settings = new_settings({"env_id": "Pendulum-v1"})
    assert (settings.alg, settings.options["separate_critic"], settings.options["update_epochs"]) == ("PPO", True, 10)
    assert (new_settings({"env_id": "CartPole-v1"}).alg, new_settings({}).alg) == ("PPO", "VPN")


@pytest.mark.parametrize("alg", ["A3C", "Q", "VPN"])
def test_collect_keeps_its_defaults(alg):
    settings = new_settings({"alg": alg})
    assert (settings.num_workers, settings.num_ps, settings.activation, settings.ld) == (16, 4, "elu", 1)
    assert not (settings.normalize or settings.normalize_rewards or settings.bfloat16)
    assert not settings.options.get("separate_critic")


@pytest.mark.parametrize("alg", ["PPO", "A3C", "IMPALA", "ACER", "Q", "VPN", "DQN", "TD7"])
@pytest.mark.parametrize("limit", [{"max_step": 30_000}, {"max_time": 60}])
def test_the_weights_come_to_rest_before_the_last_checkpoint(alg, limit):
    settings = new_settings({"alg": alg, "env_id": "Pendulum-v1" if alg == "TD7" else "CartPole-v1"} | limit)
    assert learning_rate(settings, 29_700, 59.4) < 0.011 * learning_rate(settings, 0, 0)


@pytest.mark.parametrize("limit", [{"max_step": 30_000}, {"max_time": 60}])
def test_sac_keeps_its_full_rate_until_the_last_quarter_and_then_comes_to_rest(limit):
    settings = new_settings({"alg": "SAC", "env_id": "Pendulum-v1"} | limit)
    rates = [learning_rate(settings, int(30_000 * done), 60 * done) / settings.lr for done in (0.75, 0.99, 1)]
    assert rates == pytest.approx([1, 0.04, 0])


def test_defaults_give_way_to_what_was_typed():
    assert not new_settings({"env_id": "CartPole-v1", "alg": "A3C", "model": "LSTM"}).options["separate_critic"]
    assert new_settings({"env_id": "CartPole-v1", "alg": "A3C", "max_step": 0}).lr_schedule == "exponential"
    with pytest.raises(InputError, match=r"^--separate-critic"):
        new_settings({"env_id": "CartPole-v1", "alg": "A3C", "model": "LSTM", "separate_critic": True})


@pytest.mark.parametrize(
    ("preset", "env_id"),
    [
        ("mujoco-ppo", "Ant-v5"),
        ("mujoco-sac", "Walker2d-v5"),
        ("minigrid", "MiniGrid-LavaGapS5-v0"),
        ("minatar", "MinAtar/Asterix-v1"),
        ("minatar-vpn", "MinAtar/Seaquest-v1"),
        ("atari", "ALE/Breakout-v5"),
    ],
)
def test_a_familys_preset_takes_its_other_tasks(preset, env_id):
    assert new_settings(with_preset(preset, {"env_id": env_id})).env_id == env_id


@pytest.mark.parametrize(
    ("given", "optimizer", "lr"),
    [
        ({}, "muon", 0.008),
        ({"lr": 0.001}, "muon", 0.001),
        ({"optimizer": "adam"}, "adam", 0.002),
        ({"optimizer": "muon", "lr": 0.02}, "muon", 0.02),
    ],
)
def test_the_rate_and_the_optimiser_fit_each_other(given, optimizer, lr):
    settings = new_settings({"env_id": "CartPole-v1", "alg": "A3C"} | given)
    assert (settings.optimizer, settings.lr) == (optimizer, lr)


def test_deepmind_control_is_taken_by_its_ids():
    with batch_of("dm_control/reacher-easy-v0") as envs:
        assert (envs.task.vector_size, envs.task.action_size) == (6, 2)
        assert envs.step(np.zeros((2, 2), np.float32)).valid.all()


def defaults_for(alg, observations, actions, time_limit):
    """Without the buffer's size, which follows from the memory that it takes."""
    task = Task((0, 0, 0), 1.0, 1, observations, actions, time_limit=time_limit)
    return new_settings({"env_id": "Pendulum-v1", "alg": alg}, task).values | {"buffer_size": None}


@pytest.mark.parametrize(
    ("alg", "space"),
    [(alg, lambda size: gym.spaces.Box(-1, 1, (size,))) for alg in ("PPO", "A3C", "IMPALA", "SAC", "TD3", "TD7", "NES")]
    + [(alg, gym.spaces.Discrete) for alg in ("PPO", "ACER", "Q", "VPN", "DQN")],
)
def test_no_size_of_a_space_and_no_time_limit_changes_a_default(alg, space):
    first, *others = (
        defaults_for(alg, observations, space(actions), limit)
        for observations, actions, limit in [(11, 3, 1000), (17, 6, 1000), (27, 8, 50), (105, 8, 1000), (348, 17, 200)]
    )
    assert others == [first] * 4


@pytest.mark.parametrize("alg", ["Q", "VPN"])
def test_action_values_of_a_small_image_keep_its_planes(alg):
    settings = new_settings({"env_id": "MinAtar/Breakout-v1", "alg": alg})
    assert (settings.h_dim, settings.normalize) == ((), True)
    assert new_settings({"env_id": "MinAtar/Breakout-v1", "alg": "PPO"}).h_dim == (128,)
