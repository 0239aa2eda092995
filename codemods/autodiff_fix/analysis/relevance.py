"""Tells from a file's bytes, without parsing it, which of its functions can lead to autodiff."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from autodiff_fix.analysis.imports import imports_of
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.source import Source

# Every fault needs one of these, in its own file or in a function that it calls.
_AUTODIFF = re.compile(rb"GradientTape|backward\s*\(|\.grad\s*\(|\.(?:gradient|\w*jacobian)\s*\(")
_DEFINITION = re.compile(rb"\n([ \t\f]*)(?:async[ \t]+)?(def|class)[ \t]+([^\s(:\[]+)")
_ALIAS = re.compile(rb"([\w.]+)[ \t]+as[ \t]+(\w+)")
_WORD = re.compile(rb"[\w\x80-\xff]+")
_IMPORT = re.compile(rb"import[ \t]*(\([^)]*|[^\n;#]*)")
_FROM = re.compile(rb"(?:^|[;:\"\xbf])[ \t\f]*from[ \t]*(\.*)[ \t]*([\w.]*)[ \t]+$")
_IMPLICITLY_CALLED = (b"__init__", b"__call__", b"forward", b"call", b"train_step")


@dataclass(frozen=True)
class Outline:
    # Words that show autodiff at work in this file, under the names that it gives them.
    pattern: re.Pattern[bytes] | None
    # Its functions that can lead there, and the classes whose objects do when called.
    names: frozenset[bytes]


_NOTHING = Outline(None, frozenset())
_IMPORTERS: WeakKeyDictionary[Project, dict[Path, list[Path]]] = WeakKeyDictionary()
_OUTLINES: WeakKeyDictionary[Project, dict[object, Outline]] = WeakKeyDictionary()


class Relevance:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._imports = imports_of(project)
        self._outlines = _OUTLINES.setdefault(project, {})

    def leads_to_autodiff(self, source: Source, function: str) -> bool:
        return function.encode() in self.outline(source.path).names

    def is_relevant(self, source: Source, code: str) -> bool:
        outline = self.outline(source.path)
        data = code.encode("utf-8", "replace")
        if outline.pattern is None:
            return False
        return bool(outline.pattern.search(data)) or not outline.names.isdisjoint(
            _WORD.findall(data)
        )

    def outline(self, path: Path, data: bytes | None = None) -> Outline:
        if path not in self._outlines:
            self._outlines[path] = _NOTHING  # Modules may import each other.
            data = self._code(path, data)
            self._outlines[path] = _outline(data, self._words(path, data))
        return self._outlines[path]

    def importers_of(self, module: Path) -> list[Path]:
        """The project's files that import the module, directly or not."""
        if self._project not in _IMPORTERS:
            index = _IMPORTERS[self._project] = {}
            for path in self._project.files():
                for imported in set(self.imported_files(path, self._code(path, None))):
                    index.setdefault(imported, []).append(path)
        found, pending = {module: None}, [module]
        while pending:
            for path in _IMPORTERS[self._project].get(pending.pop(), ()):
                if path not in found:
                    found[path] = None
                    pending.append(path)
        return list(found)[1:]

    def imported_files(self, path: Path, data: bytes) -> Iterator[Path]:
        for level, module, names in imports_in(data):
            found = self._imports.resolve(module, level, path, path)
            if found is not None:
                children = [self._imports.child(found, name) for name in names]
                for each in (found, *children):
                    if each and (file := self._imports.file_of(each)):
                        yield file

    def _code(self, path: Path, data: bytes | None) -> bytes:
        data = self._project.data(path) if data is None else data
        if data and (path.suffix != ".py" or b"\r" in data or b"\0" in data):
            source = self._project.source(path)
            return source.text.encode("utf-8", "replace") if source else data
        return data or b""

    def _words(self, path: Path, data: bytes) -> list[bytes]:
        words = _trigger_patterns(data)
        imported = {
            name
            for file in dict.fromkeys(self.imported_files(path, data))
            for name in self.outline(file).names
            if name in data
        }
        aliases = {new for old, new in _ALIAS.findall(data) if old in imported} if imported else ()
        return words + [rb"\b%s\b" % re.escape(name) for name in sorted({*imported, *aliases})]


def _trigger_patterns(data: bytes) -> list[bytes]:
    patterns = []
    if any(word in data for word in (b"backward", b"GradientTape", b".grad", b"jacobian")):
        if _AUTODIFF.search(data):
            patterns.append(_AUTODIFF.pattern)
    renamed: list[bytes] = []
    if b"autograd" in data and re.search(rb"autograd[ \t]+import", data):
        renamed += [b"grad", b"backward"]
    has_tensorflow = b"tensorflow" in data
    if b"function" in data and (has_tensorflow or b"tf.function" in data):
        if re.search(rb"\.function\b", data):
            patterns.append(rb"\.function\b")
        if re.search(rb"tensorflow[\w.]*[ \t]+import[ \t]*(\*|(\([^)]*|[^\n]*)\bfunction\b)", data):
            renamed.append(b"function")
    if b"GradientTape" in data:
        renamed.append(b"GradientTape")
    if b".fit(" in data and re.search(rb"\n[^>\n]*\.compile\(", data):
        patterns.append(rb"\.fit\(")
    if renamed:
        renamed += [new for old, new in _ALIAS.findall(data) if old in renamed]
        patterns += [rb"\b%s\b" % word for word in renamed]
    return patterns


def _outline(data: bytes, patterns: list[bytes]) -> Outline:
    if not patterns:
        return _NOTHING
    pattern = re.compile(b"|".join(patterns))
    bodies = list(_bodies(data))
    names: set[bytes] = set()
    users: dict[bytes, list[list[bytes]]] = {}
    pending = [owners for owners, body in bodies if pattern.search(body)]
    for owners, body in bodies if pending else ():
        for word in set(_WORD.findall(body)):
            users.setdefault(word, []).append(owners)
    while pending:
        for name in pending.pop():
            if name not in names:
                names.add(name)
                pending += users.get(name, ()) if name not in _IMPLICITLY_CALLED[:1] else ()
    # `step = tf.function(work)` at the top level makes `step` such a function.
    names.update(
        match[1]
        for match in re.finditer(rb"\n(\w+)[ \t]*=([^\n]*)", data)
        if pattern.search(match[2])
    )
    return Outline(pattern, frozenset(names - {b"__init__"}))


def _bodies(data: bytes) -> Iterator[tuple[list[bytes], bytes]]:
    """Each function's text, roughly, with the names that lead to it."""
    data = b"\n" + data
    matches = list(_DEFINITION.finditer(data))
    starts = [_with_decorators(data, match.start()) for match in matches]
    around: list[tuple[int, bytes, bytes]] = []
    for match, end in zip(matches, [*starts[1:], len(data)], strict=False):
        indent, kind, name = len(match[1]), match[2], match[3]
        around = [each for each in around if each[0] < indent]
        if kind == b"def":
            owners = [n for _, k, n in around if k == b"def" or name in _IMPLICITLY_CALLED]
            head = data[_with_decorators(data, match.start()) : match.start()]
            yield [name, *owners], head + data[match.end() : end]
        around.append((indent, kind, name))


def _with_decorators(data: bytes, start: int) -> int:
    above = data.rfind(b"\n\n", max(start - 600, 0), start)
    decorator = re.compile(rb"\n[ \t]*@").search(data, max(above, start - 600, 0), start)
    return decorator.start() if decorator else start


def imports_in(data: bytes) -> Iterator[tuple[int, str, list[str]]]:
    """Level, module and names of whatever looks like an import."""
    for match in _IMPORT.finditer(data):
        start = match.start()
        before = data[data.rfind(b"\n", 0, start) + 1 : start]
        names = [
            part.split()[0]
            for part in match[1].decode("utf-8", "replace").lstrip("(").split(",")
            if part.strip()
        ]
        if not before.strip(b" \t\f\xef\xbb\xbf"):
            yield from ((0, name, []) for name in names if not name.startswith("."))
        elif (source := _FROM.search(before)) and (source[1] or source[2]):
            yield len(source[1]), source[2].decode(), names
