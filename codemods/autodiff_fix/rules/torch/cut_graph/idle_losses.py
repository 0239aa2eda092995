"""Losses and terms that can train nothing, whichever weights an optimizer out of sight holds."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.events import Escape
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_linear, is_uncut, leading_to, terms, upstream
from autodiff_fix.execution.values import Cut, Node, Op, Tensor
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import GradientRead
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.escapes import has_unfollowed_pass
from autodiff_fix.frameworks.torch.facts.optimizers import given_to_optimizers, weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of, passes_through
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.cut_graph.detached_loss import may_be_baseline
from autodiff_fix.rules.torch.shared.passes import loss_name


def idle_losses_in(facts: Facts) -> Iterator[Fault]:
    plain = (each for each in passes_of(facts) if each.is_for_training)
    for alike in grouped(plain, lambda each: [call_path(each.event)]).values():
        loss, leaves = loss_name(alike[0]), [_copies_made_leaves(facts, each) for each in alike]
        if all(leaves):  # In some rounds only, it is a way to skip a batch.
            yield _fault(alike[0], leaves[0][0], f"`{loss}` is a new leaf, and so trains nothing")
        for this in (each for each in alike if not has_unfollowed_pass(facts, each.run)):
            for number in _numbers_added(facts, this):
                yield _fault(this, number, f"a term of `{loss}` is a plain number")


def _fault(this: Pass, cut: Node, message: str) -> Fault:
    return Fault(
        at=cut.site.span,
        message=message,
        why="it has the value of what it was made from, and none of its graph.",
        label="the graph ends here",
        notes=(Note(this.event.site.span, "so this pass gets no gradient from it"),),
        advice=f"give `{loss_name(this)}` the tensor itself, not `{cut.site.text}`",
        reference=Reference.CONNECTED,
    )


def _copies_made_leaves(facts: Facts, this: Pass) -> list[Node]:
    """The pass starts at a copy of a computed value, whose own gradient nothing asks for."""
    run, weights = this.run, weights_of(facts)
    roots = [each.origin for each in this.roots]
    copies = [each for each in roots if each.is_leaf and each.cut in (Cut.REWRAP, Cut.DETACH)]
    is_wanted = any(
        run.about(GradientRead, each)
        or each in given_to_optimizers(facts)
        or any(not hints.suggests_logging(e.callee) for e in run.holding(Escape, each))
        for each in copies
    )
    if is_wanted or copies != roots:
        return []
    return [
        each
        for each in copies
        if any(
            node.op in (Op.NETWORK, Op.CALL) and node.weight_owner and not weights.is_data(node)
            for node in upstream([each], lambda node: node.cut is not Cut.DISCRETE)
        )
    ]


def _numbers_added(facts: Facts, this: Pass) -> Iterator[Node]:
    """As in `loss + 0.1 * extra_loss.item()`, where no other pass trains on that term."""
    weights, through = weights_of(facts), passes_through(facts)
    numbers = {each for each in this.sure if _is_loss_made_a_number(this, each)}
    if not numbers:
        return
    fed = leading_to(this.reach, numbers.__contains__)

    def varies(node: Node) -> bool:
        return node in fed or isinstance(node, Tensor) or weights.is_live(node)

    for number in numbers.intersection(terms(this.roots, varies)):
        source = _before_conversion(number)
        parts = upstream([source], lambda node: is_linear(node, varies))
        has_graph = is_uncut(source.origin) and not weights.is_data(source)
        is_untrained = through.keys().isdisjoint(each.origin for each in parts if varies(each))
        if has_graph and is_untrained and not may_be_baseline(facts, this, number):
            yield number


def _before_conversion(number: Node) -> Node:
    """The `loss` of `loss.detach().cpu().item()`."""
    source = number.parents[0][1]
    while source.origin.cut is Cut.DETACH and source.origin.site.is_inside(number.site):
        source = source.origin.parents[0][1]
    return source


def _is_loss_made_a_number(this: Pass, node: Node) -> bool:
    is_of_this_round = node.context.iterations == this.event.context.iterations
    is_number = node.op == "item" and bool(node.parents) and not node.context.no_grad
    return is_number and is_of_this_round and hints.suggests_loss(node.site.code)
