"""Names for new code: the author's own, and none that is taken."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import count, dropwhile, takewhile

from autodiff_fix.changes import Change, Insert, Side
from autodiff_fix.execution.bindings import variable_in
from autodiff_fix.execution.context import Frame
from autodiff_fix.execution.values import HeapObject, Instance, Scope, Table, Value, identity
from autodiff_fix.frameworks import known_vocabulary
from autodiff_fix.sources.ast_queries import parameters
from autodiff_fix.sources.sites import File, Site

_PATH_DEPTH = 3


def unused_name(wanted: str, where: Site, taken: Collection[str] = ()) -> str:
    """A variable name that the scope of `where`, or `where` if it is a function, does not use."""
    scope = where if isinstance(where.node, ast.FunctionDef | ast.AsyncFunctionDef) else where.scope
    own = (
        parameters(scope.node)
        if isinstance(scope.node, ast.FunctionDef | ast.AsyncFunctionDef)
        else ()
    )

    def is_used(name: str) -> bool:
        if name in taken or name in own or keyword.iskeyword(name) or hasattr(builtins, name):
            return True
        if isinstance(scope.node, ast.Module):
            return name in where.file.defined_names or bool(variable_in(scope, name).mentions)
        return bool(scope.names(name))

    return next(name for name in numbered(wanted) if not is_used(name))


def numbered(name: str) -> Iterator[str]:
    return (f"{name}_{number}" if number > 1 else name for number in count(1))


def assigned_name(value: Site) -> str:
    """The plain variable that the expression is assigned to, or an empty string."""
    targets = getattr(value.parent.node, "targets", ())
    return getattr(targets[0], "id", "") if targets else ""


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


class Speller:
    """Writes a framework's names as each file does, and collects the imports that are missing."""

    def __init__(self) -> None:
        self.imports: list[Change] = []

    def __call__(self, file: File, dotted: str) -> str:
        package, _, name = dotted.rpartition(".")
        canonical, usual_imports = known_vocabulary().canonical, known_vocabulary().usual_imports
        imports = [each for each in file.tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
        for statement in imports:
            for alias in statement.names:
                if isinstance(statement, ast.ImportFrom):
                    if canonical(f"{statement.module}.{alias.name}") == dotted:
                        return alias.asname or alias.name
                elif canonical(alias.name) == package and (alias.asname or "." not in alias.name):
                    return f"{alias.asname or alias.name}.{name}"
        usual = next(alias for alias, module in usual_imports.items() if module == package)
        is_fragment = bool(file.names(usual)) and usual not in file.defined_names
        if not is_fragment:
            code = f"import {package}" + (f" as {usual}" if usual != package else "")
            self.imports.append(_import(file, code, is_standard=package in sys.stdlib_module_names))
        return f"{usual}.{name}"


def _import(file: File, code: str, *, is_standard: bool) -> Insert:
    """At the start or the end of the file's first group of imports."""

    def is_import(statement: ast.stmt) -> bool:
        return isinstance(statement, ast.Import | ast.ImportFrom)

    body = file.tree.body[ast.get_docstring(file.tree) is not None :]
    group = list(takewhile(is_import, dropwhile(lambda each: not is_import(each), body)))
    if not group or any(
        isinstance(each, ast.FunctionDef | ast.ClassDef) for each in body[: body.index(group[0])]
    ):
        return Insert(Side.BEFORE, Site(file, body[0]).span, code + "\n\n")
    ordinary = [each for each in group if getattr(each, "module", "") != "__future__"]
    if is_standard and ordinary:
        return Insert(Side.BEFORE, Site(file, ordinary[0]).span, code)
    return Insert(Side.AFTER, Site(file, group[-1]).span, code)


def path_to(target: HeapObject, frame: Frame) -> str | None:
    """An expression that gives the object in that frame, such as `self.model`."""
    for depth in range(_PATH_DEPTH):
        level: Iterable[tuple[str, Value]] = _variables_of(frame)
        for _ in range(depth):
            level = parts_of(level)
        if path := next((path for path, value in level if identity(value) is target), None):
            return path
    return None


def _variables_of(frame: Frame) -> Iterator[tuple[str, Value]]:
    inner: list[Scope] = []
    scope: Scope | None = frame.scope
    while scope is not None:
        yield from (e for e in scope.cells.items() if not any(e[0] in s.cells for s in inner))
        inner.append(scope)
        scope = scope.parent


def parts_of(named: Iterable[tuple[str, Value]]) -> Iterator[tuple[str, Value]]:
    """The attributes and entries of the values, each with the expression that gives it."""
    return (
        (f"{path}[{name}]" if isinstance(value, Table) else f"{path}.{name}", inner)
        for path, value in named
        if isinstance(value, Instance | Table)
        for name, inner in value.cells.items()
    )


def listed(names: Collection[str]) -> str:
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
