"""What happens in a run, in order. The facts are worked out from these."""

from __future__ import annotations

from dataclasses import dataclass, field

from autodiff_fix.execution.values import HeapObject, Node, Value

# Nothing is stored on an event.
NO_CELLS: dict[str, Value] = {}


class Differentiation:
    """Marks a framework's events in which a gradient is taken."""

    __slots__ = ()


class WeightUpdate:
    """Marks those in which weights change."""

    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True)
class Access(HeapObject):
    """A variable, attribute or item, and the value in it."""

    cells: dict[str, Value] = field()
    owner: HeapObject
    name: str
    value: Value


class Read(Access):
    """Of an attribute, or of a variable that is not local."""

    __slots__ = ()


class Write(Access):
    __slots__ = ()


class Append(Access):
    __slots__ = ()


class AppendToUnknown(Append):
    """To what may be a list that was made out of sight. The name is the code that gives it."""

    __slots__ = ()


class Delete(Access):
    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Escape(HeapObject):
    """Values go to code that is out of sight."""

    values: list[Value]
    callee: str
    # The unknown container, where they become an item of one.
    into: Value | None = None


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class InPlace(HeapObject):
    """A tensor's storage is written, which gives it and all its views a new version."""

    target: Node
    # What is written, or added.
    operands: list[Value]
    is_recorded: bool
    # The layer that does it, on account of its `inplace` option.
    layer: HeapObject | None = None
    # `detach_()`, which changes this one tensor's history and no storage.
    detaches: bool = False


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class OnWeights(HeapObject):
    """Something is done to a model, a leaf tensor, or all that an optimizer holds."""

    subject: HeapObject
    partial: bool = False


class TreatedAsModel(OnWeights):
    """A call such as `train()` or `parameters()` shows what an unknown object is."""

    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Overwrite(OnWeights, WeightUpdate):
    """Weights are changed in place, other than by an optimizer's `step`."""

    # The framework does not notice a change that goes around it, as through `.data`.
    noticed: bool = True
    by: HeapObject | None = None
