"""Walks over the graph of nodes, and over the models that hold weights."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator

from autodiff_fix.analysis.values import (
    Instance,
    Kind,
    Layer,
    Model,
    Node,
    Op,
    Optimizer,
    Thing,
    Value,
    by_time,
    contents,
)
from autodiff_fix.frameworks import operations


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
    if node.cut or node.holder:
        return False
    if node.op in operations.SCALINGS:
        return sum(varies(parent) for _, parent in node.parents) <= 1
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


def wholes(thing: Thing) -> Iterator[Thing]:
    """The thing, and the unknown objects that it is a part of."""
    current: Thing | None = thing
    while current is not None:
        yield current
        current = current.whole if isinstance(current, Node) else None


def is_unknown(thing: Value) -> bool:
    return isinstance(thing, Node) and thing.kind is Kind.UNKNOWN


class Families:
    """Which models and leaf tensors are inside which."""

    def __init__(self) -> None:
        self._members: dict[Thing, set[Thing]] = {}

    def members(self, subject: Thing) -> set[Thing]:
        if subject not in self._members:
            found, pending = {subject}, [subject]
            while pending:
                for part in _parts(pending.pop()):
                    if part not in found:
                        found.add(part)
                        pending.append(part)
            self._members[subject] = found
        return self._members[subject]

    def covers(self, subject: Thing, holder: Thing) -> bool:
        members = self.members(subject)
        return any(each in members for each in wholes(holder))

    def overlap(self, first: Thing, second: Thing) -> bool:
        return self.covers(first, second) or self.covers(second, first)


def _parts(whole: Thing) -> Iterator[Thing]:
    if isinstance(whole, Optimizer):
        yield from (weight.origin.holder or weight.origin for weight in whole.weights)
    elif isinstance(whole, Model):
        for part in (each for value in whole.parts for each in contents(value)):
            if isinstance(part, Layer) or (isinstance(part, Instance) and part.of.foreign_bases):
                yield part
            elif isinstance(part, Node) and (part.origin.is_leaf or is_unknown(part)):
                yield part.origin
    elif isinstance(whole, Node) and whole.op == Op.CALL:
        # An unknown wrapper holds the models that it was given.
        for _, parent in whole.parents:
            if parent.op == Op.WEIGHTS and parent.holder:
                yield parent.holder
