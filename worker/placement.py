"""The settings that say where a run's processes go. None of them changes what is learned."""

import re
import shlex
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from worker.common.conversion import Text, between, convert
from worker.common.errors import InputError
from worker.common.flags import Group
from worker.common.host_list import MOST_HOSTS, host_list

GpuNumber = Annotated[int, between(0, 1023)]


def _mode_name(value: Any) -> str:
    """The launcher knows which there are."""
    return convert(Text, value).strip().lower()


def _session_name(value: Any) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", str(value), re.ASCII):
        raise InputError(f"expected up to 64 letters, digits, _ and -, but got {value!r}")
    return str(value)


def _interface_name(value: Any) -> str:
    if not re.fullmatch(r"[^\s/]{1,15}", str(value)):
        raise InputError(f"expected the name of a network interface, such as eth0, but got {value!r}")
    return str(value)


def _sbatch_options(value: Any) -> list[str]:
    texts = list(value) if isinstance(value, list | tuple) else [value]
    for text in texts:
        try:
            words = shlex.split(convert(Text, text))
        except ValueError as error:
            raise InputError(f"cannot read {text!r}: {error}") from None
        if not (words[0].startswith("-") and all(word.isprintable() for word in words)):
            raise InputError(f"expected options of sbatch, such as --time=4:00:00, but got {text!r}")
    return texts


_where = Group("Placement")
_cluster = Group("Many machines")


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Placement:
    mode: str = _where("tmux", "tmux, nohup, child or slurm.", short="-m", metavar="MODE", read=_mode_name)
    session: str = _where(
        "e", "Name of the tmux session. If the default is taken, the next free of e-2, e-3, …",
        metavar="NAME", read=_session_name)
    transport: Literal["auto", "rpc", "zmq"] = _where(
        "auto",
        "rpc (torch's) or zmq. auto is rpc on one machine, if it can be kept from other users, and otherwise zmq.",
        metavar="NAME")
    gpu: tuple[GpuNumber, ...] = _where(
        (), "GPUs, counted among those of CUDA_VISIBLE_DEVICES. Worker i gets the one at position i mod their number.",
        short="-gpu")
    tensorboard: bool = _where(True, "Serve TensorBoard on loopback, at an address with a secret.")
    tb_port: Annotated[int, between(0, 65535)] = _where(
        12345, "TensorBoard's port. If it is taken, or 0, a free one is used.")

    hosts: tuple[str, ...] = _cluster(
        (), "Spread servers and workers over these hosts by ssh: a,b:4 or a host file. 4 is b's slots.",
        metavar="A,B", read=host_list)
    nodes: Annotated[int, between(1, MOST_HOSTS)] | None = _cluster(
        None, "Nodes for -m slurm. By default 1, or all of the allocation that you are in.")
    sbatch: tuple[str, ...] = _cluster(
        (), "Options for sbatch, such as --sbatch=--time=4:00:00. May be repeated.",
        metavar="OPTIONS", repeated=True, read=_sbatch_options)
    auto_requeue: bool = _cluster(False, "At Slurm's time limit, put the job back in the queue.")
    interface: str | None = _cluster(
        None, "The servers' network interface. By default the one that leads to the other hosts, or else loopback.",
        metavar="NAME", read=_interface_name)
    insecure_rpc: bool = _cluster(
        False, "Use torch's RPC across hosts. Anyone on their network can then run code as you.")
    host_timeout: Annotated[float, between(2, 3600)] = _cluster(
        20.0, "A host that is silent for this long is lost.", metavar="SECONDS")
    # fmt: on
