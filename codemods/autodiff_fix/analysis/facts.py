"""What the rules read: the runs of one file, and what is known about its code."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from autodiff_fix.analysis.entries import run_file
from autodiff_fix.analysis.events import Access, Read, Run, Write
from autodiff_fix.analysis.interpreter.attributes import function_in
from autodiff_fix.analysis.interpreter.machine import Machine
from autodiff_fix.analysis.keras_version import keras_version
from autodiff_fix.analysis.syntax import (
    AnyFunction,
    Definition,
    File,
    Site,
    has_unpacking,
    last_name,
    parameters,
)
from autodiff_fix.analysis.values import Function, Method, Node, Value, by_time, options_of
from autodiff_fix.frameworks import hints, tensorflow
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.settings import Settings

T = TypeVar("T")


class Reach(NamedTuple):
    """The files that an analysis takes in, besides those that it imports."""

    entries: tuple[File, ...]
    # These are not run, but their mentions of a name count as uses that were not followed.
    bystanders: tuple[File, ...] = ()
    # Callers that cannot be parsed.
    unreadable: tuple[Path, ...] = ()


class Facts:
    def __init__(
        self, project: Project, reach: Reach, settings: Settings, *, is_glance: bool = False
    ) -> None:
        entries = reach.entries
        self._machine = machine = Machine(project, entries[0], is_glance=is_glance)
        machine.files.update((file.path, file) for file in (*entries, *reach.bystanders))
        self.project, self.settings, self.reach = project, settings, reach
        self.runs: list[Run] = [run for file in entries for run in run_file(machine, file)]
        # What imported modules do at their top level: for context, not for findings.
        self.all_runs = [*machine.imported, *self.runs]
        self.is_thorough = not (machine.is_skimming or machine.took_shortcut)
        self.conditions = machine.conditions
        self.blind_spots = machine.blind_spots
        self.plain_reads = machine.plain_reads
        self.unreadable_callers = reach.unreadable
        self._mentions: dict[str, list[Site]] = {}
        self.derived: dict[object, object] = {}

    @cached_property
    def files(self) -> list[File]:
        return [file for file in self._machine.files.values() if file]

    @cached_property
    def keras_version(self) -> int:
        return keras_version(self.project, self.files, self.settings)

    @cached_property
    def nodes_at(self) -> dict[ast.AST, list[Node]]:
        """What each expression gave, over all runs."""
        index: dict[ast.AST, list[Node]] = defaultdict(list)
        for run in self.all_runs:
            for node in run.nodes:
                index[node.site.node].append(node)
        return index

    def accesses(self, name: str) -> list[Access]:
        """The reads and writes of every variable, attribute or entry of that name, in order."""
        return self._accesses.get(name, [])

    @cached_property
    def _accesses(self) -> dict[str, list[Access]]:
        index: dict[str, list[Access]] = defaultdict(list)
        every: list[Access] = [a for r in self.all_runs for a in (*r.all(Read), *r.all(Write))]
        for access in sorted(every, key=by_time):
            index[access.name].append(access)
        return index

    def is_relevant(self, site: Site) -> bool:
        """Whether the code there may lead to autodiff."""
        return self._machine.is_relevant(site)

    def callees(self, call: Site) -> list[Value]:
        called = self._machine.callees.get(call.node, ())
        return [option for callee in called for _, option in options_of(callee)]

    def mentions(self, name: str) -> list[Site]:
        """Where the name is used, as a variable, an attribute or under an import's alias."""
        if name not in self._mentions:
            self._mentions[name] = self._find_mentions(name)
        return list(self._mentions[name])

    def _find_mentions(self, name: str) -> list[Site]:
        found = []
        for file in self.files:
            if name in file.source.text:
                aliases = re.findall(rf"\b{re.escape(name)}\s+as\s+(\w+)", file.source.text)
                found += file.attributes(name)
                found += (site for each in {name, *aliases} for site in file.names(each))
        return sorted(found, key=lambda site: site.span)

    def calls_of(
        self, functions: Iterable[Function], other_names: Iterable[str] = ()
    ) -> list[Site] | None:
        """Every call of the functions, or `None` if one may be called from somewhere unseen."""
        nodes = {function.node for function in functions}
        names = {getattr(node, "name", "") for node in nodes} | set(other_names)
        is_method = all(isinstance(f.site.parent.node, ast.ClassDef) for f in functions)
        calls = []
        for mention in (site for name in sorted(names) for site in self.mentions(name)):
            call = mention.parent
            if (isinstance(mention.node, ast.Name) and is_method) or self._is_binding(mention):
                continue
            callees = self.callees(call) if getattr(call.node, "func", None) is mention.node else []
            if not callees or any(_is_unknown(callee) for callee in callees):
                if _is_namesake(mention, nodes):
                    continue
                return None
            ours = [(inner := function_in(each)) and inner.node in nodes for each in callees]
            if any(ours) and not all(ours):
                return None
            if any(ours):
                calls.append(call)
        return calls

    def relatives_of(self, method: Function) -> list[Function]:
        """The methods that override this one, or that it overrides."""
        owner = method.owner
        if owner is None:
            return []
        return [
            each
            for each in self._machine.functions.values()
            if each.owner
            and each.name == method.name
            and each.node is not method.node
            and (owner in each.owner.lineage or each.owner in owner.lineage)
        ]

    def _is_binding(self, mention: Site) -> bool:
        """Either side of `fast = tf.function(plain)`."""
        statement = mention.statement.node
        if not (isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)):
            return False
        is_side = mention.node in statement.targets or mention.node in statement.value.args[:1]
        return is_side and any(statement.value is site.node for site in self._traced_sites)

    @cached_property
    def _traced_sites(self) -> list[Site]:
        return [trace.traced.site for run in self.all_runs for trace in run.traces]

    def is_called_only_in_sight(self, scope: Site) -> bool:
        """Whether every call of the function, if it is one, was followed."""
        if not isinstance(scope.node, Definition):
            return True
        return all(
            self.callees(mention.parent) and not any(map(_is_unknown, self.callees(mention.parent)))
            for mention in self.mentions(scope.node.name)
            if last_name(getattr(mention.parent.node, "func", mention.node))
            == last_name(mention.node)
        )


def _is_unknown(callee: Value) -> bool:
    return isinstance(callee, Node) or (
        isinstance(callee, Method) and isinstance(callee.receiver, Node)
    )


def derived(compute: Callable[[Facts], T]) -> Callable[[Facts], T]:
    """A fact that is worked out once, for whichever rules ask."""

    @wraps(compute)
    def cached(facts: Facts) -> T:
        if compute not in facts.derived:
            facts.derived[compute] = compute(facts)
        return cast(T, facts.derived[compute])

    return cached


def _is_namesake(mention: Site, functions: Iterable[AnyFunction]) -> bool:
    """Whether an unknown object's method of the same name is plainly another."""
    call = mention.parent.node
    if not isinstance(mention.node, ast.Attribute) or not isinstance(call, ast.Call):
        return False
    given = len(call.args) + len(call.keywords)
    has_too_many = all(
        not f.args.vararg and not f.args.kwarg and given >= len(parameters(f)) for f in functions
    )
    is_optimizer = hints.suggests_optimizer(last_name(mention.node.value))
    return call.func is mention.node and (
        (has_too_many and not has_unpacking(call))
        or (is_optimizer and mention.node.attr in tensorflow.OPTIMIZER_APPLIES)
    )
