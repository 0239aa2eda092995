"""Whether code that the run did not follow may go backward through what a loop stores."""

from __future__ import annotations

import math

from autodiff_fix.execution.context import loop_between
from autodiff_fix.execution.events import Access, Append, Escape, Write
from autodiff_fix.execution.facts import Facts, derived_for
from autodiff_fix.execution.graph import (
    is_uncut,
    upstream,
)
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import NONE, Node, nodes_in
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Step
from autodiff_fix.frameworks.torch.facts.escapes import has_unseen_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.rules.torch.graph_accumulation.growth import is_joined_or_added


def may_serve_unseen_pass(facts: Facts, run: Execution, store: Access) -> bool:
    """One call of a helper may only log its total, while another hands it on with its graph."""
    handed_on = _behind_escapes(facts, run).intersection(nodes_in(store.value))
    is_live, through = weights_of(facts).is_live, passes_through(facts)
    added = upstream(handed_on, lambda node: is_joined_or_added(node, is_live))
    parts = [each for each in added if is_live(each) and not is_joined_or_added(each, is_live)]
    passes = (each for node in parts for each in through.get(node, ()))
    return bool(parts) and not any(each.event.retains is False for each in passes)


def may_be_used_unseen(
    facts: Facts, run: Execution, earlier: Access, store: Access, saved: list[Node]
) -> bool:
    is_handed_on = not _behind_escapes(facts, run).isdisjoint(nodes_in(store.value))
    is_training = bool(run.between(Step, earlier.time, store.time))
    is_offered = run.is_open and (not is_training or _outlives_run(facts, run, store))
    is_for_caller = is_offered and not _is_outdated(facts, run, earlier, saved)
    return is_for_caller or has_unseen_pass(facts, run) or is_handed_on


def _outlives_run(facts: Facts, run: Execution, store: Access) -> bool:
    """False for a function's own variable, of which nothing is returned or kept with its graph."""
    if not (isinstance(store, Write) and _is_local(store)):
        return True
    scope = store.site.scope
    is_captured = any(each.scope != scope for each in scope.names(store.name))
    writes = run.at(Write, store.owner, store.name)
    alike = (node for each in writes for node in nodes_in(each.value))
    return is_captured or not _behind_what_is_kept(facts, run).isdisjoint(alike)


def _is_local(store: Access) -> bool:
    return store.owner is store.context.frame.scope and store.context.frame.function is not None


@derived_for
def _behind_what_is_kept(facts: Facts, run: Execution) -> set[Node]:
    stores = (each for each in (*run.all(Write), *run.all(Append)) if not _is_local(each))
    values = [run.result or NONE, *(each.value for each in stores)]
    return set(upstream((node for each in values for node in nodes_in(each)), is_uncut))


def _is_outdated(facts: Facts, run: Execution, store: Access, saved: list[Node]) -> bool:
    """Later iterations of a loop in sight step its weights, so no caller can go back through it."""
    weights = weights_of(facts)
    owners = {owner for node in saved if (owner := weights.owner_of(node))}
    optimizers = {each for owner in owners for each in weights.optimizers_of(owner)}
    later = (e for e in run.between(Step, store.time, math.inf) if e.optimizer in optimizers)
    return any((loop := loop_between(store, e)) and not loop.is_presumed for e in later)


@derived_for
def _behind_escapes(facts: Facts, run: Execution) -> set[Node]:
    escapes = (each for each in run.all(Escape) if not hints.suggests_logging(each.callee))
    return set(
        upstream((n for each in escapes for v in each.values for n in nodes_in(v)), is_uncut)
    )
