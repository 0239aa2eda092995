"""Gives a starved optimizer step its gradients back."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.events import Backward
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.graph import upstream
from autodiff_fix.analysis.syntax import Site, is_path, last_name
from autodiff_fix.analysis.torch.passes import passes_through
from autodiff_fix.analysis.torch.starvation import NeverZeroed, Severed, Wiped
from autodiff_fix.analysis.torch.weights import weights_of
from autodiff_fix.analysis.values import Cut, Kind, Node, Op
from autodiff_fix.changes import Change, Insert, Move, Remove, Replace, Side
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.rules.repairs.naming import Speller, path_to

_SEQUENCES = (ast.List, ast.Tuple, ast.ListComp)
_UNWRAPPED = ("data", "detach", "item", "clone")


def reconnecting_fix(facts: Facts, fault: Severed) -> Fix | None:
    """Take away the one wrapping that cuts the loss."""
    site, spell = fault.cuts[-1].site, Speller()
    if not _is_plain_wrapping(facts, fault):
        return None
    inner = site.at(_unwrapped(site.child("args", 0).node))
    if inner.node in facts.plain_reads or isinstance(inner.node, _SEQUENCES):
        elements = ast.iter_child_nodes(inner.node) if isinstance(inner.node, _SEQUENCES) else ()
        if len(fault.cuts) > 1 or any(isinstance(e, (ast.Constant, *_SEQUENCES)) for e in elements):
            return None
        code = f"{spell(site.file, 'torch.stack')}({inner.code})"
        # `torch.tensor` takes the number out of each, whatever its shape.
        code += "" if _is_reduced_at_once(site) else ".reshape(-1)"
    elif is_path(inner.node) or isinstance(inner.node, ast.Call) or site.parent == site.statement:
        code = inner.code
    else:
        code = f"({inner.code})"
    statement = site.statement
    targets = [statement.at(each).code for each in getattr(statement.node, "targets", ())]
    is_redundant = site.parent == statement and targets == [code]
    change = Remove(statement.span) if is_redundant else Replace(site.span, code)
    # A cut that only the loss goes through was never meant; one before a network may have been.
    safety = Safety.UNSAFE if _feeds_network(facts, fault, fault.cuts[-1]) else Safety.SAFE
    return Fix(f"use `{code}`, which keeps the graph", safety, (*spell.imports, change), True)


def _is_plain_wrapping(facts: Facts, fault: Severed) -> bool:
    """Whether one call makes all the cuts, wraps only tensors, and serves only this pass."""
    outer = fault.cuts[-1]
    site, call = outer.site, outer.site.node
    if outer.cut is not Cut.REWRAP or not isinstance(call, ast.Call) or not call.args:
        return False
    through = passes_through(facts)
    passes = {each.event.site for node in facts.nodes_at[call] for each in through.get(node, ())}
    wrapped = set(upstream([outer], fault.cuts.__contains__)) - set(fault.cuts)
    return (
        all(cut.site.is_inside(site) for cut in fault.cuts)
        and passes == {fault.backward.event.site}
        and {keyword.arg for keyword in call.keywords} <= {"requires_grad", "device"}
        and not any(node.kind in (Kind.NUMBER, Kind.ARRAY) for node in wrapped)
    )


def _is_reduced_at_once(site: Site) -> bool:
    call = site.parent.parent.node
    is_bare = isinstance(call, ast.Call) and not call.args and not call.keywords
    return is_bare and last_name(site.parent.node) in ("mean", "sum")


def _unwrapped(node: ast.expr) -> ast.expr:
    attribute = node.func if isinstance(node, ast.Call) and not node.args else node
    if isinstance(attribute, ast.Attribute) and attribute.attr in _UNWRAPPED:
        return _unwrapped(attribute.value)
    return node


def _feeds_network(facts: Facts, fault: Severed, cut: Node) -> bool:
    networks = [
        n
        for n in fault.backward.reach
        if n.op != Op.VARIABLE and not n.is_leaf and weights_of(facts).is_source(n)
    ]
    return cut in upstream(networks, lambda node: node.cut is None)


def reordering_fix(fault: Wiped) -> Fix | None:
    zero, step = fault.zero.site.statement, fault.step.site.statement
    backward = fault.backward.event.site.statement
    if not isinstance(zero.node, ast.Expr) or step.node not in zero.block:
        return None
    passes = [
        each
        for each in fault.backward.run.all(Backward)
        if each.context.rounds[: len(fault.zero.context.rounds)] == fault.zero.context.rounds
    ]
    if backward.node in zero.block and len(passes) == 1:
        move = Move(zero.span, Side.BEFORE, backward.span)
        return Fix("zero the gradients before the backward pass", Safety.SAFE, (move,), True)
    move = Move(zero.span, Side.AFTER, step.span)
    is_alone = {each.site for each in passes} == {fault.backward.event.site}
    return Fix(
        "zero the gradients after the step",
        Safety.SAFE if is_alone else Safety.UNSAFE,
        (move,),
        True,
    )


def zeroing_fix(fault: NeverZeroed) -> Fix | None:
    step = fault.step.site.statement
    optimizer = path_to(fault.step.optimizer, fault.step.context.frame)
    if optimizer is None or not isinstance(step.node, ast.Expr):
        return None
    change: Change = Insert(Side.AFTER, step.span, f"{optimizer}.zero_grad()")
    return Fix("zero the gradients after each step", Safety.UNSAFE, (change,), changes_results=True)
