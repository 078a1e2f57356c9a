"""A policy as a file that needs only torch, or only an ONNX runtime."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from worker.algorithms.catalogue import spec_of
from worker.common.errors import InputError
from worker.envs.extras import require_extra
from worker.evaluation.agent import Agent


def export(agent: Agent, output: Path) -> None:
    if not spec_of(agent.network.settings).is_exportable:
        raise InputError("a search needs the game's rules, so it cannot be exported. Use launch.load_policy.")
    if is_onnx := output.suffix.lower() == ".onnx":
        require_extra("onnx", output.name)
        if torch.__version__ < "2.5":
            raise InputError(
                f"{output.name} needs torch 2.5 or newer, and this is {torch.__version__}. Export a .pt2 file."
            )
    inputs = agent.inputs(agent.observation_space.sample(), np.ones(sum(agent.network.task.actions.sizes)))
    agent.module(*inputs)  # Fills caches with real tensors, before tracing can fill them with fake ones.
    program = torch.export.export(agent.module, inputs, strict=False)
    if not is_onnx:
        return torch.export.save(program, output)
    input_names, output_names = signature(agent)
    with _quietly():
        torch.onnx.export(
            program, (), output, input_names=input_names, output_names=output_names, external_data=False, verbose=False
        )


def signature(agent: Agent) -> tuple[list[str], list[str]]:
    """The names of an ONNX file's inputs and outputs, in order."""
    memory = ["memory"] if agent.network.encoder.is_recurrent else []
    inputs = [*_names(agent.observation_space, "observation"), *memory, *["action_mask"] * agent.module.needs_mask]
    return inputs, [*_names(agent.action_space, "action"), *(f"next_{name}" for name in memory)]


def _names(space: Any, name: str) -> Iterator[str]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _names(part, f"{name}.{key}")
    else:
        yield name


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter has much to say about itself."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
