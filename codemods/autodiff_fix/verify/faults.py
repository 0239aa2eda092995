"""What the check takes from findings: a framework, the readings, and the places that must run."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autodiff_fix.changes import Span
from autodiff_fix.findings import Concern, Finding, Reference
from autodiff_fix.sources.source import Source

Lines = dict[Path, set[int]]


@dataclass(frozen=True)
class Repairs:
    """`findings` want a verdict. `after` has the files with all of `fixed` applied, which may be
    more: a repair can uncover the next fault. `unfixed` are the faults that remain."""

    findings: Sequence[Finding]
    fixed: Sequence[Finding]
    unfixed: Sequence[Finding]
    sources: Mapping[Path, Source]
    after: Mapping[Path, Source]


def framework_of(finding: Finding) -> str:
    return finding.framework


def is_about_memory(findings: Iterable[Finding]) -> bool:
    return any(finding.concern in (Concern.MEMORY, Concern.WASTE) for finding in findings)


def should_show(finding: Finding) -> bool:
    """Whether the original must crash or compute other numbers, if the finding is right."""
    return finding.concern is not Concern.WASTE or bool(finding.fix and finding.fix.changes_results)


def overwrites_a_saved_tensor(finding: Finding) -> bool:
    return finding.rule == "inplace-op" and finding.reference is Reference.FORGIVING


def is_about_tracing(findings: Iterable[Finding]) -> bool:
    return any(finding.concern in (Concern.TRACING, Concern.RETRACING) for finding in findings)


def is_about_retracing(findings: Iterable[Finding]) -> bool:
    return any(finding.concern is Concern.RETRACING for finding in findings)


def references_of(findings: Iterable[Finding]) -> list[Reference]:
    """The readings to impose together. None at all is the original as it is."""
    named = {finding.reference for finding in findings}
    return [each for each in Reference if each in named and each is not Reference.AS_IS]


def all_spans(finding: Finding) -> Iterator[Span]:
    yield from finding.places
    yield from (edit.span for edit in (finding.fix.edits if finding.fix else ()))


def statement_lines(spans: Iterable[Span], sources: Mapping[Path, Source]) -> Lines:
    """The lines of the statements that spans start in; of a compound statement, its head."""
    lines: Lines = {}
    for span in spans:
        if span.path in sources:
            statement = statement_at(sources[span.path].parse(), span.line)
            found = own_lines(statement) if statement else [span.line]
            lines.setdefault(span.path, set()).update(found)
    return lines


def statement_at(tree: ast.AST, line: int) -> ast.stmt | None:
    path = statements_around(tree, line)
    return path[-1] if path else None


def statements_around(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that hold a line, outermost first."""
    for child in ast.iter_child_nodes(tree):
        if isinstance(child, ast.stmt):
            if first_line(child) <= line <= (child.end_lineno or 0):
                return [child, *statements_around(child, line)]
        elif isinstance(child, ast.ExceptHandler | ast.match_case) and (
            inner := statements_around(child, line)
        ):
            return inner
    return []


def first_line(statement: ast.stmt) -> int:
    decorators: list[ast.expr] = getattr(statement, "decorator_list", [])
    return min([statement.lineno, *(decorator.lineno for decorator in decorators)])


def own_lines(statement: ast.stmt) -> range:
    body: list[ast.stmt] = getattr(statement, "body", [])
    last = max(first_line(body[0]) - 1, statement.lineno) if body else statement.end_lineno
    return range(first_line(statement), (last or statement.lineno) + 1)
