"""Each backward pass: the nodes that it goes through, and the weights that it owns.

A pass owns the weights whose optimizer steps after it, with no zeroing in between.
"""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from autodiff_fix.analysis.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.analysis.context import call_path, loop_between
from autodiff_fix.analysis.events import Backward, GradientRead, Overwrite, Step, Zero
from autodiff_fix.analysis.facts import Facts, derived, derived_for
from autodiff_fix.analysis.graph import is_uncut, is_unknown, leading_to, upstream, wholes
from autodiff_fix.analysis.runs import Run, grouped
from autodiff_fix.analysis.torch.adversaries import adversaries_in
from autodiff_fix.analysis.torch.weights import Weights, unknown_optimizers, weights_of
from autodiff_fix.analysis.values import Layer, Model, Node, Op, Optimizer, Thing, by_time

Touch = Step | Zero | GradientRead | Overwrite


@dataclass(eq=False)
class Pass:
    event: Backward
    run: Run
    timeline: Timeline
    # Every node that it may go through, newest first, and when it does.
    reach: dict[Node, Guard]
    # The same, leaving out the paths that unseen code may have cut.
    sure: dict[Node, Guard]
    holders: set[Thing]
    owned: set[Thing] = field(default_factory=set)
    # Stepped with this pass's gradients, though the pass is not meant to train them.
    leaks_into: set[Thing] = field(default_factory=set)
    # Owned only for all that the analysis knows.
    unsure: set[Thing] = field(default_factory=set)
    # It belongs to a GAN whose generator's loss also reaches the discriminator's step.
    trains_adversary: bool = False
    # The nodes on the way to what it owns.
    needed: set[Node] = field(default_factory=set)

    @property
    def roots(self) -> list[Node]:
        return [root for _, root in self.event.roots]


class Timeline:
    """What is done to each holder's weights and gradients in one run."""

    def __init__(self, weights: Weights, run: Run) -> None:
        self._weights, self._run = weights, run
        self._touches: dict[Thing, list[Touch]] = {}

    @cached_property
    def _by_member(self) -> dict[Thing, list[Touch]]:
        index: dict[Thing, list[Touch]] = defaultdict(list)
        run = self._run
        events: list[Touch] = [
            *run.all(Step),
            *run.all(Zero),
            *run.all(GradientRead),
            *run.all(Overwrite),
        ]
        for event in events:
            subject = event.optimizer if isinstance(event, Step) else event.subject
            for member in self._weights.families.members(subject):
                index[member].append(event)
        return index

    def touches(self, holder: Thing) -> list[Touch]:
        if holder not in self._touches:
            keys = [*wholes(holder), *self._weights.optimizers_of(holder)]
            if isinstance(holder, Model):
                keys += self._weights.families.members(holder)
            found = {event for key in keys for event in self._by_member.get(key, ())}
            self._touches[holder] = sorted(found, key=by_time)
        return self._touches[holder]

    def after(self, holder: Thing, time: int) -> Iterator[Touch]:
        touches = self.touches(holder)
        start = bisect_right(touches, time, key=by_time)
        return (touches[index] for index in range(start, len(touches)))


@derived
def passes_of(facts: Facts) -> list[Pass]:
    weights, found = weights_of(facts), []
    for run in facts.runs:
        if run.all(Backward):
            timeline = Timeline(weights, run)
            passes = [_trace(facts, weights, run, timeline, event) for event in run.all(Backward)]
            _link_by_role(weights, run, passes)
            _settle_ownership(facts, weights, run, passes)
            found += passes
    return found


@derived
def passes_by_run(facts: Facts) -> dict[Run, list[Pass]]:
    return grouped(passes_of(facts), lambda each: [each.run])


@derived
def passes_by_holder(facts: Facts) -> dict[Thing, list[Pass]]:
    return grouped(passes_of(facts), lambda each: each.holders)


@derived_for
def steps_by_optimizer(facts: Facts, run: Run) -> dict[Thing, list[Step]]:
    return grouped(run.all(Step), lambda step: [step.optimizer])


def passes_between(facts: Facts, run: Run, start: float, end: float) -> list[Pass]:
    passes, time = passes_by_run(facts)[run], attrgetter("event.time")
    return passes[bisect_right(passes, start, key=time) : bisect_left(passes, end, key=time)]


@derived
def passes_through(facts: Facts) -> dict[Node, list[Pass]]:
    return grouped(passes_of(facts), lambda each: each.reach)


def _trace(facts: Facts, weights: Weights, run: Run, timeline: Timeline, event: Backward) -> Pass:
    conditions = facts.conditions
    nodes = upstream(
        (root for _, root in event.roots),
        lambda node: node.cut is None and not (node.op == Op.ELEMENT and _is_batch(weights, node)),
    )
    if event.inputs is not None:
        wanted = leading_to(nodes, lambda node: _is_input(weights, event, node))
        if all(_is_understood(each, wanted) for each in event.inputs):
            # The pass ends at an input, without running the operation that made it.
            ends = {
                each.origin
                for each in event.inputs
                if each.origin.holder is None or each.origin.is_leaf
            }
            ends = {n for n in ends if n.saves and not any(p in wanted for _, p in n.parents)}
            nodes = [node for node in nodes if node in wanted and node not in ends]
        else:
            everything = dict.fromkeys(nodes, event.guard)
            return Pass(event, run, timeline, everything, {}, set(), needed=set(nodes))
    reach: dict[Node, Guard] = dict.fromkeys(nodes, NEVER)
    # Before the first network on the way, an unknown function is taken for part of the loss.
    in_loss, in_network = dict(reach), dict(reach)
    for guard, root in event.roots:
        if root in reach:
            reach[root] = in_loss[root] = conditions.either(
                reach[root], conditions.both(guard, event.guard)
            )
    both, either = conditions.both, conditions.either
    unsure = event.guard, NEVER, NEVER
    for node in filter(is_uncut, nodes):
        flow, loss, network = reach[node], in_loss[node], in_network[node]
        is_plain = flow == event.guard and loss in (flow, NEVER) and network in (flow, NEVER)
        if not is_plain and any(conditions.is_intricate(e, 4) for e in (flow, loss, network)):
            flow, loss, network = reach[node], in_loss[node], in_network[node] = unsure
        if weights.is_source(node) and not node.is_leaf:
            loss, network = NEVER, conditions.either(loss, network)
        elif node.doubtful:
            network = NEVER
        for guard, parent in node.parents:
            detached_at = (parent.alias_of or parent).detached_at
            if parent not in reach or (detached_at is not None and detached_at < node.time):
                continue
            if guard == ALWAYS and reach[parent] == NEVER:
                reach[parent], in_loss[parent], in_network[parent] = flow, loss, network
            else:
                for table, part in ((reach, flow), (in_loss, loss), (in_network, network)):
                    if part != NEVER:
                        table[parent] = either(table[parent], both(part, guard))
    reach = {node: guard for node, guard in reach.items() if guard != NEVER}
    sure = {n: g for n in reach if (g := conditions.either(in_loss[n], in_network[n])) != NEVER}
    holders = {holder for node in reach if (holder := weights.holder_of(node))}
    return Pass(event, run, timeline, reach, sure, holders)


def _is_batch(weights: Weights, element: Node) -> bool:
    """What a loop draws from an unknown source, such as a loader, brings no graph with it."""
    is_drawn = not isinstance(element.site.node, ast.Name | ast.Subscript)
    return is_drawn and is_unknown(element) and not weights.is_live(element)


def _is_input(weights: Weights, event: Backward, node: Node) -> bool:
    holder = weights.holder_of(node)
    for each in event.inputs or ():
        origin = each.origin
        if node is origin:
            return True
        is_weights = origin.op in (Op.WEIGHTS, Op.WEIGHT) and origin.holder
        if (
            is_weights
            and holder
            and origin.holder
            and weights.families.overlap(origin.holder, holder)
        ):
            return True
    return False


def _is_understood(given: Node, wanted: set[Node]) -> bool:
    return given.origin in wanted or given.origin.op in (Op.WEIGHTS, Op.WEIGHT, Op.VARIABLE)


def _link_by_role(weights: Weights, run: Run, passes: list[Pass]) -> None:
    """Pair the optimizers that names did not, by what is zeroed before and stepped after a pass."""
    unlinked = unknown_optimizers(weights, run)
    if not unlinked:
        return
    roles = {each: _nearest_optimizer(run, each, unlinked) for each in passes}
    for each, optimizer in roles.items():
        zeroed = [
            z.subject
            for z in _zeroed_before(run, each)
            if any(weights.families.covers(z.subject, h) for h in each.holders)
        ]
        if optimizer and weights.is_open(optimizer) and len(zeroed) == 1:
            weights.link(optimizer, zeroed[0])
    for found in adversaries_in(weights, passes):
        for each, network in (
            (found.judging, found.discriminator),
            (found.fooling, found.generator),
        ):
            optimizer = roles[each]
            is_own = optimizer and roles[found.judging] is not roles[found.fooling]
            if is_own and optimizer and weights.is_open(optimizer) and network not in unlinked:
                weights.link(optimizer, network)


def _nearest_optimizer(run: Run, this: Pass, candidates: list[Thing]) -> Thing | None:
    zeroed = [z.subject for z in _zeroed_before(run, this) if z.subject in candidates]
    if len(zeroed) == 1:
        return zeroed[0]
    steps = run.all(Step)
    index = bisect_right(steps, this.event.time, key=by_time)
    step = steps[index] if index < len(steps) else None
    return step.optimizer if step and step.optimizer in candidates else None


def _zeroed_before(run: Run, this: Pass) -> list[Zero]:
    """The last group of zeroings before the pass."""
    last = run.last_before(Zero, this.event.time)
    earlier = run.last_before(Backward, last.time) if last else None
    return list(run.between(Zero, earlier.time if earlier else 0, this.event.time))


def _settle_ownership(facts: Facts, weights: Weights, run: Run, passes: list[Pass]) -> None:
    has_updates = bool(run.all(Step) or run.all(Overwrite))
    has_open = any(weights.is_open(step.optimizer) for step in run.all(Step))
    for each in passes:
        intent = [] if has_updates else _zeroed_before(run, each)
        for holder in each.holders:
            if each.event.inputs is not None:
                continue
            if intent and not any(
                isinstance(t, GradientRead) for t in each.timeline.touches(holder)
            ):
                _own_by_intent(weights, each, holder, intent)
            elif not _own_by_use(facts, each, holder):
                is_held = bool(weights.optimizers_of(holder))
                may_be_stepped = is_held or has_open
                if not has_updates or may_be_stepped or (run.is_open and isinstance(holder, Node)):
                    each.owned.add(holder)
                    each.unsure.add(holder)
    _agree_across_rounds(passes)
    probed = {read.subject for read in run.all(GradientRead)}
    for found in adversaries_in(weights, passes):
        judging, fooling = found.judging, found.fooling
        generators = {
            h for h in judging.owned & fooling.owned if weights.touches(found.generator, h)
        }
        judging.owned -= generators
        judging.unsure -= generators
        judging.leaks_into |= generators
        trained = {h for n in fooling.reach if weights.is_source(n) and (h := weights.holder_of(n))}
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
                if weights.holder_of(n) in each.owned or (n in probed and not n.is_leaf)
            }
            each.needed = leading_to(each.reach, goals.__contains__)


def _own_by_intent(weights: Weights, this: Pass, holder: Thing, zeros: list[Zero]) -> None:
    if any(weights.touches(zero.subject, holder) for zero in zeros):
        this.owned.add(holder)
    elif any(isinstance(touch, Zero) for touch in this.timeline.touches(holder)):
        this.leaks_into.add(holder)
    else:
        this.owned.add(holder)
        this.unsure.add(holder)


def _own_by_use(facts: Facts, this: Pass, holder: Thing) -> bool:
    """Follow the pass's gradient for the holder. False if nothing in the run ever uses such."""
    conditions, event = facts.conditions, this.event
    surviving = event.guard
    for touch in this.timeline.after(holder, event.time):
        if not conditions.compatible(touch.guard, surviving) or isinstance(touch, Overwrite):
            continue
        if not isinstance(touch, Zero):
            is_leak = isinstance(touch, Step) and _stepped_earlier_in_round(this, touch)
            (this.leaks_into if is_leak else this.owned).add(holder)
            if isinstance(touch, Step) and not getattr(touch.optimizer, "exact", True):
                this.unsure.add(holder)
            break
        is_whole = _clears_all_of(weights_of(facts), touch, holder)
        if is_whole and (surviving := conditions.without(surviving, touch.guard)) == NEVER:
            break
    return any(isinstance(touch, Step | GradientRead) for touch in this.timeline.touches(holder))


def _clears_all_of(weights: Weights, zero: Zero, holder: Thing) -> bool:
    subject, families = zero.subject, weights.families
    if zero.partial or (isinstance(subject, Optimizer) and not subject.exact):
        return False
    if not isinstance(holder, Layer) or is_unknown(subject) or families.covers(subject, holder):
        return True
    # It may have only some of a `Sequential`'s layers.
    layers = (e for e in families.members(holder) if isinstance(e, Layer) and not e.parts)
    return all(subject in weights.optimizers_of(each) for each in layers if each.has_weights)


def _stepped_earlier_in_round(this: Pass, step: Step) -> bool:
    """Whether the step is the next round's, while another optimizer's step follows the pass."""
    loop = loop_between(this.event, step)
    if loop is None:
        return False
    others = this.run.between(Step, this.event.time, step.time)
    return any(
        s.optimizer is not step.optimizer and loop_between(this.event, s) is None for s in others
    )


def _agree_across_rounds(passes: list[Pass]) -> None:
    """The last round has no next one, so each pass owns what it owns in any round."""
    alike: dict[object, list[Pass]] = defaultdict(list)
    for each in passes:
        alike[call_path(each.event)].append(each)
    for group in alike.values():
        if len(group) > 1 and not any(r.loop.unrolled for r in group[0].event.context.rounds):
            owned = set().union(*(each.owned for each in group))
            leaks = set().union(*(each.leaks_into for each in group))
            for each in group:
                each.owned |= owned & each.holders
                each.leaks_into |= (leaks & each.holders) - each.owned
