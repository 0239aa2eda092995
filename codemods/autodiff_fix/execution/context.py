"""Where and when something happens: the call stack, the loop iterations and the modes in force."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from autodiff_fix.sources.ast_queries import Definition
from autodiff_fix.sources.sites import File, Site

if TYPE_CHECKING:
    from autodiff_fix.execution.values import Function, HeapObject, Scope, Traced, Value


@dataclass(eq=False, slots=True)
class Frame:
    """One call of a function, or the top level of a module."""

    file: File
    function: Function | None = None
    caller: Frame | None = None
    call: Site | None = None
    depth: int = 0
    # How many calls in a row, up to this one, cannot lead to autodiff.
    cold_depth: int = 0
    scope: Scope = field(init=False)
    arguments: dict[str, Value] = field(default_factory=dict)
    result: Value | None = None
    started: int = 0
    ended: int = 0
    # While it runs: its returns so far, the exits of its open loops, and who takes its yields.
    returns: list[tuple[int, Value]] = field(default_factory=list)
    exits: list[list[int]] = field(default_factory=list)
    consumer: Callable[[Value], None] | None = None
    # The condition under which it has raised so far.
    raised: int = 0

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller

    @property
    def receiver(self) -> Value | None:
        is_method = self.function and self.function.owner and self.function.binding != "static"
        return next(iter(self.arguments.values()), None) if is_method else None


@dataclass(eq=False, slots=True)
class Loop:
    site: Site
    frame: Frame
    started: int
    # It goes through items that are all known, rather than twice round.
    unrolled: bool = False
    # The trace turns it into a graph of its own.
    on_tensor: bool = False
    # Code that is out of sight runs it, and may do more between its iterations.
    is_presumed: bool = False
    # How many items an unrolled loop has.
    length: int = 1
    ended: int = 0


class Iteration(NamedTuple):
    loop: Loop
    number: int


@dataclass(eq=False, slots=True)
class Trace:
    """One call of a traced function. Calls with the same `key` share a graph."""

    traced: Traced
    site: Site
    caller: Context
    started: int
    guard: int
    receiver: Value | None
    arguments: list[Value]
    key: tuple[object, ...]
    # The framework traces it unasked, in a training loop of its own.
    implicit: bool = False
    frame: Frame | None = None
    ended: int = 0

    def nesting(self) -> Iterator[Trace]:
        trace: Trace | None = self
        while trace is not None:
            yield trace
            trace = trace.caller.trace

    @property
    def outermost(self) -> Trace:
        return list(self.nesting())[-1]


@dataclass(eq=False, slots=True)
class Context:
    """Never changed once it is made."""

    frame: Frame
    # The innermost scope, where a comprehension has one of its own.
    inner_scope: Scope | None = None
    iterations: tuple[Iteration, ...] = ()
    trace: Trace | None = None
    tapes: tuple[HeapObject, ...] = ()
    # The `no_grad` block or decorator in force.
    no_grad: Site | None = None
    enables_grad: bool = False
    # The `try` or `raises` block that expects an error here.
    expected_error: Site | None = None
    # Inside code that a framework runs once for an object, such as `build`.
    once: bool = False

    @property
    def scope(self) -> Scope:
        return self.inner_scope or self.frame.scope

    def moved_to(
        self,
        frame: Frame,
        inner_scope: Scope | None,
        iterations: tuple[Iteration, ...] | None = None,
    ) -> Context:
        """With the same modes. It is far quicker than `dataclasses.replace`."""
        modes = (
            self.trace,
            self.tapes,
            self.no_grad,
            self.enables_grad,
            self.expected_error,
            self.once,
        )
        return Context(
            frame, inner_scope, self.iterations if iterations is None else iterations, *modes
        )

    def iteration_of(self, loop: Loop) -> int | None:
        for own, number in self.iterations:
            if own is loop:
                return number
        return None

    def is_within(self, trace: Trace) -> bool:
        return self.trace is not None and trace in self.trace.nesting()


def site_in(obj: HeapObject, frame: Frame) -> Site | None:
    """What `frame` was evaluating when the thing was made, if it was on the stack."""
    site: Site | None = obj.site
    for each in obj.context.frame.stack():
        if each is frame:
            return site
        site = each.call
    return None


def call_path(obj: HeapObject) -> tuple[Site | None, ...]:
    """The same for things that the same code makes in different iterations of a loop."""
    return (obj.site, *(frame.call for frame in obj.context.frame.stack()))


def _common_frame(first: HeapObject, second: HeapObject) -> Frame | None:
    frames = set(first.context.frame.stack())
    return next((frame for frame in second.context.frame.stack() if frame in frames), None)


def loop_between(earlier: HeapObject, later: HeapObject) -> Loop | None:
    """The loop that went on to another iteration between the two."""
    for before, after in zip(earlier.context.iterations, later.context.iterations, strict=False):
        if before.loop is not after.loop:
            return None
        if before.number != after.number:
            return before.loop
    return None


def seen_from(obj: HeapObject, other: HeapObject) -> Site:
    """Where the thing happens, in the innermost function that the other happens in too."""
    frame = _common_frame(obj, other)
    site = frame and site_in(obj, frame)
    # A presumed call has the function itself for its place.
    return site if site and not isinstance(site.node, Definition) else obj.site
