"""Adds the `zero_grad()` that a step lacks."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from itertools import combinations

from autodiff_fix.changes import Insert, Side
from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.events import Overwrite
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.runs import Execution, last_before
from autodiff_fix.execution.values import HeapObject, Model, Op
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.events import Backward, GradientRead
from autodiff_fix.frameworks.torch.facts.escapes import has_unfollowed_pass, has_unseen_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner, steps_by_optimizer
from autodiff_fix.rules.records import Declined
from autodiff_fix.rules.shared.naming import path_to
from autodiff_fix.rules.torch.cut_graph.never_zeroed import (
    NeverZeroed,
    zeros_by_optimizer,
)
from autodiff_fix.rules.torch.cut_graph.unseen_zeroing import stepped_by
from autodiff_fix.sources.ast_queries import argument, last_name
from autodiff_fix.sources.sites import Site

_SKIPS_BAD_BATCHES = re.compile(r"isfinite|isnan|isinf")
_READS_A_GRADIENT = re.compile(r"(?<!autograd)\.grad\b")


def zeroing_fix(facts: Facts, fault: NeverZeroed) -> Fix:
    step = fault.step
    if isinstance(step, Overwrite) and step.by is None:
        raise Declined("the weights are updated by hand")
    subject = stepped_by(step)
    if isinstance(step, Overwrite) and not isinstance(subject, Model):
        raise Declined("the weights are not those of one model")
    if is_in_closure(fault):
        return _closure_fix(facts, fault)
    path, passing = path_to(subject, step.context.frame), fault.backward.event.context
    is_repeated = any(passing.iteration_of(each.loop) is None for each in step.context.iterations)
    if path is None or is_repeated or not isinstance(step.site.statement.node, ast.Expr):
        raise Declined(
            "there is no statement after the step where its optimizer can be zeroed once"
        )
    anchor = _anchor(fault)
    change = Insert(Side.AFTER, anchor.span, f"{path}.zero_grad()")
    safety = Safety.SAFE if _has_one_place(facts, fault, anchor) else Safety.UNSAFE
    return Fix("zero the gradients after each step", safety, (change,), changes_results=True)


def is_in_closure(fault: NeverZeroed) -> bool:
    return any(each.call == fault.step.site for each in fault.backward.event.context.frame.stack())


def _closure_fix(facts: Facts, fault: NeverZeroed) -> Fix:
    """A step may call its closure many times, and each call must start from zero."""
    backward, step = fault.backward.event, fault.step
    frame, statement = backward.context.frame, backward.site.statement
    path = path_to(stepped_by(step), frame)
    during = fault.backward.run.between(Backward, frame.started, frame.ended + 1)
    is_only_pass = all(each.site == backward.site for each in during)
    is_plain = frame.call == step.site and statement.parent == statement.scope
    if path is None or not (is_plain and is_only_pass):
        raise Declined("there is no one statement in the closure before which to zero them")
    change = Insert(Side.BEFORE, statement.span, f"{path}.zero_grad()")
    is_sure = _has_one_place(facts, fault, step.site.statement)
    safety = Safety.SAFE if is_sure else Safety.UNSAFE
    return Fix("zero the gradients in the closure", safety, (change,), changes_results=True)


def _anchor(fault: NeverZeroed) -> Site:
    """The step, or the branch around it if each arm steps, or if it only drops a bad batch."""
    anchor = fault.step.site.statement
    while isinstance(branch := anchor.parent.node, ast.If) and anchor.parent != fault.loop.site:
        arms = [branch.body, branch.orelse]
        all_step = all(any(_steps_like(each, fault.step.site) for each in arm) for arm in arms)
        is_pass_outside = not fault.backward.event.site.is_inside(anchor.parent)
        test = anchor.parent.child("test").code
        is_filter = is_pass_outside and _SKIPS_BAD_BATCHES.search(test) and "%" not in test
        if not (all_step or is_filter):
            break
        anchor = anchor.parent
    return anchor


def _steps_like(statement: ast.stmt, step: Site) -> bool:
    """`opt.step()` and `scaler.step(opt)` are alike."""

    def optimizer(call: ast.Call) -> str:
        return ast.unparse(argument(call, 0, "optimizer") or call.func).removesuffix(".step")

    call = getattr(statement, "value", None)
    if not (isinstance(call, ast.Call) and isinstance(step.node, ast.Call)):
        return False
    return last_name(call) == "step" and optimizer(call) == optimizer(step.node)


def _has_one_place(facts: Facts, fault: NeverZeroed, anchor: Site) -> bool:
    """With a zeroing in an outer loop, it may be the step that is misplaced."""
    run, owners, step = fault.backward.run, fault.backward.weight_owners, fault.step
    weights, subject = weights_of(facts), stepped_by(step)
    parts = (part for owner in owners for part in weights.families.members(owner))
    passes = [each.event for owner in owners for each in passes_by_owner(facts)[owner]]
    if isinstance(step, Overwrite):
        reads = {each.site for each in run.all(GradientRead)}
        return len(reads) == 1 and len({each.site for each in run.all(Backward)}) == 1
    return (
        isinstance(subject, Optimizer)
        and zeros_by_optimizer(facts, run).keys().isdisjoint((subject, None))
        and not (run.all(GradientRead) or _may_pass_unseen(facts, run, anchor))
        and not any(_READS_A_GRADIENT.search(e.file.lines_of(e.node)) for e in set(run.skipped))
        and not _may_be_read_after_step(facts, fault, subject)
        and all(len(weights.optimizers_of(each)) <= 1 for each in parts)
        and _is_one_per_round(facts, passes or run.all(Backward))
        and _is_one_per_round(facts, steps_by_optimizer(facts, run)[subject])
        and _skips_no_zeroing(facts, fault, anchor)
    )


def _may_pass_unseen(facts: Facts, run: Execution, anchor: Site) -> bool:
    """The other arm of the branch that the zeroing follows is served by it too."""
    skipped = filter(facts.index.is_relevant, set(run.skipped))
    return has_unseen_pass(facts, run) and (
        has_unfollowed_pass(facts, run) or not all(each.is_inside(anchor) for each in skipped)
    )


def _is_one_per_round(facts: Facts, events: Sequence[HeapObject]) -> bool:
    """They are one statement, or the arms of one branch."""
    first = {call_path(each): each for each in reversed(events)}
    return not any(
        one.context.iterations != other.context.iterations
        or facts.conditions.compatible(one.guard, other.guard)
        for one, other in combinations(first.values(), 2)
    )


def _skips_no_zeroing(facts: Facts, fault: NeverZeroed, anchor: Site) -> bool:
    """A pass without a step may be meant to add up, or to be dropped. A remainder says which."""
    conditions, passed = facts.conditions, fault.backward.event.guard
    stepped = conditions.forget(fault.step.guard, conditions.periodic)
    return anchor != fault.step.site.statement or conditions.implies(passed, stepped)


def _may_be_read_after_step(facts: Facts, fault: NeverZeroed, optimizer: HeapObject) -> bool:
    """A logger or `clip_grad_norm_` that is given the weights can read their gradients."""
    run, end = fault.backward.run, fault.backward.event.time
    previous = last_before(steps_by_optimizer(facts, run)[optimizer], end)
    return any(
        node.op == Op.WEIGHTS
        and node.weight_owner
        and weights_of(facts).touches(optimizer, node.weight_owner)
        for node in run.nodes_between(previous.time if previous else 0, end)
        if node not in fault.backward.reach and not _is_iterated(node.site)
    )


def _is_iterated(weights: Site) -> bool:
    return getattr(weights.parent.node, "iter", None) is weights.node
