"""Turns fixes into replacements of whole lines of the diff: all of a fix, or none of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from autodiff_fix.pipeline.applying import compatible, edits_of
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.source import Source
from autodiff_fix_cli.bot.diffs import ChangedFile
from autodiff_fix_cli.bot.scope import Touched
from autodiff_fix_cli.formats.diff import split_lines
from autodiff_fix_cli.formats.file_lines import edited, line_changes
from autodiff_fix_cli.formats.github import visible

# Parts of a fix that lie this close become one suggestion, which cannot be half committed.
_WIDEST_GAP = 8
_MOST_LINES = 100  # GitLab's limit.

_OUTSIDE = "the fix changes lines outside the diff"
_INEXACT = "a suggestion might not keep this file's line ends or encoding"
_CLASH = "another fix changes the same code"

Rewritten = dict[int, list[str]]
"""The lines that take the place of each line of a file."""


class Unsuggestible(Exception):
    """Says why a fix has to be shown as a patch."""


@dataclass(frozen=True)
class Suggestion:
    file: ChangedFile
    first: int
    last: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class _Batch:
    """Findings whose fixes share lines, and so share suggestions."""

    members: tuple[Touched, ...]
    files: dict[Path, Rewritten]

    def shares_a_line(self, other: _Batch) -> bool:
        return any(lines.keys() & other.files.get(path, ()) for path, lines in self.files.items())


class Planner:
    """Gives each line of the diff to one suggestion at most, as committing them together needs."""

    def __init__(self, sources: Mapping[Path, Source], files: Mapping[Path, ChangedFile]) -> None:
        self._sources = sources
        self._files = files
        self._shown: dict[Path, _ShownFile] = {}
        self._batches: list[_Batch] = []

    def add(self, touched: Touched) -> None:
        """Raises `Unsuggestible`, and then nothing has changed."""
        batch, others = self._batch((touched,)), self._batches
        while sharing := [other for other in others if other.shares_a_line(batch)]:
            others = [other for other in others if other not in sharing]
            members = [member for other in sharing for member in other.members]
            batch = self._batch((*members, *batch.members))
        self._batches = [*others, batch]

    def suggestions(self) -> Iterator[tuple[tuple[Touched, ...], list[Suggestion]]]:
        """Each set of findings that are repaired together, with its suggestions."""
        taken = {
            path: {line for batch in self._batches for line in batch.files.get(path, ())}
            for path in self._shown
        }
        for batch in self._batches:
            parts: list[Suggestion] = []
            for path, rewritten in batch.files.items():
                shown = self._shown[path]
                parts += shown.suggestions(shown.widened(rewritten, taken[path]))
            yield batch.members, parts

    def _batch(self, members: tuple[Touched, ...]) -> _Batch:
        findings, clashing = compatible(member.finding for member in members)
        if clashing:
            raise Unsuggestible(_CLASH)
        try:
            after = edited(self._sources, edits_of(findings))
            for path, source in after.items():
                source.check_still_compiles(self._sources[path])
        except SourceError:
            raise Unsuggestible(_CLASH) from None
        for path in after.keys() - self._shown:
            self._shown[path] = _ShownFile(self._sources[path], self._files.get(path))
        return _Batch(members, {path: self._shown[path].rewritten(after[path]) for path in after})


class _ShownFile:
    """A file of which the diff shows some lines."""

    def __init__(self, source: Source, file: ChangedFile | None) -> None:
        if source.is_notebook:
            raise Unsuggestible("the fix is in a notebook")
        if file is None:
            raise Unsuggestible(_OUTSIDE)
        if file.patch is None:
            raise Unsuggestible("the diff of the file is too large to comment on")
        if source.data.decode(errors="replace").encode() != source.data:
            raise Unsuggestible(_INEXACT)
        self._source = source
        self._file = file
        self._rows = file.patch.rows
        self._lines = [_text(line) for line in split_lines(source.data)]

    def rewritten(self, after: Source) -> Rewritten:
        rewritten: Rewritten = {}

        def take(line: int) -> list[str]:
            if not self._is_exact(line):
                raise Unsuggestible(_INEXACT if line in self._rows else _OUTSIDE)
            return rewritten.setdefault(line, [self._rows[line].text])

        for change in line_changes(self._source.data, after.data):
            new = [text for text in map(_text, change.lines) if text is not None]
            if len(new) < len(change.lines):
                raise Unsuggestible(_INEXACT)
            above, below = change.start, change.end + 1
            if replaced := [take(line) for line in range(above + 1, below)]:
                for index, lines in enumerate(replaced):
                    lines[:] = new[index:] if lines is replaced[-1] else new[index : index + 1]
            elif above in self._rows:
                take(above).extend(new)
            else:
                take(below)[:0] = new
        return rewritten

    def widened(self, rewritten: Rewritten, taken: set[int]) -> Rewritten:
        """Take in free lines: short gaps, and neighbours of blank edges, which hosts may drop."""
        rewritten = dict(rewritten)

        def keep(lines: Sequence[int], beside: int) -> bool:
            if not all(
                line not in taken and self._is_exact(line) and self._in_one_stretch(line, beside)
                for line in lines
            ):
                return False
            rewritten.update({line: [self._rows[line].text] for line in lines})
            taken.update(lines)
            return True

        for above, below in pairwise(sorted(rewritten)):
            if below - above - 1 <= _WIDEST_GAP and self._in_one_stretch(above, below):
                keep(range(above + 1, below), above)
        for run in self._runs(rewritten):
            for line, step, edge in ((run[0], -1, slice(1)), (run[-1], 1, slice(-1, None))):
                text = "".join([text for each in run for text in rewritten[each]][edge])
                while not text.strip() and keep([line + step], line):
                    line += step
                    text = self._rows[line].text
        return rewritten

    def suggestions(self, rewritten: Rewritten) -> Iterator[Suggestion]:
        for run in self._runs(rewritten):
            lines = tuple(text for line in run for text in rewritten[line])
            if lines != tuple(self._rows[line].text for line in run):
                yield Suggestion(self._file, run[0], run[-1], lines)

    def _runs(self, rewritten: Rewritten) -> list[list[int]]:
        runs: list[list[int]] = []
        for line in sorted(rewritten):
            joins = line - 1 in rewritten and self._in_one_stretch(line - 1, line)
            if joins and len(runs[-1]) < _MOST_LINES:
                runs[-1].append(line)
            else:
                runs.append([line])
        return runs

    def _is_exact(self, line: int) -> bool:
        # The row has the committed line end, whatever git gave the checkout.
        return line in self._rows and [self._rows[line].text] == self._lines[line - 1 : line]

    def _in_one_stretch(self, line: int, other: int) -> bool:
        return self._rows[line].stretch == self._rows[other].stretch


def _text(line: bytes) -> str | None:
    """A line without its end; None if a comment cannot carry it."""
    text = line.decode(errors="surrogateescape").removesuffix("\n").removesuffix("\r")
    is_plain = visible(text) == text and not text.startswith("\ufeff")
    return text if is_plain and line.endswith(b"\n") else None
