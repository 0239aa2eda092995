"""Passes a baked flag as an argument, so that `tf.function` makes a graph for each value."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.events import Read, Write
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.syntax import Definition, Site, has_unpacking, is_path, parameters
from autodiff_fix.analysis.tensorflow.baking import Baked
from autodiff_fix.analysis.tensorflow.creation import builds_after_first_call
from autodiff_fix.analysis.tensorflow.leaks import slot_key
from autodiff_fix.analysis.values import Const, Function, Kind, Node, Scope, Value, options_of
from autodiff_fix.changes import AddParameter, Change, Replace, SetArgument
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.rules.repairs.callers import (
    NoFix,
    calls_of_traced,
    needs_keyword,
    receiver_of,
    require,
)
from autodiff_fix.rules.repairs.naming import unused_name


def argument_fix(facts: Facts, baked: Baked) -> Fix | None:
    key = slot_key(baked.change)
    accesses = [each for each in facts.accesses(baked.change.name) if slot_key(each) == key]
    traced = [each for each in accesses if each.context.trace]
    readers: dict[Site, Trace] = {}
    try:
        require(traced and all(_has_few_values(each.value) for each in accesses))
        for access in traced:
            trace = access.context.trace
            assert trace is not None
            require(isinstance(access, Read) and _is_plain(facts, trace))
            require(access.context.frame is trace.frame)
            require(isinstance(access.owner, Scope) or access.owner is trace.receiver)
            readers.setdefault(access.site.scope, trace)
        changes = [c for each in readers.values() for c in _passing(facts, each, baked.change)]
    except NoFix:
        return None
    description = f"pass `{baked.change.site.text}` as an argument, for a graph with each value"
    return Fix(description, Safety.SAFE, tuple(changes), changes_results=True)


def _has_few_values(value: Value) -> bool:
    """Each new value costs a trace, so it has to be a literal or the result of a test."""
    return all(
        (isinstance(each, Const) and not isinstance(each.value, float))
        or (isinstance(each, Node) and each.kind is Kind.NUMBER and each.origin.op == "compare")
        for _, each in options_of(value)
    )


def _is_plain(facts: Facts, trace: Trace) -> bool:
    """Whether eager code calls it, and a further trace would work."""
    return (
        not trace.implicit
        and trace.caller.trace is None
        and "input_signature" not in trace.traced.options
        and trace.traced.site not in builds_after_first_call(facts)
    )


def _passing(facts: Facts, trace: Trace, change: Write) -> list[Change]:
    function = trace.frame.function if trace.frame else None
    require(function and isinstance(function.node, Definition) and not function.wrapped)
    assert function is not None
    require(not facts.relatives_of(function))
    home, name = function.site, change.name
    changes: list[Change] = []
    if isinstance(change.owner, Scope):
        declared = (n for n in ast.walk(home.node) if isinstance(n, ast.Global | ast.Nonlocal))
        require(not any(name in each.names for each in declared))
        parameter = name
    else:
        parameter = unused_name(name.strip("_"), home)
        spelled = f"{parameters(function.node)[0]}.{name}"
        mentions = [each for each in home.file.attributes(name) if each.is_inside(home)]
        changes += [Replace(each.span, parameter) for each in mentions if each.code == spelled]
    for call in calls_of_traced(facts, trace, [function]):
        require(not has_unpacking(call.node))
        keyword = parameter if needs_keyword([function], call) else None
        changes.append(SetArgument(call.span, keyword, _value_at(call, function, change)))
    return [AddParameter(home.span, parameter), *changes]


def _value_at(call: Site, function: Function, change: Write) -> str:
    if not isinstance(change.owner, Scope):
        require(is_path(call.child("func").node))
        return f"{receiver_of(call)}.{change.name}"
    owner = change.owner.site
    scopes = (each for each in call.ancestors() if each != owner and each.is_inside(owner))
    require(call.file is function.file and call.is_inside(owner))
    require(not any(each.binds(change.name) for each in scopes))
    return change.name
