"""Finds the other files that a finding depends on: those that use the code at fault."""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from autodiff_fix.analysis.facts import Facts, Reach
from autodiff_fix.analysis.imports import imports_of
from autodiff_fix.analysis.layout import Layout
from autodiff_fix.analysis.relevance import relevance_of
from autodiff_fix.analysis.syntax import Definition, File, line_range, names_written
from autodiff_fix.changes import Span
from autodiff_fix.sources.errors import SourceError

_CALLED_UNNAMED = {"__init__", "forward", "call"}


def with_callers(facts: Facts, places: Iterable[Span], *, is_for_a_fix: bool) -> Reach:
    """The reach so far, and the files that import one of the places and name what is there.

    A fix must also spare the files that only may import them, which takes a search of the project.
    """
    lines: dict[Path, set[int]] = defaultdict(set)
    for place in places:
        lines[place.path].add(place.line)
    project, reach = facts.project, facts.reach
    callers: dict[Path, File] = {}
    bystanders = {source.path: source for source in reach.bystanders}
    unreadable = list(reach.unreadable)
    known = {*unreadable, *(file.path for file in reach.entries)}
    for file in facts.files_run:
        if file.path not in lines or file.source.is_notebook:
            continue
        for path, is_run in _users_of(facts, file, sorted(lines[file.path]), is_for_a_fix):
            if path in known:
                continue
            try:
                source = bystanders.pop(path, None) or project.load(path)
                if is_run or path in callers:
                    callers[path] = callers.get(path) or File(source)
                else:
                    bystanders[path] = source
            except SourceError:
                unreadable.append(path)
                known.add(path)
    # Importers come first, so that their calls are seen before a function is run on its own.
    return Reach(
        (*callers.values(), *reach.entries),
        tuple(bystanders[path] for path in sorted(bystanders)),
        tuple(unreadable),
    )


def _users_of(
    facts: Facts, file: File, lines: list[int], is_for_a_fix: bool
) -> Iterator[tuple[Path, bool]]:
    """Each importer that names what is on those lines, and whether it is to be run."""
    statements = [each for each in file.tree.body if _holds_any(each, lines)]
    names = {name.encode() for each in statements for name in _names_bound(each)}
    if not names:
        return
    around = {name for each in statements for name in _methods_around(each, lines)}
    methods = {name.encode() for name in around - _CALLED_UNNAMED}
    project, imports = facts.project, imports_of(facts.project)
    importers = relevance_of(project).importers_of(file.path)
    texts = {path: project.data(path) or b"" for path in importers}
    users = [path for path in importers if any(name in texts[path] for name in names | methods)]
    # Half of a library may have a `fit`. Only those parts are run that can get such an object.
    holders = _holders(texts, names) if any(map(imports.is_in_library, users)) else set()
    for path in users:
        yield path, path in holders or not imports.is_in_library(path)
    for path in relevance_of(project).possible_importers_of(file.path) if is_for_a_fix else ():
        text = project.data(path) or b""
        if path not in texts and any(name in text for name in names | methods):
            yield path, False


def _holders(texts: dict[Path, bytes], names: set[bytes]) -> set[Path]:
    """The files that use one of the names, or a function or class that uses one, and so on."""
    layouts = {path: Layout(text) for path, text in texts.items()}
    found, seen, pending = set(), set(names), list(names)
    while pending:
        name = pending.pop()
        for path, layout in layouts.items():
            for offset in layout.mentions(name):
                found.add(path)
                for carrier in set(layout.names_bound_at(offset)) - seen:
                    seen.add(carrier)
                    pending.append(carrier)
    return found


def _holds_any(node: ast.stmt, lines: list[int]) -> bool:
    first, last = line_range(node)
    return bisect_left(lines, first) < bisect_right(lines, last)


def _names_bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, Definition | ast.ClassDef):
        return {statement.name}
    return names_written(statement)


def _methods_around(statement: ast.stmt, lines: list[int]) -> Iterator[str]:
    for member in statement.body if isinstance(statement, Definition | ast.ClassDef) else ():
        if isinstance(member, Definition) and _holds_any(member, lines):
            yield member.name
