"""Changes within a statement."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autodiff_fix.changes import (
    AddParameter,
    Change,
    Detach,
    Edit,
    RemoveArgument,
    Replace,
    SetArgument,
    Span,
    Surround,
)
from autodiff_fix.rewrite.document import Document, span_of

_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


def edits(document: Document, changes: Sequence[Change]) -> Iterator[Edit]:
    lists: dict[Span, list[SetArgument | RemoveArgument | AddParameter]] = {}
    for change in changes:
        match change:
            case Replace():
                yield Edit(change.at, change.code)
            case Surround():
                yield from _surround(document, change.at, change.before, change.after)
            case Detach():
                is_atom = isinstance(document.find(change.at, ast.expr).node, _ATOMS)
                around = ("", ".detach()") if is_atom else ("(", ").detach()")
                yield from _surround(document, change.at, *around)
            case SetArgument() | RemoveArgument() | AddParameter():
                lists.setdefault(span_of(change), []).append(change)
    if lists:
        from autodiff_fix.rewrite import signatures

        for span, own in lists.items():
            yield from signatures.edits(document, span, own)


def _surround(document: Document, span: Span, before: str, after: str) -> Iterator[Edit]:
    if before:
        yield document.edit(span.start, span.start, before)
    if after:
        yield document.edit(span.end, span.end, after)
