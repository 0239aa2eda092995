"""A loss module or function whose result is a new tensor, so that nothing can be trained."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import Cut, Instance, Node, Op, Tensor
from autodiff_fix.findings import Reference
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.facts.passes import passes_of
from autodiff_fix.rules.records import Fault


def rewrapped_results_in(facts: Facts) -> Iterator[Fault]:
    for this in passes_of(facts):
        if any(map(_is_input, this.reach)):
            continue
        for copy in (each for each in this.reach if each.cut is Cut.REWRAP and _copies_loss(each)):
            yield Fault(
                at=copy.site.span,
                message=f"`{copy.site.text}` cuts this loss off from its inputs",
                why="a new tensor has the values and no graph, so nothing can be trained with it.",
                label="the graph ends here",
                advice="return the tensor itself, or join several with `torch.stack`",
                reference=Reference.CONNECTED,
            )


def _is_input(node: Node) -> bool:
    return node.op in (Op.ARGUMENT, Op.PART, Op.CALL) or bool(node.weight_owner and not node.cut)


def _copies_loss(copy: Node) -> bool:
    """A score for a log is made of numbers, and is not told to require a gradient."""
    frame = copy.context.frame
    maker = frame.receiver.of if isinstance(frame.receiver, Instance) else frame.function
    if maker is None or "loss" not in hints.words_of(getattr(maker.node, "name", "")):
        return False
    parts = [parent for _, parent in copy.parents if copy.is_leaf or isinstance(parent, Tensor)]
    behind = upstream(parts, lambda node: is_uncut(node) or (copy.is_leaf and node.cut is Cut.HOST))
    return any(each.op == Op.ARGUMENT for each in behind)
