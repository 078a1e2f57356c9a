"""Telling what this user has launched from what was only put on their disk.

A download belongs to whoever saved it, and may say anything about itself. So the evidence is what no archive can
carry: a record in the user's home, or the times that the kernel gave a run's files.
"""

import contextlib
import hashlib
import json
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from worker.common.errors import InputError
from worker.common.files import user_path
from worker.run.folder import RunFolder

_EVENT_FILE = re.compile(r"events\.out\.tfevents\.(\d+\.\d+)\.\d+")
_SECONDS_OF_CLOCK_SKEW = 60
"""Between a host and its file server."""


def record_launch(directory: str, code: Iterable[str]) -> None:
    """A home that cannot be written must not stop a run, which `was_written_here` still recognises."""
    with contextlib.suppress(OSError):
        _records().mkdir(mode=0o700, parents=True, exist_ok=True)
        for mark in _marks(directory, code):
            mark.touch()


def has_launched(directory: str, code: Iterable[str]) -> bool:
    """Whether this user has started runs in that directory, and with each piece of that code."""
    return all(map(_is_mine, _marks(directory, code)))


def was_written_here(manifest: Path, run: RunFolder) -> bool:
    """Whether this user's `run` has trained in these very files since its own or its sweep's `manifest` was written.

    An event file's name has the time at which the run created it. Copying, unpacking or editing gives files a later
    ctime, which cannot be set. A forger would have to foresee the minute of unpacking, and the path or the host.
    """
    try:
        names = (_EVENT_FILE.fullmatch(path.name) for path in run.train_events.iterdir())
        started = max((float(name[1]) for name in names if name), default=0.0)
        return (
            _is_mine(manifest)
            and manifest.stat().st_ctime <= started
            and abs(run.train_events.lstat().st_ctime - started) <= _SECONDS_OF_CLOCK_SKEW
            and (run.read_run().settings.log == str(run.path) or run.home.read().host == socket.gethostname())
        )
    except (OSError, InputError):
        return False


def _records() -> Path:
    return user_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "launch" / "launched"


def _marks(directory: str, code: Iterable[str]) -> list[Path]:
    """Empty files, which any number of launches on any hosts can create at once."""
    entries = (json.dumps([str(directory), each]) for each in ("", *code))
    return [_records() / hashlib.sha256(entry.encode()).hexdigest() for entry in entries]


def _is_mine(file: Path) -> bool:
    try:
        return file.lstat().st_uid == os.geteuid()
    except OSError:
        return False
