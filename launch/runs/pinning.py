"""Copying the code that a run starts with into its folder, from where all of its processes import it."""

import contextlib
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from launch.runs.provenance import named_modules, pin_versions, source_locations
from worker.common import pinned
from worker.common.files import PARTIAL_SUFFIX, atomic_file, real_path
from worker.common.imports import import_root
from worker.common.pinned import OUR_PACKAGES, PinnedCode
from worker.run.manifest import Manifest
from worker.settings import Settings

_INSTALLATION = Path(__file__).parents[2]
_MOST_MODULES = 500
"""Any others are copied when the run first imports them."""
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]*(\([^)]*|.*)", re.MULTILINE)
_ENTRY_POINT = re.compile(r"""["']([\w.]+):[\w.]+["']""")


def pin_code(code: PinnedCode, run: Manifest) -> None:
    """A batch job keeps the code that it was submitted with, and a trial takes that of its sweep."""
    source = pinned.active() or pin_launch(code)
    _pin_local_modules(source, run.settings)
    pin_versions(source, run.code)
    if source.folder != code.folder:
        shutil.rmtree(code.folder, ignore_errors=True)
        code.folder.mkdir()
        for file in source.folder.iterdir():
            if file.suffix != PARTIAL_SUFFIX:
                shutil.copy(file, code.folder)


def pin_launch(code: PinnedCode) -> PinnedCode:
    """This begins afresh, with none of the user's modules."""
    shutil.rmtree(code.folder, ignore_errors=True)
    code.folder.mkdir()
    (code.folder / ".gitignore").write_text("*\n")  # In a repository, the copies would count as new code.
    _archive_launch(code.archive)
    return code


def _archive_launch(path: Path) -> None:
    with atomic_file(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = bytes(_INSTALLATION)
        archive.writestr("__main__.py", (_INSTALLATION / "launch/commands/pinned.py").read_bytes())
        for package in OUR_PACKAGES:
            for folder, children, names in os.walk(_INSTALLATION / package):
                children[:] = set(children) - {"__pycache__"}
                prefix = os.path.relpath(folder, _INSTALLATION)
                for name in names:
                    with contextlib.suppress(FileNotFoundError):  # An editor's lock is a link to nowhere.
                        archive.writestr(f"{prefix}/{name}", Path(folder, name).read_bytes())


def _pin_local_modules(code: PinnedCode, settings: Settings) -> None:
    """Found without running them. This also reaches those that a function imports much later."""
    search, files = [*filter(None, sys.path), settings.directory], list[Path]()
    for module in named_modules(settings):
        for place in source_locations(module, settings.directory):
            if place.is_dir():
                files += _files_on_the_way(module, [str(place.parent)])
            else:
                files.append(real_path(place) if module.endswith(".py") or "/" in module else place)
                search.append(str(import_root(files[-1])))
    search, seen = list(dict.fromkeys(search)), set[Path]()
    for file in files:  # It grows meanwhile.
        if file not in seen and len(seen) < _MOST_MODULES and pinned.is_local(file) and file.suffix == ".py":
            seen.add(file)
            with contextlib.suppress(OSError):  # The process that needs it says so.
                files += _imported_by(file, code.source(file).decode(errors="replace"), search)


def _imported_by(file: Path, text: str, search: list[str]) -> Iterator[Path]:
    """A word that only looks like a module costs a needless copy at worst."""
    modules = set(_ENTRY_POINT.findall(text))
    for origin, names in _IMPORT.findall(text):
        parent = f"{origin}." if origin.strip(".") else origin
        modules |= {origin, *(parent + name for name in re.findall(r"[\w.]+", names))}
    for module in modules:
        levels = len(module) - len(module.lstrip("."))
        yield from _files_on_the_way(module[levels:], [str(file.joinpath(*[".."] * levels))] if levels else search)


def _files_on_the_way(module: str, search: list[str]) -> Iterator[Path]:
    """Those of a local module and of the packages that hold it."""
    for part in module.split(".") if module.partition(".")[0] not in OUR_PACKAGES else ():
        spec = PathFinder.find_spec(part, list(map(os.path.normpath, search))) if part else None
        if not spec or not pinned.is_local(spec.origin or ""):
            return
        if spec.origin:
            yield Path(spec.origin)
        search = list(spec.submodule_search_locations or ())
