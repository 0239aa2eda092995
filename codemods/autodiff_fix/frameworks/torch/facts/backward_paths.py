"""The nodes that a backward pass goes through, and what is done to their weights around it."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from autodiff_fix.execution import operations
from autodiff_fix.execution.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.execution.events import Overwrite
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, is_unknown, leading_to, upstream, wholes
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import HeapObject, Model, Node, Op, by_time
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Backward, GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.weights import Weights, is_loader
from autodiff_fix.sources.ast_queries import last_name

Touch = Step | Zero | GradientRead | Overwrite


@dataclass(eq=False)
class Pass:
    event: Backward
    run: Execution
    timeline: Timeline
    # Every node that it may go through, newest first, and when it does.
    reach: dict[Node, Guard]
    # The same, leaving out the paths that unseen code may have cut.
    sure: dict[Node, Guard]
    weight_owners: set[HeapObject]
    owned: set[HeapObject] = field(default_factory=set)
    # Stepped with this pass's gradients, though the pass is not meant to train them.
    leaks_into: set[HeapObject] = field(default_factory=set)
    # Owned only for all that the analysis knows.
    unsure: set[HeapObject] = field(default_factory=set)
    # It belongs to a GAN whose generator's loss also reaches the discriminator's step.
    trains_adversary: bool = False
    # The nodes on the way to what it owns.
    needed: set[Node] = field(default_factory=set)

    @property
    def roots(self) -> list[Node]:
        return [root for _, root in self.event.roots]

    @property
    def is_for_training(self) -> bool:
        """It adds to `.grad`, and is not there to provoke an error."""
        return not (self.event.returns_gradients or self.event.context.expected_error)


class Timeline:
    """What is done to each owner's weights and gradients in one run."""

    def __init__(self, weights: Weights, run: Execution) -> None:
        self._weights, self._run = weights, run
        self._touches: dict[HeapObject, list[Touch]] = {}

    @cached_property
    def _by_member(self) -> dict[HeapObject, list[Touch]]:
        index: dict[HeapObject, list[Touch]] = defaultdict(list)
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

    def touches(self, owner: HeapObject) -> list[Touch]:
        if owner not in self._touches:
            keys = [*wholes(owner), *self._weights.optimizers_of(owner)]
            if isinstance(owner, Model):
                keys += self._weights.families.with_weights(owner)
            found = {event for key in keys for event in self._by_member.get(key, ())}
            self._touches[owner] = sorted(found, key=by_time)
        return self._touches[owner]

    def after(self, owner: HeapObject, time: int) -> Iterator[Touch]:
        touches = self.touches(owner)
        start = bisect_right(touches, time, key=by_time)
        return (touches[index] for index in range(start, len(touches)))


def trace_passes(facts: Facts, weights: Weights, run: Execution) -> list[Pass]:
    """New records of the run's passes, which do not yet say what each owns."""
    timeline = Timeline(weights, run)
    return [_trace(facts, weights, run, timeline, event) for event in run.all(Backward)]


def _trace(
    facts: Facts, weights: Weights, run: Execution, timeline: Timeline, event: Backward
) -> Pass:
    conditions = facts.conditions
    nodes = upstream(
        (root for _, root in event.roots),
        lambda node: node.cut is None and not (node.op == Op.ELEMENT and _is_batch(weights, node)),
    )
    if event.inputs is not None:
        wanted = leading_to(nodes, lambda node: _is_input(weights, event, node))
        if all(_is_understood(each, wanted) for each in event.inputs):
            # The pass ends at an input, without running the operation that made it.
            ends = {e.origin for e in event.inputs if e.origin.op not in (Op.WEIGHTS, Op.WEIGHT)}
            ends = {n for n in ends if n.saves and not n.is_leaf}
            ends = {n for n in ends if not any(p in wanted for _, p in n.parents)}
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
        if node in event.sole_input and node.parents and (node.saves or len(event.sole_input) > 1):
            for table in (reach, in_loss, in_network):
                table[node] = conditions.without(table[node], event.sole_input[node])
        flow, loss, network = reach[node], in_loss[node], in_network[node]
        is_plain = flow == event.guard and loss in (flow, NEVER) and network in (flow, NEVER)
        if not is_plain and any(conditions.is_intricate(e, 4) for e in (flow, loss, network)):
            flow, loss, network = reach[node], in_loss[node], in_network[node] = unsure
        if node.may_cut or _is_drawn_from_unseen_code(weights, node) or _is_one_loss(run, node):
            loss = network = NEVER
        elif weights.is_source(node) and not node.is_leaf:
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
                    # A node with many users would pile up a condition that is dropped anyway.
                    if part != NEVER and not conditions.is_intricate(table[parent], 8):
                        table[parent] = either(table[parent], both(part, guard))
    reach = {node: guard for node, guard in reach.items() if guard != NEVER}
    sure = {n: g for n in reach if (g := conditions.either(in_loss[n], in_network[n])) != NEVER}
    # A variable that no branch has set anew seems to hold what no branch has computed.
    sure = {n: g for n, g in sure.items() if not n.saves or conditions.compatible(g, n.guard)}
    weight_owners = {owner for node in reach if (owner := weights.owner_of(node))}
    return Pass(event, run, timeline, reach, sure, weight_owners)


def _is_drawn(element: Node) -> bool:
    return is_unknown(element) and not isinstance(element.site.node, ast.Name | ast.Subscript)


def _is_batch(weights: Weights, element: Node) -> bool:
    """What a loop draws from an unknown source, such as a loader, brings no graph with it."""
    is_of_tensor = element.whole is not None and element.whole.op in operations.RETURNS_SEVERAL
    return _is_drawn(element) and not (is_of_tensor or weights.is_live(element))


def _is_drawn_from_unseen_code(weights: Weights, node: Node) -> bool:
    """Code that makes batches of what it is given is no part of a loss, and may copy the values."""
    source = node.whole if node.op == Op.ELEMENT and _is_drawn(node) else None
    if source is None or is_loader(source):
        return False
    return source.doubtful and not weights.is_source(source)


def _is_one_loss(run: Execution, node: Node) -> bool:
    """Of several that an unseen function returns. It may use an argument for the others alone."""
    call = node.whole if node.op == Op.ELEMENT else None
    if call is None or call.op != Op.CALL or not hints.suggests_loss(last_name(call.site.node)):
        return False
    parts = {each.site.text for each in run.users_of(call) if each.whole is call}
    return sum(map(hints.suggests_loss, parts)) > 1


def _is_input(weights: Weights, event: Backward, node: Node) -> bool:
    owner = weights.owner_of(node)
    for each in event.inputs or ():
        origin = each.origin
        if node is origin:
            return True
        is_weights = origin.op in (Op.WEIGHTS, Op.WEIGHT) and origin.weight_owner
        if (
            is_weights
            and owner
            and origin.weight_owner
            and weights.families.overlap(origin.weight_owner, owner)
        ):
            return True
    return False


def _is_understood(given: Node, wanted: set[Node]) -> bool:
    return given.origin in wanted or given.origin.op in (Op.WEIGHTS, Op.WEIGHT, Op.VARIABLE)


def zeroed_before(run: Execution, this: Pass) -> list[Zero]:
    """The last group of zeroings before the pass."""
    last = run.last_before(Zero, this.event.time)
    earlier = run.last_before(Backward, last.time) if last else None
    return list(run.between(Zero, earlier.time if earlier else 0, this.event.time))
