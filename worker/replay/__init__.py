"""Replay buffers: of single transitions, uniform or prioritised, and of whole segments."""

from worker.replay.buffer import ReplayBuffer
from worker.replay.priorities import PrioritisedBuffer
from worker.replay.segments import SegmentBuffer
from worker.replay.transitions import TransitionBuffer, Transitions

__all__ = ["PrioritisedBuffer", "ReplayBuffer", "SegmentBuffer", "TransitionBuffer", "Transitions"]
