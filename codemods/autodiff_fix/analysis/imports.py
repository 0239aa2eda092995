"""Finds the file behind an import, as Python would for that script or package."""

from __future__ import annotations

import os
from pathlib import Path
from weakref import WeakKeyDictionary

from autodiff_fix.analysis import limits
from autodiff_fix.frameworks.names import is_outside_project
from autodiff_fix.sources.project import Project


class Imports:
    """A module is given as its `.py` file, and a package as its directory."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, frozenset[str]] = {}
        self._resolved: dict[object, Path | None] = {}
        self._libraries: dict[Path, bool] = {}
        self._files: dict[Path, Path | None] = {}
        self._children: dict[tuple[Path, str], Path | None] = {}
        self._search_paths: dict[Path, tuple[Path, ...]] = {}

    def resolve(self, dotted: str, level: int, importer: Path, script: Path) -> Path | None:
        """`script` is the program that is being run; its directory is searched too."""
        if not level and is_outside_project(dotted.partition(".")[0]):
            return None
        key = (dotted, level, os.path.dirname(importer), os.path.dirname(script))
        if key not in self._resolved:
            self._resolved[key] = self._search(
                dotted.split(".") if dotted else [], level, importer, script
            )
        return self._resolved[key]

    def top_of(self, module: Path) -> Path:
        """The outermost package around a file, or else the file."""
        top = module
        while self.file_of(top.parent) and top.parent != top:
            top = top.parent
        return top

    def is_in_library(self, module: Path) -> bool:
        """Whether the file is in a package that is too large to be one program."""
        top = self.top_of(module)
        if top not in self._libraries:
            count, pending = 0, [top]
            while pending and count <= limits.MODULES_IN_A_PROGRAM:
                folder = pending.pop()
                names = sorted(self._listing(folder))
                count += sum(name.endswith(".py") for name in names)
                pending += (folder / n for n in names if "." not in n and self.file_of(folder / n))
            self._libraries[top] = count > limits.MODULES_IN_A_PROGRAM
        return self._libraries[top]

    def _search(self, parts: list[str], level: int, importer: Path, script: Path) -> Path | None:
        if level:
            parents = importer.parents
            return self._descend(parents[level - 1], parts) if level <= len(parents) else None
        for start in dict.fromkeys((importer.parent, script.parent)):
            for directory in self._search_path(start):
                if found := self._descend(directory, parts):
                    return found
        return None

    def child(self, package: Path, name: str) -> Path | None:
        listing = self._listing(package)
        if name not in listing and f"{name}.py" not in listing:
            return None
        if (package, name) not in self._children:
            folder = package / name
            is_folder = name in listing and any(e.endswith(".py") for e in self._listing(folder))
            found = folder if is_folder else None
            if f"{name}.py" in listing and not (is_folder and self.file_of(folder)):
                found = package / f"{name}.py"
            self._children[package, name] = found
        return self._children[package, name]

    def file_of(self, module: Path) -> Path | None:
        if module not in self._files:
            is_package = "__init__.py" in self._listing(module)
            found = module / "__init__.py" if is_package else None
            self._files[module] = module if module.suffix in (".py", ".ipynb") else found
        return self._files[module]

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
                self._listings[directory] = frozenset(
                    () if directory.suffix == ".py" else os.listdir(directory)
                )
            except OSError:
                self._listings[directory] = frozenset()
        return self._listings[directory]


_BY_PROJECT: WeakKeyDictionary[Project, Imports] = WeakKeyDictionary()


def imports_of(project: Project) -> Imports:
    if project not in _BY_PROJECT:
        _BY_PROJECT[project] = Imports(project.root)
    return _BY_PROJECT[project]
