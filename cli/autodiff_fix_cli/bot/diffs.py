"""Which lines of a file a pull request changes, and which can carry a comment."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_HUNK_HEADER = re.compile(r"@@ -(\d+)(,\d+)? \+(\d+)(,\d+)? @@")


@dataclass(frozen=True)
class Row:
    """A line of the new file that the diff shows."""

    text: str
    old_line: int | None
    """None for an added line."""
    stretch: int
    """Equal for rows with no hunk header or deleted row between them: one suggestion's reach."""


@dataclass(frozen=True)
class Patch:
    rows: Mapping[int, Row] = field(default_factory=dict)
    deletions: frozenset[int] = frozenset()
    """The lines of the new file that follow deleted lines which nothing replaced."""

    def adds(self, line: int) -> bool:
        return line in self.rows and self.rows[line].old_line is None


@dataclass(frozen=True)
class ChangedFile:
    """A file of the pull request's head. `patch` is None where the host leaves it out."""

    path: str
    old_path: str
    is_new: bool
    patch: Patch | None
    seems_only_moved: bool = False
    """What the host says, though it says the same of some files that it could not compare."""


def parse_patch(text: str) -> Patch:
    """Read the hunks of one file's unified diff."""
    rows: dict[int, Row] = {}
    deletions: set[int] = set()
    old = new = stretch = 0
    for row in text.split("\n"):  # Not splitlines: to git, a form feed ends no line.
        if header := _HUNK_HEADER.match(row):
            # An empty side is numbered by the line before it.
            old = int(header[1]) + (header[2] == ",0")
            new = int(header[3]) + (header[4] == ",0")
            stretch += 1
        elif not stretch:
            continue
        elif row.startswith("-"):
            deletions.add(new)
            old, stretch = old + 1, stretch + 1
        elif row.startswith("+"):
            rows[new] = Row(row[1:], None, stretch)
            deletions.discard(new)
            new += 1
        elif row.startswith(" "):
            rows[new] = Row(row[1:], old, stretch)
            old, new = old + 1, new + 1
    return Patch(rows, frozenset(deletions))
