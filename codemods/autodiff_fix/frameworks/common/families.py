"""Which models and leaf tensors are inside which."""

from __future__ import annotations

import math
from collections.abc import Iterator

from autodiff_fix.execution.graph import is_unknown, wholes
from autodiff_fix.execution.values import HeapObject, Instance, Model, Node, Op, contents
from autodiff_fix.frameworks.common.objects import Layer, Optimizer


class Families:
    """Which models and leaf tensors are inside which."""

    def __init__(self) -> None:
        self._members: dict[HeapObject, set[HeapObject]] = {}

    def members(self, subject: HeapObject) -> set[HeapObject]:
        if subject not in self._members:
            found, pending, until = {subject}, [subject], _complete_at(subject)
            while pending:
                for part in _parts(pending.pop()):
                    if part not in found and not (isinstance(part, Model) and part.time > until):
                        found.add(part)
                        pending.append(part)
            self._members[subject] = found
        return self._members[subject]

    def with_weights(self, subject: HeapObject) -> Iterator[HeapObject]:
        """The members but for activations and the like, one of which may serve several models."""
        members = self.members(subject)
        return (e for e in members if not isinstance(e, Layer) or e.has_weights or e.parts)

    def covers(self, subject: HeapObject, owner: HeapObject) -> bool:
        members = self.members(subject)
        return any(each in members for each in wholes(owner))

    def overlap(self, first: HeapObject, second: HeapObject) -> bool:
        return self.covers(first, second) or self.covers(second, first)


def _complete_at(subject: HeapObject) -> float:
    """An optimizer lacks the layers that a model gets after it has handed over its weights."""
    if not isinstance(subject, Optimizer):
        return math.inf
    return max(each.time for each in (subject, *subject.weights))


def _parts(whole: HeapObject) -> Iterator[HeapObject]:
    if isinstance(whole, Optimizer):
        yield from (weight.origin.weight_owner or weight.origin for weight in whole.weights)
    elif isinstance(whole, Model):
        for part in (each for value in whole.parts for each in contents(value)):
            if isinstance(part, Layer) or (isinstance(part, Instance) and part.of.foreign_bases):
                yield part
            elif isinstance(part, Node) and (part.origin.is_leaf or is_unknown(part)):
                yield part.origin
    elif isinstance(whole, Node) and whole.op == Op.CALL:
        # An unknown wrapper holds the models that it was given.
        for _, parent in whole.parents:
            if parent.op == Op.WEIGHTS and parent.weight_owner:
                yield parent.weight_owner
