"""What Keras's optimizers and its training loop are given."""

from __future__ import annotations

from dataclasses import dataclass

from autodiff_fix.execution.conditions import Guard
from autodiff_fix.execution.events import Differentiation, OnWeights
from autodiff_fix.execution.values import HeapObject, Node


class Compile(OnWeights):
    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Update(HeapObject):
    """An optimizer is applied, by hand or by `fit`."""

    optimizer: HeapObject
    # Each model or variable, when it is among them, and whether only some of its weights are.
    weights: list[tuple[Guard, HeapObject, bool]]
    # It is given no variables but these.
    is_complete: bool = True


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class LossCall(HeapObject):
    """`fit` gives the model's output to a loss function of the project's."""

    scores: Node
    loss: list[Node]


class Fit(HeapObject, Differentiation):
    """Keras takes a step of its own."""

    __slots__ = ()


class MinimizeWithoutTape(HeapObject):
    """An optimizer's `minimize` is given a loss that is computed already."""

    __slots__ = ()
