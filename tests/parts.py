"""Building learners in the test's own process."""

import copy

import torch
from harness import USER_CODE

from launch.configure import new_settings
from worker.actor import Actor
from worker.algorithms.base import algorithm_class, build_policy
from worker.envs.batch import EnvBatch, task_of
from worker.imports import import_module
from worker.rollouts import Rollout
from worker.stopwatch import Stopwatch

tasks = import_module("tasks", str(USER_CODE))


def make_learner(**flags):
    settings = new_settings({"num_workers": 1, "buf": 0} | flags)
    policy = build_policy(task_of(settings), settings)

    def make_actor(purpose):
        envs = EnvBatch(settings, settings.num_envs, len(purpose))
        return Actor(envs, policy.encoder, torch.device("cpu"), Stopwatch("test"), lambda: None)

    return algorithm_class(settings)(policy, copy.deepcopy(policy), make_actor)


def rollout_of(observations, actions, rewards, durations, ends):
    """Two equal environments. In `ends`, T terminates, C truncates, R resets and . goes on."""

    def twice(values, dtype=torch.float32):
        return torch.tensor(values, dtype=dtype)[:, None].repeat(1, 2)

    def where(letter):
        return twice([end == letter for end in ends], torch.bool)

    images, vectors = torch.zeros(len(observations), 2, 0, 0, 0), twice(observations)[..., None]
    columns = twice(actions, torch.long), twice(rewards), twice(durations), where("T"), where("C"), ~where("R")
    return Rollout(torch.zeros(2, 0), images, vectors, *columns)


class Function(torch.nn.Module):
    """Stands in for a network, so that losses can be worked out by hand."""

    def __init__(self, function):
        super().__init__()
        self.forward = function
