"""An actor's loss that has the critic's value of the new action, without that value's gradient."""

from __future__ import annotations

import re
from collections.abc import Iterator

from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import leading_to, terms, upstream
from autodiff_fix.execution.values import Cut, Node
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.escapes import has_unfollowed_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.shared.passes import loss_name
from autodiff_fix.sources.ast_queries import last_name

_CRITIC = re.compile(r"(?i)critic|(?<![a-z])qf?(?![a-z])|(?<![a-z])qnet")
_ACTOR = re.compile(r"(?i)actor|policy|(?<![a-z])pi(?![a-z])")
_SWITCHED_OFF = (Cut.DETACH, Cut.NO_GRAD)


def constant_values_in(facts: Facts) -> Iterator[Fault]:
    """As a factor the value may be constant, as in REINFORCE. As a term it then does nothing."""
    passes = (e for e in passes_of(facts) if e.roots and e.is_for_training and _is_for_an_actor(e))
    for this, *_ in grouped(passes, lambda e: [(call_path(e.event), e.roots[0].site)]).values():
        if not has_unfollowed_pass(facts, this.run) and (cut := _cut_before_critic(facts, this)):
            yield Fault(
                at=cut.site.span,
                message=f"the critic's value in `{loss_name(this)}` does not train the actor",
                why="it is a term with no gradient, so nothing moves the action towards reward.",
                label="the graph ends here",
                notes=(Note(this.event.site.span, "so this pass gets no gradient from it"),),
                advice="keep the graph from the action to the loss, and step only the actor on it",
                reference=Reference.CONNECTED,
            )


def _cut_before_critic(facts: Facts, this: Pass) -> Node | None:
    weights, rounds = weights_of(facts), this.event.context.iterations

    def is_new(node: Node) -> bool:
        return node.context.iterations[: len(rounds)] == rounds

    def is_trained(node: Node) -> bool:
        return is_new(node) and weights.is_source(node) and weights.owner_of(node) in this.owned

    def is_passable(node: Node) -> bool:
        return is_new(node) and node.cut in (None, *_SWITCHED_OFF)

    def valued(nodes: list[Node]) -> list[Node]:
        """What lies between them and the trained weights, if a critic is a part of that."""
        between = [each for each in upstream(nodes, leads.__contains__) if each in leads]
        return between if any(_is_critic(each, this) for each in between) else []

    behind = upstream(this.roots, is_passable)
    leads, live = leading_to(behind, is_trained, is_passable), leading_to(behind, is_trained)
    parts = [each for each in terms(this.roots, leads.__contains__) if each in leads]
    # Another term may estimate the gradient, by the score of the action.
    if live.isdisjoint(parts) or valued([each for each in parts if each in live]):
        return None
    cuts = [each for each in valued(parts) if each.cut and each in this.reach]
    is_sure = all(facts.conditions.implies(this.event.guard, each.guard) for each in cuts)
    return cuts[0] if cuts and is_sure else None


def _is_for_an_actor(this: Pass) -> bool:
    places = this.event.site, this.roots[0].site.statement
    names = (*(each.code for each in places), getattr(places[0].scope.node, "name", ""))
    return any(map(_ACTOR.search, names))


def _is_critic(node: Node, this: Pass) -> bool:
    """By what the network, or a method that applies it, is called."""
    if node.weight_owner is None or not node.parents:
        return False
    frames = set(node.context.frame.stack()) - set(this.event.context.frame.stack())
    calls = (node.site, *(each.call for each in frames if each.call))
    names = (last_name(each.node) for each in calls)
    return any(_CRITIC.search(each) and not _ACTOR.search(each) for each in names)
