"""Python's built-in functions."""

from __future__ import annotations

import ast
import builtins

from autodiff_fix.execution import limits
from autodiff_fix.execution.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.execution.values import (
    NONE,
    Choice,
    Class,
    Const,
    Cut,
    External,
    Instance,
    Items,
    Lazy,
    Model,
    Node,
    Number,
    Op,
    Super,
    Table,
    Tensor,
    Unknown,
    Value,
    contents,
    function_in,
    identity,
    key_of,
    nodes_in,
)
from autodiff_fix.interpreter import (
    assignments,
    attributes,
    calls,
    containers,
    dataflow,
    loops,
    opaque_calls,
    truth,
)
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import IS_INSTANCE
from autodiff_fix.sources.ast_queries import argument, last_name
from autodiff_fix.sources.sites import Site

_TO_HOST = frozenset({"float", "int", "round"})
_DESCRIBES = frozenset(
    {"len", "str", "repr", "print", "format", "id", "hash", "any", "all", "bool"}
)
_NUMBER_TYPES = ("builtins.float", "builtins.int", "numbers.Number", "numbers.Real")


def call(machine: Machine, name: str, given: Call) -> Value:
    site, first = given.site, given.first
    if key := function_in(given.keywords.get("key")):
        machine.run.skipped.append(key.site)
    if name in _TO_HOST:
        return dataflow.derive(machine, site, name, given.values, Number, cut=Cut.HOST)
    if name == "len" and isinstance(first, Items) and first.exact:
        return Const(len(first.entries))
    if name == "len" and isinstance(first, Instance) and "__len__" in first.of.members:
        return calls.call_method(machine, first, "__len__", Call(site))
    if name == "bool" and isinstance(first, Const):
        return Const(bool(first.value))
    if name in _DESCRIBES:
        return dataflow.derive(machine, site, name, given.values, Number, cut=Cut.DISCRETE)
    if name in ("sum", "abs", "pow", "min", "max"):
        return dataflow.derive(machine, site, name, given.values, saves=name in ("abs", "pow"))
    for handler in (_sequences, _objects):
        if (result := handler(machine, name, given)) is not None:
            return result
    return opaque_calls.call(machine, name, given)


def _sequences(machine: Machine, name: str, given: Call) -> Value | None:
    site, first = given.site, given.first
    match name:
        case "list" | "tuple" | "set" | "sorted" | "reversed" | "frozenset":
            if isinstance(first, Node) and first.origin.op == Op.WEIGHTS:
                return first
            source = first if given.values else machine.items(site, [])
            items = loops.collect(machine, source, site, "tuple" if name == "tuple" else "list")
            items.entries = items.entries[::-1] if name == "reversed" else items.entries
            items.exact &= name != "sorted"
            return items
        case "dict":
            table = containers.new_table(machine, site)
            containers.table_method(machine, table, "update", given)
            return table
        case "range":
            return _range(machine, given)
        case "enumerate":
            return _enumerate(machine, first, site, from_zero=given.values[1:] in ([], [Const(0)]))
        case "zip":
            return _zip(machine, given)
        case "map" | "filter" if len(given.positional) == 2:
            return _mapped(machine, name, first, given.positional[1], site)
        case "iter":
            return first if isinstance(first, Node) else machine.unknown(site)
        case "next" if isinstance(first, Node):
            return dataflow.element_of(machine, first, site, partial=True)
        case "next":
            return machine.node(site, Op.ELEMENT)
    return None


def _range(machine: Machine, given: Call) -> Value:
    site, bounds = given.site, [getattr(each, "value", None) for each in given.positional]
    # Going through the indices of a known list must reach each of its items.
    is_length = last_name(argument(site.node, 0, "") or site.node) == "len"
    if (
        bounds[1:] == []
        and bounds[:1] != []
        and bounds[0] in range(limits.UNROLLED_ITEMS + 1 if is_length else 3)
    ):
        return machine.items(site, map(Const, range(bounds[0] or 0)), "range")
    is_tensor = any(isinstance(b, Tensor) for b in given.positional)
    if is_tensor:
        return machine.node(site, "range", Tensor)
    return machine.node(site, Op.COUNT if bounds[1:] == [] or bounds[0] == 0 else "range", Number)


def _enumerate(machine: Machine, source: Value, site: Site, *, from_zero: bool) -> Lazy:
    def run(consumer: loops.Consumer) -> bool:
        depth = len(machine.context.iterations)

        def pair(item: Value) -> None:
            iterations = machine.context.iterations[depth:]
            index: Value = machine.number(site)
            if from_zero and len(iterations) == 1:
                index = (
                    Const(iterations[0].number)
                    if iterations[0].loop.unrolled
                    else loops.counter(machine, site)
                )
            consumer(machine.items(site, [index, item]))

        return loops.iterate(machine, source, site, pair)

    return Lazy(run)


def _zip(machine: Machine, given: Call) -> Value:
    site = given.site
    if given.is_open:
        return opaque_calls.call(machine, "zip", given)
    sources = [
        each if isinstance(each, Node) else loops.collect(machine, each, site)
        for each in given.positional
    ]
    known = [each for each in sources if isinstance(each, Items) and each.entries]

    def row(position: int) -> Items:
        return machine.items(site, (_column(machine, each, position, site) for each in sources))

    if known:
        exact = [len(each.entries) for each in known if each.exact]
        count = min(exact) if exact else max(len(each.entries) for each in known)
        entries = tuple((ALWAYS, row(position)) for position in range(count))
        return machine.make(Items, site, entries=entries, exact=bool(exact))

    def run(consumer: loops.Consumer) -> bool:
        loops.twice(machine, site, lambda: consumer(row(0)))
        return False

    return Lazy(run)


def _column(machine: Machine, source: Node | Items, position: int, site: Site) -> Value:
    if isinstance(source, Node):
        return dataflow.element_of(machine, source, site)
    return source.entries[position][1] if position < len(source.entries) else machine.unknown(site)


def _mapped(machine: Machine, name: str, function: Value, source: Value, site: Site) -> Lazy:
    def run(consumer: loops.Consumer) -> bool:
        def each(item: Value) -> None:
            result = item if function == NONE else calls.call(machine, function, Call(site, [item]))
            if name == "map":
                consumer(result)
            else:
                containers.only_if(machine, truth.truth(machine, result), lambda: consumer(item))

        return loops.iterate(machine, source, site, each)

    return Lazy(run)


def _objects(machine: Machine, name: str, given: Call) -> Value | None:
    site, first, second = given.site, given.first, given.get(1)
    attribute = second.value if isinstance(second, Const) else None
    match name:
        case "isinstance" if second is not None:
            return is_instance(machine, first, second, site)
        case "super":
            frame = next((f for f in machine.context.frame.stack() if f.receiver), None)
            if frame and frame.receiver and frame.function and frame.function.owner:
                return Super(frame.receiver, frame.function.owner)
        case "type" if isinstance(first, Items):
            return External(f"builtins.{first.type_name}")
        case "type" if isinstance(first, Instance):
            return first.of
        case "hasattr" if isinstance(attribute, str):
            guard = truth.for_options(machine, first, lambda v: _has(machine, v, attribute, site))
            if attribute in machine.vocabulary.tensor_methods:
                _doubt_unless_tensor(machine, first, guard, site)
            return truth.boolean(machine, guard, site)
        case "getattr" if isinstance(attribute, str):
            default = given.get(2)
            if default is not None and _has(machine, first, attribute, site) == NEVER:
                return default
            return attributes.read(machine, first, attribute, site)
        case "setattr" if isinstance(attribute, str):
            return attributes.write(machine, first, attribute, given.get(2) or NONE, site)
        case "delattr" if isinstance(attribute, str):
            return attributes.write(machine, first, attribute, NONE, site)
        case "getattr" | "setattr" | "eval" | "exec":
            machine.lose_track(site, f"`{name}` is given a name that is only known at run time")
            if name == "setattr" and isinstance(first, Instance):
                _set_any_tensor(machine, first, given.get(2) or NONE, site)
    return None


def _set_any_tensor(machine: Machine, owner: Instance, value: Value, site: Site) -> None:
    """A loop that detaches or resets all of an object's state looks like this."""
    is_empty = value == NONE or (isinstance(value, Items) and not value.entries)
    if is_empty or (isinstance(value, Node) and value.origin.cut is Cut.DETACH):
        for name, old in list(owner.cells.items()):
            if any(node.parents for node in nodes_in(old)):
                attributes.write(machine, owner, name, value, site)


def _has(machine: Machine, owner: Value, name: str, site: Site) -> Guard:
    if isinstance(owner, Instance):
        return NEVER if attributes.defined(machine, owner, name, site) is None else ALWAYS
    if name in machine.vocabulary.tensor_methods and isinstance(
        owner, (Tensor, Const, Items, Table)
    ):
        return ALWAYS if isinstance(owner, Tensor) else NEVER
    return truth.unknown_test(machine, "hasattr", key_of(owner), name)


def is_instance(machine: Machine, value: Value, types: Value, site: Site) -> Value:
    def test(option: Value) -> Guard:
        result = NEVER
        for each in contents(types):
            told = isinstance(each, External) and machine.dispatch(
                option, IS_INSTANCE, Call(site, [each])
            )
            known = told == Const(True) if told else _is_of_type(machine, option, each)
            guard = ALWAYS if known else NEVER
            if known is None:
                guard = truth.unknown_test(machine, "isinstance", identity(option), key_of(each))
            result = machine.conditions.either(result, guard)
        return result

    guard = truth.for_options(machine, value, test)
    if any(getattr(e, "name", "") in machine.vocabulary.tensor_types for e in contents(types)):
        _doubt_unless_tensor(machine, value, guard, site)
    elif any(getattr(each, "name", "") in _NUMBER_TYPES for each in contents(types)):
        _doubt_unless_tensor(machine, value, machine.conditions.negate(guard), site)
    return truth.boolean(machine, guard, site)


def _doubt_unless_tensor(machine: Machine, value: Value, is_tensor: Guard, test: Site) -> None:
    """Where an `if` cuts a tensor's graph, or stops at one, what goes on may have no graph."""
    name = argument(test.node, 0, "")
    branch = next((e for e in test.ancestors() if isinstance(e.node, ast.If | ast.IfExp)), None)
    if is_tensor in (ALWAYS, NEVER) or not isinstance(name, ast.Name) or branch is None:
        return
    code = branch.file.lines_of(branch.node)
    is_cut = any(f"{name.id}.{each}" in code for each in machine.vocabulary.cutting_methods)
    if not is_cut and not any(isinstance(e, ast.Break) for e in ast.iter_child_nodes(branch.node)):
        return

    def doubted(node: Node) -> Node:
        if not node.parents or not isinstance(node, Unknown):
            return node
        other = dataflow.derive(machine, test, Op.MERGE, [node], Unknown)
        other.doubtful = other.may_cut = True
        return other

    # Twice as many options might be merged, and then the test would tell none apart.
    kept = NEVER if isinstance(value, Choice) else is_tensor
    otherwise = machine.conditions.negate(kept), dataflow.map_nodes(machine, value, doubted)
    assignments.rebind(machine, name, machine.choose([(kept, value), otherwise], test))


def _is_of_type(machine: Machine, value: Value, wanted: Value) -> bool | None:
    if isinstance(wanted, Class):
        names = (getattr(each, "name", "") for each in wanted.foreign_bases)
        if isinstance(value, Tensor) and machine.vocabulary.tensor_types.isdisjoint(names):
            return False
        is_open = isinstance(value, Node) or getattr(value, "type_name", "") == "namedtuple"
        return None if is_open else isinstance(value, Instance) and wanted in value.of.lineage
    if not isinstance(wanted, External):
        return None
    is_builtin = wanted.name.startswith("builtins.")
    is_on_host = is_builtin or wanted.name in machine.vocabulary.host_types
    is_tensor_type = wanted.name in machine.vocabulary.tensor_types
    if isinstance(value, Node):
        is_tensor = isinstance(value, Tensor) and value.origin.op not in (Op.GRADIENT, Op.MERGE)
        if is_tensor_type and not isinstance(value, Unknown):
            return isinstance(value, Tensor)
        return False if is_on_host and is_tensor else None
    if isinstance(value, Const):
        python_type = getattr(builtins, wanted.last, None) if is_builtin else None
        if isinstance(python_type, type):
            return isinstance(value.value, python_type)
        return False if is_tensor_type or value == NONE else None
    if isinstance(value, (Items, Table)) and is_builtin:
        return wanted.last == (
            value.type_name.removeprefix("named") if isinstance(value, Items) else "dict"
        )
    if isinstance(value, (Items, Table, Model)) and (is_on_host or is_tensor_type):
        return False
    return None
