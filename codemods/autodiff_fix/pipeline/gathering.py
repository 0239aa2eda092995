"""From the findings of every entry to those that the user asked about, each with its edits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from autodiff_fix.changes import Span
from autodiff_fix.findings import Finding
from autodiff_fix.pipeline.applying import apply, by_edited_file, compatible
from autodiff_fix.pipeline.examining import blame
from autodiff_fix.pipeline.records import Report, in_order, paths_named
from autodiff_fix.pipeline.targets import rule_names
from autodiff_fix.sources import syntax
from autodiff_fix.sources.errors import SourceError, unknown
from autodiff_fix.sources.limits import MAX_REWRITE_NESTING
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.source import Source
from autodiff_fix.sources.suppressions import Suppressions

if TYPE_CHECKING:
    from autodiff_fix.pipeline.run import Run


def with_findings(report: Report, run: Run) -> Report:
    gathering = _Gathering(report, run)
    findings = gathering.findings()
    return replace(
        report,
        findings=findings,
        errors=[*report.errors, *gathering.errors],
        warnings=[*report.warnings, *gathering.warnings],
        sources=gathering.sources,
    )


class _Gathering:
    def __init__(self, report: Report, run: Run) -> None:
        self.errors: list[SourceError] = []
        self.warnings: list[SourceError] = []
        # Edited files that no finding names are here too, for whoever runs the fixed program.
        self.sources = {**report.sources, **run.overlay}
        self._run = run
        self._suppressions: dict[Path, Suppressions | None] = {}
        self._too_deep: dict[Path, bool] = {}
        self._project: Project | None = None

    def findings(self) -> list[Finding]:
        wanted = sorted(filter(self._is_wanted, self._distinct()), key=in_order)
        return self._without_broken_fixes([self._rendered(finding) for finding in wanted])

    def _distinct(self) -> Iterator[Finding]:
        """One finding for each rule and place. Where entries disagree on its fix, it has none."""
        sightings: dict[tuple[Span, str], list[Finding]] = {}
        for entry, outcome in sorted(self._run.outcomes.items()):
            if any(source.data != self.sources[source.path].data for source in outcome.sources):
                cause = "it, or a file that it uses, changed during the check; run again"
                self.errors.append(SourceError(entry, cause))
                continue
            for finding in outcome.findings:
                seen = sightings.setdefault(in_order(finding), [])
                seen.insert(0 if entry == finding.at.path else len(seen), finding)
        for seen in sightings.values():
            shown = next(filter(self._marks_a_target, seen), None)
            if shown:
                yield shown if all(_same_fix(shown, other) for other in seen) else _unfixed(shown)

    def _marks_a_target(self, finding: Finding) -> bool:
        return any(span.path in self._run.targets.by_path for span in finding.places)

    def _is_wanted(self, finding: Finding) -> bool:
        path = finding.at.path
        if not self._run.targets.config(path).reports(finding.rule, path):
            return False
        if path not in self._suppressions:
            self._suppressions[path] = self._read_suppressions(self.sources[path])
        suppressions = self._suppressions[path]
        return not (suppressions and suppressions.hide(finding))

    def _read_suppressions(self, source: Source) -> Suppressions | None:
        if "autodiff-fix" not in source.text:
            return None
        try:
            suppressions = Suppressions(source)
        except SourceError as error:
            self.errors.append(error)
            return None
        for line, rule in suppressions.rules_named():
            if rule not in rule_names():
                cell, line = source.locate(line)
                cause = unknown("rule", rule, rule_names())
                self.warnings.append(SourceError(source.path, cause, line, None, cell))
        return suppressions

    def _rendered(self, finding: Finding) -> Finding:
        if finding.fix is None:
            return finding
        from autodiff_fix import rewrite

        try:
            if any(map(self._is_too_deep, paths_named(finding))):
                reason = f"the code is nested more than {MAX_REWRITE_NESTING:,} levels deep"
                return _unfixed(finding, reason)
            project = self._project_of(finding)
            edits = rewrite.render(finding.fix.changes, project)
            for path in {edit.span.path for edit in edits} - self.sources.keys():
                self.sources[path] = project.load(path)
        except rewrite.CannotRewrite as refusal:
            return _unfixed(finding, str(refusal))
        except Exception as error:
            self.errors.append(blame(finding.at.path, error))
            return _unfixed(finding)
        return (
            replace(finding, fix=replace(finding.fix, edits=edits)) if edits else _unfixed(finding)
        )

    def _is_too_deep(self, path: Path) -> bool:
        """LibCST overflows the stack where `ast` still copes."""
        if path not in self._too_deep:
            self._too_deep[path] = syntax.nesting(self.sources[path].parse()) > MAX_REWRITE_NESTING
        return self._too_deep[path]

    def _project_of(self, finding: Finding) -> Project:
        entries = self._run.targets.by_path
        scope = next(entries[s.path].scope for s in finding.places if s.path in entries)
        if self._project is None or self._project.root != scope.root:
            self._project = scope.open(self.sources)
        return self._project

    def _without_broken_fixes(self, findings: Sequence[Finding]) -> list[Finding]:
        """Offer no fix that cannot be spliced in, or whose result does not compile."""
        reasons: dict[tuple[Span, str], str] = {}
        for path, waiting in by_edited_file(findings).items():
            while waiting:
                together, waiting = compatible(waiting)
                reasons.update(_failures(together, self.sources[path]))
        return [
            _unfixed(each, reasons[in_order(each)]) if in_order(each) in reasons else each
            for each in findings
        ]


def _failures(findings: Sequence[Finding], source: Source) -> Mapping[tuple[Span, str], str]:
    """Halving keeps this to one compilation where all is well, however many fixes a file has."""
    try:
        apply(findings, source)
    except SourceError as error:
        if len(findings) == 1:
            return {in_order(findings[0]): f"the edit fails ({error.cause})"}
        half = len(findings) // 2
        return {**_failures(findings[:half], source), **_failures(findings[half:], source)}
    return {}


def _same_fix(one: Finding, other: Finding) -> bool:
    if one.fix is None or other.fix is None:
        return one.fix is other.fix
    return one.fix.safety == other.fix.safety and set(one.fix.changes) == set(other.fix.changes)


def _unfixed(finding: Finding, reason: str = "") -> Finding:
    if finding.fix is None:
        return finding
    advice = finding.fix.description
    if reason:
        advice = f"{advice.rstrip('.')}. There is no automatic fix: {reason.rstrip('.')}."
    return replace(finding, fix=None, advice=advice)
