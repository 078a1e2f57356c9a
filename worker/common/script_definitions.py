"""Importing classes from a script that starts runs at its top level, without starting them again."""

import ast
import symtable
from pathlib import Path
from types import CodeType

from worker.common.errors import InputError

GUARD_ADVICE = 'Keep the class at the top level, and put the rest of the script under `if __name__ == "__main__":`.'


def importable_part(file: Path) -> CodeType | None:
    """The imports, the classes, and the functions and constants that these use. None if the whole file is safe."""
    body = ast.parse(file.read_bytes(), file).body
    if not any(map(_imports_launch, body)) or any(map(_is_main_guard, body)):
        return None
    kept: list[ast.stmt] = [each for each in body if isinstance(each, ast.Import | ast.ImportFrom | ast.ClassDef)]
    for statement in kept:  # It grows meanwhile.
        used = _globals_read(statement)
        kept += [each for each in body if each not in kept and _defined_by(each) & used]
    defined = [name for statement in kept for name in _defined_by(statement)]
    used = set[str]().union(*map(_globals_read, kept))
    for statement in body:
        if statement in kept:
            doubtful = {name for name in _defined_by(statement) if defined.count(name) > 1}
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


def _imports_launch(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "launch"
    return isinstance(statement, ast.Import) and any(alias.name == "launch" for alias in statement.names)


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
    parts = (owner.value for owner in owners if isinstance(owner, ast.Attribute | ast.Subscript))
    return set[str]().union(*(_names(part, ast.Load) for part in parts))


def _names(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
