"""Edits as offsets into a text, cut down to the characters that really change."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def line_starts(lines: Iterable[str]) -> list[int]:
    """The offset of each line, and last the offset that a further line would have."""
    return list(accumulate((len(line) + 1 for line in lines), initial=0))


def narrowed(splice: Splice, text: str) -> Splice:
    """Leave alone what a splice would write again at either end, so that its bytes survive."""
    old, new = text[splice.start : splice.end], splice.text
    head = common_length(old, new)
    tail = common_length(old[head:][::-1], new[head:][::-1])
    return Splice(splice.start + head, splice.end - tail, new[head : len(new) - tail])


def spliced(text: str, splices: Sequence[Splice]) -> str:
    """Apply splices that are sorted and do not overlap."""
    pieces: list[str] = []
    done = 0
    for splice in splices:
        pieces += text[done : splice.start], splice.text
        done = splice.end
    return "".join(pieces) + text[done:]


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items two sequences start with alike."""
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)
