"""launch export."""

from pathlib import Path

import torch

from launch.views.terminal import out
from worker.common.errors import InputError
from worker.envs.make import is_game
from worker.evaluation.agent import Agent, as_tensors


def run(agent: Agent, output: Path) -> None:
    if is_game(agent.network.settings):
        raise InputError("a search needs the game's rules, so it cannot be exported. Use launch.load_policy.")
    example = as_tensors(agent.observation_space.sample())
    inputs = (example, agent.memory) if agent.network.encoder.is_recurrent else (example,)
    agent.module(*inputs)  # Fills caches with real tensors, before tracing can fill them with fake ones.
    torch.export.save(torch.export.export(agent.module, inputs), output)
    out.print(f"Wrote the policy of step {agent.step:,} to {output}. With a tensor for each array of an observation:")
    out.print(f"  policy = torch.export.load({str(output)!r}).module()")
    if agent.network.encoder.is_recurrent:
        out.print(f"  memory = torch.zeros({len(agent.memory)})  # at the start of each episode")
        out.print("  action, memory = policy(observation, memory)")
    else:
        out.print("  action = policy(observation)")
