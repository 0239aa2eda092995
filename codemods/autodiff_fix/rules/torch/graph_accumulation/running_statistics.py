"""A layer's running statistics, and its other buffers, that take in the graph of each input."""

from __future__ import annotations

import re
from collections.abc import Iterator

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.events import Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Instance, Node, Op, nodes_in
from autodiff_fix.frameworks.common.unseen_code import mentions_nearby
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.recorded import has_global_switch, may_be_without_grad
from autodiff_fix.index.grouping import grouped
from autodiff_fix.index.vocabulary import words
from autodiff_fix.rules.torch.graph_accumulation.growth import is_joined_or_added
from autodiff_fix.sources.ast_queries import is_written, last_name

_STATISTICS = words("mean var std")
_BATCH_NORM = re.compile(r"(?i)batch_?(?:re)?norm|bn(?:\dd)?$")


def running_statistics_in(facts: Facts) -> Iterator[Write]:
    for run in () if has_global_switch(facts) else facts.runs:
        stores = (each for each in run.all(Write) if each.context.iterations and _is_of_model(each))
        for first, *later in grouped(stores, lambda each: [(each.owner, each.site)]).values():
            if not later or may_be_without_grad(facts, first):
                continue
            if _is_statistic(first, later[-1]) or _is_growing_buffer(facts, run, first, later[-1]):
                yield first


def _is_of_model(store: Write) -> bool:
    return isinstance(store.owner, Instance) and store.owner.is_network


def _is_plain(node: Node) -> bool:
    return is_uncut(node) and not node.doubtful


def _is_statistic(earlier: Write, store: Write) -> bool:
    """A batch norm, or a layer with weights, sits in a network. So its input has a graph."""
    layer = store.owner
    is_batch_norm = isinstance(layer, Instance) and _BATCH_NORM.search(layer.of.node.name)
    if not (is_batch_norm or any(getattr(e, "is_leaf", False) for e in layer.cells.values())):
        return False
    behind = upstream(nodes_in(store.value), _is_plain)
    if set(nodes_in(earlier.value)).isdisjoint(behind):
        return False
    fresh = (each for each in behind if each.op in _STATISTICS and each.time > earlier.time)
    return any(each.op == Op.ARGUMENT for each in upstream(fresh, _is_plain))


def _is_growing_buffer(facts: Facts, run: Execution, earlier: Write, store: Write) -> bool:
    """It adds the model's own results to what it held. Unlike a state, nothing ever resets it."""
    weights, writes = weights_of(facts), run.at(Write, store.owner, store.name)
    if last_name(writes[0].site.node) != "register_buffer" or len({e.site for e in writes}) > 2:
        return False
    summed = upstream(nodes_in(store.value), lambda e: is_joined_or_added(e, weights.is_live))
    if set(nodes_in(earlier.value)).isdisjoint(summed):
        return False
    fresh = upstream(summed, lambda node: _is_plain(node) and node.time > earlier.time)
    is_trained = any(e.time > earlier.time and _is_plain(e) and weights.is_source(e) for e in fresh)
    # A cache, or a count for calibration, is filled only on request.
    when = facts.conditions.forget(store.guard, facts.conditions.settings)
    return is_trained and when == ALWAYS and not _may_be_reset(facts, store)


def _may_be_reset(facts: Facts, store: Write) -> bool:
    others = (e for e in mentions_nearby(facts, (store.name,)) if e.scope != store.site.scope)
    return any(
        is_written(each.node)
        or is_written(each.parent.node)
        or last_name(each.parent.node).endswith("_")
        for each in others
    )
