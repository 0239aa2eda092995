"""The bytes of a Python file: its encoding, byte order mark and line ends."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.splicing import Splice, line_starts, with_plain_line_ends

# PEP 263. Unlike Python, `tokenize.detect_encoding` refuses Latin-1 text on the first two lines.
_COOKIE = rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"


def decode(path: Path, data: bytes) -> str:
    """The text of a script, with `\\n` line ends and no byte order mark."""
    advice = "save it as UTF-8, or name its encoding in a `# coding:` line"
    return with_plain_line_ends(decode_as(path, data, _encoding(data), advice))


def decode_as(path: Path, data: bytes, encoding: str, advice: str) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SourceError(path, "is saved as UTF-16, which Python cannot read; save it as UTF-8")
    body = data.removeprefix(codecs.BOM_UTF8)
    try:
        return body.decode(encoding)
    except UnicodeDecodeError as error:
        cause = f"byte 0x{body[error.start]:02x} is not valid {encoding}; {advice}"
        raise SourceError(path, cause, len(body[: error.start + 1].splitlines())) from None
    except (LookupError, ValueError):
        raise SourceError(path, f"its `coding:` line names no text encoding: {encoding}") from None


def as_saved(path: Path, text: str) -> bytes:
    """The bytes that a text would have on disk, in the encoding that it declares."""
    encoding = _encoding(text.encode(errors="replace"))
    try:
        return text.encode(encoding)
    except (LookupError, ValueError):
        raise SourceError(path, f"cannot be encoded as {encoding}") from None


def as_typed(data: bytes) -> str:
    """The reverse of `as_saved`: line ends and a byte order mark stay."""
    return data.decode(_encoding(data))


def splice(path: Path, data: bytes, lines: Sequence[str], splices: Sequence[Splice]) -> bytes:
    """Apply splices of the decoded text to the bytes. New lines end as their neighbours do."""
    encoding = _encoding(data)
    body = data.removeprefix(codecs.BOM_UTF8)
    breaks = list(re.finditer(rb"\r\n?|\n", body))
    if len(breaks) != len(lines) - 1:
        raise SourceError(path, f"cannot be edited in {encoding}; save it as UTF-8")
    starts = line_starts(lines)

    def byte_offset(offset: int) -> int:
        row = bisect_right(starts, offset) - 1
        before = lines[row][: offset - starts[row]]
        return (breaks[row - 1].end() if row else 0) + len(before.encode(encoding))

    pieces = [data[: len(data) - len(body)]]
    done = 0
    for start, end, text in splices:
        row = min(bisect_right(starts, start) - 1, len(breaks) - 1)
        newline = breaks[row].group() if breaks else b"\n"
        try:
            new = text.encode(encoding).replace(b"\n", newline)
            pieces += body[done : byte_offset(start)], new
            done = byte_offset(end)
        except UnicodeEncodeError as error:
            cause = f"{error.object[error.start]!r} cannot be written in {encoding}"
            raise SourceError(path, cause) from None
    return b"".join(pieces) + body[done:]


def _encoding(data: bytes) -> str:
    cookie = re.match(_COOKIE, data) if b"coding" in data else None
    return re.sub("-(?:unix|dos|mac)$", "", cookie[1].decode().lower()) if cookie else "utf-8"
