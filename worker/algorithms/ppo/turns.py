"""From rollouts of a turn-based game, in which agents mostly wait, to rollouts of each agent's own moves."""

import torch
from torch import Tensor

from worker.algorithms.ppo.experience import Segments
from worker.nets.encoder import Encoder
from worker.rollouts import Rollout


def own_moves(rollout: Rollout) -> tuple[Rollout, Tensor]:
    """A step leads from an agent's move to its next one, and holds all that the agent was paid between them.

    Waiting steps are those without a duration. Each row is padded to its old length. A last move whose outcome is still
    open is not valid, and the second result marks it, [T, N].
    """
    length, valid = len(rollout.valid), rollout.valid
    moves = torch.cat([valid & (rollout.durations > 0), torch.zeros_like(valid[:1])])
    # The observations that stay: before each move, and at each end, whose step resets the memory.
    kept = moves | torch.cat([~valid[:1], valid & (rollout.terminated | rollout.truncated)])
    slots, last = kept.cumsum(0)[:-1] - 1, kept.sum(0) - 1
    positions = torch.arange(length + 1, device=valid.device)[:, None]
    times = (~kept).byte().argsort(dim=0, stable=True).gather(0, positions.minimum(last).clamp(min=0))
    is_move = (moves.gather(0, times) & (positions <= last))[:-1]
    is_open = is_move & (positions[:-1] == last)

    def summed(column: Tensor) -> Tensor:
        return torch.zeros_like(column).scatter_add(0, slots.clamp(min=0), column * (valid & (slots >= 0))) * is_move

    rows = torch.arange(valid.shape[1], device=valid.device)
    seen, actions = rollout.observations_at(times, rows), rollout.actions[times[:-1].clamp(max=length - 1), rows]
    ends = (summed(flags.int()) > 0 for flags in (rollout.terminated, rollout.truncated))
    durations = (positions[:-1] < last).to(rollout.durations)  # The rest is padding.
    steps = actions, summed(rollout.rewards), durations, *ends, is_move & ~is_open
    return Rollout(rollout.memory, seen.image, seen.vector, *steps), is_open


class OwnMoves:
    """Takes one actor's rollouts in order. A move whose outcome is still open leads the next one."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._open: Rollout | None = None
        """One step, which is valid in the rows that have such a move."""

    @torch.no_grad()
    def __call__(self, segments: Segments) -> Segments:
        length = len(segments.rollout.valid)
        moves, is_open = own_moves(self._after_open_moves(segments.rollout))
        memories = self._memories(moves)
        times, rows = is_open.byte().argmax(0), torch.arange(is_open.shape[1], device=is_open.device)
        step = Rollout(memories[times, rows], *(column[times, rows][None] for column in moves[1:]))
        self._open = step._replace(valid=is_open.any(0)[None])
        seen, steps = moves.observations[: length + 1], (column[:length] for column in moves[3:])
        starts = memories[: length : length // len(segments.memories)]
        return Segments(Rollout(moves.memory, seen.image, seen.vector, *steps), starts.clone())

    def _after_open_moves(self, rollout: Rollout) -> Rollout:
        """A row without one starts with a step of waiting."""
        if (first := self._open) is None:
            return rollout
        is_open = first.valid
        memory = first.memory.where(is_open.T, rollout.memory)
        no_end = torch.zeros_like(is_open)
        first = first._replace(durations=is_open.float(), terminated=no_end, truncated=no_end, valid=rollout.valid[:1])
        return Rollout(memory, *map(torch.cat, zip(first[1:], rollout[1:], strict=True)))

    def _memories(self, moves: Rollout) -> Tensor:
        """Before each step, [T, N, M]."""
        if not self._encoder.is_recurrent:
            return moves.memory.expand(len(moves.valid), -1, -1)
        memories = [moves.memory]
        for time, valid in enumerate(moves.valid[:-1]):
            memories.append(self._encoder(moves.observations[time], memories[-1])[1] * valid[:, None])
        return torch.stack(memories)
