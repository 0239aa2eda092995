"""What may happen to a graph, or to gradients, where the run did not look."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.events import Escape
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import HeapObject
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Backward
from autodiff_fix.sources.ast_queries import LOOPS, AnyFunction, last_name
from autodiff_fix.sources.sites import Site

_PASS = re.compile(r"backward|\bgrad\s*\(|%run\s+-i")
_CALLED = re.compile(r"(\w+)\s*\(")


@derived
def _runs_with_unseen_passes(facts: Facts) -> set[Execution]:
    return {run for run in facts.runs if _passed_over_autodiff(facts, run)}


def _passed_over_autodiff(facts: Facts, run: Execution) -> bool:
    """A plain statement does not count if its pass was made at another time."""
    skipped = {e for e in set(run.skipped) if facts.index.is_relevant(e) and not _sets_mode(e)}
    if not all(isinstance(each.node, ast.Expr) for each in skipped):
        return True
    calls = (site for event in run.all(Backward) for site in call_path(event) if site)
    return bool(skipped and skipped - {site.statement for site in calls})


def _sets_mode(statement: Site) -> bool:
    """The byte filter looks for `eval()` and `zero_grad()`, but they make no pass."""
    call = getattr(statement.node, "value", None)
    return isinstance(call, ast.Call) and last_name(call) in ("eval", "zero_grad") and not call.args


@derived_for
def has_unfollowed_pass(facts: Facts, run: Execution) -> bool:
    """One that may happen in this very run. A branch that its settings rule out does not count."""
    skipped = (each for each in set(run.skipped) if isinstance(each.node, (AnyFunction, *LOOPS)))
    return bool(hidden_pass_in(facts)) or any(map(facts.index.is_relevant, skipped))


def has_unseen_pass(facts: Facts, run: Execution) -> bool:
    return bool(hidden_pass_in(facts)) or run in _runs_with_unseen_passes(facts)


@derived
def hidden_pass_in(facts: Facts) -> str:
    """A notebook's cell that may go backward in a magic, or that does not parse; else ""."""
    for source in (file.source for file in facts.files_run):
        for part, code in source.unanalysed():
            called = set(_CALLED.findall(code))
            own = (each for each in facts.functions if each.name in called)
            if _PASS.search(code) or any(facts.index.is_relevant(each.site) for each in own):
                return f"some of {part}"
    return ""


def escapes(run: Execution, objects: Iterable[HeapObject], start: int, end: float) -> bool:
    """Whether one of the things goes to unseen code, other than a logger, in that time."""
    return any(
        not hints.suggests_logging(escape.callee)
        for obj in objects
        for escape in between(run.holding(Escape, obj), start, end)
    )
