"""What import-linter's rows, in setup.cfg, leave unsaid."""

import graphlib
import re
from dataclasses import fields
from pathlib import Path

import grimp

from worker.settings import Settings

ROOT = Path(__file__).parent.parent
PACKAGES = "launch", "worker", "ps"


def sources(*folders):
    return {path: path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py")}


def test_no_modules_import_each_other():
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_the_library_prints_nothing():
    library = sources("launch/runs", "launch/sweeps", "launch/state", "launch/backends")
    printing = [path.name for path, text in library.items() if re.search(r"\n +print\(|views\.terminal", text)]
    assert printing == ["profile.py"]  # It answers over ssh.


def test_every_setting_that_the_source_reads_exists():
    """Type checkers cannot tell, since algorithms add theirs."""
    read = {name for text in sources(*PACKAGES).values() for name in re.findall(r"(?<!\.)\bsettings\.(\w+)", text)}
    assert read - {each.name for each in fields(Settings)} - set(dir(Settings)) <= {"pop"}
