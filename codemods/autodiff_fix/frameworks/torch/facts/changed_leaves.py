"""Leaves that require a gradient, and are changed in place while a graph is being recorded."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.events import InPlace
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_unknown, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import HeapObject, Node, Op, Unknown, nodes_in
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.torch.events import Freeze
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.overwritten import storages_in
from autodiff_fix.frameworks.torch.facts.passes import passes_by_run
from autodiff_fix.frameworks.torch.facts.storage import bases_of, last_move
from autodiff_fix.sources.ast_queries import argument, is_true
from autodiff_fix.sources.sites import Site


class ChangedLeaf(NamedTuple):
    write: InPlace
    # The leaf, or one of a model's weights.
    leaf: Node
    owner: HeapObject
    # Those that show that it requires a gradient.
    passes: list[Pass]


@derived
def changed_leaves(facts: Facts) -> list[ChangedLeaf]:
    return [each for run in passes_by_run(facts) for each in _changed(facts, run)]


def _changed(facts: Facts, run: Execution) -> Iterator[ChangedLeaf]:
    weights = weights_of(facts)
    for write in run.all(InPlace):
        if not write.is_recorded or write.detaches or write.context.expected_error:
            continue
        leaf = storages_in(facts).of(write.target)
        owner = leaf.weight_owner
        if passes := _passes_before_own_update(facts, run, write):
            yield ChangedLeaf(write, leaf, leaf, passes)
        if owner is None or not (leaf.is_leaf or leaf.op == Op.WEIGHT):
            continue
        is_cut_off = any(each.cut for each in bases_of(write.target) if each is not leaf)
        if is_cut_off or last_move(write.target):
            continue
        if not _requires_grad(facts, run, leaf, write) or weights.may_be_frozen(
            owner, write.target
        ):
            continue
        passes = [
            this
            for this in passes_by_run(facts)[run]
            if any(weights.families.covers(owner, each) for each in this.weight_owners)
            and happen_together(facts.conditions, write.guard, this.event.guard)
            and _is_in_same_mode(write, this)
        ]
        if passes:
            yield ChangedLeaf(write, leaf, owner, passes)


def _passes_before_own_update(facts: Facts, run: Execution, write: InPlace) -> list[Pass]:
    """An unknown tensor that has a `.grad` to be stepped by is a leaf that requires one."""
    target = write.target.origin
    if not is_unknown(target) or target.parents or run.about(Freeze, target):
        return []
    given = (node for each in write.operands for node in nodes_in(each))
    behind = upstream(given, lambda node: node.site.statement == write.site.statement)
    if not any(each.op == Op.GRADIENT and each.whole is target for each in behind):
        return []
    return [
        each
        for each in passes_by_run(facts)[run]
        if each.event.time < write.time
        and each.event.context.frame is write.context.frame
        and _is_in_same_mode(write, each)
    ]


def _requires_grad(facts: Facts, run: Execution, leaf: Node, write: InPlace) -> bool:
    """Whether it surely does by the time of the write."""
    owner, weights = leaf.weight_owner, weights_of(facts)
    if owner is not leaf:
        is_obscure = isinstance(owner, Unknown) or (isinstance(owner, Layer) and owner.copy_of)
        return owner is not None and not (is_obscure and not weights.optimizers_of(owner))
    if leaf.detached_at is not None or (leaf.parents and not leaf.cut):
        return False
    is_parameter = leaf.op == Op.VARIABLE
    option = argument(leaf.site.node, 1 if is_parameter else None, "requires_grad")
    return (
        is_true(option)
        or (is_parameter and option is None)
        or any(
            each.frozen is False
            and each.time < write.time
            and facts.conditions.implies(write.guard, each.guard)
            for each in run.about(Freeze, leaf)
        )
    )


def _is_in_same_mode(write: InPlace, this: Pass) -> bool:
    """A block or a decorator around the write alone may be someone's own `no_grad`."""
    shared = set(this.event.context.frame.stack())
    frames = (each for each in write.context.frame.stack() if each not in shared)
    if any(each.function and each.function.wrapped for each in frames):
        return False
    is_switched_on = this.event.context.enables_grad and not write.context.enables_grad
    return not is_switched_on and _blocks_around(write) <= _blocks_around(this.event)


def _blocks_around(event: HeapObject) -> set[Site]:
    sites = (each for site in call_path(event) if site for each in site.ancestors())
    return {each for each in sites if isinstance(each.node, ast.With | ast.AsyncWith)}
