"""Finds the file behind an import, as Python would for that script or package."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from autodiff_fix.index.layout import imports_in
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.source import may_be_embedded

_NO_CODE = re.compile(rb'"|\\n')
EVERY_NAME, MODULE = "*", ""


class Link(NamedTuple):
    """What an import takes from a file: a name under an alias, `EVERY_NAME` or the `MODULE`."""

    file: Path
    name: str
    alias: str = ""


class Imports:
    """A module is given as its `.py` file, and a package as its directory."""

    def __init__(self, project: Project, foreign_packages: Set[str]) -> None:
        self._project = project
        self._root = project.root
        self._foreign = {*foreign_packages, *sys.builtin_module_names}
        self._links: dict[Path, list[Link]] = {}
        # Paths are slow to hash and compare, so the caches go by their text, and each directory
        # has one object.
        self._directories: dict[str, Path] = {}
        self._parents: dict[str, Path] = {}
        self._tops: dict[Path, Path | None] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._resolved: dict[object, Path | None] = {}
        self._files: dict[str, Path | None] = {}
        self._children: dict[tuple[str, str], Path | None] = {}
        self._search_paths: dict[Path, tuple[Path, ...]] = {}

    def resolve(self, dotted: str, level: int, importer: Path, script: Path) -> Path | None:
        """`script` is the program that is being run; its directory is searched too."""
        if not level and dotted.partition(".")[0] in self._foreign:
            return None
        home = self.parent_of(importer)
        start = home if script is importer else self.parent_of(script)
        key = (dotted, level, id(home), id(start))
        if key not in self._resolved:
            parts = dotted.split(".") if dotted else []
            self._resolved[key] = self._search(parts, level, home, start)
        return self._resolved[key]

    def code(self, path: Path) -> bytes:
        """The file's program as UTF-8 with plain line ends, or nothing if it cannot be read."""
        data = self._project.data(path) or b""
        is_plain = path.name.endswith(".py") and b"\r" not in data and b"\0" not in data
        if data and (not is_plain or may_be_embedded(data)):
            source = self._project.source(path)
            # The strings of a broken notebook may be code, and then its error is to be reported.
            return source.text.encode("utf-8", "replace") if source else _NO_CODE.sub(b"\n", data)
        return data

    def links_of(self, path: Path) -> list[Link]:
        """What the file imports from the project, judged from its bytes."""
        if path not in self._links:
            self._links[path] = list(dict.fromkeys(self._find_links(path)))
        return self._links[path]

    def _find_links(self, path: Path) -> Iterator[Link]:
        for statement in imports_in(self.code(path)):
            module = self.resolve(statement.module, statement.level, path, path)
            if module is None:
                continue
            file = self.file_of(module)
            for name, alias in statement.names or [(MODULE, "")]:
                if file:
                    yield Link(file, name, alias)
                if name and (child := self.child(module, name)) and (inner := self.file_of(child)):
                    yield Link(inner, MODULE)

    def files_imported_by(self, path: Path) -> Iterable[Path]:
        return dict.fromkeys(link.file for link in self.links_of(path))

    def imported_first(self, starts: Sequence[Path], admits: Callable[[Path], bool]) -> list[Path]:
        """The files and the admitted ones that they import, each after those that it imports."""
        order: list[Path] = []
        seen: set[Path] = set()
        pending = [(path, False) for path in reversed(starts)]
        while pending:
            path, is_done = pending.pop()
            if is_done:
                order.append(path)
            elif path not in seen:
                seen.add(path)
                pending.append((path, True))
                pending += ((each, False) for each in self.files_imported_by(path) if admits(each))
        return order

    def parent_of(self, path: Path) -> Path:
        spelled = str(path)
        parent = self._parents.get(spelled)
        if parent is None:
            parent = self._parents[spelled] = self._directory(os.path.dirname(spelled))
        return parent

    def top_of(self, module: Path) -> Path:
        """The outermost package around a file, or else the file."""
        home = self.parent_of(module)
        if home not in self._tops:
            self._tops[home] = self.top_of(home) if self.file_of(home) and home != module else None
        return self._tops[home] or module

    def audience_of(self, top: Path) -> Path:
        """The directory outside which no file can import a top package or a loose module."""
        folder = self.parent_of(top)
        while folder != self._root and folder.name.isidentifier():
            folder = self.parent_of(folder)
        return folder if folder.is_relative_to(self._root) else self._root

    def _search(self, parts: list[str], level: int, home: Path, script_home: Path) -> Path | None:
        if level:
            for _ in range(level - 1):
                home = self.parent_of(home)
            return self._descend(home, parts)
        for start in (home,) if home is script_home else (home, script_home):
            for directory in self._search_path(start):
                if found := self._descend(directory, parts):
                    return found
        # A folder of scripts may have a needless `__init__.py`. A single name proves too little.
        folders = (each for each in home.parents if each.is_relative_to(self._root))
        inside = (self._descend(self._directory(str(each)), parts) for each in folders)
        return next(filter(None, inside), None) if len(parts) > 1 else None

    def child(self, package: Path, name: str) -> Path | None:
        spelled = str(package)
        listing = self._listings.get(spelled) or self._listing(package)
        if name not in listing and f"{name}.py" not in listing:
            return None
        key = spelled, name
        if key not in self._children:
            found = None
            if name in listing:
                folder = self._directory(os.path.join(*key))
                found = folder if any(e.endswith(".py") for e in self._listing(folder)) else None
            if f"{name}.py" in listing and not (found and self.file_of(found)):
                found = package / f"{name}.py"
            self._children[key] = found
        return self._children[key]

    def file_of(self, module: Path) -> Path | None:
        spelled = str(module)
        if spelled.endswith((".py", ".ipynb")):
            return module
        if spelled not in self._files:
            is_package = "__init__.py" in self._listing(module)
            self._files[spelled] = module / "__init__.py" if is_package else None
        return self._files[spelled]

    def _descend(self, directory: Path, parts: list[str]) -> Path | None:
        found: Path | None = directory
        for position, part in enumerate(parts, 1):
            if found is None:
                break
            is_on_the_way = position < len(parts) and part in self._listing(found)
            # On the way to a module, a folder needs no Python file of its own.
            folder = self._directory(os.path.join(found, part)) if is_on_the_way else None
            found = self.child(found, part) or folder
        return found

    def _search_path(self, start: Path) -> tuple[Path, ...]:
        if start not in self._search_paths:
            top = self.parent_of(self.top_of(start)) if self.file_of(start) else start
            # A script may also be run from any directory above it, or with the project installed.
            above = [each for each in top.parents if each.is_relative_to(self._root)]
            packages = [] if top == start else [start]
            places = (top, *packages, *above, self._root, self._root / "src")
            self._search_paths[start] = tuple(self._directory(str(each)) for each in places)
        return self._search_paths[start]

    def _directory(self, spelled: str) -> Path:
        if spelled not in self._directories:
            self._directories[spelled] = Path(spelled)
        return self._directories[spelled]

    def _listing(self, directory: Path) -> frozenset[str]:
        spelled = str(directory)
        listing = self._listings.get(spelled)
        if listing is None:
            listing = frozenset() if spelled.endswith(".py") else self._project.importable(spelled)
            self._listings[spelled] = listing
        return listing
