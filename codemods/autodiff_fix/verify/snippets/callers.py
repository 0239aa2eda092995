"""The callers that a fix may rob of a graph: those that train on a value which it cuts.

They are found by names, which errs towards more. A fix is confirmed only when all have run.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autodiff_fix.changes import Side, Span
from autodiff_fix.findings import Finding
from autodiff_fix.verify import faults
from autodiff_fix.verify.snippets import ast_queries
from autodiff_fix.verify.snippets.gradient_path import DIFFERENTIATES, feeding
from autodiff_fix.verify.snippets.imports import Files

_CALLED_UNNAMED = {"forward", "call", "__call__"}
_CUTS = ("detach", "stop_gradient", ".item()")


@dataclass(frozen=True)
class Caller:
    path: Path
    statement: ast.stmt

    @property
    def lines(self) -> faults.Lines:
        return {self.path: set(faults.own_lines(self.statement))}

    @property
    def not_run(self) -> str:
        place = f"{self.path.name}:{self.statement.lineno}"
        return f"{place} may train on the value that the repair detaches, and did not run"

    @property
    def advice(self) -> str:
        return f"give a --verify-command that runs {self.path.name} too"


class Callers:
    def __init__(self, files: Files) -> None:
        self._files = files

    def that_may_need_the_graph(self, finding: Finding) -> list[Caller]:
        edits = finding.fix.edits if finding.fix else ()
        return [
            caller
            for edit in edits
            if any(word in edit.text for word in _CUTS)
            for caller in self._of(edit.span)
        ]

    def _of(self, span: Span) -> Iterator[Caller]:
        source = self._files.source(span.path)
        around = faults.statements_around(source.parse(), span.line) if source else []
        functions = [each for each in around if isinstance(each, ast_queries.Function)]
        offered = _offered(functions[-1], _changed(around[-1])) if functions else set()
        if not offered:
            return
        paths = [span.path, *self._files.all_importers(span.path)]
        trees = {
            it: found.parse() for it in paths if (found := self._files.source(it, Side.BEFORE))
        }
        every = [
            it
            for tree in trees.values()
            for it in ast.walk(tree)
            if isinstance(it, ast_queries.Function)
        ]
        while more := {name for each in every for name in _offered(each, offered)} - offered:
            offered |= more
        for path, tree in trees.items():
            for statement in ast_queries.statements_in(tree):
                calls = {
                    name
                    for part in ast_queries.head(statement)
                    for name in ast_queries.called_names(part)
                }
                if isinstance(statement, ast_queries.Definition) or not calls & DIFFERENTIATES:
                    continue
                if path == span.path and statement in ast.walk(functions[-1]):
                    continue
                used = {name for each in feeding(tree, statement) for name in _attached(each)}
                if offered & (used | _CALLED_UNNAMED):
                    yield Caller(path, statement)


def _offered(function: ast_queries.Function, cut: set[str]) -> set[str]:
    """The names under which a function hands on values that come from these: its own, if it
    returns them, and those of the attributes that it stores them in."""
    cut, offered = set(cut), set()
    statements = sorted(ast_queries.statements_in(function), key=lambda each: each.lineno)[1:]
    for statement in statements * 2:  # Twice, for loops.
        if cut.isdisjoint(_attached(statement)) and not cut & _changed(statement):
            continue
        cut |= _changed(statement)
        value = getattr(statement, "value", None)
        if isinstance(statement, ast.Return) or isinstance(value, ast.Yield):
            offered.add(function.name)
        stored = [
            *ast_queries.targets(statement),
            getattr(getattr(value, "func", None), "value", None),
        ]
        offered |= {it.attr for it in stored if isinstance(it, ast.Attribute) and it.attr in cut}
    return offered


def _changed(statement: ast.stmt) -> set[str]:
    return (ast_queries.changed_names(statement) - {"self"}) or (
        {"return"} if isinstance(statement, ast.Return) else set()
    )


def _attached(statement: ast.stmt) -> set[str]:
    """A mask has no graph."""
    parts = ast_queries.head(statement)
    return {name for part in parts for name in ast_queries.attached_names(part, (ast.Compare,))}
