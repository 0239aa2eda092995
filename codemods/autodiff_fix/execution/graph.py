"""Walks over the graph of nodes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator

from autodiff_fix.execution import operations
from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.values import HeapObject, Node, Op, Unknown, Value, by_time


def upstream(roots: Iterable[Node], passable: Callable[[Node], bool]) -> list[Node]:
    """The roots and what they come from, newest first. The walk ends at impassable nodes."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:
        if node.parents and passable(node):
            for _, parent in node.parents:
                if parent not in seen:
                    seen.add(parent)
                    found.append(parent)
    found.sort(key=by_time, reverse=True)
    return found


def is_uncut(node: Node) -> bool:
    return node.cut is None


def is_view(node: Node) -> bool:
    return not node.cut and (
        node.op in operations.REARRANGEMENTS or node.op in (Op.USE, Op.ELEMENT)
    )


def leading_to(
    nodes: Iterable[Node],
    is_goal: Callable[[Node], bool],
    passable: Callable[[Node], bool] = is_uncut,
) -> set[Node]:
    """Those of the nodes from which a goal among them is reached."""
    found: set[Node] = set()
    for node in sorted(nodes, key=by_time):
        if is_goal(node):
            found.add(node)
        elif found and passable(node):
            for _, parent in node.parents:
                if parent in found:
                    found.add(node)
    return found


def is_linear(node: Node, varies: Callable[[Node], bool]) -> bool:
    """Whether the node only adds up, or scales by a constant, what it is given."""
    if node.cut or node.weight_owner:
        return False
    if node.op in operations.SCALINGS:
        # The values that one operand may have are one factor.
        factors = {e if guard == ALWAYS else e.site for guard, e in node.parents if varies(e)}
        return len(factors) <= 1
    return node.op in operations.SUMS or node.op in (Op.USE, Op.MERGE)


def terms(
    roots: Iterable[Node], varies: Callable[[Node], bool], ends: Container[Node] = ()
) -> list[Node]:
    """The terms that a loss is a weighted sum of."""
    found, seen = [], set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if node in ends or not is_linear(node, varies):
            found.append(node)
        elif node.op in operations.SCALINGS:
            parents = [parent for _, parent in node.parents]
            pending += [each for each in parents if varies(each)] or parents
        else:
            pending += (parent for _, parent in node.parents)
    return found


def wholes(obj: HeapObject) -> Iterator[HeapObject]:
    """The thing, and the unknown objects that it is a part of."""
    current: HeapObject | None = obj
    while current is not None:
        yield current
        current = current.whole if isinstance(current, Node) else None


def comes_from_skipped_call(node: Node) -> bool:
    """It is what the project's own code returns, or a part of that, where a limit was reached."""
    return any(isinstance(each, Node) and each.is_skipped for each in wholes(node.origin))


def is_unknown(obj: Value) -> bool:
    return isinstance(obj, Unknown)
