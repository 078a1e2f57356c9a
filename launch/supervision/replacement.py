"""--overwrite: the old run or sweep is moved aside, and is deleted only when the new one has made an update.

Every step is a rename, and whatever a kill leaves half done is completed by the next `settle`.
"""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from worker.common.errors import InputError, RunFailed
from worker.run.contents import DISCARDED, REPLACED, entries
from worker.run.records import Lock, Record
from worker.run.state import KILLED, Ending, Rollback


class Folder(Protocol):
    path: Path
    state: Path
    launch_lock: Lock
    rollback: Record[Rollback]

    def contents(self) -> tuple[list[Path], list[Path]]: ...

    def ending(self) -> Ending | None: ...

    def has_updated(self) -> bool: ...

    def remove_shared_memory(self) -> None: ...


class Replacement:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._old = folder.path / REPLACED
        # One mark, once all is moved. Renaming it decides between the two outcomes, whoever else tries the other.
        self._undecided, self._committed, self._rolling_back = (
            self._old / f"{REPLACED}-{stage}" for stage in ("undecided", "committed", "rolling-back")
        )
        self._attendant = Lock(self._old / f"{REPLACED}.lock")
        self._is_attending = False

    @property
    def is_pending(self) -> bool:
        return os.path.isdir(self._old)  # noqa: PTH112 (pathlib raises in a folder that we may not enter)

    def begin(self) -> None:
        self._folder.remove_shared_memory()
        try:
            (self._old / self._folder.state.name).mkdir(parents=True)
            self._attend()
            self._move_own_files(self._old)
            self._undecided.touch()
        except OSError as error:
            self.settle()
            raise InputError(f"--overwrite: cannot move {error.filename}: {error.strerror}") from None

    @contextlib.contextmanager
    def attended(self) -> Iterator[None]:
        """Meanwhile nobody else rolls back, so the caller can first read why the new run ended."""
        self._attend()
        try:
            yield
        finally:
            self._leave()

    @contextlib.contextmanager
    def undone_on_error(self, stop: Callable[[Ending], None]) -> Iterator[None]:
        """A launch that raises, or is interrupted, first has `stop` end what it has started."""
        try:
            yield
        except BaseException as error:
            is_failure = isinstance(error, Exception)
            with contextlib.suppress(OSError, InputError, RunFailed):
                stop(Ending("failed", str(error)) if is_failure else Ending("stopped", "the launch was interrupted"))
            self.settle()
            raise

    def commit_if_due(self) -> None:
        if self._undecided.exists() and self._folder.has_updated():
            self._decide(self._committed)
        if self._committed.exists():
            self._discard()

    def settle(self) -> bool:
        """Once nothing of the new run is alive. Returns whether the old one is back."""
        self.commit_if_due()
        if not (self.is_pending and self._attend()):
            return False
        self._decide(self._rolling_back)
        if self._committed.exists() or not self.is_pending:
            self._discard()
            return False
        if self._rolling_back.exists():
            self._folder.remove_shared_memory()
            trash = self._new_trash()
            (trash / self._folder.state.name).mkdir(parents=True)
            self._move_own_files(trash)
            self._rolling_back.unlink()
        old_state = self._old / self._folder.state.name
        for path in (*(entries(old_state) if old_state.is_dir() else ()), *entries(self._old)):
            if path != old_state:
                path.rename(self._folder.path / path.relative_to(self._old))
        self._discard()
        return True

    def settle_if_unattended(self) -> bool:
        """As `settle`, where nobody is there to be told. The old run's status then says what happened."""
        ending = (self._undecided.exists() and self._folder.ending()) or KILLED
        if is_back := self.settle():
            self.leave_note(ending.reason)
        return is_back

    def leave_note(self, reason: str | None) -> None:
        cause = "Its processes were killed." if reason == KILLED.reason else reason
        note = f"A launch with --overwrite ended before its first update, so this is back as it was. {cause}"
        self._folder.rollback.write(Rollback(note))

    def _decide(self, outcome: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._undecided.rename(outcome)

    def _attend(self) -> bool:
        with contextlib.suppress(OSError):
            self._is_attending = self._is_attending or self._attendant.acquire()
        return self._is_attending

    def _leave(self) -> None:
        if self._is_attending:
            self._attendant.release()
            self._is_attending = False

    def _move_own_files(self, target: Path) -> None:
        folder = self._folder
        for path in folder.contents()[0]:
            if path.parent in (folder.path, folder.state) and path not in (folder.state, folder.launch_lock.path):
                path.rename(target / path.relative_to(folder.path))

    def _discard(self) -> None:
        """A file that cannot be deleted stays in a hidden folder, and is tried again the next time."""
        with contextlib.suppress(FileNotFoundError):  # The monitor or the launcher was quicker.
            self._old.rename(self._new_trash())
        self._leave()
        for trash in self._folder.path.glob(f"{DISCARDED}*"):
            shutil.rmtree(trash, ignore_errors=True)

    def _new_trash(self) -> Path:
        return self._folder.path / f"{DISCARDED}{uuid.uuid4().hex}"
