"""The uses that only a leaf is fit for, where they are given a result."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.events import Escape, Write
from autodiff_fix.execution.facts import Facts, count_in_files, derived
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Cut, HeapObject, Instance, Node, Op, options_of
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import (
    Backward,
    GradientAsked,
    GradientRead,
    Held,
    NeedsGraph,
    Zero,
)
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.torch.lost_leaf.results import Result, result_behind
from autodiff_fix.sources.ast_queries import is_path, last_name
from autodiff_fix.sources.sites import Site

_RETAINS = re.compile(r"\.retain_grad\b")
_SHOWS = ("print", "format", "type", "repr", "str", "isinstance", "display")


class Use(Enum):
    OPTIMIZED = auto()
    REGISTERED = auto()
    READ = auto()
    UPDATED = auto()
    """An update by hand binds the leaf's name to the result, whose `.grad` is read next."""


class LostLeaf(NamedTuple):
    use: Use
    result: Result
    event: HeapObject
    run: Execution
    # For a read: the passes that should have filled `.grad`.
    passes: tuple[Pass, ...] = ()


def lost_leaves_in(facts: Facts) -> Iterator[LostLeaf]:
    for run in facts.runs:
        for find in (_optimized, _registered, _read):
            yield from (each for each in find(facts, run) if not each.event.context.expected_error)


def _optimized(facts: Facts, run: Execution) -> Iterator[LostLeaf]:
    for held in run.all(Held):
        result = result_behind(facts, held.tensor)
        if result and not _is_retained(run, result.node.origin):
            made = facts.conditions.both(result.node.guard, held.guard)
            if facts.conditions.implies(made, held.condition):
                yield LostLeaf(Use.OPTIMIZED, result, held, run)


def _registered(facts: Facts, run: Execution) -> Iterator[LostLeaf]:
    """A module registers a `Parameter`, and nothing that is computed from one."""
    for write in run.all(Write):
        model, value = write.owner, write.value
        if not (isinstance(model, Instance) and model.framework == TORCH and model.is_network):
            continue
        for _, option in options_of(value) if isinstance(write.site.node, ast.Attribute) else ():
            if (
                not isinstance(option, Node)
                or option.origin.context.frame is not write.context.frame
            ):
                continue
            is_new = "Parameter" in write.site.file.lines_of(option.origin.site.node)
            if is_new and (result := result_behind(facts, option)):
                leaf, *others = result.sources
                if not others and leaf.op == Op.VARIABLE and leaf.site.is_inside(result.node.site):
                    yield LostLeaf(Use.REGISTERED, result, write, run)


def _read(facts: Facts, run: Execution) -> Iterator[LostLeaf]:
    for read in run.all(GradientAsked):
        origin = read.tensor.origin
        is_needed = _needs_a_tensor(read.site) or _shows_a_lost_leaf(read)
        if not is_needed or _may_be_filled(facts, run, origin):
            continue
        if updated := _update_by_hand(origin):
            yield LostLeaf(Use.UPDATED, updated, read, run)
        elif result := result_behind(facts, read.tensor):
            passes = tuple(
                each
                for each in passes_through(facts).get(result.node, ())
                if each.run is run and each.event.time < read.time
                if not each.event.returns_gradients and result.node in each.sure
                if happen_together(facts.conditions, each.sure[result.node], read.guard)
            )
            if passes:
                yield LostLeaf(Use.READ, result, read, run, passes)


def _update_by_hand(node: Node) -> Result | None:
    """As in `w = w - rate * w.grad`, with or without `no_grad`."""
    statement = node.site.parent.node
    if node.op not in ("add", "sub") or node.is_leaf or not isinstance(statement, ast.Assign):
        return None
    if not isinstance(node.site.node, ast.BinOp) or not node.parents or node.detached_at:
        return None
    old, target = node.parents[0][1], statement.targets[0]
    is_rebound = is_path(target) and ast.unparse(target) == ast.unparse(old.site.node)
    if not (is_rebound and old.origin.is_leaf and node.cut in (None, Cut.NO_GRAD)):
        return None
    step = upstream((p for _, p in node.parents[1:]), lambda each: each.time > old.origin.time)
    if not any(each.op == Op.GRADIENT and each.whole is old.origin for each in step):
        return None
    return Result(node, (node, old, old.origin), (old.origin,))


def _needs_a_tensor(read: Site) -> bool:
    """Code that prints `.grad`, or tests it first, may know that it is `None`."""
    parent = read.parent.node
    if isinstance(parent, ast.Compare | ast.FormattedValue | ast.Expr):
        return False
    if isinstance(parent, ast.Call) and (
        last_name(parent) in _SHOWS or last_name(parent).startswith("assert")
    ):
        return False
    return not is_tested_first(read)


def _shows_a_lost_leaf(read: GradientAsked) -> bool:
    """The leaf was made in the same expression, so there is no other gradient to look at."""
    made = read.tensor.origin
    is_printed = last_name(read.site.parent.node) == "print"
    parents = [parent.origin for _, parent in made.parents]
    return is_printed and any(each.is_leaf and each.site.is_inside(made.site) for each in parents)


def is_tested_first(read: Site) -> bool:
    tests = (getattr(each.node, "test", None) for each in read.ancestors())
    return any(test is not None and ".grad" in ast.unparse(test) for test in tests)


def _is_retained(run: Execution, tensor: Node) -> bool:
    return any(last_name(each.site.node) == "retain_grad" for each in run.about(NeedsGraph, tensor))


def _may_be_filled(facts: Facts, run: Execution, tensor: Node) -> bool:
    is_assigned = any(isinstance(each.site.node, ast.Attribute) for each in run.about(Zero, tensor))
    is_hooked = any(
        isinstance(each.site.node, ast.Call) for each in run.about(GradientRead, tensor)
    )
    is_handed_on = any(
        not (hints.suggests_logging(each.callee) or hints.suggests_loss(each.callee))
        for each in run.holding(Escape, tensor)
    )
    inputs = (node for each in run.all(Backward) for node in each.inputs or ())
    return (
        is_assigned
        or is_hooked
        or is_handed_on
        or _retains_out_of_sight(facts)
        or any(each.origin is tensor for each in inputs)
    )


@derived
def _retains_out_of_sight(facts: Facts) -> bool:
    sites = {each.site for run in facts.all_runs for each in run.all(NeedsGraph)}
    return count_in_files(facts, _RETAINS) > sum(last_name(e.node) == "retain_grad" for e in sites)
