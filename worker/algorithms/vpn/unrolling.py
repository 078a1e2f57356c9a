"""Running VPN's model along the actions that were really taken."""

from typing import NamedTuple

import torch
from torch import Tensor

from worker.algorithms.vpn.networks import GeneralNetwork
from worker.nets.general_model import Prediction
from worker.rollouts import Rollout


class Unrolled(NamedTuple):
    """Each has a row for each predicted step."""

    time: Tensor
    env: Tensor
    depth: Tensor
    """1 for a step from an observed state."""
    before: Tensor
    """The states that the steps were predicted from."""
    prediction: Prediction


def unroll(network: GeneralNetwork, rollout: Rollout, states: Tensor, roots: Tensor, depth: int) -> Unrolled:
    """From the observed `states` [T + 1, N, …] that `roots` marks, up to `depth` steps or to their episode's end."""
    starts, levels = rollout.starts, []
    time, env = (roots & starts).nonzero(as_tuple=True)
    states = states[time, env]
    for level in range(1, depth + 1):
        prediction = network.predict(states, rollout.actions[time, env][None])
        levels.append((time, env, torch.full_like(time, level), states, *prediction))
        continues = starts[time + 1, env]  # An episode's end is followed by a step that is not valid.
        states, time, env = prediction.states[continues], time[continues] + 1, env[continues]
        if not len(time):
            break
    time, env, depths, before, *predicted = map(torch.cat, zip(*levels, strict=True))
    return Unrolled(time, env, depths, before, Prediction(*predicted))


@torch.no_grad()
def prediction_errors(network: GeneralNetwork, rollout: Rollout, depth: int) -> dict[str, Tensor]:
    """Curves of how far the model is off, at each depth from the rollout's first observations.

    A reward or an end is compared with the real one. A state and its value are compared with those of the real
    observation. Each error is a root mean square.
    """
    shape, observed = rollout.starts.shape, network.observed(rollout)
    states, values = observed.states.unflatten(0, shape), observed.values.view(shape)
    firsts = torch.arange(len(states), device=states.device)[:, None] == 0
    time, env, depths, _, predicted = unroll(network, rollout, states, firsts, depth)
    goes_on = ~rollout.terminated[time, env]
    errors = {
        "reward": predicted.reward - rollout.rewards[time, env],
        "end": predicted.continue_logit.sigmoid() - goes_on.float(),
        "value": (network.nodes(predicted.states).values - values[time + 1, env]) * goes_on,
    }
    curves: dict[str, Tensor] = {}
    for level in depths.unique().tolist():
        own = depths == level
        curves |= {
            f"model/{name}_error/depth_{level}": each[own].square().mean().sqrt() for name, each in errors.items()
        }
        if (own := own & goes_on).any():
            distance = network.consistency.error(predicted.states[own], states[time[own] + 1, env[own]])
            curves[f"model/state_error/depth_{level}"] = (distance / own.sum()).sqrt()
    return curves
