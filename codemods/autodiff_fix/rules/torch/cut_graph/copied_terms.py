"""Losses that a function joins with `torch.tensor`, and returns without their graphs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from autodiff_fix.execution.context import Frame
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import NONE, WRAPPED, Cut, Items, Node, Op, Tensor, nodes_in
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.facts.frames import is_forward_pass, is_in_model
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.cut_graph.constant_losses import copy_fault

_ONLY_MEASURES = re.compile(r"(?i)eval|val(?:id|_|\b)|test|loader|metric|no_grad|\blog(?:_|ger)")


def copied_terms_in(facts: Facts) -> Iterator[Fault]:
    for copy in (node for run in facts.runs for node in run.nodes if node.cut is Cut.REWRAP):
        frame, terms = copy.context.frame, copy.cells.get(WRAPPED)
        if not isinstance(terms, Items) or copy.context.no_grad or not _gives_a_loss(frame):
            continue
        returned = upstream(nodes_in(frame.result or NONE), is_uncut)
        is_averaged = any(e.op in ("mean", "sum") and _is_of(e, copy) for e in returned)
        is_loss = is_averaged and hints.has_loss_in_name(copy.site.code)
        if is_loss and _is_lost(facts, terms, returned):
            effect = "cuts these losses off from their inputs"
            yield copy_fault(copy, effect, "join them with `torch.stack`")


def _gives_a_loss(frame: Frame) -> bool:
    function = frame.function
    if function is None or _ONLY_MEASURES.search(function.file.lines_of(function.node)):
        return False
    return hints.has_loss_in_name(function.name) or (is_in_model(frame) and is_forward_pass(frame))


def _is_of(reduction: Node, copy: Node) -> bool:
    return any(parent.origin is copy for _, parent in reduction.parents)


def _is_tensor(node: Node) -> bool:
    return isinstance(node, Tensor) or node.origin.operation is not None


def _is_lost(facts: Facts, terms: Items, returned: list[Node]) -> bool:
    """A term may have a graph, and no other way to a loss. A copy for the log has one beside it."""
    is_live, through = weights_of(facts).is_live, passes_through(facts)
    tensors = [each for each in nodes_in(terms) if _is_tensor(each) or is_live(each)]
    behind = [each for each in upstream(tensors, is_uncut) if is_uncut(each)]
    has_graph = any(
        is_live(each) or (each.op == Op.ARGUMENT and hints.may_be_prediction(each.name))
        for each in behind
    )
    kept = {each.origin for each in returned}
    return has_graph and not any(e.origin in kept or e.origin in through for e in tensors)
