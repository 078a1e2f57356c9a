"""Setting attributes on a batch's environments, in whichever of their wrappers has them."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv

from worker.common.errors import suggestion
from worker.envs.vector.processes import InProcesses

_INNER = ("env", "aec_env", "par_env")
"""Where the wrappers of Gymnasium and PettingZoo keep what they wrap."""
_MISSING = object()


def set_attributes(envs: VectorEnv, values: Mapping[str, Any]) -> dict[str, str]:
    """Returns a sentence about each name that no environment has."""
    if isinstance(envs, InProcesses):
        outcomes = envs.call("set_own_attributes", values)
    else:
        outcomes = [_set_on(env, values) for env in getattr(envs.unwrapped, "envs", ())]
        outcomes += [] if isinstance(envs, SyncVectorEnv) else [_set_on(envs, values)]
    return {name: text for name, text in outcomes[0].items() if all(name in missing for missing in outcomes)}


class Settable(gym.Wrapper):
    """Around an environment in a process of its own, which only a call can reach."""

    def set_own_attributes(self, values: Mapping[str, Any]) -> dict[str, str]:
        return _set_on(self.env, values)


def _set_on(env: Any, values: Mapping[str, Any]) -> dict[str, str]:
    """From the inside out, so that a wrapper's setter has the last word on what it wraps."""
    layers, missing = _layers(env), {}
    for name, value in values.items():
        owners = [layer for layer in reversed(layers) if _owns(layer, name)]
        for owner in owners:
            setattr(owner, name, copy.deepcopy(value))
        if not owners:
            known = (each for layer in layers for each in dir(layer) if _owns(layer, each))
            missing[name] = (
                f"neither {type(layers[-1]).__name__} nor a wrapper of it has an attribute {name!r} that can be set."
                + suggestion(name, known)
            )
    return missing


def _layers(env: Any) -> list[Any]:
    """Outermost first."""
    layers = [env]
    for layer in layers:  # It grows meanwhile.
        wrapped = [inner for name in _INNER if hasattr(inner := getattr(layer, "__dict__", {}).get(name), "step")]
        for inner in wrapped or [getattr(layer, "unwrapped", layer)]:
            if not any(inner is each for each in layers):
                layers.append(inner)
    return layers


def _owns(layer: Any, name: str) -> bool:
    """`hasattr` will not do: a wrapper may pass on reads and not writes, so that a new value only hides the old."""
    found = inspect.getattr_static(layer, name, _MISSING)
    if found is _MISSING:
        return "__getattr__" in dir(layer) and inspect.isfunction(type(layer).__setattr__) and hasattr(layer, name)
    if isinstance(found, property):
        return found.fset is not None
    return name in getattr(layer, "__dict__", ()) or not inspect.isfunction(found)
