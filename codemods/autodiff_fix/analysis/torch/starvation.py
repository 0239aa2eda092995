"""Optimizer steps that do not get the gradients that the program plainly means them to."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

from autodiff_fix.analysis.certainty import happen_together, is_excused
from autodiff_fix.analysis.context import Loop, call_path, loop_between
from autodiff_fix.analysis.events import Escape, GradientRead, Overwrite, Step, Zero
from autodiff_fix.analysis.facts import Facts, derived, derived_for
from autodiff_fix.analysis.graph import is_unknown
from autodiff_fix.analysis.runs import Run, between, grouped
from autodiff_fix.analysis.syntax import last_name
from autodiff_fix.analysis.torch.passes import (
    Pass,
    passes_between,
    passes_by_holder,
    passes_by_run,
)
from autodiff_fix.analysis.torch.severance import BY_MISTAKE, Severed, severed_from
from autodiff_fix.analysis.torch.unseen import escapes, has_unseen_pass, runs_with_unseen_zeroing
from autodiff_fix.analysis.torch.weights import weights_of
from autodiff_fix.analysis.values import Cut, Node, Op, Optimizer, Thing, by_time
from autodiff_fix.frameworks import operations


@dataclass(frozen=True)
class WrongNetwork:
    backward: Pass
    step: Step
    untrained: Thing


@dataclass(frozen=True)
class Wiped:
    backward: Pass
    step: Step
    zero: Zero


@dataclass(frozen=True)
class NeverZeroed:
    backward: Pass
    # An optimizer's step, or an update by hand.
    step: Step | Overwrite
    loop: Loop
    # A zeroing outside the loop, if there is one.
    zero: Zero | None


Starvation = Severed | WrongNetwork | Wiped | NeverZeroed


def starvations_in(facts: Facts) -> Iterator[Starvation]:
    for run in passes_by_run(facts):
        if has_unseen_pass(facts, run):
            continue
        found: dict[object, list[Starvation | None]] = {}
        previous: dict[Thing, Step] = {}
        for step in run.all(Step):
            last = previous.get(step.optimizer)
            since = passes_between(facts, run, (last or step.optimizer).time, step.time)
            since = [p for p in since if facts.conditions.compatible(p.event.guard, step.guard)]
            if since and not is_excused(since[-1].event, step):
                found.setdefault(call_path(step), []).append(_starved(facts, step, since))
                if last and (fault := _never_zeroed(facts, last, step, since)):
                    yield fault
            previous[step.optimizer] = step
        yield from _never_zeroed_by_hand(facts, run)
        yield from (faults[0] for faults in found.values() if faults[0] and all(faults))


def _starved(facts: Facts, step: Step, passes: list[Pass]) -> Starvation | None:
    weights, last, run = weights_of(facts), passes[-1], passes[-1].run
    optimizer = step.optimizer
    if any(each.event.returns_gradients for each in passes[-1:]) or weights.is_open(optimizer):
        return None
    if not happen_together(facts.conditions, last.event.guard, step.guard):
        return None

    def is_trained(holder: Thing | None) -> bool:
        return holder is not None and optimizer in weights.optimizers_of(holder)

    feeding = [
        p for p in passes if not p.event.returns_gradients and any(map(is_trained, p.holders))
    ]
    is_fed = last in feeding or any(
        _survives(facts, p, h, step) for p in feeding for h in p.holders if is_trained(h)
    )
    if is_fed:
        return _wiped(facts, step, feeding) or severed_from(facts, step, feeding[-1], whole=False)
    members = weights.families.members(optimizer)
    sets_by_hand = _assigns_gradients(facts, run) or optimizer in _probed(facts, run)
    if sets_by_hand or escapes(run, members, last.event.time, step.time):
        return None
    if any(_may_hide_weights(facts, node) for node in last.reach):
        return None
    if severed := severed_from(facts, step, last, whole=True):
        return severed
    # An `argmax` is at fault where the loss has no other weights, or these have no other loss.
    has_no_weights = all(getattr(each, "parents", ()) for each in last.holders)
    is_never_fed = not run.is_open and optimizer not in _ever_fed(facts)
    if has_no_weights or is_never_fed:
        picked = severed_from(facts, step, last, (*BY_MISTAKE, Cut.DISCRETE), whole=True)
        if has_no_weights or (picked and picked.cuts[0].op in operations.PICKS):
            return picked
    orphans = [
        h
        for h in last.holders
        if weights.is_network(h) and not weights.optimizers_of(h) and not getattr(h, "parents", ())
    ]
    is_known = (
        isinstance(optimizer, Optimizer) and optimizer.exact and not any(map(is_unknown, orphans))
    )
    is_own_pass = not run.between(Step, last.event.time, step.time)
    if orphans and is_known and is_own_pass and not any(map(is_unknown, members)):
        return WrongNetwork(last, step, min(orphans, key=by_time))
    return None


@derived_for
def _assigns_gradients(facts: Facts, run: Run) -> bool:
    return any(
        not isinstance(zero.subject, Optimizer) and "zero_grad" not in zero.site.code
        for zero in run.all(Zero)
    )


@derived_for
def _probed(facts: Facts, run: Run) -> set[Thing]:
    """The optimizers of the weights whose `.grad` is read."""
    subjects = {each.subject for each in run.all(GradientRead)}
    return {each for subject in subjects for each in weights_of(facts).optimizers_of(subject)}


@derived
def _ever_fed(facts: Facts) -> set[Thing]:
    optimizers_of = weights_of(facts).optimizers_of
    return {each for holder in passes_by_holder(facts) for each in optimizers_of(holder)}


@derived_for
def zeros_by_optimizer(facts: Facts, run: Run) -> dict[Thing | None, list[Zero]]:
    """Under `None` are those of an unknown object, which may clear any gradient."""
    weights = weights_of(facts)

    def optimizers(zero: Zero) -> set[Thing | None]:
        members = weights.families.members(zero.subject)
        holding = (each for member in members for each in weights.optimizers_of(member))
        return {zero.subject, *holding, *[None] * is_unknown(zero.subject)}

    return grouped(run.all(Zero), optimizers)


def _may_hide_weights(facts: Facts, node: Node) -> bool:
    """Whether an unknown value may come from the trained weights in ways out of sight."""
    if node.op != Op.CALL or node.cut or not node.doubtful:
        return False
    return not (node.holder and weights_of(facts).optimizers_of(node.holder))


def _wiped(facts: Facts, step: Step, feeding: list[Pass]) -> Wiped | None:
    weights, last = weights_of(facts), feeding[-1]
    trained = [
        h for each in feeding for h in each.holders if step.optimizer in weights.optimizers_of(h)
    ]
    zeros = []
    for holder in trained:
        touch = next(
            (t for t in last.timeline.after(holder, last.event.time) if t.time <= step.time), None
        )
        if not isinstance(touch, Zero) or touch.partial or "zero_grad" not in touch.site.code:
            return None
        zeros.append(touch)
    zero = zeros[0]
    is_sure = facts.conditions.implies(step.guard, zero.guard) and getattr(
        zero.subject, "exact", True
    )
    later = passes_between(facts, last.run, zero.time, step.time)
    others = last.run.between(Zero, zero.time, step.time)
    refills = any("zero_grad" not in each.site.code for each in others)
    if (
        not is_sure
        or later
        or refills
        or escapes(last.run, weights.families.members(step.optimizer), zero.time, step.time)
    ):
        return None
    return Wiped(last, step, zero)


def _never_zeroed(facts: Facts, last: Step, step: Step, passes: list[Pass]) -> NeverZeroed | None:
    weights, run, optimizer = weights_of(facts), passes[-1].run, step.optimizer
    loop = loop_between(last, step)
    if loop is None or call_path(last) != call_path(step) or run in runs_with_unseen_zeroing(facts):
        return None
    feeding = [
        p
        for p in passes
        if not p.event.returns_gradients
        and any(optimizer in weights.optimizers_of(h) for h in p.holders)
    ]
    if not feeding or not happen_together(facts.conditions, last.guard, step.guard):
        return None
    own, unknown = (zeros_by_optimizer(facts, run).get(key, []) for key in (optimizer, None))
    inside = [z for some in (own, unknown) for z in between(some, loop.started, loop.ended + 1)]
    trained = {h for each in feeding for h in each.holders if optimizer in weights.optimizers_of(h)}
    if inside and not any(_is_left_out(facts, holder, inside) for holder in trained):
        return None
    if any(map(_is_changed_by_hand, run.between(GradientRead, last.time, feeding[0].event.time))):
        return None
    zero = next((each for each in chain(own, unknown) if each not in inside), None)
    related = weights.families.members(optimizer) | weights.guessed.get(optimizer, set())
    unseen = run.during(Escape, loop)
    if any("zero" in each.callee or "grad" in each.callee for each in unseen) or escapes(
        run, related, last.time, step.time
    ):
        return None
    # A wrapper that was made out of sight may zero the gradients in its own `step`.
    if (
        not isinstance(optimizer, Optimizer)
        and getattr(optimizer, "op", "") != Op.UNDEFINED
        and zero is None
    ):
        return None
    return NeverZeroed(feeding[0], step, loop, zero)


def _is_changed_by_hand(gradient: GradientRead) -> bool:
    """As by `p.grad.mul_(decay)`, which keeps a part on purpose."""
    statement = gradient.site.statement.node
    is_in_place = isinstance(statement, ast.Expr) and last_name(statement.value).endswith("_")
    return is_in_place or (
        isinstance(statement, ast.AugAssign) and ".grad" in ast.unparse(statement.target)
    )


def _is_left_out(facts: Facts, holder: Thing, zeros: list[Zero]) -> bool:
    """Whether each zeroing is of a known model or optimizer that does not have these weights."""
    weights = weights_of(facts)
    return not is_unknown(holder) and not any(
        weights.touches(zero.subject, holder)
        or any(map(is_unknown, weights.families.members(zero.subject)))
        or not getattr(zero.subject, "exact", True)
        for zero in zeros
    )


def _survives(facts: Facts, this: Pass, holder: Thing, step: Step) -> bool:
    touches = takewhile(
        lambda each: each.time < step.time, this.timeline.after(holder, this.event.time)
    )
    return not any(
        isinstance(each, Zero)
        and not each.partial
        and facts.conditions.implies(step.guard, each.guard)
        for each in touches
    )


def _never_zeroed_by_hand(facts: Facts, run: Run) -> Iterator[NeverZeroed]:
    weights = weights_of(facts)
    previous: dict[object, Overwrite] = {}
    for update in (
        run.all(Overwrite)
        if not run.all(Zero) and run not in runs_with_unseen_zeroing(facts)
        else ()
    ):
        last = previous.get((update.subject, call_path(update)))
        previous[update.subject, call_path(update)] = update
        loop = loop_between(last, update) if last else None
        if last is None or loop is None or ".grad" not in update.site.statement.code:
            continue
        since = passes_between(facts, run, last.time, update.time)
        since = [each for each in since if not each.event.returns_gradients]
        feeding = [p for p in since if any(weights.touches(update.subject, h) for h in p.holders)]
        is_sure = feeding and happen_together(facts.conditions, last.guard, update.guard)
        if is_sure and not escapes(
            run, weights.families.members(update.subject), last.time, update.time
        ):
            yield NeverZeroed(feeding[0], update, loop, None)
