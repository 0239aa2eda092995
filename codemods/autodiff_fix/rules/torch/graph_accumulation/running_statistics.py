"""A layer's running statistics that take in the graph of each input."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.execution.events import Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import Instance, Node, Op, nodes_in
from autodiff_fix.frameworks.torch.facts.recorded import has_global_switch, may_be_without_grad
from autodiff_fix.index.grouping import grouped
from autodiff_fix.index.vocabulary import words

_STATISTICS = words("mean var std")


def running_statistics_in(facts: Facts) -> Iterator[Write]:
    """A layer with weights of its own sits in a network, so its input has a graph."""
    for run in () if has_global_switch(facts) else facts.runs:
        stores = (each for each in run.all(Write) if each.context.iterations and _is_layer(each))
        for first, *later in grouped(stores, lambda each: [(each.owner, each.site)]).values():
            if later and not may_be_without_grad(facts, first) and _adds_to(first, later[-1]):
                yield first


def _is_layer(store: Write) -> bool:
    owner = store.owner
    if not isinstance(owner, Instance) or not owner.is_network:
        return False
    return any(getattr(each, "is_leaf", False) for each in owner.cells.values())


def _is_plain(node: Node) -> bool:
    return is_uncut(node) and not node.doubtful


def _adds_to(earlier: Write, store: Write) -> bool:
    behind = upstream(nodes_in(store.value), _is_plain)
    if set(nodes_in(earlier.value)).isdisjoint(behind):
        return False
    fresh = (each for each in behind if each.op in _STATISTICS and each.time > earlier.time)
    return any(each.op == Op.ARGUMENT for each in upstream(fresh, _is_plain))
