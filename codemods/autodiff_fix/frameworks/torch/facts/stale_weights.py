"""Weights that change between a forward pass and its backward pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from autodiff_fix.execution import operations
from autodiff_fix.execution.certainty import expects_error, happen_together
from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.events import Overwrite
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_view, upstream
from autodiff_fix.execution.values import HeapObject, Node, Op
from autodiff_fix.frameworks.torch.events import Step
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.frames import is_forward_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner, passes_of
from autodiff_fix.frameworks.torch.facts.periodic_passes import may_be_cut_in_between
from autodiff_fix.frameworks.torch.facts.saved_tensors import is_followed_elsewhere, surely_saves


class Stale(NamedTuple):
    """A node that saved weights, and the change to them that comes before the pass."""

    node: Node
    owner: HeapObject
    change: Step | Overwrite
    certain: bool


@derived
def stale_in(facts: Facts) -> dict[Pass, list[Stale]]:
    return {each: _stale_nodes(facts, each) for each in passes_of(facts)}


def _stale_nodes(facts: Facts, this: Pass) -> list[Stale]:
    weights, conditions, found = weights_of(facts), facts.conditions, []
    before = [this.run.last_before(kind, this.event.time) for kind in (Step, Overwrite)]
    latest = max((each.time for each in before if each), default=0)
    for node, guard in this.reach.items():
        if node.time > latest or node.cut or not node.saves or not weights.is_live(node):
            continue
        # Where PyTorch has nothing to notice, the change matters only to a gradient that is used.
        is_used = node in this.needed
        if not is_used and node.op in operations.SAVES_RESULT:
            continue
        for owner in _owners_behind(facts, node, _saves_nothing if is_used else is_view):
            for touch in this.timeline.after(owner, node.time):
                if touch.time > this.event.time:
                    break
                if isinstance(touch, Step | Overwrite) and conditions.compatible(
                    touch.guard, guard
                ):
                    certain = _is_certain(facts, this, node, owner, touch)
                    found.append(Stale(node, owner, touch, certain))
    return found


def _saves_nothing(node: Node) -> bool:
    return not node.cut and (not node.saves or node.op == Op.ELEMENT)  # That saves only an index.


def _owners_behind(facts: Facts, node: Node, passable: Callable[[Node], bool]) -> list[HeapObject]:
    """The weights that the operation reads, directly or through the passable nodes."""
    weights = weights_of(facts)
    # A clone is a snapshot, which is made so that the weights may change.
    inputs = upstream((p for _, p in node.parents), lambda e: passable(e) and e.op != "clone")
    readers = [node, *(e for e in inputs if e.is_leaf or not (e.saves or e.op == Op.WEIGHTS))]
    weight_owners = (weights.owner_of(each) for each in readers)
    return [owner for owner in dict.fromkeys(weight_owners) if owner and weights.is_network(owner)]


def _is_certain(
    facts: Facts, this: Pass, node: Node, owner: HeapObject, change: Step | Overwrite
) -> bool:
    weights = weights_of(facts)
    if node not in this.sure or not weights.has_graph(node) or expects_error(change, this.event):
        return False
    if not surely_saves(facts, node) or may_be_cut_in_between(facts, change, this):
        return False
    if is_followed_elsewhere(facts, node):
        return False
    if isinstance(change, Step):
        is_frozen = node.weight_owner is not None and not weights.is_source(node)
        if (
            is_frozen
            or not weights.holds_all_of(change.optimizer, owner)
            or not _has_gradient(facts, owner, change)
            or _is_one_of_a_row(facts, change.optimizer, owner)
        ):
            return False
    elif (
        change.partial
        or not weights.families.covers(change.subject, owner)
        or (not change.noticed and (_is_in_forward(change) or _may_be_undone(this, node, owner)))
    ):
        return False
    # Of several models that a setting chooses among, each is chosen by someone.
    conditions = facts.conditions
    # One statement steps whichever optimizer a setting has chosen.
    alike = (e for e in this.timeline.touches(owner) if e.site == change.site)
    changed = reduce(conditions.either, (e.guard for e in alike if e.context is change.context))
    when = (conditions.given(each, owner.guard) for each in (changed, this.sure[node]))
    return conditions.compatible(change.guard, owner.guard) and happen_together(conditions, *when)


def _is_one_of_a_row(facts: Facts, optimizer: HeapObject, owner: HeapObject) -> bool:
    """Where each of an unknown number of networks gets an optimizer, the run may pair any two."""
    holders = weights_of(facts).optimizers_of(owner)
    path = call_path(optimizer)
    alike = [each for each in holders if each is not optimizer and call_path(each) == path]
    return bool(alike) and facts.conditions.whichever_item(optimizer.guard) != optimizer.guard


def _is_in_forward(change: Overwrite) -> bool:
    """A model that swaps its own `.data`, to shard or to quantise it, has planned for that."""
    return any(map(is_forward_pass, change.context.frame.stack()))


def _may_be_undone(this: Pass, node: Node, owner: HeapObject) -> bool:
    """Other weights are swapped in through `.data`, as an average's are, and then the old ones."""
    since = (each for each in this.timeline.after(owner, node.time) if each.time < this.event.time)
    swaps = (each for each in since if isinstance(each, Overwrite) and not each.noticed)
    return len({call_path(each) for each in swaps if not _is_in_forward(each)}) > 1


def _has_gradient(facts: Facts, owner: HeapObject, step: Step) -> bool:
    """A step with no gradient changes nothing."""
    return any(each.event.time < step.time for each in passes_by_owner(facts).get(owner, ()))
