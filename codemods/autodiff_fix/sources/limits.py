"""Bounds on input, far above what people bring, that keep time and memory in hand."""

from pathlib import Path

from autodiff_fix.sources.errors import SourceError

MEGABYTE = 1_000_000
MAX_FILE_BYTES = 250 * MEGABYTE
MAX_CODE_CHARACTERS = 5 * MEGABYTE
MAX_REWRITE_NESTING = 1_000


def check_code_size(path: Path, characters: int) -> None:
    if characters > MAX_CODE_CHARACTERS:
        limit = f"{MAX_CODE_CHARACTERS:,}"
        raise SourceError(path, f"has more than {limit} characters of code; split or exclude it")
