"""The names that a fix binds. Two fixes that took the same one to be free must take turns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from autodiff_fix.changes import AddParameter, Change, Enclose, Insert, Replace, Surround
from autodiff_fix.rewrite.document import document_of, span_of
from autodiff_fix.sources.project import Project

_ASSIGNMENT = re.compile(r"^ *\(?([\w.]+(?:, [\w.]+)*)\)? = (.*)", re.MULTILINE)
_DEFINITION = re.compile(r"^def (\w+)|^with .* as (\w+):", re.MULTILINE)


def names_bound(changes: Iterable[Change], project: Project) -> Iterator[str]:
    """Each with its scope. A name that only gets a form of its own value is left out."""
    for change in changes:
        span = span_of(change)
        document = document_of(project.load(span.path))
        if isinstance(change, AddParameter):
            yield f"{span.path}:{span.line}:{change.name}"
            continue
        old = document.text(span.start, span.end) if isinstance(change, Replace) else ""
        for name in _names_in(_new_code(change), old):
            yield f"{span.path}:{document.function_around(span)}:{name}"


def _new_code(change: Change) -> str:
    match change:
        case Insert() | Replace():
            return change.code
        case Surround():
            return f"{change.before}...{change.after}"
        case Enclose():
            return change.header
    return ""


def _names_in(code: str, old: str) -> Iterator[str]:
    bound = [
        (name, value) for all_, value in _ASSIGNMENT.findall(code) for name in all_.split(", ")
    ]
    bound += ((function or alias, "") for function, alias in _DEFINITION.findall(code))
    for name, value in bound:
        if name != "_" and not re.search(rf"(?<![\w.]){re.escape(name)}\b", f"{value} {old}"):
            yield name
