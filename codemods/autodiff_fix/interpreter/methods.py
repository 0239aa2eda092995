"""Methods that the project does not define."""

from __future__ import annotations

from autodiff_fix.execution.values import (
    NONE,
    Const,
    Cut,
    Instance,
    Items,
    Model,
    Node,
    Number,
    Super,
    Table,
    Unknown,
    Value,
)
from autodiff_fix.interpreter import (
    attributes,
    calls,
    containers,
    dataflow,
    opaque_calls,
    unknown_lists,
)
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import CALL_PART

_READS_TEXT = ("find", "startswith", "endswith", "lower", "upper", "strip")


def call(machine: Machine, receiver: Value, name: str, given: Call) -> Value:
    if (known := _known(machine, receiver, name, given)) is not None:
        return known
    if name == "append" and isinstance(receiver, Unknown):
        unknown_lists.note_append(machine, receiver, given)
    if isinstance(receiver, (Node, Model)):
        return calls.call(machine, attributes.part_of(machine, receiver, name, given.site), given)
    return opaque_calls.call(machine, name, given.with_first(receiver))


def _known(machine: Machine, receiver: Value, name: str, given: Call) -> Value | None:
    match receiver:
        case Items():
            return containers.items_method(machine, receiver, name, given)
        case Table():
            return containers.table_method(machine, receiver, name, given)
        case Const():
            return dataflow.derive(
                machine, given.site, name, given.values, Number, cut=Cut.DISCRETE
            )
        case Super(receiver=Instance() as instance) if name == "__init__":
            instance.parts.extend(given.values)
            return NONE
        case Super(receiver=Instance() as instance):
            return _inherited(machine, instance, name, given)
        case Model():
            known = _inherited(machine, receiver, name, given)
            if known is None:
                part = attributes.part_of(machine, receiver, name, given.site)
                known = machine.dispatch(receiver, CALL_PART, given.with_first(part))
            return known
        case Unknown() | Number() if name in _READS_TEXT and not (given.keywords or given.is_open):
            # A setting that is tested again gives the same answer.
            if all(isinstance(each, Const) for each in given.positional):
                return attributes.part_of(machine, receiver, f"{name}{given.values}", given.site)
    return machine.dispatch(receiver, name, given)


def _inherited(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    has_no_base = isinstance(model, Instance) and not model.of.foreign_bases
    return None if has_no_base else machine.dispatch(model, name, given)
