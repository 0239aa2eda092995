"""The objects that the interpreter follows."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import auto
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from autodiff_fix.analysis.conditions import ALWAYS, Guard
from autodiff_fix.analysis.syntax import AnyFunction, File, Site
from autodiff_fix.frameworks.meanings import Meaning
from autodiff_fix.frameworks.symbols import Symbol

if TYPE_CHECKING:
    from autodiff_fix.analysis.context import Context, Trace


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
# The cell in which the result of `torch.tensor` and the like has what it was made from.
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


@dataclass(eq=False, slots=True)
class Thing(Value):
    """Anything with an identity, which is made at some point of a run."""

    site: Site
    context: Context
    time: int
    guard: Guard
    cells: dict[str, Value] = field(default_factory=dict)


class Kind(Symbol):
    TENSOR = auto()
    NUMBER = auto()
    ARRAY = auto()
    UNKNOWN = auto()


class Cut(Symbol):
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


@dataclass(eq=False, slots=True)
class Node(Thing):
    """A value computed at run time: a vertex of the graph that gradients flow through.

    Each read of a variable makes a `USE` node, so that a repair can tell one use from another.
    """

    op: str = Op.PLAIN
    kind: Kind = Kind.UNKNOWN
    parents: tuple[tuple[Guard, Node], ...] = ()
    alias_of: Node | None = None
    dtype: str | None = None
    # The model or leaf tensor whose weights this node reads.
    holder: Thing | None = None
    # It reads only some of the holder's weights.
    partial: bool = False
    saves: bool = False
    cut: Cut | None = None
    # Unseen code made it, and may have cut the graph.
    doubtful: bool = False
    name: str = ""
    is_named: bool = False
    is_dataset: bool = False
    # The unknown object that this is an attribute or an item of.
    whole: Node | None = None
    truth: Guard | None = None
    detached_at: int | None = None

    @property
    def origin(self) -> Node:
        return self.alias_of or self

    @property
    def is_leaf(self) -> bool:
        return self.holder is self


@dataclass(eq=False, slots=True)
class Items(Thing):
    """A list, tuple or set. If it is not `exact`, the entries are samples of what it holds."""

    entries: tuple[Guarded, ...] = ()
    exact: bool = True
    type_name: str = "list"
    bounded: bool = False


@dataclass(eq=False, slots=True)
class Table(Thing):
    """A dict. `cells` has the entries whose keys are known, under the `repr` of the key."""

    others: tuple[Guarded, ...] = ()
    keys: dict[str, Value] = field(default_factory=dict)
    factory: Value | None = None


@dataclass(eq=False, slots=True)
class Lazy(Value):
    """A generator: it runs when it is consumed, and says whether it yielded every item."""

    run: Callable[[Callable[[Value], None]], bool]
    is_context_manager: bool = False


@dataclass(eq=False, slots=True)
class Scope(Thing):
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


@dataclass(eq=False, slots=True)
class Hook(Thing):
    """A function that PyTorch calls with a module's output, and the handle that removes it."""

    function: Value = NONE
    is_removed: bool = False


@dataclass(eq=False, slots=True)
class Model(Thing):
    """Something that may hold weights, itself or through its `parts`."""

    parts: list[Value] = field(default_factory=list)
    hooks: tuple[Hook, ...] = ()
    is_keras: bool = False


@dataclass(eq=False, slots=True)
class Instance(Model):
    """An object of one of the project's classes."""

    of: Class = field(kw_only=True)
    is_network: bool = False
    # Made by the analysis, for a class that nothing in sight instantiates.
    imagined: bool = False


@dataclass(eq=False, slots=True)
class Layer(Model):
    """A layer, model, loss or metric that a framework provides."""

    type_name: str = ""
    has_weights: bool = False
    declares_input: bool = False
    is_metric: bool = False
    copy_of: Value | None = None


@dataclass(eq=False, slots=True)
class Optimizer(Thing):
    weights: list[Node] = field(default_factory=list)
    # Every entry of `weights` is wholly its own, and it has no others.
    exact: bool = True
    has_slots: bool | None = None
    is_keras: bool = False


@dataclass(eq=False, slots=True)
class Tape(Thing):
    persistent: bool | None = False
    watches_variables: bool | None = True


@dataclass(eq=False, slots=True)
class Traced(Thing):
    """The result of `tf.function`. `site` is the decorator or the call."""

    target: Value = NONE
    options: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Helper(Thing):
    """A gradient scaler, an accelerator or a distribution strategy."""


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
    """A block or decorator such as `no_grad`. As a decorator it has a `function`."""

    meaning: Meaning
    subject: Value | None = None
    function: Value | None = None


CONTAINERS = frozenset({Choice, Items, Table})


def identity(value: Value) -> Value:
    return (value.alias_of or value) if type(value) is Node else value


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
    if type(value) is Node:
        return [value]
    return [each for each in contents(value) if type(each) is Node]


def flag(value: Value | None, default: bool) -> bool | None:
    """A boolean argument: its default if absent or `None`, and `None` if it is unknown."""
    if value is None or value == NONE:
        return default
    return bool(value.value) if isinstance(value, Const) else None


def made_in(node: Node) -> Trace | None:
    """The trace whose graph holds this tensor, if it is symbolic."""
    origin = node.origin
    if origin.kind in (Kind.NUMBER, Kind.ARRAY) or origin.holder is origin:
        return None
    if origin.op in (Op.WEIGHTS, Op.WEIGHT, Op.UNDEFINED, Op.PART):
        return None
    return origin.context.trace


by_time: Callable[[Thing], int] = attrgetter("time")
