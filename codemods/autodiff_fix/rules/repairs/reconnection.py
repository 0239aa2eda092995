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
from autodiff_fix.rules.repairs.naming import path_to, spelling

_UNWRAPPED = ("data", "detach", "item", "clone")


def reconnecting_fix(facts: Facts, fault: Severed) -> Fix | None:
    """Take away the one wrapping that cuts the loss."""
    outer = fault.cuts[-1]
    site = outer.site
    if not all(cut.site.is_inside(site) for cut in fault.cuts) or outer.cut is Cut.NO_GRAD:
        return None
    passes = {
        each for node in facts.nodes_at[site.node] for each in passes_through(facts).get(node, ())
    }
    if any(each.event.site != fault.backward.event.site for each in passes):
        return None
    if not isinstance(site.node, ast.Call) or outer.cut is not Cut.REWRAP or not site.node.args:
        return None
    if {keyword.arg for keyword in site.node.keywords} - {"requires_grad", "device"}:
        return None
    given = site.node.args[0]
    changes: list[Change] = []
    inner = site.at(_unwrapped(given))
    inputs = [
        node
        for node in upstream(
            [outer], lambda n: n is outer or (n.cut is not None and n.site.is_inside(site))
        )
        if node not in fault.cuts
    ]
    if any(node.kind in (Kind.NUMBER, Kind.ARRAY) for node in inputs):
        return None
    if any(
        isinstance(each, ast.List | ast.Tuple | ast.ListComp)
        for each in ast.iter_child_nodes(inner.node)
    ) and not isinstance(inner.node, ast.Call):
        return None
    if inner.node in facts.plain_reads or isinstance(
        inner.node, ast.List | ast.Tuple | ast.ListComp
    ):
        if len(fault.cuts) > 1 or _has_constants(inner):
            return None
        stack, changes = spelling(site.file, "torch.stack")
        code = f"{stack}({inner.code})"
        # `torch.tensor` takes the number out of each, whatever its shape.
        reduction = site.parent.parent.node
        if not (
            last_name(site.parent.node) in ("mean", "sum")
            and isinstance(reduction, ast.Call)
            and not reduction.args
        ):
            code += ".reshape(-1)"
    else:
        code = (
            inner.code
            if is_path(inner.node)
            or isinstance(inner.node, ast.Call)
            or isinstance(site.parent.node, ast.Assign)
            else f"({inner.code})"
        )
    statement = site.statement
    targets = getattr(statement.node, "targets", ())
    is_self_assignment = site.parent == statement and [statement.at(t).code for t in targets] == [
        code
    ]
    changes.append(Remove(statement.span) if is_self_assignment else Replace(site.span, code))
    # A cut that only the loss goes through was never meant; one before a network may have been.
    is_safe = not _feeds_network(facts, fault, outer)
    return Fix(
        f"use `{code}`, which keeps the graph",
        Safety.SAFE if is_safe else Safety.UNSAFE,
        tuple(changes),
        True,
    )


def _unwrapped(node: ast.expr) -> ast.expr:
    attribute = node.func if isinstance(node, ast.Call) and not node.args else node
    if isinstance(attribute, ast.Attribute) and attribute.attr in _UNWRAPPED:
        return _unwrapped(attribute.value)
    return node


def _has_constants(sequence: Site) -> bool:
    return any(isinstance(each, ast.Constant) for each in getattr(sequence.node, "elts", ()))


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
