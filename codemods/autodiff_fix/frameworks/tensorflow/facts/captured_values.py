"""Values that a trace reads once, and that the program changes before calling it again."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.conditions import NEVER
from autodiff_fix.execution.context import Trace, call_path, loop_between
from autodiff_fix.execution.events import Access, Read, Write
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_unknown, upstream
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import (
    Const,
    HeapObject,
    Instance,
    Items,
    Model,
    Node,
    Number,
    Op,
    Scope,
    Table,
    Tensor,
    Traced,
    Value,
    by_time,
    function_in,
    key_of,
    made_in,
    nodes_in,
    options_of,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.tensorflow.facts.leaks import outlives_trace, slot_key, slots_in
from autodiff_fix.frameworks.tensorflow.facts.tapes import families_of
from autodiff_fix.index.grouping import grouped
from autodiff_fix.sources.ast_queries import LOOPS, last_name
from autodiff_fix.sources.sites import Site

_NAMESPACES = ("Namespace", "SimpleNamespace", "parse_args")


@dataclass(frozen=True)
class CapturedValue:
    run: Execution
    read: HeapObject
    change: Write
    trace: Trace
    # A model, an optimizer or a variable was replaced, not a number.
    is_object: bool = False


@derived
def _flags(facts: Facts) -> set[tuple[Traced, int]]:
    """The arguments of traced functions that some call gives the result of a comparison."""
    return {
        (trace.traced, position)
        for run in facts.runs
        for trace in run.traces
        for position, each in enumerate(trace.key)
        if getattr(each, "op", "") == "compare"
    }


def graph_key(facts: Facts, trace: Trace) -> object:
    """Equal for calls that run the same graph."""
    outermost = trace.outermost
    traced, flags = outermost.traced, _flags(facts)
    # A flag has two values, so later calls come back to a graph that is built already.
    key = (bool if (traced, at) in flags else each for at, each in enumerate(outermost.key))
    return traced, outermost.receiver, *key


@derived
def captured_values(facts: Facts) -> list[CapturedValue]:
    found: dict[object, CapturedValue] = {}
    for run in facts.runs:
        if run.traces:
            for each in (*_changed_between_calls(facts, run), *_trainable_switches(facts, run)):
                found.setdefault(slot_key(each.change), each)
    for each in (*_changed_by_a_method(facts), *counted_while_tracing(facts)):
        found.setdefault(slot_key(each.change), each)
    leaking = {slot_key(slot.leaks[0]) for slot in slots_in(facts)}
    return [each for key, each in found.items() if key not in leaking]


@derived
def _rewritten(facts: Facts) -> set[tuple[HeapObject, str]]:
    """The variables, attributes and entries that are assigned after a trace has begun."""
    start = min((trace.started for run in facts.runs for trace in run.traces), default=0)
    writes = ((run, write) for run in facts.runs for write in run.all(Write))
    return {(w.owner, w.name) for run, w in writes if w.time > start or run.is_open}


def _captured_reads(facts: Facts, run: Execution) -> Iterator[Read]:
    written: set[object] = set()
    accesses: list[Access] = [*run.all(Read), *run.all(Write)]
    for access in sorted(filter(outlives_trace, accesses), key=by_time):
        trace = access.context.trace
        key = (access.owner, access.name, trace and trace.outermost)
        if isinstance(access, Write):
            written.update([] if _is_counted(access) else [key])
        elif (
            isinstance(access, Read)
            and key not in written
            and (access.owner, access.name) in _rewritten(facts)
            and _holds_plain_values(access.owner)
            and _affects_graph(access.site)
        ):
            yield access


def _affects_graph(read: Site) -> bool:
    """A counter of traces, or a value that is only printed or names something, is in no graph."""
    statement = read.statement.node
    if isinstance(statement, ast.AugAssign) and statement.target is read.node:
        return False
    if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == ast.unparse(
        read.node
    ):
        return False
    is_logged = isinstance(statement, ast.Expr) and hints.suggests_logging(
        last_name(statement.value)
    )
    user = read.parent.node
    is_text = isinstance(user, ast.FormattedValue) or last_name(user) in ("format", "str")
    return not (is_logged or is_text or isinstance(statement, ast.Assert))


def captured_by(facts: Facts, traced: Traced) -> list[CapturedValue]:
    return _captured_by_function(facts).get(traced, [])


@derived
def _captured_by_function(facts: Facts) -> dict[Traced, list[CapturedValue]]:
    return grouped(captured_values(facts), lambda each: [each.trace.outermost.traced])


def _changed_between_calls(facts: Facts, run: Execution) -> Iterator[CapturedValue]:
    first_reads: dict[object, Read] = {}
    for read in _captured_reads(facts, run):
        trace = read.context.trace
        assert trace is not None
        first = first_reads.setdefault((read.owner, read.name, graph_key(facts, trace)), read)
        old, new = _keys(first.value), _keys(read.value)
        if (
            old == new
            or not first.context.trace
            or first.context.trace.outermost is trace.outermost
        ):
            continue
        changes = between(run.at(Write, read.owner, read.name), first.time, read.time)
        if not changes or read.context.expected_error:
            continue
        change = changes[-1]
        if not (
            happen_together(facts.conditions, first.guard, read.guard)
            or _is_changed_with_each_call(facts, first, change, read)
        ):
            continue
        if _may_copy_the_same_again(change, first.value):
            continue
        # What is set in `init_scope`, or under a test of itself, is there to be set once.
        is_set_up = first.context.trace.frame in set(change.context.frame.stack())
        is_set_up |= isinstance(first.site.statement.node, ast.If) and change.site.is_inside(
            first.site.statement
        )
        # A function that is made in each iteration keeps that iteration's item, as it is meant to.
        loop = change.site.statement
        is_set_up |= isinstance(loop.node, ast.For) and trace.traced.site.is_inside(loop)
        if _is_counted(change) or (change.context.trace is None and not is_set_up):
            is_object = _is_object(change.value, read.name) and _is_object(first.value, read.name)
            yield CapturedValue(run, first, change, trace, is_object)


def _is_changed_with_each_call(facts: Facts, first: Read, change: Write, again: Read) -> bool:
    """A loop's call may wait for a test, as for a warm-up. A change after it expects another."""
    conditions = facts.conditions
    return (
        call_path(first) == call_path(again)
        and loop_between(first, again) is not None
        and conditions.implies(change.guard, first.guard)
        and conditions.compatible(change.guard, conditions.without_failures(again.guard))
    )


def _may_copy_the_same_again(change: Write, old: Value) -> bool:
    """As where each stage of a trainer hands a data module's list to the model anew."""
    source = getattr(change.site.statement.node, "value", None)
    new = [each for _, each in options_of(change.value)]
    return isinstance(source, ast.Attribute) and any(
        isinstance(each, Items | Table) and each in new for _, each in options_of(old)
    )


def _is_counted(change: Write) -> bool:
    value = change.value
    return (
        isinstance(value, Number)
        and made_in(value) is None
        and isinstance(change.site.statement.node, ast.AugAssign)
    )


def _keys(value: Value) -> set[object]:
    return {(guard, key_of(option)) for guard, option in options_of(value)}


def _is_object(value: Value, name: str) -> bool:
    if isinstance(value, Node):
        is_named = hints.suggests_network(name) or hints.suggests_optimizer(name)
        return value.origin.is_leaf or (is_unknown(value) and is_named)
    return isinstance(value, Model | Optimizer)


def _switches_in(run: Execution) -> list[Write]:
    return [w for w in run.all(Write) if w.name == "trainable" and w.context.trace is None]


@derived
def _switches_at_top_level(facts: Facts) -> list[Write]:
    return [write for run in facts.all_runs if not run.is_open for write in _switches_in(run)]


def _trainable_switches(facts: Facts, run: Execution) -> Iterator[CapturedValue]:
    switches = sorted({*_switches_at_top_level(facts), *_switches_in(run)}, key=by_time)
    first_lists: dict[object, Node] = {}
    for node in run.nodes if switches else ():
        trace = node.context.trace
        if node.op != Op.WEIGHTS or not trace or trace.implicit or not node.weight_owner:
            continue
        if any(e.name == "trainable" for e in run.between(Write, trace.started, node.time)):
            continue  # The function sets the flag that it wants.
        key = graph_key(facts, trace), node.site, node.weight_owner
        first = first_lists.setdefault(key, node)
        earlier = [
            s
            for s in switches
            if s.time < node.time
            and facts.conditions.both(s.guard, node.guard) != NEVER
            and families_of(facts).covers(node.weight_owner, s.owner)
        ]
        for switch in {each.owner: each for each in earlier}.values():
            # What the flag was, for sure, when the graph was built.
            before = [
                s.value
                for s in earlier
                if s.owner is switch.owner
                and s.time < first.time
                and facts.conditions.implies(first.guard, s.guard)
            ]
            was = before[-1] if before else Const(True)
            if switch.time > first.time and switch.value != was and "trainable" in node.site.code:
                yield CapturedValue(run, first, switch, trace)


def _changed_by_a_method(facts: Facts) -> Iterator[CapturedValue]:
    """With no caller in sight, a method that adjusts a number is meant to run between steps."""
    runs = [run for run in facts.runs if run.is_open]
    reads = {
        (r.owner, r.name): (run, r)
        for run in runs
        if run.traces
        for r in _captured_reads(facts, run)
    }
    for write in (each for run in runs for each in run.all(Write)) if reads else ():
        function = write.context.frame.function
        found = reads.get((write.owner, write.name))
        if not (found and function and getattr(write.owner, "imagined", False)):
            continue
        run, read = found
        trace, is_number = read.context.trace, isinstance(read.site.parent.node, ast.BinOp)
        if trace is None or write.context.trace or not is_number:
            continue
        if _adjusts(write, function.name) or _hands_over_argument(write, trace.outermost):
            yield CapturedValue(run, read, write, trace)


def _hands_over_argument(write: Write, trace: Trace) -> bool:
    """A method stores what it is given, and goes on to use a traced method that reads it there."""
    frame, traced = write.context.frame, function_in(trace.traced)
    if not (traced and traced.owner and frame.function) or frame.function.name.startswith("_"):
        return False
    behind = upstream(nodes_in(write.value), lambda node: not node.is_leaf)
    is_given = any(each.op == Op.ARGUMENT and each.context.frame is frame for each in behind)
    uses = write.site.scope.attributes(traced.name)
    return (
        is_given
        and write.site.statement.parent == write.site.scope
        and not _is_object(write.value, write.name)
        and any(each.line > write.site.line for each in uses)
        # A method with a loop of its own is the whole training, and may well be called once.
        and not any(isinstance(e.node, LOOPS) for each in uses for e in each.ancestors())
    )


def counted_while_tracing(facts: Facts) -> Iterator[CapturedValue]:
    """With no caller in sight, a traced method that counts its calls is meant to be repeated."""
    for run in (each for each in facts.runs if each.is_open and each.traces):
        for read in _captured_reads(facts, run):
            trace, writes = read.context.trace, run.at(Write, read.owner, read.name)
            changes = [each for each in writes if each.context.trace]
            is_imagined = getattr(read.owner, "imagined", False)
            if not (trace and changes and is_imagined) or _may_count_traces(read.site):
                continue
            if all(_is_counted(e) and e.guard == e.context.frame.scope.guard for e in changes):
                yield CapturedValue(run, read, changes[0], trace)


def _may_count_traces(read: Site) -> bool:
    """It picks an item, marks the first call, or gives an operation its name or its seed."""
    user, around = read.parent.node, (each.node for each in read.ancestors())
    is_first = isinstance(user, ast.Compare) and ast.unparse(user.comparators[0]) in ("0", "1")
    is_label = any(isinstance(e, ast.keyword) and e.arg in ("name", "seed") for e in around)
    return isinstance(user, ast.Subscript) or is_first or is_label


def _adjusts(write: Write, method: str) -> bool:
    statement = write.site.statement.node
    frames = write.context.frame.stack()
    if any(frame.function and frame.function.name == "__init__" for frame in frames):
        return False
    is_relative = isinstance(statement, ast.AugAssign) or (
        isinstance(statement, ast.Assign) and write.site.code in ast.unparse(statement.value)
    )
    is_tensor = any(isinstance(each, Tensor) for _, each in options_of(write.value))
    return (is_relative or hints.suggests_adjusting(method)) and not is_tensor


def _holds_plain_values(owner: HeapObject) -> bool:
    """On other objects an attribute may be a property, which assigns to a variable."""
    return isinstance(owner, Scope | Instance | Table) or last_name(owner.site.node) in _NAMESPACES
