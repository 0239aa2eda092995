"""The work on one file: read, filter, parse, examine. Whatever goes wrong costs only that file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from autodiff_fix.pipeline import garbage
from autodiff_fix.pipeline.records import paths_named
from autodiff_fix.pipeline.stack import on_large_stack
from autodiff_fix.pipeline.targets import Entry, Scope
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.source import Source

if TYPE_CHECKING:
    from autodiff_fix.findings import BlindSpot, Finding


class Outcome(NamedTuple):
    """What came of one entry. `sources` has the very bytes that the findings were made from."""

    findings: Sequence[Finding] = ()
    blind_spots: Sequence[BlindSpot] = ()
    sources: Sequence[Source] = ()
    error: SourceError | None = None
    warnings: Sequence[SourceError] = ()


class Examiner:
    """Examines entries by index. It keeps one project open, which bounds its memory."""

    def __init__(
        self, entries: Sequence[Entry], overlay: Mapping[Path, Source], filter_bytes: bool
    ) -> None:
        self.entries = entries
        self._overlay = overlay
        self._filter_bytes = filter_bytes
        self._open: tuple[Scope, Project] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_open": None}

    def examine(self, batch: range) -> dict[int, Outcome]:
        """The outcome of each entry that got past the byte filter."""
        outcomes = on_large_stack(lambda: {i: self._guarded(self.entries[i]) for i in batch})
        return {index: outcome for index, outcome in outcomes.items() if outcome is not None}

    def _guarded(self, entry: Entry) -> Outcome | None:
        garbage.collect_if_needed()
        try:
            return self._examine(entry)
        except Exception as error:
            self._open = None  # The analysis may have left half-built state on the project.
            return Outcome(error=blame(entry.path, error))

    def _examine(self, entry: Entry) -> Outcome | None:
        from autodiff_fix.analysis.candidates import worth_analysing

        if self._open is None or self._open[0] is not entry.scope:
            self._open = entry.scope, entry.scope.open(self._overlay)
        project, path = self._open[1], entry.path
        try:
            data = project.read(path)
            is_candidate = not self._filter_bytes or worth_analysing(path, data, project)
            if not (is_candidate or entry.is_named):
                return None
            source = project.load(path, data)
            if entry.is_named:
                source.parse()
        except SourceError as error:
            return Outcome(error=error)
        warnings = [cell.error for cell in source.cells if cell.error]
        if not is_candidate:
            return Outcome(warnings=warnings)

        from autodiff_fix import rules
        from autodiff_fix.analysis.limits import TooComplex

        try:
            examination = rules.examine(path, project, entry.settings)
        except SourceError as error:
            return Outcome(error=error)
        except TooComplex as error:
            return Outcome(error=SourceError(path, f"is too complex to analyse: {error}"))
        findings, blind_spots = tuple(examination.findings), tuple(examination.blind_spots)
        needed = {named for finding in findings for named in paths_named(finding)}
        if source.is_notebook and blind_spots:
            needed.add(path)
        sources = [project.load(each) for each in sorted(needed)]
        return Outcome(findings, blind_spots, sources, None, warnings)


def blame(path: Path, error: Exception) -> SourceError:
    """Tell a file that is too much from a bug of this tool."""
    if isinstance(error, SourceError):
        return error
    if isinstance(error, RecursionError):
        return SourceError(path, "is nested too deeply to analyse; split or exclude it")
    if isinstance(error, MemoryError):
        return SourceError(path, "needs more memory than there is; split or exclude it")
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    detail = f"{type(error).__name__}: {error} at {where}"
    return SourceError(path, f"hit a bug in autodiff-fix ({detail}); please report it")


@cache
def import_analysis() -> None:
    from autodiff_fix import rules

    for rule in rules.catalogue().values():
        rule.load()
