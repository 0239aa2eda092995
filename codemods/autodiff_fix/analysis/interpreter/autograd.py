"""PyTorch's backward passes."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.events import Backward
from autodiff_fix.analysis.interpreter import tensors, unseen
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.syntax import argument
from autodiff_fix.analysis.values import NONE, Const, Cut, Kind, Node, Op, Value, flag
from autodiff_fix.frameworks import hints, torch


def backward(machine: Machine, given: Call, spelled_from: int, by_helper: bool = False) -> Value:
    """`spelled_from` is 1 for the method, whose first argument is not in the parentheses."""
    if spelled_from and not _may_be_tensor(given):
        return unseen.call(machine, "backward", given)
    signature = torch.BACKWARD_ARGUMENTS[: 1 if by_helper else None]
    _record(machine, given, signature, spelled_from, returns_gradients=False)
    return NONE


def grad(machine: Machine, given: Call) -> Value:
    event = _record(machine, given, torch.GRAD_ARGUMENTS, 0, returns_gradients=True)
    cut = Cut.DISCRETE if event.creates_graph is False else None
    inputs = [root for _, root in event.roots]
    result = tensors.derive(
        machine, given.site, Op.GRADIENT, inputs, Kind.TENSOR, cut=cut, saves=True
    )
    result.doubtful = event.creates_graph is None
    return result


def _may_be_tensor(given: Call) -> bool:
    """Turtles and cursors go backward too."""
    receiver = given.first
    assert isinstance(receiver, Node)
    if receiver.kind is not Kind.UNKNOWN:
        return receiver.kind is Kind.TENSOR
    if isinstance(given.get(1), Const) and given.get(1) != NONE:
        return False
    origin = receiver.origin
    if origin.op == Op.CALL and origin.holder is None and not origin.parents:
        return hints.suggests_loss(origin.name)
    return bool(origin.parents) or hints.suggests_loss(origin.name)


def _record(
    machine: Machine,
    given: Call,
    signature: tuple[str, ...],
    spelled_from: int,
    *,
    returns_gradients: bool,
) -> Backward:
    site = given.site
    creates = flag(given.named(signature, "create_graph"), False)
    retain = given.named(signature, "retain_graph")
    retains = creates if retain in (None, NONE) else flag(retain, False)
    if given.is_open and retain is None:
        retains = creates = None
    position = signature.index("retain_graph") - spelled_from if len(signature) > 1 else None
    spelled = argument(site.node, position, "retain_graph")
    inputs = given.named(signature, "inputs")
    function = getattr(site.node, "func", None)
    loss = function.value if spelled_from and isinstance(function, ast.Attribute) else None
    roots = given.get(0, signature[0]) or given.first
    return machine.emit(
        Backward,
        site,
        roots=list(tensors.parents_in(machine, [roots], site)),
        retains=retains,
        retain_argument=site.at(spelled) if spelled else None,
        creates_graph=creates,
        inputs=None if inputs in (None, NONE) else _nodes(machine, inputs, given),
        returns_gradients=returns_gradients,
        loss=site.at(loss or argument(site.node, 0, signature[0]) or site.node),
    )


def _nodes(machine: Machine, value: Value | None, given: Call) -> list[Node]:
    return [node for _, node in tensors.parents_in(machine, [value or NONE], given.site)]
