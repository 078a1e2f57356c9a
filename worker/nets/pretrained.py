"""--init-encoder: weights that were trained elsewhere, as a plain state_dict."""

import os
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from worker.common.errors import InputError
from worker.common.files import user_path
from worker.nets.encoder import Encoder

_MOST_LISTED = 12


def load_encoders(policy: nn.Module, file: str) -> str | None:
    """Into the body of each encoder, a separate critic's too. Returns a warning if the file has more than that."""
    weights = _read(file)
    bodies = [each.body for each in policy.modules() if isinstance(each, Encoder) and each.body.state_dict()]
    if not bodies:
        raise InputError("this network has no encoder with weights")
    for body in bodies:
        names = _matched(body.state_dict(), weights, file)
        body.load_state_dict({own: weights[theirs] for own, theirs in names.items()})
    unused = {name: tensor for name, tensor in weights.items() if name not in names.values()}
    return f"the encoder has no place for {_listed(unused)}." if unused else None


def _read(file: str) -> Mapping[str, Tensor]:
    advice = "Save it with torch.save(encoder.state_dict(), FILE). A checkpoint of launch goes to --init-from."
    try:
        weights = torch.load(user_path(file), "cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except Exception:  # Unpickling may raise anything.
        weights = None
    if not isinstance(weights, Mapping) or {(type(k), torch.is_tensor(v)) for k, v in weights.items()} != {(str, True)}:
        raise InputError(f"{file} is no plain state_dict, which maps names to tensors. {advice}")
    # A mask may hold -inf.
    if broken := [name for name, tensor in weights.items() if not (tensor.isfinite() | (tensor == -torch.inf)).all()]:
        raise InputError(f"{broken[0]} in {file} is not finite")
    return weights


def _matched(own: Mapping[str, Tensor], weights: Mapping[str, Tensor], file: str) -> dict[str, str]:
    """The file's name for each of the body's. Either side may have a prefix of its own, such as `module.`."""

    def fits(names: dict[str, str]) -> bool:
        return all(theirs in weights and weights[theirs].shape == own[name].shape for name, theirs in names.items())

    if fits(same := {name: name for name in own}):
        return same
    start = os.path.commonprefix(list(own)).rfind(".") + 1  # noqa: RUF071
    first = next(iter(own))[start:]
    prefixes = [name.removesuffix(first) for name in weights if f".{name}".endswith(f".{first}")]
    found = [names for prefix in prefixes if fits(names := {name: prefix + name[start:] for name in own})]
    if len(found) > 1:
        firsts = " and ".join(next(iter(names.values())) for names in found[:2])
        raise InputError(f"{file} holds several such encoders, as {firsts} show. Save only one.")
    if not found:
        raise InputError(f"{file} does not fit the encoder.\nIt has {_listed(weights)}.\nNeeded are {_listed(own)}.")
    return found[0]


def _listed(weights: Mapping[str, Tensor]) -> str:
    entries = [f"{name} {list(tensor.shape)}" for name, tensor in weights.items()]
    more = len(entries) - _MOST_LISTED
    return ", ".join(entries[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
