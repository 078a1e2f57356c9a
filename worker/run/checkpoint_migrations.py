"""Bringing the tensors that earlier releases stored into today's format."""

import math
from typing import Any

import torch
from torch import Tensor

from worker.run.migrations import migrate_settings

_SUMS = ("origin", "count", "total", "squares")
_LEVELS, _LEVEL_OF_ONE = 278, 150
"""Of the returns' sums in format 2."""


def migrate_checkpoint(contents: dict[str, Any]) -> dict[str, Any]:
    contents["settings"] = migrate_settings(contents["settings"], contents["format"])
    if contents["format"] == 1:
        state = contents["state"]
        if "last_contest" in state:
            state["last_test"] = state.pop("last_contest")
        state.pop("unrecorded", None)  # What was too little to change a float32 sum.
        if contents["settings"]["alg"] in ("PPO", "REINFORCE") and state:
            state["variances"] = []
        if contents["settings"]["alg"] == "PPO" and state:
            state |= {"lr_factor": 1.0, "endings": [0, 0, 0.0]}
        if "statistics" in contents["shapes"]:
            if "baseline" in state:
                _split_statistics(dict(contents["shapes"]), state["baseline"], contents["settings"])
            _split_statistics(contents["shapes"], contents["vectors"], contents["settings"])
    return contents


def _split_statistics(all_shapes: dict[str, Any], vectors: dict[str, Tensor], settings: dict[str, Any]) -> None:
    """Format 1 had all buffers in one float32 vector, a plane's sums by pixel, and the returns' in one place."""
    shapes, vector = all_shapes.pop("statistics"), vectors.pop("statistics")
    pieces = vector.split([math.prod(shape) for shape in shapes.values()])
    buffers = {name: piece.view(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
    statistics: dict[str, Tensor] = {}
    for owner in [name.removesuffix("origin") for name in buffers if _is_normaliser(name)]:
        sums = [buffers.pop(owner + name).double() for name in _SUMS]
        if owner == "reward_normaliser.":
            statistics[f"{owner}levels"] = _as_levels(*sums)
        else:
            is_by_plane = not settings["stored_network"].get("by_pixel") and sums[0].dim() == 3 and sums[0].numel()
            names = (owner + name for name in _SUMS)
            statistics.update(zip(names, _by_plane(*sums) if is_by_plane else sums, strict=True))
    for name, tensors in {"statistics": statistics, "buffers": buffers}.items():
        if tensors:
            all_shapes[name] = {key: list(tensor.shape) for key, tensor in tensors.items()}
            vectors[name] = torch.cat([tensor.flatten() for tensor in tensors.values()])


def _is_normaliser(name: str) -> bool:
    return name.endswith(("normalisers.0.origin", "normalisers.1.origin", "reward_normaliser.origin"))


def _by_plane(origin: Tensor, count: Tensor, total: Tensor, squares: Tensor) -> list[Tensor]:
    shared = origin.mean((1, 2), keepdim=True)
    shift = origin - shared
    moved = total + count * shift, squares + 2 * shift * total + count * shift**2
    return [shared, count, *(part.mean((1, 2), keepdim=True) for part in moved)]


def _as_levels(_: Tensor, count: Tensor, total: Tensor, squares: Tensor) -> Tensor:
    """As if rewards of the returns' own spread had recurred, which keeps the scale."""
    levels = torch.zeros(4, _LEVELS, dtype=torch.float64)
    deviation = (squares / count - (total / count) ** 2).clamp(min=1e-8).sqrt()
    levels[:, _LEVEL_OF_ONE + math.floor(math.log2(deviation))] = torch.stack(
        [torch.full_like(count, 2), count, total, squares]
    )
    return levels
