"""Losses, and terms of a loss, that come from the trained weights only through a cut."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from autodiff_fix.execution.events import Overwrite
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, leading_to, terms, upstream
from autodiff_fix.execution.runs import last_before
from autodiff_fix.execution.values import Cut, Node, Op
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.events import GradientRead, Step
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through, steps_by_optimizer
from autodiff_fix.index.grouping import grouped
from autodiff_fix.sources.ast_queries import has_unpacking, last_name

BY_MISTAKE = (Cut.DETACH, Cut.NO_GRAD, Cut.REWRAP, Cut.HOST)


class DetachedLoss(NamedTuple):
    """The loss, or a whole term of it, comes from the trained weights only through cuts."""

    backward: Pass
    step: Step
    # In the order of the forward pass.
    cuts: list[Node]
    is_whole: bool


def detached_from(
    facts: Facts, step: Step, this: Pass, mistakes: tuple[Cut, ...] = BY_MISTAKE, *, whole: bool
) -> DetachedLoss | None:
    weights = weights_of(facts)
    previous = last_before(steps_by_optimizer(facts, this.run)[step.optimizer], step.time)
    start = previous.time if previous else 0

    def is_trained(node: Node) -> bool:
        owner = node.weight_owner
        is_applied = (
            owner is not None and node.time > start and (node.saves or node.op == Op.WEIGHT)
        )
        is_read = node.op == Op.USE and node.origin.is_leaf and node.time > start
        held = owner if is_applied else node.origin if is_read else None
        return held is not None and step.optimizer in weights.optimizers_of(held)

    def is_passable(node: Node) -> bool:
        return (node.cut is None or node.cut in mistakes) and node.time > start

    roots = this.roots
    if not whole:
        # A constant term does nothing to a loss, so it was meant to train.
        behind = leading_to(upstream(roots, is_passable), is_trained, is_passable)
        parts = terms(roots, lambda node: node in behind or weights.is_live(node))
        roots = [
            node
            for node in parts
            if node in behind
            and (_is_loss_term(facts, this, node) or _is_constant_penalty(facts, this, step, node))
        ]
        roots = [n for n in roots if not may_be_baseline(facts, this, n)]
        if roots and _only_corrects_value(facts, this, parts, is_passable):
            return None
    nodes = upstream(roots, is_passable)
    leads = leading_to(nodes, is_trained, is_passable)
    cuts = [node for node in reversed(nodes) if node in leads and node.cut in mistakes]
    cuts = _without_deliberate(cuts, nodes, is_trained)
    # A term that is made a number is useless whenever it is added. A detach may be for a warm-up.
    conditions = facts.conditions
    when = conditions.both(this.event.guard, step.guard) if whole else this.event.guard
    is_sure = all(
        conditions.implies(when, reduce(conditions.either, (e.guard for e in alike)))
        or (not whole and all(map(_is_loss_as_number, alike)))
        for alike in grouped(cuts, lambda each: [each.site]).values()
    )
    return DetachedLoss(this, step, cuts, whole) if cuts and is_sure else None


def _without_deliberate(
    cuts: list[Node], nodes: list[Node], is_trained: Callable[[Node], bool]
) -> list[Node]:
    """A cut behind the last one is no mistake, if the weights reach the last without it."""
    if len(cuts) < 2:
        return cuts
    last = cuts[-1]
    behind = set(upstream([last], set(nodes).__contains__))
    earlier = {e for e in cuts if e in behind and e.site.statement != last.site.statement}
    detaches = {each for each in earlier if each.cut in (Cut.DETACH, Cut.NO_GRAD)}
    for deliberate in (earlier, detaches) if _is_only_a_number(last) else (detaches,):
        if last in leading_to(behind - deliberate, is_trained, lambda node: True):
            return [each for each in cuts if each not in deliberate]
    return cuts


def _is_only_a_number(cut: Node) -> bool:
    """One loss is made a number. A new tensor may gather several, each with its own cut."""
    return cut.cut is Cut.HOST and len(cut.parents) == 1


def _is_loss_term(facts: Facts, this: Pass, term: Node) -> bool:
    """Whether a value with a graph was made a number or a new tensor, and trains nothing.

    A detach is written on purpose, so it counts only on the very call that computes a loss.
    """
    call = term.parents[0][1].site.node if term.cut is Cut.DETACH and term.parents else None
    is_loss = isinstance(call, ast.Call) and hints.suggests_loss(last_name(call))
    if not (is_loss or term.cut in (Cut.REWRAP, Cut.HOST)) or this.run.about(GradientRead, term):
        return False
    originals = _originals(facts, term)
    return bool(originals) and passes_through(facts).keys().isdisjoint(originals)


def _is_constant_penalty(facts: Facts, this: Pass, step: Step, term: Node) -> bool:
    """Whether it is made of a model's detached weights alone, as with `p.data.norm()`.

    Where the optimizer or the program applies such a penalty itself, the term is for the log.
    """
    if term.cut or weights_of(facts).is_live(term) or _may_decay_weights(this, step):
        return False
    cuts = [each for each in upstream([term], is_uncut) if each.cut and each.parents]
    of_weights = [each for each in cuts if each.parents[0][1].origin.op == Op.WEIGHT]
    return cuts == of_weights and all(each.cut is Cut.DETACH for each in cuts)


def _may_decay_weights(this: Pass, step: Step) -> bool:
    run, made = this.run, step.optimizer.site
    if run.all(GradientRead) or run.between(Overwrite, this.event.time, math.inf):
        return True
    is_plain = isinstance(step.optimizer, Optimizer) and not has_unpacking(made.node)
    return not is_plain or last_name(made.node) == "AdamW" or "decay" in made.file.source.text


def may_be_baseline(facts: Facts, this: Pass, term: Node) -> bool:
    """Whether it is subtracted, or repeats an operation of the loss. An entropy is a bonus."""
    taken = (n.parents[-1][1] for n in this.reach if n.op == "sub" and not n.cut and n.parents)
    if term in upstream(taken, is_uncut):
        return not hints.suggests_bonus(term.site.code)

    def shape(node: Node) -> object:
        return node.op, [parent.origin for _, parent in node.parents]

    twins = [shape(each) for each in _originals(facts, term)]
    return any(shape(node) in twins for node in this.reach if node.parents and not node.cut)


def _originals(facts: Facts, constant: Node) -> set[Node]:
    """The tensors with a graph that it is a copy of."""
    is_live = weights_of(facts).is_live
    behind = upstream([constant], lambda node: node is constant or not is_live(node))
    return {node.origin for node in behind if node is not constant and is_live(node)}


def _only_corrects_value(
    facts: Facts, this: Pass, parts: list[Node], is_passable: Callable[[Node], bool]
) -> bool:
    """Whether a constant term makes up for its twin in another, as in a stable log-sum-exp."""
    others = {*this.reach, *upstream((each for each in parts if not each.cut), is_passable)}
    detached = {p.origin for node in this.reach if node.cut is Cut.DETACH for _, p in node.parents}
    return any(
        not others.isdisjoint(_originals(facts, each))
        or (_may_be_a_shift(each) and not detached.isdisjoint(upstream([each], is_passable)))
        for each in parts
        if each.cut
    )


def _may_be_a_shift(constant: Node) -> bool:
    return constant.cut is not Cut.DETACH and not _is_loss_as_number(constant)


def _is_loss_as_number(cut: Node) -> bool:
    return cut.cut is Cut.HOST and hints.suggests_loss(cut.site.code)
