"""Traced functions that build a new graph in each round of a loop."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from autodiff_fix.execution.certainty import is_tested_within
from autodiff_fix.execution.context import Loop, Trace
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import (
    Array,
    Cut,
    Function,
    Instance,
    Node,
    Number,
    Op,
    Tensor,
    function_in,
)
from autodiff_fix.frameworks.tensorflow.events import Creation
from autodiff_fix.index.grouping import grouped
from autodiff_fix.index.vocabulary import words
from autodiff_fix.sources.ast_queries import LOOPS, last_name, names_read, names_written
from autodiff_fix.sources.sites import Site

# These give different results for different inputs, unlike `%`, `//`, `min` or a comparison.
_ONE_TO_ONE = words("add sub mul div pow neg float exp sqrt log") | {Op.USE}
_GROWS = words("concat concatenate append hstack vstack")
_RELAXES = words("reduce_retracing experimental_relax_shapes")
# TensorFlow itself warns from the fifth trace on.
_FEW_ROUNDS = 4
_FEW_REPEATED_ROUNDS = 16


class Cause(Enum):
    DEFINED_ANEW = auto()
    NUMBER = auto()
    SHAPE = auto()
    FUNCTION = auto()


@dataclass(frozen=True)
class Retrace:
    run: Execution
    cause: Cause
    # The call in the loop's second round.
    trace: Trace
    loop: Loop
    argument: Node | None = None


def retraces(facts: Facts) -> Iterator[Retrace]:
    for run in facts.runs:
        own = (each for each in run.traces if not (each.implicit or each.caller.trace))
        # `Dataset.map` traces what it is given, whether or not that has been traced before.
        own = (each for each in own if last_name(each.site.node) != "map")
        calls = grouped(own, lambda each: [each.traced])
        for traced, traces in calls.items():
            for trace in traces:
                iterations = trace.caller.iterations
                if not iterations or iterations[-1].number != 1 or not _is_long(trace):
                    continue
                loop = iterations[-1].loop
                if traced.context.iteration_of(loop) is not None:
                    is_anew = len(traces) == 1 and not is_tested_within(
                        traced.site, traced.context.frame, loop
                    )
                    if is_anew and _serves_the_same_weights(run, trace, loop):
                        yield Retrace(run, Cause.DEFINED_ANEW, trace, loop)
                elif "input_signature" not in traced.options:
                    yield from _by_arguments(run, trace, loop)


def traced_for_one_call(facts: Facts) -> Iterator[Trace]:
    """A method with no caller in sight defines a function, and only hands it its own argument."""
    for run in (each for each in facts.runs if each.is_open and len(each.traces) == 1):
        trace, frame = run.traces[0], run.traces[0].caller.frame
        function = function_in(trace.traced)
        if function is None or frame is not trace.traced.context.frame or not frame.function:
            continue
        if frame.depth > 1 + len(getattr(frame.function.node, "decorator_list", ())):
            continue  # Its caller is in sight, and shows whether it is repeated.
        is_returned = isinstance(trace.site.statement.node, ast.Return)
        is_only_use = len(function.site.scope.names(function.name)) == 1
        is_given = any(getattr(each, "op", "") == Op.ARGUMENT for each in trace.arguments)
        # A whole loop in one graph, or a compiled one, may be worth a trace of its own.
        is_small = not any(isinstance(each, LOOPS) for each in ast.walk(function.node))
        is_plain = isinstance(frame.receiver, Instance) and not trace.traced.options
        if is_returned and is_only_use and is_given and is_small and is_plain:
            yield trace


def _is_long(trace: Trace) -> bool:
    """Whether the innermost loop may make the call often. A short one's graphs are soon cached."""
    *outer, (loop, _) = trace.caller.iterations
    if loop.unrolled or _is_occasional(trace):
        return False
    source = getattr(loop.site.node, "iter", None)
    if isinstance(source, ast.Call) and last_name(source) == "range":
        values = (getattr(each, "value", None) for each in source.args)
        bounds = [each for each in values if type(each) is int]
        if len(bounds) == len(source.args) in (1, 2, 3) and bounds[2:] != [0]:
            is_repeated = trace.traced.context.iteration_of(loop) is None and any(
                trace.traced.context.iteration_of(each.loop) is None for each in outer
            )
            most = _FEW_REPEATED_ROUNDS if is_repeated else _FEW_ROUNDS
            return len(range(*bounds)[: most + 1]) > most
    return True


def _is_occasional(trace: Trace) -> bool:
    """Whether the call stands under a test inside the loop, such as `if step == last:`."""
    loop = trace.caller.iterations[-1].loop
    return is_tested_within(trace.site, trace.caller.frame, loop)


def _serves_the_same_weights(run: Execution, trace: Trace, loop: Loop) -> bool:
    """A new model needs a new function. One that is a new object's method is no slip either."""
    frames = (each for each in trace.traced.context.frame.stack() if each.started > loop.started)
    makers = [each.function for each in frames if each.function]
    return (
        function_in(trace.traced) is not None
        and trace.traced.context.iterations == trace.caller.iterations
        and not run.during(Creation, loop)
        # A decorator, such as `functools.cache`, may hand out the same function each time.
        and not any(each.name == "__init__" or each.wrapped for each in makers)
        and not any(
            node.weight_owner and node.weight_owner.time > loop.started
            for node in run.nodes_between(trace.started, trace.ended + 1)
        )
    )


def _by_arguments(run: Execution, trace: Trace, loop: Loop) -> Iterator[Retrace]:
    is_relaxed = not _RELAXES.isdisjoint(trace.traced.options)
    for argument in trace.arguments:
        if isinstance(argument, Number) and _is_new_each_round(argument, loop):
            if not _picks_an_item(trace, argument):
                yield Retrace(run, Cause.NUMBER, trace, loop, argument)
        elif isinstance(argument, Node) and not is_relaxed and _changes_shape(argument, loop):
            yield Retrace(run, Cause.SHAPE, trace, loop, argument)
        elif isinstance(argument, Function) and _is_defined_in(argument, loop):
            yield Retrace(run, Cause.FUNCTION, trace, loop)


def _is_defined_in(function: Function, loop: Loop) -> bool:
    """In each round, and not once under a test. A decorator may hand out an earlier one."""
    made, frame = function.site, function.closure.context.frame
    is_in_loop = made.is_inside(loop.site) or function.closure.context.iteration_of(loop) == 1
    is_cached = any(each.function and each.function.wrapped for each in frame.stack())
    return is_in_loop and not is_cached and not is_tested_within(made, frame, loop)


def _is_new_each_round(number: Node, loop: Loop) -> bool:
    def is_passable(node: Node) -> bool:
        return isinstance(node, Number) and node.op in _ONE_TO_ONE

    for node in upstream([number], is_passable):
        iterations = node.context.iterations
        if not iterations or iterations[-1].loop is not loop or not isinstance(node, Number):
            continue
        is_count = node.op == Op.COUNTER or (
            node.op == Op.ELEMENT and node.whole is not None and node.whole.op == "range"
        )
        is_measured = node.op == "float" and any(isinstance(p, Tensor) for _, p in node.parents)
        is_drawn = node.cut is Cut.HOST and node.op in ("random", "uniform", "gauss")
        is_stepped = node.op in _ONE_TO_ONE - {Op.USE} and _updates_itself(node.site, loop)
        if is_count or is_measured or is_drawn or is_stepped:
            return True
    return False


def _updates_itself(site: Site, loop: Loop) -> bool:
    """As `step += 1` does, in every round, where nothing else in the loop assigns the name."""
    statement = site.statement
    node = statement.node
    if isinstance(node, ast.AugAssign):
        target: ast.expr = node.target
    elif isinstance(node, ast.Assign) and site.parent == statement:
        target = node.targets[0]
    else:
        return False
    name = getattr(target, "id", "")
    stores = [
        e for e in loop.site.names(name) if isinstance(getattr(e.node, "ctx", None), ast.Store)
    ]
    return name in names_read(node) and statement.parent == loop.site and len(stores) == 1


def parameter_of(trace: Trace, argument: Node) -> str:
    """The name under which the traced function gets it, if it is a whole argument."""
    given = trace.frame.arguments if trace.frame else {}
    return next((name for name, value in given.items() if value is argument), "")


def _picks_an_item(trace: Trace, argument: Node) -> bool:
    """An index into a list of layers, or a count of rounds, needs a graph for each value."""
    function = function_in(trace.traced)
    uses = function.site.names(parameter_of(trace, argument)) if function else []
    return any(
        isinstance(each.parent.node, ast.Subscript) or last_name(each.parent.node) == "range"
        for each in uses
    )


def _changes_shape(argument: Node, loop: Loop) -> bool:
    def is_passable(node: Node) -> bool:
        return node.op in (Op.USE, "identity", "cast", "array", "asarray", "astype")

    for node in upstream([argument], is_passable):
        if node.context.iteration_of(loop) is None:
            continue
        is_item = isinstance(node.site.node, ast.Subscript) and node.op != Op.USE
        if is_item and _has_one_moving_end(node.site, loop):
            return True
        is_joined = isinstance(node, Tensor | Array) and node.op in _GROWS
        if is_joined and _updates_itself(node.site, loop) and not _drops_a_part(node.site):
            return True
    return False


def _drops_a_part(joining: Site) -> bool:
    """A window that slides keeps its length."""
    name = next(iter(names_written(joining.statement.node)))
    return not any(
        isinstance(each.parent.node, ast.List | ast.Tuple) or each.parent == joining
        for each in joining.names(name)
    )


def _has_one_moving_end(item: Site, loop: Loop) -> bool:
    """As `x[:n]` has, for the loop's counter `n`, and `x[n : n + size]` has not."""
    header = loop.site.node
    if not (isinstance(header, ast.For) and last_name(header.iter) == "range"):
        return False
    counter, changing = getattr(header.target, "id", ""), names_written(header)
    if not item.is_inside(loop.site) or not changing.isdisjoint(
        names_read(item.child("value").node)
    ):
        return False
    index = item.child("slice").node
    for part in index.elts if isinstance(index, ast.Tuple) else [index]:
        ends = [part.lower, part.upper] if isinstance(part, ast.Slice) else []
        moving = [each for each in ends if each and not changing.isdisjoint(names_read(each))]
        fixed = [each for each in ends if each and each not in moving]
        if len(moving) == 1 and all(isinstance(each, ast.Constant) for each in fixed):
            inner = list(ast.walk(moving[0]))
            is_plain = not any(isinstance(e, ast.Call | ast.Mod | ast.FloorDiv) for e in inner)
            return is_plain and counter in names_read(moving[0])
    return False
