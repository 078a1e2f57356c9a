"""Subclasses with the changes that researchers try first."""

import torch

from worker.algorithms import DQN, TD7, VPN
from worker.algorithms.dqn.networks import DeepQNetwork
from worker.training.update_rules import ParameterGroup


class SlowEmbeddings(TD7):
    @staticmethod
    def parameter_groups(policy):
        return [ParameterGroup("embeddings", policy.embeddings.parameters(), lr=1e-5)]


class OwnActor(TD7):
    @staticmethod
    def parameter_groups(policy):
        return [ParameterGroup("mine", policy.actor.rest.parameters())]


class AlwaysRight(VPN):
    def explore(self, states, progress):
        return torch.ones(len(states), dtype=torch.long)


class Unheeded(DQN):
    class make_policy(DeepQNetwork):
        def greedy(self, states):
            return torch.ones(len(states), dtype=torch.long)
