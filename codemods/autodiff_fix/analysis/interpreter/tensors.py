"""Builds the graph: what an operation, a method or an attribute of a tensor gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from autodiff_fix.analysis.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.analysis.events import GradientRead, Overwrite, Zero
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.syntax import Site
from autodiff_fix.analysis.values import (
    Choice,
    Const,
    Cut,
    External,
    Instance,
    Items,
    Kind,
    Layer,
    Lazy,
    Node,
    Op,
    Table,
    Thing,
    Value,
    contents,
)
from autodiff_fix.frameworks import operations

Parents = tuple[tuple[Guard, Node], ...]
# The cell of a TensorFlow variable that holds what was last assigned to it.
CONTENT = "<content>"
_MAY_HAVE_GRAPH = (Kind.TENSOR, Kind.UNKNOWN)
_PRECEDENCE = {Kind.NUMBER: 0, Kind.ARRAY: 1, Kind.UNKNOWN: 2, Kind.TENSOR: 3}


def parents_in(machine: Machine, values: Iterable[Value], site: Site) -> Parents:
    """The nodes in the values, each with the condition under which it is there."""
    found: list[tuple[Guard, Node]] = []
    seen: set[Value] = set()
    for value in values:
        if type(value) is Node:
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
    elif isinstance(value, Layer) or (isinstance(value, Instance) and value.is_network):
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
    inputs: Iterable[Value],
    kind: Kind | None = None,
    *,
    cut: Cut | None = None,
    holder: Thing | None = None,
    saves: bool | None = None,
    dtype: str | None = None,
) -> Node:
    parents = parents_in(machine, inputs, site)
    if kind is None:
        kind = Kind.NUMBER
        for _, parent in parents:
            if _PRECEDENCE[parent.kind] > _PRECEDENCE[kind]:
                kind = parent.kind
    if cut is None and op in operations.NOT_DIFFERENTIABLE:
        cut, dtype = Cut.DISCRETE, dtype or (None if op == "one_hot" else operations.INTEGER)
    if cut is None and machine.context.no_grad:
        cut = Cut.NO_GRAD
    if cut is None and machine.grad_is_off and not machine.context.enables_grad:
        cut = Cut.DISCRETE
    if saves is None:
        saves = op not in operations.SAVES_NOTHING and not op.startswith("<")
    if holder is not None or (machine.is_script and saves and kind in _MAY_HAVE_GRAPH):
        machine.activity += 1
    node = machine.vertex(site, op, kind, parents, None, dtype or _inherited_dtype(parents))
    node.cut, node.holder, node.saves = cut, holder, saves
    return node


def _inherited_dtype(parents: Parents) -> str | None:
    of_array = None
    for _, parent in parents:
        if parent.dtype and parent.kind is Kind.TENSOR:
            return parent.dtype
        if parent.dtype and parent.kind is Kind.ARRAY:
            of_array = of_array or parent.dtype
    return of_array


def operate(machine: Machine, name: str, call: Call, kind: Kind | None = Kind.TENSOR) -> Value:
    """A framework's operation, with the tensor of a method as its first argument."""
    inputs = call.values
    if name.endswith("_as"):
        inputs = inputs[:1]  # The second only lends its shape or type.
    has_axis = "dim" in call.keywords or isinstance(getattr(call.get(1), "value", None), int)
    if name in operations.RETURNS_INDICES or (
        name in operations.RETURNS_INDICES_ALONG_AXIS and has_axis
    ):
        return derive(machine, call.site, Op.WITH_INDICES, inputs, kind, saves=True)
    return derive(machine, call.site, name, inputs, kind, dtype=dtype_argument(call))


def dtype_argument(call: Call) -> str | None:
    for value in call.values:
        if type(value) is External and value.last in operations.DTYPES:
            return operations.DTYPES[value.last]
        if type(value) is Const and value.value in operations.DTYPES:
            return operations.DTYPES[str(value.value)]
    return None


def used(machine: Machine, value: Value, site: Site) -> Value:
    """The value as read at this place."""
    if type(value) is Node:
        if value.parents or value.holder is not None:
            parents: Parents = ((ALWAYS, value),)
            if value.cells and isinstance(content := value.cells.get(CONTENT), Node):
                parents += ((ALWAYS, content),)
            origin = value.alias_of or value
            return machine.vertex(site, Op.USE, value.kind, parents, origin, value.dtype)
    elif type(value) is Choice:
        return Choice(tuple([(guard, used(machine, each, site)) for guard, each in value.options]))
    machine.plain_reads.add(site.node)
    return value


def weights_of(machine: Machine, holder: Thing, site: Site, *, partial: bool = False) -> Node:
    return machine.node(site, Op.WEIGHTS, Kind.UNKNOWN, holder=holder, partial=partial)


def weight_of(machine: Machine, holder: Thing, site: Site, *, partial: bool) -> Node:
    return machine.node(site, Op.WEIGHT, Kind.TENSOR, holder=holder, partial=partial)


def leaf(machine: Machine, site: Site, dtype: str | None = None) -> Node:
    """A tensor that gradients are collected for."""
    node = machine.node(site, Op.VARIABLE, Kind.TENSOR, dtype=dtype)
    node.holder = node
    return node


def element_of(machine: Machine, whole: Node, site: Site, *, partial: bool = False) -> Node:
    origin = whole.origin
    if origin.op == Op.WEIGHTS and origin.holder:
        return weight_of(machine, origin.holder, site, partial=partial or origin.partial)
    element = derive(machine, site, Op.ELEMENT, [whole], whole.kind)
    element.whole, element.name = origin, origin.name
    return element


def subject_of(node: Node) -> tuple[Thing, bool] | None:
    """Whose weights the node stands for, and whether only some, if it stands for weights."""
    origin = node.origin
    if origin.op == Op.DATA and origin.whole:
        return subject_of(origin.whole)
    if origin.holder and (origin.is_leaf or origin.op in (Op.WEIGHT, Op.WEIGHTS)):
        return origin.holder, origin.partial
    return None


def gradient_of(machine: Machine, node: Node, site: Site) -> Node:
    subject, partial = subject_of(node) or (node.origin, False)
    machine.emit(GradientRead, site, subject=subject, partial=partial)
    return machine.node(site, Op.GRADIENT, Kind.TENSOR, whole=node.origin)


def change_in_place(machine: Machine, node: Node, site: Site, *, zeroes: bool = False) -> bool:
    """Record an in-place change of weights or of their gradient. False if it is neither."""
    origin = node.origin
    through_data = origin.op == Op.DATA
    if through_data and origin.whole:
        origin = origin.whole
    if origin.op == Op.GRADIENT and origin.whole:
        if zeroes:
            holder, partial = subject_of(origin.whole) or (origin.whole, False)
            machine.emit(Zero, site, subject=holder, partial=partial)
        return True
    if found := subject_of(origin):
        machine.emit(Overwrite, site, subject=found[0], partial=found[1], noticed=not through_data)
    return found is not None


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


def literal_dtype(value: Value) -> str | None:
    """The type that TensorFlow gives to Python numbers."""
    numbers = list(contents(value))
    if not all(
        isinstance(each, Const) or getattr(each, "kind", None) is Kind.NUMBER for each in numbers
    ):
        return None
    is_whole = all(isinstance(getattr(each, "value", None), int) for each in numbers)
    return operations.INTEGER if is_whole else "float32"
