"""Runs a forward pass again, after the change to its weights."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

from autodiff_fix.changes import Change, Insert, Move, Side
from autodiff_fix.execution.context import Frame, site_in
from autodiff_fix.execution.events import Write
from autodiff_fix.execution.graph import leading_to
from autodiff_fix.execution.values import Node, by_time
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.rules.records import Declined
from autodiff_fix.rules.shared.naming import listed
from autodiff_fix.sources.ast_queries import COMPREHENSIONS, names_read, names_written
from autodiff_fix.sources.sites import Site

_RANDOM = re.compile(r"\b(rand\w*|normal_?|uniform_?)\(")


def recomputing_fix(this: Pass, outdated: Collection[Node], since: int) -> Fix:
    """Repeat, after `since`, the statements that made the outdated nodes or built on them."""
    affected = leading_to(this.reach, outdated.__contains__)
    old = sorted((node for node in affected if node.time < since), key=by_time)
    frames = this.event.context.frame.stack()
    frame = next((f for f in frames if all(site_in(node, f) for node in old)), None)
    if frame is None or not old:
        raise Declined("the forward pass and its backward pass are not made from one function")
    inner = (each for node in old for each in node.context.frame.stack() if each not in frames)
    if any(_builds_a_model(each) for each in inner):
        raise Declined("a part of it is computed while the model is built")
    users = [node for node in affected if node.time > since and site_in(node, frame)]
    first_use = min([*users, this.event], key=by_time)
    anchor = (site_in(first_use, frame) or first_use.site).statement
    made_at = {(site_in(node, frame) or node.site).statement: node.time for node in reversed(old)}
    statements = sorted(made_at, key=made_at.__getitem__)
    if anchor in statements or not all(
        isinstance(s.node, ast.Assign | ast.AugAssign) for s in statements
    ):
        raise Declined("the forward pass is not a series of assignments that could be repeated")
    # A statement that makes the values of all iterations at once cannot be repeated for one.
    if any(isinstance(each.node, COMPREHENSIONS) for s in statements for each in s.walk()):
        raise Declined("the forward pass is made in a comprehension, for several steps at once")
    if not _inputs_are_unchanged(this, frame, made_at, statements, first_use.time):
        raise Declined("an input of the forward pass is assigned again in between")
    changes: list[Change]
    if _can_move(statements, anchor):
        changes = [Move(each.span, Side.BEFORE, anchor.span) for each in statements]
    elif any(_RANDOM.search(each.code) for each in statements):
        raise Declined("repeating the forward pass would draw other random numbers")
    else:
        changes = [Insert(Side.BEFORE, anchor.span, "\n".join(each.code for each in statements))]
    names = [
        each.at(target).text
        for each in statements[-1:]
        for target in getattr(each.node, "targets", [getattr(each.node, "target", each.node)])
    ]
    description = f"compute {listed(names)} with the new weights, just before line {anchor.line}"
    return Fix(description, Safety.UNSAFE, tuple(changes), changes_results=True)


def _builds_a_model(frame: Frame) -> bool:
    is_initialiser = frame.function is not None and frame.function.name == "__init__"
    return is_initialiser and getattr(frame.receiver, "is_network", False)


def _inputs_are_unchanged(
    this: Pass, frame: Frame, made_at: dict[Site, int], statements: list[Site], until: int
) -> bool:
    renewed: set[str] = set()
    for statement in statements:
        inputs = names_read(statement.node) - renewed
        for write in this.run.between(Write, made_at[statement], until):
            if write.owner is frame.scope and write.name in inputs:
                return False
        renewed |= names_written(statement.node)
    return True


def _can_move(statements: list[Site], anchor: Site) -> bool:
    block = anchor.block
    if not all(each.node in block and each.line < anchor.line for each in statements):
        return False
    written = {name for each in statements for name in names_written(each.node)}
    moved = {each.node for each in statements}
    between = [s for s in block[statements[0].index : anchor.index] if s not in moved]
    is_plain = all(
        isinstance(t, ast.Name | ast.Tuple)
        for s in statements
        for t in getattr(s.node, "targets", ())
    )
    return is_plain and not any(written & names_read(each) for each in between)
