"""An `ActorLearner` in the test's own process."""

from parts import CPU, sent

from launch.runs.configure import new_settings
from ps.messages import Progress
from worker.accelerated.choice import accelerated
from worker.actor import Actor
from worker.algorithms.base import algorithm_class, build_policy, update_rules_of
from worker.common.stopwatch import Stopwatch
from worker.envs.batch import EnvBatch
from worker.rollouts import Observation
from worker.training.optimiser import Optimiser, flat_gradient
from worker.training.vectors import flatten


class ActorAndLearner:
    """They share one policy."""

    def __init__(self, device=CPU, **flags):
        settings = new_settings({"num_workers": 1, "shared": False} | flags)
        envs = EnvBatch(settings, settings.num_envs, 0)
        self.policy = accelerated(build_policy(envs.task, settings).to(device))
        if settings.normalize:
            self.policy.encoder.normalisers.absorb(Observation.from_arrays(envs.observation, device)[:1])
        self.steps = 0
        self.vectors = flatten(self.policy)
        self.learner = algorithm_class(settings)(self.policy)
        self.actor = Actor(envs, self.policy.encoder, device, Stopwatch("test"), lambda: None)
        self._optimiser = Optimiser(settings, update_rules_of(self.policy), self.vectors)

    def descend(self, update):
        update.loss.backward()
        push = self._optimiser.push(flat_gradient(self.policy), {}, update.steps, {}, Progress(self.steps))
        self.steps += update.steps
        if push.gradients:
            self.vectors["weights"] += push.gradients["weights"]

    def train(self, updates):
        for _ in range(updates):
            self.descend(self.learner.learn([sent(self.learner.act(self.actor))]))
