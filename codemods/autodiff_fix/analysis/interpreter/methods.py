"""Methods that the project does not define, by the kind of their receiver."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.events import NeedsGraph
from autodiff_fix.analysis.interpreter import (
    assignments,
    attributes,
    autograd,
    calls,
    containers,
    definitions,
    models,
    tapes,
    tensors,
    tracing,
    unseen,
)
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.values import (
    NONE,
    Bound,
    Class,
    Const,
    Cut,
    Helper,
    Hook,
    Instance,
    Items,
    Kind,
    Model,
    Node,
    Op,
    Optimizer,
    Super,
    Table,
    Tape,
    Traced,
    Value,
    flag,
)
from autodiff_fix.frameworks import hints, operations, tensorflow, torch


def call(machine: Machine, receiver: Value, name: str, given: Call) -> Value:
    if isinstance(receiver, Node) and receiver.origin.is_dataset:
        derived = unseen.call(machine, name, given.with_first(receiver))
        derived.is_dataset = name not in tensorflow.LEAVES_DATASET
        return derived
    result = _known(machine, receiver, name, given)
    if result is not None:
        return result
    if isinstance(receiver, (Node, Model)):
        part = attributes.part_of(machine, receiver, name, given.site)
        if isinstance(receiver, Model) and isinstance(part, Node):
            result = unseen.call(machine, name, given.with_first(receiver))
            result.holder = part if given.values and not hints.suggests_housekeeping(name) else None
            return result
        return calls.call(machine, part, given)
    return unseen.call(machine, name, given.with_first(receiver))


def _known(machine: Machine, receiver: Value, name: str, given: Call) -> Value | None:
    match receiver:
        case Node():
            return _of_node(machine, receiver, name, given)
        case Items():
            return containers.items_method(machine, receiver, name, given)
        case Table():
            return containers.table_method(machine, receiver, name, given)
        case Tape():
            return tapes.method(machine, receiver, name, given)
        case Optimizer():
            known = models.optimizer_method(machine, receiver, name, given)
            takes_hook = any(map(calls.is_function, given.values))
            return known or (None if takes_hook else machine.unknown(given.site))
        case Model():
            return models.method(machine, receiver, name, given)
        case Hook():
            machine.change(receiver, "is_removed", True)
            return NONE
        case Helper():
            return _of_helper(machine, name, given)
        case Super(receiver=Instance() as instance):
            if name == "__init__":
                instance.parts.extend(given.values)
                return NONE
            return models.method(machine, instance, name, given)
        case Traced() | Bound(function=Traced()) if name == "get_concrete_function":
            return tracing.concrete(machine, receiver, given)
        case Class() if name == "apply" and definitions.derives_from(
            receiver, torch.CUSTOM_OPERATION_BASES
        ):
            return tensors.derive(
                machine, given.site, name, given.values, Kind.UNKNOWN, saves=False
            )
        case Const():
            return tensors.derive(
                machine, given.site, name, given.values, Kind.NUMBER, cut=Cut.DISCRETE
            )
    return None


def _of_helper(machine: Machine, name: str, given: Call) -> Value | None:
    site = given.site
    if name in torch.HELPER_BACKWARD and given.values:
        return autograd.backward(machine, given, spelled_from=0, by_helper=True)
    if name == "scale":
        return tensors.derive(machine, site, "mul", [given.first], saves=False)
    if name == "step" and given.values:
        return calls.call_method(machine, given.first, "step", Call(site))
    if name in torch.HELPER_PREPARES and given.positional:
        return given.first if len(given.positional) == 1 else machine.items(site, given.positional)
    if name in tensorflow.RUNS_FUNCTION and calls.is_function(given.first):
        passed = given.get(1, "args")
        is_known = isinstance(passed, Items) and passed.exact and "kwargs" not in given.keywords
        arguments = [entry for _, entry in passed.entries] if isinstance(passed, Items) else []
        return calls.call(machine, given.first, Call(site, arguments, is_open=not is_known))
    if name == "reduce":
        return tensors.derive(machine, site, "sum", given.values[1:2])
    return machine.unknown(site) if name in ("update", "unscale_", "clip_grad_norm_") else None


def _of_node(machine: Machine, node: Node, name: str, given: Call) -> Value | None:
    origin = node.origin
    if node.kind is Kind.UNKNOWN:
        is_helper = hints.suggests_helper(origin.name) or name in tensorflow.RUNS_FUNCTION
        if (is_helper or name == "manual_backward") and (found := _of_helper(machine, name, given)):
            return found
        if (found := _of_unknown(machine, node, name, given)) is not None:
            return found
    if name == "backward":
        return autograd.backward(machine, given.with_first(node), spelled_from=1)
    if name in torch.KEEPS_GRADIENT:
        tensors.gradient_of(machine, node, given.site)
        machine.record(NeedsGraph, given.site, subject=origin)
        return machine.unknown(given.site)
    if name in tensorflow.ASSIGNMENTS:
        return tapes.assign(machine, node, given)
    if name in operations.KEEPS_IDENTITY:
        return node
    if name.endswith("_") and not name.endswith("__"):
        return _in_place(machine, node, name, given)
    return _computes(machine, node, name, given)


def _of_unknown(machine: Machine, node: Node, name: str, given: Call) -> Value | None:
    origin = node.origin
    if origin.op == Op.DISTRIBUTION:
        return tensors.operate(machine, name, given.with_first(node))
    if origin.op == Op.WEIGHTS:
        return None
    if name == "apply" and not hints.suggests_optimizer(origin.name):
        return None
    if name in operations.KEEPS_MODEL and origin.parents:
        return None
    return models.optimizer_method(machine, origin, name, given) or models.shared_method(
        machine, node, name, given
    )


def _computes(machine: Machine, node: Node, name: str, given: Call) -> Value | None:
    site = given.site
    if name == "detach":
        return tensors.derive(machine, site, name, [node], Kind.TENSOR, cut=Cut.DETACH)
    if name in operations.TO_HOST_NUMBER or name in operations.TO_HOST_ARRAY:
        kind = Kind.ARRAY if name in operations.TO_HOST_ARRAY else Kind.NUMBER
        return tensors.derive(machine, site, name, [node], kind, cut=Cut.HOST)
    if name in operations.METADATA:
        return machine.number(site)
    if node.kind is not Kind.UNKNOWN or name in operations.TENSOR_METHODS:
        return tensors.operate(machine, name, given.with_first(node), node.kind)
    return None


def _in_place(machine: Machine, node: Node, name: str, given: Call) -> Value:
    site = given.site
    if name == "requires_grad_":
        attributes.set_requires_grad(machine, node, flag(given.get(0, "requires_grad"), True), site)
    elif name == "detach_":
        machine.change(node.origin, "detached_at", machine.clock)
    elif not tensors.change_in_place(
        machine, node, site, zeroes=name == "zero_" or given.first == Const(0)
    ):
        result = tensors.operate(machine, name[:-1], given.with_first(node), node.kind)
        function = getattr(site.node, "func", None)
        if isinstance(function, ast.Attribute) and not machine.context.no_grad:
            assignments.rebind(machine, function.value, result)
        return result
    return node
