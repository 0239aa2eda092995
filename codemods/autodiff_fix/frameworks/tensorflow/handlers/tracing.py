"""`tf.function`, and what else takes a function. Each call of a trace is followed afresh."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from autodiff_fix.execution.context import Trace
from autodiff_fix.execution.events import Escape
from autodiff_fix.execution.values import (
    NONE,
    Array,
    Bound,
    Choice,
    External,
    HeapObject,
    Items,
    Mode,
    Model,
    Node,
    Number,
    Partial,
    Tensor,
    Traced,
    Unknown,
    Value,
    contents,
    flag,
    key_of,
    made_in,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.handlers.models import new_helper
from autodiff_fix.frameworks.common.objects import Helper, Optimizer, may_be_helper
from autodiff_fix.interpreter import calls, dataflow, opaque_calls, truth
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import CALL, Overlay
from autodiff_fix.interpreter.standard_library import mode
from autodiff_fix.sources.sites import Site

overlay = Overlay()
overlay.function("tensorflow.distribute.[A-Z]*")(new_helper)


class CustomGradient(Mode):
    __slots__ = ()


@overlay.function("tensorflow.function tensorflow.python.eager.def_function.function")
def _new_function(machine: Machine, callee: External, given: Call) -> Value:
    target = given.get(0, "func")
    if target is None:
        return Partial(callee, [], given.keywords)
    options = {name: value for name, value in given.keywords.items() if name != "func"}
    return machine.emit(Traced, given.site, target=target, options=options)


@overlay.method((Traced, Bound), CALL)
def _call(machine: Machine, callee: Traced | Bound, name: str, given: Call) -> Value | None:
    if isinstance(callee, Traced):
        return call_traced(machine, callee, given, None)
    function = callee.function
    return (
        call_traced(machine, function, given, callee.receiver) if type(function) is Traced else None
    )


def call_traced(
    machine: Machine,
    traced: Traced,
    given: Call,
    receiver: Value | None,
    implicit: bool = False,
    then: Callable[[], None] = lambda: None,
) -> Value:
    """`then` runs after the function, as part of the same graph."""
    target = Bound(traced.target, receiver) if receiver else traced.target
    if machine.runs_eagerly:
        return calls.call(machine, target, given)
    caller, site = machine.context, given.site
    for position, value in enumerate(given.positional):
        if isinstance(value, Choice) and all(
            isinstance(o, (Model, Optimizer)) for _, o in value.options
        ):
            # Each model or optimizer gets a graph of its own.
            def with_option(option: Value, position: int = position) -> Value:
                chosen = [*given.positional[:position], option, *given.positional[position + 1 :]]
                return call_traced(machine, traced, replace(given, positional=chosen), receiver)

            return machine.fork(value, site, with_option)
    arguments = [each for value in given.values for each in contents(value)]
    key = () if "input_signature" in traced.options else _key(given.values)
    trace = Trace(traced, site, caller, machine.clock, machine.guard, receiver, arguments, key)
    trace.implicit = implicit
    machine.run.traces.append(trace)
    machine.activity += 1

    def converted(node: Node) -> Node:
        return dataflow.derive(machine, site, "identity", [node], Tensor)

    def placeholder(node: Node) -> Node:
        is_data = isinstance(node, (Array, Tensor)) and not dataflow.subject_of(node)
        return converted(node) if is_data else node

    with machine.within(replace(caller, trace=trace)):
        positional = [dataflow.map_nodes(machine, each, placeholder) for each in given.positional]
        keywords = {
            k: dataflow.map_nodes(machine, v, placeholder) for k, v in given.keywords.items()
        }
        result = calls.call(machine, target, Call(site, positional, keywords, given.is_open))
        then()
    trace.ended = machine.clock
    return dataflow.map_nodes(
        machine, result, lambda node: converted(node) if made_in(node) is trace else node
    )


def _key(arguments: list[Value]) -> tuple[object, ...]:
    """Tensors share a graph. Python values and objects each get their own."""
    parts = (each for value in arguments for each in contents(value) if _is_passed(each, value))
    return tuple(key_of(each) for each in parts if not _is_data(each))


def _is_passed(option: Value, argument: Value) -> bool:
    """Optional data is mostly there in each call or in none."""
    return option != NONE or not isinstance(argument, Choice)


def _is_data(value: Value) -> bool:
    if not isinstance(value, Node) or value.origin.is_leaf or isinstance(value, Number):
        return False
    name = value.origin.name
    return not isinstance(value, Unknown) or not (
        hints.suggests_network(name) or hints.suggests_optimizer(name)
    )


@overlay.method((Traced, Bound), "get_concrete_function")
def _concrete(machine: Machine, function: Value, name: str, given: Call) -> Value | None:
    """A concrete function is a published interface."""
    traced = function.function if isinstance(function, Bound) else function
    if not isinstance(traced, Traced):
        return None
    machine.record(Escape, given.site, values=[traced], callee=name)
    return function


@overlay.read(Traced, "python_function")
def _python_function(machine: Machine, traced: Traced, name: str, site: Site) -> Value:
    return traced.target


@overlay.function("tensorflow.init_scope")
def _init_scope(machine: Machine, callee: External, given: Call) -> Value:
    return mode(lambda context, site: replace(context, trace=None, tapes=()), given)


@overlay.function(
    "tensorflow.config.run_functions_eagerly tensorflow.config.experimental_run_functions_eagerly"
)
def _run_eagerly(machine: Machine, callee: External, given: Call) -> Value:
    machine.runs_eagerly = flag(given.first, True) is not False
    return NONE


@overlay.function("tensorflow.custom_gradient")
def custom_gradient(machine: Machine, callee: External, given: Call) -> Value | None:
    if not calls.is_function(given.first):
        return None
    return CustomGradient(lambda context, site: context, given.first)


@overlay.method(CustomGradient, CALL)
def _call_custom(machine: Machine, callee: CustomGradient, name: str, given: Call) -> Value:
    # For what it does. Its gradient is its own affair.
    calls.call(machine, callee.function or NONE, given)
    return opaque_calls.call(machine, "", given)


@overlay.method((Helper, Unknown), "run", "experimental_run_v2")
def _run_on_replicas(
    machine: Machine, strategy: HeapObject, name: str, given: Call
) -> Value | None:
    if not calls.is_function(given.first):
        return None
    passed = given.get(1, "args")
    is_known = isinstance(passed, Items) and passed.exact and "kwargs" not in given.keywords
    arguments = [entry for _, entry in passed.entries] if isinstance(passed, Items) else []
    return calls.call(machine, given.first, Call(given.site, arguments, is_open=not is_known))


@overlay.method((Helper, Unknown), "reduce")
def _reduce(machine: Machine, strategy: Helper | Unknown, name: str, given: Call) -> Value | None:
    if not may_be_helper(strategy):
        return None
    return dataflow.derive(machine, given.site, "sum", given.values[1:2])


@overlay.function("tensorflow.cond")
def cond(machine: Machine, callee: External, given: Call) -> Value:
    site = given.site
    test = truth.decide(machine, given.get(0, "pred") or NONE)
    arms = [
        (test, given.get(1, "true_fn")),
        (machine.conditions.negate(test), given.get(2, "false_fn")),
    ]
    return machine.branch(
        [(g, lambda f=f: calls.call(machine, f or NONE, Call(site))) for g, f in arms],
        site,
    )
