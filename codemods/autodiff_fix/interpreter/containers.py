"""Lists, tuples and dicts."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from autodiff_fix.execution import limits
from autodiff_fix.execution.conditions import ALWAYS, NEVER
from autodiff_fix.execution.events import Append, Delete, Escape, Read, Write
from autodiff_fix.execution.values import (
    NONE,
    Array,
    Const,
    Guarded,
    Instance,
    Items,
    Lazy,
    Node,
    Op,
    Table,
    Tensor,
    Unknown,
    Value,
    contents,
    key_of,
    nodes_in,
)
from autodiff_fix.interpreter import attributes, calls, dataflow, loops, opaque_calls, unknown_lists
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import GET_ITEM, SET_ITEM
from autodiff_fix.sources.sites import Site

_MOST_SAMPLES = 64
ITEM = "[]"


def read(machine: Machine, whole: Value, index: Value, site: Site) -> Value:
    if (known := machine.dispatch(whole, GET_ITEM, Call(site, [index]))) is not None:
        return known
    if isinstance(index, Items) and index.type_name == "slice" and not isinstance(whole, Table):
        bounds = [entry.value if isinstance(entry, Const) else ... for _, entry in index.entries]
        is_known = all(bound is None or isinstance(bound, int) for bound in bounds)
        return cut(machine, whole, slice(*bounds) if is_known else None, site)
    if isinstance(whole, Table):
        return _look_up(machine, whole, index, site)
    if isinstance(whole, Instance):
        return calls.call_method(machine, whole, "__getitem__", Call(site, [index]))
    if isinstance(index, Const) and isinstance(index.value, int):
        return nth(machine, whole, index.value, site)
    if isinstance(whole, Items):
        position = _iteration_counted(index)
        if position is not None and _is_one_per_iteration(whole):
            return machine.narrow(whole.entries[position][1])
        return _any_item(machine, whole, key_of(index), site)
    if isinstance(whole, Unknown) and isinstance(index, Const):
        return attributes.part_of(machine, whole, str(index.value), site)
    if isinstance(whole, Node):
        return dataflow.indexed(machine, whole, index, site)
    return machine.unknown(site)


def _iteration_counted(index: Value) -> int | None:
    """A loop goes round twice, so its counter is 0 or stands for all the later iterations."""
    is_counter = isinstance(index, Node) and index.origin.op == Op.COUNTER
    return int(cast(Node, index).origin.truth == ALWAYS) if is_counter else None


def _is_one_per_iteration(items: Items) -> bool:
    return not items.exact and [guard for guard, _ in items.entries] == [ALWAYS, ALWAYS]


def _entry_key(table: Table, key: Value) -> tuple[Table, object]:
    counted = _iteration_counted(key)
    return table, key_of(key) if counted is None else counted


def nth(machine: Machine, whole: Value, position: int, site: Site) -> Value:
    if isinstance(whole, Items):
        machine.access(Read, site, whole, ITEM, whole)
        if whole.exact and -len(whole.entries) <= position < len(whole.entries):
            return machine.narrow(whole.entries[position][1])
        if 0 <= position < len(whole.head):
            return machine.narrow(whole.head[position])
        if position == -1 and whole.entries and _is_sure(machine, whole.entries[-1][0]):
            return whole.entries[-1][1]
        return _any_item(machine, whole, position, site)
    if not isinstance(whole, Node):
        return machine.unknown(site)
    if whole.origin.op == Op.WITH_INDICES and position in (1, -1):
        return dataflow.derive(machine, site, "indices", [whole], Tensor)
    if not isinstance(whole, Unknown) or whole.origin.parents:
        return dataflow.indexed(machine, whole, Const(position), site)
    key, known = (whole.origin, position), machine.memos.items
    if key not in known:
        known[key] = dataflow.element_of(machine, whole, site, partial=True)
    return known[key]


def _is_sure(machine: Machine, guard: int) -> bool:
    return machine.conditions.implies(machine.guard, guard)


def _any_item(machine: Machine, items: Items, key: object, site: Site) -> Value:
    samples = [entry for _, entry in items.entries]
    if len(samples) < 2 and not (samples and items.exact):
        samples.append(machine.node(site, Op.ELEMENT, doubtful=True))
    return machine.any_of(samples, (len(samples), key), site)


def cut(machine: Machine, whole: Value, bounds: slice | None, site: Site) -> Value:
    if isinstance(whole, Node):
        if whole.origin.op == Op.WEIGHTS and whole.origin.weight_owner:
            return dataflow.weights_of(machine, whole.origin.weight_owner, site, partial=True)
        return dataflow.derive(machine, site, "slice", [whole])
    if not isinstance(whole, Items):
        return machine.unknown(site)
    if whole.exact and bounds and bounds.step != 0:
        return machine.make(Items, site, entries=whole.entries[bounds], type_name=whole.type_name)
    if bounds in (slice(None, None, -1), slice(None), *map(_from, range(len(whole.head) + 1))):
        return machine.make(Items, site, entries=whole.entries[bounds], exact=False)
    return machine.make(Items, site, entries=_perhaps(machine, whole.entries), exact=False)


def _from(start: int) -> slice:
    return slice(start, None)


def _perhaps(machine: Machine, entries: tuple[Guarded, ...]) -> tuple[Guarded, ...]:
    conditions = machine.conditions
    return tuple(
        (conditions.both(g, conditions.fresh(conditions.arbitrary)), e) for g, e in entries
    )


def write(machine: Machine, whole: Value, index: Value, value: Value, site: Site) -> Value:
    if machine.dispatch(whole, SET_ITEM, Call(site, [index, value])) is not None:
        pass
    elif isinstance(whole, Table):
        machine.access(Write, site, whole, _cell(index) or ITEM, value)
        put(machine, whole, index, value, site)
    elif isinstance(whole, Items) and isinstance(index, Items) and isinstance(value, Items | Lazy):
        new = loops.collect(machine, value, site)  # First, since it may be drawn from the list.
        remove(machine, whole, site, everything=all(each == NONE for each in contents(index)))
        extend(machine, whole, new, site)
    elif isinstance(whole, Items):
        machine.access(Write, site, whole, ITEM, value)
        _replace_item(machine, whole, index, value, site)
    else:
        machine.record(Escape, site, values=[value], callee="", into=whole)
        if isinstance(whole, Node) and isinstance(index, Const):
            if isinstance(index.value, str) and isinstance(site.parent.node, ast.AugAssign):
                machine.access(Write, site, whole.origin, index.value, value)
                unknown_lists.note_collecting(whole)
            attributes.store_part(machine, whole.origin, str(index.value), value, site)
    return NONE


def _replace_item(machine: Machine, items: Items, index: Value, value: Value, site: Site) -> None:
    position, entries = getattr(index, "value", None), list(items.entries)
    if items.exact and isinstance(position, int) and -len(entries) <= position < len(entries):
        otherwise = machine.conditions.without(items.guard, machine.guard)
        options = [(machine.guard, value), (otherwise, entries[position][1])]
        entries[position] = (ALWAYS, machine.choose(options, site))
    else:
        entries = [*_perhaps(machine, items.entries), (machine.guard, value)]
        machine.change(items, "exact", False)
    machine.change(items, "entries", tuple(entries[-_MOST_SAMPLES:]))
    machine.change(items, "head", ())


def append(machine: Machine, items: Items, value: Value, site: Site) -> None:
    machine.access(Append, site, items, ITEM, value)
    is_sure = machine.guard == items.guard
    new_iterations = [r for r in machine.context.iterations if r not in items.context.iterations]
    entries = (*items.entries, (machine.conditions.given(machine.guard, items.guard), value))
    exact = items.exact and is_sure and all(each.loop.unrolled for each in new_iterations)
    machine.change(items, "entries", entries[-_MOST_SAMPLES:])
    machine.change(items, "exact", exact and len(entries) <= _MOST_SAMPLES)


def extend(machine: Machine, items: Items, source: Value, site: Site) -> None:
    if isinstance(source, Lazy):
        source.run(lambda item: append(machine, items, item, site))
        return
    more = loops.collect(machine, source, site)
    for guard, entry in more.entries:
        only_if(machine, guard, partial(append, machine, items, entry, site))
    machine.change(items, "exact", items.exact and more.exact)


def only_if(machine: Machine, guard: int, action: Callable[[], object]) -> None:
    def arm() -> Value:
        action()
        return NONE

    machine.branch([(guard, arm)], machine.context.scope.site)


def remove(machine: Machine, items: Items, site: Site, *, everything: bool) -> None:
    machine.access(Delete, site, items, ITEM, items)
    machine.memos.sizes.pop(items, None)
    if everything:
        left = [(machine.conditions.without(g, machine.guard), e) for g, e in items.entries]
        entries = tuple(e for e in left if machine.conditions.both(e[0], items.guard) != NEVER)
    else:
        entries = _perhaps(machine, items.entries)
    machine.change(items, "entries", entries)
    machine.change(items, "exact", False)
    machine.change(items, "head", ())


def combine(machine: Machine, op: str, left: Value, right: Value, site: Site) -> Value | None:
    """`+` and `*` on sequences, and on lists of weights."""
    if not (_is_sequence(left) or _is_sequence(right)):
        return None
    kinds = {
        each.kind for each in (left, right) if isinstance(each, Node) and not _is_sequence(each)
    }
    if op not in ("add", "mul") or kinds & {Tensor, Array}:
        return None
    count = getattr(right, "value", None)
    if (
        op == "mul"
        and isinstance(left, Items)
        and isinstance(count, int)
        and count <= limits.UNROLLED_ITEMS
    ):
        return machine.make(
            Items, site, entries=left.entries * count, exact=left.exact, type_name=left.type_name
        )
    sides = [each for each in (left, right) if op == "add" or _is_sequence(each)]
    parts = [loops.collect(machine, each, site) for each in sides]
    entries = tuple(entry for part in parts for entry in part.entries)[-_MOST_SAMPLES:]
    exact = op == "add" and all(part.exact for part in parts) and len(entries) < _MOST_SAMPLES
    type_name = left.type_name if isinstance(left, Items) else "list"
    made = machine.make(Items, site, entries=entries, exact=exact, type_name=type_name)
    if op == "add" and parts[0].exact and not exact and len(entries) < _MOST_SAMPLES:
        made.head = tuple(entry for _, entry in parts[0].entries)
    return made


def _is_sequence(value: Value) -> bool:
    return isinstance(value, Items) or (isinstance(value, Node) and value.origin.op == Op.WEIGHTS)


def items_method(machine: Machine, items: Items, name: str, call: Call) -> Value:
    site = call.site
    if items.head and name in ("appendleft", "insert", "reverse", "sort"):
        machine.change(items, "head", ())
    if name in ("append", "add", "appendleft", "insert") and call.positional:
        append(machine, items, call.positional[-1], site)
    elif name in ("extend", "update"):
        extend(machine, items, call.first, site)
    elif name in ("clear", "remove"):
        remove(machine, items, site, everything=name == "clear")
    elif name in ("pop", "popleft"):
        item = _any_item(machine, items, object(), site)
        remove(machine, items, site, everything=False)
        return item
    elif name == "copy":
        return loops.collect(machine, items, site)
    elif name == "_replace" and items.cells:
        return record(machine, list(items.cells), Call(site, [], items.cells | call.keywords))
    elif name in ("reverse", "sort"):
        machine.change(items, "exact", False)
    else:
        return machine.unknown(site)
    return NONE


def new_table(machine: Machine, site: Site, factory: Value | None = None) -> Table:
    return machine.make(Table, site, factory=factory)


def table_of(machine: Machine, source: Value, site: Site) -> Table:
    table = new_table(machine, site)
    update(machine, table, source, site)
    return table


def _cell(key: Value) -> str | None:
    return repr(key.value) if isinstance(key, Const) else None


def put(machine: Machine, table: Table, key: Value, value: Value, site: Site) -> None:
    if (cell := _cell(key)) is not None:
        table.keys[cell] = key
        machine.store(table, cell, value, site)
    else:
        machine.memos.entries[_entry_key(table, key)] = value
        others = _left_by_earlier_calls(machine, table, value, site)
        machine.change(table, "others", (*others, (machine.guard, value))[-_MOST_SAMPLES:])


def _left_by_earlier_calls(
    machine: Machine, table: Table, value: Value, site: Site
) -> list[Guarded]:
    """A statement may use the keys of its last call again, and so replace what it put there."""
    frame, fillings = machine.context.frame, machine.memos.fillings
    last, values = fillings.get((table, site.node), (frame, []))
    if last is frame:
        fillings[table, site.node] = frame, [*values[-_MOST_SAMPLES:], value]
        return list(table.others)
    fillings[table, site.node] = frame, [value]
    return [_perhaps(machine, (e,))[0] if e[1] in values else e for e in table.others]


def update(machine: Machine, table: Table, source: Value, site: Site) -> None:
    if isinstance(source, Table):
        source = _pairs_of(machine, source, site)
    for _, pair in loops.collect(machine, source, site).entries:
        put(machine, table, nth(machine, pair, 0, site), nth(machine, pair, 1, site), site)


def _look_up(
    machine: Machine, table: Table, key: Value, site: Site, default: Value | None = None
) -> Value:
    cell = _cell(key)
    if cell in table.cells:
        value = machine.narrow(table.cells[cell or ""])
        machine.access(Read, site, table, cell, value)
        return value
    if known := machine.memos.entries.get(_entry_key(table, key)):
        return machine.narrow(known)
    samples = [entry for _, entry in table.others]
    samples += table.cells.values() if cell is None else ()
    if table.factory and not samples:
        with machine.within(replace(machine.context, once=True)):
            made = calls.call(machine, table.factory, Call(site))
        put(machine, table, key, made, site)
        return made
    if default is not None:
        samples.append(default)
    if len(samples) < 2 and not (samples and (table.factory or not table.others)):
        samples.append(machine.node(site, Op.ELEMENT, doubtful=True))
    return machine.any_of(samples, (len(samples), key_of(key)), site)


def forget(machine: Machine, table: Table, key: Value | None, site: Site) -> None:
    """Takes the tensors under the key out, or all of them. What a lookup then gives is unknown."""
    cell = key and _cell(key)
    if cell is None:
        machine.access(Delete, site, table, ITEM, table)
    if key is None:
        left = ((machine.conditions.without(g, machine.guard), e) for g, e in table.others)
        machine.change(table, "others", tuple(each for each in left if each[0] != NEVER))
    for name, old in list(table.cells.items()):
        if (key is None or name == cell) and any(node.parents for node in nodes_in(old)):
            machine.access(Delete, site, table, name, old)
            machine.store(table, name, machine.unknown(site), site)


def _pairs_of(machine: Machine, table: Table, site: Site) -> Items:
    # Its other cells are attributes, which a subclass of `dict` allows.
    pairs = [(table.keys[c], machine.narrow(v)) for c, v in table.cells.items() if c in table.keys]
    entries: list[Guarded] = [(ALWAYS, machine.items(site, pair)) for pair in pairs]
    entries += [(g, machine.items(site, [machine.unknown(site), v])) for g, v in table.others]
    return machine.make(Items, site, entries=tuple(entries), exact=not table.others)


def _column(machine: Machine, table: Table, position: int, site: Site) -> Items:
    pairs = _pairs_of(machine, table, site)
    pairs.entries = tuple((g, nth(machine, pair, position, site)) for g, pair in pairs.entries)
    return pairs


def keys_of(machine: Machine, table: Table, site: Site) -> Items:
    return _column(machine, table, 0, site)


def table_method(machine: Machine, table: Table, name: str, call: Call) -> Value:
    site = call.site
    if name == "items":
        return _pairs_of(machine, table, site)
    if name in ("keys", "values"):
        return _column(machine, table, int(name == "values"), site)
    if name in ("get", "pop"):
        found = _look_up(machine, table, call.first, site, call.get(1) or NONE)
        if name == "pop":
            forget(machine, table, call.first, site)
        return found
    if name == "clear":
        forget(machine, table, None, site)
        return NONE
    if name == "setdefault":
        if _cell(call.first) not in table.cells:
            put(machine, table, call.first, call.get(1) or NONE, site)
        return _look_up(machine, table, call.first, site)
    if name == "copy":
        return table_of(machine, table, site)
    if name == "update":
        for source in call.positional:
            update(machine, table, source, site)
        for key, value in call.keywords.items():
            put(machine, table, Const(key), value, site)
        return NONE
    machine.record(Escape, site, values=list(contents(table)), callee=name)
    return machine.unknown(site)


def record(machine: Machine, fields: list[str], given: Call) -> Value:
    """A named tuple."""
    cells = dict(zip(fields, given.positional, strict=False)) | given.keywords
    if given.is_open or sorted(cells) != sorted(fields):
        return opaque_calls.call(machine, "", given)
    made = machine.items(given.site, (cells[name] for name in fields), "namedtuple")
    made.cells = {name: cells[name] for name in fields}
    return made
