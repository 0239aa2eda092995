"""The interpreter's state, and the few operations that change it."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from autodiff_fix.analysis import limits
from autodiff_fix.analysis.conditions import ALWAYS, NEVER, Conditions, Guard
from autodiff_fix.analysis.context import Context, Frame
from autodiff_fix.analysis.events import NO_CELLS, Access
from autodiff_fix.analysis.imports import imports_of
from autodiff_fix.analysis.relevance import relevance_of
from autodiff_fix.analysis.runs import Run
from autodiff_fix.analysis.syntax import File, Site, line_range
from autodiff_fix.analysis.values import (
    NONE,
    Choice,
    Class,
    Const,
    Function,
    Guarded,
    Instance,
    Items,
    Kind,
    Node,
    Op,
    Scope,
    Thing,
    Value,
    nodes_in,
    options_of,
)
from autodiff_fix.sources.project import Project

T = TypeVar("T", bound=Thing)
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


class Machine:
    def __init__(self, project: Project, script: File, *, is_glance: bool = False) -> None:
        self.project = project
        # A first look, which passes over what is unlikely to matter.
        self.is_glance = is_glance
        self.took_shortcut = False
        self.calls_elsewhere = 0
        self.imports = imports = imports_of(project)
        self.relevance = relevance_of(project)
        self._is_in_library = cache(lambda file: imports.is_in_library(file.path))
        self.start_on(script)
        self.conditions = Conditions()
        self.guard: Guard = ALWAYS
        self.context = Context(Frame(script))
        self.clock = 0
        self.run = Run()
        self.steps = 0
        self._earlier_steps = 0
        self._has_had_its_share = False
        self.entry_lines = 0
        # The size of the modules that were read only to learn what a name is.
        self.background_bytes = 0
        self._is_relevant: dict[ast.AST, bool] = {}
        # Counts what a second round of a loop could tell more about.
        self.activity = 0
        self.tensors_stored = 0
        self.background_calls = 0
        self.runs_eagerly = False
        # `torch.set_grad_enabled(False)` as a statement.
        self.grad_is_off = False
        self.files: dict[Path, File | None] = {script.path: script}
        self.modules: dict[Path, Scope] = {}
        self.imported: dict[Path, Run] = {}
        self.functions: dict[ast.AST, Function] = {}
        # The first object of each class that the top level of a script makes.
        self.instances: dict[Class, Instance] = {}
        self.entered: set[ast.AST] = set()
        # How many calls in a row of each function, in this run, added nothing to `activity`.
        self.idle_calls: Counter[ast.AST] = Counter()
        self.callees: dict[ast.AST, list[Value]] = defaultdict(list)
        # Expressions that gave something other than one tensor with a history.
        self.plain_reads: set[ast.AST] = set()
        self.blind_spots: dict[Site, str] = {}
        self.memo: dict[object, Any] = {}
        self.trail: list[tuple[object, str, object]] | None = None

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

    def access(self, kind: type[Access], site: Site, owner: Thing, name: str, value: Value) -> None:
        self.clock += 1
        event = kind(site, self.context, self.clock, self.guard, NO_CELLS, owner, name, value)
        self.run.events[kind].append(event)

    def node(self, site: Site, op: str, kind: Kind = Kind.UNKNOWN, **fields: Any) -> Node:
        self.clock += 1
        node = Node(site, self.context, self.clock, self.guard, {}, op, kind, **fields)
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
        node = Node(site, self.context, time, self.guard, {}, op, kind, parents, alias_of, dtype)
        self.run.nodes.append(node)
        return node

    def number(self, site: Site) -> Node:
        return self.node(site, Op.PLAIN, Kind.NUMBER)

    def unknown(self, site: Site, name: str = "") -> Node:
        return self.node(site, Op.PLAIN, name=name)

    def items(self, site: Site, values: Iterable[Value], type_name: str = "tuple") -> Items:
        entries = tuple((ALWAYS, value) for value in values)
        return self.make(Items, site, entries=entries, type_name=type_name)

    def lose_track(self, site: Site, reason: str) -> None:
        self.blind_spots.setdefault(site, reason)

    def is_relevant(self, site: Site) -> bool:
        """Whether the code there may lead to autodiff."""
        known = self._is_relevant.get(site.node)
        if known is None:
            outline = self.relevance.outline(site.file.path, screened=self.is_skimming)
            known = self._is_relevant[site.node] = outline.has_any_between(*line_range(site.node))
        return known

    def start_on(self, script: File) -> None:
        self.script = script
        # A program or one of its helpers, as opposed to a part of a library.
        self.is_script = not self.imports.is_in_library(script.path)

    def start_run(self, *, is_open: bool) -> Run:
        self._earlier_steps += self.steps
        if self.is_glance and self._earlier_steps > limits.STEPS_PER_RUN:
            self._has_had_its_share = self.took_shortcut = True
        self.run, self.guard, self.steps = Run(is_open), ALWAYS, 0
        self.entry_lines = 0 if is_open else len(self.script.source.lines)
        self.idle_calls.clear()
        self.background_calls = 0
        return self.run

    @property
    def is_skimming(self) -> bool:
        """At a glance at a library's file, which spends little on the others."""
        return self.is_glance and not self.is_script

    @property
    def budget(self) -> int:
        is_generous = self.is_script and not self._has_had_its_share
        base = limits.STEPS_PER_RUN if is_generous else limits.STEPS_IN_LIBRARY
        return base + limits.STEPS_PER_LINE * self.entry_lines

    @property
    def is_tired(self) -> bool:
        return self.steps > self.budget

    @property
    def is_in_background(self) -> bool:
        """In a library's function that cannot lead to autodiff, and that another such called."""
        frame = self.context.frame
        return frame.cold_depth > 1 and self._is_in_library(frame.file)

    def check_effort(self) -> None:
        if self.steps > limits.REFUSAL_STEPS + limits.REFUSAL_STEPS_PER_LINE * self.entry_lines:
            raise limits.TooComplex(f"following its calls and loops took over {self.steps:,} steps")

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
            if all(isinstance(value, Node) and value.kind is Kind.TENSOR for value in values):
                merged = self._condense(merged, site)
        if len(merged) <= 1:
            return next(iter(merged), NONE)
        return Choice(tuple((guard, value) for value, guard in merged.items()))

    def narrow(self, value: Value) -> Value:
        """The value without the options that the current path rules out."""
        if type(value) is not Choice or self.guard == ALWAYS:
            return value
        left = [each for each in value.options if self.conditions.compatible(each[0], self.guard)]
        if len(left) == 1:
            return left[0][1]
        return Choice(tuple(left)) if left else value

    def fork(self, value: Value, site: Site, action: Callable[[Value], Value]) -> Value:
        """Do something with each option of a value, under that option's condition."""
        if not isinstance(value, Choice):
            return action(value)
        return self.branch([(g, lambda v=v: action(v)) for g, v in value.options], site)

    def branch(self, arms: Sequence[tuple[Guard, Callable[[], Value]]], site: Site) -> Value:
        start, results = self.guard, []
        untaken, end = start, NEVER
        for condition, action in arms:
            self.guard = self.conditions.both(start, condition)
            if self.guard != NEVER:
                untaken = self.conditions.without(untaken, condition)
                results.append((condition, action()))
                end = self.conditions.either(end, self.guard)
        self.rejoin(start, self.conditions.either(end, untaken))
        return self.choose(results, site)

    def rejoin(self, start: Guard, end: Guard) -> None:
        """Go on after a branch. Exits that are too intricate to keep count as none."""
        self.guard = start if self.conditions.is_intricate(end, 4) else end

    def store(self, owner: Thing, name: str, value: Value, site: Site) -> None:
        old = owner.cells.get(name)
        if type(owner) is not Scope and (_may_be_tensor(old) or _may_be_tensor(value)):
            self.tensors_stored += 1
        if old is not None and self.guard not in (ALWAYS, owner.guard):
            here = self.conditions.given(self.guard, owner.guard)
            # Under an intricate condition, the latest value is the best guess.
            if not self.conditions.is_intricate(here):
                value = self.choose([(here, value), (self.conditions.negate(here), old)], site)
            else:
                self.lose_track(site, "this depends on too many conditions")
        if self.trail is not None:
            self.trail.append((owner.cells, name, _ABSENT if old is None else old))
        owner.cells[name] = value

    def change(self, target: object, name: str, value: object) -> None:
        if self.trail is not None:
            self.trail.append((target, name, getattr(target, name)))
        setattr(target, name, value)

    @contextmanager
    def undone_afterwards(self) -> Iterator[None]:
        outer, self.trail = self.trail, []
        trail = self.trail
        try:
            yield
        finally:
            self.trail = outer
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
        guards = self._arbitrary(len(values), self.memo.setdefault(("any", key), []))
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
        kind = kinds.pop() if len(kinds) == 1 else Kind.UNKNOWN
        rest = NEVER
        for value, guard in options.items():
            if value not in kept:
                rest = self.conditions.either(rest, guard)
        merged = self.node(site, Op.MERGE, kind, parents=parents)
        return {**{value: options[value] for value in kept}, merged: rest}


@dataclass(slots=True)
class _Within:
    """Swaps the machine's context in and out. A generator would be slower."""

    machine: Machine
    context: Context

    def __enter__(self) -> None:
        self.machine.context, self.context = self.context, self.machine.context

    def __exit__(self, *_: object) -> None:
        self.machine.context = self.context


def _may_be_tensor(value: Value | None) -> bool:
    return value is not None and any(node.kind is Kind.TENSOR for node in nodes_in(value))
