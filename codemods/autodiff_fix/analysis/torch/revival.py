"""Whether a graph that no pass uses today would work if a repair joined it to one."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.events import Overwrite, Step
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.graph import is_uncut, is_view, upstream
from autodiff_fix.analysis.syntax import last_name
from autodiff_fix.analysis.torch.passes import Pass
from autodiff_fix.analysis.torch.weights import weights_of
from autodiff_fix.analysis.values import Node, Thing
from autodiff_fix.frameworks import hints, operations, torch


def is_changed_in_place(facts: Facts, this: Pass, cuts: list[Node]) -> bool:
    """Whether something that was saved behind the cuts changes before the pass."""
    weights, run, end = weights_of(facts), this.run, this.event.time
    behind = upstream((parent for cut in cuts for _, parent in cut.parents), is_uncut)
    savers = [n for n in behind if n.saves and n not in this.reach and weights.is_live(n)]
    if not savers:
        return False
    saved_at: dict[Node, int] = {}
    for saver in savers:  # Newest first, so that the earliest time stays.
        saved = [parent for _, parent in saver.parents]
        saved += [saver] * (saver.op not in operations.SCALINGS)
        saved_at.update((node.origin, saver.time) for node in upstream(saved, is_view))
    start = savers[-1].time
    updated = [
        *(each.subject for each in run.between(Overwrite, start, end) if each.noticed),
        *(each.optimizer for each in run.between(Step, start, end)),
    ]
    holders = {holder for node in saved_at if (holder := weights.holder_of(node))}
    return any(weights.touches(each, holder) for each in updated for holder in holders) or any(
        saved_at.get(target.origin, end) < node.time
        for node in run.nodes_between(start, end)
        if node.parents and _works_in_place(facts, node)
        for target in upstream([node.parents[0][1]], is_view)
    )


def _works_in_place(facts: Facts, node: Node) -> bool:
    code = node.site.node
    if not isinstance(code, ast.Call):
        return isinstance(code, ast.AugAssign) or node.op == "set_item"
    layers = (each.site.node for each in facts.callees(node.site) if isinstance(each, Thing))
    keywords = (keyword for each in (code, *layers) for keyword in getattr(each, "keywords", ()))
    is_method = last_name(code).endswith("_") and node.op == last_name(code)[:-1]
    return is_method or any(each.arg == torch.IN_PLACE_OPTION for each in keywords)


def is_scalar(facts: Facts, tensor: Node) -> bool:
    """Whether it is made only of whole reductions, and so has no axis."""
    weights = weights_of(facts)
    outer = upstream([tensor], lambda node: not _reduces_fully(node))
    return not any(
        weights.is_source(node) or node.op in operations.REARRANGEMENTS | {"stack"}
        for node in outer
        if not _reduces_fully(node)
    )


def _reduces_fully(node: Node) -> bool:
    call = node.site.node
    if not isinstance(call, ast.Call) or call.keywords:
        return False
    if node.op in operations.REDUCTIONS and isinstance(call.func, ast.Attribute):
        axes = (ast.Constant, ast.Tuple, ast.UnaryOp)
        return not any(isinstance(each, axes) for each in call.args)
    return hints.suggests_loss(node.op)
