"""The settings that say where a run's processes go. None of them changes what is learned."""

import re
from dataclasses import dataclass
from typing import Any

from worker.errors import InputError
from worker.flags import Group
from worker.parsers import boolean, choice, count, listed


def _session_name(value: Any) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", str(value), re.ASCII):
        raise InputError(f"expected up to 64 letters, digits, _ and -, but got {value!r}")
    return str(value)


_where = Group("Placement")


# fmt: off
@dataclass(frozen=True)
class Placement:
    mode: str = _where("tmux", choice("tmux", "nohup", "child"), "tmux, nohup or child.", short="-m", metavar="MODE")
    session: str = _where(
        "e", _session_name, "Name of the tmux session. If the default is taken, the next free of e-2, e-3, …",
        metavar="NAME")
    gpu: tuple[int, ...] = _where(
        (), listed(count(0, 1023)), "GPU ids. Worker i gets the id at position i mod their number.", short="-gpu")
    tensorboard: bool = _where(True, boolean, "Serve TensorBoard on loopback.")
    tb_port: int = _where(12345, count(0, 65535), "TensorBoard's port. If it is taken, or 0, a free one is used.")
    # fmt: on
