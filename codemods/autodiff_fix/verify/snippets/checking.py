"""Finds a snippet for each fix, and judges together the fixes that share one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.findings import Finding, Verdict, Verification
from autodiff_fix.verify import faults
from autodiff_fix.verify.comparison import has_evidence
from autodiff_fix.verify.errors import VerifyError
from autodiff_fix.verify.faults import Repairs
from autodiff_fix.verify.judging import TRY_THE_PROGRAM, Trial
from autodiff_fix.verify.laboratory import Laboratory, copy_probe
from autodiff_fix.verify.snippets.cutting import Cut
from autodiff_fix.verify.snippets.drivers import Driver, drivers_for
from autodiff_fix.verify.snippets.imports import Files
from autodiff_fix.verify.snippets.rehearsal import Rehearsal
from autodiff_fix.verify.snippets.subject import Snippet

_MOST_SCRIPTS = 3
_MOST_IMPORTERS = 30


class SnippetCheck:
    def __init__(self, laboratory: Laboratory, repairs: Repairs, files: Files) -> None:
        self._laboratory = laboratory
        self._repairs = repairs
        self._files = files
        self.verdicts: dict[Finding, Verification] = {}

    def in_scripts(self, findings: Sequence[Finding]) -> list[list[Finding]]:
        """Run the top level of scripts. Gives what that left open, grouped for `with_drivers`."""
        left = list(findings)
        for entry in islice(self._scripts(findings), _MOST_SCRIPTS):
            while left:
                cut = Cut(self._files, entry, self._places(left))
                decided = self._try(cut, None, left) if cut.reaches_places() else []
                left = [each for each in left if each not in decided]
                if not decided:
                    break
            if not left:
                break
        groups: dict[object, list[Finding]] = {}
        for finding in left:
            drivers = drivers_for(self._files, self._places([finding]))
            key = (drivers[0].path, frozenset(drivers[0].names)) if drivers else None
            groups.setdefault(key, []).append(finding)
        return list(groups.values())

    def with_drivers(self, findings: Sequence[Finding]) -> None:
        left = list(findings)
        for driver in drivers_for(self._files, self._places(findings)):
            if left:
                cut = Cut(self._files, driver.path, self._places(left), driver.names)
                decided = self._try(cut, driver, left)
                left = [each for each in left if each not in decided]
        self.give_up(left, "no script or function leads to the faulty line")

    def give_up(self, findings: Sequence[Finding], reason: str) -> None:
        for finding in findings:
            reference = finding.reference.value
            self.verdicts.setdefault(
                finding,
                Verification(
                    Verdict.INCONCLUSIVE,
                    "snippet",
                    reference,
                    "",
                    None,
                    reason=reason,
                    advice=TRY_THE_PROGRAM,
                ),
            )

    def _places(self, findings: Sequence[Finding]) -> faults.Lines:
        places: faults.Lines = {}
        for span in (span for each in findings for span in faults.all_spans(each)):
            places.setdefault(span.path, set()).add(span.line)
        return places

    def _scripts(self, findings: Sequence[Finding]) -> Iterator[Path]:
        places = self._places(findings)

        def candidates() -> Iterator[Path]:
            yield from places
            yield from self._files.importers(set(places))[:_MOST_IMPORTERS]

        for path in candidates():
            if self._files.source(path) and Cut(self._files, path, places).reaches_places():
                yield path

    def _try(self, cut: Cut, driver: Driver | None, findings: list[Finding]) -> list[Finding]:
        """Judge one snippet, and give the findings that need no other."""
        present = [each for each in self._repairs.fixed if _is_in(cut, each)]
        present += [
            each for each in findings if each not in present and each.at.path in cut.modules
        ]
        if not present:
            return []
        references = faults.references_of(present)
        snippet = Snippet(
            self._laboratory, cut, driver, findings, references, self._repairs.sources
        )
        rehearsal = Rehearsal(snippet)
        snippet, trial = rehearsal.snippet, Trial(rehearsal.snippet, rehearsal.seen)
        reached = [each for each in findings if snippet.was_run(each, trial.reference)]
        if not reached and not trial.reference.failure:
            return []
        result, is_final = self._verdict(rehearsal, trial, reached)
        failure = trial.reference.failure
        judged = findings if failure else reached
        for finding in judged:
            if is_final or finding not in self.verdicts:
                self.verdicts[finding] = result
                self._keep(snippet, finding)
        return judged if is_final else []

    def _verdict(
        self, rehearsal: Rehearsal, trial: Trial, reached: list[Finding]
    ) -> tuple[Verification, bool]:
        """The verdict, and whether it is final. Another snippet is tried only where this one
        failed the original: a repair gets no second chance with a weaker check."""
        result, snippet, seen = trial.verdict(), rehearsal.snippet, trial.reference
        if seen.failure or not has_evidence(seen):
            return result, bool(seen.failure and seen.failure.halted)
        unfixed = [
            each
            for each in self._repairs.unfixed
            if _is_in(snippet.cut, each) and snippet.was_run(each, seen)
        ]
        if result.verdict is Verdict.MISMATCH and unfixed:
            return faults.blamed_on(unfixed[0], result), True
        if result.verdict is not Verdict.MATCH or result.fault_shown or not snippet.references:
            return result, True
        # The original passes too. That is as it should be only for a repair that saves work.
        is_partial = rehearsal.unshortened or seen.stopped or seen.stand_ins or snippet.driver
        changes_results = all(each.fix and each.fix.changes_results for each in reached)
        if not is_partial or not (changes_results or faults.is_about_tracing(reached)):
            return result, True
        if rehearsal.unshortened:
            result = Trial(*rehearsal.unshortened).verdict()
            if result.verdict is not Verdict.MATCH or result.fault_shown:
                return result, True
        return faults.not_yet_shown(result), False

    def _keep(self, snippet: Snippet, finding: Finding) -> None:
        top = self._laboratory.options.keep_snippets
        if top is None:
            return
        at = finding.at
        folder = top / f"{at.path.parent.name}-{at.path.stem}-{at.line}-{finding.rule}"
        try:
            for side in Side:
                snippet.draft(side).write(folder / side.value)
            if len(snippet.draft(Side.BEFORE).texts) > len(snippet.cut.modules):
                copy_probe(top)
        except OSError as error:
            raise VerifyError(f"--keep-snippets: cannot write {folder}: {error.strerror}") from None


def _is_in(cut: Cut, finding: Finding) -> bool:
    module = cut.modules.get(finding.at.path)
    if module is None:
        return False
    around = faults.statements_around(module.sources[Side.BEFORE].parse(), finding.at.line)
    return not around or around[0] in module.kept
