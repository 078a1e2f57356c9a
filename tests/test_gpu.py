"""Training on CUDA. Without it, these run on a simulated GPU, and those with many processes only with -m matrix."""

import contextlib
import json
from pathlib import Path

import pytest
import torch
from harness import USER_CODE
from parts import OneProcess, make_learner, recorded_rollouts
from simulated_gpu import GPU, simulated_gpu
from tiny import TINY
from torch.nn.modules.module import register_module_forward_pre_hook

from launch.backends.plan import process_names
from launch.runs.configure import new_settings
from launch.runs.gpu_checks import crowding
from launch.runs.listener import Listener
from launch.sweeps.checks import check_networks, new_sweep
from launch.sweeps.flags import Limits, Search
from ps.messages import Progress
from worker.common.errors import InputError
from worker.config.flags import as_arguments
from worker.rollouts import Rollout
from worker.settings import Settings
from worker.training.devices import own_device
from worker.training.optimiser import flat_gradient
from worker.training.vectors import flatten

IS_REAL = torch.cuda.is_available()
CHECKPOINTS = Path(__file__).with_name("fixtures") / "format-1"

VARIANTS = {
    "lstm": TINY["Q"] | {"model": "LSTM", "normalize": True, "sync": 0, "update_freq": 2, "eps_eval": 0.1},
    "box": TINY["A3C"] | {"env_id": "Pendulum-v1", "optimizer": "rmsprop", "shared": False},
    "map": TINY["VPN"] | {"model": "MAP", "h_dim": (16,), "optimizer": "muon", "sync": 0, "buf": 0},
    "chance": TINY["VPN"] | {"model": "MAP", "h_dim": (16,), "chance_nodes": True, "sync": 0, "buf": 0},
    "general": TINY["VPN"] | {"core": "general", "bfloat16": True, "learning_starts": 40, "batch_size": 16},
    "atari": {"alg": "A3C", "env_id": "ALE/Pong-v5", "eval_num": 1, "max_episode_length": 50, "num_envs": 2},
    "layer-noise": TINY["NES"] | {"model": "LSTM", "normalize": True, "noise": "layer", "env_id": "Pendulum-v1"},
    "episodes": TINY["REINFORCE"] | {"env_id": "CartPole-v1", "normalize": True},
    "evaluator": TINY["AlphaZero"] | {"evaluator": True},
}


@pytest.fixture(autouse=True)
def gpu_for_processes(monkeypatch):
    if not IS_REAL:
        monkeypatch.setenv("PYTHONPATH", f"{USER_CODE.parent / 'with_gpu'}:{USER_CODE.parent}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def a_gpu():
    return contextlib.nullcontext() if IS_REAL else simulated_gpu()


def case(name, flags):
    return pytest.param(flags, id=name, marks=[] if IS_REAL or name == "SAC" else [pytest.mark.matrix])


@pytest.mark.parametrize("flags", [case(*each) for each in (TINY | VARIANTS).items()])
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


@pytest.mark.parametrize(
    "flags", [{"alg": "A3C", "model": "LSTM"}, {"alg": "Q"}, {"alg": "VPN"}, {"model": "MAP"}, {"core": "general"}]
)
def test_a_gradient_is_the_same_as_on_the_cpu(flags, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    learner = make_learner(**flags)
    rollouts = recorded_rollouts(learner)
    learner.update(Progress())
    gradients = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        with a_gpu():
            learner = make_learner(torch.device(device), **flags)
            flatten(learner.policy)
            learner.loss(Rollout(*(column.to(device) for column in rollouts[0]))).loss.backward()
            gradients.append(flat_gradient(learner.policy).cpu())
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@pytest.mark.parametrize("name", ["a3c", "lstm", "map", "sac", "reinforce", "alphazero"])
def test_a_checkpoint_scores_on_a_gpu_as_on_the_cpu(command, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    evaluation = "eval", CHECKPOINTS / f"{name}.pt", "--episodes", 4, "--no-baselines", "--json"
    on_cpu, used = json.loads(command(*evaluation)), []
    with a_gpu(), register_module_forward_pre_hook(lambda part, _: used.extend(p.is_cuda for p in part.parameters())):
        on_gpu = json.loads(command(*evaluation, "--gpu", 0))
    assert used[-1]
    assert on_gpu["mean"] == pytest.approx(on_cpu["mean"], rel=1e-3)


def test_sampling_on_a_gpu_follows_the_seed_and_leaves_the_callers_generator_alone(command):
    evaluation = "eval", CHECKPOINTS / "sac.pt", "--episodes", 2, "--sample", "--gpu", 0, "--json"
    with a_gpu():
        first = command(*evaluation)
        before = torch.cuda.default_generators[0].manual_seed(1).get_state()
        assert command(*evaluation) == first
        assert torch.cuda.default_generators[0].get_state().equal(before)


@pytest.mark.parametrize(("gpu", "cause"), [("99", "there is no GPU 99"), ("0,1", "0,1"), ("-1", "-1")])
def test_eval_takes_one_gpu_that_exists(command, gpu, cause):
    with a_gpu():
        error = command("eval", CHECKPOINTS / "a3c.pt", f"--gpu={gpu}", expect=2)
    assert "--gpu: " in error and cause in error


def test_a_simulator_that_lives_on_the_gpu_is_trained_on_and_scored(launcher):
    task = "-e", f"{USER_CODE}/batches.py:InTorch", "--env-arg", "device=cuda", "--rollout-steps", 64, "--eval-num", 4
    where, mask = ("-l", launcher.run, "-m", "nohup", "--no-tensorboard", "-w", 1), {"CUDA_VISIBLE_DEVICES": "0"}
    launcher(*task, *where, "-ps", 1, "--gpu", 0, "-ms", 300, "--wait", env=mask)
    result = json.loads(launcher("eval", launcher.run, "--last", "--json", env=mask))
    # An episode that is ended at its first, second, third or fourth step, or never.
    assert result["mean"] in (11, 13, 16, 20, 10)


@pytest.mark.parametrize("flags", [(), ("-a", "IMPALA", "--gpu", 0)])
def test_such_a_simulator_is_refused_if_the_workers_would_see_no_gpu(launcher, flags):
    task = "-e", f"{USER_CODE}/batches.py:InTorch", "--env-arg", "device=cuda"
    error = launcher(*task, *flags, "-l", launcher.run, "-m", "nohup", env={"CUDA_VISIBLE_DEVICES": "0"}, expect=2)
    assert "only if --gpu gives it one" in error
    assert not launcher.run.exists()


def test_a_sweep_tries_such_a_simulator_on_its_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    flags = {"env_id": f"{USER_CODE}/batches.py:InTorch", "env_arg": ["device=cuda"]}
    with a_gpu():
        on_gpu, on_cpu = (
            new_sweep(None, flags | place, Search(grid=("seed=1,2",)), Limits(), Listener())
            for place in ({"gpu": (0,)}, {})
        )
        check_networks(on_gpu, tmp_path)
        with pytest.raises(InputError, match="only if --gpu gives it one"):
            check_networks(on_cpu, tmp_path)


def test_a_gpu_that_does_not_exist_is_refused(launcher):
    assert "there is no GPU 99" in launcher.start("--gpu", "0,99", expect=2)
    assert not launcher.run.exists()


def test_gpus_count_among_those_of_the_callers_mask(launcher):
    error = launcher.start("--gpu", 2, env={"CUDA_VISIBLE_DEVICES": "5,0"}, expect=2)
    assert "CUDA_VISIBLE_DEVICES=5,0, which lists 2" in error
    commands = launcher.start("-w", 2, "--gpu", "1,0", "--dry-run", env={"CUDA_VISIBLE_DEVICES": "GPU-a1, 3,-1,4"})
    workers = [line.split()[0] for line in commands.splitlines() if "launch.process w-" in line]
    assert workers == ["CUDA_VISIBLE_DEVICES=3", "CUDA_VISIBLE_DEVICES=GPU-a1"]


@pytest.mark.skipif(IS_REAL or torch.version.cuda is not None, reason="it needs a torch that cannot compute on a GPU")
def test_a_gpu_that_is_listed_but_cannot_compute_is_refused(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", refuse)
    with pytest.raises(InputError, match=r"cannot compute on the GPU \(CUDA error: no kernel image is available\)"):
        own_device(Settings(gpu=(0,)))


def test_many_contexts_on_one_gpu_get_a_warning():
    def warnings(free, **flags):
        settings = new_settings(flags)
        return list(crowding(settings, process_names(settings), {}, dict.fromkeys(settings.gpu, free)))

    (warning,) = warnings(80e9, num_workers=16, gpu=(0,))
    assert "17 processes share GPU 0" in warning
    assert not warnings(80e9, num_workers=6, gpu=(0, 1))
    assert not warnings(80e9, num_workers=16, gpu=(0,), alg="IMPALA")
    assert "0.9 GB are free" in warnings(0.9e9, num_workers=1, gpu=(0,))[0]


@pytest.mark.parametrize(
    "mix",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: torch.cat([gpu[1:], cpu]),
        lambda gpu, cpu: cpu[gpu > 0],
        lambda gpu, cpu: (gpu * 2).numpy(),
        lambda gpu, cpu: torch.nn.Linear(3, 1).to("cuda")(cpu),
    ],
)
def test_the_simulated_gpu_refuses_what_cuda_does(mix):
    with simulated_gpu():
        on_gpu = torch.ones(3, device="cuda")
        assert (on_gpu[torch.tensor([0])] * torch.tensor(2.0)).cpu().numpy() == 2
        with pytest.raises((RuntimeError, TypeError), match="GPU"):
            mix(on_gpu, torch.ones(3))


def waits_in(gpu, action):
    gpu.waits.clear()
    action()
    return gpu.waits


def test_acting_on_images_waits_once_a_step_for_its_actions():
    with simulated_gpu() as gpu:
        learner = make_learner(GPU, alg="A3C", num_envs=2)
        assert len(waits_in(gpu, lambda: learner.policy.rollout(learner.actor, 7))) == 7, gpu.waits


def test_td7_keeps_its_rollouts_off_the_gpu_and_waits_only_for_what_it_reads():
    with simulated_gpu() as gpu:
        learner = make_learner(GPU, alg="TD7", env_id="Pendulum-v1", learning_starts=2, dim=8, batch_size=4)
        learner.update(Progress(100))
        assert len(waits_in(gpu, lambda: learner.collect(Progress(100)))) == 1, gpu.waits
        # The rewards' scale thrice, the priorities, and the curves.
        assert len(waits_in(gpu, lambda: learner.replay().scalars())) == 5, gpu.waits


def test_ppo_learns_on_one_gpu_and_waits_twice_for_a_minibatch():
    def waits(epochs):
        flags = {"alg": "PPO", "num_workers": 2, "num_envs": 1, "rollout_steps": 8, "batch_size": 2048, "gpu": (0,)}
        with simulated_gpu() as gpu:
            pool = OneProcess(GPU, update_epochs=epochs, **flags)
            count = len(waits_in(gpu, pool.play))
        assert [type(job).__name__ for job in pool.jobs] == ["Gather", "Gather", "Learn"]
        return count

    assert waits(2) - waits(1) == 2  # For the curves, and for the gradient's norm.
