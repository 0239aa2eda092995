"""Which files and functions of a project can lead to autodiff, across its imports."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from weakref import proxy

from autodiff_fix.analysis.imports import imports_of
from autodiff_fix.analysis.layout import Layout, line_before
from autodiff_fix.analysis.outlines import (
    Import,
    Outline,
    autodiff_in,
    import_statements,
    is_trace,
    origin_of_import,
    outline_of,
    parse_import,
)
from autodiff_fix.analysis.screening import Screen
from autodiff_fix.sources.project import Project, for_each_project

# A name that an import makes available, and the ways to autodiff through it.
Way = tuple[str, tuple[bytes, ...]]
_LOADS_BY_NAME = (b"import_module(", b"__import__(", b"spec_from_file_location(", b"%run")
_MOST_CACHED = 12_000
_SEPARATORS = bytes.maketrans(b".,()#;:\\", b" " * 8)


class Relevance:
    def __init__(self, project: Project) -> None:
        self._project: Project = proxy(project)
        self._imports = imports_of(project)
        self._own: dict[str, list[int]] = {}
        self._outlines: dict[tuple[Path, bool], Outline] = {}
        self._exports: dict[str, dict[str, tuple[bytes, ...]]] = {}
        self._sizes: dict[str, int] = {}
        self._ways: dict[str, dict[tuple[bytes, bytes], list[Way]]] = defaultdict(dict)
        self._imports_in: dict[Path, tuple[Path, ...]] = {}
        self._by_imported_word: dict[Path, dict[bytes, list[Path]]] = {}
        self._importers: dict[Path, dict[Path, list[Path]]] = {}

    def outline(self, path: Path, data: bytes | None = None, *, screened: bool = False) -> Outline:
        """If it is `screened`, it leaves out what is not worth a look in a library."""
        if (path, screened) not in self._outlines:
            if len(self._outlines) > _MOST_CACHED:
                for cache in (self._own, self._outlines, self._exports, self._sizes, self._ways):
                    cache.clear()
                self._imports.forget()
            code = self._code(path, data)
            layout = Layout(code, is_screened=screened)
            self._sizes[str(path)] = len(code)
            own = layout.in_code(self._autodiff_in(path, code))
            imported = self._imported(path, layout)
            if screened and (own or imported):
                screen = Screen(layout)
                own = [o for o in own if not is_trace(code, o) or screen.trace_matters(o)]
                imported = screen.repeated(imported)
            self._outlines[path, screened] = outline_of(layout, own + imported)
        return self._outlines[path, screened]

    def exports(self, module: Path) -> dict[str, tuple[bytes, ...]]:
        """The ways to autodiff through each name of a module, or of a package's `__init__`."""
        file = self._imports.file_of(module)
        if file is None:
            return {}
        if (found := self._exports.get(str(file))) is None:
            found = self._exports[str(file)] = {}  # Modules may import each other.
            is_plain = file.name != "__init__.py" and self._imports.top_of(file) != file
            if is_plain and str(file) in self._sizes and self._own.get(str(file)) == []:
                return found
            code = self._code(file, None)
            self._sizes[str(file)] = len(code)
            offsets = self._autodiff_in(file, code)
            layout = Layout(code, is_screened=bool(offsets) and self._imports.is_in_library(file))
            offsets = layout.in_code(offsets)
            if file.name == "__init__.py":
                statements = (each for s in import_statements(code) for each in parse_import(*s))
                found.update(
                    way
                    for each in statements
                    if each.names
                    for way in self._ways_of(each, file, wholes=False)
                )
            elif not is_plain:
                # A script's helper may just pass the work on. In a package that is too far.
                offsets = offsets + self._imported(file, layout)
            found.update(outline_of(layout, offsets).exports)
        return found

    def size_of(self, file: Path) -> int:
        self.exports(file)
        return self._sizes[str(file)]

    def importers_of(self, module: Path) -> list[Path]:
        """The project's files that import the module, directly or not."""
        found, pending = {module: None}, [module]
        index = self._importer_index(self._imports.top_of(module))
        while pending:
            for path in index.get(pending.pop(), ()):
                if path not in found:
                    found[path] = None
                    pending.append(path)
        return list(found)[1:]

    def possible_importers_of(self, module: Path) -> list[Path]:
        """The files that may reach it by `sys.path`, an installation, `importlib` or `%run`."""
        words = {module.stem, self._imports.top_of(module).stem} - {"__init__"}
        root, spelled = self._project.root, [os.fsencode(each) for each in words]
        naming = (path for word in spelled for path in self._files_naming(word, root))
        found = [path for path in naming if not words.isdisjoint(self._unresolved_in(path))]
        named = re.compile(rb"""(?:["'./]|%%run\s+)(?:%s)\b""" % b"|".join(map(re.escape, spelled)))
        found += (p for p in self._loading_by_name if named.search(self._project.data(p) or b""))
        return [path for path in dict.fromkeys(found) if path != module]

    def _unresolved_in(self, path: Path) -> Iterator[str]:
        for statement in import_statements(self._code(path, None)):
            for each in parse_import(*statement):
                if self._resolve(each, path) is None:
                    yield from (*each.module.split("."), *(name for name, _ in each.names))

    @cached_property
    def _loading_by_name(self) -> list[Path]:
        texts = ((path, self._project.data(path) or b"") for path in self._project.files())
        return [path for path, text in texts if any(each in text for each in _LOADS_BY_NAME)]

    def _autodiff_in(self, path: Path, code: bytes) -> list[int]:
        if str(path) not in self._own:
            self._own[str(path)] = autodiff_in(code)
        return self._own[str(path)]

    def _imported(self, path: Path, layout: Layout) -> list[int]:
        """The offsets at which the code names something imported that leads to autodiff."""
        code, offsets = layout.data, set()
        for ways in self._ways_of_imports(path, code):
            for name, methods in ways:
                spelled = name.encode()
                uses = [o for o in layout.mentions(spelled) if not _is_imported_there(code, o)]
                for method in methods if uses else ():
                    offsets.update(layout.uses_of_method(spelled, method) if method else uses)
        return sorted(offsets)

    def _ways_of_imports(self, path: Path, code: bytes) -> Iterator[Sequence[Way]]:
        """The files of a package mostly import the same things, from the same places."""
        spelled = str(path)
        top, neighbours = self._imports.vantage_point(path)
        in_package = self._ways[f"{top}{os.sep}*"]
        for text in import_statements(code):
            level, names = origin_of_import(text)
            if level or not neighbours.isdisjoint(names):
                known = self._ways[spelled.rsplit(os.sep, level or 1)[0]]
            elif names:
                known = in_package
            else:
                continue
            if (ways := known.get(text)) is None:
                ways = known[text] = [
                    w for e in parse_import(*text) for w in self._ways_of(e, path)
                ]
            if ways:
                yield ways

    def _ways_of(self, statement: Import, importer: Path, *, wholes: bool = True) -> Iterator[Way]:
        module = self._resolve(statement, importer)
        if module is None:
            return
        exports = self.exports(module)
        for name, alias in statement.names or [("*", "*")]:
            if name == "*":
                yield from list(exports.items())
            elif name in exports:
                yield alias, exports[name]
            elif wholes and (child := self._imports.child(module, name)):
                yield from [
                    (f"{alias}.{inner}", ways) for inner, ways in self.exports(child).items()
                ]

    def _resolve(self, statement: Import, importer: Path) -> Path | None:
        return self._imports.resolve(statement.module, statement.level, importer, importer)

    def _importer_index(self, top: Path) -> dict[Path, list[Path]]:
        """Who imports what, among the files that name the top package or are in it."""
        if top not in self._importers:
            index = self._importers[top] = {}
            audience = self._imports.audience_of(top)
            paths = self._files_naming(os.fsencode(top.stem), audience)
            own = self._project.files(top) if top.is_dir() else [top]
            for path in dict.fromkeys((*paths, *own)):
                if path not in self._imports_in:
                    self._imports_in[path] = tuple(self._imported_files(path))
                for imported in self._imports_in[path]:
                    index.setdefault(imported, []).append(path)
        return self._importers[top]

    def _files_naming(self, word: bytes, folder: Path) -> list[Path]:
        """A directory is read once, however many of its packages have findings."""
        if folder not in self._by_imported_word:
            index = self._by_imported_word[folder] = defaultdict(list)
            for path in self._project.files(folder):
                parts = chain.from_iterable(import_statements(self._code(path, None)))
                for each in set(b" ".join(parts).translate(_SEPARATORS).split()):
                    index[each].append(path)
        return self._by_imported_word[folder].get(word, [])

    def _imported_files(self, path: Path) -> set[Path]:
        modules = []
        for statement in import_statements(self._code(path, None)):
            for each in parse_import(*statement):
                if found := self._resolve(each, path):
                    modules += [
                        found,
                        *(self._imports.child(found, name) for name, _ in each.names),
                    ]
        return {file for module in modules if module and (file := self._imports.file_of(module))}

    def _code(self, path: Path, data: bytes | None) -> bytes:
        data = self._project.data(path) if data is None else data
        if data and (not path.name.endswith(".py") or b"\r" in data or b"\0" in data):
            source = self._project.source(path)
            return source.text.encode("utf-8", "replace") if source else data
        return data or b""


def _is_imported_there(code: bytes, offset: int) -> bool:
    return line_before(code, offset).lstrip().startswith((b"from ", b"import "))


@for_each_project
def relevance_of(project: Project) -> Relevance:
    return Relevance(project)
