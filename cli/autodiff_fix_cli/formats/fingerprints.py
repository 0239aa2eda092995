"""Names for findings that stay the same when lines move."""

from __future__ import annotations

import ast
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from autodiff_fix.pipeline import Report
from autodiff_fix.sources.source import Source
from autodiff_fix_cli.terminal.console import shown_path

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def fingerprints(report: Report, root: Path) -> list[str]:
    """One for each finding: from its rule, file, function and code, and its rank among equals."""
    seen: Counter[str] = Counter()
    result = []
    for finding in report.findings:
        at = finding.at
        source = report.sources[at.path]
        code = source.lines[at.line - 1][: at.end_column - 1 if at.end_line == at.line else None]
        scope = list(_scope(source, at.line))
        key = json.dumps([finding.rule, shown_path(at.path, root), scope, "".join(code.split())])
        seen[key] += 1
        result.append(hashlib.sha256(f"{key}{seen[key]}".encode()).hexdigest()[:32])
    return result


def _scope(source: Source, line: int) -> Iterator[str]:
    """The names of the classes and functions around a line."""
    node: ast.AST | None = source.parse()
    while node is not None:
        if isinstance(node, _DEFINITIONS):
            yield node.name
        node = next(
            (
                child
                for child in ast.iter_child_nodes(node)
                if isinstance(child, ast.stmt | ast.ExceptHandler)
                and child.lineno <= line <= (child.end_lineno or child.lineno)
            ),
            None,
        )
