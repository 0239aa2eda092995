"""Tapes, and what happens to them and to variables in TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass

from autodiff_fix.execution.conditions import Guard
from autodiff_fix.execution.context import Trace
from autodiff_fix.execution.events import Differentiation, OnWeights
from autodiff_fix.execution.values import HeapObject, Node
from autodiff_fix.sources.sites import Site


@dataclass(eq=False, repr=False, slots=True)
class Tape(HeapObject):
    persistent: bool | None = False
    watches_variables: bool | None = True


class Build(OnWeights):
    """A Keras model or optimizer is used, and makes its variables if it has none yet."""

    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class OnTape(HeapObject):
    tape: Tape


class Enter(OnTape):
    __slots__ = ()


class Reset(OnTape):
    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Watch(OnTape):
    watched: list[Node]


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class GradientCall(OnTape, Differentiation):
    method: str
    targets: list[tuple[Guard, Node]]
    sources: list[Node]
    target_site: Site | None
    sources_site: Site | None
    # A Jacobian that asks the tape once for each element; `None` if that is unknown.
    asks_repeatedly: bool | None
    result: Node


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Creation(HeapObject):
    """A TensorFlow variable, or a Keras object that may hold some, is made."""

    made: HeapObject


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Mapping(HeapObject):
    """A dataset traces a function, and runs that graph for each element."""

    trace: Trace
