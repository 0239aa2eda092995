"""Splices cell sources into a notebook's JSON, so that every other byte stays as it is."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from autodiff_fix.sources.splicing import Splice, spliced

_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder(strict=False, parse_int=str)
# The JSON spelling of one character of a cell, where a Windows line end counts as one.
_SPELLING = re.compile(
    r"\\r\\n|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|\r\n|.", flags=re.DOTALL
)
_LINE_ENDS = ("\\n", "\\r\\n")


class _Character(NamedTuple):
    spelling: str
    gap: str = ""  # The quotes, comma and space between it and the next string of the list.


def splice(data: bytes, text: str, by_cell: Mapping[int, Sequence[Splice]]) -> bytes:
    """`text` is `data` decoded, and `by_cell` maps a cell's number to splices of its source."""
    cells = dict(_members(text, _skip_space(text, 0)))["cells"]
    changes = []
    for number, (_, cell) in enumerate(_members(text, cells), 1):
        if number in by_cell:
            source = dict(_members(text, cell))["source"]
            changes.append(_respelled(text, source, by_cell[number], ascii_only=data.isascii()))
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    return mark + spliced(text, changes).encode()


def _respelled(text: str, source: int, splices: Sequence[Splice], *, ascii_only: bool) -> Splice:
    is_list = text[source] == "["
    openings = [start for _, start in _members(text, source)] if is_list else [source]
    strings = [(start + 1, _end_of_value(text, start) - 1) for start in openings]
    strings = [(start, end) for start, end in strings if start < end]
    if not strings:
        raise ValueError("the cell is empty")

    old: list[_Character] = []
    for (start, end), (following, _) in zip(strings, [*strings[1:], (0, 0)], strict=True):
        old += map(_Character, _SPELLING.findall(text, start, end))
        old[-1] = _Character(old[-1].spelling, text[end:following])

    gap = ""
    if len(openings) > 1:
        gap = f'"{text[_end_of_value(text, openings[0]) : openings[1]]}"'
    elif is_list:
        gap = f'",{text[source + 1 : openings[0]] or " "}"'
    newline = next((each.spelling for each in old if each.spelling in _LINE_ENDS), "\\n")
    if old[-1].spelling in _LINE_ENDS:
        old[-1] = _Character(old[-1].spelling, gap)

    new: list[_Character] = []
    done = 0
    for start, end, added in splices:
        new += old[done:start]
        new += (
            _Character(newline, gap)
            if character == "\n"
            else _Character(json.dumps(character, ensure_ascii=ascii_only)[1:-1])
            for character in added
        )
        done = end
    new += old[done:]
    new[-1:] = [_Character(last.spelling) for last in new[-1:]]
    return Splice(strings[0][0], strings[-1][1], "".join(each.spelling + each.gap for each in new))


def _members(text: str, opening: int) -> Iterator[tuple[str, int]]:
    """The key ("" in an array) and the offset of each value in a valid object or array."""
    position = _skip_space(text, opening + 1)
    while text[position] not in "]}":
        key = ""
        if text[opening] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _skip_space(text, _skip_space(text, position) + 1)
        yield key, position
        position = _skip_space(text, _end_of_value(text, position))
        if text[position] == ",":
            position = _skip_space(text, position + 1)


def _end_of_value(text: str, start: int) -> int:
    return _DECODER.raw_decode(text, start)[1]


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
