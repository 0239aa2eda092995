"""Calls: finds what is called, and follows the project's own functions."""

from __future__ import annotations

import ast
import re

from autodiff_fix.execution import operations
from autodiff_fix.execution.conditions import NEVER
from autodiff_fix.execution.context import Context, Frame
from autodiff_fix.execution.values import (
    NONE,
    Bound,
    Choice,
    Class,
    Const,
    External,
    Function,
    Instance,
    Items,
    Lazy,
    Method,
    Mode,
    Node,
    Op,
    Partial,
    Scope,
    Table,
    Value,
    function_in,
    options_of,
)
from autodiff_fix.interpreter import (
    attributes,
    containers,
    dataflow,
    definitions,
    expressions,
    hinted_calls,
    loops,
    methods,
    opaque_calls,
    statements,
    truth,
)
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import CALL
from autodiff_fix.sources.ast_queries import last_name, line_range, own_nodes
from autodiff_fix.sources.sites import Site


def evaluate_call(machine: Machine, node: ast.Call) -> Value:
    site, function = Site(machine.context.frame.file, node), node.func
    if type(function) is ast.Attribute:
        receiver = expressions.evaluate(machine, function.value)
        given = _arguments(machine, node, site)
        hinted = machine.hints and hinted_calls.call(machine, receiver, given)
        result = hinted or call_method(machine, receiver, function.attr, given)
    else:
        callee = expressions.evaluate(machine, function)
        machine.callees[node].append(callee)
        given = _arguments(machine, node, site)
        hinted = machine.hints and hinted_calls.call(machine, callee, given)
        result = hinted or call(machine, callee, given)
    if isinstance(result, Node) and result.site.node is node:
        return result
    return dataflow.used(machine, result, site)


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
        callee: Value | None = machine.external(f"{receiver.name}.{name}")
    else:
        site = Site(given.site.file, getattr(given.site.node, "func", given.site.node))
        callee = attributes.defined(machine, receiver, name, site)
    if callee is None or (isinstance(callee, Node) and callee.op == Op.PART):
        machine.callees[given.site.node].append(Method(receiver, name))
        return methods.call(machine, receiver, name, given)
    machine.callees[given.site.node].append(callee)
    return call(machine, callee, given)


def call(machine: Machine, callee: Value, given: Call) -> Value:
    if type(callee) is External:
        return _call_external(machine, callee, given)
    if type(callee) is Function:
        return _invoke(machine, callee, given)
    if (known := machine.dispatch(callee, CALL, given)) is not None:
        return known
    match callee:
        case Bound():
            return call(machine, callee.function, given.with_first(callee.receiver))
        case Choice():
            return machine.fork(callee, given.site, lambda each: call(machine, each, given))
        case Class():
            return definitions.construct(machine, callee, given)
        case Instance():
            return call_instance(machine, callee, given)
        case Method():
            return methods.call(machine, callee.receiver, callee.name, given)
        case Partial():
            positional = [*callee.positional, *given.positional]
            joined = Call(given.site, positional, callee.keywords | given.keywords, given.is_open)
            return call(machine, callee.function, joined)
        case Mode(function=None):
            return Mode(callee.enter, given.first)
        case Mode(function=Value() as function):
            with machine.within(callee.enter(machine.context, given.site)):
                return call(machine, function, given)
    return opaque_calls.call(machine, "", given)


def _call_external(machine: Machine, callee: External, given: Call) -> Value:
    handler = machine.overlay.handler_of(callee.name)
    known = handler(machine, callee, given) if handler else None
    result = opaque_calls.call(machine, callee.last, given) if known is None else known
    is_fixed = callee.last in machine.vocabulary.fixed_answers
    if is_fixed and not given.values and isinstance(result, Node):
        result.truth = result.truth or truth.unknown_test(machine, callee.name)
    return result


def call_instance(machine: Machine, instance: Instance, given: Call, *others: str) -> Value:
    """Calls its `__call__`, or else the first of the other methods that it has."""
    for name in ("__call__", *others):
        if found := attributes.defined(machine, instance, name, given.site):
            return call(machine, found, given)
    for name in others:
        if inherited := machine.dispatch(instance, name, given):
            return inherited
    result = opaque_calls.call(machine, instance.of.node.name, given)
    result.weight_owner, result.doubtful = instance, not instance.is_network
    return result


def _reason_not_to_follow(machine: Machine, function: Function, given: Call) -> str:
    # A model that is run alone is there for its own methods, whatever its parts have cost.
    receiver = given.positional[0] if function.owner and given.positional else None
    is_own = type(receiver) is Instance and receiver.imagined and function.owner is receiver.of
    is_subject = is_own and getattr(receiver, "is_network", False)
    is_cold = not (is_subject or machine.is_relevant(function.site))
    return machine.budget.reason_not_to_follow(function, machine.context.frame, is_cold=is_cold)


def _invoke(machine: Machine, function: Function, given: Call) -> Value:
    receiver = given.positional[0] if function.owner and given.positional else None
    if type(receiver) is Instance and receiver.is_network:
        with machine.budget.in_model():
            return _follow(machine, function, given)
    return _follow(machine, function, given)


def _follow(machine: Machine, function: Function, given: Call) -> Value:
    if reason := _reason_not_to_follow(machine, function, given):
        machine.lose_track(given.site, f"`{function.name}` was not followed: {reason}")
        machine.run.skipped.append(function.site)
        unseen = opaque_calls.call(machine, function.name, given)
        unseen.doubtful = unseen.may_cut = True  # Its name says nothing of what it does.
        unseen.is_skipped = True
        if function.owner and function.node in machine.entered:
            _renew_what_it_keeps(machine, function, given.first, unseen)
        return unseen
    if _is_generator(machine, function):

        def run(consumer: loops.Consumer) -> bool:
            if not _reason_not_to_follow(machine, function, given):
                _run(machine, function, given, loops.resuming(machine, consumer))
            return False

        return Lazy(run, function.is_context_manager)
    start = machine.guard
    result = _run(machine, function, given, None)
    if machine.guard == NEVER and start != NEVER:
        # It always raises, as an abstract method does. What stands in for it is unseen.
        machine.guard = start
        return opaque_calls.call(machine, function.name, given)
    return result


def _renew_what_it_keeps(machine: Machine, method: Function, receiver: Value, new: Node) -> None:
    """What an earlier call computed and left on the object, or on its parts, this one replaces."""

    def is_from_the_method(value: Value) -> bool:
        frames = value.context.frame.stack() if isinstance(value, Node) and value.parents else ()
        return any(each.function and each.function.node is method.node for each in frames)

    objects = [receiver] if isinstance(receiver, Instance) else []
    for owner in objects:
        for name, value in list(owner.cells.items()):
            if isinstance(value, Instance) and value.is_network and value not in objects:
                objects.append(value)
            elif any(is_from_the_method(each) for _, each in options_of(value)):
                machine.store(owner, name, new, new.site)


def _is_generator(machine: Machine, function: Function) -> bool:
    known = machine.memos.generators
    if function.node not in known:
        known[function.node] = "yield" in function.file.lines_of(function.node) and any(
            isinstance(node, (ast.Yield, ast.YieldFrom)) for node in own_nodes(function.node)
        )
    return known[function.node]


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
        machine.budget.allow_for(last - first)
    frame.started, frame.consumer = machine.clock, consumer
    machine.run.frames.append(frame)
    machine.entered.add(function.node)
    trace = machine.context.trace
    if trace and trace.frame is None:
        trace.frame = frame
    with machine.within(machine.context.moved_to(frame, None)):
        frame.arguments = _bind(machine, function, given)
        frame.scope.cells.update(frame.arguments)
        if isinstance(function.node, ast.Lambda):
            value = expressions.evaluate(machine, function.node.body)
        else:
            value = NONE
            statements.execute_block(machine, function.node.body)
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
            usual = _usual_layer(machine, function, name, default)
            bound[name] = usual or _unknown_argument(machine, parameter, site)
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


def _usual_layer(
    machine: Machine, function: Function, name: str, default: ast.expr | None
) -> Value | None:
    """As `act=nn.ReLU` or `act="relu"`. Some caller keeps it, and others pass one much like it."""
    if isinstance(default, ast.Constant) and default.value in operations.SAVES_RESULT:
        # A name that is only compared leaves each of its branches to be followed.
        is_looked_up = re.search(rf"getattr\([\w.]+, *{name}\b", function.site.code)
        return Const(default.value) if is_looked_up else None
    if not isinstance(default, ast.Attribute | ast.Name) or not last_name(default)[0].isupper():
        return None
    found = _default(machine, function, default)
    if isinstance(found, Class):
        return found if any("forward" in each.members for each in found.lineage) else None
    return found if isinstance(found, External) and machine.overlay.handler_of(found.name) else None


def _unknown_argument(machine: Machine, parameter: ast.arg, function: Site) -> Node:
    return machine.node(function.at(parameter), Op.ARGUMENT, name=parameter.arg)


def is_function(value: Value) -> bool:
    return function_in(value) is not None


def _default(machine: Machine, function: Function, expression: ast.expr) -> Value:
    """A default is evaluated once, and shared by all calls."""
    if isinstance(expression, ast.Constant):
        return Const(expression.value)
    key, known = (machine.run, function, expression), machine.memos.defaults
    if key not in known:
        with machine.within(Context(machine.context.frame, function.closure)):
            known[key] = expressions.evaluate(machine, expression)
    return known[key]
