"""A user's algorithm with options."""

from dataclasses import dataclass

from torch import nn

from worker.algorithms.base import Learner, Policy, Update, options_of
from worker.algorithms.parts.replay_options import ReplayOptions


class Wide(Policy):
    def __init__(self, task, settings):
        super().__init__(task, settings)
        width = options_of(settings).width
        self.head = nn.Sequential(nn.Linear(self.encoder.shape[0], width), nn.Linear(width, task.action_size))

    def greedy(self, states):
        return self.head(states).argmax(1)


class Tuned(Learner):
    make_policy = Wide

    @dataclass
    class Options:
        width: int = 3
        scale: float = 1.0
        name: str = "a"
        clips: bool = False
        sizes: tuple[int, ...] = (1, 2)

    def update(self, progress):
        steps = int(self.actor.rollout(2, lambda states, _: self.policy.greedy(states)).valid.sum())
        loss = sum(weights.square().sum() for weights in self.policy.parameters())
        return Update(loss, steps, {"option/scale": self.options.scale})


class Plain(Learner):
    make_policy, update = Wide, Tuned.update


class Borrowing(Plain):
    @dataclass
    class Options(ReplayOptions):
        width: int = 3


class Doubling(Tuned):
    @dataclass
    class Options(Tuned.Options):
        def __post_init__(self):
            self.scale = 2 / (1 / self.scale)


class Exploring(Tuned):
    @dataclass
    class Options(Tuned.Options):
        eps: float = 0.1
