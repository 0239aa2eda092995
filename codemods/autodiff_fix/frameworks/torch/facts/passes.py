"""Each backward pass, with the weights that it owns.

A pass owns the weights whose optimizer steps after it, with no zeroing in between.
"""

from __future__ import annotations

import ast
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from autodiff_fix.execution.conditions import NEVER
from autodiff_fix.execution.context import call_path, loop_between
from autodiff_fix.execution.events import Escape, Overwrite
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import is_unknown, leading_to
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import HeapObject, Model, Node, Op, Unknown
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Layer, Optimizer
from autodiff_fix.frameworks.torch.events import Backward, GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass, trace_passes, zeroed_before
from autodiff_fix.frameworks.torch.facts.gans import adversaries_in
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.weights import Weights
from autodiff_fix.index.grouping import grouped


@derived
def passes_of(facts: Facts) -> list[Pass]:
    weights, found = weights_of(facts), []
    for run in facts.runs:
        if run.all(Backward):
            passes = trace_passes(facts, weights, run)
            _settle_ownership(facts, weights, run, passes)
            found += passes
    return found


@derived
def passes_by_run(facts: Facts) -> dict[Execution, list[Pass]]:
    return grouped(passes_of(facts), lambda each: [each.run])


@derived
def passes_by_owner(facts: Facts) -> dict[HeapObject, list[Pass]]:
    return grouped(passes_of(facts), lambda each: each.weight_owners)


@derived_for
def steps_by_optimizer(facts: Facts, run: Execution) -> dict[HeapObject, list[Step]]:
    return grouped(run.all(Step), lambda step: [step.optimizer])


def passes_between(facts: Facts, run: Execution, start: float, end: float) -> list[Pass]:
    passes, time = passes_by_run(facts)[run], attrgetter("event.time")
    return passes[bisect_right(passes, start, key=time) : bisect_left(passes, end, key=time)]


@derived
def passes_through(facts: Facts) -> dict[Node, list[Pass]]:
    return grouped(passes_of(facts), lambda each: each.reach)


def _settle_ownership(facts: Facts, weights: Weights, run: Execution, passes: list[Pass]) -> None:
    has_updates = bool(run.all(Step) or run.all(Overwrite))
    # A whole program that only reads gradients is there for those that it reads.
    only_reads = not (has_updates or run.is_open or run.skipped) and bool(run.all(GradientRead))
    has_open = any(weights.is_open(step.optimizer) for step in run.all(Step))
    for each in passes:
        intent = [] if has_updates else zeroed_before(run, each)
        for owner in each.weight_owners:
            if each.event.inputs is not None:
                continue
            if intent and not any(
                isinstance(t, GradientRead) for t in each.timeline.touches(owner)
            ):
                _own_by_intent(weights, each, owner, intent)
            elif not _own_by_use(facts, each, owner):
                is_held = bool(weights.optimizers_of(owner))
                may_be_stepped = is_held or has_open or owner in _given_away(facts, run)
                is_spare_leaf = only_reads and getattr(owner, "is_leaf", False)
                if (
                    not (has_updates or is_spare_leaf)
                    or may_be_stepped
                    or (run.is_open and isinstance(owner, Node))
                ):
                    each.owned.add(owner)
                    each.unsure.add(owner)
    _agree_across_iterations(passes)
    probed = {read.subject for read in run.all(GradientRead)}
    for found in adversaries_in(weights, passes):
        judging, fooling = found.judging, found.fooling
        if not _may_train(weights, judging, found.discriminator):
            continue  # It is the generator's too, as where features of real data are matched.
        generators = {
            h for h in judging.owned & fooling.owned if weights.touches(found.generator, h)
        }
        judging.owned -= generators
        judging.unsure -= generators
        judging.leaks_into |= generators
        trained = {h for n in fooling.reach if weights.is_source(n) and (h := weights.owner_of(n))}
        fooling.trains_adversary |= any(
            weights.touches(found.discriminator, h)
            for h in trained & fooling.owned - fooling.unsure
        )
        judging.trains_adversary |= fooling.trains_adversary and bool(generators)
    for each in passes:
        if each.event.inputs is not None:
            each.needed = set(each.reach)
        else:
            goals = {
                n
                for n in each.reach
                if weights.owner_of(n) in each.owned or (n in probed and not n.is_leaf)
            }
            each.needed = leading_to(each.reach, goals.__contains__)


@derived_for
def _given_away(facts: Facts, run: Execution) -> set[HeapObject]:
    """The weights that a statement hands to unseen code once there are gradients to apply."""
    later = run.between(Escape, run.all(Backward)[0].time, math.inf)
    calls = (e for e in later if isinstance(e.site.parent.node, ast.Expr))
    given = (v for e in calls if not hints.suggests_logging(e.callee) for v in e.values)
    owners = (getattr(getattr(v, "origin", v), "weight_owner", v) for v in given)
    members = weights_of(facts).families.members
    return {member for each in owners if isinstance(each, Model) for member in members(each)}


def _may_train(weights: Weights, this: Pass, network: HeapObject) -> bool:
    return any(weights.touches(network, owner) for owner in this.owned)


def _own_by_intent(weights: Weights, this: Pass, owner: HeapObject, zeros: list[Zero]) -> None:
    if any(weights.touches(zero.subject, owner) for zero in zeros):
        this.owned.add(owner)
    elif any(isinstance(touch, Zero) for touch in this.timeline.touches(owner)):
        this.leaks_into.add(owner)
    else:
        this.owned.add(owner)
        this.unsure.add(owner)


def _own_by_use(facts: Facts, this: Pass, owner: HeapObject) -> bool:
    """Follow the pass's gradient for the owner. False if nothing in the run ever uses such."""
    conditions, event = facts.conditions, this.event
    surviving = event.guard
    for touch in this.timeline.after(owner, event.time):
        if not conditions.compatible(touch.guard, surviving) or isinstance(touch, Overwrite):
            continue
        if not isinstance(touch, Zero):
            is_leak = isinstance(touch, Step) and _stepped_earlier_in_iteration(this, touch)
            (this.leaks_into if is_leak else this.owned).add(owner)
            if isinstance(touch, Step) and not getattr(touch.optimizer, "exact", True):
                this.unsure.add(owner)
            break
        if any(_may_be_of_any_weight(this, e) for e in _reads_between(this, touch)):
            this.owned.add(owner)
            this.unsure.add(owner)
            break
        is_whole = _clears_all_of(weights_of(facts), touch, owner)
        if is_whole and (surviving := conditions.without(surviving, touch.guard)) == NEVER:
            break
    return any(isinstance(touch, Step | GradientRead) for touch in this.timeline.touches(owner))


def _reads_between(this: Pass, zero: Zero) -> Sequence[GradientRead]:
    return this.run.between(GradientRead, this.event.time, zero.time)


def _may_be_of_any_weight(this: Pass, read: GradientRead) -> bool:
    """As where each loss's gradients are collected from an optimizer's `param_groups`."""
    subject = read.subject
    is_drawn = isinstance(subject, Unknown) and subject.op in (Op.ELEMENT, Op.PART)
    return is_drawn and subject not in this.reach


def _clears_all_of(weights: Weights, zero: Zero, owner: HeapObject) -> bool:
    subject, families = zero.subject, weights.families
    if zero.partial or (isinstance(subject, Optimizer) and not subject.exact):
        return False
    if not isinstance(owner, Layer) or is_unknown(subject) or families.covers(subject, owner):
        return True
    # It may have only some of a `Sequential`'s layers.
    layers = (e for e in families.members(owner) if isinstance(e, Layer) and not e.parts)
    return all(subject in weights.optimizers_of(each) for each in layers if each.has_weights)


def _stepped_earlier_in_iteration(this: Pass, step: Step) -> bool:
    """Whether the step is the next iteration's, while another optimizer's step follows the pass."""
    loop = loop_between(this.event, step)
    if loop is None:
        return False
    others = this.run.between(Step, this.event.time, step.time)
    return any(
        s.optimizer is not step.optimizer and loop_between(this.event, s) is None for s in others
    )


def _agree_across_iterations(passes: list[Pass]) -> None:
    """The last iteration has no next one, so each pass owns what it owns in any iteration."""
    alike: dict[object, list[Pass]] = defaultdict(list)
    for each in passes:
        alike[call_path(each.event)].append(each)
    for group in alike.values():
        if len(group) > 1 and not any(r.loop.unrolled for r in group[0].event.context.iterations):
            owned = set().union(*(each.owned for each in group))
            leaks = set().union(*(each.leaks_into for each in group))
            for each in group:
                each.owned |= owned & each.weight_owners
                each.leaks_into |= (leaks & each.weight_owners) - each.owned
