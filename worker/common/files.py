"""Reading users' files, and writing ours so that no crash leaves half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from worker.common.errors import InputError

PARTIAL_SUFFIX = ".partial"
_MOST_USER_CHARACTERS = 1_000_000
_BYTES_PER_LINE = 250
_LONGEST_NAME, _LONGEST_PATH = 255, 3500
"""Linux allows a path 4,096 bytes, which must also hold the names inside a run."""


def user_path(path: str | Path) -> Path:
    """Unlike `Path.expanduser`, this leaves an unknown ~name as it is."""
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111
    if "\0" in str(expanded):
        raise InputError(f"{str(path)!r} is no path: it holds a null character")
    longest = max((len(os.fsencode(part)) for part in expanded.parts), default=0)
    if longest > _LONGEST_NAME or len(os.fsencode(expanded)) > _LONGEST_PATH:
        raise InputError(
            f"the path {str(path)[:40]}… is too long. "
            f"The limits are {_LONGEST_NAME} bytes for each name and {_LONGEST_PATH:,} for all."
        )
    return expanded


def real_path(path: str | Path) -> Path:
    """Unlike `Path.resolve`, this does not raise for a loop of links."""
    return Path(os.path.realpath(user_path(path)))


def output_file(name: str | Path, *suffixes: str) -> Path:
    path = user_path(name)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"cannot write {path}: it needs to be a file in an existing, writable folder")
    return path


def read_user_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_USER_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: save it as UTF-8 text") from None
    if len(text) > _MOST_USER_CHARACTERS:
        raise InputError(f"{path} is longer than the limit of {_MOST_USER_CHARACTERS:,} characters")
    return text


def last_lines(path: Path, count: int) -> str:
    """The end of a log, however large it is. Nothing, if there is no log yet."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - count * _BYTES_PER_LINE))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except FileNotFoundError:
        return ""


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For files that are replaced and never rewritten, as checkpoints are. A link takes no room."""
    try:
        os.link(real_path(source), target)
    except OSError:
        shutil.copy2(source, target)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    with atomic_file(path) as file:
        file.write(data)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """After any failure or power cut, `path` holds either all its old bytes or all the new ones."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
