"""Losses that no pass uses, though they come from weights that are meant to be trained."""

from __future__ import annotations

from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import HeapObject, Node
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner, passes_through


def left_untrained_by(facts: Facts, value: Node) -> HeapObject | None:
    """If the value is a loss: weights behind it that an optimizer holds and no pass reaches."""
    if not hints.suggests_loss(value.origin.name or value.origin.op):
        return None
    if value.origin in passes_through(facts):
        return None
    weights, trained = weights_of(facts), passes_by_owner(facts)
    owners = filter(None, map(weights.owner_of, upstream([value], is_uncut)))
    return next((it for it in owners if weights.optimizers_of(it) and it not in trained), None)
