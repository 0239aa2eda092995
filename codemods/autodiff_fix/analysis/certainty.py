"""When two events are sure enough to happen together that a rule may speak up."""

from __future__ import annotations

from autodiff_fix.analysis.conditions import Conditions, Guard
from autodiff_fix.analysis.values import Thing

_SHORT_TRY = 4


def happen_together(conditions: Conditions, first: Guard, second: Guard) -> bool:
    """Conditions such as `step % 5 == 0` are sure to hold at some time."""
    if not conditions.compatible(first, second):
        return False
    first, second = conditions.whichever_item(first), conditions.whichever_item(second)
    return conditions.go_together(first, second) or conditions.go_together(
        conditions.forget(first, conditions.periodic),
        conditions.forget(second, conditions.periodic),
    )


def is_excused(first: Thing, second: Thing) -> bool:
    """Whether the second event stands where the program expects an error."""
    excuse = second.context.excuse
    if excuse is None:
        return False
    body = getattr(excuse.node, "body", ())
    spans_loop = len(second.context.rounds) > 0 and second.context.rounds[-1].loop.site.is_inside(
        excuse
    )
    is_around_all = excuse == first.context.excuse
    calls_out = second.site.file is not excuse.file or not second.site.is_inside(excuse)
    return not is_around_all or (
        len(body) <= _SHORT_TRY and not spans_loop and not (calls_out and body)
    )
