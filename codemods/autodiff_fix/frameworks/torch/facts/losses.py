"""What the passes show about the values that they start from."""

from __future__ import annotations

from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_linear, upstream
from autodiff_fix.execution.values import Node, Op
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of


@derived
def roots_of_passes(facts: Facts) -> list[Node]:
    return [root for each in passes_of(facts) for root in each.roots]


@derived
def terms_of_losses(facts: Facts) -> set[Node]:
    """With the sums on the way. Not what a loss is divided by, which may be a count."""
    is_live = weights_of(facts).is_live
    return set(upstream(roots_of_passes(facts), lambda node: is_linear(node, is_live)))


@derived
def shown_to_have_graphs(facts: Facts) -> set[Node]:
    """A loss has one, or its pass would fail. So has a term of it, or it would serve nothing."""
    is_live = weights_of(facts).is_live
    whole = upstream(roots_of_passes(facts), lambda node: node.op in (Op.USE, Op.ELEMENT))
    return {*whole, *(e for e in terms_of_losses(facts) if not e.doubtful and is_live(e))}
