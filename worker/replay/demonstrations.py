"""Replaying --demos beside a run's own steps."""

import logging
from collections.abc import Callable

import torch

from worker.actor import Actor
from worker.datasets.reading import Demonstrations
from worker.replay.episodes import rollout_of
from worker.replay.hindsight import Relabeller
from worker.replay.transitions import TransitionBuffer, Transitions

log = logging.getLogger(__name__)


class DemonstrationReplay:
    """They have a buffer of their own, so that the run's steps never push them out."""

    def __init__(self, actor: Actor, buffer_for: Callable[[int], TransitionBuffer], relabeller: Relabeller) -> None:
        """`buffer_for` gives a buffer with room for that many steps."""
        episodes = Demonstrations(actor.envs.settings, actor.envs.task)
        self.steps, self.buffer = episodes.steps, buffer_for(episodes.steps)
        for episode in episodes:
            actor.beat()
            self.buffer.add_episode(rollout_of(episode, actor.envs))
            for rows, _ in relabeller.relabelled(episode):
                self.buffer.add_rows(rows)
        if relabeller.problem:
            log.warning("The goals of --demos are not relabelled: %s.", relabeller.problem)

    def sample_beside(self, buffer: TransitionBuffer, count: int, share: float, device: torch.device) -> Transitions:
        """That `share` comes from the demonstrations, or more while the run's own `buffer` cannot fill the rest."""
        own = min(round(count * (1 - share)), len(buffer))
        if own == count:
            return buffer.sample(count, device)
        shown = self.buffer.sample(count - own, device)
        return buffer.sample(own, device).with_demonstrations(shown) if own else shown._replace(demonstrated=count)
