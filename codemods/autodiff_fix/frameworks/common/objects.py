"""The layers, optimizers and helpers that frameworks provide."""

from __future__ import annotations

from dataclasses import dataclass, field

from autodiff_fix.execution.conditions import Guard
from autodiff_fix.execution.values import HeapObject, Model, Node, Unknown, Value
from autodiff_fix.frameworks.common import hints


@dataclass(eq=False, repr=False, slots=True)
class Layer(Model):
    """A layer, model, loss or metric that a framework provides."""

    is_network: bool = True
    type_name: str = ""
    has_weights: bool = False
    declares_input: bool = False
    is_metric: bool = False
    works_in_place: bool = False
    # Otherwise its parts are samples of what it was given.
    has_all_parts: bool = True
    copy_of: Value | None = None


@dataclass(eq=False, repr=False, slots=True)
class Optimizer(HeapObject):
    weights: list[Node] = field(default_factory=list)
    # Every entry of `weights` is wholly its own, and it has no others.
    exact: bool = True
    # Whatever else it has: the models that it was given whole, each with the condition.
    models: list[tuple[Guard, HeapObject]] = field(default_factory=list)
    has_slots: bool | None = None


class Helper(HeapObject):
    """A gradient scaler, an accelerator or a distribution strategy."""

    __slots__ = ()


def may_be_helper(receiver: Helper | Unknown) -> bool:
    return isinstance(receiver, Helper) or hints.suggests_helper(receiver.origin.name)


def object_behind(receiver: HeapObject) -> HeapObject:
    """The model or optimizer itself, where an unknown one is given as one of its uses."""
    return receiver.origin if isinstance(receiver, Node) else receiver
