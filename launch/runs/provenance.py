"""Which version of the user's code a run was trained with."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from launch.runs.trust import is_own
from worker.common import pinned
from worker.common.files import PARTIAL_SUFFIX, real_path, user_path
from worker.common.pinned import OUR_PACKAGES, PinnedCode
from worker.run.manifest import CodeVersion, Manifest
from worker.settings import NAMED_CLASSES, Settings

_SOURCES = (".py", ".pyx", ".c", ".cc", ".cpp", ".h", ".cu", ".rs", ".xml", ".urdf", ".yaml", ".yml", ".toml")
"""A change to a README or to results is none to the code."""
_MOST_FILES, _MOST_LISTED = 20_000, 50
_SECONDS_FOR_GIT = 10


def code_versions(settings: Settings) -> tuple[CodeVersion, ...]:
    """Of the repository that the run is started in, and of wherever the modules that it names are."""
    places: dict[Path, set[Path]] = {}
    if root := _repository(Path(settings.directory)):
        places[root] = set()
    for path in _named_code(settings):
        folder = path if path.is_dir() else path.parent
        places.setdefault(_repository(folder) or folder, set()).update(path.rglob("*.py") if path.is_dir() else [path])
    known = _pinned_versions(code) if (code := pinned.active()) else {}
    return tuple(known.get(str(place)) or _version(place, named) for place, named in places.items())


def pin_versions(code: PinnedCode, versions: Iterable[CodeVersion]) -> None:
    """A job or a trial that starts later runs the pinned code, and so records its versions, not those of the files."""
    known = _pinned_versions(code)
    # Outside git a version covers only the modules that one trial names, so each works out its own from the copies.
    merged = known | {version.path: version for version in versions if version.is_used and version.commit}
    if merged != known:
        partial = code.versions.with_name(f"{os.getpid()}{PARTIAL_SUFFIX}")  # Trials may start at the same time.
        partial.write_text(json.dumps(list(merged.values()), default=vars))
        partial.replace(code.versions)


def _pinned_versions(code: PinnedCode) -> dict[str, CodeVersion]:
    stored = json.loads(code.versions.read_bytes()) if code.versions.exists() else []
    return {each["path"]: CodeVersion(**each) for each in stored}


def code_warnings(run: Manifest) -> Iterator[str]:
    """About code that the run uses, and that is no longer what it was."""
    if not is_own(run.settings):  # git would run the commands that a stranger's repository configures.
        return
    used = [version for version in run.code if version.is_used]
    now = {version.path: version for version in code_versions(run.settings)} if used else {}
    for then in used:
        if then.path in now and now[then.path].fingerprint != then.fingerprint:
            state = f" at commit {then.commit[:12]}" if then.commit else ""
            state += ", with uncommitted changes" if then.uncommitted else ""
            yield f"Warning: the code in {then.path} has changed since the run last started{state}."


def named_modules(settings: Settings) -> list[str]:
    """Each by its name or its path."""
    classes = (path for name in NAMED_CLASSES for path in getattr(settings, name))
    names = (settings.env_id, settings.model, settings.alg, *classes)
    return [module for name in names if (module := name.partition("(")[0].rpartition(":")[0])]


def _named_code(settings: Settings) -> Iterator[Path]:
    """Files and packages, found without importing them. Installed ones have version numbers instead."""
    installed = [real_path(sysconfig.get_path(kind)) for kind in ("purelib", "platlib", "stdlib")]
    for module in named_modules(settings):
        for path in map(real_path, source_locations(module, settings.directory)):
            if path.exists() and "site-packages" not in path.parts and not any(map(path.is_relative_to, installed)):
                yield path


def source_locations(module: str, directory: str) -> list[Path]:
    if module.endswith(".py") or "/" in module:
        return [Path(directory, user_path(module))]
    top = module.partition(".")[0]
    if top in OUR_PACKAGES or not top.isidentifier():
        return [Path(directory, f"{module}.py")] if module in OUR_PACKAGES else []
    spec = PathFinder.find_spec(top, [*filter(None, sys.path), directory]) or (top != "__main__" and find_spec(top))
    return [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""] if each] if spec else []


def _version(place: Path, named: set[Path]) -> CodeVersion:
    changes = _git(place, "status", "--porcelain", "--no-renames", "--untracked-files=all", "-z")
    uncommitted = [line for line in changes if not line.startswith("??") or line.endswith(".py")]
    files = [*_git(place, "ls-files", "-z"), *(line[3:] for line in uncommitted)]
    fingerprint = _fingerprint(place, named | {place / name for name in files if name.endswith(_SOURCES)})
    commit = next(iter(_git(place, "rev-parse", "HEAD")), None)
    return CodeVersion(str(place), commit, uncommitted[:_MOST_LISTED], fingerprint, is_used=bool(named))


def _fingerprint(root: Path, files: Iterable[Path]) -> str:
    """Of their contents, so that committing them changes nothing."""
    digest, code = hashlib.sha256(), pinned.active()
    for path in sorted(files)[:_MOST_FILES]:
        with contextlib.suppress(OSError), (code.in_use(path) if code else path).open("rb") as file:
            digest.update(os.fsencode(os.path.relpath(path, root)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _repository(folder: Path) -> Path | None:
    return next(map(real_path, _git(folder, "rev-parse", "--show-toplevel")), None)


def _git(folder: Path, *arguments: str) -> list[str]:
    """The entries of its answer. None outside a repository, or without git."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=_SECONDS_FOR_GIT).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [entry for entry in os.fsdecode(answer).removesuffix("\n").split("\0") if entry]
