"""Steps that apply the gradients of all earlier iterations again."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from autodiff_fix.execution.certainty import expects_error, happen_together
from autodiff_fix.execution.context import Loop, call_path, loop_between
from autodiff_fix.execution.events import Escape, Overwrite
from autodiff_fix.execution.facts import Facts, derived_for
from autodiff_fix.execution.graph import is_unknown, wholes
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import HeapObject, Model, Node, Op
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.events import Backward, GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import given_to_optimizers, weights_of
from autodiff_fix.frameworks.torch.facts.passes import (
    passes_between,
    passes_by_run,
    steps_by_optimizer,
)
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.torch.cut_graph.unseen_zeroing import (
    leaves_gradients,
    may_be_zeroed_unseen,
    stepped_by,
)
from autodiff_fix.sources.ast_queries import last_name

_FINDS_NAN = re.compile(r"isnan|isinf|isfinite|\.grad != \w+\.grad")


class NeverZeroed(NamedTuple):
    backward: Pass
    # An optimizer's step, or an update by hand.
    step: Step | Overwrite
    loop: Loop
    # A zeroing outside the loop, if there is one.
    zero: Zero | None


def never_zeroed_in(facts: Facts) -> Iterator[NeverZeroed]:
    """One for each optimizer and function that steps it."""
    for run in passes_by_run(facts):
        latest: dict[object, Step | Overwrite] = {}
        reported = set()
        by_hand = (each for each in run.all(Overwrite) if _applies_gradients(facts, run, each))
        steps: list[Step | Overwrite] = [*run.all(Step), *by_hand]
        for step in steps:
            subject = stepped_by(step)
            last = latest.get((subject, call_path(step)))
            latest[subject, call_path(step)] = step
            loop = loop_between(last, step) if last else None
            if last and loop and (subject, step.site.scope) not in reported:
                fault = _between(facts, run, last, step, loop)
                if fault and not may_be_zeroed_unseen(facts, run, last, step, loop):
                    reported.add((subject, step.site.scope))
                    yield fault


def _applies_gradients(facts: Facts, run: Execution, update: Overwrite) -> bool:
    if _is_of_no_model(facts, run, update.subject):
        reads = run.about(GradientRead, update.subject)
        is_applied = any(each.context.iterations == update.context.iterations for each in reads)
        return is_applied and not any(map(takes_the_difference, reads))
    return not run.all(Zero) and (update.by is not None or ".grad" in update.site.statement.code)


def takes_the_difference(read: GradientRead) -> bool:
    """As in `x.grad - previous`, which expects the sum to grow."""
    user = read.site.parent.node
    return (
        isinstance(user, ast.BinOp) and isinstance(user.op, ast.Sub) and user.left is read.site.node
    )


def _is_of_no_model(facts: Facts, run: Execution, subject: HeapObject) -> bool:
    """A plain tensor, such as an attack's perturbation, which only its own zeroing can clear."""
    if not (isinstance(subject, Node) and subject.is_leaf) or subject.op == Op.VARIABLE:
        return False
    statements = (
        e for e in run.holding(Escape, subject) if isinstance(e.site.parent.node, ast.Expr)
    )
    if not all(leaves_gradients(each.callee) for each in statements):
        return False
    others = (each.subject for each in run.all(Zero))
    return subject not in given_to_optimizers(facts) and all(
        isinstance(each, Model | Optimizer) or _is_network_or_leaf(facts, each) for each in others
    )


def _is_network_or_leaf(facts: Facts, subject: HeapObject) -> bool:
    if not isinstance(subject, Node) or hints.suggests_optimizer(subject.name):
        return False
    return subject.is_leaf or hints.suggests_network(subject.name)


def _between(
    facts: Facts, run: Execution, last: HeapObject, step: Step | Overwrite, loop: Loop
) -> NeverZeroed | None:
    weights, conditions, subject = weights_of(facts), facts.conditions, stepped_by(step)
    passes = [
        each
        for each in passes_between(facts, run, last.time, step.time)
        if not each.event.returns_gradients and conditions.compatible(each.event.guard, step.guard)
    ]
    if not passes or expects_error(passes[-1].event, step):
        return None
    trained = {
        owner
        for each in passes
        for owner in each.weight_owners
        if subject in weights.optimizers_of(owner)
        or (isinstance(step, Overwrite) and weights.touches(subject, owner))
    }
    feeding = [each for each in passes if not trained.isdisjoint(each.weight_owners)]
    own, unknown = (zeros_by_optimizer(facts, run).get(key, []) for key in (subject, None))
    others = _other_optimizers(facts, run, subject, loop)
    unknown = [] if _is_of_no_model(facts, run, subject) else unknown
    unknown = [each for each in unknown if each.subject not in others]
    inside = [z for some in (own, unknown) for z in between(some, loop.started, loop.ended + 1)]
    inside = [each for each in inside if not _only_holds_back(each, step)]
    # A zeroing that a setting keeps to one branch does nothing for the pass of the other.
    guards = [each.guard for each in inside]
    apart = [p for p in feeding if not any(conditions.compatible(p.event.guard, g) for g in guards)]
    if apart and inside:
        feeding, inside, own, unknown = apart, [], [], []
    elif feeding and (beside := [e for e in inside if conditions.compatible(e.guard, step.guard)]):
        inside = beside
    if not feeding:
        # Where nothing zeroes these weights, no pass need be seen to reach them.
        is_hidden = weights.is_open(subject) or any(map(_hides_weights, passes))
        may_be_zeroed = inside or any(e.subject not in others for e in run.during(Zero, loop))
        if may_be_zeroed or not (isinstance(step, Step) and is_hidden):
            return None
    elif inside and not any(_is_left_out(facts, run, owner, inside) for owner in trained):
        return None
    first = (feeding or passes)[0]
    zero = next((each for each in chain(own, unknown) if each not in inside), None)
    # Under a condition of its own, a step may come once only, after a loop's last pass.
    repeats = happen_together(conditions, last.guard, step.guard) or (
        conditions.compatible(last.guard, step.guard)
        and (zero is None or conditions.implies(first.event.guard, step.guard))
    )
    is_decayed = any(
        map(is_changed_by_hand, run.between(GradientRead, last.time, first.event.time))
    )
    return NeverZeroed(first, step, loop, zero) if repeats and not is_decayed else None


def _other_optimizers(
    facts: Facts, run: Execution, subject: HeapObject, loop: Loop
) -> set[HeapObject]:
    """Those that the loop steps too, and that are not seen to share weights with this one.

    One that is out of sight may be a wrapper or an average, unless it steps on a further pass.
    """
    weights, steps = weights_of(facts), run.during(Step, loop)

    def last_pass(step: Step) -> object:
        event = run.last_before(Backward, step.time)
        return event and call_path(event)

    def takes_a_further_pass(step: Step) -> bool:
        alike = (e for e in own if e.context.iterations == step.context.iterations)
        is_instead = [not facts.conditions.compatible(e.guard, step.guard) for e in alike]
        return last_pass(step) not in map(last_pass, own) and not (is_instead and all(is_instead))

    own = [each for each in steps if each.optimizer is subject]
    shared = set(filter(weights.may_have_weights, weights.families.with_weights(subject)))
    return {
        each.optimizer
        for each in steps
        if own
        and each.optimizer not in wholes(subject)
        and subject not in wholes(each.optimizer)
        and (all(map(_is_known, (subject, each.optimizer))) or takes_a_further_pass(each))
        and shared.isdisjoint(weights.families.members(each.optimizer))
    }


def _is_known(optimizer: HeapObject) -> bool:
    if not (isinstance(optimizer, Optimizer) and optimizer.exact):
        return False
    return all(isinstance(model, Model) for _, model in optimizer.models)


def _only_holds_back(zero: Zero, step: HeapObject) -> bool:
    """Some weights lose their gradient: as it is NaN, or just before the step, to stay frozen."""
    branch, ends = zero.site.statement.parent, step.site.statement
    is_picked = isinstance(branch.node, ast.If) and isinstance(branch.parent.node, ast.For)
    if not is_picked or "zero_grad" in zero.site.code:
        return False
    if ".grad" in (test := branch.child("test").code):
        return bool(_FINDS_NAN.search(test))
    passes = (each.line for each in ends.scope.attributes("backward"))
    return zero.site.scope == ends.scope and any(e < zero.site.line < ends.line for e in passes)


def _hides_weights(this: Pass) -> bool:
    return any(is_unknown(node) and not node.cut for node in this.reach)


@derived_for
def zeros_by_optimizer(facts: Facts, run: Execution) -> dict[HeapObject | None, list[Zero]]:
    """Under `None` are those of an unknown object, which may clear any gradient."""
    weights = weights_of(facts)

    def optimizers(zero: Zero) -> set[HeapObject | None]:
        members = filter(weights.may_have_weights, weights.families.members(zero.subject))
        holding = (each for member in members for each in weights.optimizers_of(member))
        return {zero.subject, *holding, *[None] * is_unknown(zero.subject)}

    return grouped(run.all(Zero), optimizers)


def is_changed_by_hand(gradient: GradientRead) -> bool:
    """As by `p.grad.mul_(decay)`, which keeps a part on purpose."""
    statement = gradient.site.statement.node
    method = last_name(statement.value) if isinstance(statement, ast.Expr) else ""
    is_in_place = method.endswith("_") and method not in ("clamp_", "clip_")
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    is_assigned = isinstance(statement, ast.Assign | ast.AugAssign)
    return is_in_place or (is_assigned and ".grad" in ast.unparse(targets[0]))


def _is_left_out(facts: Facts, run: Execution, owner: HeapObject, zeros: list[Zero]) -> bool:
    """Whether each zeroing is of a model or optimizer that does not have these weights."""
    weights, stepped = weights_of(facts), steps_by_optimizer(facts, run)
    # An unknown optimizer that has its own network, and its own step, is another one.
    zeros = [
        each
        for each in zeros
        if weights.touches(each.subject, owner)
        or not (each.subject in stepped and each.subject in weights.guessed)
    ]
    if not zeros:
        return True
    return not is_unknown(owner) and not any(
        weights.touches(zero.subject, owner)
        or any(
            is_unknown(e) and weights.may_have_weights(e)
            for e in weights.families.members(zero.subject)
        )
        or is_unknown(zero.subject)
        or not getattr(zero.subject, "exact", True)
        for zero in zeros
    )
