"""Lines of users' code with places marked, and the lines that a fix changes."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from autodiff_fix.changes import Edit, Span
from autodiff_fix.sources.source import Source
from autodiff_fix.sources.splicing import Splice, spliced
from autodiff_fix_cli.terminal.console import Piece, harmless, shown_path

_WIDEST = 200


class Mark(NamedTuple):
    at: Span
    label: str
    is_main: bool


class Row(NamedTuple):
    """A printed line. One with no `sign` has no gutter."""

    number: int | None
    sign: str
    pieces: Sequence[Piece]


def heading(source: Source, cell: int | None) -> Row:
    return Row(None, "in", [("bold", shown_path(source.path) + (f", cell {cell}" if cell else ""))])


def excerpt(source: Source, marks: Sequence[Mark], *, is_headed: bool) -> Iterator[Row]:
    """The marked lines of one file, in order. `is_headed`: the main mark's cell is known."""
    main_cells = [source.locate(mark.at.line)[0] for mark in marks if mark.is_main]
    current = main_cells[0] if is_headed and main_cells else -1
    previous = None
    for number, on_line in groupby(sorted(marks), key=lambda mark: mark.at.line):
        cell, line = source.locate(number)
        if cell != current:
            yield heading(source, cell)
        elif previous is not None and number == previous + 2:
            yield Row(line - 1, "|", [("plain", _clipped(_line(source, number - 1), 0)[0])])
        elif previous is not None and number > previous + 2:
            yield Row(None, "", [("blue", "...")])
        current, previous = cell, number
        yield from _marked_line(_line(source, number), line, list(on_line))


def patch(source: Source, edits: Sequence[Edit], known: tuple[Source, int | None]) -> Iterator[Row]:
    """The changed lines of one file. `known` is the file and the cell that need no heading."""
    shift, is_first = 0, True
    for cluster in _clusters(edits):
        first, last = cluster[0].span.line, max(edit.span.end_line for edit in cluster)
        cell, line = source.locate(first)
        if (source, cell) != known:
            known, shift = (source, cell), 0
            yield heading(source, cell)
        elif not is_first:
            yield Row(None, "", [("blue", "...")])
        is_first = False
        old = source.lines[first - 1 : last]
        origin = source.offset(first, 1)
        splices = [Splice(a - origin, b - origin, text) for a, b, text in source.splices(cluster)]
        new = spliced("\n".join(old), splices).split("\n")
        for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                for index in range(start, end):
                    text = _as_written(source, first + index, old[index])
                    yield Row(line + index, "-", [("red", text)])
                for index in range(new_start, new_end):
                    text = _as_written(source, first + index, new[index])
                    yield Row(line + shift + index, "+", [("green", text)])
        shift += len(new) - len(old)


def _clusters(edits: Sequence[Edit]) -> list[list[Edit]]:
    """The edits in order, grouped where their lines meet."""
    clusters: list[list[Edit]] = []
    for edit in sorted(edits, key=lambda edit: edit.span):
        if clusters and edit.span.line <= clusters[-1][-1].span.end_line + 1:
            clusters[-1].append(edit)
        else:
            clusters.append([edit])
    return clusters


def _as_written(source: Source, number: int, text: str) -> str:
    if _line(source, number).lstrip().startswith("%time "):
        text = text.replace("pass; ", "%time ", 1)
    return _clipped(text, 0)[0]


def _line(source: Source, number: int) -> str:
    return "".join(source.written_lines[number - 1 : number])


def _marked_line(text: str, line: int, marks: Sequence[Mark]) -> Iterator[Row]:
    printed = None
    for mark in marks:
        start = mark.at.column - 1
        end = mark.at.end_column - 1 if mark.at.end_line == mark.at.line else len(text.rstrip())
        shown, shift = _clipped(text, start)
        if shown != printed:
            printed = shown
            yield Row(line, "|", [("plain", shown)])
        indent = _width(shown[: start + shift])
        stroke = ("^" if mark.is_main else "-") * max(_width(shown[start + shift : end + shift]), 1)
        underline = f"{stroke} {mark.label}".rstrip()
        yield Row(
            None, "|", [("plain", " " * indent), ("red" if mark.is_main else "blue", underline)]
        )


def _clipped(text: str, focus: int) -> tuple[str, int]:
    """The part of a long line around an index, and what to add to indices to fit that part."""
    if len(text) <= _WIDEST:
        return text, 0
    start = focus - 20 if focus > _WIDEST // 2 else 0
    before, after = "..." * bool(start), "..." * (start + _WIDEST < len(text))
    return before + text[start : start + _WIDEST] + after, len(before) - start


def _width(text: str) -> int:
    """How many columns of a terminal a text takes."""
    return sum(
        0 if unicodedata.combining(each) else 2 if unicodedata.east_asian_width(each) in "WF" else 1
        for each in harmless(text)
    )
