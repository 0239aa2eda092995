"""A loss module or function whose result, or a term of it, can train nothing for any caller."""

from __future__ import annotations

import re
from collections.abc import Iterator

from autodiff_fix.execution import operations
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import Cut, Instance, Node, Op, Tensor
from autodiff_fix.findings import Reference
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Step
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.cut_graph.constant_terms import constant_fault, is_in_a_loss
from autodiff_fix.rules.torch.cut_graph.detached_loss import detached_from

_ONLY_MEASURES = re.compile(r"\b(?:zero ?one|01|hamming|acc|err|metric|eval|val|test|hard)")


def constant_losses_in(facts: Facts) -> Iterator[Fault]:
    for this in (each for each in passes_of(facts) if not each.event.returns_gradients):
        if picked := _prediction_cut_off(facts, this):
            yield constant_fault(picked, "this loss")
        elif any(map(_is_input, this.reach)):
            yield from map(_number_as_term, _terms_made_numbers(facts, this))
        else:
            copies = (each for each in this.reach if each.cut is Cut.REWRAP and _copies_loss(each))
            yield from (_new_tensor(e) for e in copies if is_in_a_loss(e.context.frame))


def _is_input(node: Node) -> bool:
    return node.op in (Op.ARGUMENT, Op.PART, Op.CALL) or bool(node.weight_owner and not node.cut)


def _prediction_cut_off(facts: Facts, this: Pass) -> Node | None:
    """A loss module takes the likeliest class, or runs its network on both sides with no graph."""
    inputs, root = list(filter(_is_input, this.reach)), next(iter(this.roots), None)
    if root is None or root.origin.cut or not all(map(_is_label, inputs)):
        return None
    frame, is_live = root.origin.context.frame, weights_of(facts).is_live
    name = frame.receiver.of.node.name if isinstance(frame.receiver, Instance) else ""
    if not hints.names_a_loss(name) or _ONLY_MEASURES.search(" ".join(hints.words_of(name))):
        return None
    behind = upstream([root], lambda node: not is_live(node))
    cuts = [e for e in behind if e.cut and any(is_live(parent) for _, parent in e.parents)]
    is_picked = all(each.op in operations.PICKS for each in cuts)
    is_off = not inputs and all(each.cut is Cut.NO_GRAD for each in cuts)
    return cuts[-1] if cuts and isinstance(frame.result, Node) and (is_picked or is_off) else None


def _is_label(node: Node) -> bool:
    return node.op == Op.ARGUMENT and hints.suggests_constant(node.name)


def _copies_loss(copy: Node) -> bool:
    """A score for a log is made of numbers, and is not told to require a gradient."""
    parts = [parent for _, parent in copy.parents if copy.is_leaf or isinstance(parent, Tensor)]
    behind = upstream(parts, lambda node: is_uncut(node) or (copy.is_leaf and node.cut is Cut.HOST))
    return any(each.op == Op.ARGUMENT for each in behind)


def _terms_made_numbers(facts: Facts, this: Pass) -> list[Node]:
    step = next(iter(this.run.between(Step, this.event.time, this.event.time + 2)), None)
    found = step and detached_from(facts, step, this, (Cut.HOST,), whole=False)
    cuts = found.cuts[-1:] if found else []
    return [e for e in cuts if e.op == "item" and is_in_a_loss(e.context.frame) and _is_loss(e)]


def _is_loss(number: Node) -> bool:
    """With no caller in sight, a count or an offset may look like a term."""
    source = number.parents[0][1].origin
    return hints.suggests_loss(number.site.code) or hints.suggests_loss(source.op)


def copy_fault(copy: Node, effect: str, advice: str) -> Fault:
    return Fault(
        at=copy.site.span,
        message=f"`{copy.site.text}` {effect}",
        why="a new tensor has the values and no graph, so nothing can be trained with it.",
        label="the graph ends here",
        advice=advice,
        reference=Reference.CONNECTED,
    )


def _new_tensor(copy: Node) -> Fault:
    advice = "return the tensor itself, or join several with `torch.stack`"
    return copy_fault(copy, "cuts this loss off from its inputs", advice)


def _number_as_term(number: Node) -> Fault:
    return Fault(
        at=number.site.span,
        message=f"`{number.site.text}` makes a term of this loss constant",
        why="a Python number has no graph, so that term changes the value and no gradient.",
        label="the graph ends here",
        advice="add the tensor itself, and call `item()` only for the log",
        reference=Reference.CONNECTED,
    )
