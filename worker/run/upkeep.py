"""Telling the user about replay buffers and optimiser statistics that were lost. Free of NumPy, for `status`."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from worker.run.folder import RunFolder

ERRORS_OF_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, ValueError, EOFError, RuntimeError)
_MOST_BYTES_CHECKED = 2**28
"""Beyond these, a file is only checked for being whole in length, which takes no time."""
_MOST_NAMED = 4


def signature(file: Path) -> list[int]:
    facts = file.stat()
    return [facts.st_size, facts.st_mtime_ns]


def upkeep_warnings(folder: RunFolder, workers: int, names: Sequence[str]) -> list[str]:
    recorded = {path.name for path in folder.state.glob(folder.upkeep("*").path.name)}
    return _grouped(_problems(folder, workers, [name for name in names if folder.upkeep(name).path.name in recorded]))


def forget_upkeep(folder: RunFolder, names: Sequence[str]) -> list[str]:
    """Of workers that a resume leaves out. Returns the warnings that they can no longer give themselves."""
    warnings = _grouped((name, folder.upkeep(name).read().unsaved) for name in names)
    for name in names:
        folder.upkeep(name).path.unlink(missing_ok=True)
    return warnings


def _problems(folder: RunFolder, workers: int, names: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    for name in names:
        upkeep, file = folder.upkeep(name).read(), folder.worker_states(workers) / f"{name}.npz"
        yield from ((name, upkeep.unrestored), (name, upkeep.unsaved))
        if upkeep.saved_as and _is_damaged(file, upkeep.saved_as, _MOST_BYTES_CHECKED // len(names)):
            yield name, f"has lost its saved replay buffer or statistics: {file.parent.name}/{file.name} is damaged."


def _is_damaged(file: Path, saved_as: list[int], most_checked: int) -> bool:
    try:
        if (now := signature(file)) == saved_as:
            return False
        with zipfile.ZipFile(file) as archive:
            return now[0] <= most_checked and archive.testzip() is not None
    except (FileNotFoundError, PermissionError):  # The user may delete it.
        return False
    except ERRORS_OF_DAMAGE:
        return True


def _grouped(problems: Iterable[tuple[str, str | None]]) -> list[str]:
    """One sentence for all the processes that have the same problem."""
    names_by_problem = defaultdict[str, list[str]](list)
    for name, problem in problems:
        if problem:
            names_by_problem[problem].append(name)
    return [f"{_listed(names)} {problem}" for problem, names in names_by_problem.items()]


def _listed(names: list[str]) -> str:
    *first, last = names if len(names) <= _MOST_NAMED else [*names[:2], f"{len(names) - 2} more"]
    return f"{', '.join(first)} and {last}" if first else last
