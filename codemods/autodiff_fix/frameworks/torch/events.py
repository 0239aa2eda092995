"""What happens to graphs, gradients and weights in PyTorch."""

from __future__ import annotations

from dataclasses import dataclass, field

from autodiff_fix.execution.conditions import Guard
from autodiff_fix.execution.events import Differentiation, OnWeights, TreatedAsModel, WeightUpdate
from autodiff_fix.execution.values import HeapObject, Node, Value
from autodiff_fix.sources.sites import Site


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Backward(HeapObject, Differentiation):
    roots: list[tuple[Guard, Node]]
    retains: bool | None
    # The value of `retain_graph`, where the call spells it out.
    retain_argument: Site | None
    creates_graph: bool | None
    inputs: list[Node] | None
    # Where `inputs` is one tensor: those that it may be, and when. The pass ends there.
    sole_input: dict[Node, Guard] = field(default_factory=dict)
    # `autograd.grad`, which returns the gradients instead of adding them to `.grad`.
    returns_gradients: bool
    # The loss as the call names it.
    loss: Site


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Step(HeapObject, WeightUpdate):
    optimizer: HeapObject


class Zero(OnWeights):
    __slots__ = ()


class GradientRead(OnWeights):
    __slots__ = ()


class NeedsGraph(OnWeights):
    """The code fails, or silently trains less, unless this tensor requires a gradient."""

    __slots__ = ()


class Eval(TreatedAsModel):
    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Freeze(OnWeights):
    frozen: bool | None
    # Lightning's `toggle_optimizer`: all but the subject's weights.
    all_others: bool = False


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Held(HeapObject):
    """A tensor is given to an optimizer, where the condition holds."""

    tensor: Node
    condition: Guard


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class GradientAsked(HeapObject):
    """`.grad` is read from this very use of a tensor."""

    tensor: Node


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Transfer(OnWeights):
    """`to` or `cuda` is called on a leaf, with these arguments."""

    targets: list[Value]


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class DeepCopy(HeapObject):
    tensor: Node
