"""A syntax tree whose functions are parsed only when something looks inside them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from autodiff_fix.analysis.layout import Layout
from autodiff_fix.analysis.syntax import File
from autodiff_fix.sources import syntax
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.source import Source

# Below this, a function costs more to set aside than to parse.
_SMALLEST_BYTES = 100
_INSIDE = ("args", "body", "returns")
_TRAILING = re.compile(rb"\s*(?:#.*)?")


class Unread(ast.FunctionDef):
    """A function with its name, place and decorators. It turns into a plain one on first use."""

    code: str
    source: Source

    def __getattribute__(self, name: str) -> Any:
        if name in _INSIDE:
            _read(self)
        return object.__getattribute__(self, name)


@lru_cache(maxsize=128)
def sketch_of(source: Source) -> File:
    """Raises `SourceError`, and so may a look inside a function, where `source.parse` would."""
    pieces: list[bytes] = []
    set_aside: dict[int, bytes] = {}
    data, done, line = source.text.encode("utf-8", "surrogatepass"), 0, 1
    for start, name, indent, code in _outermost_functions(Layout(data, is_screened=True)):
        line += data.count(b"\n", done, start)
        breaks, margin = code.count(b"\n"), data[start : start + indent]
        pieces += data[done:start], b"%sdef %s():%s%s pass" % (margin, name, b"\n" * breaks, margin)
        set_aside[line] = code
        done, line = start + len(code), line + breaks
    try:
        text = b"".join([*pieces, data[done:]]).decode("utf-8", "surrogatepass")
        tree = syntax.parse(text, source.path)
    except SourceError:
        return File(source)
    _put_back(tree.body, set_aside, source)
    return File(source, None if set_aside else tree)


def _outermost_functions(layout: Layout) -> Iterator[tuple[int, bytes, int, bytes]]:
    data, done = layout.data, 0
    ends = [*(each.start for each in layout.headers[1:]), len(data)]
    for header, following in zip(layout.headers, ends, strict=False):
        is_short = following - header.start < _SMALLEST_BYTES
        is_plain = data.startswith(b"def", header.start + header.indent)
        if header.start < done or is_short or not is_plain or not layout.in_code([header.start]):
            continue
        if any(not each.is_class for each in header.around):
            continue
        code = _without_trailing_comments(layout.block(header.start))
        # A bracket in a string can make a block run on, over the definitions that follow.
        if b"\n" in code and not _statement_within(header.indent).search(code):
            done = header.start + len(code)
            yield header.start, header.name, header.indent, code


@cache
def _statement_within(indent: int) -> re.Pattern[bytes]:
    return re.compile(rb"\n[ \t]{0,%d}[^\s#)]" % indent)


def _without_trailing_comments(code: bytes) -> bytes:
    end = len(code)
    while (start := code.rfind(b"\n", 0, end)) >= 0 and _TRAILING.fullmatch(code, start, end):
        end = start
    return code[:end]


def _put_back(statements: list[ast.stmt], set_aside: dict[int, bytes], source: Source) -> None:
    """Takes each function that is found out of `set_aside`."""
    for node in statements:
        if not isinstance(node, ast.FunctionDef):
            inner = (*getattr(node, "handlers", ()), node)
            for block in (
                getattr(e, f, []) for e in inner for f in ("body", "orelse", "finalbody")
            ):
                _put_back(block, set_aside, source)
        elif code := set_aside.pop(node.lineno, None):
            vars(node).update(code=code.decode("utf-8", "surrogatepass"), source=source)
            node.__class__ = Unread


def _read(node: Unread) -> None:
    stub: ast.FunctionDef = node
    code, source = node.code, node.source
    stub.__class__ = ast.FunctionDef
    # Parsed on its own lines and columns, an indented function needs a statement around it.
    above = "\n" * (node.lineno - 2) + "if 1:\n" if node.col_offset else "\n" * (node.lineno - 1)
    try:
        tree = syntax.parse(above + code, source.path)
    except SourceError:
        tree = source.parse()
    whole = next(
        each
        for each in ast.walk(tree)
        if isinstance(each, ast.FunctionDef) and each.lineno == node.lineno
    )
    vars(node).update(vars(whole), decorator_list=node.decorator_list)
