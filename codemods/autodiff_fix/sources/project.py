"""The files that the analysis may look at, read on demand."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from autodiff_fix.sources.discovery import walk
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.limits import MEGABYTE
from autodiff_fix.sources.source import Source, read_bytes

T = TypeVar("T")
# A parsed source takes about this many bytes for each character of its code.
_TREE_BYTES_PER_CHARACTER = 40
_CACHE_BYTES = 120 * MEGABYTE
_MOST_KEPT, _LARGEST_KEPT = 500, 60_000


class Project:
    """`overlay` stands in for files on disk.

    `named` are the paths that the user asked for. They belong to the project even where Git ignores
    them, and a file brings its neighbours. A project that is not `on_disk` has only its overlay.
    """

    def __init__(
        self,
        root: Path,
        overlay: Mapping[Path, Source] | None = None,
        named: Sequence[Path] = (),
        *,
        on_disk: bool = True,
    ) -> None:
        self.root = root
        self._overlay = dict(overlay or {})
        self._named = named
        self._on_disk = on_disk
        self._recent: OrderedDict[Path, Source] = OrderedDict()
        self._recent_bytes = 0
        # A file is read for its neighbours' imports shortly before or after its own turn.
        self._just_read: OrderedDict[str, bytes] = OrderedDict()
        self._files: dict[Path, Sequence[Path]] = {}

    def source(self, path: Path) -> Source | None:
        try:
            return self.load(path)
        except SourceError:
            return None

    def load(self, path: Path, data: bytes | None = None) -> Source:
        """Like `source`, but raises `SourceError`. Give `data` if the file was just read."""
        if path in self._overlay:
            return self._overlay[path]
        if path in self._recent:
            self._recent.move_to_end(path)
            return self._recent[path]
        source = Source.from_bytes(path, self.read(path) if data is None else data)
        self._recent[path] = source
        self._recent_bytes += _weight(source)
        while self._recent_bytes > _CACHE_BYTES and len(self._recent) > 1:
            self._recent_bytes -= _weight(self._recent.popitem(last=False)[1])
        return source

    def data(self, path: Path) -> bytes | None:
        try:
            return self.read(path)
        except SourceError:
            return None

    def read(self, path: Path) -> bytes:
        """Like `data`, but raises `SourceError`."""
        if known := self._overlay.get(path) or self._recent.get(path):
            return known.data
        if not self._on_disk:
            raise SourceError(path, "does not exist")
        spelled = str(path)
        if (data := self._just_read.get(spelled)) is None:
            data = read_bytes(path)
            if len(data) <= _LARGEST_KEPT:
                self._just_read[spelled] = data
                if len(self._just_read) > _MOST_KEPT:
                    self._just_read.popitem(last=False)
        return data

    def files(self, under: Path | None = None) -> Sequence[Path]:
        """All of them, or those under one of the project's directories."""
        top = under or self.root
        if top not in self._files:
            in_memory = (path for path in self._overlay if path.is_relative_to(top))
            found = dict.fromkeys([*self._files_on_disk(top), *sorted(in_memory)])
            self._files[top] = tuple(found)
        return self._files[top]

    def _files_on_disk(self, under: Path) -> Iterator[Path]:
        entered: set[Path] = set()
        named = (path for path in self._named if path.is_relative_to(under))
        for path in (under, *named) if self._on_disk else ():
            top = path if os.path.isdir(path) else path.parent
            if top not in entered:
                for directory, files in walk(top):
                    entered.add(directory)
                    yield from files
            if top != path:
                yield path


def for_each_project(make: Callable[[Project], T]) -> Callable[[Project], T]:
    """What it makes is kept for as long as the project is."""
    made: WeakKeyDictionary[Project, T] = WeakKeyDictionary()

    def shared(project: Project) -> T:
        if project not in made:
            made[project] = make(project)
        return made[project]

    return shared


def _weight(source: Source) -> int:
    return len(source.data) + _TREE_BYTES_PER_CHARACTER * len(source.text)
