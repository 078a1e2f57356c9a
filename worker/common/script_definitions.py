"""Importing classes from a script that starts runs at its top level, without starting them again."""

import ast
import re
import symtable
from pathlib import Path
from types import CodeType

from worker.common.errors import InputError

GUARD_ADVICE = 'Keep the class at the top level, and put the rest of the script under `if __name__ == "__main__":`.'
_STARTERS = ("train", "sweep")
_READERS = ("get", "items", "keys", "values", "copy", "index", "count", "format", "split")


def importable_part(file: Path, source: bytes) -> CodeType | None:
    """Its imports, classes and registrations, and all that these use. None if the whole file is safe to import."""
    tree = ast.parse(source, file)
    body = tree.body
    if not _starts_runs(body):
        return None
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    passed_on = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}
    kept = [each for each in body if _is_set_up(each) or (isinstance(each, ast.FunctionDef) and each.name in passed_on)]
    for statement in kept:  # It grows meanwhile.
        used = _globals_read(statement)
        kept += [each for each in body if each not in kept and _defined_by(each) & used]
    defined = [name for statement in kept for name in _defined_by(statement)]
    used = set[str]().union(*map(_globals_read, kept))
    for statement in body:
        if statement in kept:
            doubtful = {name for name in _defined_by(statement) if defined.count(name) > 1}
            if isinstance(statement, ast.Assign | ast.AnnAssign) and re.search(r"\bargv\b", ast.unparse(statement)):
                doubtful = _defined_by(statement)
        elif isinstance(statement, ast.FunctionDef):
            continue
        else:
            doubtful = (_names(statement, ast.Store) & used) | (_changed_by(statement) & set(defined))
        if doubtful:
            raise InputError(
                f"{file}, line {statement.lineno}: the script changes {min(doubtful)} as it runs, "
                f"so the run's processes cannot know its value. {GUARD_ADVICE}"
            )
    return compile(ast.Module([each for each in body if each in kept], []), file, "exec", dont_inherit=True)


def _starts_runs(body: list[ast.stmt]) -> bool:
    """Whether importing it would call `launch.train` or `launch.sweep`, perhaps through functions of its own."""
    imports = [(each, alias) for each in body if isinstance(each, ast.Import | ast.ImportFrom) for alias in each.names]
    modules = {alias.asname or alias.name for _, alias in imports if alias.name == "launch"}
    starters = {f"{module}.{name}" for module in modules for name in _STARTERS}
    for statement, alias in imports:
        if getattr(statement, "module", None) == "launch" and alias.name in (*_STARTERS, "*"):
            starters |= set(_STARTERS) if alias.name == "*" else {alias.asname or alias.name}

    def starts(statement: ast.stmt) -> bool:
        uses = (node for node in ast.walk(statement) if isinstance(node, ast.Name | ast.Attribute))
        return any(ast.unparse(node) in starters for node in uses)

    functions = [each for each in body if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    while more := {each.name for each in functions if each.name not in starters and starts(each)}:
        starters |= more
    return any(starts(each) for each in body if each not in functions and not _is_main_guard(each))


def _is_set_up(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return bool(re.fullmatch(r"(.*\.)?register(_envs)?|sys\.path\.\w+", ast.unparse(statement.value.func)))
    if isinstance(statement, ast.Try):
        return all(map(_is_set_up, statement.body))
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _names(statement.test, ast.Load)


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return _names(statement, ast.Store) if isinstance(statement, ast.Assign | ast.AnnAssign) else set()


def _globals_read(statement: ast.stmt) -> set[str]:
    scopes = [symtable.symtable(ast.unparse(statement), "", "exec")]
    for scope in scopes:
        scopes += scope.get_children()
    symbols = (symbol for scope in scopes for symbol in scope.get_symbols())
    return {symbol.get_name() for symbol in symbols if symbol.is_global() and symbol.is_referenced()}


def _changed_by(statement: ast.stmt) -> set[str]:
    """The names whose items or attributes it sets, or whose methods it calls."""
    owners = [
        node.func if isinstance(node, ast.Call) else node
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) or isinstance(getattr(node, "ctx", None), ast.Store)
    ]
    parts = (
        owner.value
        for owner in owners
        if isinstance(owner, ast.Attribute | ast.Subscript) and getattr(owner, "attr", None) not in _READERS
    )
    return set[str]().union(*(_names(part, ast.Load) for part in parts))


def _names(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
