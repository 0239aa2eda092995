"""Patterns in the syntax of `.gitignore`, which the configuration uses too."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Patterns:
    def __init__(self, base: Path, lines: Iterable[str]) -> None:
        self.base = base
        self._prefix = os.path.join(base, "")
        self._lines = [
            (_required_text(line), line)
            for line in lines
            if line.strip() and not line.startswith("#")
        ]

    def say(self, path: str) -> bool | None:
        """Whether a path is matched (True), taken back with `!` (False) or not mentioned.

        The path of a directory ends with a separator.
        """
        if not path.startswith(self._prefix):
            return None
        relative = path[len(self._prefix) :]
        # A stock .gitignore has some 150 patterns, and trying each would take most of a walk.
        possible = [line for text, line in self._lines if text in relative]
        return _spec(tuple(possible)).check_file(relative).include if possible else None


def _required_text(pattern: str) -> str:
    """Some text that occurs in every path that the pattern matches."""
    plain = re.split(r"[\[\\]", pattern.strip().removeprefix("!"), maxsplit=1)[0]
    return max(re.split(r"[*?/]", plain), key=len)


@lru_cache(maxsize=1024)
def _spec(lines: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    valid = []
    for line in lines:
        with suppress(ValueError, re.error):  # Git too passes over a malformed pattern.
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)
