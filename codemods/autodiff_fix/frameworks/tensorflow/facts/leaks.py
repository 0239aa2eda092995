"""Graph tensors that leave their trace by an attribute, a global or a list."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from autodiff_fix.execution.context import Loop, Trace
from autodiff_fix.execution.events import Access, Append, Read, Write
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import (
    HeapObject,
    Instance,
    Items,
    Node,
    Op,
    Scope,
    Table,
    Tensor,
    by_time,
    identity,
    made_in,
    nodes_in,
)
from autodiff_fix.frameworks.tensorflow.events import GradientCall
from autodiff_fix.index.grouping import grouped
from autodiff_fix.sources.ast_queries import names_read, parameters
from autodiff_fix.sources.sites import Site


@dataclass(eq=False)
class Slot:
    """One attribute of a family of classes, one global, or one list."""

    # Stores of graph tensors, in traces.
    leaks: list[Access] = field(default_factory=list)
    # Where such a tensor is used after its trace has ended, and the store that it came by.
    misuses: list[tuple[HeapObject, Access]] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)


def slot_key(access: Access) -> object:
    owner = access.owner
    if isinstance(owner, Instance):
        return owner.of.lineage[-1].node, access.name
    return (owner if isinstance(owner, Scope) and owner.is_module else owner.site), access.name


def accesses_like(facts: Facts, access: Access) -> list[Access]:
    """The reads and writes of the same slot, in all runs and in order."""
    return _accesses_by_slot(facts).get(slot_key(access), [])


@derived
def _accesses_by_slot(facts: Facts) -> dict[object, list[Access]]:
    every: list[Access] = [a for run in facts.all_runs for a in (*run.all(Read), *run.all(Write))]
    return grouped(sorted(every, key=by_time), lambda each: [slot_key(each)])


def outlives_trace(access: Access) -> bool:
    trace = access.context.trace
    return trace is not None and not access.owner.context.is_within(trace)


@derived
def slots_in(facts: Facts) -> list[Slot]:
    slots: dict[object, Slot] = defaultdict(Slot)
    for run in facts.runs:
        if run.traces:
            _follow_leaks(run, slots)
    if not slots:
        return []
    for run in facts.all_runs:
        written: set[object] = set()
        accesses: list[Access] = [*run.all(Read), *run.all(Write), *run.all(Append)]
        for access in sorted(accesses, key=by_time):
            key = slot_key(access)
            if key not in slots:
                continue
            slot = slots[key]
            if not isinstance(access, Read):
                slot.writes.append(access)
                written.add(key)
                continue
            slot.reads.append(access)
            # With no caller in sight, a method may be called after any other.
            if (
                run.is_open
                and key not in written
                and isinstance(access.owner, Instance)
                and not _is_made_for(access)
                and _uses_value(access.site)
            ):
                slot.misuses += [
                    (access, leak) for leak in slot.leaks[:1] if _may_follow(access, leak)
                ]
    return [slot for slot in slots.values() if slot.misuses]


def _is_made_for(read: Read) -> bool:
    """An object that the reading function has made itself has had no earlier calls."""
    frames = [each for each in read.context.frame.stack() if each.function]
    return bool(frames) and read.owner.time > frames[-1].started


def _may_follow(read: Read, leak: Access) -> bool:
    trace = leak.context.trace
    return (
        trace is not None
        and not trace.implicit
        and not read.context.once
        and trace.frame is leak.context.frame
        and not _is_called_by(read, leak)
    )


def _is_called_by(read: Read, leak: Access) -> bool:
    """A method that the storing one calls, or an override of it, runs in the same trace."""
    outermost = [each.function for each in read.context.frame.stack() if each.function][-1:]
    return any(leak.site.scope.attributes(each.name) for each in outermost)


def _uses_value(site: Site) -> bool:
    parent = site.parent.node
    return not (isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.Is | ast.IsNot))


def _follow_leaks(run: Execution, slots: dict[object, Slot]) -> None:
    targets = {node.origin for query in run.all(GradientCall) for _, node in query.targets}
    leaked: dict[Node, Access] = {}
    stores: list[Access] = [*run.all(Write), *run.all(Append)]
    for store in filter(outlives_trace, stores):
        nodes = [n for n in nodes_in(store.value) if _is_graph_tensor(n, store, targets)]
        if nodes and not _is_cached_beforehand(run, store):
            slots[slot_key(store)].leaks.append(store)
            leaked.update(dict.fromkeys(nodes, store))
    if not leaked:
        return
    # A merge only stands for what a slot may hold, and computes nothing.
    users = (node for node in run.nodes if node.op != Op.MERGE)
    uses: list[tuple[HeapObject, Node]] = [
        (node, parent) for node in users for _, parent in node.parents if parent in leaked
    ]
    for read in (each for each in run.all(Read) if not _leaves_items_alone(each)):
        uses += [(read, node) for node in nodes_in(read.value) if node in leaked]
    for use, node in sorted(uses, key=lambda each: each[0].time):
        store, trace = leaked[node], made_in(node)
        is_return = trace and use.site == trace.site and getattr(use, "op", "") == "identity"
        if (
            trace
            and use.time > store.time
            and not use.context.is_within(trace)
            and not is_return
            and _uses_value(use.site)
            and not use.context.expected_error
        ):
            slots[slot_key(store)].misuses.append((use, store))


def _leaves_items_alone(read: Read) -> bool:
    """A container may be read only to be changed. In a trace, each use of an item makes a node."""
    parent = read.site.parent.node
    if isinstance(parent, ast.Attribute) and isinstance(read.value, Items):
        return True
    is_changed = isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load)
    return isinstance(read.value, Items | Table) and bool(is_changed or read.context.trace)


def _is_cached_beforehand(run: Execution, store: Access) -> bool:
    """The same statement has filled the dict outside the trace, which may then find the key."""
    return isinstance(store.owner, Table) and any(
        each.site == store.site and each.time < store.time and not each.context.trace
        for each in run.at(Write, store.owner, store.name)
    )


def _is_graph_tensor(node: Node, store: Access, targets: set[Node]) -> bool:
    trace: Trace | None = made_in(node)
    if trace is None or store.owner.context.is_within(trace) or not store.context.is_within(trace):
        return False
    origin = node.origin
    return (
        isinstance(origin, Tensor)
        or origin in targets
        or (origin.op == Op.CALL and origin.weight_owner is not None and not origin.doubtful)
    )


def rebound_variables(facts: Facts) -> Iterator[Write]:
    """A trace updates a variable with `=`. No later use is needed for that to be lost."""
    for run in (each for each in facts.runs if each.traces):
        for write in (
            e for e in run.all(Write) if isinstance(e.owner, Instance) and outlives_trace(e)
        ):
            tensors = [e for e in nodes_in(write.value) if _is_graph_tensor(e, write, set())]
            if not tensors or write.context.once:
                continue
            reads = (e for e in run.at(Read, write.owner, write.name) if e.time < write.time)
            old = {identity(e.value) for e in reads if e.context.trace is write.context.trace}
            behind = upstream(tensors, lambda node: True)
            if any(each.op == Op.VARIABLE and each in old for each in behind):
                yield write


def traced_setters(facts: Facts) -> Iterator[tuple[Trace, Site]]:
    """Traced methods that do nothing but store their arguments. No kind of argument suits that."""
    for trace in (each for run in facts.runs if run.is_open for each in run.traces):
        method = trace.frame.function if trace.frame and trace.frame.receiver else None
        if method is None or trace.implicit or isinstance(method.node, ast.Lambda):
            continue
        own, *given = parameters(method.node)
        body = method.node.body[ast.get_docstring(method.node) is not None :]
        stores = [
            each.targets[0]
            for each in body
            if isinstance(each, ast.Assign)
            and ast.unparse(each.targets[0]).startswith(f"{own}.")
            and names_read(each.value) <= set(given)
            and names_read(each.value)
        ]
        if stores and len(stores) == len(body):
            yield trace, method.site.at(stores[0])


@dataclass(frozen=True)
class LoopLeak:
    """A Python list is filled in a loop that AutoGraph turns into a graph of its own."""

    store: Access
    loop: Loop


def loop_leaks_in(facts: Facts) -> Iterator[LoopLeak]:
    for run in facts.runs:
        stores: list[Access] = [*run.all(Append), *run.all(Write)] if run.traces else []
        for store in stores:
            if not isinstance(store.owner, Items) or _is_loop_state(store):
                continue
            for loop, _ in store.context.iterations:
                inside: set[Node] = {
                    n
                    for n in nodes_in(store.value)
                    if isinstance(n, Tensor)
                    and n.origin.op != Op.VARIABLE
                    and n.origin.context.iteration_of(loop) is not None
                }
                if (
                    loop.on_tensor
                    and store.owner.context.iteration_of(loop) is None
                    and inside
                    and _is_used_after(run, store, loop, inside)
                ):
                    yield LoopLeak(store, loop)


def _is_loop_state(store: Access) -> bool:
    """AutoGraph carries `items[0]` through the loop, as it does a variable."""
    return isinstance(getattr(store.site.node, "slice", None), ast.Constant)


def _is_used_after(run: Execution, store: Access, loop: Loop, inside: set[Node]) -> bool:
    return any(
        node.time > store.time
        and node.context.iteration_of(loop) is None
        and any(p in inside for _, p in node.parents)
        for each in inside
        for node in run.users_of(each.origin)
    )
