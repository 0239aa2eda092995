"""What is assumed of functions and objects whose definition is out of sight."""

from __future__ import annotations

from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.values import (
    Array,
    Cut,
    HeapObject,
    Model,
    Node,
    Number,
    Op,
    Table,
    Unknown,
    Value,
    nodes_in,
    options_of,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.interpreter import calls, dataflow, opaque_calls
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import CALL, CALL_PART, Overlay

overlay = Overlay()


@overlay.on_opaque_call.append
def _judge_by_name(machine: Machine, result: Node, given: Call) -> None:
    result.may_cut = hints.suggests_cut(result.name)
    result.doubtful = result.may_cut or not hints.suggests_loss_function(result.name)


@overlay.method(Node, CALL)
def _apply(machine: Machine, callee: Node, name: str, given: Call) -> Value:
    """An unknown callable is taken for a differentiable model or loss."""
    origin = callee.origin
    if origin.op != Op.PART:
        as_object(origin)
    elif origin.name == "forward" and origin.whole:
        as_object(origin.whole)
    if origin.op == Op.CALL and len(given.values) == 1 and calls.is_function(given.first):
        return opaque_calls.call(machine, origin.name, given)  # A decorator.
    result = opaque_calls.call(machine, origin.name, given, callee)
    if _is_given_its_holder(origin, given):
        result.may_cut = result.doubtful = True
    elif _may_be_forward_call(origin.name, given) and not (
        _is_construction(machine, origin) or _is_of_data_source(origin)
    ):
        result.weight_owner = origin
        machine.activity += 1
    return result


@overlay.method(Model, CALL_PART)
def _apply_part(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    """So is an unknown attribute of a model, which may also be a method of the model."""
    part, given = given.first, given.without_first()
    if not isinstance(part, Node):
        return None
    name = part.origin.name
    result = opaque_calls.call(machine, name, given.with_first(model))
    result.weight_owner = part if _may_be_forward_call(name, given) else None
    return result


@overlay.method(Unknown, "items", "values")
def _entries(machine: Machine, table: Unknown, name: str, given: Call) -> Value | None:
    """The dict that a model returns, as of its losses."""
    if given.values or table.origin.weight_owner is None or table.origin.op != Op.CALL:
        return None
    site = given.site
    values = [dataflow.element_of(machine, table, site) for _ in range(2)]
    pairs = (machine.items(site, [machine.number(site), each]) for each in values)
    entries = machine.items(site, pairs if name == "items" else values)
    entries.exact = False
    return entries


@overlay.method(Node, "keys")
def _keys(machine: Machine, table: Node, name: str, given: Call) -> Value | None:
    """A dict of tensors has names for keys, which bring no graph with them."""
    return None if given.values else machine.unknown(given.site)


def _is_construction(machine: Machine, callee: Node) -> bool:
    """In `__init__`, a capitalised name is a class, even if it sounds like a network."""
    function = machine.context.frame.function
    return callee.name[:1].isupper() and function is not None and function.name == "__init__"


def _is_of_data_source(callee: Node) -> bool:
    """A model may hold its data set, whose methods use no weights."""
    return callee.whole is not None and hints.names_a_data_source(callee.whole.name)


def _is_given_its_holder(callee: Node, given: Call) -> bool:
    """A dict that has the model too is a trainer's whole state, of which the model reads little."""
    tables = (each for each in given.values if isinstance(each, Table))
    return any(node.origin is callee for each in tables for node in nodes_in(each))


def _may_be_forward_call(name: str, given: Call) -> bool:
    """A look-up is given a key, and a metric or an environment what was taken out of the graph."""
    inputs = [
        each
        for each in given.values
        if not isinstance(getattr(each, "value", None), str)
        if not (_is_flag(each) or _is_taken_to_host(each))
    ]
    is_set_up = any(isinstance(e, Optimizer) for each in inputs for _, e in options_of(each))
    is_set_up |= "optimizer" in given.keywords
    return bool(inputs) and not (is_set_up or hints.suggests_housekeeping(name))


def _is_flag(value: Value) -> bool:
    return all(
        isinstance(getattr(each, "value", None), bool)
        or (isinstance(each, Number) and each.origin.op == "compare")
        for _, each in options_of(value)
    )


def _is_taken_to_host(value: Value) -> bool:
    if isinstance(value, Number):
        return value.origin.op == "item"
    if not isinstance(value, Array):
        return False
    behind = upstream([value], lambda node: isinstance(node, Array))
    return any(each.op == "numpy" for each in behind)


def as_object(unknown: HeapObject) -> None:
    """It is a model, an optimizer or a function, so its making is no part of any graph."""
    if isinstance(unknown, Unknown) and unknown.op != Op.WEIGHTS:
        unknown.cut, unknown.saves = Cut.DISCRETE, False
