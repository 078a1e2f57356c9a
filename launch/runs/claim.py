"""Taking a run folder for one launch, without losing anything in it."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from launch.backends.modes import live_job
from launch.state.presence import is_live
from launch.supervision.replacement import Replacement
from worker.common.errors import InputError
from worker.run.folder import RunFolder


@contextlib.contextmanager
def exclusively(folder: RunFolder) -> Iterator[None]:
    """Keeps other launches out, until the run's own processes hold their locks."""
    check_owner(folder.path)
    try:
        folder.state.mkdir(parents=True, exist_ok=True)
        is_ours = folder.launch_lock.acquire()
    except OSError as error:
        raise InputError(f"--log: cannot write to {folder.path}: {error.strerror}") from None
    if not is_ours:
        raise InputError(f"another launch is starting in {folder.path}")
    try:
        yield
    finally:
        folder.launch_lock.release()


def check_owner(path: Path) -> None:
    """Whoever owns a folder can change what is in it, and so what a restarted process runs."""
    try:
        is_ours = path.stat().st_uid == os.geteuid()
    except OSError:  # It is yet to be made, or the caller's next step names the cause.
        return
    if not is_ours:
        owner = f"user {path.stat().st_uid}"
        with contextlib.suppress(KeyError):
            owner = path.owner()
        raise InputError(
            f"{path} belongs to another user ({owner}), who alone can start, stop or resume a run in it. "
            "Use a folder of your own, or a copy of this one."
        )


def check_usable(folder: RunFolder) -> None:
    """Changes nothing."""
    existing = next(path for path in (folder.path, *folder.path.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"--log: {existing} is not a folder")
    check_owner(folder.path)
    if not os.access(existing, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"--log: cannot write to {existing}")
    if live_job(folder) or is_live(folder):
        where = "" if folder.is_home() else f" on {folder.home.read().host or 'a cluster'}"
        path = shlex.quote(str(folder.path))
        raise InputError(
            f"{folder.path} holds a live run{where}. Choose another folder with -l, or: launch stop {path}"
        )
    own, foreign = folder.contents()
    if not folder.run_json.exists():
        # Without a run, files with familiar names are somebody else's too.
        foreign += [
            path for path in own if path not in (folder.state, folder.launch_lock.path) and path.suffix != ".probe"
        ]
    if foreign:
        raise InputError(
            f"{folder.path} holds {foreign[0].relative_to(folder.path)}, which no run made, "
            "so it is never overwritten. Choose a new or empty folder with -l."
        )


def settle_abandoned_overwrite(folder: RunFolder) -> None:
    """If all of a launch with --overwrite was killed before its first update, the old run comes back."""
    if Replacement(folder).is_pending and (folder.run_json.exists() or not folder.contents()[1]):
        settle_if_dead(Replacement(folder), folder, lambda: bool(live_job(folder) or is_live(folder)))


def settle_if_dead(replacement: Replacement, folder: RunFolder, is_alive: Callable[[], bool]) -> None:
    """It asks before it takes the lock, which a job that is just starting must find free."""
    with contextlib.suppress(InputError, OSError):
        if not is_alive():
            with exclusively(folder):
                if not is_alive():
                    replacement.settle_if_unattended()
