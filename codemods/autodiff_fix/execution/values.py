"""The objects that the interpreter follows."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from autodiff_fix.execution.conditions import ALWAYS, Guard
from autodiff_fix.sources.ast_queries import AnyFunction
from autodiff_fix.sources.sites import File, Site

if TYPE_CHECKING:
    from autodiff_fix.execution.context import Context, Trace
    from autodiff_fix.execution.measured import Operation


class Value:
    __slots__ = ()


Guarded = tuple[Guard, Value]


# The values that compare by content are never changed, but `frozen` makes them slow to create.
@dataclass(slots=True)
class Const(Value):
    value: object

    def __eq__(self, other: object) -> bool:
        return type(other) is Const and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)


NONE = Const(None)
# The cell in which a new tensor that copies others has what it was made from.
WRAPPED = "<wrapped>"


@dataclass(unsafe_hash=True, slots=True)
class External(Value):
    """A name from outside the project, in its canonical spelling."""

    name: str

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(eq=False, slots=True)
class Choice(Value):
    """One of several values, each under its own condition."""

    options: tuple[Guarded, ...]


@dataclass(eq=False, repr=False, slots=True)
class HeapObject(Value):
    """Anything with an identity, which is made at some point of a run."""

    site: Site
    context: Context
    time: int
    guard: Guard
    cells: dict[str, Value] = field(default_factory=dict)

    def __repr__(self) -> str:
        """One of all the fields would spell out the whole graph."""
        return f"<{type(self).__name__} {self.site.text} at time {self.time}>"


class Cut(Enum):
    """Why no gradient flows from a node to its parents."""

    DETACH = auto()
    NO_GRAD = auto()
    REWRAP = auto()
    HOST = auto()
    PREDICT = auto()
    ASSIGN = auto()
    DISCRETE = auto()


class Op:
    """The values of `Node.op` that are not the name of a framework's operation."""

    USE = "<use>"
    MERGE = "<merge>"
    CALL = "<call>"
    NETWORK = "<network>"
    WEIGHTS = "<weights>"
    WEIGHT = "<weight>"
    GRADIENT = "<gradient>"
    VARIABLE = "<variable>"
    PART = "<part>"
    ELEMENT = "<element>"
    ARGUMENT = "<argument>"
    UNDEFINED = "<undefined>"
    DISTRIBUTION = "<distribution>"
    INPUT = "<input>"
    COUNT = "<range from zero>"
    COUNTER = "<counter>"
    DATA = "<data>"
    WITH_INDICES = "<values and indices>"
    PLAIN = "<plain>"


@dataclass(eq=False, repr=False, slots=True)
class Node(HeapObject):
    """A value computed at run time: a vertex of the data-flow graph. A subclass says what it is.

    Each read of a variable makes a `USE` node, so that a repair can tell one use from another.
    """

    # Which of `Tensor`, `Number`, `Array` and `Unknown` it is, and its uses are.
    kind: ClassVar[Kind]
    # In a trace, a loop over it becomes a part of the graph.
    is_stream: ClassVar[bool] = False

    op: str = Op.PLAIN
    parents: tuple[tuple[Guard, Node], ...] = ()
    alias_of: Node | None = None
    dtype: str | None = None
    # The model or leaf tensor whose weights this node reads.
    weight_owner: HeapObject | None = None
    # It reads only some of those weights.
    partial: bool = False
    # It may keep tensors for the backward pass, so nothing proves that its graph can be freed.
    saves: bool = False
    cut: Cut | None = None
    # Unseen code made it, and may have cut the graph.
    doubtful: bool = False
    # That code may be there to cut it, so even a loss is not sure to go through.
    may_cut: bool = False
    # It stands for a call of the project's own code, which a limit kept the run out of.
    is_skipped: bool = False
    name: str = ""
    is_named: bool = False
    # The unknown object that this is an attribute or an item of.
    whole: Node | None = None
    truth: Guard | None = None
    detached_at: int | None = None
    # Its row in the measured table, and the inputs in the order that the row counts them.
    operation: Operation | None = None
    operands: Sequence[Value] = ()
    # Whether it `saves` depends on the call, or is not known. So it proves no crash.
    may_save_nothing: bool = False

    @property
    def origin(self) -> Node:
        return self.alias_of or self

    @property
    def is_leaf(self) -> bool:
        return self.weight_owner is self


class Tensor(Node):
    """What a framework's operation gives."""

    __slots__ = ()


class Number(Node):
    """A Python number, string or flag."""

    __slots__ = ()


class Array(Node):
    """An array on the host, which has no graph."""

    __slots__ = ()


class Unknown(Node):
    """Any object: a model, a loader, a configuration, or a tensor that is not known to be one."""

    __slots__ = ()


Kind = type[Node]
Tensor.kind, Number.kind, Array.kind, Unknown.kind = Tensor, Number, Array, Unknown


@dataclass(eq=False, repr=False, slots=True)
class Items(HeapObject):
    """A list, tuple or set. If it is not `exact`, the entries are samples of what it holds."""

    entries: tuple[Guarded, ...] = ()
    exact: bool = True
    type_name: str = "list"
    bounded: bool = False
    # The first items of one that is not exact, as in `(loss,) + outputs`.
    head: tuple[Value, ...] = ()


@dataclass(eq=False, repr=False, slots=True)
class Table(HeapObject):
    """A dict. `cells` has the entries whose keys are known, under the `repr` of the key."""

    others: tuple[Guarded, ...] = ()
    keys: dict[str, Value] = field(default_factory=dict)
    factory: Value | None = None


@dataclass(eq=False, slots=True)
class Lazy(Value):
    """A generator: it runs when it is consumed, and says whether it yielded every item."""

    run: Callable[[Callable[[Value], None]], bool]
    is_context_manager: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Scope(HeapObject):
    parent: Scope | None = None
    outer_names: dict[str, Scope] = field(default_factory=dict)
    star_imports: list[Value] = field(default_factory=list)
    is_module: bool = False


@dataclass(unsafe_hash=True, slots=True)
class ModuleRef(Value):
    """A module or package of the project. It is run when one of its names is first needed."""

    path: Path


@dataclass(eq=False, slots=True)
class Deferred(Value):
    """An import or a definition that is worked out when its name is first read."""

    compute: Callable[[], Value]
    value: Value | None = None
    computing: bool = False


@dataclass(eq=False, slots=True)
class Function(Value):
    node: AnyFunction
    file: File
    closure: Scope
    owner: Class | None = None
    binding: str = "instance"
    is_context_manager: bool = False
    # A decorator that is out of sight may change how it runs.
    wrapped: bool = False

    @property
    def site(self) -> Site:
        return Site(self.file, self.node)

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")


@dataclass(eq=False, slots=True)
class Class(Value):
    node: ast.ClassDef
    file: File
    members: dict[str, Value]
    lineage: list[Class] = field(default_factory=list)
    foreign_bases: list[Value] = field(default_factory=list)


@dataclass(eq=False, repr=False, slots=True)
class Hook(HeapObject):
    """A function that is called with a model's output, and the handle that removes it."""

    function: Value = NONE
    is_removed: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Model(HeapObject):
    """Something that may hold weights, itself or through its `parts`."""

    parts: list[Value] = field(default_factory=list)
    hooks: tuple[Hook, ...] = ()
    # The framework that provides it, or its base class. Only such an object `is_network`.
    framework: str = ""
    is_network: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Instance(Model):
    """An object of one of the project's classes."""

    of: Class = field(kw_only=True)
    # Made by the analysis, for a class that nothing in sight instantiates.
    imagined: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Traced(HeapObject):
    """A function that runs as a graph. `site` is the decorator or the call that makes it so."""

    target: Value = NONE
    options: dict[str, Value] = field(default_factory=dict)


@dataclass(unsafe_hash=True, slots=True)
class Bound(Value):
    function: Value
    receiver: Value


@dataclass(unsafe_hash=True, slots=True)
class Method(Value):
    """A method that the project does not define."""

    receiver: Value
    name: str


@dataclass(unsafe_hash=True, slots=True)
class Super(Value):
    receiver: Value
    after: Class


@dataclass(eq=False, slots=True)
class Partial(Value):
    function: Value
    positional: list[Value]
    keywords: dict[str, Value]


@dataclass(unsafe_hash=True, slots=True)
class Mode(Value):
    """A block or decorator that changes the context. As a decorator it has a `function`."""

    enter: Callable[[Context, Site], Context]
    function: Value | None = None


CONTAINERS = frozenset({Choice, Items, Table})


def identity(value: Value) -> Value:
    return (value.alias_of or value) if isinstance(value, Node) else value


def function_in(value: Value | None) -> Function | None:
    """The project's function inside a decorated, bound or partial one."""
    while value is not None and not isinstance(value, Function):
        if isinstance(value, Traced):
            value = value.target
        elif isinstance(value, (Bound, Partial, Mode)):
            value = value.function
        else:
            return None
    return value


def key_of(value: Value) -> object:
    """Equal for values that are known to be the same."""
    return (type(value.value), value.value) if isinstance(value, Const) else identity(value)


def options_of(value: Value) -> tuple[Guarded, ...]:
    return value.options if isinstance(value, Choice) else ((ALWAYS, value),)


def contents(value: Value) -> Iterable[Value]:
    """The value, or everything in it if it is a container, at any depth."""
    return _contents(value) if type(value) in CONTAINERS else (value,)


def _contents(value: Value) -> Iterator[Value]:
    pending, seen = [value], set()
    while pending:
        current = pending.pop()
        if isinstance(current, Choice):
            pending.extend(option for _, option in reversed(current.options))
        elif not isinstance(current, (Items, Table)):
            yield current
        elif current not in seen:
            seen.add(current)
            if isinstance(current, Items):
                pending.extend(entry for _, entry in reversed(current.entries))
            else:
                pending.extend(entry for _, entry in current.others)
                pending.extend(reversed(current.cells.values()))


def nodes_in(value: Value) -> list[Node]:
    if isinstance(value, Node):
        return [value]
    return [each for each in contents(value) if isinstance(each, Node)]


def flag(value: Value | None, default: bool) -> bool | None:
    """A boolean argument: its default if absent or `None`, and `None` if it is unknown."""
    if value is None or value == NONE:
        return default
    return bool(value.value) if isinstance(value, Const) else None


def made_in(node: Node) -> Trace | None:
    """The trace whose graph holds this tensor, if it is symbolic."""
    origin = node.origin
    if isinstance(origin, (Number, Array)) or origin.weight_owner is origin:
        return None
    if origin.op in (Op.WEIGHTS, Op.WEIGHT, Op.UNDEFINED, Op.PART):
        return None
    return origin.context.trace


by_time: Callable[[HeapObject], int] = attrgetter("time")


# The cell of a variable that holds what was last assigned to it.
CONTENT = "<content>"
