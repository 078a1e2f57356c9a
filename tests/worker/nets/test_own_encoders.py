"""Users' encoders: with arguments, with an observation by its keys, and with a memory."""

import numpy as np
import pytest
import torch
from harness import USER_CODE
from learning import trainer
from parts import MIXED

from worker.common.errors import InputError
from worker.envs.observer import Observer
from worker.evaluation.scoring import evaluate
from worker.nets.encoder import Encoder
from worker.rollouts import Observation
from worker.settings import Settings

RECALL = f"{USER_CODE.parents[2]}/examples/recall.py:Recall"


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


def test_an_encoder_takes_arguments_and_an_observation_by_its_keys():
    observer = Observer(MIXED, MIXED["rest"][0])
    encoder = Encoder(observer.task, Settings(model="variants:ByKeys(width=7)", directory=str(USER_CODE)))
    camera, numbers = np.full((1, 12, 11, 3), [0, 51, 255], np.uint8), np.float32([[[0.1, 0.2], [0.3, 0.4]]])
    arrays = observer({"camera": camera, "rest": (np.array([1]), np.array([[0, 2]]), numbers)}, 1)
    assert encoder.perceive(Observation.from_arrays(arrays, torch.device("cpu"))).shape == (1, 7)
    assert encoder.body.shapes == {"camera": (3, 12, 11), "rest": {0: (3,), 1: (5,), 2: (2, 2)}}
    seen = encoder.body.seen
    assert seen["camera"][0, :, 5, 5].tolist() == pytest.approx([0, 0.2, 1])
    assert [part[0].tolist() for part in seen["rest"].values()] == [[0, 0, 1], [1, 0, 0, 0, 1], numbers[0].tolist()]


@pytest.mark.parametrize(
    ("flags", "remembers"),
    [
        ({"model": "variants:Gru"}, True),
        ({"model": "variants:Plain", "lstm": True, "lstm_dim": 16}, True),
        ({"model": "variants:Plain"}, False),
    ],
)
def test_only_an_encoder_with_a_memory_recalls_a_cue(flags, remembers):
    task = {"env_id": RECALL, "env_arg": {"delay": 2}, "rollout_steps": 256, "batch_size": 64, "t_max": 8, "lr": 0.01}
    policy, train, _ = trainer(alg="PPO", **task, **flags)
    train(8)
    assert (evaluate(policy, 50, 0).mean == 1) == remembers


def test_a_memory_is_refused_where_it_could_not_learn():
    with pytest.raises(InputError, match="cannot train an encoder with a memory"):
        trainer(alg="SAC", env_id="Pendulum-v1", model="variants:Gru")
    with pytest.raises(InputError, match="has a memory of its own"):
        trainer(alg="A3C", env_id="CartPole-v1", model="variants:Gru", lstm=True)
