"""Reading and writing attributes."""

from __future__ import annotations

from dataclasses import replace

from autodiff_fix.execution.events import Escape, Read, Write
from autodiff_fix.execution.values import (
    NONE,
    Bound,
    Choice,
    Class,
    Const,
    External,
    Function,
    HeapObject,
    Instance,
    Method,
    Model,
    ModuleRef,
    Node,
    Op,
    Partial,
    Super,
    Unknown,
    Value,
    function_in,
    identity,
)
from autodiff_fix.interpreter import calls, dataflow, definitions, names
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.sources.sites import Site


def read(machine: Machine, owner: Value, name: str, site: Site) -> Value:
    if isinstance(owner, Choice):
        return machine.fork(owner, site, lambda each: read(machine, each, name, site))
    if (found := defined(machine, owner, name, site)) is not None:
        return found
    for handler in machine.overlay.read.of(owner, name):
        if (found := handler(machine, owner, name, site)) is not None:
            return found
    if isinstance(owner, (Node, Model)):
        return part_of(machine, owner, name, site)
    if isinstance(owner, Const) and owner.value is not None and name == "value":
        return owner  # A member of an enumeration is taken for its value.
    return Method(owner, name) if isinstance(owner, HeapObject) else machine.unknown(site, name)


def defined(machine: Machine, owner: Value, name: str, site: Site) -> Value | None:
    """An attribute that the program has set or defined, or that names part of a module."""
    if not isinstance(owner, HeapObject):
        return _of_namespace(machine, owner, name, site)
    obj = (owner.alias_of or owner) if isinstance(owner, Node) else owner
    if name in obj.cells:
        value = machine.narrow(obj.cells[name])
        machine.access(Read, site, obj, name, value)
        return value
    if isinstance(owner, Instance):
        if name == "__class__":
            return owner.of
        member = definitions.find(machine, owner.of.lineage, name, site)
        if isinstance(member, Const):
            machine.access(Read, site, owner, name, member)
        return _bind(machine, member, owner, site)
    return None


def _of_namespace(machine: Machine, owner: Value, name: str, site: Site) -> Value | None:
    if name == "__name__" and (known := _name_of_class(owner)):
        return Const(known)
    if isinstance(owner, External):
        return machine.external(f"{owner.name}.{name}")
    if isinstance(owner, ModuleRef):
        return names.member(machine, owner, name, site) or machine.unknown(site, name)
    if isinstance(owner, Class):
        found = definitions.find(machine, owner.lineage, name, site)
        return Bound(found, owner) if found and _binding(found) == "class" else found
    if isinstance(owner, Super):
        receiver = owner.receiver
        lineage = receiver.of.lineage if isinstance(receiver, Instance) else owner.after.lineage
        later = lineage[lineage.index(owner.after) + 1 :] if owner.after in lineage else []
        return _bind(machine, definitions.find(machine, later, name, site), receiver, site)
    return None


def _name_of_class(owner: Value) -> str:
    if isinstance(owner, External):
        is_class = owner.name.startswith("builtins.") or owner.last[:1].isupper()
        return owner.last if is_class else ""
    return owner.node.name if isinstance(owner, Class) else ""


def _binding(member: Value) -> str | None:
    inner = None if isinstance(member, (Bound, Partial)) else function_in(member)
    return inner.binding if inner else None


def _bind(machine: Machine, member: Value | None, receiver: Value, site: Site) -> Value | None:
    if member is None:
        return None
    bound, binding = bound_to(member, receiver), _binding(member)
    if binding == "cached" and isinstance(receiver, Model) and isinstance(member, Function):
        with machine.within(replace(machine.context, once=True)):
            value = calls.call(machine, bound, Call(site))
        machine.store(receiver, member.name, value, site)
        receiver.parts.append(value)
        return value
    return calls.call(machine, bound, Call(site)) if binding in ("property", "cached") else bound


def bound_to(member: Value, receiver: Value) -> Value:
    binding = _binding(member)
    if binding == "class" and isinstance(receiver, Instance):
        return Bound(member, receiver.of)
    return member if binding in (None, "static") else Bound(member, receiver)


def part_of(machine: Machine, owner: HeapObject, name: str, site: Site) -> Value:
    """An attribute that nothing in sight has set. It is the same unknown at each read."""
    whole = owner.origin if isinstance(owner, Node) else owner
    if name not in whole.cells:
        if isinstance(owner, Node) and (owner.origin.parents or owner.origin.weight_owner):
            return _field_of(machine, owner, name, site)
        whole.cells[name] = unknown_part(machine, whole, name, site)
    machine.access(Read, site, whole, name, whole.cells[name])
    return machine.narrow(whole.cells[name])


def unknown_part(machine: Machine, whole: HeapObject, name: str, site: Site) -> Node:
    part = machine.node(site, Op.PART, name=name)
    part.context, part.time, part.guard = whole.context, whole.time, whole.guard
    if isinstance(whole, Node):
        part.whole = whole
    elif isinstance(whole, Model):
        whole.parts.append(part)
    return part


def _field_of(machine: Machine, owner: Node, name: str, site: Site) -> Node:
    """A field of a computed value, such as `output.loss`, has that value's history."""
    key, known = (owner.origin, name), machine.memos.fields
    field = dataflow.derive(machine, site, Op.PART, [owner], Unknown)
    field.name, field.whole, field.alias_of = name, owner.origin, known.get(key)
    known.setdefault(key, field)
    return field


def write(machine: Machine, owner: Value, name: str, value: Value, site: Site) -> Value:
    if isinstance(owner, ModuleRef):
        if scope := names.scope_of(machine, owner, site):
            names.write_to(machine, scope, name, value, site)
    elif isinstance(owner, Instance) and (
        setter := defined(machine, owner, f"{name}.setter", site)
    ):
        calls.call(machine, setter, Call(site, [value]))
    elif write_by_overlay(machine, owner, name, value, site):
        pass
    elif isinstance(obj := identity(owner), HeapObject):
        machine.access(Write, site, obj, name, value)
        store_part(machine, obj, name, value, site)
        if isinstance(obj, Model) and not isinstance(value, Const):
            obj.parts.append(value)
    else:
        machine.record(Escape, site, values=[value], callee="")
    return NONE


def store_part(machine: Machine, obj: HeapObject, name: str, value: Value, site: Site) -> None:
    """An object from out of sight has a value there already, which a test may leave in place."""
    is_first = isinstance(obj, Unknown) and isinstance(value, Const) and name not in obj.cells
    if is_first and not machine.conditions.implies(obj.guard, machine.guard):
        machine.store(obj, name, unknown_part(machine, obj, name, site), site)
    machine.store(obj, name, value, site)


def write_by_overlay(machine: Machine, owner: Value, name: str, value: Value, site: Site) -> bool:
    handlers = machine.overlay.write.of(owner, name)
    return any(each(machine, owner, name, value, site) is not None for each in handlers)
