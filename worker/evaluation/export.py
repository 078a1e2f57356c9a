"""A policy as a file that needs only torch, or only an ONNX runtime."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium import spaces

from worker.algorithms.catalogue import spec_of
from worker.common.conversion import checked
from worker.common.errors import InputError
from worker.common.nested import parts_of
from worker.envs.extras import require_extra
from worker.evaluation.agent import Agent
from worker.evaluation.members import require_one_policy
from worker.evaluation.portable import Output, PortablePolicy
from worker.training.devices import seeded


def export(agent: Agent, file: Path, batch: bool = False, sample: bool = False, outputs: Any = ()) -> PortablePolicy:
    """Returns the module that it has traced."""
    if not spec_of(agent.network.settings).is_exportable:
        raise InputError("a search needs the game's rules, so it cannot be exported. Use launch.load_policy.")
    require_one_policy(agent.network.task, "--agent {}")
    if is_onnx := file.suffix.lower() == ".onnx":
        require_extra("onnx", file.name)
    further = tuple(dict.fromkeys(checked("--outputs", tuple[Output, ...], outputs)))
    module = PortablePolicy(agent.network, agent.module.observer, batch, sample, further)
    observation, mask = agent.observation_space.sample(), np.ones(sum(agent.network.task.actions.sizes))
    inputs = agent.inputs([observation] * 2, [mask] * 2) if batch else agent.inputs(observation, mask)
    with seeded(0):
        module(*inputs)  # Fills caches with real tensors, before tracing can fill them with fake ones.
    program = _for_any_batch(module, inputs) if batch else torch.export.export(module, inputs, strict=False)
    if is_onnx:
        input_names, output_names = signature(module)
        with _quietly():
            names: dict[str, Any] = {"input_names": input_names, "output_names": output_names}
            torch.onnx.export(program, (), file, **names, external_data=False, verbose=False)
    else:
        torch.export.save(program, file)
    return module


def signature(module: PortablePolicy) -> tuple[list[str], list[str]]:
    """The names of an ONNX file's inputs and outputs, in order."""
    observer, memory = module.observer, ["memory"] * module.is_recurrent
    inputs = [*_names(observer.observation_space, "observation"), *memory, *["action_mask"] * module.needs_mask]
    actions = _names(observer.task.action_space, "action")
    return inputs, [*actions, *(f"next_{name}" for name in memory), *module.outputs]


def _for_any_batch(module: PortablePolicy, inputs: tuple[Any, ...]) -> torch.export.ExportedProgram:
    """Python's `len` must give a plain number, which would fix the batch's size. Users' networks call it too."""
    shapes: Any = torch.export.ShapesCollection()
    rows, plain_len = torch.export.Dim("batch", min=1), len
    for part in parts_of(inputs):
        shapes[part] = {0: rows}
    try:
        with mock.patch("builtins.len", lambda each: each.shape[0] if torch.is_tensor(each) else plain_len(each)):
            return torch.export.export(
                module, inputs, dynamic_shapes=shapes, strict=False, prefer_deferred_runtime_asserts_over_guards=True
            )
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"--batch: what this network computes depends on the batch's size. {cause}") from error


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
