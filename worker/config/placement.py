"""The settings that say where a run's processes go. None of them changes what is learned."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from worker.common.errors import InputError
from worker.config.flags import Group
from worker.config.host_list import MOST_HOSTS, host_list
from worker.config.parsers import boolean, choice, count, listed, number, repeated, text

gpu_number = count(0, 1023)


def _mode_name(value: Any) -> str:
    """The launcher knows which there are."""
    return text(value).strip().lower()


def _session_name(value: Any) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", str(value), re.ASCII):
        raise InputError(f"expected up to 64 letters, digits, _ and -, but got {value!r}")
    return str(value)


def _interface_name(value: Any) -> str:
    if not re.fullmatch(r"[^\s/]{1,15}", str(value)):
        raise InputError(f"expected the name of a network interface, such as eth0, but got {value!r}")
    return str(value)


def _sbatch_options(value: Any) -> str:
    try:
        words = shlex.split(text(value))
    except ValueError as error:
        raise InputError(f"cannot read {value!r}: {error}") from None
    if not (words[0].startswith("-") and all(word.isprintable() for word in words)):
        raise InputError(f"expected options of sbatch, such as --time=4:00:00, but got {value!r}")
    return value


_where = Group("Placement")
_cluster = Group("Many machines")


# fmt: off
@dataclass(frozen=True)
class Placement:
    mode: str = _where(
        "tmux", _mode_name, "tmux, nohup, child or slurm.", short="-m", metavar="MODE")
    session: str = _where(
        "e", _session_name, "Name of the tmux session. If the default is taken, the next free of e-2, e-3, …",
        metavar="NAME")
    transport: str = _where(
        "auto", choice("auto", "rpc", "zmq"),
        "rpc (torch's) or zmq. auto is rpc on one machine, if it can be kept from other users, and otherwise zmq.",
        metavar="NAME")
    gpu: tuple[int, ...] = _where(
        (), listed(gpu_number),
        "GPUs, counted among those of CUDA_VISIBLE_DEVICES. Worker i gets the one at position i mod their number.",
        short="-gpu")
    tensorboard: bool = _where(True, boolean, "Serve TensorBoard on loopback, at an address with a secret.")
    tb_port: int = _where(12345, count(0, 65535), "TensorBoard's port. If it is taken, or 0, a free one is used.")

    hosts: tuple[str, ...] = _cluster(
        (), host_list, "Spread servers and workers over these hosts by ssh: a,b:4 or a host file. 4 is b's slots.",
        metavar="A,B")
    nodes: int | None = _cluster(
        None, count(1, MOST_HOSTS), "Nodes for -m slurm. By default 1, or all of the allocation that you are in.",
        metavar="N")
    sbatch: tuple[str, ...] = _cluster(
        (), repeated(_sbatch_options), "Options for sbatch, such as --sbatch=--time=4:00:00. May be repeated.",
        metavar="OPTIONS", repeated=True)
    auto_requeue: bool = _cluster(False, boolean, "At Slurm's time limit, put the job back in the queue.")
    interface: str | None = _cluster(
        None, _interface_name,
        "The servers' network interface. By default the one that leads to the other hosts, or else loopback.",
        metavar="NAME")
    insecure_rpc: bool = _cluster(
        False, boolean, "Use torch's RPC across hosts. Anyone on their network can then run code as you.")
    host_timeout: float = _cluster(
        20.0, number(2, 3600), "A host that is silent for this long is lost.", metavar="SECONDS")
    # fmt: on
