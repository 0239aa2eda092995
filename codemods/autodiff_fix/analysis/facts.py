"""What the rules read: the runs of one file, and what is known about its code."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from autodiff_fix.analysis.entries import run_file
from autodiff_fix.analysis.interpreter.machine import Machine
from autodiff_fix.analysis.keras_version import keras_version
from autodiff_fix.analysis.runs import Run
from autodiff_fix.analysis.syntax import (
    File,
    Site,
)
from autodiff_fix.analysis.values import (
    Node,
    Value,
    options_of,
)
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.settings import Settings
from autodiff_fix.sources.source import Source

T = TypeVar("T")
K = TypeVar("K")


class Reach(NamedTuple):
    """The files that an analysis takes in, besides those that it imports."""

    entries: tuple[File, ...]
    # These are not run, but their mentions of a name count as uses that were not followed.
    bystanders: tuple[Source, ...] = ()
    # Callers that cannot be parsed.
    unreadable: tuple[Path, ...] = ()


class Facts:
    def __init__(
        self, project: Project, reach: Reach, settings: Settings, *, is_glance: bool = False
    ) -> None:
        entries = reach.entries
        self._machine = machine = Machine(project, entries[0], is_glance=is_glance)
        machine.files.update((file.path, file) for file in entries)
        self.project, self.settings, self.reach = project, settings, reach
        self.runs: list[Run] = [run for file in entries for run in run_file(machine, file)]
        # What imported modules do at their top level: for context, not for findings.
        self.all_runs = [*machine.imported.values(), *self.runs]
        self.is_thorough = not (machine.is_skimming or machine.took_shortcut)
        self.conditions = machine.conditions
        self.blind_spots = machine.blind_spots
        self.functions = machine.functions.values()
        self.plain_reads = machine.plain_reads
        self._bystanders: dict[Path, File | None] = {}
        self._mentions: dict[str, list[Site]] = {}
        self.derived: dict[object, object] = {}

    @cached_property
    def files_run(self) -> list[File]:
        return [file for file in self._machine.files.values() if file]

    @cached_property
    def files(self) -> list[File]:
        return list(self._files_with(""))

    @cached_property
    def unreadable_callers(self) -> bool:
        return bool(self.reach.unreadable) or not all(map(self._parsed, self.reach.bystanders))

    def _files_with(self, word: str) -> Iterator[File]:
        """A library may have hundreds of bystanders, so each is parsed only when it is needed."""
        yield from (file for file in self.files_run if word in file.source.text)
        for source in self.reach.bystanders:
            is_new = not self._machine.files.get(source.path)
            if is_new and word in source.text and (file := self._parsed(source)):
                yield file

    def _parsed(self, source: Source) -> File | None:
        if source.path not in self._bystanders:
            try:
                self._bystanders[source.path] = File(source)
            except SourceError:
                self._bystanders[source.path] = None
        return self._bystanders[source.path]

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

    def is_relevant(self, site: Site) -> bool:
        """Whether the code there may lead to autodiff."""
        return self._machine.is_relevant(site)

    def callees(self, call: Site) -> list[Value]:
        called = self._machine.callees.get(call.node, ())
        return [option for callee in called for _, option in options_of(callee)]

    def mentions(self, name: str) -> list[Site]:
        """Where the name is used, as a variable, an attribute or under an import's alias."""
        if name not in self._mentions:
            self._mentions[name] = sorted(self.some_mentions(name), key=lambda site: site.span)
        return self._mentions[name]

    def some_mentions(self, name: str) -> Iterator[Site]:
        """The same in no order, for a search that may stop early."""
        for file in self._files_with(name):
            yield from file.attributes(name)
            yield from (site for each in file.spellings(name) for site in file.names(each))


def derived(compute: Callable[[Facts], T]) -> Callable[[Facts], T]:
    """A fact that is worked out once, for whichever rules ask."""

    @wraps(compute)
    def cached(facts: Facts) -> T:
        if compute not in facts.derived:
            facts.derived[compute] = compute(facts)
        return cast(T, facts.derived[compute])

    return cached


def derived_for(compute: Callable[[Facts, K], T]) -> Callable[[Facts, K], T]:
    """A fact that is worked out once for each run, name or the like."""

    @wraps(compute)
    def cached(facts: Facts, key: K) -> T:
        if (compute, key) not in facts.derived:
            facts.derived[compute, key] = compute(facts, key)
        return cast(T, facts.derived[compute, key])

    return cached


@derived_for
def count_in_files(facts: Facts, pattern: re.Pattern[str]) -> int:
    return sum(len(pattern.findall(file.source.text)) for file in facts.files)
