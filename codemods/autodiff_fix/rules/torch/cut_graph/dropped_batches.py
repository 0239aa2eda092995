"""Gradient accumulation that zeroes for every batch, so that a step sees only the last."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from autodiff_fix.changes import Move, Side
from autodiff_fix.execution.facts import Facts, count_in_files
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import Const
from autodiff_fix.findings import Fix, Note, Reference, Safety
from autodiff_fix.frameworks.torch.events import Backward, GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.escapes import has_unfollowed_pass
from autodiff_fix.frameworks.torch.facts.passes import passes_by_run
from autodiff_fix.rules.records import Declined, Fault
from autodiff_fix.rules.torch.cut_graph.never_zeroed import zeros_by_optimizer
from autodiff_fix.sources.ast_queries import last_name
from autodiff_fix.sources.sites import Site

_ACCUMULATION = re.compile(r"(?i)accum|grad_acc|acc_(?:step|grad|iter)|update_freq|iter_size")
# Accelerate's optimizers zero only in the iterations in which they step.
_BY_ACCELERATE = re.compile(r"\.accumulate\(")


def dropped_batches_in(facts: Facts) -> Iterator[Fault]:
    for run in passes_by_run(facts):
        if count_in_files(facts, _BY_ACCELERATE):
            yield from _zeroed_behind_accelerate(run)
            continue
        if has_unfollowed_pass(facts, run):
            continue
        for step in run.all(Step):
            last = run.last_before(Backward, step.time)
            if last is None or last.returns_gradients or not last.context.iterations:
                continue
            zero = _zeroed_with(facts, run, last, step)
            if zero and _is_meant_to_add_up(facts, run, last, step):
                yield _fault(run, last, zero, step)


def _zeroed_behind_accelerate(run: Execution) -> Iterator[Fault]:
    """A model's own `zero_grad` knows nothing of `accumulate`, and so clears every micro-batch."""
    for zero in run.all(Zero):
        block = zero.site.statement.parent
        headers = (each.context_expr for each in getattr(block.node, "items", ()))
        models = [
            e.args for e in headers if isinstance(e, ast.Call) and last_name(e) == "accumulate"
        ]
        named = {f"{block.at(each).code}.zero_grad" for given in models for each in given}
        steps = [each for each in run.all(Step) if each.site.is_inside(block)]
        if steps and zero.site.code.partition("(")[0] in named:
            why = "under `accumulate`, only the optimizer's `zero_grad` waits for the step."
            advice = "call the `zero_grad` of the prepared optimizer instead, after its step"
            yield _thrown_away(zero, steps[0], why, advice)


def _zeroed_with(facts: Facts, run: Execution, backward: Backward, step: Step) -> Zero | None:
    """A zeroing of the step's optimizer that comes in each iteration that has the pass."""
    loop = backward.context.iterations[-1].loop
    zeros = zeros_by_optimizer(facts, run).get(step.optimizer, [])
    for zero in between(zeros, loop.started, loop.ended + 1):
        is_beside = zero.context.iterations == backward.context.iterations
        is_whole = not zero.partial and "zero_grad" in zero.site.code
        if is_beside and is_whole and facts.conditions.implies(backward.guard, zero.guard):
            return zero
    return None


def _is_meant_to_add_up(facts: Facts, run: Execution, backward: Backward, step: Step) -> bool:
    loop = backward.context.iterations[-1].loop
    steps = run.during(Step, loop)
    if run.during(GradientRead, loop) or loop.unrolled:
        return False
    if step.context.iterations == backward.context.iterations[:-1]:
        # The step follows a loop over micro-batches, whose passes serve nothing else.
        return not steps and loop.site.scope == step.site.scope
    is_alone = all(each.site == step.site for each in steps if each.optimizer is step.optimizer)
    is_skipped = not facts.conditions.implies(backward.guard, step.guard)
    is_beside = step.context.iterations == backward.context.iterations
    return is_alone and is_skipped and is_beside and any(_periods(facts, backward, step))


def _periods(facts: Facts, backward: Backward, step: Step) -> Iterator[bool]:
    """For each `n % k` that decides on the step: whether `k` counts the batches of one step."""
    behind = upstream((root for _, root in backward.roots), lambda node: not node.weight_owner)
    divisors = {_divisor(node.site) for node in behind if node.op == "div"}
    tests = (each.child("test") for each in step.site.ancestors() if isinstance(each.node, ast.If))
    for site in (each for test in tests for each in test.walk() if _is_remainder(each)):
        period = site.child("right").code
        is_one = all(Const(1) in node.operands[1:] for node in facts.nodes_at[site.node])
        yield not is_one and bool(period in divisors or _ACCUMULATION.search(period))


def _divisor(division: Site) -> str:
    if isinstance(division.node, ast.BinOp | ast.AugAssign):
        return division.child("right" if isinstance(division.node, ast.BinOp) else "value").code
    return ""


def _is_remainder(site: Site) -> bool:
    return isinstance(site.node, ast.BinOp) and isinstance(site.node.op, ast.Mod)


def _fault(run: Execution, backward: Backward, zero: Zero, step: Step) -> Fault:
    is_only_pass = all(each.site == backward.site for each in run.all(Backward))
    advice = f"call `{zero.site.text}` once for each step"
    if not is_only_pass:
        advice += ", and give every pass an `inputs=` with only the weights that it is to train"
    why = "it runs for every batch and the step after several, so only the last one counts."
    repairs = [partial(_moving_fix, zero, step, is_only_pass=is_only_pass)]
    fault = _thrown_away(zero, step, why, advice)
    return replace(fault, repairs=repairs, reference=Reference.ACCUMULATED)


def _thrown_away(zero: Zero, step: Step, why: str, advice: str) -> Fault:
    return Fault(
        at=zero.site.span,
        message=f"`{zero.site.text}` throws away the gradients that were to add up",
        why=why,
        label="clears them each time",
        notes=(Note(step.site.span, "applies one batch's gradients"),),
        advice=advice,
        reference=Reference.AS_IS,
    )


def _moving_fix(zero: Zero, step: Step, *, is_only_pass: bool) -> Fix:
    if not is_only_pass:
        raise Declined("the zeroing may also clear what another pass leaves in these weights")
    statement, anchor = zero.site.statement, step.site.statement
    is_plain = all(isinstance(each.node, ast.Expr) for each in (statement, anchor))
    if not is_plain or zero.context.frame is not step.context.frame:
        raise Declined("the zeroing and the step are not statements of one function")
    description = (
        "zero the gradients after the step. Check first: the step gets the sum over its "
        "batches, which the loss's scale and the learning rate must suit"
    )
    return Fix(description, Safety.UNSAFE, (Move(statement.span, Side.AFTER, anchor.span),), True)
