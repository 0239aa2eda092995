"""Finds the file behind an import, as Python would for that script or package."""

from __future__ import annotations

import os
from pathlib import Path
from weakref import WeakKeyDictionary

from autodiff_fix.frameworks.names import is_outside_project
from autodiff_fix.sources.project import Project


class Imports:
    """A module is given as its `.py` file, and a package as its directory."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, frozenset[str]] = {}
        self._search_paths: dict[Path, tuple[Path, ...]] = {}

    def resolve(self, dotted: str, level: int, importer: Path, script: Path) -> Path | None:
        """`script` is the program that is being run; its directory is searched too."""
        parts = dotted.split(".") if dotted else []
        if level:
            parents = importer.parents
            return self._descend(parents[level - 1], parts) if level <= len(parents) else None
        if is_outside_project(parts[0]):
            return None
        for start in (importer.parent, script.parent):
            for directory in self._search_path(start):
                if found := self._descend(directory, parts):
                    return found
        return None

    def child(self, package: Path, name: str) -> Path | None:
        listing = self._listing(package)
        if name in listing and self.file_of(package / name):
            return package / name
        if f"{name}.py" in listing:
            return package / f"{name}.py"
        if name in listing and any(each.endswith(".py") for each in self._listing(package / name)):
            return package / name
        return None

    def file_of(self, module: Path) -> Path | None:
        if module.suffix in (".py", ".ipynb"):
            return module
        return module / "__init__.py" if "__init__.py" in self._listing(module) else None

    def _descend(self, directory: Path, parts: list[str]) -> Path | None:
        found: Path | None = directory
        for part in parts:
            found = self.child(found, part) if found else None
        return found

    def _search_path(self, start: Path) -> tuple[Path, ...]:
        if start not in self._search_paths:
            top = start
            while self.file_of(top) and top.parent != top:
                top = top.parent
            # A script may also be run from any directory above it, or with the project installed.
            above = [each for each in top.parents if each.is_relative_to(self._root)]
            packages = [] if top == start else [start]
            self._search_paths[start] = (top, *packages, *above, self._root / "src")
        return self._search_paths[start]

    def _listing(self, directory: Path) -> frozenset[str]:
        if directory not in self._listings:
            try:
                self._listings[directory] = frozenset(os.listdir(directory))
            except OSError:
                self._listings[directory] = frozenset()
        return self._listings[directory]


_BY_PROJECT: WeakKeyDictionary[Project, Imports] = WeakKeyDictionary()


def imports_of(project: Project) -> Imports:
    if project not in _BY_PROJECT:
        _BY_PROJECT[project] = Imports(project.root)
    return _BY_PROJECT[project]
