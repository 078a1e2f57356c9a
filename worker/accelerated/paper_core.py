"""The paper's transition and outcome modules in kernels, for acting and planning with every option at once."""

from torch import Tensor

from worker.accelerated.kernels import planes
from worker.nets.model import Outcome, Transition


class FastTransition(Transition):
    def forward(self, states: Tensor, options: Tensor | None = None) -> Tensor:
        if options is not None or not planes.can_take(states):
            return super().forward(states, options)
        blocks = planes.into_blocks(states)
        hidden = planes.convolve([self.hidden], planes.convolve(list(self.per_option), blocks, "elu"), "elu")
        next_states = planes.gated(blocks, planes.convolve([self.change], hidden), planes.dense(self.gate, hidden))
        return planes.out_of_blocks(next_states, len(self.per_option), len(states)).movedim(-1, 1)


class FastOutcome(Outcome):
    def forward(self, states: Tensor, options: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if options is not None or not planes.can_take(states):
            return super().forward(states, options)
        first = planes.convolve(list(self.per_option), planes.into_blocks(states), "elu")
        hidden = planes.convolve([self.hidden], first, "elu").flatten(1, 3)
        heads = (
            planes.dense(head.output, planes.dense(head.hidden, hidden, "elu")) for head in (self.reward, self.duration)
        )
        reward, duration = (planes.out_of_blocks(each, len(self.per_option), len(states))[:, 0] for each in heads)
        return reward, duration.relu() + 1
