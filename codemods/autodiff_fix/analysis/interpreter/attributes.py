"""Reading and writing attributes."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from autodiff_fix.analysis.events import (
    Escape,
    Freeze,
    Overwrite,
    Read,
    TreatedAsModel,
    Write,
    Zero,
)
from autodiff_fix.analysis.graph import is_uncut, upstream
from autodiff_fix.analysis.interpreter import calls, definitions, names, tensors, truth
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.syntax import Site
from autodiff_fix.analysis.values import (
    NONE,
    Bound,
    Choice,
    Class,
    Const,
    Cut,
    External,
    Function,
    Instance,
    Kind,
    Layer,
    Method,
    Model,
    ModuleRef,
    Node,
    Op,
    Optimizer,
    Partial,
    Super,
    Thing,
    Traced,
    Value,
    flag,
    function_in,
    identity,
)
from autodiff_fix.frameworks import operations, tensorflow, torch
from autodiff_fix.frameworks.names import canonical


def read(machine: Machine, owner: Value, name: str, site: Site) -> Value:
    if isinstance(owner, Choice):
        return machine.fork(owner, site, lambda each: read(machine, each, name, site))
    if (found := defined(machine, owner, name, site)) is not None:
        return found
    if isinstance(owner, Node):
        return _of_node(machine, owner, name, site)
    if isinstance(owner, Model):
        return _of_model(machine, owner, name, site)
    if isinstance(owner, Traced) and name == "python_function":
        return owner.target
    if isinstance(owner, Optimizer) and name not in ("step", "zero_grad", "apply_gradients"):
        return part_of(machine, owner, name, site)
    return Method(owner, name) if isinstance(owner, Thing) else machine.unknown(site, name)


def defined(machine: Machine, owner: Value, name: str, site: Site) -> Value | None:
    """An attribute that the program has set or defined, or that names part of a module."""
    if not isinstance(owner, Thing):
        return _of_namespace(machine, owner, name, site)
    thing = (owner.alias_of or owner) if type(owner) is Node else owner
    if name in thing.cells:
        value = machine.narrow(thing.cells[name])
        machine.access(Read, site, thing, name, value)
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
    if isinstance(owner, External):
        return of_external(owner.name, name)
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


@lru_cache(maxsize=10_000)
def of_external(owner: str, name: str) -> External:
    return External(canonical(f"{owner}.{name}"))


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


def part_of(machine: Machine, owner: Thing, name: str, site: Site) -> Value:
    """An attribute that nothing in sight has set. It is the same unknown at each read."""
    whole = owner.origin if isinstance(owner, Node) else owner
    if name not in whole.cells:
        if isinstance(owner, Node) and (owner.origin.parents or owner.origin.holder):
            return _field_of(machine, owner, name, site)
        whole.cells[name] = unknown_part(machine, whole, name, site)
    machine.access(Read, site, whole, name, whole.cells[name])
    return machine.narrow(whole.cells[name])


def unknown_part(machine: Machine, whole: Thing, name: str, site: Site) -> Node:
    part = machine.node(site, Op.PART, name=name)
    part.context, part.time, part.guard = whole.context, whole.time, whole.guard
    if isinstance(whole, Node):
        part.whole = whole
    elif isinstance(whole, Model):
        whole.parts.append(part)
    return part


def _field_of(machine: Machine, owner: Node, name: str, site: Site) -> Node:
    """A field of a computed value, such as `output.loss`, has that value's history."""
    key = ("field", owner.origin, name)
    field = tensors.derive(machine, site, Op.PART, [owner], Kind.UNKNOWN)
    field.name, field.whole, field.alias_of = name, owner.origin, machine.memo.get(key)
    machine.memo.setdefault(key, field)
    return field


def _of_model(machine: Machine, model: Model, name: str, site: Site) -> Value:
    if name in tensorflow.ALL_WEIGHTS and (not isinstance(model, Instance) or model.is_network):
        return tensors.weights_of(machine, model, site)
    if isinstance(model, Layer) and name in torch.ONE_WEIGHT | tensorflow.ONE_WEIGHT:
        return tensors.weight_of(machine, model, site, partial=True)
    if name == "losses" and model.is_keras:
        # Computed from the weights when it is read, and from the last call's activations.
        return tensors.derive(machine, site, "losses", [], Kind.UNKNOWN, holder=model, saves=True)
    if name == "module" and not model.is_keras:
        return model
    return part_of(machine, model, name, site)


def _of_node(machine: Machine, node: Node, name: str, site: Site) -> Value:
    is_tensor = node.kind is not Kind.UNKNOWN
    has_history = is_tensor or bool(node.origin.parents)
    if name == "grad":
        return tensors.gradient_of(machine, node, site)
    if name == "data" and has_history:
        data = tensors.derive(machine, site, Op.DATA, [node], Kind.TENSOR, cut=Cut.DETACH)
        data.whole = node.origin
        return data
    if name == "requires_grad" and tensors.subject_of(node):
        return Const(True)
    if name == "requires_grad":
        return truth.boolean(machine, truth.unknown_test(machine, name, node.origin), site)
    if name in operations.METADATA and has_history:
        return machine.number(site)
    if name in tensorflow.ALL_WEIGHTS and name != "weights" and not is_tensor:
        machine.emit(TreatedAsModel, site, subject=node.origin)
        return tensors.weights_of(machine, node.origin, site)
    if name == "value" and (found := tensors.subject_of(node)):
        return (
            node
            if node.origin.is_leaf
            else tensors.weight_of(machine, found[0], site, partial=found[1])
        )
    if is_tensor or (name in ("T", "mT") and has_history):
        return tensors.derive(machine, site, name, [node], saves=False)
    return part_of(machine, node, name, site)


def write(machine: Machine, owner: Value, name: str, value: Value, site: Site) -> Value:
    if isinstance(owner, ModuleRef):
        if scope := names.scope_of(machine, owner, site):
            names.write_to(machine, scope, name, value, site)
    elif isinstance(owner, Instance) and (
        setter := defined(machine, owner, f"{name}.setter", site)
    ):
        calls.call(machine, setter, Call(site, [value]))
    elif isinstance(owner, Node) and _changes_tensor(machine, owner, name, value, site):
        pass
    elif isinstance(thing := identity(owner), Thing):
        machine.access(Write, site, thing, name, value)
        machine.store(thing, name, value, site)
        if isinstance(thing, Model) and not isinstance(value, Const):
            thing.parts.append(value)
        if (
            isinstance(thing, Layer)
            and isinstance(value, Node)
            and (found := tensors.subject_of(value))
            and isinstance(found[0], Model)
        ):
            # Tied weights: whoever trains one of the two layers trains the other.
            thing.parts.append(found[0])
            found[0].parts.append(thing)
        if name == "trainable":
            machine.activity += 1
    else:
        machine.record(Escape, site, values=[value], callee="")
    return NONE


def _changes_tensor(machine: Machine, node: Node, name: str, value: Value, site: Site) -> bool:
    subject, partial = tensors.subject_of(node) or (node.origin, False)
    if name == "requires_grad":
        set_requires_grad(machine, node, flag(value, False), site)
    elif name == "grad":
        machine.emit(Zero, site, subject=subject, partial=partial)
    elif name == "data" and tensors.subject_of(node):
        machine.emit(Overwrite, site, subject=subject, partial=partial, noticed=False)
    else:
        return False
    return True


def set_requires_grad(machine: Machine, node: Node, wanted: bool | None, site: Site) -> None:
    origin = node.origin
    subject, partial = tensors.subject_of(node) or (origin, False)
    machine.emit(
        Freeze,
        site,
        subject=subject,
        partial=partial,
        frozen=None if wanted is None else not wanted,
    )
    if subject is origin and origin.holder is None and wanted is not False:
        if origin.kind is Kind.TENSOR or origin.cut:
            _make_leaf(machine, origin, site)
        else:
            machine.emit(TreatedAsModel, site, subject=origin)


def _make_leaf(machine: Machine, node: Node, site: Site) -> None:
    """If nothing behind it required a gradient, its history was never recorded."""
    made_here: set[Node] = machine.memo.setdefault(("leaves", site), set())
    behind = upstream([node], is_uncut)
    if node.cut is None and not any(each.holder and each not in made_here for each in behind):
        node.cut = Cut.DISCRETE
    node.holder = node
    made_here.add(node)
