"""Makes the three runs (as it is, reference, after) and turns them into a verdict."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import replace

from autodiff_fix.changes import Side
from autodiff_fix.findings import Reference, Verdict, Verification
from autodiff_fix.verify import advice, faults
from autodiff_fix.verify.comparison import Comparison, compare, compare_names, has_evidence
from autodiff_fix.verify.observation import Failure, Observation
from autodiff_fix.verify.subject import Request, Subject

# A repair under these may rightly change what is logged: a sum of losses is reset instead of cut,
# or a loss is computed after a step instead of before it.
_CHANGE_THE_LOG = {Reference.TRUNCATION, Reference.RECOMPUTED}
# The faults with these readings raise no error, so one that the original raises is another's.
_SILENT = {Reference.FRESH_GRADIENTS, Reference.ACCUMULATED}
_SLOW_SECONDS = 5
_RAN_EAGERLY = "the repair was compared eagerly, since a stand-in does not fit in a graph"
_ABOUT_SHAPES = re.compile(
    r"[Dd]imension|[Ss]hapes? |[Rr]ank|out of bounds|slice index|dtype|type float"
)


class Trial:
    """The verdict on a subject. `reference` is a run of its reference request, if one was made."""

    def __init__(self, subject: Subject, reference: Observation | None = None) -> None:
        self.subject = subject
        self.after = Observation()
        self._remarks: list[str] = []
        self._graph_failure: Failure | None = None
        self._request, self.reference = self._imposed(subject.reference_request, reference)

    def _imposed(
        self, request: Request, seen: Observation | None = None
    ) -> tuple[Request, Observation]:
        """The run under a reading. One that needs foresight is made twice."""
        seen = seen or self.subject.run(request)
        if seen.blocks and not seen.failure:
            request = replace(request, blocks=seen.blocks)
            seen = self.subject.run(request)
        return request, seen

    def verdict(self) -> Verification:
        reference = self.reference
        if reference.failure and not self._fails_only_after_training():
            return self.inconclusive(self._cannot_run(reference.failure), self._advice())
        if not has_evidence(reference):
            nothing = "all gradients are zero or None" if reference.gradients_taken else ""
            return self.inconclusive(nothing or "no gradient was computed", self._advice())
        started = time.monotonic()
        after = self.after = self._repaired()
        as_is = self._as_is(is_slow=time.monotonic() - started > _SLOW_SECONDS)
        result = self._judge(after, as_is)
        if result.verdict is Verdict.MISMATCH and not after.failure:
            result = self._reconsider(result, after, as_is)
        if result.verdict is Verdict.MATCH:
            result = replace(result, reason="; ".join(self._remarks + self._conditions()))
        shown, symptom = self._symptom(as_is)
        return replace(
            result,
            device=", ".join(after.devices) or result.device,
            fault_shown=shown,
            symptom=symptom,
            peak_bytes_before=None if as_is.failure else as_is.peak_bytes,
            peak_bytes_after=None if after.failure else after.peak_bytes,
        )

    def inconclusive(self, reason: str, to_try: str) -> Verification:
        return self._verification(Verdict.INCONCLUSIVE, None, reason, to_try)

    def _repaired(self) -> Observation:
        """A graph checks shapes that eager code never does, and those of stand-ins are guesses."""
        subject, request = self.subject, self._request
        after = subject.run(Request(Side.AFTER))
        failure = after.failure
        if not (failure and after.stand_ins and request.eager) or failure.halted:
            return after
        is_traced_already = after.steps >= 3 and not faults.is_about_tracing(subject.findings)
        is_guess = is_traced_already or _ABOUT_SHAPES.search(failure.message)
        if subject.framework != "tensorflow" or not is_guess:
            return after
        eager = subject.run(Request(Side.AFTER, eager=True))
        if eager.failure:
            return after
        if faults.is_about_tracing(subject.findings):  # Running eagerly would prove nothing.
            return replace(after, failure=replace(failure, outside=True))
        self._graph_failure = failure
        self._remarks.append(_RAN_EAGERLY)
        return eager

    def _as_is(self, *, is_slow: bool) -> Observation:
        """A graph that is traced once can hide a tape's fault, which the next trace would meet.

        So such code may show it eagerly, which is also quicker where tracing `is_slow`.
        """
        subject = self.subject
        if not subject.references:
            return self.reference
        if subject.framework != "tensorflow" or faults.is_about_tracing(subject.findings):
            return subject.run(Request(Side.BEFORE))
        seen = None if is_slow else subject.run(Request(Side.BEFORE))
        if seen and (self._symptom(seen)[0] is not False or not seen.has_graphs):
            return seen
        eager = subject.run(Request(Side.BEFORE, eager=True))
        if eager.failure and self._symptom(eager)[0]:
            how = " (with traced functions run eagerly)" * eager.has_graphs
            return replace(
                eager, failure=replace(eager.failure, message=eager.failure.message + how)
            )
        return seen or subject.run(Request(Side.BEFORE))

    def _conditions(self) -> list[str]:
        """What a match rests on, beside its reference and its stand-ins."""
        found = []
        if Reference.RECOMPUTED in self._request.references:
            found.append("the repair repeats the forward pass after the step")
        elif Reference.RECOMPUTED in self.subject.references:
            found.append("the repair goes backward before the step")
        if self.reference.renamed:
            found.append(f"removed names were supplied: {', '.join(self.reference.renamed)}")
        if not self.subject.deterministic:
            found.append("an operation has no deterministic kernel, so none was asked for")
        return found

    def _judge(self, after: Observation, as_is: Observation) -> Verification:
        subject = self.subject
        if after.failure and after.failure.halted:
            reason = f"the repaired code did not finish: {after.failure.message}"
            return self.inconclusive(reason, self._advice(after.failure))
        if after.failure and not _same_error(after.failure, self.reference.failure):
            reason = f"the repaired code fails: {subject.explain(Side.AFTER, after.failure)}"
            if after.failure.outside and subject.mode == "snippet":
                return self.inconclusive(reason, advice.RUN_THE_PROGRAM)
            if _SILENT.issuperset(subject.references) and _same_error(after.failure, as_is.failure):
                reason = f"{reason}, as the original does"
                return self.inconclusive(reason, "repair that fault too, then check again")
            to_try = f"if a stand-in is to blame, {advice.RUN_THE_PROGRAM}"
            return self._verification(
                Verdict.MISMATCH, None, reason, to_try * bool(after.stand_ins)
            )
        if _CHANGE_THE_LOG.intersection(self._request.references):
            after = replace(after, series=tuple(it for it in after.series if it.kind != "output"))
        # A program may count its traces, and the eager reference makes none.
        is_about_traces = any(each.rule == "shared-function" for each in subject.findings)
        counts_may_differ = is_about_traces or faults.is_about_retracing(subject.findings)
        comparison = compare(self.reference, after, counts_may_differ=counts_may_differ)
        if not comparison.difference and comparison.regrouped:
            return self._judge_by_uses(comparison)
        if not comparison.difference and not comparison.tensors:
            reason = "the two versions have no gradient, output or variable in common"
            return self.inconclusive(reason, "print or return what the code computes")
        retraced = [it for it in after.retraced if is_about_traces and it not in as_is.retraced]
        retraced += after.graph_per_call if faults.is_about_retracing(subject.findings) else ()
        reason = comparison.difference or "".join(retraced[:1])
        return self._verification(Verdict.MISMATCH if reason else Verdict.MATCH, comparison, reason)

    def _judge_by_uses(self, comparison: Comparison) -> Verification:
        """The repair asks for other gradients, and combines them. To learn which of the values
        that can be compared depend on the original's gradients, falsify those and see."""
        subject = self.subject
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
        subject = self.subject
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
        for request in self._other_readings():
            first = self._request, self.reference
            self._request, self.reference = self._imposed(request)
            if not self.reference.failure and has_evidence(self.reference):
                other = self._judge(after, as_is)
                if other.verdict is Verdict.MATCH:
                    return other
            self._request, self.reference = first
        return self._judged_eagerly(after, as_is) or result

    def _judged_eagerly(self, after: Observation, as_is: Observation) -> Verification | None:
        """Stand-ins are fitted to shapes, of which a graph knows fewer than the eager reference."""
        subject = self.subject
        is_fitted = after.stand_ins and after.has_graphs and self._request.eager
        if not is_fitted or faults.is_about_tracing(subject.findings):
            return None
        result = self._judge(subject.run(Request(Side.AFTER, eager=True)), as_is)
        if result.verdict is not Verdict.MATCH:
            return None
        self._remarks.append(_RAN_EAGERLY)
        return result

    def _other_readings(self) -> Iterator[Request]:
        subject, references = self.subject, self.subject.references
        is_about_tapes = subject.findings and not faults.is_about_tracing(subject.findings)
        if subject.framework == "tensorflow" and is_about_tapes:
            # Running eagerly also thaws Python values, such as NumPy draws, that a trace holds.
            if set(references) == {Reference.FORGIVING}:
                yield replace(self._request, eager=False)
        elif Reference.RECOMPUTED in references:
            # The other right order takes each gradient at the weights that its forward pass used.
            others = tuple(each for each in references if each is not Reference.RECOMPUTED)
            yield replace(self._request, references=others or (Reference.FORGIVING,), blocks=None)

    def _symptom(self, as_is: Observation) -> tuple[bool | None, str]:
        if as_is.failure and as_is.failure.halted:
            return None, as_is.failure.message
        shared = self.reference.failure, self._graph_failure
        if as_is.failure and not any(_same_error(as_is.failure, each) for each in shared):
            return True, self.subject.explain(Side.BEFORE, as_is.failure)
        if as_is.failure and self._graph_failure:  # It ended early, through no fault of its own.
            return False, ""
        if as_is.graph_per_call and faults.is_about_retracing(self.subject.findings):
            return True, as_is.graph_per_call[0]
        difference = compare(self.reference, as_is).difference
        return bool(difference), difference

    def _fails_only_after_training(self) -> bool:
        """A program may train and then trip over its plotting. The repair must then trip alike."""
        failure = self.reference.failure
        is_late = self.subject.mode == "program" and self.reference.steps >= 3
        return failure is not None and is_late and not failure.halted

    def _cannot_run(self, failure: Failure) -> str:
        what = "the snippet" if self.subject.mode == "snippet" else "the original"
        if failure.halted:
            return f"{what} did not finish: {failure.message}"
        if advice.calls_removed_api(failure):
            what += " calls an API that this release has removed, and"
        return f"{what} cannot run: {self.subject.explain(Side.BEFORE, failure)}"

    def _advice(self, failure: Failure | None = None) -> str:
        subject = self.subject
        return advice.after(
            failure or self.reference.failure, subject.mode, bool(subject.references)
        )

    def _verification(
        self, verdict: Verdict, comparison: Comparison | None, reason: str = "", to_try: str = ""
    ) -> Verification:
        subject, reference = self.subject, self.reference
        return Verification(
            verdict,
            subject.mode,
            "+".join(self._request.references) or Reference.AS_IS.value,
            ", ".join(reference.devices),
            comparison.largest if comparison else None,
            tensors=comparison.tensors if comparison else 0,
            steps=reference.steps,
            reason=reason,
            advice=to_try,
            unprotected=subject.unprotected,
            stand_ins=tuple(name for name in reference.stand_ins if " " not in name),
        )


def _same_error(one: Failure, other: Failure | None) -> bool:
    return other is not None and one.message == other.message


def _differs_in_use(one: Observation, other: Observation) -> bool:
    def uses(run: Observation) -> Observation:
        return replace(run, series=tuple(it for it in run.series if it.kind != "gradient"))

    return bool(compare(uses(one), uses(other)).difference)
