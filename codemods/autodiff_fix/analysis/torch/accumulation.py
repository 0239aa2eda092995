"""Totals and histories that keep one graph for each round of a loop."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autodiff_fix.analysis.context import Loop, loop_between
from autodiff_fix.analysis.events import Access, Append, Delete, Escape, GradientRead, Run, Write
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.graph import is_linear, is_uncut, upstream
from autodiff_fix.analysis.syntax import Site
from autodiff_fix.analysis.torch.cuts import can_detach
from autodiff_fix.analysis.torch.passes import passes_of, passes_through
from autodiff_fix.analysis.torch.unseen import has_unseen_pass
from autodiff_fix.analysis.torch.weights import weights_of
from autodiff_fix.analysis.values import Cut, Node, Op, nodes_in
from autodiff_fix.frameworks import hints


@dataclass(frozen=True)
class Hoard:
    store: Access
    loop: Loop
    # Where to detach, or `None` if there is no such place.
    cuts: list[Site] | None


def hoards_in(facts: Facts) -> Iterator[Hoard]:
    # What reaches a loss only through a rewrapping was still meant for a backward pass.
    roots = (root for each in passes_of(facts) for root in each.roots)
    through = set(
        upstream(roots, lambda node: node.cut in (None, Cut.REWRAP, Cut.HOST) or node.op == Op.DATA)
    )
    by_site: dict[ast.AST, list[tuple[Run, Access]]] = defaultdict(list)
    for run in dict.fromkeys(each.run for each in passes_of(facts)):
        for store in (*run.all(Write), *run.all(Append)):
            if store.context.rounds:
                by_site[store.site.node].append((run, store))
    for stores in by_site.values():
        if len(stores) < 2 or any(n in through for _, s in stores for n in nodes_in(s.value)):
            continue
        hoards = []
        latest: dict[object, Access] = {}
        for run, store in stores:
            earlier = latest.get((store.owner, store.name))
            latest[store.owner, store.name] = store
            if earlier and (hoard := _hoard(facts, run, earlier, store)):
                hoards.append(hoard)
        if hoards:
            cuts = [site for each in hoards for site in each.cuts or ()]
            is_whole = all(each.cuts for each in hoards)
            yield Hoard(
                hoards[0].store, hoards[0].loop, list(dict.fromkeys(cuts)) if is_whole else None
            )


def _hoard(facts: Facts, run: Run, earlier: Access, store: Access) -> Hoard | None:
    weights, through = weights_of(facts), passes_through(facts)
    loop = loop_between(earlier, store)
    values = [node for node in nodes_in(store.value) if weights.is_live(node)]
    if loop is None or loop.unrolled or not values:
        return None
    if any(read.subject is node.origin for read in run.all(GradientRead) for node in values):
        return None  # It is kept for its `.grad`.
    now = store.context.round_of(loop)

    def is_new(node: Node) -> bool:
        return node.context.round_of(loop) == now

    if isinstance(store, Append):
        emptied = (each for each in run.all(Delete) if each.owner is store.owner)
        if getattr(store.owner, "bounded", False) or any(
            e.context.round_of(loop) is not None for e in emptied
        ):
            return None
    elif set(nodes_in(earlier.value)).isdisjoint(
        upstream(
            values,
            lambda n: (
                is_uncut(n) and not n.holder and is_linear(n, weights.is_live) | (n.op == "cat")
            ),
        )
    ):
        return None
    sure = upstream(
        values,
        lambda n: is_uncut(n) and is_new(n) and not (n.doubtful and not weights.is_source(n)),
    )
    saved = [
        n
        for n in sure
        if is_new(n)
        and n.saves
        and weights.is_live(n)
        and not (n.doubtful and not weights.is_source(n))
    ]
    passes = {each for node in saved for each in through.get(node, ())}
    if not saved or not facts.conditions.go_together(earlier.guard, store.guard):
        return None
    if passes:
        is_spent = all(
            p.event.context.round_of(loop) == now and p.event.retains is False for p in passes
        )
        if not is_spent or (
            _may_be_used_unseen(facts, run, store) and not any(through.get(n) for n in saved[:1])
        ):
            return None
    elif _may_be_used_unseen(facts, run, store):
        return None
    return Hoard(store, loop, _cuts(facts, values, is_new, store))


def _may_be_used_unseen(facts: Facts, run: Run, store: Access) -> bool:
    if run.is_open or has_unseen_pass(facts, run):
        return True
    stored = set(nodes_in(store.value))
    return any(
        not hints.suggests_logging(escape.callee)
        and not stored.isdisjoint(
            upstream((n for v in escape.values for n in nodes_in(v)), is_uncut)
        )
        for escape in run.all(Escape)
        if escape.time > store.time
    )


def _cuts(
    facts: Facts, values: list[Node], is_new: Callable[[Node], bool], store: Access
) -> list[Site] | None:
    """The uses, nearest to the store, that no pass goes through."""
    weights, through = weights_of(facts), passes_through(facts)
    sites: list[Site] = []
    pending, seen = list(values), set()
    while pending:
        node = pending.pop()
        if node in seen or not weights.is_live(node) or not is_new(node.origin):
            continue
        seen.add(node)
        is_arithmetic = isinstance(node.site.node, ast.BinOp | ast.AugAssign) and node.op != Op.USE
        is_joining = node.op == "cat" and isinstance(store, Write)
        if not (is_arithmetic or is_joining) and can_detach(
            facts, node.site, lambda n: n not in through
        ):
            sites.append(node.site)
        elif node in through or weights.is_source(node):
            return None
        else:
            pending += (parent for _, parent in node.parents)
    return sites or None
