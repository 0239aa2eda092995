"""Passes that run every few iterations, with others between them that the analysis does not see."""

from __future__ import annotations

import ast

from autodiff_fix.execution.context import loop_between
from autodiff_fix.execution.events import Append, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import HeapObject, nodes_in
from autodiff_fix.frameworks.common.unseen_code import has_unseen_reset, may_be_reset_between
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.sources.ast_queries import is_path


def may_be_cut_in_between(facts: Facts, earlier: HeapObject, this: Pass) -> bool:
    """Whether those iterations may reset what the pass carries, under a remainder of their own."""
    conditions, run, event = facts.conditions, this.run, this.event
    loop = loop_between(earlier, event)
    if loop and (may_be_reset_between(facts, (run, loop)) or has_unseen_reset(facts, (run, loop))):
        return True
    if loop is None or conditions.forget(event.guard, conditions.periodic) == event.guard:
        return False
    writes, is_live = run.during(Write, loop), weights_of(facts).is_live
    windows = (each for each in run.during(Append, loop) if getattr(each.owner, "bounded", False))
    if any(
        node in this.reach for each in windows for node in nodes_in(each.value) if is_live(node)
    ):
        return True
    carriers = {
        (each.owner, each.name)
        for each in writes
        if any(node in this.reach and is_live(node) for node in nodes_in(each.value))
    }
    return any(
        (each.owner, each.name) in carriers
        and conditions.forget(each.guard, conditions.periodic) != each.guard
        and not any(conditions.implies(other.guard, each.guard) for other in (earlier, event))
        and (_starts_afresh(each) or not any(map(is_live, nodes_in(each.value))))
        for each in writes
    )


def _starts_afresh(write: Write) -> bool:
    statement = write.site.statement
    return isinstance(statement.node, ast.Assign) and not any(
        each.code == write.site.code
        for each in statement.child("value").walk()
        if is_path(each.node)
    )
