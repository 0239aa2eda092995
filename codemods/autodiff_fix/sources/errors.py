"""What can go wrong with a file or with the way the tool is asked to run."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path


class UsageError(Exception):
    """An option or a configuration file is wrong, so nothing can be checked."""


class SourceError(Exception):
    """One file cannot be read, parsed, edited or written. `cause` says why, without the place."""

    def __init__(
        self,
        path: Path,
        cause: str,
        line: int | None = None,
        column: int | None = None,
        cell: int | None = None,
    ) -> None:
        super().__init__(path, cause, line, column, cell)
        self.path = path
        self.cause = cause
        self.line = line
        self.column = column
        self.cell = cell

    @property
    def place(self) -> str:
        """What follows the file's name in a message, such as `:3:7` or `:cell 2:3:7`."""
        cell = self.cell and f"cell {self.cell}"
        return "".join(f":{part}" for part in (cell, self.line, self.column) if part)

    @property
    def message(self) -> str:
        """The place within the file, in words, and the cause."""
        parts = (("cell", self.cell), ("line", self.line), ("column", self.column))
        place = ", ".join(f"{name} {number}" for name, number in parts if number)
        return f"{place}: {self.cause}" if place else self.cause

    def __str__(self) -> str:
        return f"{self.path}{self.place}: {self.cause}"


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The complaint about a misspelt name, with the nearest right one."""
    import difflib

    choices = sorted(known)
    if nearest := difflib.get_close_matches(name.lower().replace("_", "-"), choices, n=1):
        return f"unknown {kind} `{name}`; did you mean `{nearest[0]}`?"
    return f"unknown {kind} `{name}`; choose from {', '.join(choices)}"
