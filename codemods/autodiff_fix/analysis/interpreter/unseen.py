"""Calls into code that is out of sight."""

from __future__ import annotations

from autodiff_fix.analysis.events import Escape
from autodiff_fix.analysis.interpreter import calls, tensors
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.values import (
    Const,
    Cut,
    Kind,
    Node,
    Op,
    Tape,
    Thing,
    Traced,
    Value,
    contents,
    function_in,
)
from autodiff_fix.frameworks import hints


def call(machine: Machine, name: str, given: Call, callee: Node | None = None) -> Node:
    """The result may depend on every argument, and the callee may keep or use any of them."""
    values = given.values
    if values:
        machine.record(Escape, given.site, values=values, callee=name)
    for value in values:
        if type(value) in (Node, Const):
            continue
        if function := function_in(value):
            machine.run.skipped.append(function.site)  # It may be called there.
        if any(isinstance(each, (Tape, Traced)) for each in contents(value)):
            reason = "a tape or traced function goes to code that is out of sight"
            machine.lose_track(given.site, reason)
    inputs = [*values, callee] if callee else values
    cut = Cut.DETACH if hints.suggests_cut(name) else None
    result = tensors.derive(machine, given.site, Op.CALL, inputs, Kind.UNKNOWN, cut=cut, saves=True)
    result.doubtful, result.name, result.dtype = not hints.suggests_loss(name), name, None
    return result


def apply(machine: Machine, callee: Node, given: Call) -> Value:
    """An unknown callable is taken for a differentiable model or loss."""
    origin = callee.origin
    if origin.op != Op.PART:
        as_object(origin)
    if origin.op == Op.CALL and len(given.values) == 1 and calls.is_function(given.first):
        return call(machine, origin.name, given)  # A decorator.
    result = call(machine, origin.name, given, callee)
    if given.values and not hints.suggests_housekeeping(origin.name):
        result.holder = origin
        machine.activity += 1
    return result


def as_object(unknown: Thing) -> None:
    """It is a model, an optimizer or a function, so its making is no part of any graph."""
    if isinstance(unknown, Node) and unknown.kind is Kind.UNKNOWN and unknown.op != Op.WEIGHTS:
        unknown.cut, unknown.saves = Cut.DISCRETE, False
