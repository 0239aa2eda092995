"""Patterns in the syntax of `.gitignore`, which the configuration uses too."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

# pathspec lets a pattern match everything below a matching directory, which gives other answers
# than Git's once `!` is in play. With this after both pattern and path, it matches the whole path.
_END = "/\0"


class Patterns:
    def __init__(self, base: Path, lines: Iterable[str]) -> None:
        self.base = base
        self._prefix = os.path.join(base, "")
        stripped = (line if line.endswith("\\ ") else line.rstrip() for line in lines)
        self._last_first = [
            (_required_text(line), line) for line in stripped if line and not line.startswith("#")
        ][::-1]

    def say(self, path: str, *, is_directory: bool) -> bool | None:
        """Whether a path itself is matched (True), taken back with `!` (False) or not mentioned."""
        if not path.startswith(self._prefix):
            return None
        relative = path[len(self._prefix) :]
        # A stock .gitignore has some 150 patterns, and trying each would take most of a walk.
        for line in [line for text, line in self._last_first if text in relative]:
            if (is_directory or not line.endswith("/")) and _matcher(line)(relative + _END):
                return not line.startswith("!")
        return None

    def cover(self, path: Path) -> bool:
        """Whether a path, or a directory above it, is matched."""
        return any(self.say(str(above), is_directory=True) for above in path.parents) or bool(
            self.say(str(path), is_directory=os.path.isdir(path))
        )


def _required_text(pattern: str) -> str:
    """Some text that occurs in every path that the pattern matches."""
    plain = re.split(r"[\[\\]", pattern.removeprefix("!"), maxsplit=1)[0]
    return max(re.split(r"[*?/]", plain), key=len)


@lru_cache(maxsize=4096)
def _matcher(pattern: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    glob = pattern.removeprefix("!").removesuffix("/")
    glob = f"/{glob.removeprefix('/')}" if "/" in glob else f"**/{glob}"
    if glob.endswith("/**"):
        glob += "/*"
    try:
        return GitIgnoreSpec.from_lines([glob + _END]).match_file
    except (ValueError, re.error):
        return lambda path: False  # Git too passes over a malformed pattern.
