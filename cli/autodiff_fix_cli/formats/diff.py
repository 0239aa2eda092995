"""`--diff`: a unified diff of a file's very bytes, which `git apply` and `patch -p1` accept."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from pathlib import Path

from autodiff_fix.sources.source import Source
from autodiff_fix.sources.splicing import common_length
from autodiff_fix_cli.terminal.console import shown_path

_NO_NEWLINE = b"\n\\ No newline at end of file\n"


def unified_diff(before: Source, after: Source, cwd: Path) -> bytes:
    old, new = split_lines(before.data), split_lines(after.data)
    name = os.fsencode(shown_path(before.path, cwd).removeprefix("./"))
    parts = [b"--- %s\n+++ %s\n" % (_quoted(b"a/" + name), _quoted(b"b/" + name))]
    for hunk in LineMatcher(old, new).get_grouped_opcodes():
        ranges = _range(hunk[0][1], hunk[-1][2]), _range(hunk[0][3], hunk[-1][4])
        parts.append(b"@@ -%s +%s @@\n" % ranges)
        for kind, start, end, new_start, new_end in hunk:
            parts += _signed(b" " if kind == "equal" else b"-", old[start:end])
            parts += _signed(b"+", [] if kind == "equal" else new[new_start:new_end])
    return b"".join(parts)


def split_lines(data: bytes) -> list[bytes]:
    """Lines as git counts them: a lone CR ends none."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


class LineMatcher(SequenceMatcher[bytes]):
    """difflib takes time in lines times changes, so it sees only the gaps between unique lines."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(None, (), ())
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for match in self._matches():
            last = blocks[-1] if blocks else None
            if last and (last.a + last.size, last.b + last.size) == match[:2]:
                blocks[-1] = last._replace(size=last.size + match.size)
            elif match.size:
                blocks.append(match)
        return [*blocks, Match(len(self._old), len(self._new), 0)]

    def _matches(self) -> Iterator[Match]:
        a = b = 0
        for next_a, next_b in [*_anchors(self._old, self._new), (len(self._old), len(self._new))]:
            old, new = self._old[a:next_a], self._new[b:next_b]
            head = common_length(old, new)
            tail = common_length(old[head:][::-1], new[head:][::-1])
            yield Match(a, b, head)
            old, new = old[head : len(old) - tail], new[head : len(new) - tail]
            if old and new:
                for inner in SequenceMatcher(None, old, new).get_matching_blocks():
                    yield Match(a + head + inner.a, b + head + inner.b, inner.size)
            yield Match(next_a - tail, next_b - tail, tail + (next_a < len(self._old)))
            a, b = next_a + 1, next_b + 1


def _anchors(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """The longest chain, in order on both sides, of lines that each side has exactly once."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: b for b, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    tails: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((a, places[line]) for a, line in enumerate(old) if line in places):
        length = bisect_left(tails, pair[1], key=lambda tail: tail[1])
        previous[pair] = tails[length - 1] if length else None
        tails[length : length + 1] = [pair]
    chain = tails[-1:]
    while chain and (earlier := previous[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]


def _signed(sign: bytes, lines: Sequence[bytes]) -> Iterator[bytes]:
    return (sign + line + (b"" if line.endswith(b"\n") else _NO_NEWLINE) for line in lines)


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _quoted(name: bytes) -> bytes:
    escaped = re.sub(rb'[\x00-\x1f\x7f"\\]', lambda match: b"\\%03o" % match[0][0], name)
    if escaped != name:
        return b'"%s"' % escaped
    return name + b"\t" if b" " in name else name
