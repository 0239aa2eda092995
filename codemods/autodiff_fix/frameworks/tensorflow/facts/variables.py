"""Variables whose name is bound to a tensor where they were meant to be assigned."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from autodiff_fix.execution.events import Escape, Overwrite, Write
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import External, HeapObject, Node, Op, identity
from autodiff_fix.frameworks.tensorflow.events import GradientCall
from autodiff_fix.frameworks.tensorflow.facts.coverage import Cause, gaps_in
from autodiff_fix.frameworks.tensorflow.facts.leaks import outlives_trace
from autodiff_fix.frameworks.tensorflow.facts.tapes import source_subject
from autodiff_fix.frameworks.tensorflow.names import CONSTRUCTOR
from autodiff_fix.sources.ast_queries import names_written
from autodiff_fix.sources.sites import Site


class Loss(Enum):
    """How the mistake shows."""

    UNWATCHED = auto()
    NOT_SAVED = auto()
    DROPPED = auto()
    RAISES = auto()


@dataclass(frozen=True)
class Rebinding:
    run: Execution
    # The variable, or the model that it is a weight of.
    subject: HeapObject
    # The targets of the assignments that should have changed it, in their order.
    targets: tuple[Site, ...]
    loss: Loss
    writes: tuple[Write, ...] = ()
    shows_at: HeapObject | None = None


def is_tf_variable(made: HeapObject) -> bool:
    return made.cells.get(CONSTRUCTOR) == External("tensorflow.Variable")


@derived
def rebindings(facts: Facts) -> list[Rebinding]:
    found: list[Rebinding] = []
    for run in facts.runs:
        found += _augmented(run)
        if run.all(GradientCall):
            found += _plain(facts, run)
    return found


def _augmented(run: Execution) -> Iterator[Rebinding]:
    """`w -= step` raises for a `tf.Variable`, and binds the name anew for a Keras weight."""
    for change in run.all(Overwrite):
        if not isinstance(change.site.node, ast.AugAssign) or change.context.expected_error:
            continue
        target = change.site.child("target")
        if is_tf_variable(change.subject):
            yield Rebinding(run, change.subject, (target,), Loss.RAISES)
        elif _is_asked(run, change.subject, change.time) and _is_last_use_of_item(target):
            yield Rebinding(run, change.subject, (target,), Loss.DROPPED)


def _plain(facts: Facts, run: Execution) -> Iterator[Rebinding]:
    unwatched = {
        node.origin: gap.query
        for gap in gaps_in(facts).values()
        if gap.cause is Cause.UNWATCHED
        for node in gap.nodes
    }
    for write in run.all(Write):
        value = write.value
        if not isinstance(value, Node) or outlives_trace(write) or write.context.expected_error:
            continue
        old = _read_of_target(write, value)
        if old is None or not _is_asked(run, subject := source_subject(old), write.time):
            continue
        slot = run.at(Write, write.owner, write.name)
        later = [each for each in slot if each.time >= write.time]
        for count, each in enumerate(later, 1):
            if not isinstance(each.value, Node) or each.value.origin.is_leaf:
                break
            if (query := unwatched.get(each.value.origin)) and old.is_leaf:
                chain = tuple(later[:count])
                targets = tuple(dict.fromkeys(link.site for link in chain))
                yield Rebinding(run, subject, targets, Loss.UNWATCHED, chain, query)
                break
        if write.context.tapes or not _is_a_step(value):
            continue
        saves = (e for e in run.holding(Escape, old) if e.callee == "Checkpoint")
        if _is_last_use_of_item(write.site):
            yield Rebinding(run, subject, (write.site,), Loss.DROPPED, (write,))
        elif saved := next(saves, None):
            yield Rebinding(run, subject, (write.site,), Loss.NOT_SAVED, (write,), saved)


def _read_of_target(write: Write, value: Node) -> Node | None:
    """The variable that the target stood for, if the new value is computed from it."""
    if value.alias_of or not value.parents:
        return None
    statement, name = write.site.statement, write.site.code
    is_assignment = isinstance(statement.node, ast.Assign | ast.AnnAssign)
    if not isinstance(statement.node, ast.AugAssign) and not (
        is_assignment and statement.code.count(name) > 1
    ):
        return None
    for node in upstream([value], lambda each: each.site.statement == statement):
        origin = node.origin
        is_read = node.op == Op.USE and (origin.is_leaf or origin.op == Op.WEIGHT)
        if is_read and node.site.statement == statement and node.site.code == name:
            return origin
    return None


def _is_asked(run: Execution, subject: HeapObject, before: int) -> bool:
    query = (each for each in run.between(GradientCall, subject.time, before))
    return any(identity(source_subject(s)) is subject for each in query for s in each.sources)


def _is_a_step(value: Node) -> bool:
    return any(node.op == Op.GRADIENT for node in upstream([value], lambda node: True))


def _is_last_use_of_item(target: Site) -> bool:
    """Whether it is the variable of a `for` loop, and nothing reads its new value."""
    statement = target.statement
    loop = statement.parent.node
    if not (isinstance(target.node, ast.Name) and isinstance(loop, ast.For)):
        loop = statement.parent.parent.node  # As under `if gradient is not None:`.
    if not (isinstance(target.node, ast.Name) and isinstance(loop, ast.For)):
        return False
    end = statement.span.end
    return target.node.id in names_written(loop.target) and not any(
        each.span.start >= end for each in target.at(loop).names(target.node.id)
    )
