"""Training on CUDA. These are skipped on a machine without it."""

import json

import pytest
import torch
from parts import make_learner, recorded_rollouts
from tiny import TINY

from ps.messages import Progress
from worker.config.settings import as_arguments
from worker.rollouts import Rollout
from worker.training.descent import flat_gradient

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

VARIANTS = {
    "lstm": TINY["Q"] | {"model": "LSTM", "normalize": True, "sync": 0, "update_freq": 2, "eps_eval": 0.1},
    "box": TINY["A3C"] | {"env_id": "Pendulum-v1", "optimizer": "rmsprop", "shared": False},
    "map": TINY["VPN"] | {"model": "MAP", "h_dim": (16,), "optimizer": "muon", "sync": 0, "buf": 0},
    "atari": {"alg": "A3C", "env_id": "ALE/Pong-v5", "eval_num": 1, "max_episode_length": 50, "num_envs": 2},
    "layer-noise": TINY["NES"] | {"model": "LSTM", "normalize": True, "noise": "layer", "env_id": "Pendulum-v1"},
    "episodes": TINY["REINFORCE"] | {"env_id": "CartPole-v1", "normalize": True},
    "evaluator": TINY["AlphaZero"] | {"evaluator": True},
}


@pytest.mark.parametrize("flags", (TINY | VARIANTS).values(), ids=TINY | VARIANTS)
def test_a_run_trains_on_a_gpu_resumes_without_servers_and_is_scored_on_the_cpu(launcher, flags):
    where = "-l", launcher.run, "-m", "nohup", "--no-tensorboard", "-w", 1, "-ps", 1, "--gpu", 0
    launcher(*as_arguments(flags), *where, "-ms", 300, "--wait")
    step = launcher.status()["step"]
    launcher("resume", launcher.run, "-ps", 0, "-ms", step + 300, "--wait")
    status = launcher.status()
    assert (status["state"], status["skipped_gradients"]) == ("finished", 0)
    assert not any(process["restarts"] for process in status["processes"])
    result = json.loads(launcher("eval", launcher.run, "--json", env={"CUDA_VISIBLE_DEVICES": ""}))
    assert result["episodes"] == flags["eval_num"]


@pytest.mark.parametrize("flags", [{"alg": "A3C", "model": "LSTM"}, {"alg": "Q"}, {"alg": "VPN"}, {"model": "MAP"}])
def test_a_gradient_is_the_same_as_on_the_cpu(flags, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    learner = make_learner(**flags)
    rollouts = recorded_rollouts(learner)
    learner.update(Progress())
    gradients = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        learner = make_learner(**flags)
        learner.policy.to(device), learner.target.to(device)
        learner.loss(Rollout(*(column.to(device) for column in rollouts[0]))).loss.backward()
        gradients.append(flat_gradient(learner.policy).cpu())
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


def test_a_gpu_that_does_not_exist_is_refused(launcher):
    assert "there is no GPU 99" in launcher.start("--gpu", "0,99", expect=2)
    assert not launcher.run.exists()
