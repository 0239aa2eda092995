"""Why keeping a graph for a second pass may give other gradients than the author meant."""

from __future__ import annotations

from collections.abc import Set

from autodiff_fix.execution import operations
from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, leading_to, upstream
from autodiff_fix.execution.values import HeapObject, Node, Op
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import GradientRead, Step
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import steps_by_optimizer
from autodiff_fix.frameworks.torch.names import COMPARES_EMBEDDINGS
from autodiff_fix.sources.ast_queries import argument


def doubt_about_retaining(facts: Facts, first: Pass, second: Pass, shared: set[Node]) -> str:
    weights = weights_of(facts)
    if _is_gradient_in_loss(facts, first, second):
        return "the gradient is a constant in the next loss, unless it has `create_graph=True`"
    if first.event.returns_gradients or second.event.returns_gradients:
        return ""
    if shared.isdisjoint(first.needed | second.needed):
        return "nothing that is trained lies behind what they share, so that needs no graph at all"
    behind = {weights.owner_of(node) for node in upstream(shared, is_uncut)}
    if any(each.leaks_into & behind or each.trains_adversary for each in (first, second)):
        return "each loss would then also train the other's network"
    if any(root.origin in second.reach for root in first.roots) and not _is_probed(first, second):
        return "the first loss would then be counted twice"
    reads = first.run.between(GradientRead, first.event.time, second.event.time)
    is_stepped = any(map(weights.optimizers_of, first.owned - first.unsure))
    if is_stepped and any(not weights.optimizers_of(each.subject) for each in reads):
        return "the first pass may be there for an input's gradient, yet the step would apply it"
    if any(_is_target_of(node, shared) for node in second.reach.keys() - first.reach.keys()):
        return "the target of a loss is usually meant to be constant"
    if any(weights_a_log_probability(each, shared) for each in (first, second)):
        return "a value that weights a log-probability is usually meant to be constant"
    if _reaches_all_of_the_other(facts, first, second, behind):
        return "one loss would then also train the network that the other loss is for"
    if _may_step_in_between(facts, first, second, behind):
        return "the step in between may change the weights that they share"
    return ""


def _reaches_all_of_the_other(
    facts: Facts, first: Pass, second: Pass, behind: Set[HeapObject | None]
) -> bool:
    """As an actor's loss reaches the critic. Tasks that share a trunk each have a head, too."""
    optimizers_of = weights_of(facts).optimizers_of
    is_repeat = call_path(first.event) == call_path(second.event)
    for own, other in ((first, second), (second, first)):
        optimizers = {each for owner in own.owned for each in optimizers_of(owner)}
        others = {each for owner in other.owned for each in optimizers_of(owner)}
        # A custom function on the way, such as a gradient reversal, shows that this is meant.
        is_meant = any(e.op == "apply" for e in other.reach.keys() - own.reach.keys())
        if optimizers and optimizers < others and (own.owned <= behind or not is_meant):
            return True
        stepped = others.intersection(steps_by_optimizer(facts, first.run))
        if optimizers == others and len(stepped) > 1 and not (is_repeat or is_meant):
            return True
    return False


def _may_step_in_between(
    facts: Facts, first: Pass, second: Pass, owners: Set[HeapObject | None]
) -> bool:
    """An optimizer whose weights are not all known may hold any that no other in the run steps."""
    weights = weights_of(facts)
    steps = first.run.between(Step, first.event.time, second.event.time)
    is_vague = any(weights.is_open(e.optimizer) or e.optimizer in weights.guessed for e in steps)
    networks = [each for each in owners if each and weights.is_network(each)]
    stepped = steps_by_optimizer(facts, first.run).keys()
    is_placed = all(not stepped.isdisjoint(weights.optimizers_of(each)) for each in networks)
    return is_vague and not (networks and is_placed)


def _is_gradient_in_loss(facts: Facts, first: Pass, second: Pass) -> bool:
    """As in a gradient penalty, and unlike a gradient that perturbs a network's input."""
    is_source = weights_of(facts).is_source
    in_loss = upstream(second.roots, lambda node: is_uncut(node) and not is_source(node))
    return any(node.op == Op.GRADIENT and node.site == first.event.site for node in in_loss)


def _is_target_of(loss: Node, shared: set[Node]) -> bool:
    if not hints.suggests_loss(loss.op) or compares_embeddings(loss):
        return False
    return [parent.origin in shared for _, parent in loss.parents[:2]] == [False, True]


def compares_embeddings(node: Node) -> bool:
    return any(word in node.op.lower() for word in COMPARES_EMBEDDINGS)


def _is_probed(first: Pass, second: Pass) -> bool:
    """Whether the passes pick out different gradients of one output."""
    start, end = first.event.time, second.event.time
    is_read = bool(first.run.between(GradientRead, start, end))
    return is_read or argument(first.event.site.node, 0, "gradient") not in (
        None,
        first.event.loss.node,
    )


def weights_a_log_probability(this: Pass, shared: set[Node]) -> bool:
    fed = leading_to(this.reach, shared.__contains__)

    def is_log_probability(node: Node) -> bool:
        near = upstream(
            [node], lambda each: each.op in (Op.USE, "neg", "gather", "squeeze", "stack")
        )
        return any(each.op in operations.LOG_PROBABILITIES for each in near)

    return any(
        node.op in operations.PRODUCTS
        and any(is_log_probability(parent) for _, parent in node.parents)
        and any(parent in fed and not is_log_probability(parent) for _, parent in node.parents)
        for node in this.reach
    )
