"""Convolutions on small planes in kernels, with their activations, as one node of autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from worker.accelerated.autograd import differentiable_gradients
from worker.accelerated.kernels import planes
from worker.accelerated.kernels.links import Padding
from worker.nets.bodies import CNN
from worker.nets.model import Outcome, Transition

_FEWEST_STATES = 8
_ACTIVATIONS = {nn.ELU: "elu", nn.ReLU: "relu", nn.Tanh: "tanh"}


class Stage(NamedTuple):
    layer: nn.Conv2d
    activation: str | None = None
    padding: Padding = (0, 0, 0, 0)
    """Besides the layer's own."""


class FastConvolutions(nn.Sequential):
    """A CNN's."""

    def forward(self, input: Tensor) -> Tensor:
        return _through(_stages_of(self), input, super().forward)


class FastConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return _through([Stage(self)], input, super().forward)


def install_convolutions(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is CNN and type(module.convolutions) is nn.Sequential:
            module.convolutions.__class__ = FastConvolutions
        elif isinstance(module, Transition | Outcome):
            for layer in filter(is_plain_convolution, module.modules()):
                layer.__class__ = FastConv2d


def _stages_of(layers: nn.Sequential) -> list[Stage]:
    """None at all, unless they are plain convolutions without hooks, each with its padding and its activation."""
    stages: list[Stage] = []
    padding: Any = (0, 0, 0, 0)
    for layer in layers:
        if layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks:
            return []
        if type(layer) is nn.ZeroPad2d and not any(padding):
            padding = layer.padding
        elif is_plain_convolution(layer):
            stages.append(Stage(layer, None, padding))
            padding = (0, 0, 0, 0)
        elif type(layer) in _ACTIVATIONS and stages and not stages[-1].activation and getattr(layer, "alpha", 1) == 1:
            stages[-1] = stages[-1]._replace(activation=_ACTIVATIONS[type(layer)])
        else:
            return []
    return [] if any(padding) else stages


def is_plain_convolution(layer: Any, kind: type[nn.Module] = nn.Conv2d) -> TypeGuard[nn.Conv2d]:
    if (
        not isinstance(layer, nn.Conv2d)
        or type(layer) is not kind
        or layer.bias is None
        or isinstance(layer.padding, str)
    ):
        return False
    return (layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), 1, "zeros")


def _through(stages: Sequence[Stage], states: Tensor, plain: Callable[[Tensor], Tensor]) -> Tensor:
    """The kernels have one thread."""
    if not (stages and planes.can_take(states, _FEWEST_STATES) and torch.get_num_threads() == 1):
        return plain(states)
    weights = (weight for stage in stages for weight in (stage.layer.weight, stage.layer.bias))
    return _Stack.apply(stages, plain, states, *weights)


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stages: Sequence[Stage], plain: Any, states: Tensor, *weights: Tensor) -> Tensor:
        blocks = [planes.into_blocks(states)]
        for layer, activation, padding in stages:
            blocks.append(planes.convolve([layer], blocks[-1], activation, padding))
        ctx.stages, ctx.plain = stages, plain
        ctx.save_for_backward(states, *weights, *blocks)
        return planes.out_of_blocks(blocks[-1], len(states)).detach()  # Not a view, which nobody could change in place.

    @staticmethod
    def backward(ctx: Any, of_results: Tensor) -> tuple[Tensor | None, ...]:
        count = 1 + 2 * len(ctx.stages)
        inputs, blocks = ctx.saved_tensors[:count], ctx.saved_tensors[count:]
        if torch.is_grad_enabled():  # The gradient is itself to be differentiated.
            return None, None, *differentiable_gradients([ctx.plain(inputs[0])], inputs, [of_results])
        gradient, wants_states, of_weights = planes.into_blocks(of_results), ctx.needs_input_grad[2], list[Tensor]()
        for index, (layer, activation, padding) in reversed(list(enumerate(ctx.stages))):
            of_bias = planes.before_activation(blocks[index + 1], gradient, activation)
            of_weights[:0] = planes.weight_gradient(layer, blocks[index], gradient, padding), of_bias
            if index or wants_states:
                gradient = planes.input_gradient(layer, blocks[index], gradient, padding)
        return None, None, planes.out_of_blocks(gradient, len(of_results)) if wants_states else None, *of_weights
