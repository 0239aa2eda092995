"""Totals and histories that keep one graph for each iteration of a loop."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Set
from functools import reduce
from typing import NamedTuple

from autodiff_fix.execution.conditions import NEVER
from autodiff_fix.execution.context import Loop, loop_between
from autodiff_fix.execution.events import Access, Append, AppendToUnknown, Write
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import (
    is_uncut,
    leading_to,
    upstream,
)
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import Cut, Node, Op, nodes_in
from autodiff_fix.frameworks.common.unseen_code import may_be_reset_between
from autodiff_fix.frameworks.torch.events import Backward, Eval
from autodiff_fix.frameworks.torch.facts.conflicts import conflicts_in
from autodiff_fix.frameworks.torch.facts.detach_points import can_detach, not_reached
from autodiff_fix.frameworks.torch.facts.frames import is_forward_pass, is_in_model
from autodiff_fix.frameworks.torch.facts.losses import roots_of_passes, shown_to_have_graphs
from autodiff_fix.frameworks.torch.facts.optimizers import given_to_optimizers, weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.frameworks.torch.facts.recorded import has_graph_at
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.torch.graph_accumulation.growth import grows
from autodiff_fix.rules.torch.graph_accumulation.unknown_lists import is_plain_history
from autodiff_fix.rules.torch.graph_accumulation.unseen_uses import (
    may_be_used_unseen,
    may_serve_unseen_pass,
)
from autodiff_fix.rules.torch.shared.avoidable_flags import avoidable_flags
from autodiff_fix.sources.ast_queries import last_name
from autodiff_fix.sources.sites import Site


class RetainedGraphs(NamedTuple):
    store: Access
    loop: Loop
    # Where to detach, or `None` if there is no such place.
    cuts: list[Site] | None


def retained_graphs_in(facts: Facts, reported: Set[object]) -> list[RetainedGraphs]:
    """A history of totals is cured with them, and a total of no batches has no `detach`."""
    found = list(_growing_stores(facts, reported))
    totals = {e.store.site.statement for e in found if isinstance(e.store, Write) and e.cuts}

    def keeps_a_total(each: RetainedGraphs) -> bool:
        own = each.store.site.statement
        behind = upstream(nodes_in(each.store.value), lambda node: node.site.statement == own)
        made = {node.origin.site.statement for node in behind if weights_of(facts).is_live(node)}
        return bool(made - {own}) and made - {own} <= totals

    def repair(each: RetainedGraphs) -> list[object]:
        """A value that is updated in several statements is one fault."""
        store = each.store
        is_state = isinstance(store, Write) and each.cuts
        return [(store.owner, store.name, frozenset(each.cuts or ())) if is_state else store]

    left = (each for each in found if not keeps_a_total(each))
    return [alike[0] for alike in grouped(left, repair).values()]


def _growing_stores(facts: Facts, reported: Set[object]) -> Iterator[RetainedGraphs]:
    def is_meant_for_a_pass(node: Node) -> bool:
        """So is what reaches a loss only through a rewrapping, or a cut that is a fault."""
        is_copy = node.cut in (None, Cut.REWRAP, Cut.HOST) or node.op == Op.DATA
        return is_copy or (bool(reported) and node.site.span in reported)

    through = set(upstream(roots_of_passes(facts), is_meant_for_a_pass))
    by_site: dict[ast.AST, list[tuple[Execution, Access]]] = defaultdict(list)
    previous: dict[Access, Access] = {}
    for run in (each for each in facts.runs if any((each.all(Backward), each.all(Eval)))):
        latest: dict[object, Access] = {}
        for store in (*run.all(Write), *run.all(Append), *run.all(AppendToUnknown)):
            if store.context.iterations:
                by_site[store.site.node].append((run, store))
                slot = type(store), store.owner, store.name
                # A loop over a meter's items writes each of them at one place.
                item = tuple(e.number for e in store.context.iterations if e.loop.unrolled)
                keys = (slot, store.site, item), (slot, store.site), slot
                if earlier := next(filter(None, map(latest.get, keys)), None):
                    previous[store] = earlier
                latest.update(dict.fromkeys(keys, store))
    for stores in by_site.values():
        nodes = [node for _, store in stores for node in nodes_in(store.value)]
        is_repeated = any(store in previous for _, store in stores)
        if not is_repeated or not any(node.parents or node.weight_owner for node in nodes):
            continue
        if not given_to_optimizers(facts).isdisjoint(nodes):
            continue  # An optimizer takes only leaves, which have no graph.
        is_needed = not through.isdisjoint(nodes)
        if is_needed and not _is_needed_once(facts, stores):
            continue
        found = []
        for run, store in stores:
            earlier = previous.get(store)
            if earlier and (retained := _retained_by(facts, run, earlier, store)):
                found.append(retained)
        if found and not any(may_serve_unseen_pass(facts, *each) for each in stores):
            cuts = [site for each in found for site in each.cuts or ()]
            is_whole = not is_needed and all(each.cuts for each in found)
            yield RetainedGraphs(
                found[0].store, found[0].loop, list(dict.fromkeys(cuts)) if is_whole else None
            )


def _is_needed_once(facts: Facts, stores: list[tuple[Execution, Access]]) -> bool:
    """Whether each entry of a list serves the passes of its own iteration, and no others."""
    through = passes_through(facts)
    return all(
        isinstance(store, Append)
        and not through.keys().isdisjoint(nodes_in(store.value))
        and all(
            each.event.context.iterations == store.context.iterations
            and not (run.is_open and each.event.retains is not False)
            for each in through.get(node, ())
        )
        for run, store in stores
        for node in nodes_in(store.value)
    )


def _retained_by(
    facts: Facts, run: Execution, earlier: Access, store: Access
) -> RetainedGraphs | None:
    weights, through = weights_of(facts), passes_through(facts)
    loop = loop_between(earlier, store)
    if loop is None or loop.unrolled or not grows(facts, run, earlier, store, loop):
        return None
    now, losses = store.context.iteration_of(loop), shown_to_have_graphs(facts)

    def is_sure(node: Node) -> bool:
        is_cut = (node.origin.detached_at or store.time) < store.time
        is_new = node.context.iteration_of(loop) == now and not is_cut
        return is_new and (not node.doubtful or weights.is_source(node) or node in losses)

    behind = upstream(nodes_in(store.value), lambda node: is_uncut(node) and is_sure(node))
    attached = leading_to(
        filter(is_sure, behind), lambda node: node in losses or weights.has_graph(node)
    )
    saved = [node for node in behind if node in attached and node.saves and weights.is_live(node)]
    passes = [each.event for node in saved for each in through.get(node, ())]
    # A graph that a later pass needs is alive anyway, and one that is spent is of use to nobody.
    if not saved or any(
        each.context.iteration_of(loop) != now
        or not (_is_last_use(facts, each) or each in _kept_for_same_round(facts))
        for each in passes
    ):
        return None
    # A derivative that is given a graph is one more operation, as in a Laplacian.
    trains = any(not (e.returns_gradients and e.creates_graph) for e in run.during(Backward, loop))
    if not trains and (
        _works_out_one_result(facts, loop, behind, saved)
        or _is_rollout(run, earlier, loop)
        or _is_one_sequence(facts, store, loop)
    ):
        return None
    is_spent = saved[0] in through or _leads_to_spent_graph(facts, store, behind, saved)
    is_spent &= all(_is_last_use(facts, each) for each in passes)
    if not is_spent and may_be_used_unseen(facts, run, earlier, store, saved):
        return None
    if isinstance(store, AppendToUnknown) and not (
        is_spent and is_plain_history(facts, run, store, loop)
    ):
        return None
    is_recorded = any(has_graph_at(facts, run, each, store) for each in nodes_in(store.value))
    if not (run.all(Backward) or is_recorded) or may_be_reset_between(facts, (run, loop)):
        return None
    # The first iteration may start the total off with a graph of its own.
    stores = [earlier, store]
    if isinstance(store, Write):
        stores = list(between(run.at(Write, store.owner, store.name), loop.started, loop.ended + 1))
    cuts = [
        _cuts(facts, each, loop) for each in stores if each.context.iteration_of(loop) is not None
    ]
    sites = [site for each in cuts for site in each or ()]
    return RetainedGraphs(store, loop, None if None in cuts else sites)


def _is_last_use(facts: Facts, event: Backward) -> bool:
    """The pass frees its graph, or keeps it for nothing."""
    if event.retains is False:
        return True
    return any(e.site == event.retain_argument and not e.conflicts for e in avoidable_flags(facts))


@derived
def _kept_for_same_round(facts: Facts) -> set[Backward]:
    """A second pass in sight explains their flag, as a generator's does a discriminator's."""
    return {each.first.event for each in conflicts_in(facts) if each.certain and not each.loop}


def _is_rollout(run: Execution, store: Access, loop: Loop) -> bool:
    """The next iteration goes on from what is stored, and so keeps its graph anyway."""
    now = store.context.iteration_of(loop)
    parts = upstream(nodes_in(store.value), lambda node: node.op in (Op.USE, "set_item"))
    fresh = (e for e in parts if e.context.iteration_of(loop) == now)
    return any(
        not user.cut and user.op != Op.USE and user.context.iteration_of(loop) not in (now, None)
        for node in fresh
        if node.site.statement != store.site.statement
        for user in run.users_of(node)
        if user.site.statement != store.site.statement
    )


def _is_one_sequence(facts: Facts, store: Access, loop: Loop) -> bool:
    """A recurrent state links the entries of a list or the rows of a tensor into one graph."""
    now, entries = store.context.iteration_of(loop), nodes_in(store.value)
    if not isinstance(store, Append):
        rows = (each.operands[-1] for each in entries if each.op == "set_item")
        entries = [node for each in rows for node in nodes_in(each)]
    behind = upstream(entries, lambda e: is_uncut(e) and e.context.iteration_of(loop) == now)
    carried = (each for each in behind if each.context.iteration_of(loop) not in (None, now))
    return any(weights_of(facts).is_live(each) for each in carried if each.op != "set_item")


def _works_out_one_result(facts: Facts, loop: Loop, behind: list[Node], saved: list[Node]) -> bool:
    """Unlike a loop over batches, it goes on with one graph, or runs no model on new data."""
    weights = weights_of(facts)
    if not any(_is_new_data(facts, loop, each) for each in behind):
        return True
    earlier = (each for each in behind if each.time < loop.started and not each.origin.is_leaf)
    return any(map(weights.has_graph, earlier)) or not any(
        _applies_a_model(facts, each) for each in saved
    )


def _is_new_data(facts: Facts, loop: Loop, node: Node) -> bool:
    frames = (each for each in node.context.frame.stack() if each.started > loop.started)
    is_new = node.origin.time > loop.started and not any(map(is_in_model, frames))
    return is_new and not weights_of(facts).is_live(node)


def _applies_a_model(facts: Facts, node: Node) -> bool:
    is_forward = any(
        is_in_model(each) and is_forward_pass(each) for each in node.context.frame.stack()
    )
    return is_forward or weights_of(facts).is_source(node)


def _leads_to_spent_graph(
    facts: Facts, store: Access, behind: list[Node], saved: list[Node]
) -> bool:
    """Whether a pass from anything that is stored would fail, as one from `loss * size` would."""
    through, conditions = passes_through(facts), facts.conditions

    def is_spent(node: Node) -> bool:
        when = (each.sure.get(node, NEVER) for each in through.get(node, ()))
        exists = conditions.both(store.guard, node.guard)
        return exists != NEVER and conditions.implies(
            exists, reduce(conditions.either, when, NEVER)
        )

    spent = set(filter(is_spent, saved))
    values = filter(weights_of(facts).is_live, nodes_in(store.value))
    return leading_to(behind, spent.__contains__).issuperset(values)


def _cuts(facts: Facts, store: Access, loop: Loop) -> list[Site] | None:
    """The uses, nearest to the store, that no pass goes through."""
    weights, through = weights_of(facts), passes_through(facts)
    sites: list[Site] = []
    now = store.context.iteration_of(loop)
    pending, seen = nodes_in(store.value), set()
    while pending:
        node = pending.pop()
        if (
            node in seen
            or not weights.is_live(node)
            or node.origin.context.iteration_of(loop) != now
        ):
            continue
        seen.add(node)
        is_arithmetic = isinstance(node.site.node, ast.BinOp | ast.AugAssign) and node.op != Op.USE
        is_arithmetic |= node.op != Op.USE and last_name(node.site.node).endswith("_")
        is_joining = node.op == "cat" and isinstance(store, Write)
        if not (is_arithmetic or is_joining) and can_detach(facts, node.site, not_reached(facts)):
            sites.append(node.site)
        elif node in through or weights.is_source(node):
            return None
        else:
            pending += (parent for _, parent in node.parents)
    return sites
