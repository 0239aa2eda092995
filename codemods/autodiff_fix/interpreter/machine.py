"""The interpreter's state, and the few operations that change it."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from autodiff_fix.execution import limits
from autodiff_fix.execution.conditions import ALWAYS, NEVER, Conditions, Guard
from autodiff_fix.execution.context import Context, Frame
from autodiff_fix.execution.events import NO_CELLS, Access
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.steps import Coverage
from autodiff_fix.execution.values import (
    NONE,
    Choice,
    Class,
    Const,
    External,
    Function,
    Guarded,
    HeapObject,
    Instance,
    Items,
    Kind,
    Model,
    Node,
    Number,
    Op,
    Scope,
    Table,
    Tensor,
    Unknown,
    Value,
    options_of,
)
from autodiff_fix.index.project_index import ProjectIndex
from autodiff_fix.interpreter.budget import Budget
from autodiff_fix.interpreter.overlays import Overlay
from autodiff_fix.run_hints import RunHints
from autodiff_fix.sources.sites import File, Site

T = TypeVar("T", bound=HeapObject)
_ABSENT = object()


@dataclass(slots=True)
class Call:
    site: Site
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    # `*` or `**` of something unknown may supply any other argument.
    is_open: bool = False

    def get(self, position: int | None, keyword: str = "") -> Value | None:
        if keyword in self.keywords:
            return self.keywords[keyword]
        in_range = position is not None and position < len(self.positional)
        return self.positional[position or 0] if in_range else None

    def named(self, signature: Sequence[str], keyword: str) -> Value | None:
        return self.get(signature.index(keyword) if keyword in signature else None, keyword)

    @property
    def first(self) -> Value:
        return self.positional[0] if self.positional else next(iter(self.keywords.values()), NONE)

    @property
    def values(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]

    def with_first(self, value: Value) -> Call:
        return Call(self.site, [value, *self.positional], self.keywords, self.is_open)

    def without_first(self) -> Call:
        return Call(self.site, self.positional[1:], self.keywords, self.is_open)


class Memos:
    """What makes the same question give the same unknown value, or condition, each time."""

    def __init__(self) -> None:
        self.fields: dict[tuple[Node, str], Node] = {}
        self.items: dict[tuple[Node, int], Node] = {}
        self.entries: dict[tuple[Table, object], Value] = {}
        # What a statement has put into a dict under unknown keys, and in which call.
        self.fillings: dict[tuple[Table, ast.AST], tuple[Frame, list[Value]]] = {}
        self.remainders: dict[tuple[object, object], Node] = {}
        self.defaults: dict[tuple[Execution, Function, ast.expr], Value] = {}
        self.tests: dict[object, Guard] = {}
        # For each constant that a value is compared with: its own test, and the whole condition.
        self.equalities: dict[Value, dict[object, tuple[Guard, Guard]]] = {}
        # For each list and bound: its entries when it was last measured, and when it is past that.
        self.sizes: dict[Items, dict[object, tuple[object, Guard]]] = {}
        self.picks: dict[object, list[Guard]] = {}
        self.generators: dict[ast.AST, bool] = {}
        self.relevant: dict[ast.AST, bool] = {}


class Machine:
    def __init__(self, index: ProjectIndex, overlay: Overlay, script: File) -> None:
        self.index = index
        self.vocabulary = index.vocabulary
        self.overlay = overlay
        # The file that is being run, as opposed to those that it imports.
        self.script = script
        self.conditions = Conditions(self._note_merge)
        self.guard: Guard = ALWAYS
        self.context = Context(Frame(script))
        self.clock = 0
        self.run = Execution()
        self.budget = Budget()
        # Counts what a second iteration of a loop could tell more about.
        self.activity = 0
        # Switches that a program throws for all that follows.
        self.runs_eagerly = False
        self.grad_is_off = False
        # Each with the condition under which it was registered, and its model.
        self.backward_hooks: tuple[tuple[Guard, Value, Value], ...] = ()
        self.files: dict[Path, File | None] = {}
        self.modules: dict[Path, Scope] = {}
        self.imported: dict[Path, Execution] = {}
        self.functions: dict[ast.AST, Function] = {}
        # The first object of each class that the top level of a script makes.
        self.instances: dict[Class, Instance] = {}
        self.entered: set[ast.AST] = set()
        self.coverage = Coverage()
        self.callees: dict[ast.AST, list[Value]] = defaultdict(list)
        self.plain_reads: set[ast.AST] = set()
        self.blind_spots: dict[Site, str] = {}
        self.memos = Memos()
        self.hints: RunHints | None = None
        self.open_star_lookups: set[tuple[Scope, str]] = set()
        self.trail: list[tuple[object, str, object]] | None = None
        self._trail_began = 0

    def site(self, node: ast.AST) -> Site:
        return Site(self.context.frame.file, node)

    def make(self, kind: Callable[..., T], site: Site, /, **fields: Any) -> T:
        self.clock += 1
        return kind(site, self.context, self.clock, self.guard, **fields)

    def emit(self, kind: type[T], site: Site, /, **fields: Any) -> T:
        """Record an event that matters to autodiff."""
        self.activity += 1
        return self.record(kind, site, **fields)

    def record(self, kind: type[T], site: Site, /, **fields: Any) -> T:
        self.clock += 1
        event = kind(site, self.context, self.clock, self.guard, **fields)
        self.run.events[kind].append(event)
        return event

    def access(
        self, kind: type[Access], site: Site, owner: HeapObject, name: str, value: Value
    ) -> None:
        self.clock += 1
        event = kind(site, self.context, self.clock, self.guard, NO_CELLS, owner, name, value)
        self.run.events[kind].append(event)

    def node(self, site: Site, op: str, kind: Kind = Unknown, **fields: Any) -> Node:
        self.clock += 1
        node = kind(site, self.context, self.clock, self.guard, {}, op, **fields)
        self.run.nodes.append(node)
        return node

    def vertex(
        self,
        site: Site,
        op: str,
        kind: Kind,
        parents: tuple[tuple[Guard, Node], ...],
        alias_of: Node | None,
        dtype: str | None,
    ) -> Node:
        """Like `node`, for the commonest ones. Keywords would double its cost."""
        self.clock = time = self.clock + 1
        cells = NO_CELLS if alias_of else {}  # What is stored on a use goes to its origin.
        node = kind(site, self.context, time, self.guard, cells, op, parents, alias_of, dtype)
        self.run.nodes.append(node)
        return node

    def number(self, site: Site) -> Node:
        return self.node(site, Op.PLAIN, Number)

    def unknown(self, site: Site, name: str = "") -> Node:
        return self.node(site, Op.PLAIN, name=name)

    def items(self, site: Site, values: Iterable[Value], type_name: str = "tuple") -> Items:
        entries = tuple((ALWAYS, value) for value in values)
        return self.make(Items, site, entries=entries, type_name=type_name)

    def lose_track(self, site: Site, reason: str) -> None:
        self.blind_spots.setdefault(site, reason)

    def is_relevant(self, site: Site) -> bool:
        """Whether the code there may lead to autodiff."""
        known = self.memos.relevant.get(site.node)
        if known is None:
            known = self.memos.relevant[site.node] = self.index.is_relevant(site)
        return known

    def start_run(self, *, is_open: bool) -> Execution:
        self.run, self.guard, self.budget = Execution(is_open), ALWAYS, Budget()
        self.grad_is_off = False  # Where one program has left it says nothing of another.
        if self.clock > limits.OBJECTS_PER_TASK:
            self.budget = Budget(limits.STEPS_PER_LATE_RUN)
        self.budget.allow_for(0 if is_open else len(self.script.source.lines))
        return self.run

    def within(self, context: Context) -> AbstractContextManager[None]:
        return _Within(self, context)

    def choose(self, options: Iterable[Guarded], site: Site) -> Value:
        """The value that is each of the options under its condition."""
        conditions = self.conditions
        merged: dict[Value, Guard] = {}
        for outer, option in options:
            for inner, value in options_of(option):
                guard = outer if inner == ALWAYS else conditions.both(outer, inner)
                if guard != NEVER:
                    before = merged.get(value)
                    merged[value] = conditions.either(before, guard) if before else guard
        if len(merged) > limits.ALTERNATIVES:
            merged = self._condense(merged, site)
        if len(merged) > 1 and any(map(conditions.is_intricate, merged.values())):
            values = list(merged)
            merged = dict(zip(values, self._arbitrary(len(values), []), strict=True))
            # As one node, they all still lead to what they share.
            if all(isinstance(value, Tensor) for value in values):
                merged = self._condense(merged, site)
        if len(merged) <= 1:
            return next(iter(merged), NONE)
        return Choice(tuple((guard, value) for value, guard in merged.items()))

    def narrow(self, value: Value) -> Value:
        """The value without the options that the current path rules out."""
        if type(value) is not Choice or self.guard == ALWAYS:
            return value
        left = [each for each in value.options if self._may_be(*each, self.guard)]
        if len(left) == 1:
            return left[0][1]
        return Choice(tuple(left)) if left else value

    def fork(self, value: Value, site: Site, action: Callable[[Value], Value]) -> Value:
        """Do something with each option of a value, under that option's condition."""
        if not isinstance(value, Choice):
            return action(value)
        return self.branch([(g, lambda v=v: action(v)) for g, v in value.options], site)

    def branch(self, arms: Sequence[tuple[Guard, Callable[[], Value]]], site: Site) -> Value:
        conditions, start, results = self.conditions, self.guard, []
        taken, has_exit = [], False
        for condition, action in arms:
            self.guard = entered = conditions.both(start, condition)
            if entered != NEVER:
                results.append((condition, action()))
                taken.append((condition, self.guard))
                has_exit |= self.guard != entered
        untaken, end = start, NEVER
        for condition, left in taken if has_exit else ():
            untaken, end = conditions.without(untaken, condition), conditions.either(end, left)
        self.rejoin(start, conditions.either(end, untaken))
        return self.choose(results, site)

    def rejoin(self, start: Guard, end: Guard) -> None:
        """Go on after a branch. Exits that are too intricate to keep count as none."""
        self.guard = start if self.conditions.is_intricate(end, 4) else end

    def store(self, owner: HeapObject, name: str, value: Value, site: Site) -> None:
        old = owner.cells.get(name)
        if old is not None and (guard := self._guard_of_store(owner)) not in (ALWAYS, owner.guard):
            here = self.conditions.given(guard, owner.guard)
            # Under an intricate condition, the latest value is the best guess.
            if self.conditions.is_intricate(here):
                self.lose_track(site, "this depends on too many conditions")
            else:
                options = [(here, value), *self._left_of(old, self.conditions.negate(here))]
                # Merged, a variable that each iteration sets would seem to keep its last value.
                if not (self._is_too_intricate(options) and self._is_set_each_round(owner, site)):
                    value = self.choose(options, site)
        if self.trail is not None and owner.time <= self._trail_began:
            self.trail.append((owner.cells, name, _ABSENT if old is None else old))
        owner.cells[name] = value

    def _guard_of_store(self, owner: HeapObject) -> Guard:
        """A caller forgets why a call might have raised, and must not find the old value then."""
        frame = self.context.frame
        if frame.raised == NEVER or owner is frame.scope:
            return self.guard
        is_certain = self.conditions.either(self.guard, frame.raised) == frame.scope.guard
        return frame.scope.guard if is_certain else self.guard

    def _is_too_intricate(self, options: list[Guarded]) -> bool:
        conditions = self.conditions
        guards = [conditions.both(g, inner) for g, each in options for inner, _ in options_of(each)]
        return len(guards) > limits.ALTERNATIVES or any(map(conditions.is_intricate, guards))

    def _is_set_each_round(self, owner: HeapObject, site: Site) -> bool:
        if owner is not self.context.scope or not self.context.iterations:
            return False
        return site.statement.parent == self.context.iterations[-1].loop.site

    def _left_of(self, old: Value, otherwise: Guard) -> Iterator[Guarded]:
        """What stays where a store does not happen."""
        for guard, option in options_of(old):
            if self._may_be(guard, option, otherwise):
                yield self.conditions.both(guard, otherwise), option

    def _may_be(self, guard: Guard, option: Value, here: Guard) -> bool:
        """Whether the option can be the value here. One that was never computed cannot."""
        # Other nodes are remembered, and given again under other conditions than their first.
        if isinstance(option, Node) and (
            option.op in (Op.USE, Op.CALL, Op.NETWORK)
            or (option.operation is not None and option.op not in (Op.ELEMENT, "mod"))
        ):
            guard = self.conditions.both(guard, option.guard)
        return self.conditions.compatible(guard, here)

    def change(self, target: object, name: str, value: object) -> None:
        if self.trail is not None and getattr(target, "time", 0) <= self._trail_began:
            self.trail.append((target, name, getattr(target, name)))
        setattr(target, name, value)

    @contextmanager
    def undone_afterwards(self) -> Iterator[None]:
        """What is made meanwhile stays as it ends, since only the facts will look at it."""
        outer, self.trail = self.trail, []
        began, self._trail_began = self._trail_began, self.clock
        trail = self.trail
        try:
            yield
        finally:
            self.trail, self._trail_began = outer, began
            for target, name, old in reversed(trail):
                if not isinstance(target, dict):
                    setattr(target, name, old)
                elif old is _ABSENT:
                    target.pop(name, None)
                else:
                    target[name] = old

    def any_of(self, values: Sequence[Value], key: object, site: Site) -> Value:
        """One of the values, the same one each time for the same key."""
        if len(values) > limits.ITEMS_TOLD_APART:
            perhaps = self.conditions.fresh(self.conditions.arbitrary)
            values = list(self._condense(dict.fromkeys(values, perhaps), site))
        guards = self._arbitrary(len(values), self.memos.picks.setdefault(key, []))
        origins = {each.site if isinstance(each, Model) else None for each in values}
        if len(origins) == 1 and None not in origins:
            self.conditions.among_alike |= self.conditions.variables_in(guards[-1])
        return self.choose(zip(guards, values, strict=True), site)

    def _arbitrary(self, count: int, choices: list[Guard]) -> list[Guard]:
        """Conditions of which exactly one holds."""
        conditions, guards, rest = self.conditions, [], ALWAYS
        for position in range(count - 1):
            if position == len(choices):
                choices.append(conditions.fresh(conditions.arbitrary))
            guards.append(conditions.both(rest, choices[position]))
            rest = conditions.without(rest, choices[position])
        return [*guards, rest]

    def _condense(self, options: dict[Value, Guard], site: Site) -> dict[Value, Guard]:
        """Merge the computed values into one node, and drop the oldest of the others."""
        kept = [value for value in options if not isinstance(value, (Node, Const))]
        kept = kept[: limits.ALTERNATIVES - 1]
        parents = tuple((g, value) for value, g in options.items() if isinstance(value, Node))
        kinds = {node.kind for _, node in parents}
        kind = kinds.pop() if len(kinds) == 1 else Unknown
        rest = NEVER
        for value, guard in options.items():
            if value not in kept:
                rest = self.conditions.either(rest, guard)
        merged = self.node(site, Op.MERGE, kind, parents=parents)
        return {**{value: options[value] for value in kept}, merged: rest}

    def external(self, name: str) -> External:
        return External(self.vocabulary.canonical(name))

    def dispatch(self, receiver: Value, name: str, given: Call) -> Value | None:
        """What an overlay makes of a method or a protocol, if any knows it."""
        for handler in self.overlay.method.of(receiver, name):
            if (result := handler(self, receiver, name, given)) is not None:
                return result
        return None

    def _note_merge(self) -> None:
        nodes, frame = self.run.nodes, self.context.frame
        site = nodes[-1].site if nodes else Site(frame.file, frame.file.tree)
        self.lose_track(site, "the conditions here are too many to tell apart")


@dataclass(slots=True)
class _Within:
    """Swaps the machine's context in and out. A generator would be slower."""

    machine: Machine
    context: Context

    def __enter__(self) -> None:
        self.machine.context, self.context = self.context, self.machine.context

    def __exit__(self, *_: object) -> None:
        self.machine.context = self.context
