"""The folder of a run or a sweep that is given none: a new one under ./runs."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from launch.backends.modes import backend_for
from launch.runs.scripts import was_started_with
from worker.common.errors import InputError
from worker.common.files import real_path
from worker.run.folder import RunFolder
from worker.settings import Settings

RUNS = Path("runs")
_LONGEST_PART = 60


def folder_name(*parts: str) -> str:
    """Such as CartPole-v1-PPO. Of module:Name it takes the name, and a shell needs no quotes for the result."""
    names = (part.removesuffix(":parallel_env").rpartition(":")[2] for part in parts)
    return "-".join(
        filter(None, (re.sub(r"\W+", "-", name, flags=re.ASCII)[:_LONGEST_PART].strip("-") for name in names))
    )


def next_free(name: str) -> Path:
    """NAME, then NAME-2 and so on. A gap that a deleted run has left is not filled, so numbers follow the starts."""
    pattern = re.compile(rf"{re.escape(name)}(?:-(\d{{1,9}}))?")
    numbers = [int(match[1] or 1) for path in RUNS.glob("*") if (match := pattern.fullmatch(path.name))]
    return real_path(RUNS) / (f"{name}-{max(numbers) + 1}" if numbers else name)


@contextlib.contextmanager
def reserved(name: str) -> Iterator[Path]:
    """Launches at the same time each get their own. The folder goes again if nothing has started in it."""
    had_runs = os.path.lexists(RUNS)
    folder = RunFolder(_create(name))
    try:
        yield folder.path
    finally:
        with contextlib.suppress(OSError):
            if set(folder.path.rglob("*")) <= {folder.state, folder.launch_lock.path}:
                folder.launch_lock.path.unlink(missing_ok=True)
                for empty in filter(Path.exists, [folder.state, folder.path, *([] if had_runs else [RUNS])]):
                    empty.rmdir()


def of_requeued_job(settings: Settings, given: dict[str, Any]) -> Path | None:
    """The folder that this very command has made in an earlier go of its batch job, which may hold several."""
    earlier = map(RunFolder, RUNS.glob(f"{folder_name(settings.env_id, settings.alg)}*"))
    of_the_job = filter(backend_for(settings).is_requeued, earlier)
    return next((folder.path for folder in of_the_job if was_started_with(folder, given)), None)


def _create(name: str) -> Path:
    try:
        RUNS.mkdir(exist_ok=True)
        os.scandir(RUNS).close()  # Without its names, the same one would be tried for ever.
        while True:
            with contextlib.suppress(FileExistsError):
                (path := next_free(name)).mkdir()
                return path
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot make a folder in {real_path(RUNS)}: {cause}. Choose one with -l.") from None
