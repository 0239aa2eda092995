"""Questions about syntax trees that the snippet's makers share."""

from __future__ import annotations

import ast
import symtable
import warnings
from collections.abc import Iterator
from typing import TypeAlias
from weakref import WeakKeyDictionary

from autodiff_fix.sources.source import Source

Pattern: TypeAlias = "str | list[Pattern]"
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Import = ast.Import | ast.ImportFrom

_CHANGES_ITS_OBJECT = {
    *("append", "extend", "insert", "appendleft", "update", "setdefault", "add", "push"),
    *("clear", "pop", "popleft", "remove", "reset"),
}
_DETACHES = {"detach", "item", "stop_gradient", "numpy", "tolist"}
_MENTIONS: WeakKeyDictionary[ast.AST, tuple[str, ...]] = WeakKeyDictionary()
_NAMES: WeakKeyDictionary[ast.stmt, tuple[frozenset[str], frozenset[str]]] = WeakKeyDictionary()


def bound_names(statement: ast.stmt) -> frozenset[str]:
    """The global names that a top-level statement may bind, from within its functions too."""
    return _global_names(statement)[0]


def free_names(statement: ast.stmt) -> frozenset[str]:
    return _global_names(statement)[1]


def _global_names(statement: ast.stmt) -> tuple[frozenset[str], frozenset[str]]:
    if statement not in _NAMES:
        bound: set[str] = set()
        free: set[str] = set()
        try:
            with warnings.catch_warnings(action="ignore"):
                tables = [symtable.symtable(ast.unparse(statement), "<snippet>", "exec")]
        except SyntaxError:
            tables, free = [], set(read_names(statement))
        for table in tables:
            tables += table.get_children()
            for symbol in table.get_symbols():
                if table is tables[0] or (symbol.is_global() and not symbol.is_local()):
                    if symbol.is_assigned() or symbol.is_imported():
                        bound.add(symbol.get_name())
                    if symbol.is_referenced():
                        free.add(symbol.get_name())
        if isinstance(statement, ast.AugAssign):
            free |= bound
        _NAMES[statement] = frozenset(bound), frozenset(free)
    return _NAMES[statement]


def read_names(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def mentions(node: ast.AST) -> list[str]:
    """Every name, attribute and string key in a node."""
    if node not in _MENTIONS:
        kinds = ast.Name | ast.Attribute | ast.Subscript
        found = (key(each) for each in ast.walk(node) if isinstance(each, kinds))
        _MENTIONS[node] = tuple(dict.fromkeys(name for name in found if name))
    return list(_MENTIONS[node])


def called_names(node: ast.AST) -> set[str]:
    return {key(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}


def key(node: ast.AST | None) -> str:
    """The name by which a stand-in for this expression is known: its last word."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
        case ast.Subscript(value=value) if key(value):
            return f"{key(value)} item"
        case ast.Call(func=function) if key(function):
            return f"{key(function)} result"
        case ast.Starred(value=value):
            return key(value)
    return ""


def pattern(target: ast.expr) -> Pattern:
    if isinstance(target, ast.Tuple | ast.List):
        return [pattern(part) for part in target.elts]
    return key(target) or "value"


def root_name(node: ast.AST) -> str:
    """`model` in `model.layers[0].build()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.Assign):
        return statement.targets
    if isinstance(statement, ast.AnnAssign | ast.AugAssign | ast.For):
        return [statement.target]
    return []


def head(statement: ast.stmt) -> list[ast.AST]:
    """The parts of a statement that run on its own lines."""
    match statement:
        case ast.For(target=target, iter=items):
            return [target, items]
        case ast.If(test=test) | ast.While(test=test):
            return [test]
        case ast.With(items=items):
            return list(items)
    return [] if isinstance(statement, ast.Try | ast.Match) else [statement]


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Outermost first. Expressions hold none, and are most of a tree."""
    nodes = [node]
    for each in nodes:
        if isinstance(each, ast.stmt):
            yield each
        for block in ("body", "handlers", "cases", "orelse", "finalbody"):
            nodes += () if isinstance(each, ast.expr) else getattr(each, block, ())


def parameters(function: Function) -> list[str]:
    arguments = function.args
    return [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def changed_names(statement: ast.stmt) -> set[str]:
    """The names that a statement assigns, or whose object it changes."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        function = statement.value.func
        holder = getattr(function, "value", None)
        changes = key(function) in _CHANGES_ITS_OBJECT or key(function).endswith("_")
        return _written(holder) if holder and changes else set()
    if isinstance(statement, ast.Delete):
        return {name for target in statement.targets for name in _written(target)}
    if isinstance(statement, ast.With):
        return {
            it
            for each in statement.items
            if each.optional_vars
            for it in _written(each.optional_vars)
        }
    return {name for target in targets(statement) for name in _written(target)}


def _written(target: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return {name for part in target.elts for name in _written(part)}
    while isinstance(target, ast.Subscript | ast.Starred) or key(target) in ("data", "grad"):
        if isinstance(target, ast.Name):
            break
        target = target.value  # type: ignore[attr-defined]
    return {key(target)} - {""}


def attached_names(node: ast.AST, skipped: tuple[type, ...] = ()) -> set[str]:
    """The names that a node reads, but for those whose graph it drops."""
    if isinstance(node, skipped) or (isinstance(node, ast.Call) and key(node.func) in _DETACHES):
        return set()
    is_read = isinstance(getattr(node, "ctx", None), ast.Load)
    own = {key(node)} if is_read and isinstance(node, ast.Name | ast.Attribute) else set()
    return own.union(*(attached_names(each, skipped) for each in ast.iter_child_nodes(node)))


def head_mentions(statement: ast.stmt) -> list[str]:
    return [name for part in head(statement) for name in mentions(part)]


def head_calls(statement: ast.stmt) -> set[str]:
    is_run = not isinstance(statement, Definition)
    return {name for part in head(statement) if is_run for name in called_names(part)}


def own_statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """In order, without the insides of the functions and classes that the scope defines."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, Definition | ast.expr):
            yield from own_statements(child)


def extent(source: Source, node: ast.stmt | ast.expr) -> tuple[int, int]:
    """The offsets of a node in the text, with its decorators."""

    def offset(line: int, byte: int) -> int:
        before = source.lines[line - 1].encode(errors="surrogatepass")[:byte]
        return source.offset(line, len(before.decode(errors="surrogatepass")) + 1)

    start = offset(node.lineno, node.col_offset)
    for decorator in getattr(node, "decorator_list", [])[:1]:
        start = source.text.rindex("@", 0, offset(decorator.lineno, decorator.col_offset))
    return start, offset(node.end_lineno or 0, node.end_col_offset or 0)
