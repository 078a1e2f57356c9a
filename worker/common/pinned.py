"""Importing the code that a run started with, however its files have changed since.

The run keeps a copy of launch in one archive, and a copy of each local module of the user's. A module keeps the path
of its original, so that it still finds the data beside it, and Python's cached bytecode serves while the two agree.
"""

import contextlib
import hashlib
import io
import linecache
import os
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

OUR_PACKAGES = ("launch", "worker", "ps")
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/", f"{sysconfig.get_path('stdlib')}/")


class PinnedCode:
    """The folder that holds the copies."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.archive = folder / "launch.zip"
        self.versions = folder / "versions.json"

    def has(self, file: str | Path) -> bool:
        return self._copy_of(file).exists()

    def in_use(self, file: Path) -> Path:
        """Its copy, or the file itself until that is first imported."""
        return self._copy_of(file) if self.has(file) else file

    def source(self, file: str | Path) -> bytes:
        """As it was when any process of the run first asked."""
        copy = self._copy_of(file)
        if not copy.exists():
            source = Path(file).read_bytes()
            try:
                with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".partial", delete=False) as partial:
                    partial.write(source)
                Path(partial.name).rename(copy)
            except OSError:  # A full disk must not cost the import.
                return source
        return copy.read_bytes()

    def _copy_of(self, file: str | Path) -> Path:
        path = Path(os.path.abspath(file))  # noqa: PTH100 (a link may come to lead elsewhere)
        return self.folder / f"{hashlib.sha256(bytes(path)).hexdigest()[:16]}-{path.name[-100:]}"


def activate(code: PinnedCode) -> None:
    sys.meta_path.insert(0, _Finder(code))


def active() -> PinnedCode | None:
    """None outside the processes of a run or a sweep."""
    return next((finder.code for finder in sys.meta_path if isinstance(finder, _Finder)), None)


def is_local(path: str | Path) -> bool:
    """Installed packages are left as they are, since their compiled parts could not follow a copy."""
    return not any(part in f"{path}/" for part in _LIBRARY_FOLDERS)


def is_file(path: Path) -> bool:
    return path.is_file() or bool((code := active()) and code.has(path))


def read_source(file: Path) -> bytes:
    if not (code := active()):
        return file.read_bytes()
    _keep_lines(str(file), source := code.source(file))
    return source


class _Finder:
    def __init__(self, code: PinnedCode) -> None:
        self.code = code
        # In memory, since forked processes would share one position in an open file.
        self._archive = zipfile.ZipFile(io.BytesIO(code.archive.read_bytes()))
        self._members = set(self._archive.namelist())
        self._origin = Path(os.fsdecode(self._archive.comment))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] in OUR_PACKAGES:
            return self._ours(name)
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        found = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        origin = found and found.origin
        if found and origin and not (type(found.loader) is SourceFileLoader and is_local(origin)):
            return found
        # The file may be gone by now, or have become a package.
        folders = (each for each in path or sys.path if isinstance(each, str) and is_local(each))
        candidates = (Path(folder, file).absolute() for folder in folders for file in _files_of(name.split(".")[-1]))
        with contextlib.suppress(OSError):  # The current folder may be gone.
            if not (origin and self.code.has(origin)):
                origin = next((str(file) for file in candidates if self.code.has(file)), origin)
        if not origin:
            return found
        return spec_from_file_location(name, origin, loader=_Loader(name, origin, self.code.source(origin)))

    def _ours(self, name: str) -> ModuleSpec:
        for member in self._members.intersection(_files_of(name.replace(".", "/"))):
            path = str(self._origin / member)
            folder = zipfile.Path(self._archive, f"{member.rpartition('/')[0]}/")
            loader = _Loader(name, path, self._archive.read(member), folder)
            return spec_from_file_location(name, path, loader=loader) or ModuleSpec(name, loader)
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes, resources: zipfile.Path | None = None) -> None:
        super().__init__(name, path)
        self._source = source
        self._resources = resources

    def get_code(self, fullname: str) -> CodeType | None:
        _keep_lines(self.path, self._source)
        if _is_unchanged(Path(self.path), self._source):
            return super().get_code(fullname)
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def get_resource_reader(self, module: Any = None) -> Any:
        if self._resources is None:
            return super().get_resource_reader(module)
        return SimpleNamespace(files=lambda: self._resources)


def _files_of(module: str) -> tuple[str, str]:
    return f"{module}/__init__.py", f"{module}.py"


def _is_unchanged(file: Path, source: bytes) -> bool:
    with contextlib.suppress(OSError):
        return file.read_bytes() == source
    return False


def _keep_lines(path: str, source: bytes) -> None:
    """Tracebacks and the fingerprints of fast paths read them later, when the file may have changed."""
    linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
