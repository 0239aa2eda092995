"""Patterns in the syntax of `.gitignore`, which the configuration uses too."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


@dataclass(frozen=True)
class Patterns:
    base: Path
    lines: tuple[str, ...]

    def say(self, path: str) -> bool | None:
        """Whether a path is matched (True), taken back with `!` (False) or not mentioned.

        The path of a directory ends with a separator.
        """
        if not path.startswith(self._prefix):
            return None
        return self._spec.check_file(path[len(self._prefix) :]).include

    @cached_property
    def _prefix(self) -> str:
        return os.path.join(self.base, "")

    @cached_property
    def _spec(self) -> GitIgnoreSpec:
        from pathspec import GitIgnoreSpec

        valid = []
        for line in self.lines:
            with suppress(ValueError, re.error):  # Git too passes over a malformed pattern.
                GitIgnoreSpec.from_lines([line])
                valid.append(line)
        return GitIgnoreSpec.from_lines(valid)
