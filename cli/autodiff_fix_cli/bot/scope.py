"""Picks the findings that a pull request has a hand in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from autodiff_fix.changes import Span
from autodiff_fix.findings import Finding
from autodiff_fix.pipeline import Report
from autodiff_fix.sources.source import Source
from autodiff_fix_cli.bot.diffs import ChangedFile, Patch
from autodiff_fix_cli.formats.file_lines import file_lines
from autodiff_fix_cli.formats.fingerprints import fingerprints


@dataclass(frozen=True)
class Touched:
    """A finding, and the line of the pull request that its comment belongs on."""

    finding: Finding
    fingerprint: str
    file: ChangedFile
    line: int
    is_certain: bool = True
    """False where no diff of the file could be had."""


def touched_findings(
    report: Report,
    files: Mapping[Path, ChangedFile],
    root: Path,
    missing_patch: Callable[[ChangedFile], Patch | None],
) -> list[Touched]:
    """The findings whose place, related places or fix meet a changed line."""

    @cache
    def patch_of(path: Path) -> Patch | None:
        return files[path].patch or missing_patch(files[path])

    def first_touch(finding: Finding, fingerprint: str) -> Touched | None:
        doubtful = None
        for path, lines, is_gap in _places(finding, report.sources):
            if (file := files.get(path)) is None:
                continue
            here = Touched(finding, fingerprint, file, lines[0])
            if file.is_new:
                return here
            if (patch := patch_of(path)) is None:
                doubtful = doubtful or replace(here, is_certain=False)
            elif (line := _changed_line(patch, lines, is_gap)) is not None:
                return replace(here, line=line)
        return doubtful

    touches = map(first_touch, report.findings, fingerprints(report, root))
    return [touch for touch in touches if touch]


def _changed_line(patch: Patch, lines: Sequence[int], is_gap: bool) -> int | None:
    if is_gap:  # The fix puts back what the pull request deleted.
        return lines[0] if lines[0] in patch.deletions else None
    changed = (n for n in lines if patch.adds(n) or (n != lines[0] and n in patch.deletions))
    return next(changed, None)


def _places(finding: Finding, sources: Mapping[Path, Source]) -> Iterator[tuple[Path, range, bool]]:
    """The lines of each place, the finding's own first, and whether it is the gap above them."""
    for span in finding.places:
        source = sources[span.path]
        yield span.path, file_lines(source, _without_block(span, source)), False
    for edit in finding.fix.edits if finding.fix else ():
        span, source = edit.span, sources[edit.span.path]
        is_gap = span.start == span.end and "\n" in edit.text
        if is_gap and edit.text.startswith("\n") and span.column > 1:
            span = replace(span, line=span.line + 1, end_line=span.line + 1)
        yield span.path, file_lines(source, span), is_gap


def _without_block(span: Span, source: Source) -> Span:
    """A place that is a loop or a function means its header, not every line of its body."""
    for line in range(span.line, span.end_line):
        text = source.lines[line - 1]
        if text.partition("  #")[0].rstrip().endswith(":"):
            return replace(span, end_line=line, end_column=len(text) + 1)
    return span
