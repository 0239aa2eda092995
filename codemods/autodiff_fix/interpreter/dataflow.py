"""Builds the data-flow graph: the node that an operation, a use or an item gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from autodiff_fix.execution import operations
from autodiff_fix.execution.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.execution.events import InPlace
from autodiff_fix.execution.measured import Operation
from autodiff_fix.execution.values import (
    CONTENT,
    Array,
    Choice,
    Const,
    Cut,
    HeapObject,
    Items,
    Kind,
    Lazy,
    Model,
    Node,
    Number,
    Op,
    Table,
    Tensor,
    Unknown,
    Value,
    options_of,
)
from autodiff_fix.interpreter.machine import Machine
from autodiff_fix.sources.sites import Site

Parents = tuple[tuple[Guard, Node], ...]
_MAY_HAVE_GRAPH = (Tensor, Unknown)
_PRECEDENCE = {Number: 0, Array: 1, Unknown: 2, Tensor: 3}


def parents_in(machine: Machine, values: Iterable[Value], site: Site) -> Parents:
    """The nodes in the values, each with the condition under which it is there."""
    found: list[tuple[Guard, Node]] = []
    seen: set[Value] = set()
    for value in values:
        if isinstance(value, Node):
            found.append((ALWAYS, value))
        elif type(value) is not Const:
            _gather(machine, ALWAYS, value, site, found, seen)
    return tuple(found)


def _gather(
    machine: Machine,
    guard: Guard,
    value: Value,
    site: Site,
    found: list[tuple[Guard, Node]],
    seen: set[Value],
) -> None:
    both = machine.conditions.both
    if isinstance(value, Node):
        found.append((guard, value))
    elif isinstance(value, (Choice, Items, Table)):
        if value not in seen:
            seen.add(value)
            for inner, entry in entries_of(value):
                if type(entry) is not Const and (joint := both(guard, inner)) != NEVER:
                    _gather(machine, joint, entry, site, found, seen)
    elif isinstance(value, Model) and value.is_network:
        found.append((guard, weights_of(machine, value, site, partial=True)))
    elif isinstance(value, Lazy):
        value.run(
            lambda item: _gather(machine, both(guard, machine.guard), item, site, found, seen)
        )


def entries_of(value: Choice | Items | Table) -> tuple[tuple[Guard, Value], ...]:
    if isinstance(value, Table):
        return (*((ALWAYS, entry) for entry in value.cells.values()), *value.others)
    return value.options if isinstance(value, Choice) else value.entries


def derive(
    machine: Machine,
    site: Site,
    op: str,
    inputs: Sequence[Value],
    kind: Kind | None = None,
    *,
    cut: Cut | None = None,
    weight_owner: HeapObject | None = None,
    saves: bool | None = None,
    dtype: str | None = None,
    operation: Operation | None = None,
) -> Node:
    """The table says what `op` does, unless the caller has a better row or says so itself."""
    parents = parents_in(machine, inputs, site)
    operation = operation or operations.KNOWN.get(op)
    if kind is None:
        kind = Number
        for _, parent in parents:
            if _PRECEDENCE[parent.kind] > _PRECEDENCE[kind]:
                kind = parent.kind
    if cut is None and operation and not operation.is_differentiable:
        cut = Cut.DISCRETE
        dtype = dtype or (operations.INTEGER if operation.gradient == "integer" else None)
    if cut is None and machine.context.no_grad:
        cut = Cut.NO_GRAD
    if cut is None and machine.grad_is_off and not machine.context.enables_grad:
        cut = Cut.DISCRETE
    keeps = saves
    if saves is None:
        keeps = operation.keeps if operation else False if op.startswith("<") else None
        saves = keeps is not False
    if weight_owner is not None or (saves and kind.kind in _MAY_HAVE_GRAPH):
        machine.activity += 1
    node = machine.vertex(site, op, kind, parents, None, dtype or _inherited_dtype(parents))
    node.cut, node.weight_owner, node.saves = cut, weight_owner, saves
    node.operation, node.operands, node.may_save_nothing = operation, inputs, keeps is None
    return node


def may_save(node: Node) -> Node:
    """Nothing in sight says whether the operation keeps tensors for the backward pass."""
    if node.kind in _MAY_HAVE_GRAPH:
        node.saves = node.may_save_nothing = True
    return node


def write_in_place(
    machine: Machine, site: Site, target: Value, operands: list[Value]
) -> list[InPlace]:
    """Records the write, for each tensor that the target may be."""
    is_recorded = not machine.context.no_grad and (
        machine.context.enables_grad or not machine.grad_is_off
    )
    writes = []
    for guard, node in options_of(target):
        if isinstance(node, _MAY_HAVE_GRAPH):
            write = machine.record(
                InPlace, site, target=node, operands=operands, is_recorded=is_recorded
            )
            write.guard = machine.conditions.both(write.guard, guard)
            writes.append(write)
    return writes


def _inherited_dtype(parents: Parents) -> str | None:
    of_array = None
    for _, parent in parents:
        if parent.dtype and isinstance(parent, Tensor):
            return parent.dtype
        if parent.dtype and isinstance(parent, Array):
            of_array = of_array or parent.dtype
    return of_array


def used(machine: Machine, value: Value, site: Site) -> Value:
    """The value as read at this place."""
    if isinstance(value, Node):
        if value.parents or value.weight_owner is not None:
            parents: Parents = ((ALWAYS, value),)
            if value.cells and isinstance(content := value.cells.get(CONTENT), Node):
                parents += ((ALWAYS, content),)
            origin = value.alias_of or value
            return machine.vertex(site, Op.USE, value.kind, parents, origin, value.dtype)
    elif type(value) is Choice:
        return Choice(tuple([(guard, used(machine, each, site)) for guard, each in value.options]))
    machine.plain_reads.add(site.node)
    return value


def weights_of(
    machine: Machine, weight_owner: HeapObject, site: Site, *, partial: bool = False
) -> Node:
    return machine.node(site, Op.WEIGHTS, Unknown, weight_owner=weight_owner, partial=partial)


def weight_of(machine: Machine, weight_owner: HeapObject, site: Site, *, partial: bool) -> Node:
    return machine.node(site, Op.WEIGHT, Tensor, weight_owner=weight_owner, partial=partial)


def leaf(machine: Machine, site: Site, dtype: str | None = None) -> Node:
    """A tensor that gradients are collected for."""
    node = machine.node(site, Op.VARIABLE, Tensor, dtype=dtype)
    node.weight_owner = node
    return node


def element_of(machine: Machine, whole: Node, site: Site, *, partial: bool = False) -> Node:
    origin = whole.origin
    if origin.op == Op.WEIGHTS and origin.weight_owner:
        return weight_of(machine, origin.weight_owner, site, partial=partial or origin.partial)
    element = derive(machine, site, Op.ELEMENT, [whole], whole.kind)
    element.whole, element.name = origin, origin.name
    return element


def indexed(machine: Machine, whole: Node, index: Value, site: Site) -> Node:
    """Numbers and slices give a view. A tensor, a list or a mask gives a copy, and is saved."""
    element = element_of(machine, whole, site, partial=True)
    if element.op == Op.ELEMENT:
        is_basic = is_basic_index(index)
        element.operation = operations.KNOWN["slice" if is_basic else "index"]
        element.operands = whole, index
        if not is_basic and (whole.origin.parents or whole.origin.weight_owner):
            may_save(element)
    return element


def is_basic_index(index: Value) -> bool:
    if isinstance(index, Choice):
        return all(is_basic_index(option) for _, option in index.options)
    if isinstance(index, Items):
        is_tuple = index.type_name == "tuple" and all(is_basic_index(e) for _, e in index.entries)
        return is_tuple or index.type_name == "slice"
    is_number = isinstance(index, Number) and index.origin.op not in ("tolist", "range", Op.COUNT)
    return is_number or isinstance(index, Const)


def subject_of(node: Node) -> tuple[HeapObject, bool] | None:
    """Whose weights the node stands for, and whether only some, if it stands for weights."""
    origin = node.origin
    if origin.op == Op.DATA and origin.whole:
        return subject_of(origin.whole)
    if origin.weight_owner and (origin.is_leaf or origin.op in (Op.WEIGHT, Op.WEIGHTS)):
        return origin.weight_owner, origin.partial
    return None


def map_nodes(machine: Machine, value: Value, change: Callable[[Node], Value]) -> Value:
    """A copy of the value with each node replaced. It is the same value if none changes."""
    open_containers: set[Value] = set()

    def visit(current: Value) -> Value:
        if isinstance(current, Node):
            return change(current)
        if not isinstance(current, (Choice, Items, Table)) or current in open_containers:
            return current
        open_containers.add(current)
        old = entries_of(current)
        new = tuple((guard, visit(entry)) for guard, entry in old)
        open_containers.discard(current)
        if all(after is before for (_, after), (_, before) in zip(new, old, strict=True)):
            return current
        if isinstance(current, Choice):
            return Choice(new)
        if isinstance(current, Items):
            shape = {"exact": current.exact, "type_name": current.type_name}
            fields = dict(zip(current.cells, (entry for _, entry in new), strict=False))
            return machine.make(Items, current.site, entries=new, cells=fields, **shape)
        cells = {key: entry for key, (_, entry) in zip(current.cells, new, strict=False)}
        others = new[len(cells) :]
        return machine.make(Table, current.site, cells=cells, others=others, keys=current.keys)

    return visit(value)
