"""Finds a snippet for each fix, and judges together the fixes that share one.

The most faithful comes first: a script, a function with a driver, the step alone, and a model that
is trained alone. Each gets a short search, and only if none runs do they get a long one.
"""

from __future__ import annotations

import ast
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.findings import Finding, Verdict, Verification
from autodiff_fix.verify import advice, faults
from autodiff_fix.verify.confirmation import withdrawn
from autodiff_fix.verify.errors import VerifyError
from autodiff_fix.verify.faults import Repairs
from autodiff_fix.verify.keras_backend import other_backend
from autodiff_fix.verify.runner import Runner, copy_probe
from autodiff_fix.verify.snippets.callers import Callers
from autodiff_fix.verify.snippets.declarations import declarations
from autodiff_fix.verify.snippets.drivers import Driver, drivers_for, trainers_for
from autodiff_fix.verify.snippets.imports import Files
from autodiff_fix.verify.snippets.isolating import isolate
from autodiff_fix.verify.snippets.rendering import Choices
from autodiff_fix.verify.snippets.roles import roles
from autodiff_fix.verify.snippets.slicing import Slice
from autodiff_fix.verify.snippets.snippet import Snippet
from autodiff_fix.verify.snippets.stand_in_search import Effort, StandInSearch
from autodiff_fix.verify.snippets.steps import steps_around
from autodiff_fix.verify.snippets.usage import usages
from autodiff_fix.verify.snippets.verdicts import Outcome, fails_on_the_device, judged

_MOST_SCRIPTS = 2
_MOST_IMPORTERS = 30
_MOST_CALLERS = 6
_SHOW_UNDER_ANY_TRAINING = ("inplace-op", "lost-leaf", "untracked-parameter")
_SHORT = Effort(run_seconds=10, runs=20, guesses_in_a_row=6, seconds=5)
_FOR_A_STEP = Effort(run_seconds=15, runs=40, guesses_in_a_row=20, seconds=12)


class SnippetCheck:
    def __init__(self, runner: Runner, repairs: Repairs, files: Files) -> None:
        self._runner = runner
        self._repairs = repairs
        self._files = files
        self._cut_off: dict[Finding, list[StandInSearch]] = {}
        self._earlier: dict[Finding, list[StandInSearch]] = {}
        self.verdicts: dict[Finding, Verification] = {}
        self.decided: list[Finding] = []

    def by_first_script(self, findings: Sequence[Finding]) -> list[list[Finding]]:
        """Fixes in one module that different scripts reach can be checked side by side."""
        groups: dict[Path | None, list[Finding]] = {}
        with suppress(RecursionError):
            for finding in findings:
                groups.setdefault(next(self._scripts(finding), None), []).append(finding)
            return list(groups.values())
        return [list(findings)]

    def in_scripts(self, findings: Sequence[Finding]) -> list[list[Finding]]:
        """Run the top level of scripts. Gives what that left open, grouped for `in_parts`."""
        left = [each for each in findings if not self._has_other_backend(each)]
        tried: dict[Finding, set[Path]] = {each: set() for each in left}
        for finding in list(left):
            for entry in self._scripts(finding):
                if finding not in left or len(tried[finding]) >= _MOST_SCRIPTS:
                    break
                if entry not in tried[finding]:
                    group = [each for each in left if self._may_run(entry, each)]
                    sliced = Slice(self._files, entry, _places(group))
                    decided = self._try(self._snippet(sliced, None, group), _SHORT)
                    left = [each for each in left if each not in decided]
                    for each in group if not decided else ():
                        tried[each].add(entry)
        groups: dict[object, list[Finding]] = {}
        for finding in left:
            groups.setdefault(self._function_of(finding), []).append(finding)
        return list(groups.values())

    def in_parts(self, findings: Sequence[Finding]) -> None:
        left = list(findings)
        for snippet, effort in self._parts(findings):
            left = _without(left, self._try(snippet, effort, left))
            if not left:
                return
        seconds = self._runner.options.snippet_seconds
        deadline = time.monotonic() + seconds
        resumed = list(dict.fromkeys(it for each in left for it in self._cut_off.get(each, ())))
        for at, search in enumerate(sorted(resumed, key=_promise, reverse=True)[:2]):
            if left and time.monotonic() < deadline:
                effort = Effort(seconds, runs=100, guesses_in_a_row=40, seconds=seconds / 4)
                search.advance(effort)
                left = _without(left, self._decide(search, left, overrides=not at))
        self.give_up(left, "no script or function leads to the faulty line")

    def give_up(self, findings: Sequence[Finding], reason: str) -> None:
        for finding in findings:
            self.verdicts.setdefault(finding, _unchecked(finding, reason, advice.RUN_THE_PROGRAM))

    def _has_other_backend(self, finding: Finding) -> bool:
        if faults.framework_of(finding) != "tensorflow":
            return False
        path = finding.at.path
        paths = [*Slice(self._files, path, {}).imported, *self._files.importers({path})]
        backend = other_backend(it for each in paths if (it := self._files.source(each)))
        if backend:
            reason = (
                f"the program chooses `{backend}` as Keras's backend, and snippets use TensorFlow"
            )
            self.verdicts[finding] = _unchecked(finding, reason, advice.RUN_THE_PROGRAM)
        return bool(backend)

    def _function_of(self, finding: Finding) -> object:
        """The same for findings that one driver reaches."""
        drivers = drivers_for(self._files, _places([finding]))
        return (drivers[0].path, drivers[0].callees) if drivers else finding.at.path

    def _scripts(self, finding: Finding) -> Iterator[Path]:
        places = _places([finding])
        yield from (path for path in places if self._may_run(path, finding))
        importers = self._files.importers(set(places))[:_MOST_IMPORTERS]
        yield from (path for path in importers if self._may_run(path, finding))

    def _may_run(self, entry: Path, finding: Finding) -> bool:
        if self._files.source(entry) is None:
            return False
        sliced = Slice(self._files, entry, _places([finding]))
        return sliced.reaches_places() and _is_in(sliced, finding)

    def _parts(self, findings: Sequence[Finding]) -> Iterator[tuple[Snippet, Effort]]:
        places = _places(findings)
        yield from self._driven(drivers_for(self._files, places), findings)
        yield from self._steps_alone(findings)
        if all(each.rule in _SHOW_UNDER_ANY_TRAINING for each in findings):
            yield from self._driven(trainers_for(self._files, places), findings)

    def _driven(
        self, drivers: Iterable[Driver], findings: Sequence[Finding]
    ) -> Iterator[tuple[Snippet, Effort]]:
        for driver in drivers:
            sliced = Slice(self._files, driver.path, _places(findings), driver.names)
            if any(_is_in(sliced, each) for each in findings):
                yield self._snippet(sliced, driver, findings), _SHORT

    def _steps_alone(self, findings: Sequence[Finding]) -> Iterator[tuple[Snippet, Effort]]:
        places = _places(findings)
        # The repairs of other faults in the same code must stay whole too.
        others = [each for each in self._repairs.fixed if each.at.path in places]
        needs_a_pass = all(map(faults.overwrites_a_saved_tensor, findings))
        for step in steps_around(self._files, places):
            if needs_a_pass and not step.has_gradient:
                continue
            trees = [scope.node for scope in step.path]
            declared = self._declared([scope.path for scope in step.path])
            guessed = roles(usages(it for tree in trees for it in tree.body), declared)
            texts = []
            for forces in (False, True):
                marks = _places([*findings, *others]) if others else places
                alone = isolate(self._files, step, {**marks, **places}, guessed, forces=forces)
                source = alone.files.source(alone.entry)
                if source is None or source.text in texts:
                    continue
                texts.append(source.text)
                sliced = Slice(
                    alone.files, alone.entry, places, alone.driver.names if alone.driver else ()
                )
                snippet = self._snippet(sliced, alone.driver, findings)
                choices = replace(
                    snippet.choices, bare_classes=alone.bare_classes, shortens_loops=True
                )
                yield (
                    snippet.choosing(replace(choices, roles={**guessed, **choices.roles})),
                    _FOR_A_STEP,
                )

    def _declared(self, paths: Sequence[Path]) -> dict[str, dict[str, object]]:
        near = [*paths, *(it for path in paths[:2] for it in Slice(self._files, path, {}).imported)]
        near += self._files.importers(set(paths[:1]))[:3]
        sources = (self._files.source(path) for path in dict.fromkeys(near))
        return declarations(source.parse() for source in sources if source)

    def _snippet(
        self, sliced: Slice, driver: Driver | None, findings: Sequence[Finding]
    ) -> Snippet:
        present = [each for each in self._repairs.fixed if _is_in(sliced, each)]
        statements = [it for each in sliced.modules.values() for it in each.statements(Side.BEFORE)]
        declared = self._declared([*sliced.places, *sliced.modules])
        return Snippet(
            self._runner,
            sliced,
            driver,
            findings,
            faults.references_of([*present, *findings]),
            self._repairs.sources,
            Choices(roles(usages(statements), declared)),
        )

    def _try(
        self, snippet: Snippet, effort: Effort, among: Sequence[Finding] | None = None
    ) -> list[Finding]:
        """Judge one snippet, and give the findings that need no other."""
        search = self._searched(self._with_earlier_choices(snippet), effort)
        for finding in snippet.findings:
            self._earlier.setdefault(finding, []).append(search)
            if search.was_cut_off and not search.is_good:
                self._cut_off.setdefault(finding, []).append(search)
        return self._decide(search, among or snippet.findings)

    def _with_earlier_choices(self, snippet: Snippet) -> Snippet:
        """What could not run in an earlier snippet of the same code need not be tried again."""
        replaced, undefined = set(snippet.choices.replaced), set(snippet.choices.undefined)
        for earlier in self._earlier.get(snippet.findings[0], ()):
            is_alike = snippet.choices.bare_classes is None and not earlier.snippet.driver
            replaced |= earlier.absent | (earlier.unfit if is_alike else set())
            undefined |= earlier.snippet.choices.undefined
        return snippet.choosing(
            replace(snippet.choices, replaced=frozenset(replaced), undefined=frozenset(undefined))
        )

    def _searched(self, snippet: Snippet, effort: Effort) -> StandInSearch:
        search = StandInSearch(snippet)
        longest = self._runner.options.snippet_seconds
        search.advance(effort._replace(run_seconds=min(effort.run_seconds, longest)))
        return search

    def _decide(
        self, search: StandInSearch, among: Sequence[Finding], *, overrides: bool = False
    ) -> list[Finding]:
        """With `overrides`, a failure replaces the one that a shorter search ended with."""
        unfixed = [each for each in self._repairs.unfixed if _is_in(search.snippet.slice, each)]
        outcomes = judged(search, unfixed)
        if search.snippet.device == "auto" and fails_on_the_device(search, outcomes):
            outcomes = judged(self._searched(search.on_the_cpu(), _FOR_A_STEP), unfixed)
        decided = []
        for finding, outcome in outcomes.items():
            earlier = self.verdicts.get(finding)
            is_better = earlier is None or (
                not earlier.steps and (overrides or outcome.result.steps)
            )
            if finding in among and (outcome.is_final or is_better):
                self.verdicts[finding] = self._with_other_callers(finding, outcome)
                self._keep(outcome.snippet, finding)
                decided += [finding] if outcome.is_final else []
        self.decided += decided
        return decided

    def _with_other_callers(self, finding: Finding, first: Outcome) -> Verification:
        """A match stands only if it holds for each caller that may train on what is detached."""
        if first.result.verdict is not Verdict.MATCH:
            return first.result
        outcomes = [first]
        for caller in Callers(self._files).that_may_need_the_graph(finding):
            if any(each.ran(caller.lines) for each in outcomes):
                continue
            sliced = Slice(self._files, caller.path, {**_places([finding]), **caller.lines})
            if len(outcomes) <= _MOST_CALLERS and sliced.reaches_places():
                search = self._searched(self._snippet(sliced, None, [finding]), _SHORT)
                other = judged(search, [], as_a_caller=True)[finding]
                if other.result.verdict is Verdict.MISMATCH:
                    reason = f"under {caller.path.name}, {other.result.reason}"
                    return replace(other.result, reason=reason)
                if other.result.verdict is Verdict.MATCH and other.ran(caller.lines):
                    outcomes.append(other)
                    continue
            return withdrawn(first.result, caller.not_run, caller.advice)
        return first.result

    def _keep(self, snippet: Snippet, finding: Finding) -> None:
        top = self._runner.options.keep_snippets
        if top is None:
            return
        at = finding.at
        folder = top / f"{at.path.parent.name}-{at.path.stem}-{at.line}-{finding.rule}"
        try:
            for side in Side:
                snippet.draft(side).write(folder / side.value)
            if len(snippet.draft(Side.BEFORE).texts) > len(snippet.slice.modules):
                copy_probe(top)
        except OSError as error:
            raise VerifyError(f"--keep-snippets: cannot write {folder}: {error.strerror}") from None


def _places(findings: Sequence[Finding]) -> faults.Lines:
    places: faults.Lines = {}
    for span in (span for each in findings for span in faults.all_spans(each)):
        places.setdefault(span.path, set()).add(span.line)
    return places


def _without(findings: Sequence[Finding], decided: Sequence[Finding]) -> list[Finding]:
    return [each for each in findings if each not in decided]


def _promise(search: StandInSearch) -> bool:
    """A search that was still mending statements is likelier to end well than a run that hung."""
    return not (search.seen.failure and search.seen.failure.halted)


def _unchecked(finding: Finding, reason: str, to_try: str) -> Verification:
    reference = finding.reference.value
    return Verification(
        Verdict.INCONCLUSIVE, "snippet", reference, "", None, reason=reason, advice=to_try
    )


def _is_in(sliced: Slice, finding: Finding) -> bool:
    module = sliced.modules.get(finding.at.path)
    if module is None:
        return False
    around = faults.statements_around(module.sources[Side.BEFORE].parse(), finding.at.line)
    return bool(around) and around[0] in module.kept and not isinstance(around[-1], ast.Pass)
