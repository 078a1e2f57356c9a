"""Users' environments, as the learners see them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from parts import MIXED, make_learner

from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.common.errors import InputError
from worker.envs.batch import EnvBatch
from worker.envs.families import family_of
from worker.envs.observer import Observer
from worker.evaluation.scoring import evaluate
from worker.settings import Settings

GO_ON, STOP = 0, 1
OBSERVATIONS = [spaces.Discrete(5), spaces.Box(0, 1, (2, 9, 9)), spaces.Box(0, 255, (8, 8), np.uint8), MIXED]


def play(actions, **flags):
    envs, seen = EnvBatch(new_settings({"env_id": "tasks:Counter-v0"} | flags), 1, 0), []
    for action in actions:
        step = envs.step(np.array([action]))
        seen.append({"observation": envs.observation[1].item()} | {k: v.item() for k, v in step._asdict().items()})
    return {name: [step[name] for step in seen] for name in seen[0]}


def test_episode_ends_keep_their_final_observation_and_resets_are_no_transitions():
    steps = play([GO_ON, STOP, GO_ON, GO_ON, GO_ON, GO_ON, GO_ON], max_episode_length=3)
    assert steps["observation"] == [1, 2, 0, 1, 2, 3, 0]
    assert steps["terminated"] == [0, 1, 0, 0, 0, 0, 0]
    assert steps["truncated"] == [0, 0, 0, 0, 0, 1, 0]
    assert steps["valid"] == [1, 1, 0, 1, 1, 1, 0]


def test_arguments_wrappers_durations_and_the_reward_scale_arrive():
    steps = play([GO_ON, GO_ON], env_arg=("duration=3",), wrapper=("tasks:Doubled",), reward_scale=0.25)
    assert (steps["reward"], steps["duration"]) == ([0.5, 1], [3, 3])


@pytest.mark.parametrize(("env_id", "kind"), [("CartPole-v1", "CartPoleVectorEnv"), ("maze", "CollectVectorEnv")])
def test_native_vector_forms_are_used_and_obey_the_length_limit(env_id, kind):
    envs = EnvBatch(new_settings({"env_id": env_id, "max_episode_length": 2}), 3, 0)
    assert type(envs.envs.unwrapped).__name__ == kind
    assert [envs.step(np.zeros(3, int)).truncated.all() for _ in range(5)] == [0, 1, 0, 0, 1]


def test_gymnasiums_own_name_for_the_length_limit_works_too():
    assert play([GO_ON, GO_ON], env_arg=("max_episode_steps=2",))["truncated"] == [0, 1]


def test_each_environments_info_arrives_whatever_the_others_report():
    envs = EnvBatch(new_settings({"env_id": "tasks:Reporter-v0"}), 3, 0)
    step = envs.step(np.zeros(3, int))
    assert (step.reward.tolist(), step.duration.tolist()) == ([0, 0.75, 1], [2, 1.5, 1])


def cart_poles(num_envs):
    return CartPoleVectorEnv(num_envs)


@pytest.mark.parametrize(
    "registered",
    [
        {"max_episode_steps": 2},
        {"kwargs": {"sutton_barto_reward": True}},
        {"additional_wrappers": (WrapperSpec("Doubled", "tasks:Doubled", {}),)},
    ],
)
def test_a_vector_form_that_lacks_part_of_the_registration_is_passed_over(monkeypatch, registered):
    spec = EnvSpec("Pole-v0", gym.spec("CartPole-v1").entry_point, vector_entry_point=cart_poles, **registered)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert type(EnvBatch(new_settings({"env_id": spec.id}), 2, 0).envs) is gym.vector.SyncVectorEnv


def test_a_vector_form_alone_will_do_if_nothing_needs_the_single_one(monkeypatch):
    monkeypatch.setitem(gym.registry, "Pole-v0", EnvSpec("Pole-v0", vector_entry_point=cart_poles))
    settings = new_settings({"env_id": "Pole-v0"})
    assert EnvBatch(settings, 2, 0).task.vector_size == 4
    assert family_of(settings).make_watchable("rgb_array") is None
    with pytest.raises(InputError, match="takes no max_episode_steps"):
        new_settings({"env_id": "Pole-v0", "max_episode_length": 5})


def test_any_structure_becomes_one_image_and_one_vector():
    camera = np.arange(12 * 11 * 3, dtype=np.uint8).reshape(1, 12, 11, 3)
    observation = {"camera": camera, "rest": (np.array([1]), np.array([[1, 0]]), np.full((1, 2, 2), 0.5))}
    observer = Observer(MIXED, spaces.Discrete(2))
    image, vector = observer(observation, 1)
    assert (observer.task.image_shape, observer.task.image_scale) == ((3, 12, 11), 1 / 255)
    assert image[0, :, 1, 2].tolist() == camera[0, 1, 2].tolist()
    assert vector.tolist() == [[0, 0, 1, 0, 1, 1, 0, 0, 0.5, 0.5, 0.5, 0.5]]


def test_a_stack_of_colour_frames_joins_the_channels():
    frames = np.arange(2 * 6 * 5 * 3, dtype=np.uint8).reshape(1, 2, 6, 5, 3)
    image, _ = Observer(spaces.Box(0, 255, frames.shape[1:], np.uint8), spaces.Discrete(2))(frames, 1)
    assert image.shape == (1, 6, 6, 5)
    assert image[0, :, 4, 2].tolist() == frames[0, :, 4, 2].ravel().tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_images_of_different_ranges_are_each_scaled_by_their_own(dtype):
    parts = spaces.Tuple((spaces.Box(0, 255, (5, 5, 3), np.uint8), spaces.Box(0, 1, (5, 5, 1), dtype)))
    observer = Observer(parts, spaces.Discrete(2))
    image, _ = observer((np.full((1, 5, 5, 3), 51, np.uint8), np.ones((1, 5, 5, 1), dtype)), 1)
    assert image[0, :, 0, 0] * observer.task.image_scale == pytest.approx([0.2, 0.2, 0.2, 1])
    assert image.itemsize == observer.task.image_bytes


def test_discrete_actions_come_in_the_type_of_their_space():
    space = spaces.Discrete(3, start=-1)
    space.dtype = np.dtype(np.int8)  # Older versions of Gymnasium lack the argument.
    actions = Observer(spaces.Discrete(2), space).task.actions.decode(np.arange(3))
    assert (actions.tolist(), actions.dtype) == ([-1, 0, 1], np.int8)


def test_whole_number_actions_are_rounded():
    task = Observer(spaces.Discrete(2), spaces.Box(-2, 2, (3,), int)).task
    assert task.actions.decode(np.array([[-0.9, 0.3, 0.9]])).tolist() == [[-2, 1, 2]]


def test_continuous_actions_span_each_bounded_range():
    task = Observer(spaces.Discrete(2), spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))).task
    assert task.actions.decode(np.array([[0.5, 7.0], [-3.0, -7.0]])).tolist() == [[7.5, 7], [0, -7]]


@pytest.mark.parametrize("observations", OBSERVATIONS, ids=["discrete", "planes", "grey", "mixed"])
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize(
    ("alg", "actions"),
    [("A3C", spaces.Box(-2, 3, (2, 1))), *((alg, spaces.Discrete(3, start=2)) for alg in ("A3C", "Q", "VPN"))],
)
def test_every_algorithm_trains_all_its_weights_on_every_kind_of_space(
    monkeypatch, observations, recurrent, alg, actions
):
    monkeypatch.setattr(
        gym.registry["Spaces-v0"], "kwargs", {"observation_space": observations, "action_space": actions}
    )
    flags = {"model": "LSTM"} if recurrent else {}
    flags |= {"branch": (2, 1), "learning_starts": 0, "eps_step": 0}
    learner = make_learner(env_id="tasks:Spaces-v0", alg=alg, f_num=(2, 2, 2), t_max=10, **flags)
    update = learner.update(Progress())
    update.loss.backward()
    assert update.steps == 8 * learner.settings.num_envs
    assert all(weight.grad.isfinite().all() for weight in learner.policy.parameters())
    assert evaluate(learner.policy, 3, 0).mean == 4


@pytest.mark.parametrize(
    ("alg", "model"), [("VPN", "MAP"), *((alg, model) for alg in ("A3C", "Q", "VPN") for model in ("CNN", "LSTM"))]
)
def test_a_rollout_that_only_resets_gives_a_zero_gradient(alg, model):
    small = {"f_num": (2, 2, 2), "branch": (2,), "num_envs": 1, "t_max": 1}
    learner = make_learner(alg=alg, model=model, max_episode_length=1, **small)
    assert learner.update(Progress()).steps == 1
    update = learner.update(Progress())
    update.loss.backward()
    assert (update.steps, update.loss.item()) == (0, 0)
    assert not any(weight.grad.any() for weight in learner.policy.parameters() if weight.grad is not None)


def test_unusable_spaces_are_refused():
    with pytest.raises(InputError, match="actions of the kind Text"):
        Observer(spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2), spaces.Text(3)]))
    with pytest.raises(InputError, match="Text need a --wrapper"):
        Observer(spaces.Text(3), spaces.Discrete(2))
    with pytest.raises(InputError, match="1 to 10,000,000 numbers"):
        Observer(spaces.Discrete(10**12), spaces.Discrete(2))


def test_evaluation_says_when_its_own_cap_ended_an_episode(monkeypatch):
    policy = make_learner(env_id="tasks:Counter-v0", alg="A3C").policy
    policy.greedy_among = lambda states, _: torch.zeros(len(states), dtype=torch.long)
    assert (evaluate(policy, 12, 0).mean, evaluate(policy, 12, 0).capped) == (1 + 2 + 3 + 4, 0)
    monkeypatch.setattr("worker.envs.episodes.LONGEST_EPISODE", 2)
    assert (evaluate(policy, 12, 0).mean, evaluate(policy, 12, 0).capped) == (1 + 2, 12)


def test_defaults_follow_the_task_and_the_runs_length_but_typed_flags_win():
    settings = new_settings({"alg": "VPN", "env_id": "CartPole-v1", "max_step": 100_000, "gamma": 0.98})
    assert (settings.model, settings.eval_freq, settings.options["eps_step"], settings.gamma) == (
        "MLP",
        5000,
        10_000,
        0.98,
    )


def test_atari_records_its_preprocessing_clips_rewards_and_reports_raw_scores(monkeypatch):
    pytest.importorskip("ale_py")
    settings = new_settings({"env_id": "ALE/SpaceInvaders-v5", "alg": "A3C", "env_arg": ("img_width=60",)})
    assert {"frameskip=4", "repeat_action_probability=0.25", "img_width=60"} < set(settings.env_arg)
    envs = EnvBatch(settings, 1, 0)
    assert envs.task.image_shape == (4, 84, 60)
    rewards = [envs.step(np.array([1])).reward.item() for _ in range(150)]
    assert set(rewards) == {0, 1}
    assert envs.scores.item() >= 5 * sum(rewards)
    policy = make_learner(env_id="ALE/Breakout-v5", alg="A3C", model="MLP", h_dim=(2,)).policy
    monkeypatch.setattr("worker.envs.atari.env._FRAMES_PER_GAME", 100)
    assert evaluate(policy, 2, 0).capped == 2
    with pytest.raises(InputError, match="replaced by: -e ALE/Pong-v5 --env-arg repeat_action_probability=0"):
        new_settings({"env_id": "PongNoFrameskip-v4"})


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("life_loss_info=true", "Atari takes no life_loss_info"),
        ("autoreset_mode=SameStep", "Atari takes no autoreset_mode"),
        ("repeat_action_probability=25", "repeat_action_probability: expected a number from 0 to 1"),
    ],
)
def test_atari_refuses_what_would_spoil_its_episodes(argument, message):
    pytest.importorskip("ale_py")
    with pytest.raises(InputError, match=message):
        new_settings({"env_id": "ALE/Pong-v5", "env_arg": (argument,)})


def test_atari_repeats_its_starts_with_a_period_and_takes_numbers_beyond_an_int32():
    pytest.importorskip("ale_py")
    settings = Settings(env_id="ALE/Pong-v5", max_episode_length=10**9)
    envs = EnvBatch(settings, 3, 0)
    envs.reset(0, period=2)
    for _ in range(20):
        envs.step(np.zeros(3, int))
    first, second, third = envs.observation[0]
    assert np.array_equal(first, third)
    assert not np.array_equal(first, second)
    assert family_of(settings).make_watchable("rgb_array").reset(seed=2**32 - 1)[0].shape == (4, 84, 84)
