"""Gives an optimizer's step the gradients that it was meant to get."""

from __future__ import annotations

import ast
import re
from itertools import takewhile
from typing import cast

from autodiff_fix.changes import Move, Remove, Replace, Side
from autodiff_fix.execution.events import Overwrite
from autodiff_fix.execution.facts import Facts, count_in_files
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import Array, Cut, Node, Number, Op, Tensor
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.events import Backward
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import (
    passes_through,
)
from autodiff_fix.frameworks.torch.facts.retaining import weights_a_log_probability
from autodiff_fix.frameworks.torch.facts.scalars import has_no_axes
from autodiff_fix.rules.records import Declined
from autodiff_fix.rules.shared.naming import Speller
from autodiff_fix.rules.torch.cut_graph.detached_loss import DetachedLoss
from autodiff_fix.rules.torch.cut_graph.fix_safety import is_changed_in_place, stands_in_for
from autodiff_fix.rules.torch.cut_graph.missing_gradients import (
    ZeroedTooLate,
)
from autodiff_fix.sources.ast_queries import argument, is_path, last_name
from autodiff_fix.sources.sites import Site

_ACCUMULATES = re.compile(r"ccumulat|[aA]ccelerat")
_IMPORT = re.compile(r"\bimport ")
_SEQUENCES = (ast.List, ast.Tuple, ast.ListComp)
_UNWRAPPED = ("data", "detach", "item", "clone", "requires_grad_")


def reconnecting_fix(facts: Facts, fault: DetachedLoss) -> Fix:
    """Take away the one wrapping that cuts the loss."""
    outer, spell = fault.cuts[-1], Speller()
    site = outer.site
    may_crash = is_changed_in_place(facts, fault.backward, fault.cuts)
    if _is_number_in_a_sum(facts, fault):
        tensor = site.child("func").child("value") if outer.op == "item" else site.child("args", 0)
        code = tensor.code if _is_atom(tensor.node) else f"({tensor.code})"
        changes = (Replace(site.span, code),)
        # `+=` takes a number, but no tensor with more axes than its target.
        is_added = isinstance(site.statement.node, ast.AugAssign)
        fits = not is_added or has_no_axes(facts, outer.parents[0][1])
        safety = Safety.SAFE if fits and not may_crash else Safety.UNSAFE
        return Fix(f"use `{tensor.text}`, which keeps the graph", safety, changes, True)
    if not _is_plain_wrapping(facts, fault):
        raise Declined("the cut is not one plain wrapping that serves this loss alone")
    if outer.cut is Cut.REWRAP:
        inner = site.child("args", 0)
        if not all(stands_in_for(facts, fault.backward.run, e) for e in facts.nodes_at[site.node]):
            raise Declined("what is wrapped cannot always take the place of the new tensor")
    else:
        while last_name(site.parent.node) in _UNWRAPPED and isinstance(
            site.parent.parent.node, ast.Call
        ):
            site = site.parent.parent
        if site.parent == site.statement and not outer.is_leaf:
            raise Declined("the detached copy is stored, and may have other uses")
        inner = site
    bare = _without_cuts(inner, {cut.site.node for cut in fault.cuts})
    code = ast.unparse(bare)
    if inner.node in facts.plain_reads or isinstance(bare, _SEQUENCES):
        elements = ast.iter_child_nodes(bare) if isinstance(bare, _SEQUENCES) else ()
        if any(isinstance(each, (ast.Constant, *_SEQUENCES)) for each in elements):
            raise Declined("the wrapped list holds more than tensors")
        # `torch.tensor` takes the number out of each, whatever its shape.
        flat = "" if _is_reduced_at_once(site) else ".reshape(-1)"
        code = f"{spell(site.file, 'torch.stack')}({code}){flat}"
    elif not _is_atom(bare):
        is_alone = site.parent == site.statement and argument(site.node, None, "dtype") is None
        code = code if is_alone else f"({code})"
    if dtype := argument(site.node, None, "dtype"):
        code += f".to({site.at(dtype).code})"
    statement = site.statement
    targets = [statement.at(each).code for each in getattr(statement.node, "targets", ())]
    is_redundant = site.parent == statement and targets == [code]
    change = Remove(statement.span) if is_redundant else Replace(site.span, code)
    # A cut that only the loss goes through was never meant; one before a network may have been.
    is_doubtful = _feeds_network(facts, fault, outer) and not _is_only_purpose(facts, fault)
    is_doubtful |= weights_a_log_probability(fault.backward, {outer})
    safety = Safety.UNSAFE if is_doubtful or may_crash else Safety.SAFE
    return Fix(f"use `{code}`, which keeps the graph", safety, (*spell.imports, change), True)


def _is_atom(expression: ast.AST) -> bool:
    return is_path(expression) or isinstance(expression, ast.Call)


def _is_number_in_a_sum(facts: Facts, fault: DetachedLoss) -> bool:
    """Whether the only cut is an `.item()` or `float()` in the very expression of the loss."""
    cut, *others = fault.cuts
    if others or fault.is_whole or cut.op not in ("item", "float"):
        return False
    assignment = cut.site.statement
    around = takewhile(lambda each: each != assignment, cut.site.parent.ancestors())
    made = {root.origin.site.statement for root in fault.backward.roots}
    return (
        made == {assignment}
        and all(isinstance(each.node, ast.BinOp | ast.UnaryOp) for each in around)
        and all(isinstance(parent, Tensor) for _, parent in cut.parents)
        and all(
            each.event.site == fault.backward.event.site
            for node in facts.nodes_at[cut.site.node]
            for each in passes_through(facts).get(node, ())
        )
    )


def _without_cuts(site: Site, cuts: set[ast.AST]) -> ast.AST:
    """A copy of the expression without the `.item()`, `.data` and the like that cut it."""

    def copied(node: object) -> object:
        if isinstance(node, list):
            return [copied(each) for each in node]
        if not isinstance(node, ast.AST):
            return node
        if (node in cuts or node is site.node) and (bare := _unwrapped(node)) is not node:
            return copied(bare)
        return type(node)(**{name: copied(value) for name, value in ast.iter_fields(node)})

    return cast(ast.AST, copied(site.node))


def _is_plain_wrapping(facts: Facts, fault: DetachedLoss) -> bool:
    """Whether one call makes all the cuts, wraps only tensors, and serves only this pass."""
    outer = fault.cuts[-1]
    site, call = outer.site, outer.site.node
    # A stored copy may have other uses, for which it was detached.
    is_inline = outer.cut is Cut.DETACH and fault.is_whole and site.parent != site.statement
    if not isinstance(call, ast.Call) or not (is_inline or (outer.cut is Cut.REWRAP and call.args)):
        return False
    through = passes_through(facts)
    passes = {each.event.site for node in facts.nodes_at[call] for each in through.get(node, ())}
    inside = upstream([outer], lambda node: node.site.is_inside(site) and node.op != Op.USE)
    wrapped = [node for node in inside if node.op == Op.USE or not node.site.is_inside(site)]
    is_removable = all(_unwrapped(cut.site.node) is not cut.site.node for cut in fault.cuts[:-1])
    return (
        is_removable
        and all(cut.site.is_inside(site) for cut in fault.cuts)
        and passes == {fault.backward.event.site}
        and {keyword.arg for keyword in call.keywords} <= {"requires_grad", "device", "dtype"}
        and not any(isinstance(node, (Number, Array)) and node.parents for node in wrapped)
    )


def _is_reduced_at_once(site: Site) -> bool:
    call = site.parent.parent.node
    is_bare = isinstance(call, ast.Call) and not call.args and not call.keywords
    return is_bare and last_name(site.parent.node) in ("mean", "sum")


def _unwrapped(node: ast.AST) -> ast.AST:
    attribute = node.func if isinstance(node, ast.Call) else node
    if isinstance(attribute, ast.Attribute) and attribute.attr in _UNWRAPPED:
        return _unwrapped(attribute.value)
    return node


def _feeds_network(facts: Facts, fault: DetachedLoss, cut: Node) -> bool:
    networks = [
        n
        for n in fault.backward.reach
        if n.op != Op.VARIABLE and not n.is_leaf and weights_of(facts).is_source(n)
    ]
    return cut in upstream(networks, lambda node: node.cut is None)


def _is_only_purpose(facts: Facts, fault: DetachedLoss) -> bool:
    """Whether the pass trains nothing as it is, and would reach only this step's weights anew."""
    weights, this, through = weights_of(facts), fault.backward, passes_through(facts)
    behind = upstream((parent for _, parent in fault.cuts[-1].parents), is_uncut)
    weight_owners = filter(None, map(weights.owner_of, behind))
    since = min(node.time for node in behind if node.weight_owner or node is behind[0])
    return (
        fault.is_whole
        and all(weights.optimizers_of(each) == [fault.step.optimizer] for each in weight_owners)
        and not any(node.saves and node in through and weights.is_live(node) for node in behind)
        and not this.run.between(Overwrite, since, this.event.time)
        and not this.owned - this.unsure
    )


def reordering_fix(facts: Facts, fault: ZeroedTooLate) -> Fix:
    zero, step = fault.zero.site.statement, fault.step.site.statement
    backward = fault.backward.event.site.statement
    if not isinstance(zero.node, ast.Expr) or step.node not in zero.block:
        raise Declined("the zeroing and the step are not statements of one block")
    run, iterations = fault.backward.run, fault.zero.context.iterations
    passes = [
        each
        for each in (run.during(Backward, iterations[-1].loop) if iterations else run.all(Backward))
        if each.context.iterations[: len(iterations)] == iterations
    ]
    # Under `accelerator.accumulate`, zeroing before the pass would drop the other micro-batches.
    is_own = isinstance(fault.step.optimizer, Optimizer) or not count_in_files(facts, _IMPORT)
    may_accumulate = count_in_files(facts, _ACCUMULATES) or not is_own
    if backward.node in zero.block and len(passes) == 1 and not may_accumulate:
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
