"""Loops, comprehensions and generators. A loop over unknown items goes round twice."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from autodiff_fix.execution import limits, operations
from autodiff_fix.execution.conditions import ALWAYS, NEVER
from autodiff_fix.execution.context import Context, Iteration, Loop
from autodiff_fix.execution.values import (
    Array,
    Choice,
    Const,
    Guarded,
    Items,
    Lazy,
    Node,
    Number,
    Op,
    Scope,
    Table,
    Tensor,
    Value,
)
from autodiff_fix.interpreter import (
    assignments,
    containers,
    dataflow,
    expressions,
    statements,
    truth,
)
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ITERATE
from autodiff_fix.sources.ast_queries import is_true, last_name
from autodiff_fix.sources.sites import Site

Consumer = Callable[[Value], None]
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def iterate(machine: Machine, value: Value, site: Site, body: Consumer) -> bool:
    """Run the body on the items of a value. True if those were all its items."""
    if isinstance(value, Choice):
        machine.fork(value, site, lambda each: Const(iterate(machine, each, site, body)))
        return False
    if isinstance(value, Lazy):
        return value.run(body)
    value = machine.dispatch(value, ITERATE, Call(site)) or value
    if isinstance(value, Table):
        value = containers.keys_of(machine, value, site)
    if isinstance(value, Items) and (value.entries or value.exact):
        return _over_items(machine, value, site, body)
    on_tensor = _is_graph_iterable(value) or (isinstance(site.node, ast.For) and _has_rows(value))
    twice(machine, site, lambda: body(_unknown_item(machine, value, site)), on_tensor)
    return False


def _is_graph_iterable(value: Value) -> bool:
    """Whether a trace makes a graph of a loop over it."""
    if not isinstance(value, Node):
        return False
    return value.origin.is_stream or (isinstance(value, Tensor) and value.origin.op == "range")


def _has_rows(value: Value) -> bool:
    """Whether it is surely one tensor. Some operations give lists of them."""
    if not isinstance(value, Tensor):
        return False
    origin = value.origin
    if origin.op != "identity":
        return origin.op in operations.ONE_TENSOR
    parents = [parent for _, parent in origin.parents]
    return all(isinstance(each, Array | Number) or _has_rows(each) for each in parents)


def _unknown_item(machine: Machine, whole: Value, site: Site) -> Value:
    if isinstance(whole, Node) and whole.origin.op == Op.COUNT:
        return counter(machine, site)
    if isinstance(whole, Node):
        return dataflow.element_of(machine, whole, site)
    return machine.node(site, Op.ELEMENT)


def _over_items(machine: Machine, items: Items, site: Site, body: Consumer) -> bool:
    entries = items.entries
    around = math.prod(each.loop.length for each in machine.context.iterations)
    most = min(limits.UNROLLED_ITEMS, max(2, limits.UNROLLED_IN_ALL // around))
    if isinstance(site.node, ast.DictComp):
        most = limits.UNROLLED_IN_ALL  # Under unknown keys, each entry would stand for any other.
    if len(entries) > most and all(isinstance(e, Const) for _, e in entries):
        twice(machine, site, lambda: body(machine.number(site)))
        return False
    if len(entries) > 2 and not items.exact and machine.budget.is_spent:
        machine.lose_track(site, "this loop was followed for two items only")
        machine.run.skipped.append(site)
        entries = entries[0], entries[-1]
    if len(entries) == 1 and not items.exact:
        # The other items may share any part of the one that is known.
        def lookalike(node: Node) -> Node:
            if not node.parents or dataflow.subject_of(node):
                return node
            perhaps = machine.conditions.fresh(machine.conditions.arbitrary)
            return machine.node(site, Op.MERGE, node.kind, parents=((perhaps, node),))

        other = dataflow.map_nodes(machine, entries[0][1], lookalike)
        entries += ((entries[0][0], other),) * (other is not entries[0][1])
    loop = Loop(site, machine.context.frame, machine.clock, unrolled=items.exact)
    loop.length = len(entries) or 1
    _run_iterations(machine, loop, ((g, lambda e=e: body(machine.narrow(e))) for g, e in entries))
    return items.exact


def twice(
    machine: Machine,
    site: Site,
    body: Callable[[], object],
    on_tensor: bool = False,
    *,
    is_presumed: bool = False,
) -> None:
    def iterations() -> Iterator[tuple[int, Callable[[], object]]]:
        activity, budget, around = machine.activity, machine.budget, machine.context.iterations
        yield ALWAYS, body
        if machine.activity != activity and not budget.allows_second_iteration(machine.context):
            machine.lose_track(site, "this loop was followed for one iteration only")
        elif machine.activity != activity or not (around or budget.is_spent):
            yield ALWAYS, body

    in_graph = on_tensor and machine.context.trace is not None
    loop = Loop(site, machine.context.frame, machine.clock, on_tensor=in_graph)
    loop.is_presumed = is_presumed
    _run_iterations(machine, loop, iterations())


def _run_iterations(
    machine: Machine, loop: Loop, iterations: Iterable[tuple[int, Callable[[], object]]]
) -> None:
    context, conditions = machine.context, machine.conditions
    if context.expected_error and not loop.unrolled and _is_last_resort(context.expected_error):
        context = replace(context, expected_error=None)
    for number, (guard, body) in enumerate(iterations):
        if number and not machine.budget.allows_unrolling:
            machine.lose_track(loop.site, "this loop was followed for one iteration only")
            machine.run.skipped.append(loop.site)
            break
        start, guard = machine.guard, conditions.bounded(guard)
        without_item = conditions.without(start, guard)
        machine.guard = conditions.both(machine.guard, guard)
        if machine.guard != NEVER:
            inside = (*context.iterations, Iteration(loop, number))
            with machine.within(context.moved_to(context.frame, context.inner_scope, inside)):
                body()
        machine.rejoin(start, conditions.either(machine.guard, without_item))
    loop.ended = machine.clock


def _is_last_resort(block: Site) -> bool:
    """Around a loop, a `try` that catches anything and computes nothing else expects no error."""
    handlers = getattr(block.node, "handlers", ())
    caught = {last_name(each.type) for each in handlers if each.type}
    results = (e for each in handlers for e in ast.walk(each) if isinstance(e, ast.Assign))
    return (
        bool(handlers)
        and caught <= {"Exception", "BaseException", "KeyboardInterrupt"}
        and not any(isinstance(each.value, ast.Call) for each in results)
    )


def _loop_body(machine: Machine, node: ast.For | ast.AsyncFor | ast.While, exits: list[int]) -> int:
    """Gives the condition under which it has run to its end."""
    frame = machine.context.frame
    frame.exits.append(exits)
    statements.execute_block(machine, node.body)
    frame.exits.pop()
    at_end = machine.guard
    machine.guard, exits[1] = machine.conditions.either(at_end, exits[1]), NEVER
    return at_end


def for_loop(machine: Machine, node: ast.For | ast.AsyncFor) -> None:
    exits, iterations = [NEVER, NEVER], []
    site, depth = machine.site(node), len(machine.context.iterations)

    def body(item: Value) -> None:
        own = [each.loop for each in machine.context.iterations[depth:]]
        if len(own) == 1 and isinstance(own[0].site.node, ast.Call):
            own[0].site = site  # `zip` or `enumerate` began it, but this statement is the loop.
        iterations.append(item)
        assignments.assign(machine, node.target, item)
        _loop_body(machine, node, exits)

    iterate(machine, expressions.evaluate(machine, node.iter), site, body)
    if not iterations:
        machine.run.skipped.append(site)
    statements.execute_block(machine, node.orelse)
    machine.guard = machine.conditions.either(machine.guard, exits[0])


def while_loop(machine: Machine, node: ast.While) -> None:
    exits, site = [NEVER, NEVER], machine.site(node)

    def body() -> None:
        test = expressions.evaluate(machine, node.test)
        holds = truth.decide(machine, test)
        if machine.context.trace and isinstance(test, Tensor):
            machine.context.iterations[-1].loop.on_tensor = True
        if machine.conditions.compatible(holds, machine.guard):
            at_end = _loop_body(machine, node, exits)
            # The last iteration stands for the one that leaves, which a `continue` never does here.
            is_last = machine.context.iterations[-1].number > 0
            if is_last and is_true(node.test) and exits[0] != NEVER:
                machine.guard = at_end

    twice(machine, site, body)
    statements.execute_block(machine, node.orelse)
    machine.guard = machine.conditions.either(machine.guard, exits[0])


def resuming(machine: Machine, consumer: Consumer) -> Consumer:
    """The consumer, run in its own frame but within the generator's loops and blocks."""
    own = machine.context

    def resume(item: Value) -> None:
        if machine.guard != NEVER:
            context = machine.context.moved_to(own.frame, own.inner_scope)
            with machine.within(context):
                consumer(item)

    return resume


def collect(machine: Machine, value: Value, site: Site, type_name: str = "list") -> Items:
    if isinstance(value, Items):
        return machine.make(
            Items, site, entries=value.entries, exact=value.exact, type_name=type_name
        )
    start = machine.guard
    entries: list[Guarded] = []

    def take(item: Value) -> None:
        entries.append((machine.conditions.given(machine.guard, start), item))

    exact = iterate(machine, value, site, take) and all(guard == ALWAYS for guard, _ in entries)
    machine.guard = start
    return machine.make(Items, site, entries=tuple(entries), exact=exact, type_name=type_name)


def comprehension(machine: Machine, node: Comprehension) -> Value:
    site, home = machine.site(node), machine.context
    first = expressions.evaluate(machine, node.generators[0].iter)

    def run(consumer: Consumer) -> bool:
        scope = machine.make(Scope, site, parent=home.scope)
        inside: Context = machine.context.moved_to(home.frame, scope)
        resume = resuming(machine, consumer)
        with machine.within(inside):
            return _clause(machine, node, 0, first, resume)

    lazy = Lazy(run)
    if isinstance(node, ast.GeneratorExp):
        return lazy
    items = collect(machine, lazy, site)
    return containers.table_of(machine, items, site) if isinstance(node, ast.DictComp) else items


def _clause(
    machine: Machine, node: Comprehension, depth: int, source: Value, out: Consumer
) -> bool:
    clause, site = node.generators[depth], machine.site(node)
    exact = []

    def body(item: Value) -> None:
        assignments.assign(machine, clause.target, item)
        start, passed_over = machine.guard, NEVER
        for test in clause.ifs:
            holds = truth.decide(machine, expressions.evaluate(machine, test))
            machine.guard = machine.conditions.both(machine.guard, holds)
            passed_over = machine.conditions.without(start, machine.guard)
        if machine.guard == NEVER:
            machine.run.skipped.append(site)
        elif depth + 1 < len(node.generators):
            inner = expressions.evaluate(machine, node.generators[depth + 1].iter)
            exact.append(_clause(machine, node, depth + 1, inner, out))
        elif isinstance(node, ast.DictComp):
            pair = [expressions.evaluate(machine, each) for each in (node.key, node.value)]
            out(machine.items(site, pair))
        else:
            out(expressions.evaluate(machine, node.elt))
        machine.guard = machine.conditions.either(machine.guard, passed_over)

    return iterate(machine, source, site, body) and all(exact)


def counter(machine: Machine, site: Site) -> Node:
    """A count from zero, of which only this is known: whether it is still zero."""
    node = machine.number(site)
    node.op = Op.COUNTER
    node.truth = (
        ALWAYS if machine.context.iterations and machine.context.iterations[-1].number else NEVER
    )
    return node
