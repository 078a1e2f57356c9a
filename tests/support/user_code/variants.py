"""Researchers' changes to the built-in algorithms, and their encoders."""

from dataclasses import dataclass

import torch
from torch import nn

from worker import algorithms
from worker.algorithms.catalogue import ALGORITHMS
from worker.training.update_rules import ParameterGroup


def with_one_more_term(base):
    class Variant(base):
        def loss(self, batch):
            return super().loss(batch).plus(size=1e3 * next(self.policy.parameters()).square().sum())

    return Variant


for name in [*ALGORITHMS, "PaperVPN"]:
    globals()[f"Same{name}"] = type(f"Same{name}", (getattr(algorithms, name),), {})
    globals()[f"More{name}"] = with_one_more_term(getattr(algorithms, name))


class Tighter(algorithms.PPO):
    @dataclass(frozen=True)
    class Options:
        weight: float = 0.1
        update_epochs: int = 3


class RestingActor(algorithms.A3C):
    """Only its critic has a loss after the first update."""

    @staticmethod
    def parameter_groups(policy):
        critic = [*policy.critic.parameters(), *policy.critic_encoder.parameters()]
        return [ParameterGroup("critic", critic, optimizer="sgd", lr=0.01, lr_schedule="constant")]

    def update(self, progress):
        update = super().update(progress)
        return type(update)(update.metrics["loss/value"], update.steps, {}) if progress.updates else update


class ByKeys(nn.Module):
    def __init__(self, task, settings, width=4):
        super().__init__()
        self.shapes = task.observation_shapes
        self.layer = nn.Linear(self.shapes["camera"][0], width)

    def forward(self, observation):
        self.seen = observation
        return self.layer(observation["camera"].mean((2, 3)))


class Gru(nn.Module):
    def __init__(self, task, settings, width=16):
        super().__init__()
        self.memory_size = width
        self.cell = nn.GRUCell(task.vector_size, width)

    def forward(self, image, vector, memory):
        return (memory := self.cell(vector, memory)), memory


class Plain(nn.Module):
    def __init__(self, task, settings):
        super().__init__()
        self.layer = nn.Linear(task.vector_size, 16)

    def forward(self, image, vector):
        return torch.tanh(self.layer(vector))


class Shuffled(nn.Module):
    """It has buffers of many types, most of them drawn at random."""

    def __init__(self, task, settings):
        super().__init__()
        self.register_buffer("mask", torch.rand(15) < 0.5)
        self.register_buffer("codes", torch.randint(256, (3,), dtype=torch.uint8))
        self.register_buffer("phases", torch.randn(2, dtype=torch.complex64))
        self.register_buffer("causal", torch.full((2, 2), -torch.inf).triu(1))
        self.register_buffer("order", torch.randperm(15))
        self.register_buffer("has_learned", torch.tensor(False))
        self.layers = nn.Sequential(nn.Linear(task.vector_size, 15), nn.BatchNorm1d(15))

    def forward(self, image, vector):
        if self.training:
            self.has_learned.fill_(True)
        return self.layers(vector)[:, self.order] * self.mask
