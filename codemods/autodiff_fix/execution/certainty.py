"""When two events are sure enough to happen together that a rule may speak up."""

from __future__ import annotations

import ast

from autodiff_fix.execution.conditions import Conditions, Guard
from autodiff_fix.execution.context import Frame, Loop, call_path, loop_between
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import HeapObject
from autodiff_fix.sources.sites import Site

_SHORT_TRY = 4


def happen_together(conditions: Conditions, first: Guard, second: Guard) -> bool:
    """A condition such as `step % 5 == 0` is sure to hold at some time. An error is not."""
    first, second = conditions.without_failures(first), conditions.without_failures(second)
    if not conditions.compatible(first, second):
        return False
    first, second = map(conditions.whichever_item, conditions.for_same_model(first, second))
    return conditions.go_together(first, second) or conditions.go_together(
        conditions.forget(first, conditions.periodic),
        conditions.forget(second, conditions.periodic),
    )


def happen_under_some_settings(conditions: Conditions, first: Guard, second: Guard) -> bool:
    """A model offers each combination of its settings that it does not refuse."""
    if happen_together(conditions, first, second):
        return True
    first, second = conditions.whichever_item(first), conditions.whichever_item(second)
    chosen = (conditions.forget(each, conditions.settings) for each in (first, second))
    return conditions.compatible(first, second) and happen_together(conditions, *chosen)


def is_usual_repeat(facts: Facts, first: HeapObject, second: HeapObject) -> bool:
    """Whether they are one statement in two iterations, which only an early exit may skip."""
    loop = loop_between(first, second)
    if loop is None or call_path(first) != call_path(second):
        return False
    is_tested = is_tested_within(second.site, second.context.frame, loop)
    conditions = facts.conditions
    is_known = all(conditions.whichever_item(e.guard) == e.guard for e in (first, second))
    is_usual = conditions.compatible(first.guard, conditions.without_failures(second.guard))
    return is_usual and is_known and not is_tested


def is_tested_within(site: Site, frame: Frame, loop: Loop) -> bool:
    """Whether an `if` stands between the loop and that place of that call."""
    calls = (each.call for each in frame.stack() if each.started > loop.started and each.call)
    return any(
        isinstance(each.node, ast.If | ast.IfExp)
        and (place.scope != loop.site.scope or each.is_inside(loop.site))
        for place in (site, *calls)
        for each in place.ancestors()
    )


def expects_error(first: HeapObject, second: HeapObject) -> bool:
    """Whether the second event stands where the program expects an error."""
    expected_error = second.context.expected_error
    if expected_error is None:
        return False
    body = getattr(expected_error.node, "body", ())
    spans_loop = len(second.context.iterations) > 0 and second.context.iterations[
        -1
    ].loop.site.is_inside(expected_error)
    is_around_all = expected_error == first.context.expected_error
    calls_out = second.site.file is not expected_error.file or not second.site.is_inside(
        expected_error
    )
    return not is_around_all or (
        len(body) <= _SHORT_TRY and not spans_loop and not (calls_out and body)
    )
