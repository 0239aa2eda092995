"""Weights that change between a forward pass and its backward pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from autodiff_fix.analysis.certainty import happen_together, is_excused
from autodiff_fix.analysis.events import Overwrite, Step
from autodiff_fix.analysis.facts import Facts, derived
from autodiff_fix.analysis.graph import is_view, upstream
from autodiff_fix.analysis.torch.passes import Pass, passes_by_holder, passes_of
from autodiff_fix.analysis.torch.weights import weights_of
from autodiff_fix.analysis.torch.windows import may_be_cut_in_between
from autodiff_fix.analysis.values import Node, Op, Thing
from autodiff_fix.frameworks import operations


@dataclass(frozen=True)
class Stale:
    """A node that saved weights, and the change to them that comes before the pass."""

    node: Node
    holder: Thing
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
        for holder in _holders_behind(facts, node, _saves_nothing if is_used else is_view):
            for touch in this.timeline.after(holder, node.time):
                if touch.time > this.event.time:
                    break
                if isinstance(touch, Step | Overwrite) and conditions.compatible(
                    touch.guard, guard
                ):
                    certain = _is_certain(facts, this, node, holder, touch)
                    found.append(Stale(node, holder, touch, certain))
    return found


def _saves_nothing(node: Node) -> bool:
    return not node.cut and not node.saves


def _holders_behind(facts: Facts, node: Node, passable: Callable[[Node], bool]) -> list[Thing]:
    """The weights that the operation reads, directly or through the passable nodes."""
    weights = weights_of(facts)
    inputs = upstream((parent for _, parent in node.parents), passable)
    readers = [node, *(e for e in inputs if e.is_leaf or not (e.saves or e.op == Op.WEIGHTS))]
    holders = (weights.holder_of(each) for each in readers)
    return [holder for holder in dict.fromkeys(holders) if holder and weights.is_network(holder)]


def _is_certain(
    facts: Facts, this: Pass, node: Node, holder: Thing, change: Step | Overwrite
) -> bool:
    weights = weights_of(facts)
    if node not in this.sure or not weights.has_graph(node) or is_excused(change, this.event):
        return False
    if may_be_cut_in_between(facts, change, this):
        return False
    if isinstance(change, Step):
        is_frozen = node.holder is not None and not weights.is_source(node)
        if (
            is_frozen
            or not weights.is_exact(change.optimizer)
            or not _has_gradient(facts, holder, change)
        ):
            return False
    elif change.partial or not weights.families.covers(change.subject, holder):
        return False
    return happen_together(facts.conditions, change.guard, this.sure[node])


def _has_gradient(facts: Facts, holder: Thing, step: Step) -> bool:
    """A step with no gradient changes nothing."""
    return any(each.event.time < step.time for each in passes_by_holder(facts).get(holder, ()))
