"""One run over its targets: the outcome of every entry, kept so that a fix can renew a few."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from autodiff_fix.pipeline.examining import Examiner, Outcome
from autodiff_fix.pipeline.records import Progress, Report
from autodiff_fix.pipeline.stack import on_large_stack
from autodiff_fix.pipeline.targets import Entry, Targets
from autodiff_fix.sources.config import Options
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.source import Source

# Neighbours import the same modules, so a batch is a stretch of the walk.
_LARGEST_BATCH = 24
_SECONDS_WORTH_PROCESSES = 0.4
_FILES_WORTH_PROCESSES = 1_000
_MOST_JOBS = 32


class Run:
    def __init__(self, targets: Targets, options: Options) -> None:
        self.targets = targets
        self.options = options
        self.overlay: Mapping[Path, Source] = targets.overlay
        self.outcomes: dict[Path, Outcome] = {}

    def examine_all(self, progress: Progress | None) -> Report:
        self._examine(self.targets.entries, progress)
        return self._report()

    def after(self, changed: Mapping[Path, Source]) -> Report:
        """The report that a run would give if these files were written."""
        later = Run(self.targets, self.options)
        later.overlay = {**self.overlay, **changed}
        stale = self._may_depend_on(changed)
        later.outcomes = {path: kept for path, kept in self.outcomes.items() if path not in stale}
        later._examine([entry for entry in self.targets.entries if entry.path in stale], None)
        return later._report()

    def _may_depend_on(self, changed: Mapping[Path, Source]) -> set[Path]:
        """The changed files, the entries with findings in them, and those that may import them."""
        entries = self.targets.by_path
        modules: dict[Path, set[bytes]] = {}
        for path in changed:
            name = path.parent.name if path.stem == "__init__" else path.stem
            modules.setdefault(entries[path].scope.root, set()).add(os.fsencode(name))
        stale = set(changed)
        for path, outcome in self.outcomes.items():
            scope = entries[path].scope
            if any(source.path in changed for source in outcome.sources):
                stale.add(path)
            elif names := modules.get(scope.root):
                data = scope.open({}).data(path) or b""
                if any(name in data for name in names):
                    stale.add(path)
        return stale

    def _examine(self, entries: Sequence[Entry], progress: Progress | None) -> None:
        examiner = Examiner(entries, self.overlay, self.options.filter_bytes)
        done = 0
        for batch, outcomes in _schedule(examiner, self.options.jobs):
            self.outcomes.update({entries[index].path: each for index, each in outcomes.items()})
            done += len(batch)
            if progress:
                progress(done, len(entries))

    def _report(self) -> Report:
        outcomes = [self.outcomes[path] for path in sorted(self.outcomes)]
        report = Report(
            errors=[*self.targets.errors, *(each.error for each in outcomes if each.error)],
            blind_spots=[spot for each in outcomes for spot in each.blind_spots],
            sources={source.path: source for each in outcomes for source in each.sources},
            warnings=[*self.targets.warnings, *_skipped_cells(outcomes)],
            files=len(self.targets.entries),
            run=self,
        )
        if not any(each.findings for each in outcomes):
            return report
        from autodiff_fix.pipeline.gathering import with_findings

        return on_large_stack(lambda: with_findings(report, self))


def _skipped_cells(outcomes: Sequence[Outcome]) -> Iterator[SourceError]:
    for outcome in outcomes:
        for error in outcome.warnings:
            cause = f"this cell was skipped: {error.cause}"
            yield SourceError(error.path, cause, error.line, error.column, error.cell)


def _schedule(examiner: Examiner, jobs: int | None) -> Iterator[tuple[range, dict[int, Outcome]]]:
    """Work in this process until the rest looks long enough to pay for starting others."""
    total = len(examiner.entries)
    workers = jobs or min(_cores(), _MOST_JOBS)
    size = max(1, min(_LARGEST_BATCH, total // (workers * 8)))
    started, done = time.monotonic(), 0
    while done < total:
        expected = (time.monotonic() - started) * (total - done) / done if done > 1 else 0
        is_long = total > _FILES_WORTH_PROCESSES or expected > _SECONDS_WORTH_PROCESSES
        if workers > 1 and total - done > 1 and (jobs or is_long):
            from autodiff_fix.pipeline.workers import in_processes

            rest = (range(start, min(start + size, total)) for start in range(done, total, size))
            yield from in_processes(examiner, rest, workers)
            return
        batch = range(done, min(done + size, total))
        yield batch, examiner.examine(batch)
        done = batch.stop


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
