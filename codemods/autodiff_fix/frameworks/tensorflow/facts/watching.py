"""The sources of a query that its tape does not watch, or watches too late."""

from __future__ import annotations

from autodiff_fix.execution.graph import is_uncut, is_unknown, upstream
from autodiff_fix.execution.values import NONE, Const, Node, Number, Op, Tensor
from autodiff_fix.frameworks.tensorflow.events import GradientCall
from autodiff_fix.frameworks.tensorflow.facts.tapes import TapeHistory, may_be_same_tensor
from autodiff_fix.sources.ast_queries import is_written


def unwatched_sources(
    history: TapeHistory, query: GradientCall, followed: list[Node]
) -> list[Node]:
    watched = {node.origin for watch in history.watches for node in watch.watched}
    watched -= {origin for origin in watched if _is_watched_too_late(history, origin, followed)}
    if any(is_unknown(n) or n.op == Op.MERGE or _is_conversion(n) for n in watched):
        return []
    origins = {node.origin for node in followed}
    if history.tape.watches_variables is False and not history.watches:
        return [each for each in query.sources if each.origin in origins]  # It records nothing.
    found = []
    for source in query.sources:
        origin = source.origin
        if (
            not isinstance(origin, Tensor)
            or origin in watched
            or origin not in origins
            or origin.op == Op.WEIGHT
            or any(_may_be_same_item(each, origin) for each in watched)
        ):
            continue
        behind = upstream(
            [origin], lambda node: history.has_recorded(node) or node.op in (Op.USE, Op.MERGE)
        )
        if origin.is_leaf:
            is_trainable = origin.cells.get("trainable", NONE) != Const(False)
            is_watched = is_trainable and history.tape.watches_variables is not False
        else:
            is_watched = any(
                n.origin in watched
                or n.is_leaf
                or (
                    history.has_recorded(n)
                    and (n.weight_owner or any(is_unknown(p) for _, p in n.parents))
                )
                for n in behind
            )
        if not is_watched:
            found.append(source)
    return found


def _is_watched_too_late(history: TapeHistory, source: Node, followed: list[Node]) -> bool:
    """An operation is recorded if any of its inputs is watched, so only those on it alone count."""
    since = min(w.time for w in history.watches if any(n.origin is source for n in w.watched))
    users = [
        n for n in followed if n.op != Op.USE and any(p.origin is source for _, p in n.parents)
    ]
    missed = [
        node
        for node in users
        if node.time < since
        and not node.weight_owner
        and not may_be_same_tensor(node)
        and all(p.origin is source or isinstance(p, Number) for _, p in node.parents)
    ]
    # What is computed before the block may be meant as a constant, if the block reads it too.
    is_in_block = any(history.has_recorded(node) and is_uncut(node) for node in missed)
    return bool(missed) and (is_in_block or missed == users)


def _is_conversion(node: Node) -> bool:
    """Whether the node may be another name for a tensor that existed before."""
    return node.op == "identity" and any(isinstance(p, Tensor) for _, p in node.parents)


def _may_be_same_item(watched: Node, source: Node) -> bool:
    """Two items of one thing may be one tensor, unless a single statement unpacks both."""
    if watched.op != Op.ELEMENT:
        return False
    if source.op == Op.ELEMENT and source.whole is watched.whole:
        is_unpacked = is_written(source.site.node) and is_written(watched.site.node)
        return not (is_unpacked and source.site.parent == watched.site.parent)
    return source in upstream([watched], may_be_same_tensor) or watched in upstream(
        [source], may_be_same_tensor
    )
