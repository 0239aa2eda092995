"""The variables that carry a graph from one iteration of a loop into the next."""

from __future__ import annotations

from typing import NamedTuple

from autodiff_fix.execution.conditions import NEVER
from autodiff_fix.execution.context import Loop
from autodiff_fix.execution.events import Access, Append, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_linear, is_uncut, leading_to, terms, upstream
from autodiff_fix.execution.values import HeapObject, Node, Op, by_time, nodes_in
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.facts.conflicts import Conflict
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.scalars import ADDING, is_reduced


class Carried(NamedTuple):
    loop: Loop
    # The last store of each variable that takes the graph across, or none if some is not found.
    stores: list[Access]
    # The graph enters the next loss as one of its terms, not as state.
    is_sum: bool


def carried_by(facts: Facts, conflict: Conflict) -> Carried:
    loop, second = conflict.loop, conflict.second
    assert loop is not None
    now = second.event.context.iteration_of(loop)
    leads = leading_to(second.reach, set(conflict.shared).__contains__)

    def is_old(node: Node) -> bool:
        return node.context.iteration_of(loop) != now

    recent = upstream(second.roots, lambda node: is_uncut(node) and not is_old(node))
    crossing = [
        n for n in recent if is_old(n) and n in leads and n.context.iteration_of(loop) is not None
    ]
    first_ran = conflict.first.event.guard
    crossing = [n for n in crossing if facts.conditions.compatible(second.reach[n], first_ran)]
    is_live = weights_of(facts).is_live
    summed = upstream(second.roots, lambda node: not is_old(node) and is_linear(node, is_live))
    accesses: list[Access] = [*second.run.during(Write, loop), *second.run.during(Append, loop)]
    lasting = [
        each
        for each in sorted(accesses, key=by_time)
        if each.context.iteration_of(loop) not in (None, now)
        and each.owner.context.iteration_of(loop) is None
    ]
    stores = [
        next((s for s in reversed(lasting) if node in nodes_in(s.value)), None) for node in crossing
    ]
    found = [] if None in stores else list(dict.fromkeys(each for each in stores if each))
    is_sum = any(node in summed or _is_total_of_losses(facts, node) for node in crossing)
    return Carried(loop, found, is_sum)


def _is_total_of_losses(facts: Facts, carried: Node) -> bool:
    """Whether it is a number from before the loop, to which each iteration only adds scalars."""
    is_live = weights_of(facts).is_live
    added = upstream([carried], lambda node: node.op in ADDING)
    starts_as_number = any(
        node.op in ("add", "sub") and sum(is_live(parent) for _, parent in node.parents) == 1
        for node in added
    )
    return starts_as_number and all(
        is_reduced(facts, node) for node in added if is_live(node) and node.op not in ADDING
    )


def trains_by_carrying(facts: Facts, conflict: Conflict, carried: Carried) -> bool:
    """Whether some weights, a term or the prediction have a gradient only by the last iteration."""
    weights, first, second = weights_of(facts), conflict.first, conflict.second
    now = second.event.context.iteration_of(carried.loop)
    recent = {node for node in second.reach if node.context.iteration_of(carried.loop) == now}

    def owner_read(node: Node) -> HeapObject | None:
        reader = node.origin if node.op == Op.USE and node.origin.is_leaf else node
        return weights.owner_of(reader) if weights.is_source(reader) else None

    stored = upstream((node for each in carried.stores for node in nodes_in(each.value)), is_uncut)
    ahead = (node for node in stored if node in second.reach and node not in first.reach)
    unreached = set(filter(None, map(owner_read, ahead))) - set(map(owner_read, recent))
    trained = leading_to(recent, lambda node: owner_read(node) is not None)
    needed = (*terms(second.roots, weights.is_live), *filter(None, map(_prediction_in, recent)))
    return any(map(weights.optimizers_of, unreached)) or any(
        weights.is_live(node) and node not in trained
        for node in needed
        if facts.conditions.compatible(second.reach.get(node, NEVER), first.event.guard)
    )


def _prediction_in(node: Node) -> Node | None:
    """The first argument of a loss, or the `v` of `reward + gamma * next_v - v`."""
    operands = [parent for _, parent in node.parents]
    if node.op == "sub" and len(operands) == 2 and operands[0].origin.op == "add":
        return operands[1]
    return operands[0] if operands and hints.suggests_loss(node.op) else None
