"""Optimizer steps that do not get the gradients that the program plainly means them to."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from autodiff_fix.execution import operations
from autodiff_fix.execution.certainty import expects_error, happen_together
from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import is_unknown, wholes
from autodiff_fix.execution.limits import ALTERNATIVES
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Cut, HeapObject, Node, Op, by_time
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.events import GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.escapes import (
    escapes,
    has_unfollowed_pass,
)
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import (
    passes_between,
    passes_by_owner,
    passes_by_run,
)
from autodiff_fix.frameworks.torch.facts.recorded import has_global_switch
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.torch.cut_graph.detached_loss import BY_MISTAKE, DetachedLoss, detached_from


class WrongNetwork(NamedTuple):
    backward: Pass
    step: Step
    untrained: HeapObject


class ZeroedTooLate(NamedTuple):
    backward: Pass
    step: Step
    zero: Zero


MissingGradients = DetachedLoss | WrongNetwork | ZeroedTooLate


def missing_gradients_in(facts: Facts) -> Iterator[MissingGradients]:
    for run in passes_by_run(facts):
        if has_unfollowed_pass(facts, run):
            continue
        found: dict[object, list[MissingGradients | None]] = {}
        previous: dict[HeapObject, Step] = {}
        for step in run.all(Step):
            last = previous.get(step.optimizer)
            since = passes_between(facts, run, (last or step.optimizer).time, step.time)
            since = [p for p in since if facts.conditions.compatible(p.event.guard, step.guard)]
            if since and not expects_error(since[-1].event, step):
                fault = _missing_at(facts, step, since)
                # A later round whose forward pass was not followed says nothing against a fault.
                if fault or call_path(step) not in found or _was_followed(since[-1]):
                    found.setdefault(call_path(step), []).append(fault)
            previous[step.optimizer] = step
        yield from (faults[0] for faults in found.values() if faults[0] and all(faults))


def _was_followed(this: Pass) -> bool:
    return not any(node.is_skipped for node in this.reach)


def _missing_at(facts: Facts, step: Step, passes: list[Pass]) -> MissingGradients | None:
    weights, last, run = weights_of(facts), passes[-1], passes[-1].run
    optimizer = step.optimizer
    if last.event.returns_gradients:
        return None
    # A loss with no graph is at fault whichever of several optimizers an index picks.
    conditions, when = facts.conditions, last.event.guard
    is_for_any = not last.weight_owners and conditions.whichever_item(when) == when
    if not (
        happen_together(conditions, when, step.guard)
        or (is_for_any and conditions.implies(step.guard, when))
    ):
        return None

    if (zeroed := _zeroed_by_itself(step, last)) or weights.is_open(optimizer):
        return zeroed

    def is_trained(owner: HeapObject | None) -> bool:
        return owner is not None and optimizer in weights.optimizers_of(owner)

    feeding = [
        p for p in passes if not p.event.returns_gradients and any(map(is_trained, p.weight_owners))
    ]
    is_fed = last in feeding or any(
        _survives(facts, p, h, step) for p in feeding for h in p.weight_owners if is_trained(h)
    )
    if is_fed:
        # One call makes a pass for each value that its loss may have.
        calls = grouped(reversed(feeding), lambda each: [each.event.site]).values()
        latest = (each for alike in calls for each in alike[:ALTERNATIVES])
        terms = (detached_from(facts, step, each, whole=False) for each in latest)
        return _zeroed_too_late(facts, step, feeding) or next(filter(None, terms), None)
    members = weights.families.members(optimizer)
    sets_by_hand = _assigns_gradients(facts, run) or optimizer in _probed(facts, run)
    if sets_by_hand or escapes(run, members, last.event.time, step.time):
        return None
    seen = (node for node in last.reach if not _is_loaded_on_request(facts, last, node))
    if any(_may_hide_weights(facts, node) or _fits_an_argument(node) for node in seen):
        return None
    if detached := detached_from(facts, step, last, whole=True):
        return None if _may_be_skipped_without_gradients(facts, detached) else detached
    if has_global_switch(facts):
        return None
    # An `argmax` is at fault where the loss has no other weights, or these have no other loss.
    has_no_weights = all(getattr(each, "parents", ()) for each in last.weight_owners)
    is_never_fed = not run.is_open and optimizer not in _ever_fed(facts)
    if has_no_weights or is_never_fed:
        picked = detached_from(facts, step, last, (*BY_MISTAKE, Cut.DISCRETE), whole=True)
        if has_no_weights or (picked and picked.cuts[0].op in operations.PICKS):
            return picked
    orphans = [
        h
        for h in last.weight_owners
        if weights.is_network(h)
        and not getattr(h, "parents", ())
        and not _starts_a_sum(h, optimizer)
        and (not weights.optimizers_of(h) or (is_never_fed and not last.owned))
    ]
    is_known = (
        isinstance(optimizer, Optimizer) and optimizer.exact and not any(map(is_unknown, orphans))
    )
    is_own_pass = not run.between(Step, last.event.time, step.time)
    if orphans and is_known and is_own_pass and not any(map(is_unknown, members)):
        return WrongNetwork(last, step, min(orphans, key=by_time))
    return None


def _starts_a_sum(leaf: HeapObject, optimizer: HeapObject) -> bool:
    """`loss = torch.zeros(1, requires_grad=True)` is no weight that someone forgot."""
    return getattr(leaf, "op", "") == "zeros" and leaf.time > optimizer.time


def _may_be_skipped_without_gradients(facts: Facts, fault: DetachedLoss) -> bool:
    """One function trains and evaluates, and a test such as `model.training` guards its pass."""
    event, cut = fault.backward.event, fault.cuts[-1]
    return bool(event.context.no_grad) and not facts.conditions.implies(cut.guard, event.guard)


@derived_for
def _assigns_gradients(facts: Facts, run: Execution) -> bool:
    return any(
        not isinstance(zero.subject, Optimizer) and "zero_grad" not in zero.site.code
        for zero in run.all(Zero)
    )


@derived_for
def _probed(facts: Facts, run: Execution) -> set[HeapObject]:
    """The optimizers of the weights whose `.grad` is read."""
    subjects = {each.subject for each in run.all(GradientRead)}
    return {each for subject in subjects for each in weights_of(facts).optimizers_of(subject)}


@derived
def _ever_fed(facts: Facts) -> set[HeapObject]:
    optimizers_of = weights_of(facts).optimizers_of
    return {each for owner in passes_by_owner(facts) for each in optimizers_of(owner)}


def _may_hide_weights(facts: Facts, node: Node) -> bool:
    """Whether an unknown value may come from the trained weights in ways out of sight."""
    if node.op == Op.WEIGHT and node.weight_owner and is_unknown(node.weight_owner):
        return True  # Which optimizer holds an unknown model is only a guess.
    if node.op != Op.CALL or node.cut or not node.doubtful:
        return False
    return not (node.weight_owner and weights_of(facts).optimizers_of(node.weight_owner))


def _is_loaded_on_request(facts: Facts, this: Pass, node: Node) -> bool:
    """A checkpoint's model, which a setting may put in the place of the one in sight."""
    owner = node.weight_owner
    is_loaded = (
        isinstance(owner, Node)
        and owner.op == Op.CALL
        and owner.site.code.startswith("torch.load(")
    )
    return is_loaded and not facts.conditions.implies(this.event.guard, node.guard)


def _fits_an_argument(loss: Node) -> bool:
    """A prediction that a caller hands in brings the caller's graph with it."""
    if loss.cut or not (loss.parents and hints.suggests_loss(loss.op)):
        return False
    return any(getattr(each, "op", "") == Op.ARGUMENT for each in wholes(loss.parents[0][1].origin))


def _zeroed_too_late(facts: Facts, step: Step, feeding: list[Pass]) -> ZeroedTooLate | None:
    weights, last = weights_of(facts), feeding[-1]
    trained = [
        h
        for each in feeding
        for h in each.weight_owners
        if step.optimizer in weights.optimizers_of(h)
    ]
    zeros = []
    for owner in trained:
        touch = next(
            (t for t in last.timeline.after(owner, last.event.time) if t.time <= step.time), None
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
    return ZeroedTooLate(last, step, zero)


def _zeroed_by_itself(step: Step, last: Pass) -> ZeroedTooLate | None:
    """Whichever weights it holds, none has a gradient in the statement after its `zero_grad()`."""
    zero, statement = last.run.last_before(Zero, step.time), step.site.statement
    if zero is None or zero.subject is not step.optimizer or zero.time < last.event.time:
        return None
    before = zero.site.statement
    is_next = before.block is statement.block and before.index + 1 == statement.index
    is_plain = zero.site.code.endswith(".zero_grad()") and step.site.code.endswith(".step()")
    if not (is_next and is_plain and isinstance(step.optimizer, Optimizer)):
        return None
    # An empty step with no pass of its own may be there to start a scheduler.
    is_own_pass = last.event.site.statement.block is statement.block and not last.run.between(
        Step, last.event.time, zero.time
    )
    return ZeroedTooLate(last, step, zero) if is_own_pass else None


def _survives(facts: Facts, this: Pass, owner: HeapObject, step: Step) -> bool:
    touches = takewhile(
        lambda each: each.time < step.time, this.timeline.after(owner, this.event.time)
    )
    return not any(
        isinstance(each, Zero)
        and not each.partial
        and facts.conditions.implies(step.guard, each.guard)
        for each in touches
    )
