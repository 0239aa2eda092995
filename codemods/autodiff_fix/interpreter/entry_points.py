"""Chooses where to start: a file's top level, then each relevant function that it left uncalled."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from autodiff_fix.execution import limits
from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.context import Context, Frame
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.steps import steps_in
from autodiff_fix.execution.values import (
    Class,
    Const,
    Instance,
    Lazy,
    Scope,
    Value,
    function_in,
)
from autodiff_fix.index.project_index import ProjectIndex
from autodiff_fix.index.vocabulary import suspects_in
from autodiff_fix.interpreter import (
    attributes,
    calls,
    dataflow,
    definitions,
    inherited_steps,
    names,
    presumed_calls,
    presumed_runs,
)
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import RUN_BY_FRAMEWORK, Overlay
from autodiff_fix.run_hints import hints_in
from autodiff_fix.sources.ast_queries import Definition, parameters
from autodiff_fix.sources.settings import Settings
from autodiff_fix.sources.sites import File, Site

_FEW = 20
_WORD = re.compile(r"\w+")
_LOOP = re.compile(r"(?m)^\s*(?:for|while) .*:")


def interpret(
    files: Sequence[File],
    index: ProjectIndex,
    overlay: Overlay,
    settings: Settings,
    *,
    is_filtered: bool = True,
) -> Facts:
    """Runs the files in turn. Without the filter, every function that nothing calls is run."""
    machine = Machine(index, overlay, files[0])
    machine.hints = hints_in(settings)
    machine.files.update((file.path, file) for file in files)
    is_wanted = machine.is_relevant if is_filtered else lambda site: True
    runs = [run for file in files for run in _run_file(machine, file, is_wanted, len(files) == 1)]
    presumed = [
        run for file in files for run in presumed_runs.presume_training(machine, file, runs)
    ]
    return Facts(
        index,
        settings,
        runs,
        all_runs=[*machine.imported.values(), *runs],
        conditions=machine.conditions,
        blind_spots=machine.blind_spots,
        functions=machine.functions.values(),
        plain_reads=machine.plain_reads,
        called=machine.callees,
        files_run=[file for file in machine.files.values() if file],
        presumed_runs=presumed,
    )


def _run_file(
    machine: Machine, file: File, is_wanted: Callable[[Site], bool], is_alone: bool
) -> list[Execution]:
    runs: list[Execution] = []
    machine.script = file
    scope = machine.modules.get(file.path)
    if scope is None or _has_main_block(file, is_wanted):
        with _new_run(machine, runs, is_open=False):
            scope = names.run_module(machine, file, "__main__")
    elif imported := machine.imported.pop(file.path, None):
        runs.append(imported)  # A caller has imported it, and so run its top level.
    frame = Frame(file)
    frame.scope = scope
    with machine.within(Context(frame)):
        _Entries(machine, file, scope, runs, is_wanted, is_alone).run_all()
    return runs


def _has_main_block(file: File, is_wanted: Callable[[Site], bool]) -> bool:
    """Whether it does more as a script than when it is imported."""
    tests = (Site(file, each) for each in file.tree.body if isinstance(each, ast.If))
    return any("__main__" in each.child("test").code and is_wanted(each) for each in tests)


@contextmanager
def _new_run(machine: Machine, runs: list[Execution], *, is_open: bool) -> Iterator[Execution]:
    runs.append(machine.start_run(is_open=is_open))
    yield machine.run
    machine.guard = ALWAYS
    machine.coverage.note(runs[-1])


@dataclass
class _Entries:
    _machine: Machine
    _file: File
    _scope: Scope
    _runs: list[Execution]
    _is_wanted: Callable[[Site], bool]
    # A task of several files is there to see every caller of some faulty code.
    _is_alone: bool

    def run_all(self) -> None:
        found = list(_definitions(self._file.tree.body))
        self._run_loose_methods([each for each in found if _takes_self(each)])
        for node in self._callers_first([each for each in found if self._is_relevant(each)]):
            if isinstance(node, ast.ClassDef):
                self._run_class(node)
            elif not self._is_covered(node):
                self._run_function(self._value_of(node), node)
        hooked = set(suspects_in(self._file.source.text, self._machine.vocabulary.hooks))
        for node in found:
            if isinstance(node, ast.ClassDef) and node.name in hooked:
                self._run_inherited_loop(node)
        self._run_inner_functions()

    def _run_loose_methods(self, nodes: list[Definition | ast.ClassDef]) -> None:
        """Methods that were pasted without their class still share one `self`."""
        uncalled: list[ast.stmt] = [each for each in nodes if each not in self._machine.entered]
        if len(uncalled) > 1 and any(map(self._is_relevant, uncalled)):
            cls = ast.parse("class _: ...").body[0]
            assert isinstance(cls, ast.ClassDef)
            cls.body = uncalled
            self._run_class(cls)

    def _is_covered(self, node: Definition) -> bool:
        machine = self._machine
        steps = steps_in(self._file, machine.vocabulary)
        own = [each.node for each in steps if each.scope.node is node]
        return node in machine.entered and machine.coverage.is_enough(node, own)

    def _is_relevant(self, node: ast.AST) -> bool:
        return self._is_wanted(Site(self._file, node))

    def _callers_first(
        self, nodes: list[Definition | ast.ClassDef]
    ) -> list[Definition | ast.ClassDef]:
        """A function is better seen through its callers than with unknown arguments."""
        if len(nodes) < 2:
            return nodes
        by_name = {node.name: node for node in nodes}
        order: dict[Definition | ast.ClassDef, None] = {}
        seen = set()

        def visit(node: Definition | ast.ClassDef) -> None:
            if node not in seen:
                seen.add(node)
                for name in self._named_in(node, by_name):
                    visit(by_name[name])
                order[node] = None

        for node in reversed(nodes):
            visit(node)
        return list(reversed(order))

    def _named_in(self, node: ast.stmt, names: Collection[str]) -> Iterable[str]:
        text = self._file.lines_of(node)
        if len(names) < _FEW and sum(name in text for name in names) < 2:
            return ()  # Only its own name is there.
        return (word for word in dict.fromkeys(_WORD.findall(text)) if word in names)

    def _value_of(self, node: Definition | ast.ClassDef) -> Value:
        machine, site = self._machine, Site(self._file, node)
        value = names.resolved(machine, self._scope.cells.get(node.name, Const(None)), site)
        inner = value if isinstance(value, Class) else function_in(value)
        if inner is not None and inner.node is node:
            return value
        return names.resolved(machine, definitions.define(machine, node), site)

    def _run_function(self, function: Value, node: Definition, on: Instance | None = None) -> None:
        machine, site = self._machine, Site(self._file, node)
        is_test = presumed_calls.is_a_test(site)
        if is_test and self._is_one_test_too_many(site):
            machine.lose_track(site, "this test was not run, since the effort limit was reached")
            return
        may_repeat = not (is_test or presumed_calls.has_tests(self._file))
        repeats = may_repeat and presumed_calls.looks_like_one_step(machine, site)
        if not repeats:
            with _new_run(machine, self._runs, is_open=True) as run, machine.undone_afterwards():
                run.result = self._call_once(function, site, on)
            repeats = may_repeat and presumed_calls.makes_one_step(run)
            if repeats := repeats and not presumed_calls.asks_enclosing_tape(run, site):
                self._runs.pop()
        if repeats:
            with _new_run(machine, self._runs, is_open=True) as run, machine.undone_afterwards():
                machine.budget.allowed *= 2
                run.result = presumed_calls.call_repeatedly(machine, function, site)
        machine.entered.add(node)
        machine.coverage.run_alone.add(node)

    def _is_one_test_too_many(self, test: Site) -> bool:
        """Tests that only call other code mostly go the same way through it, at great cost."""
        machine, text = self._machine, self._file.lines_of(test.node)
        is_spent = self._is_alone and machine.clock > limits.OBJECTS_PER_TEST_FILE
        words = (each.word for each in machine.vocabulary.triggers if each.is_step or each.wraps)
        return is_spent and not (_LOOP.search(text) or any(word in text for word in words))

    def _call_once(self, function: Value, site: Site, on: Instance | None) -> Value:
        machine, name = self._machine, Const(getattr(site.node, "name", ""))
        result = on and machine.dispatch(on, RUN_BY_FRAMEWORK, Call(site, [name]))
        result = result or calls.call(machine, function, Call(site, is_open=True))
        if not isinstance(result, Lazy):
            return result
        yielded = dataflow.parents_in(machine, [result], site)
        return machine.items(site, (each for _, each in yielded))

    def _run_class(self, node: ast.ClassDef, defined: Class | None = None) -> None:
        site = Site(self._file, node)
        wanted = [each for each in self._relevant_methods(node) if not self._is_covered(each)]
        cls = (defined or self._value_of(node)) if wanted else None
        if not isinstance(cls, Class):
            return
        with self._machine.undone_afterwards():
            made = self._object_for(cls, site, map(site.at, wanted))
            for method in self._callers_first(list(wanted)):
                if isinstance(method, Definition) and not self._is_covered(method):
                    self._run_method(made, method)

    def _run_inherited_loop(self, node: ast.ClassDef) -> None:
        machine, cls = self._machine, self._value_of(node)
        if isinstance(cls, Class) and (loop := inherited_steps.inherited_loop(machine, cls)):
            assert isinstance(loop.node, Definition)
            with machine.undone_afterwards():
                made = self._object_for(cls, Site(self._file, node), [loop])
                replace(self, _file=loop.file)._run_method(made, loop.node)

    def _object_for(self, cls: Class, site: Site, methods: Iterable[Site]) -> Instance:
        machine = self._machine
        with _new_run(machine, self._runs, is_open=True):
            made = machine.instances.get(cls) or definitions.instantiate(
                machine, cls, Call(site, is_open=True), imagined=True
            )
            presumed_calls.set_up(machine, made, methods)
            for each in (made, *made.cells.values()):
                if isinstance(each, Instance):
                    presumed_calls.forget_settings(machine, each)
        return made

    def _run_method(self, made: Instance, method: Definition) -> None:
        machine, site = self._machine, Site(self._file, method)
        member = definitions.find(machine, made.of.lineage, method.name, site)
        if member is not None and calls.is_function(member):
            self._run_function(attributes.bound_to(member, made), method, made)

    def _relevant_methods(self, node: ast.ClassDef) -> list[Definition]:
        """Those that can lead to autodiff, and those that share changing state with traced ones."""
        methods = [each for each in node.body if isinstance(each, Definition)]
        texts = {method: self._file.lines_of(method) for method in methods}
        relevant = {method for method in methods if self._is_relevant(method)}
        traced = "".join(
            texts[m] for m in relevant if any(map(self._is_relevant, m.decorator_list))
        )
        if traced:
            changing = {
                name
                for name in presumed_calls.assigned_later(self._file, node)
                if f"self.{name}" in traced
            }
            relevant |= {m for m in methods if any(f"self.{name}" in texts[m] for name in changing)}
        return [method for method in methods if method in relevant]

    def _run_inner_functions(self) -> None:
        """Closures and local classes that were handed on, or returned, but never called."""
        machine = self._machine
        while pending := [
            function
            for node, function in machine.functions.items()
            if function.file is self._file
            and node not in machine.entered
            and not function.closure.is_module
            and isinstance(node, Definition)
        ]:
            for function in pending:
                node = function.node
                assert isinstance(node, Definition)
                if function.owner and node not in machine.entered and self._is_relevant(node):
                    self._run_class(function.owner.node, function.owner)
                if node not in machine.entered and self._is_relevant(node):
                    defined = function.closure.cells.get(node.name, function)
                    is_same = function_in(defined) is function
                    self._run_function(defined if is_same else function, node)
                machine.entered.add(node)


def _definitions(statements: list[ast.stmt]) -> Iterator[Definition | ast.ClassDef]:
    for statement in statements:
        if isinstance(statement, Definition | ast.ClassDef):
            yield statement
        elif isinstance(statement, ast.If | ast.Try | ast.With):
            yield from _definitions(statement.body + getattr(statement, "orelse", []))


def _takes_self(node: Definition | ast.ClassDef) -> bool:
    return isinstance(node, Definition) and parameters(node)[:1] == ["self"]
