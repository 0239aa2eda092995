"""Which tensors an operation has saved. That depends on which of its inputs need a gradient."""

from __future__ import annotations

from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.measured import RESULT, WEIGHTS
from autodiff_fix.execution.values import NONE, Instance, Node, Op, Value, options_of
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of


def surely_saves(facts: Facts, node: Node) -> bool:
    """Whether a second pass through it fails, provided that it is in the graph."""
    return node.saves and (not node.may_save_nothing or bool(saved_by(facts, node)))


def is_followed_elsewhere(facts: Facts, node: Node) -> bool:
    """Another path shows what model this unknown one is, as where one loads a checkpoint."""
    return node.op == Op.CALL and any(isinstance(e, Instance) for e in facts.callees(node.site))


def saved_by(facts: Facts, node: Node) -> list[Value]:
    """The inputs that it is sure to have saved, and itself if it saved its result."""
    # An index tensor with no axes counts as a number, and is not saved.
    if node.operation is None or node.cut or not node.saves or node.op == Op.ELEMENT:
        return []
    found = (
        node if saved == RESULT else _operand(node, saved)
        for source, saved in node.operation.needs
        if _needs_gradient(facts, node, source)
    )
    return list(dict.fromkeys(each for each in found if each is not None))


def _operand(node: Node, position: str) -> Value | None:
    return node.operands[int(position)] if int(position) < len(node.operands) else None


def _needs_gradient(facts: Facts, node: Node, source: str) -> bool:
    weights = weights_of(facts)
    if source == WEIGHTS:
        return weights.is_source(node)
    return all(
        isinstance(operand, Node)
        and (operand.origin.detached_at or node.time) >= node.time
        and (weights.is_source(operand.origin) or weights.has_graph(operand))
        for _, operand in options_of(_operand(node, source) or NONE)
    )
