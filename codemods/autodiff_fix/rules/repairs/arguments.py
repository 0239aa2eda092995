"""Passes a baked flag as an argument, so that `tf.function` makes a graph for each value."""

from __future__ import annotations

import ast
from collections import defaultdict

from autodiff_fix.analysis.call_sites import relatives_of
from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.events import Access, Overwrite, Read
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.runs import Run
from autodiff_fix.analysis.syntax import (
    Definition,
    Site,
    has_unpacking,
    is_path,
    names_read,
    parameters,
)
from autodiff_fix.analysis.tensorflow.baking import Baked
from autodiff_fix.analysis.tensorflow.creation import builds_after_first_call
from autodiff_fix.analysis.tensorflow.leaks import accesses_like
from autodiff_fix.analysis.values import Const, Kind, Node, Value, options_of
from autodiff_fix.changes import AddParameter, Change, Replace, SetArgument
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.rules.repairs.callers import (
    NoFix,
    calls_of_traced,
    means_the_same,
    needs_keyword,
    receiver_of,
    require,
)
from autodiff_fix.rules.repairs.naming import unused_name


def argument_fix(facts: Facts, baked: Baked) -> Fix | None:
    accesses = accesses_like(facts, baked.change)
    traced = [each for each in accesses if each.context.trace]
    readers: dict[Site, list[Access]] = defaultdict(list)
    try:
        require(traced and all(_has_few_values(each.value) for each in accesses))
        for access in traced:
            trace = access.context.trace
            assert trace is not None
            require(isinstance(access, Read) and _is_plain(facts, trace))
            require(access.context.frame is trace.frame)
            require(not _updates_a_selection(baked.run, trace))
            readers[access.site.scope].append(access)
        changes = [c for each in readers.values() for c in _passing(facts, each)]
    except NoFix:
        return None
    description = f"pass `{baked.change.site.text}` as an argument, for a graph with each value"
    return Fix(description, Safety.SAFE, tuple(changes), changes_results=True)


def _updates_a_selection(run: Run, trace: Trace) -> bool:
    """The flag may pick the weights, and an optimizer takes only those that it was built for."""
    return any(each.by and each.partial for each in run.during(Overwrite, trace))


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


def _passing(facts: Facts, reads: list[Access]) -> list[Change]:
    """The changes for one traced function, all of whose reads are given."""
    read, trace = reads[0].site, reads[0].context.trace
    function = reads[0].context.frame.function
    assert trace is not None
    if function is None or not isinstance(function.node, Definition) or function.wrapped:
        raise NoFix
    require(is_path(read.node) and all(each.site.code == read.code for each in reads))
    require(not relatives_of(facts, function))
    home, (root,) = function.site, names_read(read.node)
    changes: list[Change] = []
    if isinstance(read.node, ast.Name):
        declared = (n for n in ast.walk(home.node) if isinstance(n, ast.Global | ast.Nonlocal))
        require(not any(root in each.names for each in declared))
        parameter = root
    else:
        name = reads[0].name.strip("_'")
        require(name.isidentifier())
        parameter = unused_name(name, home)
        alike = (e for e in home.walk() if type(e.node) is type(read.node) and e.code == read.code)
        changes += [Replace(each.span, parameter) for each in alike]
    is_own = trace.receiver is not None and parameters(function.node)[0] == root
    for call in calls_of_traced(facts, trace, [function]):
        require(not has_unpacking(call.node))
        require(is_own or means_the_same(root, call, function))
        code = receiver_of(call) + read.code.removeprefix(root) if is_own else read.code
        keyword = parameter if needs_keyword([function], call) else None
        changes.append(SetArgument(call.span, keyword, code))
    return [AddParameter(home.span, parameter), *changes]
