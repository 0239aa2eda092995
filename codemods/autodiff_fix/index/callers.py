"""Finds the other files that a finding depends on: those that use the code at fault."""

from __future__ import annotations

import ast
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from autodiff_fix.index.grouping import grouped
from autodiff_fix.index.imports import Imports
from autodiff_fix.index.layout import Import, imports_in
from autodiff_fix.sources.ast_queries import Definition, line_range, names_written
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.sites import File

_CALLED_UNNAMED = {"__init__", "forward", "call"}
_LOADS_BY_NAME = (b"import_module(", b"__import__(", b"spec_from_file_location(", b"%run")


class Callers:
    def __init__(self, project: Project, imports: Imports) -> None:
        self._project, self._imports = project, imports
        self._by_imported_word: dict[Path, dict[str, list[Path]]] = {}
        self._by_word: dict[tuple[Path, str], list[Path]] = {}
        self._importers: dict[Path, dict[Path, list[Path]]] = {}

    def of(self, module: Path, names: Iterable[str]) -> list[Path]:
        """The files that import the module, directly or not, and have one of the names."""
        found, pending = {module}, [module]
        index = self._importer_index(self._imports.top_of(module))
        while pending:
            new = set(index.get(pending.pop(), ())) - found
            found |= new
            pending += new
        return self._naming(found - {module}, names)

    def possibly_of(self, module: Path, names: Iterable[str]) -> list[Path]:
        """Those that may reach it by `sys.path`, an installation, `importlib` or `%run`."""
        words = {module.stem, self._imports.top_of(module).stem} - {"__init__"}
        naming = (path for word in words for path in self._importing(word, self._project.root))
        found = {path for path in naming if not words.isdisjoint(self._unresolved_in(path))}
        spelled = b"|".join(re.escape(os.fsencode(each)) for each in words)
        named = re.compile(rb"""(?:["'./]|%%run\s+)(?:%s)\b""" % spelled)
        audience = self._imports.audience_of(self._imports.top_of(module))
        loading = [
            path
            for path in self._loading_by_name
            if path.is_relative_to(audience) or named.search(self._project.data(path) or b"")
        ]
        # What such a file loads, it may hand to any code that it imports.
        found.update(self._imports.imported_first([*found, *loading], lambda path: True))
        return self._naming(found - {module}, names)

    def files_with(self, module: Path, words: Sequence[str]) -> list[Path]:
        """The files around the module, imported or not, whose bytes hold all the words.

        The folder is read once for each first word, so that should be one that recurs.
        """
        folder = self._imports.audience_of(self._imports.top_of(module))
        if (key := (folder, words[0])) not in self._by_word:
            self._by_word[key] = self._naming(self._project.files(folder), words[:1])
        paths = self._by_word[key]
        for word in words[1:]:
            paths = self._naming(paths, [word])
        return paths

    def _naming(self, paths: Iterable[Path], names: Iterable[str]) -> list[Path]:
        spelled = [name.encode() for name in names]
        texts = ((path, self._project.data(path) or b"") for path in sorted(paths))
        return [path for path, text in texts if any(name in text for name in spelled)]

    def _unresolved_in(self, path: Path) -> Iterator[str]:
        for each in imports_in(self._imports.code(path)):
            if self._imports.resolve(each.module, each.level, path, path) is None:
                yield from _words_of(each)

    @cached_property
    def _loading_by_name(self) -> list[Path]:
        texts = ((path, self._project.data(path) or b"") for path in self._project.files())
        return [path for path, text in texts if any(each in text for each in _LOADS_BY_NAME)]

    def _importer_index(self, top: Path) -> dict[Path, list[Path]]:
        """Who imports what, among the files that name the top package or are in it."""
        if top not in self._importers:
            naming = self._importing(top.stem, self._imports.audience_of(top))
            own = [top] if top.suffix else self._project.files(top)
            self._importers[top] = grouped({*naming, *own}, self._imports.files_imported_by)
        return self._importers[top]

    def _importing(self, word: str, folder: Path) -> list[Path]:
        """A directory is read once, however many of its packages have findings."""

        def words_in(path: Path) -> set[str]:
            return {w for each in imports_in(self._imports.code(path)) for w in _words_of(each)}

        if folder not in self._by_imported_word:
            self._by_imported_word[folder] = grouped(self._project.files(folder), words_in)
        return self._by_imported_word[folder].get(word, [])


def names_leading_to(file: File, lines: Sequence[int]) -> list[str]:
    """What another file must name to run the code on those lines, which are in order."""
    statements = [each for each in file.tree.body if _holds_any(each, lines)]
    names = {name for each in statements for name in _names_bound(each)}
    methods = {name for each in statements for name in _methods_around(each, lines)}
    return sorted(names | (methods - _CALLED_UNNAMED))


def _words_of(statement: Import) -> Iterable[str]:
    return (*statement.module.split("."), *(name for name, _ in statement.names))


def _holds_any(node: ast.stmt, lines: Sequence[int]) -> bool:
    first, last = line_range(node)
    return bisect_left(lines, first) < bisect_right(lines, last)


def _names_bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, Definition | ast.ClassDef):
        return {statement.name}
    return names_written(statement)


def _methods_around(statement: ast.stmt, lines: Sequence[int]) -> Iterator[str]:
    for member in statement.body if isinstance(statement, Definition | ast.ClassDef) else ():
        if isinstance(member, Definition) and _holds_any(member, lines):
            yield member.name
