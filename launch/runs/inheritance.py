"""What a new run takes from the run that --init-from names."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from worker.algorithms.catalogue import ALGORITHMS
from worker.common.errors import InputError
from worker.config.flags import FLAGS, parse_value
from worker.settings import NETWORK, Settings

TASK = ("env_id", "config", "env_arg", "wrapper", "max_episode_length", "policies")


def source_of(given: dict[str, Any]) -> Settings | None:
    if not (path := parse_value("init_from", given.get("init_from"))):
        return None
    from worker.run.checkpoints import load_best  # Imports torch, which takes seconds.

    try:
        return load_best(path)[0].settings
    except InputError:  # A real launch refuses it later. For a dry run, the file may be yet to come.
        return None


def inherited_task(source: Settings | None, given: dict[str, Any]) -> dict[str, Any]:
    """Nothing, if the new run names an environment of its own."""
    if not source or "env_id" in given:
        return {}
    return {name: value for name in TASK if (value := getattr(source, name)) != FLAGS[name].default}


def inherited_network(source: Settings, settings: Settings) -> dict[str, Any]:
    """The weights need the network that they were trained in, whatever today's defaults are."""
    values = source.values
    fixed = [name for name in source.options if name in FLAGS and FLAGS[name].fixed]
    network = {name: values[name] for name in (*NETWORK, *fixed) if name in values}
    network["stored_network"] = source.stored_network
    if source.alg == settings.alg:
        return network | {"alg": source.alg} | ({} if source.alg in ALGORITHMS else {"alg_arg": source.alg_arg})
    return network if (source.base_alg or source.alg) == (settings.base_alg or settings.alg) else {}


@contextlib.contextmanager
def explaining(given: dict[str, Any], flag: str, part: str) -> Iterator[None]:
    """An error in a part that the user has not typed says where that part comes from."""
    try:
        yield
    except InputError as error:
        if flag in given or not (source := source_of(given)) or source.directory == str(Path.cwd()):
            raise
        raise InputError(f"--init-from: its {part} comes from {source.directory}. Start there. {error}") from None
