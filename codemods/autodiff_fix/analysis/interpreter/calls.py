"""Calls: finds what is called, and follows the project's own functions."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.conditions import NEVER
from autodiff_fix.analysis.context import Context, Frame
from autodiff_fix.analysis.interpreter import (
    attributes,
    blocks,
    containers,
    definitions,
    expressions,
    externals,
    loops,
    methods,
    models,
    statements,
    tensors,
    tracing,
    unseen,
)
from autodiff_fix.analysis.interpreter.effort import reason_not_to_follow
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.syntax import Site, line_range, own_nodes
from autodiff_fix.analysis.values import (
    NONE,
    Bound,
    Choice,
    Class,
    Const,
    External,
    Function,
    Items,
    Lazy,
    Method,
    Mode,
    Model,
    Node,
    Op,
    Partial,
    Scope,
    Table,
    Traced,
    Value,
    function_in,
)
from autodiff_fix.frameworks.meanings import Meaning


def evaluate_call(machine: Machine, node: ast.Call) -> Value:
    site, function = Site(machine.context.frame.file, node), node.func
    if type(function) is ast.Attribute:
        receiver = expressions.evaluate(machine, function.value)
        result = call_method(machine, receiver, function.attr, _arguments(machine, node, site))
    else:
        callee = expressions.evaluate(machine, function)
        machine.callees[node].append(callee)
        result = call(machine, callee, _arguments(machine, node, site))
    if type(result) is Node and result.site.node is node:
        return result
    return tensors.used(machine, result, site)


def _arguments(machine: Machine, node: ast.Call, site: Site) -> Call:
    given = Call(site, [], {})
    for argument in node.args:
        value = expressions.evaluate(machine, argument)
        if type(argument) is ast.Starred:
            items = loops.collect(machine, value, given.site)
            given.positional += (entry for _, entry in items.entries)
            given.is_open |= not items.exact
        else:
            given.positional.append(value)
    for keyword in node.keywords:
        value = expressions.evaluate(machine, keyword.value)
        if keyword.arg:
            given.keywords[keyword.arg] = value
        elif isinstance(value, Table) and not value.others:
            names = {cell: getattr(key, "value", "") for cell, key in value.keys.items()}
            given.keywords |= {str(names[c]): machine.narrow(v) for c, v in value.cells.items()}
        else:
            given.keywords["**"], given.is_open = value, True
    return given


def call_method(machine: Machine, receiver: Value, name: str, given: Call) -> Value:
    if type(receiver) is Choice:
        return machine.fork(receiver, given.site, lambda v: call_method(machine, v, name, given))
    if type(receiver) is External:
        callee: Value | None = attributes.of_external(receiver.name, name)
    else:
        site = Site(given.site.file, getattr(given.site.node, "func", given.site.node))
        callee = attributes.defined(machine, receiver, name, site)
    if callee is None or (type(callee) is Node and callee.op == Op.PART):
        machine.callees[given.site.node].append(Method(receiver, name))
        return methods.call(machine, receiver, name, given)
    machine.callees[given.site.node].append(callee)
    return call(machine, callee, given)


def call(machine: Machine, callee: Value, given: Call) -> Value:
    match callee:
        case External():
            return externals.call(machine, callee, given)
        case Function():
            return _invoke(machine, callee, given)
        case Bound(function=Traced() as traced):
            return tracing.call(machine, traced, given, callee.receiver)
        case Bound():
            return call(machine, callee.function, given.with_first(callee.receiver))
        case Choice():
            return machine.fork(callee, given.site, lambda each: call(machine, each, given))
        case Class():
            return definitions.construct(machine, callee, given)
        case Model():
            return models.call(machine, callee, given)
        case Traced():
            return tracing.call(machine, callee, given, None)
        case Method():
            return methods.call(machine, callee.receiver, callee.name, given)
        case Partial():
            positional = [*callee.positional, *given.positional]
            joined = Call(given.site, positional, callee.keywords | given.keywords, given.is_open)
            return call(machine, callee.function, joined)
        case Mode(function=None):
            return Mode(callee.meaning, callee.subject, given.first)
        case Mode(meaning=Meaning.CUSTOM_GRADIENT, function=Value() as function):
            call(machine, function, given)  # For what it does. Its gradient is its own affair.
            return unseen.call(machine, "", given)
        case Mode(function=Value() as function):
            with machine.within(blocks.in_mode(machine.context, callee, given.site)):
                return call(machine, function, given)
        case Node():
            return unseen.apply(machine, callee, given)
    return unseen.call(machine, "", given)


def _invoke(machine: Machine, function: Function, given: Call) -> Value:
    if reason := reason_not_to_follow(machine, function, given):
        machine.lose_track(given.site, f"`{function.name}` was not followed: {reason}")
        machine.run.skipped.append(function.site)
        return unseen.call(machine, function.name, given)
    if _is_generator(machine, function):

        def run(consumer: loops.Consumer) -> bool:
            if not reason_not_to_follow(machine, function, given):
                _run(machine, function, given, loops.resuming(machine, consumer))
            return False

        return Lazy(run, function.is_context_manager)
    start = machine.guard
    result = _run(machine, function, given, None)
    if machine.guard == NEVER and start != NEVER:
        # It always raises, as an abstract method does. What stands in for it is unseen.
        machine.guard = start
        return unseen.call(machine, function.name, given)
    return result


def _is_generator(machine: Machine, function: Function) -> bool:
    key = ("generator", function.node)
    if key not in machine.memo:
        machine.memo[key] = "yield" in function.file.lines_of(function.node) and any(
            isinstance(node, (ast.Yield, ast.YieldFrom)) for node in own_nodes(function.node)
        )
    return bool(machine.memo[key])


def _run(
    machine: Machine, function: Function, given: Call, consumer: loops.Consumer | None
) -> Value:
    caller = machine.context.frame
    frame = Frame(function.file, function, caller, given.site, caller.depth + 1)
    if not machine.is_relevant(function.site):
        frame.cold_depth = caller.cold_depth + 1
    frame.scope = machine.make(Scope, function.site, parent=function.closure)
    if not frame.cold_depth and function.node not in machine.entered:
        first, last = line_range(function.node)
        machine.entry_lines += last - first
    frame.started, frame.consumer = machine.clock, consumer
    machine.run.frames.append(frame)
    machine.entered.add(function.node)
    trace, activity = machine.context.trace, machine.activity + machine.tensors_stored
    if trace and trace.frame is None:
        trace.frame = frame
    with machine.within(machine.context.moved_to(frame, None)):
        if machine.is_in_background:
            machine.background_calls += 1
        frame.arguments = _bind(machine, function, given)
        frame.scope.cells.update(frame.arguments)
        if isinstance(function.node, ast.Lambda):
            value = expressions.evaluate(machine, function.node.body)
        else:
            value = NONE
            statements.execute_block(machine, function.node.body)
    is_idle = machine.activity + machine.tensors_stored == activity
    machine.idle_calls[function.node] = machine.idle_calls[function.node] + 1 if is_idle else 0
    conditions = machine.conditions
    frame.returns.append((machine.guard, value))
    for guard, _ in frame.returns:
        machine.guard = conditions.either(machine.guard, guard)
    returns = [(conditions.given(guard, machine.guard), result) for guard, result in frame.returns]
    frame.result, frame.ended = machine.choose(returns, given.site), machine.clock
    if consumer is None and machine.guard != NEVER:
        machine.guard = frame.scope.guard  # What made it raise is of no more interest.
    return frame.result


def _bind(machine: Machine, function: Function, given: Call) -> dict[str, Value]:
    signature, site = function.node.args, function.site
    ordered = [*signature.posonlyargs, *signature.args]
    required = [None] * (len(ordered) - len(signature.defaults))
    defaults = [*required, *signature.defaults, *signature.kw_defaults]
    keywords, bound = dict(given.keywords), {}
    for position, parameter in enumerate([*ordered, *signature.kwonlyargs]):
        name = parameter.arg
        if position < min(len(ordered), len(given.positional)):
            bound[name] = given.positional[position]
        elif name in keywords:
            bound[name] = keywords.pop(name)
        elif (default := defaults[position]) and not given.is_open:
            bound[name] = _default(machine, function, default)
        else:
            bound[name] = _unknown_argument(machine, parameter, site)
    if signature.vararg:
        rest: Items = machine.items(site, given.positional[len(ordered) :])
        rest.exact = not given.is_open
        bound[signature.vararg.arg] = rest
    if signature.kwarg:
        table = bound[signature.kwarg.arg] = containers.new_table(machine, site)
        for name, value in keywords.items():
            containers.put(
                machine, table, machine.unknown(site) if name == "**" else Const(name), value, site
            )
        if given.is_open:
            containers.put(machine, table, machine.unknown(site), machine.unknown(site), site)
    return bound


def _unknown_argument(machine: Machine, parameter: ast.arg, function: Site) -> Node:
    return machine.node(function.at(parameter), Op.ARGUMENT, name=parameter.arg)


def is_function(value: Value) -> bool:
    return function_in(value) is not None


def _default(machine: Machine, function: Function, expression: ast.expr) -> Value:
    """A default is evaluated once, and shared by all calls."""
    if isinstance(expression, ast.Constant):
        return Const(expression.value)
    key = ("default", machine.run, function, expression)
    if key not in machine.memo:
        with machine.within(Context(machine.context.frame, function.closure)):
            machine.memo[key] = expressions.evaluate(machine, expression)
    value: Value = machine.memo[key]
    return value
