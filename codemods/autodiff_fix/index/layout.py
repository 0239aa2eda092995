"""Finds words, definitions and imports in a file's bytes, without parsing them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

_NAME = rb"[\w\x80-\xff]+"
_DEFINITIONS = (re.compile(rb"def[ \t]+(%s)" % _NAME), re.compile(rb"class[ \t]+(%s)" % _NAME))
_COMMENT_OR_STRING = re.compile(
    rb"#[^\n]*"
    + b"".join(
        rb"|Q{3}(?:[^Q\\]++|\\.|Q(?!QQ))*+Q{3}|Q(?:[^Q\\\n]++|\\.)*+Q".replace(b"Q", quote)
        for quote in (b'"', b"'")
    ),
    re.DOTALL,
)
_FORMATTED = re.compile(rb"(?i)(?<!\w)(?:r?f|fr)$")
_IMPORT = re.compile(rb"import(?:[ \t]*\(([^)]*)|([ \t*](?:\\\n|[^\n;#])*))")
_FROM = re.compile(rb"(?:^|[;:\xbf])[ \t\f]*from[ \t]*(\.*)[ \t]*([\w.\x80-\xff]*)[ \t]+$")
_COMMENT = re.compile(rb"#[^\n]*|\\\n")
_BEFORE_A_TYPE = re.compile(rb"(?:is(?:instance|subclass)\([\w.]+, *\(?|-> *)[\w., \[|]*$")
_CALL = re.compile(rb"[\s\\]*\(")
_WORDS = re.compile(_NAME)
_WORD_BYTES = frozenset(b"".join(_WORDS.findall(bytes(range(256)))))
_SEARCHES_WORTH_AN_INDEX = 100


class Header(NamedTuple):
    """The `def` or `class` line of a definition."""

    start: int
    name_at: int
    name: bytes
    indent: int
    is_class: bool
    around: tuple[Header, ...]


class Import(NamedTuple):
    level: int
    module: str
    # What a `from` import takes, with the name that it gives each. Empty for a plain import.
    names: tuple[tuple[str, str], ...]


class Layout:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._mentions: dict[bytes, list[int]] = {}

    def mentions(self, word: bytes) -> list[int]:
        """The offsets of a name in the code. If it starts with a dot, only as an attribute."""
        if word not in self._mentions:
            if word.startswith(b"."):
                found = [each for each in self.mentions(word[1:]) if self.is_attribute(each)]
            else:
                is_indexed = len(self._mentions) > _SEARCHES_WORTH_AN_INDEX
                offsets = self._words.get(word, []) if is_indexed else _search(self.data, word)
                found = [each for each in offsets if self._is_code(each)]
            self._mentions[word] = found
        return self._mentions[word]

    def is_attribute(self, offset: int) -> bool:
        while offset and self.data[offset - 1] in b" \t\n\\":
            offset -= 1
        return self.data[offset - 1 : offset] == b"." and self._is_code(offset - 1)

    def is_called(self, end: int) -> bool:
        return _CALL.match(self.data, end) is not None

    def may_be_used(self, offset: int) -> bool:
        """False for a name that only says of what type something is."""
        return not _BEFORE_A_TYPE.search(line_before(self.data, offset)[-200:])

    def is_in_import(self, offset: int) -> bool:
        return line_before(self.data, offset).lstrip().startswith((b"from ", b"import "))

    @cached_property
    def headers(self) -> list[Header]:
        data = self.data
        found: list[Header] = []
        chain: tuple[Header, ...] = ()
        matches = (match for pattern in _DEFINITIONS for match in pattern.finditer(data))
        for match in sorted(matches, key=re.Match.start):
            before = line_before(data, match.start())
            start, margin = match.start() - len(before), before.removesuffix(b"async ")
            if not margin.strip() and self._is_code(match.start()):
                while chain and chain[-1].indent >= len(margin):
                    chain = chain[:-1]
                is_class = match.re is _DEFINITIONS[1]
                found.append(Header(start, match.start(1), match[1], len(margin), is_class, chain))
                chain = (*chain, found[-1])
        return found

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

    def line_numbers(self, offsets: Iterable[int]) -> Iterator[int]:
        line, done = 1, 0
        for offset in sorted(offsets):
            line += self.data.count(b"\n", done, offset)
            done = offset
            yield line

    def _is_code(self, offset: int) -> bool:
        """An f-string may hold code, and the string given to `getattr` is a name."""
        index = bisect_right(self._prose, offset)
        if index % 2 == 0:
            return True
        start = self._prose[index - 1]
        before = line_before(self.data, start)
        if self.data[start : start + 1] == b"#":
            return False
        is_in_field = self.data.rfind(b"{", start, offset) > self.data.rfind(b"}", start, offset)
        return b"getattr(" in before or (is_in_field and _FORMATTED.search(before) is not None)

    @cached_property
    def _prose(self) -> list[int]:
        """Where each comment and string starts and ends."""
        return [edge for each in _COMMENT_OR_STRING.finditer(self.data) for edge in each.span()]

    @cached_property
    def _starts(self) -> list[int]:
        return [each.start for each in self.headers]

    @cached_property
    def _words(self) -> dict[bytes, list[int]]:
        index = defaultdict(list)
        for match in _WORDS.finditer(self.data):
            index[match[0]].append(match.start())
        return index


def line_before(data: bytes, offset: int) -> bytes:
    return data[data.rfind(b"\n", 0, offset) + 1 : offset]


def _search(data: bytes, word: bytes) -> Iterator[int]:
    offset = data.find(word)
    while offset >= 0:
        end = offset + len(word)
        starts = offset == 0 or data[offset - 1] not in _WORD_BYTES
        if starts and (end == len(data) or data[end] not in _WORD_BYTES):
            yield offset
        offset = data.find(word, end)


def imports_in(data: bytes) -> list[Import]:
    """Whatever looks like an import."""
    return [
        each
        for match in _IMPORT.finditer(data)
        for each in _parse_import(line_before(data, match.start()), match[1] or match[2] or b"")
    ]


@lru_cache(maxsize=20_000)
def _parse_import(before: bytes, after: bytes) -> Sequence[Import]:
    text = _COMMENT.sub(b" ", after).decode("utf-8", "replace")
    names = tuple((words[0], words[-1]) for part in text.split(",") if (words := part.split()))
    if not before.rpartition(b";")[2].strip(b" \t\f\xef\xbb\xbf"):
        return [Import(0, name, ()) for name, _ in names if not name.startswith(".")]
    source = _FROM.search(before)
    if source is None or not (source[1] or source[2]):
        return []
    return [Import(len(source[1]), source[2].decode("utf-8", "replace"), names)]
