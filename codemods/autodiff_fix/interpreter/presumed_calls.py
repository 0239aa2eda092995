"""What a caller that is out of sight is presumed to do: set an object up, and step it again."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.events import Differentiation, WeightUpdate
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.steps import steps_in
from autodiff_fix.execution.values import (
    NONE,
    Const,
    HeapObject,
    Instance,
    Items,
    Node,
    Table,
    Unknown,
    Value,
)
from autodiff_fix.interpreter import attributes, calls, loops, unknown_lists
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.sources.ast_queries import Definition
from autodiff_fix.sources.sites import File, Site

# One that takes a model is an evaluation, as in a script that adapts at test time.
_TEST = re.compile(r"def test_\w+\((?:\)|self\b)|\bpytest\b|\bunittest\b")
_APPLIED_ATTRIBUTE = re.compile(r"self\.(\w+)(?:\.\w+)?\(")
_ASSIGNED_ATTRIBUTE = re.compile(r"self\.(\w+)\s*(?:[-+*/]?=(?!=)|,|:|\.append\b)")


def set_up(machine: Machine, made: Instance, methods: Iterable[Site]) -> None:
    """Calls the methods that make what these ones apply, where `__init__` has not made it."""
    text = "".join(each.file.lines_of(each.node) for each in methods)
    applied = set(_APPLIED_ATTRIBUTE.findall(text))
    members = {name for cls in made.of.lineage for name in cls.members}
    applied -= {each for each in members & applied if not _is_declared_none(made, each)}
    for cls in made.of.lineage:
        for method in _later_methods(cls.node):
            missing = [name for name in applied if made.cells.get(name, NONE) == NONE]
            code, site = cls.file.lines_of(method), Site(cls.file, method)
            is_maker = any(re.search(rf"self\.{name}\s*=[^=\n]*\(", code) for name in missing)
            if is_maker and not method.decorator_list and not machine.is_relevant(site):
                calls.call_method(machine, made, method.name, Call(site, is_open=True))


def _is_declared_none(made: Instance, name: str) -> bool:
    """As by `optimizer: Optimizer = None` in the body of the class."""
    declaration = re.compile(rf"{name}\s*(?::.*)?=\s*None$")
    statements = (Site(cls.file, each) for cls in made.of.lineage for each in cls.node.body)
    assignments = (e for e in statements if isinstance(e.node, ast.Assign | ast.AnnAssign))
    return any(declaration.match(each.code) for each in assignments)


def forget_settings(machine: Machine, made: Instance) -> None:
    """What other methods assign may hold anything by the time that a method is called."""
    for name in sorted({e for cls in made.of.lineage for e in assigned_later(cls.file, cls.node)}):
        value = made.cells.get(name)
        if isinstance(value, Const) and type(value.value) is int and _is_counter(made, name):
            machine.store(made, name, machine.number(made.site), made.site)
        elif isinstance(value, Const):
            unknown = attributes.unknown_part(machine, made, name, made.site)
            machine.store(made, name, unknown, made.site)
        elif isinstance(value, Items):
            machine.change(value, "exact", False)
        elif isinstance(value, Table):
            machine.change(value, "others", (*value.others, (ALWAYS, machine.unknown(made.site))))


def _is_counter(made: Instance, name: str) -> bool:
    text = "".join(cls.file.lines_of(cls.node) for cls in made.of.lineage)
    assigned = re.findall(rf"self\.{name}\s*[-+*/]?=(?!=)\s*(.*)", text)
    return all(each.strip().isdigit() for each in assigned)


def assigned_later(file: File, cls: ast.ClassDef) -> set[str]:
    """The attributes that methods other than `__init__` change."""
    texts = map(file.lines_of, _later_methods(cls))
    return {name for text in texts for name in _ASSIGNED_ATTRIBUTE.findall(text)}


def _later_methods(cls: ast.ClassDef) -> Iterator[Definition]:
    return (each for each in cls.body if isinstance(each, Definition) and each.name != "__init__")


def is_a_test(function: Site) -> bool:
    """By the names that test runners look for. Each calls it once."""
    return _is_collected(function.file) and getattr(function.node, "name", "").startswith("test")


def has_tests(file: File) -> bool:
    """Such a file's helpers are there for its tests, and not for a loop that is out of sight."""
    return _is_collected(file) and bool(_TEST.search(file.source.text))


def _is_collected(file: File) -> bool:
    return file.path.match("test_*.py") or file.path.match("*_test.py")


def looks_like_one_step(machine: Machine, function: Site) -> bool:
    """Its text shows what `makes_one_step` would, which spares a first run."""
    text, words = function.file.lines_of(function.node), machine.vocabulary.triggers
    is_driven = any(e.is_defined and e.word == getattr(function.node, "name", "") for e in words)
    if is_driven or "yield" in text or not any(e in text for e in machine.vocabulary.updates):
        return False
    return any(
        each.parent.parent == function for each in steps_in(function.file, machine.vocabulary)
    )


def makes_one_step(run: Execution) -> bool:
    """Whether it takes a gradient and updates weights, with no loop of its own around that."""
    return bool(run.marked(WeightUpdate)) and any(
        all(iteration.loop.unrolled for iteration in each.context.iterations)
        for each in run.marked(Differentiation)
    )


def asks_enclosing_tape(run: Execution, function: Site) -> bool:
    """Such a closure, as the backward half of a custom gradient, ends a step that another began."""
    tapes = (getattr(each, "tape", None) for each in run.marked(Differentiation))
    return any(
        isinstance(tape, HeapObject)
        and isinstance(tape.site.scope.node, ast.FunctionDef)
        and tape.site.scope != function
        and function.is_inside(tape.site.scope)
        for tape in tapes
    )


def call_repeatedly(machine: Machine, function: Value, site: Site) -> Value:
    """Each call gets new data, and the models and optimizers of the first."""
    results: list[Value] = []

    def call() -> None:
        first = next(iter(machine.run.frames), None)
        given = first.arguments if first else {}
        kept = {k: v for k, v in given.items() if isinstance(v, Unknown) and _is_object(v)}
        results.append(calls.call(machine, function, Call(site, [], {**kept}, is_open=True)))

    loops.twice(machine, site, call, is_presumed=True)
    return machine.items(site, results)


def _is_object(argument: Node) -> bool:
    """Its use has shown that it is no tensor."""
    return (
        argument.cut is not None
        or unknown_lists.COLLECTS in argument.cells
        or any(
            isinstance(each, Unknown) and each.cut is not None for each in argument.cells.values()
        )
    )
