"""Reads from a file's bytes, without parsing them, where it uses autodiff and what it imports."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_DEFINITION = re.compile(rb"(def|class) +([\w\x80-\xff]+)")
_ASSIGNMENT = re.compile(rb"[ \t]*(?:self\.)?(\w+)[ \t]*=")
_ALIAS = re.compile(rb"(\w+)[ \t]+as[ \t]+(\w+)")
_IMPORT = re.compile(rb"import(?:[ \t]*\(([^)]*)|([ \t*][^\n;#]*))")
_FROM = re.compile(rb"(?:^|[;:\xbf])[ \t\f]*from[ \t]*(\.*)[ \t]*([\w.\x80-\xff]*)[ \t]+$")
_COMMENT = re.compile(rb"#[^\n]*")
_PROSE = re.compile(rb"#|`|>>>")
_WORD_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
_CALLED_BY_THE_OBJECT = frozenset({b"__call__", b"forward", b"call", b"train_step"})

# Every fault needs one of these, in its own file or in a function that it calls. Each starts with
# a plain word, since that is what makes a search fast.
_BACKWARD = re.compile(rb"backward(?:(?<=\.backward)|(?<=manual_backward))\s*\(")
_GRAD = re.compile(rb"\.grad\s*\(")
_QUERY = re.compile(rb"\.(?:gradient|jacobian|batch_jacobian)\s*\(")
_FUNCTION = re.compile(rb"\.function\b(?!\.)")
_FIT = re.compile(rb"\.fit\(")
_COMPILE = re.compile(rb"\.compile\(")
_FROM_AUTOGRAD = re.compile(rb"autograd[ \t]+import")
_IMPORTS_FUNCTION = re.compile(
    rb"tensorflow[\w.]*[ \t]+import[ \t]*(\*|(\([^)]*|[^\n]*)\bfunction\b)"
)


class Import(NamedTuple):
    level: int
    module: str
    # What a `from` import takes, with the name that it gives each. Empty for a plain import.
    names: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Outline:
    # The lines that use autodiff, or name something that does.
    lines: tuple[int, ...] = ()
    # The functions and methods that can lead there.
    functions: frozenset[str] = frozenset()
    # For each such name of the top level: what a user must write to get there, as in `.step`.
    exports: dict[str, tuple[bytes, ...]] = field(default_factory=dict)

    def has_any_between(self, first: int, last: int) -> bool:
        return bisect_right(self.lines, first - 1) < bisect_right(self.lines, last)


NOTHING = Outline()


def autodiff_in(data: bytes) -> list[int]:
    """The offsets at which the code itself uses autodiff."""
    patterns, words = [], []
    if b"backward" in data:
        patterns.append(_BACKWARD)
    if b"autograd" in data:
        patterns.append(_GRAD)
        words += [b"grad", b"backward"] if _FROM_AUTOGRAD.search(data) else []
    if b"GradientTape" in data:
        words.append(b"GradientTape")
    if b".gradient" in data or b"jacobian(" in data:
        patterns.append(_QUERY)
    if b"tensorflow" in data or b"tf.function" in data:
        patterns.append(_FUNCTION)
        words += [b"function"] if _IMPORTS_FUNCTION.search(data) else []
    if b".fit(" in data and any(_matches_in_code(_COMPILE, data)):
        patterns.append(_FIT)
    if words:
        words += [new for old, new in _ALIAS.findall(data) if old in words]
    found = [offset for pattern in patterns for offset in _matches_in_code(pattern, data)]
    return found + [offset for word in words for offset in mentions(data, word)]


def _matches_in_code(pattern: re.Pattern[bytes], data: bytes) -> Iterator[int]:
    return (found.start() for found in pattern.finditer(data) if _is_code(data, found.start()))


def _is_code(data: bytes, offset: int) -> bool:
    before = data[data.rfind(b"\n", 0, offset) + 1 : offset]
    mark = _PROSE.search(before)
    # A quote before the mark may put it in a string, and the rest of the line in code.
    return (
        mark is None
        or b'"' in before[: mark.start()].replace(b'"""', b"")
        or b"'" in before[: mark.start()]
    )


def mentions(data: bytes, word: bytes) -> Iterator[int]:
    offset = data.find(word)
    while offset >= 0:
        end = offset + len(word)
        starts = word[:1] == b"." or offset == 0 or data[offset - 1] not in _WORD_BYTES
        if starts and (end == len(data) or data[end] not in _WORD_BYTES) and _is_code(data, offset):
            yield offset
        offset = data.find(word, end)


class _Definition(NamedTuple):
    start: int
    name_at: int
    name: bytes
    indent: int
    is_class: bool
    around: tuple[_Definition, ...]


def _definitions(data: bytes) -> list[_Definition]:
    found: list[_Definition] = []
    offsets = sorted(o for word in (b"def ", b"class ") for o in _all(data, word))
    for offset in offsets:
        start = data.rfind(b"\n", 0, offset) + 1
        before = data[start:offset].removesuffix(b"async ")
        match = _DEFINITION.match(data, offset)
        if match and not before.strip():
            chain = (*found[-1].around, found[-1]) if found else ()
            around = tuple(each for each in chain if each.indent < len(before))
            found.append(
                _Definition(
                    start, match.start(2), match[2], len(before), match[1] == b"class", around
                )
            )
    return found


def _all(data: bytes, text: bytes) -> Iterator[int]:
    offset = data.find(text)
    while offset >= 0:
        yield offset
        offset = data.find(text, offset + 1)


def outline_of(data: bytes, offsets: list[int]) -> Outline:
    """Spreads from those offsets to the functions around them, and on to whatever names these."""
    if not offsets:
        return NOTHING
    definitions = _definitions(data)
    starts = [each.start for each in definitions]
    declared = {each.name_at for each in definitions}
    hot: set[int] = set()
    followed: set[bytes] = set()
    exports: dict[bytes, set[bytes]] = {}
    pending = list(offsets)
    while pending:
        offset = pending.pop()
        if offset in hot or offset in declared:
            continue
        hot.add(offset)
        line = data[data.rfind(b"\n", 0, offset) + 1 : offset]
        owners = _owners(definitions, bisect_right(starts, offset), line)
        names = [each.name for each in owners if not each.is_class]
        # `step = tf.function(work)` makes `step` such a function.
        if data.startswith((b".function", b"function"), offset) and (
            target := _ASSIGNMENT.match(line)
        ):
            names.append(target[1])
        if owners and owners[0].is_class:
            is_implicit = not _CALLED_BY_THE_OBJECT.isdisjoint(names)
            ways = exports.setdefault(owners[0].name, set())
            ways.update([b""] if is_implicit else (b"." + name for name in names[:1] + names[-1:]))
            names += [owners[0].name] * is_implicit
        elif names:
            exports[names[0]] = {b""}
        for name in set(names) - followed - _CALLED_BY_THE_OBJECT - {b"__init__"}:
            pending += mentions(data, name)
        followed.update(names)
    return Outline(
        tuple(_line_numbers(data, sorted(hot))),
        frozenset(name.decode("utf-8", "replace") for name in followed),
        {name.decode("utf-8", "replace"): tuple(sorted(ways)) for name, ways in exports.items()},
    )


def _owners(definitions: list[_Definition], following: int, line: bytes) -> list[_Definition]:
    """The definitions around a place, outermost first. A decorator belongs to the next."""
    is_decorator = line.lstrip().startswith(b"@") and following < len(definitions)
    if not (following or is_decorator):
        return []
    nearest = definitions[following - (not is_decorator)]
    indent = len(line) - len(line.lstrip())
    is_own_line = line.lstrip().startswith((b"def ", b"async def "))
    return [
        e for e in (*nearest.around, nearest) if is_decorator or is_own_line or e.indent < indent
    ]


def _line_numbers(data: bytes, offsets: list[int]) -> Iterator[int]:
    line, done = 1, 0
    for offset in offsets:
        line += data.count(b"\n", done, offset)
        done = offset
        yield line


def import_statements(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Whatever looks like an import: the text before the keyword on its line, and after it."""
    for match in _IMPORT.finditer(data):
        start = match.start()
        yield data[data.rfind(b"\n", 0, start) + 1 : start], match[1] or match[2] or b""


def parse_import(before: bytes, after: bytes) -> list[Import]:
    text = _COMMENT.sub(b"", after).decode("utf-8", "replace")
    names = tuple((words[0], words[-1]) for part in text.split(",") if (words := part.split()))
    if not before.strip(b" \t\f\xef\xbb\xbf"):
        return [Import(0, name, ()) for name, _ in names if not name.startswith(".")]
    source = _FROM.search(before)
    if source is None or not (source[1] or source[2]):
        return []
    return [Import(len(source[1]), source[2].decode("utf-8", "replace"), names)]
