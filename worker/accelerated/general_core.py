"""The general core's convolutions in kernels: one at a time while it learns, and whole towers while it plans."""

from torch import Tensor

from worker.accelerated.kernels.tiled import convolution, tower
from worker.nets.general_model import Convolution, Dynamics, Prediction, Readout


class FastConvolution(Convolution):
    def forward(self, planes: Tensor, is_residual: bool = False) -> Tensor:
        if not convolution.can_take(planes, planes.shape[1]):
            return super().forward(planes, is_residual)
        return convolution.convolve(self, planes, is_residual)


class FastReadout(Readout):
    def _pooled(self, states: Tensor, planes: Tensor, summary: Tensor) -> Tensor:
        if not tower.can_take(states, self._space.channels):
            return super()._pooled(states, planes, summary)
        return tower.pooled([self.first, *self.tower.layers], planes, self.tower.from_summary(summary))


class FastDynamics(Dynamics):
    def _step(self, states: Tensor, planes: Tensor | None, inputs: list[Tensor], chosen: Tensor) -> Prediction:
        if planes is None or not tower.can_take(states, self._space.channels):
            return super()._step(states, planes, inputs, chosen)
        summary, next_states = states[:, : self._space.summary], states.new_empty(len(chosen), states.shape[1])
        next_summary, next_planes = self._space.split(next_states)
        shifts = self.tower.from_summary(inputs[0]) + chosen @ self.shift
        step = tower.Step(chosen @ self.gain, self.planes_change, next_planes)
        hidden = self._hidden([*inputs, tower.pooled([self.first, *self.tower.layers], planes, shifts, step)], chosen)
        next_summary[:] = (self.summary_change(hidden).view(-1, *summary.shape) + summary).flatten(0, 1)
        return self._prediction(next_states, hidden)
