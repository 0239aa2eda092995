"""The variables that carry a graph from one round of a loop into the next."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from autodiff_fix.analysis.context import Loop
from autodiff_fix.analysis.events import Access, Append, Write
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.graph import is_linear, is_uncut, leading_to, upstream
from autodiff_fix.analysis.torch.conflicts import Conflict
from autodiff_fix.analysis.torch.weights import weights_of
from autodiff_fix.analysis.values import Node, Op, by_time, nodes_in
from autodiff_fix.frameworks import hints, operations

_ADDING = frozenset({"add", "sub", "neg", Op.USE, Op.MERGE})


@dataclass(frozen=True)
class Carried:
    loop: Loop
    # The last store of each variable that takes the graph across, or none if some is not found.
    stores: list[Access]
    # The graph enters the next loss as one of its terms, not as state.
    is_sum: bool


def carried_by(facts: Facts, conflict: Conflict) -> Carried:
    loop, second = conflict.loop, conflict.second
    assert loop is not None
    now = second.event.context.round_of(loop)
    leads = leading_to(second.reach, set(conflict.shared).__contains__)

    def is_old(node: Node) -> bool:
        return node.context.round_of(loop) != now

    recent = upstream(second.roots, lambda node: is_uncut(node) and not is_old(node))
    crossing = [
        n for n in recent if is_old(n) and n in leads and n.context.round_of(loop) is not None
    ]
    first_ran = conflict.first.event.guard
    crossing = [n for n in crossing if facts.conditions.compatible(second.reach[n], first_ran)]
    is_live = weights_of(facts).is_live
    summed = upstream(second.roots, lambda node: not is_old(node) and is_linear(node, is_live))
    accesses: list[Access] = [*second.run.during(Write, loop), *second.run.during(Append, loop)]
    lasting = [
        each
        for each in sorted(accesses, key=by_time)
        if each.context.round_of(loop) not in (None, now)
        and each.owner.context.round_of(loop) is None
    ]
    stores = [
        next((s for s in reversed(lasting) if node in nodes_in(s.value)), None) for node in crossing
    ]
    found = [] if None in stores else list(dict.fromkeys(each for each in stores if each))
    is_sum = any(node in summed or _is_total_of_losses(facts, node) for node in crossing)
    return Carried(loop, found, is_sum)


def _is_total_of_losses(facts: Facts, carried: Node) -> bool:
    """Whether it is a number from before the loop, to which each round only adds scalars."""
    is_live = weights_of(facts).is_live
    added = upstream([carried], lambda node: node.op in _ADDING)
    starts_as_number = any(
        node.op in ("add", "sub") and sum(is_live(parent) for _, parent in node.parents) == 1
        for node in added
    )
    return starts_as_number and all(
        _is_scalar(facts, node) for node in added if is_live(node) and node.op not in _ADDING
    )


def _is_scalar(facts: Facts, term: Node) -> bool:
    is_live = weights_of(facts).is_live
    scaled = upstream([term], lambda node: node.op in _ADDING or node.op in operations.SCALINGS)
    ends = (n for n in scaled if is_live(n) and n.op not in _ADDING | operations.SCALINGS)
    return all(
        hints.suggests_loss(node.name or node.op)
        or (node.op in operations.REDUCTIONS and not _has_axis(node.site.node))
        for node in ends
    )


def _has_axis(call: ast.AST) -> bool:
    given = [*getattr(call, "args", ()), *(each.value for each in getattr(call, "keywords", ()))]
    return any(isinstance(each, ast.Constant | ast.UnaryOp | ast.Tuple) for each in given)
