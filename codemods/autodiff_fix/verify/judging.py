"""Makes the three runs (as it is, reference, after) and turns them into a verdict."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.findings import Finding, Reference, Verdict, Verification
from autodiff_fix.sources.source import Source
from autodiff_fix.verify import faults
from autodiff_fix.verify.comparison import Comparison, compare, compare_names, has_evidence
from autodiff_fix.verify.observation import Failure, Json, Observation

TRY_THE_PROGRAM = "run the real program, with --verify-command"


@dataclass(frozen=True)
class Request:
    """How to run one side. `perturb` numbers gradient calls whose results are to be falsified."""

    side: Side
    references: tuple[Reference, ...] = ()
    eager: bool = False
    lessons: list[list[int]] | None = None
    names: bool = False
    perturb: tuple[int, ...] = ()


class Subject(ABC):
    """Two versions of some code that can be run, and the faults of the first."""

    mode: str

    def __init__(
        self,
        framework: str,
        findings: Sequence[Finding],
        references: Sequence[Reference],
        sources: Mapping[Path, Source],
    ) -> None:
        self.framework = framework
        self.findings = findings
        self.references = tuple(references)
        self.sources = sources

    @abstractmethod
    def run(self, request: Request) -> Observation: ...

    @abstractmethod
    def as_run(self, lines: faults.Lines) -> dict[str, list[int]]:
        """Lines of the original files, by the names and numbers that they have in a run."""

    @abstractmethod
    def place(self, side: Side, name: str, line: int) -> str:
        """A line of a run, as the user knows it; "" for one that the user did not write."""

    @property
    def reference_request(self) -> Request:
        return Request(Side.BEFORE, self.references, eager=bool(self.references))

    def job(self, request: Request, steps: int) -> Json:
        is_reference = request.side is Side.BEFORE and request.references == self.references
        cut = [each for each in self.findings if each.reference is Reference.CONNECTED]
        marked = (span for each in cut for span in each.places)
        return {
            "framework": self.framework,
            "references": list(request.references),
            "eager": request.eager,
            "lessons": request.lessons,
            "names": request.names,
            "perturb": request.perturb,
            "steps": steps,
            "cover": is_reference,
            "memory": faults.is_about_memory(self.findings),
            "places": self.as_run(faults.statement_lines((each.at for each in cut), self.sources)),
            "related_places": self.as_run(faults.statement_lines(marked, self.sources)),
        }

    def was_run(self, finding: Finding, seen: Observation) -> bool:
        wanted = self.as_run(faults.statement_lines([finding.at], self.sources))
        return any(seen.lines_run.get(name, frozenset()) & set(at) for name, at in wanted.items())

    def explain(self, side: Side, failure: Failure) -> str:
        places = [self.place(side, name, line) for name, line in failure.stack]
        return ": ".join([*[place for place in places if place][-1:], failure.message])


class Trial:
    """The verdict on a subject. `reference` is a run of its reference request, if one was made."""

    def __init__(self, subject: Subject, reference: Observation | None = None) -> None:
        self._subject = subject
        self._request = subject.reference_request
        self.reference = reference or subject.run(self._request)
        if self.reference.lessons and not self.reference.failure:
            self._request = replace(self._request, lessons=self.reference.lessons)
            self.reference = subject.run(self._request)

    def verdict(self) -> Verification:
        subject, reference = self._subject, self.reference
        if reference.failure and not self._fails_only_after_training():
            return self.inconclusive(self._cannot_run(reference.failure), self._advice())
        if not has_evidence(reference):
            nothing = "all gradients are zero or None" if reference.gradients_taken else ""
            return self.inconclusive(nothing or "no gradient was computed", self._advice())
        after = subject.run(Request(Side.AFTER))
        as_is = subject.run(Request(Side.BEFORE)) if subject.references else reference
        result = self._judge(after, as_is)
        if result.verdict is Verdict.MISMATCH and not after.failure:
            result = self._reconsider(result, after, as_is)
        shown, symptom = self._symptom(as_is, after)
        return replace(
            result,
            device=", ".join(after.devices) or result.device,
            fault_shown=shown,
            symptom=symptom,
            peak_bytes_before=None if as_is.failure else as_is.peak_bytes,
            peak_bytes_after=None if after.failure else after.peak_bytes,
        )

    def inconclusive(self, reason: str, advice: str) -> Verification:
        return self._verification(Verdict.INCONCLUSIVE, None, reason, advice)

    def _judge(self, after: Observation, as_is: Observation) -> Verification:
        subject = self._subject
        if after.failure and after.failure.halted:
            reason = f"the repaired code did not finish: {after.failure.message}"
            return self.inconclusive(reason, self._advice())
        if after.failure and not _same_error(after.failure, self.reference.failure):
            reason = f"the repaired code fails: {subject.explain(Side.AFTER, after.failure)}"
            if after.failure.outside and subject.mode == "snippet":
                return self.inconclusive(reason, self._advice())
            advice = f"if a stand-in is to blame, {TRY_THE_PROGRAM}" if after.stand_ins else ""
            return self._verification(Verdict.MISMATCH, None, reason, advice)
        if Reference.TRUNCATION in subject.references:
            # A summed loss may be reset instead of cut. That changes the log, and no gradient.
            after = replace(after, series=tuple(it for it in after.series if it.kind != "output"))
        # A program may count its traces, and the eager reference makes none.
        is_about_traces = any(each.rule == "shared-function" for each in subject.findings)
        comparison = compare(self.reference, after, counts_may_differ=is_about_traces)
        if not comparison.difference and comparison.regrouped:
            return self._judge_by_uses(comparison)
        retraced = [it for it in after.retraced if is_about_traces and it not in as_is.retraced]
        reason = comparison.difference or "".join(retraced[:1])
        return self._verification(Verdict.MISMATCH if reason else Verdict.MATCH, comparison, reason)

    def _judge_by_uses(self, comparison: Comparison) -> Verification:
        """The repair asks for other gradients, and combines them. To learn which of the values
        that can be compared depend on the original's gradients, falsify those and see."""
        subject = self._subject
        request = replace(self._request, names=True)
        falsified = subject.run(replace(request, perturb=tuple(comparison.regrouped)))
        if not falsified.failure and _differs_in_use(self.reference, falsified):
            return self._verification(Verdict.MATCH, comparison)
        reference = subject.run(request)
        others = {series.label: series.samples for series in falsified.of_kind("name")}
        dependent = {
            series.label
            for series in reference.of_kind("name")
            if series.samples != others.get(series.label, series.samples)
        }
        by_name = compare_names(reference, subject.run(Request(Side.AFTER, names=True)), dependent)
        if not by_name.tensors:
            reason = "the repair asks for other gradients, and nothing that uses them was seen"
            return self.inconclusive(reason, "print or return the gradients, or apply them")
        by_name.tensors += comparison.tensors
        verdict = Verdict.MISMATCH if by_name.difference else Verdict.MATCH
        return self._verification(verdict, by_name, by_name.difference)

    def _reconsider(
        self, result: Verification, after: Observation, as_is: Observation
    ) -> Verification:
        """Look for a cause of the mismatch other than the repair."""
        subject = self._subject
        again = subject.run(self._request)
        if compare(self.reference, again).difference:
            # Outputs that never repeat, such as the time of day, are left out.
            repeated = {(series.label, series.samples) for series in again.of_kind("output")}
            steady = tuple(
                series
                for series in self.reference.series
                if series.kind != "output" or (series.label, series.samples) in repeated
            )
            self.reference = replace(self.reference, series=steady)
            if compare(self.reference, again).difference or not has_evidence(self.reference):
                reason = "two runs of the original compute different numbers"
                return self.inconclusive(reason, "seed all that it draws or shuffles")
            result = self._judge(after, as_is)
        if result.verdict is not Verdict.MISMATCH:
            return result
        is_about_tapes = subject.findings and not faults.is_about_tracing(subject.findings)
        traced_suffices = set(subject.references) == {Reference.FORGIVING}
        if subject.framework == "tensorflow" and is_about_tapes and traced_suffices:
            # Running eagerly also thaws Python values, such as NumPy draws, that a trace holds.
            request = replace(self._request, eager=False)
            traced = subject.run(request)
            if not traced.failure and not compare(traced, after).difference:
                self._request, self.reference = request, traced
                return self._judge(after, as_is)
        return result

    def _symptom(self, as_is: Observation, after: Observation) -> tuple[bool | None, str]:
        if as_is.failure and as_is.failure.halted:
            return None, as_is.failure.message
        if as_is.failure and not _same_error(as_is.failure, self.reference.failure):
            return True, self._subject.explain(Side.BEFORE, as_is.failure)
        difference = compare(self.reference, as_is).difference
        return bool(difference), difference

    def _fails_only_after_training(self) -> bool:
        """A program may train and then trip over its plotting. The repair must then trip alike."""
        failure = self.reference.failure
        is_late = self._subject.mode == "program" and self.reference.steps >= 3
        return failure is not None and is_late and not failure.halted

    def _cannot_run(self, failure: Failure) -> str:
        what = "the snippet" if self._subject.mode == "snippet" else "the original"
        if failure.halted:
            return f"{what} did not finish: {failure.message}"
        return f"{what} cannot run: {self._subject.explain(Side.BEFORE, failure)}"

    def _advice(self) -> str:
        if self._subject.mode == "snippet":
            failure = self.reference.failure
            mend = "mend that line if it is wrong, or " if failure and failure.stack else ""
            return mend + TRY_THE_PROGRAM
        if self.reference.failure and not self._subject.references:
            return "if that error is the fault, say what the original means with --reference"
        return "check that the program trains when run by hand, in the environment of --python"

    def _verification(
        self, verdict: Verdict, comparison: Comparison | None, reason: str = "", advice: str = ""
    ) -> Verification:
        subject, reference = self._subject, self.reference
        return Verification(
            verdict,
            subject.mode,
            "+".join(subject.references) or Reference.AS_IS.value,
            ", ".join(reference.devices),
            comparison.largest if comparison else None,
            tensors=comparison.tensors if comparison else 0,
            steps=reference.steps,
            reason=reason,
            advice=advice,
            stand_ins=tuple(name for name in reference.stand_ins if " " not in name),
        )


def _same_error(one: Failure, other: Failure | None) -> bool:
    return other is not None and one.message == other.message


def _differs_in_use(one: Observation, other: Observation) -> bool:
    def uses(run: Observation) -> Observation:
        return replace(run, series=tuple(it for it in run.series if it.kind != "gradient"))

    return bool(compare(uses(one), uses(other)).difference)
