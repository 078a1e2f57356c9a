"""A run gets the modules of its own folder, or none."""

import sys

import pytest

from worker.common.errors import InputError
from worker.common.imports import import_object


@pytest.mark.parametrize("name", ["twin.task:PAY", "twin/task.py:PAY"])
def test_another_folders_module_serves_only_if_it_and_its_helpers_are_the_same(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for folder, pay in ("first", 1), ("copy", 1), ("edited", 100):
        (package := tmp_path / folder / "twin").mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "task.py").write_text("from twin.rules import PAY\n")
        (package / "rules.py").write_text(f"PAY = {pay}\n")
        (tmp_path / folder / "command.py").write_text(f"# {folder}\n")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(tmp_path / "first" / "command.py"), raising=False)
    try:
        assert [import_object(name, str(tmp_path / folder)) for folder in ("first", "copy")] == [1, 1]
        with pytest.raises(InputError, match=r"edited/twin/rules\.py, but this process has imported .*first/twin"):
            import_object(name, str(tmp_path / "edited"))
    finally:
        for module in ("twin", "twin.task", "twin.rules"):
            del sys.modules[module]
