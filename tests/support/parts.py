"""Building learners in the test's own process."""

import copy
import io

import numpy as np
import torch
from gymnasium import spaces
from harness import USER_CODE

from launch.runs.configure import new_settings
from launch.runs.trust import remember
from ps import wire
from ps.messages import Progress, Snapshot
from worker.accelerated.choice import accelerated
from worker.actor import Actor
from worker.algorithms.base import algorithm_class, build_policy, update_rules_of
from worker.algorithms.rounds import WorkerPool
from worker.common.imports import import_module
from worker.common.stopwatch import Stopwatch
from worker.envs.batch import EnvBatch, task_of
from worker.rollouts import Observation, Rollout
from worker.run.checkpoints import Checkpoint
from worker.training.devices import seed_globals
from worker.training.optimiser import Optimiser
from worker.training.vectors import flatten, shapes_of

tasks = import_module("tasks", str(USER_CODE))
CPU = torch.device("cpu")
MIXED = spaces.Dict(
    camera=spaces.Box(0, 255, (12, 11, 3), np.uint8),
    rest=spaces.Tuple((spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2, 2), float))),
)
PLAIN = {"normalize": False, "normalize_rewards": False, "separate_critic": False, "ld": 1.0, "entropy_coef": 0.01}
PLAIN |= {"core": "paper", "action_gap": 0.0, "centre_advantages": False, "overlap": True}
"""Without what the defaults add outside Collect, for losses that are worked out by hand."""


def make_learner(device=CPU, **flags):
    settings = new_settings({"num_workers": 1, "buf": 0} | flags)
    policy = accelerated(build_policy(task_of(settings), settings).to(device))

    def make_actor(purpose):
        envs = EnvBatch(settings, settings.num_envs, len(purpose))
        return Actor(envs, policy.encoder, device, Stopwatch("test"), lambda: None)

    return accelerated(algorithm_class(settings)(policy, copy.deepcopy(policy), make_actor))


def sent(message):
    """As another process receives it."""
    return wire.decode([bytes(frame) for frame in wire.encode(message)])


def recorded_rollouts(learner):
    """A list that gains each rollout that the learner gathers."""
    rollouts, gather = [], learner.actor.rollout_by

    def record(*arguments, **keywords):
        rollouts.append(gather(*arguments, **keywords))
        return rollouts[-1]

    learner.actor.rollout_by = record
    return rollouts


def rollout_of(observations, actions, rewards, durations, ends):
    """Two equal environments. In `ends`, T terminates, C truncates, R resets and . goes on."""

    def twice(values, dtype=torch.float32):
        return torch.tensor(values, dtype=dtype)[:, None].repeat(1, 2)

    def where(letter):
        return twice([end == letter for end in ends], torch.bool)

    images, vectors = torch.zeros(len(observations), 2, 0, 0, 0), twice(observations)[..., None]
    columns = twice(actions, torch.long), twice(rewards), twice(durations), where("T"), where("C"), ~where("R")
    return Rollout(torch.zeros(2, 0), images, vectors, *columns)


class Function(torch.nn.Module):
    """Stands in for a network, so that losses can be worked out by hand."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


class Context:
    """What a worker lends to a job."""

    def __init__(self, pool, seed):
        self.envs, self.device = EnvBatch(pool.settings, pool.settings.num_envs, seed), pool.device
        self._pool = pool

    def beat(self):
        pass

    def count(self, steps):
        self._pool.steps += steps

    def infer(self, *inputs):
        return self._pool.worker.policy.infer_from_host(*inputs)


class OneProcess(WorkerPool):
    """A chief, its servers and workers in one. Jobs are done in reverse, and each worker's weights are its own."""

    def __init__(self, device=CPU, **flags):
        """The `device` is that of the workers."""
        self.device = device
        self.settings = settings = new_settings({"num_workers": 1, "shared": False} | flags)
        self.contexts = {f"w-{index}": Context(self, 1000 * index) for index in range(settings.num_workers)}
        self.envs = self.contexts["w-0"].envs
        policy = build_policy(self.envs.task, settings)
        if settings.normalize:
            policy.encoder.normalisers.absorb(Observation.from_arrays(self.envs.observation, CPU)[:1])
        self.chief, self.workers = algorithm_class(settings)(policy, flatten(policy)), {}
        for name in self.contexts:
            self.restart(name)
        self._stored = {name: vector.clone() for name, vector in self.chief.vectors.items()}
        self.optimiser = Optimiser(settings, update_rules_of(policy), self.chief.vectors)
        self.jobs, self.notices, self.steps, self.metrics, self.gradient = [], [], 0, {}, None

    @property
    def worker(self):
        return self.workers["w-0"]

    @property
    def progress(self):
        return Progress(self.steps)

    def restart(self, name):
        policy = accelerated(copy.deepcopy(self.chief.policy).to(self.device))
        self.workers[name] = accelerated(type(self.chief)(policy, flatten(policy)))

    def play(self, rounds=1):
        for _ in range(rounds):
            self._stored = {name: vector.clone() for name, vector in self.chief.vectors.items()}
            self.chief.round(self)
        return self.chief.vectors["weights"].clone()

    def reload(self):
        """Through a file's bytes, as a resume does."""
        file = io.BytesIO()
        torch.save(self.chief.save(), file)
        self.chief = type(self.chief)(self.chief.policy, self.chief.vectors)
        self.chief.load(torch.load(io.BytesIO(file.getvalue()), weights_only=True))

    def as_finished(self, jobs):
        for position, job in reversed(list(enumerate(jobs))):
            yield position, self._do("w-0", job)

    def present(self):
        return list(self.workers)

    def assign(self, jobs):
        return {name: result for name, job in jobs.items() if (result := self._do(name, job)) is not None}

    def apply_gradient(self, gradient, changes, steps, metrics):
        self.gradient = gradient.clone()
        self._apply(self.optimiser.push(gradient, changes, steps, metrics, self.progress))

    def add(self, changes, steps, metrics):
        self._apply(self.optimiser.addition(changes, steps, metrics))

    def notify(self, text):
        self.notices.append(text)

    def _do(self, name, job):
        for key, vector in self._stored.items() if job.pulls else ():
            self.workers[name].vectors[key].copy_(vector)
        seed_globals(job.seed)
        self.jobs.append(job)
        return sent(self.workers[name].work(sent(job), self.contexts[name]))

    def _apply(self, push):
        for name, change in (push.gradients or {}).items():
            self._stored[name] += change
        for name, vector in self._stored.items():
            self.chief.vectors[name].copy_(vector)
        self.steps += push.steps
        self.metrics |= {name: total / count for name, (total, count) in push.metrics.items()}


def stored(policy, file, spread=0.0):
    """As a checkpoint that this user has launched. With a `spread`, its weights are drawn anew."""
    remember(policy.settings)
    vectors = flatten(policy)
    if spread:
        vectors["weights"].normal_(std=spread)
    Checkpoint(policy.settings, shapes_of(policy), Snapshot(vectors, Progress())).save(file)
    return file
