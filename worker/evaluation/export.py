"""A policy as a file that needs only torch."""

from pathlib import Path

import torch

from worker.common.errors import InputError
from worker.config.catalogue import spec_of
from worker.evaluation.agent import Agent, as_tensors


def export(agent: Agent, output: Path) -> None:
    if not spec_of(agent.network.settings.alg).is_exportable:
        raise InputError("a search needs the game's rules, so it cannot be exported. Use launch.load_policy.")
    example = as_tensors(agent.observation_space.sample())
    inputs = (example, agent.memory) if agent.network.encoder.is_recurrent else (example,)
    agent.module(*inputs)  # Fills caches with real tensors, before tracing can fill them with fake ones.
    torch.export.save(torch.export.export(agent.module, inputs), output)
