"""The verdicts that one snippet gives, and whether another snippet may be tried."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from autodiff_fix.findings import Finding, Verdict, Verification
from autodiff_fix.verify import advice, faults
from autodiff_fix.verify.comparison import has_evidence
from autodiff_fix.verify.confirmation import blamed_on, confirmed, withdrawn
from autodiff_fix.verify.judging import Trial
from autodiff_fix.verify.observation import Observation
from autodiff_fix.verify.snippets.snippet import Snippet
from autodiff_fix.verify.snippets.stand_in_search import StandInSearch

_OF_ACCELERATE = {"Accelerator", "accumulate"}
_ABOUT_DEVICES = re.compile(r"device|cuda|gpu|cudnn|cublas|out of memory|\bmps\b", re.IGNORECASE)


@dataclass(frozen=True)
class Outcome:
    """Another snippet is tried only where this one failed the original: a repair gets no second
    chance with a weaker check."""

    result: Verification
    is_final: bool
    snippet: Snippet
    seen: Observation

    def ran(self, lines: faults.Lines) -> bool:
        return self.snippet.ran(lines, self.seen)


def judged(
    search: StandInSearch, unfixed: Sequence[Finding], *, as_a_caller: bool = False
) -> dict[Finding, Outcome]:
    """`as_a_caller` asks only whether the numbers agree: another snippet has shown the fault."""
    snippet, seen = search.snippet.settled(search.seen), search.seen
    reached = [each for each in snippet.findings if as_a_caller or snippet.was_run(each, seen)]
    if not reached and not seen.failure:
        return {}
    trial = Trial(snippet, seen)
    result = trial.verdict()
    if seen.failure or not has_evidence(seen) or as_a_caller:
        outcome = Outcome(result, search.is_broken, snippet, seen)
        return dict.fromkeys(snippet.findings if seen.failure else reached, outcome)
    result = blamed_on([each for each in unfixed if snippet.was_run(each, seen)], result)
    should_show = snippet.references and any(map(faults.should_show, reached))
    if result.verdict is Verdict.MATCH and should_show and not result.fault_shown:
        trial, result = _with_more_steps(search, trial, result)
    is_alone = snippet.is_trained_alone or snippet.choices.bare_classes is not None
    if trial.after.failure and is_alone:
        # The step may lack a statement that the program has, such as one that empties a buffer.
        result = withdrawn(result, result.reason, advice.RUN_THE_PROGRAM)
    result = _qualified(result, search)
    outcomes = {}
    for finding in reached:
        own = confirmed(finding, trial, result)
        # Where stand-ins or a short run hide the fault, other code may still show it.
        is_hidden = own is not result and not trial.after.untrained
        is_partial = bool(seen.stand_ins or seen.stopped or snippet.driver or search.unshortened)
        outcomes[finding] = Outcome(own, not (is_hidden and is_partial), snippet, trial.reference)
    return outcomes


def fails_on_the_device(search: StandInSearch, outcomes: Mapping[Finding, Outcome]) -> bool:
    """Whether moving the snippet to a GPU may be what kept it from a match."""
    failed = [it.result for it in outcomes.values() if it.result.verdict is not Verdict.MATCH]
    is_inconclusive = any(each.verdict is Verdict.INCONCLUSIVE for each in failed)
    is_about_devices = any(_ABOUT_DEVICES.search(each.reason) for each in failed)
    return search.was_moved and (is_inconclusive or is_about_devices)


def _with_more_steps(
    search: StandInSearch, trial: Trial, result: Verification
) -> tuple[Trial, Verification]:
    snippet, seen = search.unshortened or (search.snippet, search.seen)
    if not search.unshortened and not seen.stopped:
        return trial, result
    longer = Trial(snippet.settled(replace(seen, step_limit=snippet.most_steps)))
    return (trial, result) if longer.reference.failure else (longer, longer.verdict())


def _qualified(result: Verification, search: StandInSearch) -> Verification:
    if result.verdict is Verdict.INCONCLUSIVE:
        return result
    if _OF_ACCELERATE.intersection(search.seen.stand_ins):
        reason = "Accelerate decides when gradients are zeroed and applied, and was a stand-in"
        return withdrawn(result, reason, "use --verify-command, or --python where it is installed")
    remarks = [result.reason] if result.reason else []
    if search.snippet.choices.bare_classes is not None:
        remarks.append("only the faulty step was run")
    elif search.snippet.is_trained_alone:
        remarks.append("it was trained alone, on a made-up loss")
    elif search.snippet.choices.shrinks:
        remarks.append("counts were made smaller")
    if search.snippet.device != search.snippet.runner.options.device:
        remarks.append("the snippet did not run on the GPU, so it was checked on the CPU")
    if search.removed_api:
        remarks.append(f"a call of a removed API was left out ({search.removed_api})")
    return replace(result, reason="; ".join(remarks))
