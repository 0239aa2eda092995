"""Which models and loss functions are trained by presumption, since no program in sight does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from pathlib import Path

from autodiff_fix.execution import limits
from autodiff_fix.execution.context import Context, Frame
from autodiff_fix.execution.events import Differentiation
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import NONE, Class
from autodiff_fix.index.project_index import ProjectIndex
from autodiff_fix.index.vocabulary import suspects_in
from autodiff_fix.interpreter import definitions, names
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import PRESUME_TRAINING
from autodiff_fix.sources.ast_queries import Definition
from autodiff_fix.sources.sites import File, Site


def presume_training(machine: Machine, file: File, real: list[Execution]) -> list[Execution]:
    """Of each suspect class or function that no whole program, and no training step, has used."""
    named = set(suspects_in(file.source.text, machine.vocabulary.suspects))
    suspects = {
        node: _entry_points(machine, node)
        for node in file.tree.body
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name in named
    }
    if not suspects:
        return []
    trained = _functions_in(filter(_trains, real))
    run_whole = _functions_in(each for each in real if not each.is_open)
    return [
        _train(machine, file, node)
        for node, own in suspects.items()
        if trained.isdisjoint(own)
        # In a module that others import, a main block that trains nothing is only a trial run.
        and (run_whole.isdisjoint(own) or _may_be_imported(machine.index, file))
        and not any(_is_used_as_a_function(machine, file, node.name, e.name) for e in own)
    ]


def _entry_points(machine: Machine, node: ast.ClassDef | ast.FunctionDef) -> list[Definition]:
    """The functions whose use would show that it needs no presumption."""
    if isinstance(node, ast.FunctionDef):
        return [node]
    methods = "|".join({each.method for each in machine.vocabulary.suspects})
    own = [e for e in node.body if isinstance(e, Definition) and re.fullmatch(methods, e.name)]
    return [each for each in own if each.name != "__init__"] or own


def _train(machine: Machine, file: File, node: ast.ClassDef | ast.FunctionDef) -> Execution:
    machine.script, frame, site = file, Frame(file), Site(file, node)
    frame.scope = machine.modules[file.path]
    with machine.within(Context(frame)), machine.undone_afterwards():
        run = machine.start_run(is_open=True)
        machine.budget.allowed = min(machine.budget.allowed, limits.STEPS_PER_PRESUMED_RUN)
        suspect = names.resolved(machine, frame.scope.cells.get(node.name, NONE), site)
        if isinstance(suspect, Class):
            making = Call(site, is_open=True)
            suspect = definitions.instantiate(machine, suspect, making, imagined=True)
        machine.dispatch(suspect, PRESUME_TRAINING, Call(site))
    return run


def _trains(run: Execution) -> bool:
    """A derivative that is only returned, as in a penalty, is a part of some forward pass."""
    return not all(getattr(e, "returns_gradients", False) for e in run.marked(Differentiation))


def _functions_in(runs: Iterable[Execution]) -> set[ast.AST]:
    return {frame.function.node for run in runs for frame in run.frames if frame.function}


def _may_be_imported(index: ProjectIndex, file: File) -> bool:
    naming = index.files_with(file.path, f"{file.path.stem} import")
    return any(each != str(file.path) for each in naming)


def _is_used_as_a_function(machine: Machine, file: File, name: str, method: str) -> bool:
    """After `Block(...).call(x)` the object is dropped, and nothing trains it."""
    if name == method:
        return False
    index = machine.index
    use = re.compile(rf"(?<!super\()\b{name}\(.*\)\.{method}\(".encode())
    paths = {str(file.path), *index.files_with(file.path, f").{method}(", f"{name}(")}
    return any(use.search(index.data(Path(each)) or b"") for each in sorted(paths))
