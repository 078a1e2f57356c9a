"""Noticing that a live run's folder was deleted or moved, and leaving nothing behind then."""

import contextlib
import time
from pathlib import Path

from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.run.shared_memory import remove_with_sockets

_SECONDS_FOR_AN_EDITOR_TO_SAVE = 2.0
_SECONDS_OF_A_DELETION = 10.0


class DeletionWatch:
    """Of one process. Without its lock and run.json, no command could find the process to stop it."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder = folder
        self._lock = folder.lock(name)
        self._run_seen_at = time.monotonic()
        self._shared_memory: Path | None = None
        with contextlib.suppress(InputError, OSError):
            self._shared_memory = folder.shared_memory(folder.read_run().launch_id)

    def is_deleted(self) -> bool:
        if self._shared_memory is None or self._folder.run_json.exists():
            self._run_seen_at = time.monotonic()
        return self._lock.is_lost() or time.monotonic() - self._run_seen_at > _SECONDS_FOR_AN_EDITOR_TO_SAVE

    def clean_up(self) -> None:
        if self._shared_memory:
            remove_with_sockets(self._shared_memory)
        with contextlib.suppress(OSError):  # Another process is at it too.
            self._remove_what_was_written_meanwhile()

    def _remove_what_was_written_meanwhile(self) -> None:
        """Only if all else is gone. The user may have kept the checkpoints, or have started another run here."""
        folder = self._folder
        own, foreign = folder.contents()
        marks = (folder.run_json, folder.cmd_script, folder.kill_script, folder.launch_lock.path)
        if any(path in marks or path.suffix in (".pt", ".npz") for path in own):
            return
        times = [path.stat().st_mtime for path in (folder.path, *own)]
        if max(times) - min(times) > _SECONDS_OF_A_DELETION:
            return
        for path in own:
            path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)
        if not foreign:
            folder.path.rmdir()
