"""Turns change records into edits. LibCST is imported only when a change needs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from autodiff_fix.changes import Change, Edit, Span
from autodiff_fix.rewrite import expressions, statements
from autodiff_fix.rewrite.bindings import names_bound
from autodiff_fix.rewrite.document import CannotRewrite, Document, document_of, span_of
from autodiff_fix.sources.project import Project

__all__ = ["CannotRewrite", "names_bound", "render"]


def render(changes: Iterable[Change], project: Project) -> tuple[Edit, ...]:
    by_file: dict[Path, list[Change]] = defaultdict(list)
    for change in dict.fromkeys(changes):
        by_file[span_of(change).path].append(change)
    edits = []
    for path, own in sorted(by_file.items()):
        document = document_of(project.load(path))
        parts = [*expressions.edits(document, own), *statements.edits(document, own)]
        edits += _joined(document, parts)
    return tuple(edits)


def _joined(document: Document, edits: list[Edit]) -> list[Edit]:
    """In order, with those that touch made one, so that their order cannot be lost."""
    ordered = sorted(edits, key=lambda edit: edit.span)
    for before, after in pairwise(ordered):
        if before.span.end > after.span.start:
            line = document.line(after.span)
            raise CannotRewrite(f"two parts of the change overlap on line {line}")
    joined: list[Edit] = []
    for edit in ordered:
        last, span = joined[-1].span if joined else None, edit.span
        if last and last.end == span.start:
            whole = Span(span.path, last.line, last.column, span.end_line, span.end_column)
            edit = Edit(whole, joined.pop().text + edit.text)
        joined.append(edit)
    return joined
