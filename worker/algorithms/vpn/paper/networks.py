"""The paper's network, and what any network needs in order to plan and learn as the paper does."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from worker.algorithms.parts.action_values import huber
from worker.algorithms.vpn.paper.beam import plan_in_beam
from worker.algorithms.vpn.paper.config import PaperVPNOptions
from worker.algorithms.vpn.paper.planning import Expansion, plan
from worker.algorithms.vpn.passes import FLOATS_PER_PASS
from worker.algorithms.vpn.planner import NEGLIGIBLE_DISCOUNT, Planner, WeighedAction
from worker.envs.task import Task
from worker.nets.distributions import EXCLUDED
from worker.nets.layers import Head
from worker.nets.model import Outcome, Transition
from worker.rollouts import Steps
from worker.settings import Settings


class PlanningNetwork(Planner):
    options: PaperVPNOptions
    value: nn.Module
    floats_per_pass = FLOATS_PER_PASS

    def action_values(self, states: Tensor, legal: Tensor | None = None) -> Tensor:
        return self._planned(self.embed(states), self.branch, legal)

    def weighed_actions(self, state: Tensor, legal: Tensor | None) -> list[WeighedAction]:
        return self._weighed(self.embed(state), self.branch, legal)

    def _weighed(self, state: Tensor, branch: Sequence[int], legal: Tensor | None = None) -> list[WeighedAction]:
        """Only the best option's line is followed further."""
        planned, step = self._planned(state, branch, legal)[0], self.expand(state)
        weighed: list[WeighedAction] = []
        for option in (each for each in planned.argsort(descending=True).tolist() if planned[each] > EXCLUDED / 2):
            reward, discount, value = (float(part[0, option]) for part in step[:3])
            is_followed = not weighed and len(branch) > 1 and discount >= NEGLIGIBLE_DISCOUNT
            deeper = self._weighed(step.states[:, option], branch[1:]) if is_followed else []
            weighed.append(WeighedAction(option, float(planned[option]), reward, discount, value, deeper))
        return weighed

    def _planned(self, states: Tensor, branch: Sequence[int], legal: Tensor | None = None) -> Tensor:
        search = partial(plan_in_beam, width=self.beam) if self.beam and len(branch) > 1 else plan
        return search(self.expand, states, branch, self.task.action_size, legal, self.floats_per_pass)

    def embed(self, encoded: Tensor) -> Tensor:
        """The states that the model works on."""
        return encoded

    @abstractmethod
    def expand(self, states: Tensor) -> Expansion: ...

    @abstractmethod
    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        """The predicted states after `steps`, and the summed losses of all else that was predicted of them."""

    @abstractmethod
    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor: ...


class PaperNetwork(PlanningNetwork):
    """States are whatever best predicts rewards and values."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.transition = Transition(self.encoder.shape, task.action_size)
        self.outcome = Outcome(self.encoder.shape, task.action_size, settings.dim)
        self.value = Head(self.encoder.shape, settings.dim)

    def expand(self, states: Tensor) -> Expansion:
        rewards, durations = self.outcome(states)
        next_states = self.transition(states)
        return by_state(len(states), rewards, self.settings.gamma**durations, self.value(next_states), next_states)

    def predict(self, states: Tensor, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        rewards, durations = self.outcome(states, steps.actions)
        losses = {"reward": self.error(rewards, steps.rewards), "duration": huber(durations, steps.durations)}
        return self.transition(states, steps.actions), losses

    def value_loss(self, next_states: Tensor, steps: Steps, next_returns: Tensor) -> Tensor:
        """A terminal state is trained towards 0, as the planner has no other sign of the end."""
        return self.error(self.value(next_states), next_returns)


def by_state(count: int, *parts: Tensor) -> Expansion:
    """From rows that lie option by option."""
    return Expansion(*(part.unflatten(0, (-1, count)).transpose(0, 1) for part in parts))
