"""What may happen to a graph, or to gradients, where the run did not look."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from autodiff_fix.analysis.events import Escape, Run
from autodiff_fix.analysis.facts import Facts, derived
from autodiff_fix.analysis.syntax import Site
from autodiff_fix.analysis.values import Thing, contents, identity
from autodiff_fix.frameworks import hints

_PASS = re.compile(r"backward|\bgrad\s*\(")


def was_skipped(run: Run, pattern: re.Pattern[str]) -> bool:
    """Whether code that other settings would run matches the pattern."""
    return any(pattern.search(_text(site)) for site in run.skipped)


def _text(site: Site) -> str:
    return site.file.lines_of(site.node) if isinstance(site.node, ast.stmt | ast.expr) else ""


@derived
def _runs_with_unseen_passes(facts: Facts) -> set[Run]:
    def hides_pass(site: Site) -> bool:
        code = _text(site)
        return bool(_PASS.search(code)) or facts.is_relevant(site.file, code)

    lost = any(hides_pass(site) for site, why in facts.blind_spots.items() if "not followed" in why)
    return {run for run in facts.runs if lost or any(map(hides_pass, run.skipped))}


def has_unseen_pass(facts: Facts, run: Run) -> bool:
    return run in _runs_with_unseen_passes(facts)


def escapes(run: Run, things: Iterable[Thing], start: int = 0, end: int | None = None) -> bool:
    """Whether one of the things goes to unseen code, other than a logger, in that time."""
    wanted = set(things)
    return any(
        start < escape.time < (end or escape.time + 1)
        and not hints.suggests_logging(escape.callee)
        and any(identity(each) in wanted for value in escape.values for each in contents(value))
        for escape in run.all(Escape)
    )
