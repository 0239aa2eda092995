"""What happens in a run, in order. The facts are worked out from these."""

from __future__ import annotations

from dataclasses import dataclass, field

from autodiff_fix.analysis.conditions import Guard
from autodiff_fix.analysis.syntax import Site
from autodiff_fix.analysis.values import Node, Tape, Thing, Value

# Nothing is stored on an event.
NO_CELLS: dict[str, Value] = {}


@dataclass(eq=False, slots=True)
class Access(Thing):
    """A variable, attribute or item, and the value in it."""

    cells: dict[str, Value] = field()
    owner: Thing
    name: str
    value: Value


class Read(Access):
    """Of an attribute, or of a variable that is not local."""

    __slots__ = ()


class Write(Access):
    __slots__ = ()


class Append(Access):
    __slots__ = ()


class Delete(Access):
    __slots__ = ()


@dataclass(eq=False, slots=True, kw_only=True)
class Escape(Thing):
    """Values go to code that is out of sight."""

    values: list[Value]
    callee: str


@dataclass(eq=False, slots=True, kw_only=True)
class Backward(Thing):
    roots: list[tuple[Guard, Node]]
    retains: bool | None
    # The value of `retain_graph`, where the call spells it out.
    retain_argument: Site | None
    creates_graph: bool | None
    inputs: list[Node] | None
    # `autograd.grad`, which returns the gradients instead of adding them to `.grad`.
    returns_gradients: bool
    # The loss as the call names it.
    loss: Site


@dataclass(eq=False, slots=True, kw_only=True)
class Step(Thing):
    optimizer: Thing


@dataclass(eq=False, slots=True, kw_only=True)
class OnWeights(Thing):
    """Something is done to a model, a leaf tensor, or all that an optimizer holds."""

    subject: Thing
    partial: bool = False


class Zero(OnWeights):
    __slots__ = ()


class GradientRead(OnWeights):
    __slots__ = ()


class NeedsGraph(OnWeights):
    """The code fails, or silently trains less, unless this tensor requires a gradient."""

    __slots__ = ()


class TreatedAsModel(OnWeights):
    """A call such as `train()` or `parameters()` shows what an unknown object is."""

    __slots__ = ()


class Eval(TreatedAsModel):
    __slots__ = ()


class Build(OnWeights):
    """A Keras model or optimizer is used, and makes its variables if it has none yet."""

    __slots__ = ()


@dataclass(eq=False, slots=True, kw_only=True)
class Overwrite(OnWeights):
    """Weights are changed in place, other than by a PyTorch optimizer."""

    # PyTorch does not notice changes made through `.data`.
    noticed: bool = True
    by: Thing | None = None


@dataclass(eq=False, slots=True, kw_only=True)
class Freeze(OnWeights):
    frozen: bool | None
    # Lightning's `toggle_optimizer`: all but the subject's weights.
    all_others: bool = False


@dataclass(eq=False, slots=True, kw_only=True)
class OnTape(Thing):
    tape: Tape


class Enter(OnTape):
    __slots__ = ()


class Reset(OnTape):
    __slots__ = ()


@dataclass(eq=False, slots=True, kw_only=True)
class Watch(OnTape):
    watched: list[Node]


@dataclass(eq=False, slots=True, kw_only=True)
class Query(OnTape):
    method: str
    targets: list[tuple[Guard, Node]]
    sources: list[Node]
    target_site: Site | None
    sources_site: Site | None
    # A Jacobian that asks the tape once for each element; `None` if that is unknown.
    asks_repeatedly: bool | None
    result: Node


@dataclass(eq=False, slots=True, kw_only=True)
class Creation(Thing):
    """A TensorFlow variable, or a Keras object that may hold some, is made."""

    made: Thing


@dataclass(eq=False, slots=True, kw_only=True)
class Branch(Thing):
    """A value decides what Python does next, so it cannot become a tensor."""

    value: Value
