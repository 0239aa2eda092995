"""Operations, methods and attributes of tensors."""

from __future__ import annotations

import ast

from autodiff_fix.execution import operations
from autodiff_fix.execution.events import Overwrite
from autodiff_fix.execution.measured import TENSORFLOW, Operation
from autodiff_fix.execution.values import (
    Array,
    Const,
    Cut,
    External,
    Kind,
    Node,
    Number,
    Op,
    Tensor,
    Unknown,
    Value,
    contents,
    identity,
    nodes_in,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.names import (
    DTYPES,
    KEEPS_IDENTITY,
    METADATA,
    RETURNS_INDICES,
    RETURNS_INDICES_ALONG_AXIS,
    TENSOR_METHODS,
    TO_HOST_ARRAY,
    TO_HOST_NUMBER,
)
from autodiff_fix.interpreter import assignments, builtin_calls, dataflow
from autodiff_fix.interpreter.dataflow import derive
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ANY, CHANGE_IN_PLACE, Overlay
from autodiff_fix.sources.ast_queries import last_name
from autodiff_fix.sources.sites import Site

overlay = Overlay()

_INTEGERS = ("index", "indices", "mask")


def operation(machine: Machine, callee: External, given: Call) -> Value:
    result = operate(machine, callee.last, given, row=TENSORFLOW.get(callee.last))
    result.doubtful = False  # A tape's rules look for the cuts that they know.
    return result


def top_level_operation(machine: Machine, callee: External, given: Call) -> Value | None:
    """A framework's own functions are operations. Those of its other modules are unknown."""
    return operation(machine, callee, given) if callee.name.count(".") == 1 else None


def constant(machine: Machine, callee: External, given: Call) -> Node:
    inherited = getattr(given.first, "dtype", None) if callee.last.endswith("_like") else "float32"
    dtype = operations.INTEGER if callee.last == "range" else dtype_argument(given) or inherited
    return machine.node(given.site, callee.last, Tensor, dtype=dtype)


def draw(machine: Machine, callee: External, given: Call) -> Node:
    """It is differentiable by its mean and its scale."""
    moments = given.get(1, "mean"), given.get(2, "stddev")
    settings = [each for each in moments if isinstance(each, Tensor)]
    if not settings:
        return constant(machine, callee, given)
    dtype = dtype_argument(given) or "float32"
    return derive(machine, given.site, "draw", settings, Tensor, dtype=dtype, saves=True)


def conversion(machine: Machine, callee: External, given: Call) -> Value:
    dtype = dtype_argument(given) or literal_dtype(given.first)
    return dataflow.derive(machine, given.site, "identity", [given.first], Tensor, dtype=dtype)


def detached(machine: Machine, callee: External, given: Call) -> Value:
    return dataflow.derive(machine, given.site, "detach", [given.first], Tensor, cut=Cut.DETACH)


def is_tensor(machine: Machine, callee: External, given: Call) -> Value:
    any_type = External(min(machine.vocabulary.tensor_types))
    return builtin_calls.is_instance(machine, given.first, any_type, given.site)


def host_array(machine: Machine, callee: External, given: Call) -> Value:
    dtype = dtype_argument(given)
    if not nodes_in(given.first) or "random" in callee.name:
        dtype = dtype or (None if "load" in callee.last else "float64")
    return dataflow.derive(
        machine, given.site, callee.last, given.values, Array, cut=Cut.HOST, dtype=dtype
    )


@overlay.method(Node, *KEEPS_IDENTITY)
def _same(machine: Machine, node: Node, name: str, given: Call) -> Value:
    return node


@overlay.method(Node, *TO_HOST_NUMBER, *TO_HOST_ARRAY)
def _to_host(machine: Machine, node: Node, name: str, given: Call) -> Value:
    kind = Array if name in TO_HOST_ARRAY else Number
    return dataflow.derive(machine, given.site, name, [node], kind, cut=Cut.HOST)


@overlay.method(Node, *METADATA)
def _measure(machine: Machine, node: Node, name: str, given: Call) -> Value:
    return machine.number(given.site)


@overlay.method(Node, ANY)
def _method(machine: Machine, node: Node, name: str, given: Call) -> Value | None:
    if name.endswith("_") and not name.endswith("__"):
        return _in_place(machine, node, name[:-1], given)
    if isinstance(node, Unknown) and name not in TENSOR_METHODS:
        return None
    return operate(machine, name, given.with_first(node), node.kind)


def _in_place(machine: Machine, node: Node, name: str, given: Call) -> Value:
    """A method such as `add_`, given without its underscore."""
    site = given.site
    operand = Const(0) if name == "zero" else given.first
    if row := operations.KNOWN.get(f"{name}_"):
        dataflow.write_in_place(machine, site, node, given.values)
    if machine.dispatch(node, CHANGE_IN_PLACE, Call(site, [operand])) is not None:
        return node
    result = operate(machine, name, given.with_first(node), node.kind, row)
    function = getattr(site.node, "func", None)
    if isinstance(function, ast.Attribute) and not machine.context.no_grad:
        _rebind_changed(machine, site.at(function.value), node, result)
    return result


def _rebind_changed(machine: Machine, target: Site, old: Node, new: Node) -> None:
    """In a chain such as `x.mul_(a).add_(b)`, each call changes `x`. So it does for a caller."""
    is_last = not last_name(new.site.parent.node).endswith("_")
    while (
        isinstance(target.node, ast.Call) and last_name(target.node).endswith("_") and old.parents
    ):
        target, old = target.child("func").child("value"), old.parents[0][1]
    # Each read of `.data` gives a new tensor, so the graph of a write to it is dropped at once.
    is_data = getattr(target.node, "attr", "") == "data" and old.origin.op == Op.DATA
    if not (is_last and isinstance(target.node, ast.expr)) or is_data:
        return
    assignments.write_back(machine, target.node, old, new)
    frame = machine.context.frame
    while frame.caller and any(identity(each) is old.origin for each in frame.arguments.values()):
        frame = frame.caller
        for name, value in list(frame.scope.cells.items()):
            if identity(value) is old.origin:
                machine.store(frame.scope, name, new, new.site)


@overlay.method(Node, CHANGE_IN_PLACE)
def _overwrite_weights(machine: Machine, node: Node, name: str, given: Call) -> Value | None:
    if (found := dataflow.subject_of(node)) is None:
        return None
    noticed = node.origin.op != Op.DATA
    machine.emit(Overwrite, given.site, subject=found[0], partial=found[1], noticed=noticed)
    return node


def has_history(node: Node) -> bool:
    return not isinstance(node, Unknown) or bool(node.origin.parents)


@overlay.read(Node, *METADATA)
def _metadata(machine: Machine, node: Node, name: str, site: Site) -> Value | None:
    return machine.number(site) if has_history(node) else None


@overlay.read(Node, ANY)
def _attribute(machine: Machine, node: Node, name: str, site: Site) -> Value | None:
    if not isinstance(node, Unknown) or (name in ("T", "mT") and has_history(node)):
        return dataflow.derive(machine, site, name, [node], saves=False)
    return None


def operate(
    machine: Machine, name: str, call: Call, kind: Kind = Tensor, row: Operation | None = None
) -> Node:
    """A framework's operation, with the tensor of a method as its first argument."""
    site, inputs = call.site, call.values
    row = row or operations.KNOWN.get(name)
    if name.endswith("_as"):
        inputs = inputs[:1]  # The second only lends its shape or type.
    has_axis = "dim" in call.keywords or isinstance(getattr(call.get(1), "value", None), int)
    if name in RETURNS_INDICES or (name in RETURNS_INDICES_ALONG_AXIS and has_axis):
        return derive(machine, site, Op.WITH_INDICES, inputs, kind, saves=True)
    if row and row.integer_inputs and row.is_differentiable:
        inputs = _with_integers(machine, row, call)
    result = derive(machine, site, name, inputs, kind, dtype=dtype_argument(call), operation=row)
    result.operands = () if call.is_open else call.positional
    # What the table lacks may not be differentiable.
    result.doubtful = row is None and kind is Tensor and not hints.suggests_loss(name)
    return result


def _with_integers(machine: Machine, row: Operation, call: Call) -> list[Value]:
    """Positions and masks have no graph, wherever they come from."""

    def as_integers(node: Node) -> Node:
        origin = node.origin
        if origin.cut or not (origin.parents or isinstance(node, Unknown)):
            return node
        return derive(machine, node.site, "indices", [node], Tensor)

    places = [each for each in row.integer_inputs if each < len(call.positional)]
    places += (at for at, e in enumerate(call.keywords, len(call.positional)) if e in _INTEGERS)
    inputs = call.values
    for place in places:
        inputs[place] = dataflow.map_nodes(machine, inputs[place], as_integers)
    return inputs


def dtype_argument(call: Call) -> str | None:
    for value in call.values:
        if type(value) is External and value.last in DTYPES:
            return DTYPES[value.last]
        if type(value) is Const and value.value in DTYPES:
            return DTYPES[str(value.value)]
    return None


def literal_dtype(value: Value) -> str | None:
    """The type that TensorFlow gives to Python numbers."""
    numbers = list(contents(value))
    if not all(isinstance(each, (Const, Number)) for each in numbers):
        return None
    is_whole = all(isinstance(getattr(each, "value", None), int) for each in numbers)
    return operations.INTEGER if is_whole else "float32"
