"""Finds words, definitions and blocks in a file's bytes, without parsing them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

_DEFINITIONS = (re.compile(rb"def +([\w\x80-\xff]+)"), re.compile(rb"class +([\w\x80-\xff]+)"))
_LOOP = re.compile(rb"^[ \t]*(?:async +)?(?:for|while)\b", re.MULTILINE)
_ALIAS = re.compile(rb"\w+[ \t]+as[ \t]+(\w+)")
_TARGET = re.compile(rb"[ \t]*(\w+)[ \t]*[:=]")
_LONG_QUOTES = (re.compile(b'"""'), re.compile(b"'''"))
_RECEIVER = re.compile(rb"\)\(repus|[\w\x80-\xff]+")  # Matched backwards.
_OWN_OBJECT = (b"self", b"cls", b"super()", b"")
_NAMES_A_TYPE = re.compile(
    rb"^\s*(?:class|import|from) |is(?:instance|subclass)\([^)]*$|(?:->|^\s*\w+:) [^=(]*$"
)
_PROSE = re.compile(rb"#|`|>>>")
_SEARCHES_WORTH_AN_INDEX = 200
_WORD = re.compile(rb"\w+")
_WORD_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
_OPENERS, _CLOSERS = (b"(", b"[", b"{"), (b")", b"]", b"}")


class Header(NamedTuple):
    """The `def` or `class` line of a definition."""

    start: int
    name_at: int
    name: bytes
    indent: int
    is_class: bool
    around: tuple[Header, ...]


class Layout:
    def __init__(self, data: bytes, *, is_screened: bool = False) -> None:
        """If it `is_screened`, mentions that are all but sure to be no use are left out."""
        self.data = data
        self.is_screened = is_screened
        self._mentions: dict[bytes, list[int]] = {}

    def mentions(self, word: bytes) -> list[int]:
        """The offsets of a name, or of an attribute if the word starts with a dot."""
        if word not in self._mentions:
            is_searched = len(self._mentions) < _SEARCHES_WORTH_AN_INDEX or not word.isascii()
            found = mentions(self.data, word) if is_searched else self._indexed(word)
            self._mentions[word] = self.in_code(found)
        return self._mentions[word]

    def _indexed(self, word: bytes) -> Iterator[int]:
        data, last = self.data, word.rpartition(b".")[2]
        starts = (each + len(last) - len(word) for each in self._words.get(last, ()))
        return (o for o in starts if data.startswith(word, o) and _is_mention(data, word, o))

    @cached_property
    def _words(self) -> dict[bytes, list[int]]:
        index = defaultdict(list)
        for match in _WORD.finditer(self.data):
            index[match[0]].append(match.start())
        return index

    @cached_property
    def headers(self) -> list[Header]:
        data = self.data
        found: list[Header] = []
        chain: tuple[Header, ...] = ()
        matches = (match for pattern in _DEFINITIONS for match in pattern.finditer(data))
        for match in sorted(matches, key=re.Match.start):
            before = line_before(data, match.start())
            start, margin = match.start() - len(before), before.removesuffix(b"async ")
            if not margin.strip():
                while chain and chain[-1].indent >= len(margin):
                    chain = chain[:-1]
                is_class = match.re is _DEFINITIONS[1]
                found.append(Header(start, match.start(1), match[1], len(margin), is_class, chain))
                chain = (*chain, found[-1])
        return found

    @cached_property
    def _starts(self) -> list[int]:
        return [each.start for each in self.headers]

    def owners(self, offset: int) -> list[Header]:
        """The definitions around a place, outermost first. A decorator belongs to the next."""
        line, following = line_before(self.data, offset), bisect_right(self._starts, offset)
        text = line.lstrip()
        is_decorator = text.startswith(b"@") and following < len(self.headers)
        if not (following or is_decorator):
            return []
        nearest = self.headers[following - (not is_decorator)]
        if is_decorator or text.startswith((b"def ", b"async def ")):
            return [*nearest.around, nearest]
        return [each for each in (*nearest.around, nearest) if each.indent < len(line) - len(text)]

    def names_bound_at(self, offset: int) -> list[bytes]:
        """The top-level definition or variable that holds the word there, or its alias."""
        if alias := _ALIAS.match(self.data, offset):
            return [alias[1]]
        if owners := self.owners(offset):
            return [owners[0].name]
        target = _TARGET.match(line_before(self.data, offset))
        return [target[1]] if target else []

    def in_code(self, offsets: Iterable[int]) -> list[int]:
        return [each for each in offsets if not (self.is_screened and self._is_in_string(each))]

    def _is_in_string(self, offset: int) -> bool:
        """Whether the place is plainly in a docstring or a message. In doubt, no."""
        if bisect_right(self._long_quotes, offset) % 2:
            return True
        before = line_before(self.data, offset)
        quotes = [count for quote in (b'"', b"'") if (count := before.count(quote))]
        return len(quotes) == 1 and quotes[0] == 1 and b"{" not in before

    @cached_property
    def _long_quotes(self) -> list[int]:
        """Where each string in triple quotes starts and ends, if they pair up."""
        found: list[int] = []
        marks = [each.start() for pattern in _LONG_QUOTES for each in pattern.finditer(self.data)]
        for mark in sorted(marks):
            if len(found) % 2 == 0 or self.data[mark] == self.data[found[-1]]:
                found.append(mark)
        return [] if len(found) % 2 else found

    def receiver_at(self, dot: int) -> bytes:
        """The name before a dot, or `super()`. Empty after any other expression."""
        found = _RECEIVER.match(self.data[max(dot - 60, 0) : dot][::-1])
        return found[0][::-1] if found else b""

    def _is_made(self, cls: bytes) -> bool:
        """Whether the file may make an object of a class, and not just name or extend it."""
        return any(
            not _NAMES_A_TYPE.search(line_before(self.data, each)) for each in self.mentions(cls)
        )

    def _is_extended(self, cls: bytes) -> bool:
        lines = (line_before(self.data, each).lstrip() for each in self.mentions(cls))
        return any(line.startswith(b"class ") and b"(" in line for line in lines)

    def uses_of_method(self, cls: bytes, method: bytes) -> list[int]:
        """Where `.method` may be the class's, judged by what objects the file can have."""
        found = self.mentions(method)
        heirs = self._classes if found and self._is_extended(cls) else []
        if not (found and self.is_screened) or any(map(self._is_made, (cls, *heirs))):
            return found
        return [each for each in found if self.receiver_at(each) in _OWN_OBJECT]

    @cached_property
    def _classes(self) -> list[bytes]:
        return [each.name for each in self.headers if each.is_class]

    def is_in_loop(self, offset: int) -> bool:
        """Whether the place is in a comprehension's line, or inside a loop statement."""
        end = self.data.find(b"\n", offset)
        line = self.data[offset - len(line_before(self.data, offset)) : end if end > 0 else None]
        return b" for " in line or bisect_right(self._loop_edges, offset) % 2 == 1

    @cached_property
    def _loop_edges(self) -> list[int]:
        """Where each outermost loop starts and ends."""
        edges = [0, 0]
        while loop := _LOOP.search(self.data, edges[-1]):
            edges += loop.start(), loop.start() + len(self.block(loop.start()))
        return edges

    def block(self, offset: int) -> bytes:
        """The line at the offset and all that is indented under it. In doubt, more."""
        data = self.data
        start = offset - len(line_before(data, offset))
        text = data[start : start + 200]
        done = start
        brackets = quotes = 0
        for end in _line_within(len(text) - len(text.lstrip(b" \t"))).finditer(data, start):
            part, done = data[done : end.start()], end.start()
            brackets += sum(map(part.count, _OPENERS)) - sum(map(part.count, _CLOSERS))
            quotes += part.count(b'"""') + part.count(b"'''")
            if brackets <= 0 and quotes % 2 == 0 and not part.endswith(b"\\"):
                return data[start:done]
        return data[start:]


@cache
def _line_within(indent: int) -> re.Pattern[bytes]:
    return re.compile(rb"\n[ \t]{0,%d}[^\s#]" % indent)


def line_before(data: bytes, offset: int) -> bytes:
    return data[data.rfind(b"\n", 0, offset) + 1 : offset]


def is_code(data: bytes, offset: int) -> bool:
    before = line_before(data, offset)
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
        if _is_mention(data, word, offset):
            yield offset
        offset = data.find(word, offset + len(word))


def _is_mention(data: bytes, word: bytes, offset: int) -> bool:
    end = offset + len(word)
    starts = word[:1] == b"." or offset == 0 or data[offset - 1] not in _WORD_BYTES
    return starts and (end == len(data) or data[end] not in _WORD_BYTES) and is_code(data, offset)


def line_numbers(data: bytes, offsets: list[int]) -> Iterator[int]:
    line, done = 1, 0
    for offset in offsets:
        line += data.count(b"\n", done, offset)
        done = offset
        yield line
