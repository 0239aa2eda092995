"""Calls that raise when they are given a tensor with a graph."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Cut, External, HeapObject, Method, Node, Op
from autodiff_fix.frameworks.torch.events import Backward, DeepCopy
from autodiff_fix.frameworks.torch.facts.frames import is_forward_pass, is_in_model
from autodiff_fix.frameworks.torch.facts.recorded import (
    has_graph_at,
    is_always_given,
    may_be_without_grad,
)
from autodiff_fix.index.vocabulary import words
from autodiff_fix.sources.ast_queries import last_name

# Others, such as `np.squeeze` and `np.shape`, ask the tensor itself and so do not convert it.
CONVERT = words("""
    array asarray ascontiguousarray concatenate stack vstack hstack append abs exp log sqrt square
    isnan argmax argmin argsort median percentile histogram corrcoef expand_dims linalg.norm
""")
# Given one tensor, these call its method of the same name, and fail in another way.
CONVERT_LISTS = words("mean std var sum max min average")
_PLOTS = words("plot scatter imshow matshow hist bar semilogy loglog contour contourf")
_ASKS_FIRST = re.compile(
    r"\.(?:requires_grad|grad_fn|training(?![.\[]))\b(?!\s*=[^=])|is_grad_enabled"
)


class Conversion(NamedTuple):
    event: HeapObject
    run: Execution
    # What it is given that has a graph.
    tensors: tuple[Node, ...]


def conversions_in(facts: Facts) -> Iterator[Conversion]:
    for run in facts.runs:
        for node in run.nodes:
            if node.parents and (node.cut is Cut.HOST or node.op == Op.CALL):
                given = [
                    parent
                    for guard, parent in _converted(facts, node)
                    if is_always_given(facts, node, parent, guard)
                ]
                yield from _raising(facts, run, node, given)
        for copy in run.all(DeepCopy):
            if _is_computed(copy.tensor):
                yield from _raising(facts, run, copy, [copy.tensor])


def _raising(
    facts: Facts, run: Execution, event: HeapObject, given: list[Node]
) -> Iterator[Conversion]:
    if not given or event.context.expected_error or event.context.no_grad:
        return
    tensors = tuple(each for each in given if has_graph_at(facts, run, each, event))
    if not tensors or may_be_without_grad(facts, event) or _may_know_better(facts, run, event):
        return
    if not _holds_for_some_items_only(facts, run, event):
        yield Conversion(event, run, tensors)


def _holds_for_some_items_only(facts: Facts, run: Execution, event: HeapObject) -> bool:
    """It takes one guess at which items a list has, and another guess gives no graph."""
    conditions = facts.conditions
    if conditions.forget(event.guard, conditions.arbitrary) == event.guard:
        return False
    return any(
        not any(has_graph_at(facts, run, parent, each) for _, parent in each.parents)
        for each in facts.nodes_at[event.site.node]
        if each.cut and each.context.frame is event.context.frame
        if each.context.iterations == event.context.iterations
    )


def _is_computed(tensor: Node) -> bool:
    origin = tensor.origin
    return bool(origin.parents) and not origin.is_leaf and origin.op not in ("float", "contiguous")


def _converted(facts: Facts, node: Node) -> list[tuple[int, Node]]:
    call = node.site.node
    if not isinstance(call, ast.Call) or (node.op == Op.CALL and not _may_convert(node.name, call)):
        return []
    if node.op == "numpy":
        return [] if call.args or call.keywords else list(node.parents)
    names = [each.name for each in facts.callees(node.site) if isinstance(each, External)]
    name = names[0].removeprefix("numpy.") if names else ""
    if node.cut is Cut.HOST and name in CONVERT_LISTS:
        return [each for each in node.parents if each[1].site.node not in call.args]
    is_metric = name.startswith("sklearn.metrics.") and name.endswith(("_score", "_error"))
    if (node.cut is Cut.HOST and name in CONVERT) or is_metric or _is_plot(facts, node):
        return list(node.parents)
    return []


def _may_convert(name: str, call: ast.Call) -> bool:
    """A quick test by the name, since most calls are of unknown code."""
    return any(e in _PLOTS or e.endswith(("_score", "_error")) for e in (name, last_name(call)))


def _is_plot(facts: Facts, node: Node) -> bool:
    """A function of `pyplot`, or a method of the axes that one has returned."""
    if last_name(node.site.node) not in _PLOTS:
        return False
    callees = facts.callees(node.site)
    for callee in callees[:1]:
        while isinstance(callee, Method) and isinstance(callee.receiver, Node):
            maker = callee.receiver.origin
            while maker.whole is not None:
                maker = maker.whole
            made_by = facts.callees(maker.site)
            if not made_by or maker.time >= node.time:
                return False
            callee, node = made_by[0], maker
        return isinstance(callee, External) and callee.name.startswith("matplotlib.")
    return False


def _may_know_better(facts: Facts, run: Execution, event: HeapObject) -> bool:
    """Whether a test may keep the call to the times when there is no graph."""
    conditions = facts.conditions
    when = conditions.forget(event.guard, conditions.periodic)
    site = event.site
    for frame in event.context.frame.stack():
        if not conditions.implies(frame.scope.guard, event.guard) and _ASKS_FIRST.search(
            site.file.lines_of(site.scope.node) if frame.function else site.file.source.text
        ):
            return True
        # A call that goes backward whenever it converts has a graph, whatever its callers test.
        passes = run.between(Backward, frame.started, frame.ended + 1)
        if any(conditions.implies(event.guard, each.guard) for each in passes):
            return False
        is_tested = frame.function and not conditions.implies(frame.scope.guard, when)
        is_forward = is_in_model(frame) and is_forward_pass(frame)
        if is_tested and (is_forward or not _runs_a_pass(site.scope.node)):
            return True
        site = frame.call or site
    return False


def _runs_a_pass(function: ast.AST) -> bool:
    return any(getattr(each, "attr", "") == "backward" for each in ast.walk(function))
