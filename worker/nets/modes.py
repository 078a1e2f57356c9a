"""Layers such as BatchNorm and dropout, which behave one way while they learn and another while they act."""

from torch import nn

_USUAL_MOMENTUM = 0.1


class ModeSwitch:
    """Leaves alone the parts that the module's author has put into evaluation mode, such as a frozen backbone."""

    def __init__(self, module: nn.Module) -> None:
        self._parts = [part for part in module.modules() if part.training]
        self.set(False)

    def set(self, is_learning: bool) -> None:
        if self._parts and self._parts[0].training != is_learning:
            for part in self._parts:
                part.training = is_learning


def share_running_averages(network: nn.Module, workers: int) -> None:
    """Asynchronous workers all move the same averages. At their full rate, many would overshoot."""
    for layer in network.modules():
        if isinstance(layer, nn.modules.batchnorm._NormBase):
            layer.momentum = (_USUAL_MOMENTUM if layer.momentum is None else layer.momentum) / workers
