"""`tf.function` and Keras's `fit`. Each call is followed afresh, as its author expects."""

from __future__ import annotations

from dataclasses import replace

from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.events import Escape
from autodiff_fix.analysis.interpreter import attributes, calls, loops, tensors, truth
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.values import (
    NONE,
    Bound,
    Choice,
    External,
    Instance,
    Kind,
    Model,
    Node,
    Op,
    Optimizer,
    Partial,
    Traced,
    Value,
    contents,
    flag,
    key_of,
    made_in,
)
from autodiff_fix.frameworks import hints, tensorflow


def new_function(machine: Machine, callee: External, given: Call) -> Value:
    target = given.get(0, "func")
    if target is None:
        return Partial(callee, [], given.keywords)
    options = {name: value for name, value in given.keywords.items() if name != "func"}
    return machine.emit(Traced, given.site, target=target, options=options)


def call(
    machine: Machine, traced: Traced, given: Call, receiver: Value | None, implicit: bool = False
) -> Value:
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
                return call(machine, traced, replace(given, positional=chosen), receiver)

            return machine.fork(value, site, with_option)
    arguments = [each for value in given.values for each in contents(value)]
    key = () if "input_signature" in traced.options else _key(arguments)
    trace = Trace(traced, site, caller, machine.clock, machine.guard, receiver, arguments, key)
    trace.implicit = implicit
    machine.run.traces.append(trace)
    machine.activity += 1

    def converted(node: Node) -> Node:
        return tensors.derive(machine, site, "identity", [node], Kind.TENSOR)

    def placeholder(node: Node) -> Node:
        is_data = node.kind in (Kind.ARRAY, Kind.TENSOR) and not tensors.subject_of(node)
        return converted(node) if is_data else node

    with machine.within(replace(caller, trace=trace)):
        positional = [tensors.map_nodes(machine, each, placeholder) for each in given.positional]
        keywords = {
            k: tensors.map_nodes(machine, v, placeholder) for k, v in given.keywords.items()
        }
        result = calls.call(machine, target, Call(site, positional, keywords, given.is_open))
    trace.ended = machine.clock
    return tensors.map_nodes(
        machine, result, lambda node: converted(node) if made_in(node) is trace else node
    )


def _key(arguments: list[Value]) -> tuple[object, ...]:
    """Tensors share a graph. Python values and objects each get their own."""
    return tuple(key_of(each) for each in arguments if not _is_data(each))


def _is_data(value: Value) -> bool:
    if not isinstance(value, Node) or value.origin.is_leaf or value.kind is Kind.NUMBER:
        return False
    name = value.origin.name
    return value.kind is not Kind.UNKNOWN or not (
        hints.suggests_network(name) or hints.suggests_optimizer(name)
    )


def concrete(machine: Machine, function: Value, given: Call) -> Value:
    """A concrete function is a published interface."""
    traced = function.function if isinstance(function, Bound) else function
    machine.record(Escape, given.site, values=[traced], callee="get_concrete_function")
    return function


def cond(machine: Machine, given: Call) -> Value:
    site = given.site
    test = truth.decide(machine, given.get(0, "pred") or NONE, site)
    arms = [
        (test, given.get(1, "true_fn")),
        (machine.conditions.negate(test), given.get(2, "false_fn")),
    ]
    return machine.branch(
        [(g, lambda f=f: calls.call(machine, f or NONE, Call(site))) for g, f in arms],
        site,
    )


def fit(machine: Machine, model: Model, given: Call) -> Value:
    site = given.site
    callbacks = [
        c for c in contents(given.keywords.get("callbacks", NONE)) if isinstance(c, Instance)
    ]
    for callback in callbacks:
        callback.cells["model"] = model
    step = attributes.defined(machine, model, "train_step", site) or model
    traced = machine.make(Traced, site, target=step)
    is_traced = flag(model.cells.get("run_eagerly"), False) is False

    def hooks(suffix: str) -> None:
        for callback in callbacks:
            for name in tensorflow.CALLBACK_HOOKS:
                if name.endswith(suffix) and (
                    hook := attributes.defined(machine, callback, name, site)
                ):
                    calls.call(machine, hook, Call(site, [machine.number(site)], is_open=True))

    def epoch() -> None:
        hooks("begin")
        batch = Call(site, [machine.node(site, Op.ELEMENT, Kind.TENSOR)], is_open=True)
        if is_traced:
            call(machine, traced, batch, None, implicit=True)
        else:
            calls.call(machine, step, batch)
        hooks("end")

    loops.twice(machine, site, epoch)
    return machine.unknown(site)
