"""What may happen to a graph, or to gradients, where the run did not look."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from autodiff_fix.analysis.context import call_path
from autodiff_fix.analysis.events import Backward, Escape
from autodiff_fix.analysis.facts import Facts, derived
from autodiff_fix.analysis.runs import Run, between
from autodiff_fix.analysis.values import Thing
from autodiff_fix.frameworks import hints

_ZEROING = re.compile(r"zero_grad|\.grad\b")


@derived
def runs_with_unseen_zeroing(facts: Facts) -> set[Run]:
    """Those where code that other settings would run may clear gradients."""
    return {
        run
        for run in facts.runs
        if any(_ZEROING.search(s.file.lines_of(s.node)) for s in set(run.skipped))
    }


@derived
def _runs_with_unseen_passes(facts: Facts) -> set[Run]:
    return {run for run in facts.runs if _passed_over_autodiff(facts, run)}


def _passed_over_autodiff(facts: Facts, run: Run) -> bool:
    """A plain statement does not count if its pass was made at another time."""
    skipped = set(filter(facts.is_relevant, run.skipped))
    if not all(isinstance(each.node, ast.Expr) for each in skipped):
        return True
    calls = (site for event in run.all(Backward) for site in call_path(event) if site)
    return bool(skipped and skipped - {site.statement for site in calls})


def has_unseen_pass(facts: Facts, run: Run) -> bool:
    return run in _runs_with_unseen_passes(facts)


def escapes(run: Run, things: Iterable[Thing], start: int, end: int) -> bool:
    """Whether one of the things goes to unseen code, other than a logger, in that time."""
    return any(
        not hints.suggests_logging(escape.callee)
        for thing in things
        for escape in between(run.holding(Escape, thing), start, end)
    )
