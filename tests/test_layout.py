"""What import-linter's rows, in setup.cfg, leave unsaid."""

import graphlib
import re
from pathlib import Path

import grimp

ROOT = Path(__file__).parent.parent
PACKAGES = "launch", "worker", "ps"


def sources(*folders):
    return {path: path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py")}


def test_no_modules_import_each_other_even_for_types():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_the_library_prints_nothing():
    library = sources("launch/runs", "launch/sweeps", "launch/state", "launch/backends")
    printing = [path.name for path, text in library.items() if re.search(r"\n +print\(|views\.terminal", text)]
    assert printing == ["profile.py"]  # It answers over ssh.
