"""Finds the other files that a finding depends on: those that use the code at fault."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.relevance import relevance_of
from autodiff_fix.analysis.syntax import Definition, File, names_written
from autodiff_fix.changes import Span
from autodiff_fix.sources.errors import SourceError


def with_callers(facts: Facts, places: Iterable[Span]) -> list[File]:
    """The entries so far, after the files that import one of the places and name what is there."""
    lines: dict[Path, set[int]] = defaultdict(set)
    for place in places:
        lines[place.path].add(place.line)
    project, relevance = facts.project, relevance_of(facts.project)
    known = {file.path for file in facts.entries}
    wanted = {
        file.path: [name.encode() for name in _names_around(file, lines[file.path])]
        for file in facts.files
        if file.path in lines and not file.source.is_notebook
    }
    callers = []
    for module, names in wanted.items():
        for path in relevance.importers_of(module) if names else ():
            data = project.data(path) if path not in known else None
            if data and any(name in data for name in names):
                known.add(path)
                try:
                    callers.append(File(project.load(path)))
                except SourceError:
                    facts.unreadable_callers.append(path)
    # Importers come first, so that their calls are seen before a function is run on its own.
    return [*callers, *facts.entries]


def _names_around(file: File, lines: set[int]) -> Iterator[str]:
    for statement in file.tree.body:
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        if not lines.isdisjoint(range(first, (statement.end_lineno or first) + 1)):
            if isinstance(statement, Definition | ast.ClassDef):
                yield statement.name
                yield from (
                    m.name
                    for m in statement.body
                    if isinstance(m, Definition)
                    and m.lineno <= max(lines)
                    and (m.end_lineno or 0) >= min(lines)
                    and m.name not in ("__init__", "forward", "call")
                )
            else:
                yield from names_written(statement)
