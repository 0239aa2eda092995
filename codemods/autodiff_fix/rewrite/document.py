"""A source's text and tree, addressed by spans."""

from __future__ import annotations

import ast
import re
from dataclasses import fields
from functools import cached_property, lru_cache

from autodiff_fix.changes import Change, Edit, Position, Span
from autodiff_fix.sources.ast_queries import Definition
from autodiff_fix.sources.sites import File, Site
from autodiff_fix.sources.source import Source


class CannotRewrite(Exception):
    """The change cannot be made in this code as it is laid out."""


def span_of(change: Change) -> Span:
    return next(v for f in fields(change) if isinstance(v := getattr(change, f.name), Span))


class Document:
    def __init__(self, source: Source) -> None:
        self.file = File(source)
        self.lines = source.lines

    @cached_property
    def _by_line(self) -> dict[int, list[ast.AST]]:
        index: dict[int, list[ast.AST]] = {}
        for node in ast.walk(self.file.tree):
            index.setdefault(getattr(node, "lineno", 0), []).append(node)
        return index

    def find(self, span: Span, *kinds: type) -> Site:
        for node in self._by_line.get(span.line, ()):
            if isinstance(node, kinds) and (site := Site(self.file, node)).span == span:
                return site
        raise CannotRewrite(f"the code on line {self.line(span)} is not what the rule saw")

    @cached_property
    def _function_by_line(self) -> dict[int, int]:
        functions = (each for each in ast.walk(self.file.tree) if isinstance(each, Definition))
        return {
            line: each.lineno
            for each in functions  # Outer ones come first.
            for line in range(each.body[0].lineno, (each.end_lineno or 0) + 1)
        }

    def function_around(self, span: Span) -> int:
        """The line of the innermost function whose body has its start, or 0."""
        return self._function_by_line.get(span.line, 0)

    def line(self, span: Span) -> int:
        """For a message."""
        return self.file.source.numbered(span.line)

    def text(self, first: Position, last: Position) -> str:
        lines = self.lines[first[0] - 1 : last[0]]
        lines[-1] = lines[-1][: last[1] - 1]
        lines[0] = lines[0][first[1] - 1 :]
        return "\n".join(lines)

    def edit(self, first: Position, last: Position, text: str) -> Edit:
        return Edit(Span(self.file.path, *first, *last), text)

    def line_end(self, line: int) -> Position:
        return line, len(self.lines[line - 1]) + 1

    def indentation(self, line: int) -> str:
        found = re.match(r"[ \t\f]*", self.lines[line - 1])
        return found[0].rpartition("\f")[2] if found else ""

    @cached_property
    def indent_unit(self) -> str:
        for node in ast.walk(self.file.tree):
            body = getattr(node, "body", None)
            if (
                isinstance(node, ast.stmt)
                and isinstance(body, list)
                and body[0].lineno > node.lineno
            ):
                outer, inner = self.indentation(node.lineno), self.indentation(body[0].lineno)
                if inner.startswith(outer) and inner != outer:
                    return inner[len(outer) :]
        return "    "

    @cached_property
    def lines_inside_strings(self) -> set[int]:
        strings = (
            n for n in ast.walk(self.file.tree) if isinstance(n, ast.Constant | ast.JoinedStr)
        )
        return {line for n in strings for line in range(n.lineno + 1, (n.end_lineno or 0) + 1)}


@lru_cache(maxsize=4)
def document_of(source: Source) -> Document:
    return Document(source)
