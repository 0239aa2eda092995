"""Indexes of the traced functions, so that no repair has to search all runs."""

from __future__ import annotations

from collections import defaultdict

from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.events import Escape
from autodiff_fix.analysis.facts import Facts, derived
from autodiff_fix.analysis.runs import Run
from autodiff_fix.analysis.syntax import Site
from autodiff_fix.analysis.values import Traced, contents


@derived
def traces_by_site(facts: Facts) -> dict[Site, list[tuple[Run, Trace]]]:
    """The calls of what each decorator, or call of `tf.function`, makes."""
    index: dict[Site, list[tuple[Run, Trace]]] = defaultdict(list)
    for run in facts.runs:
        for trace in run.traces:
            index[trace.traced.site].append((run, trace))
    return index


@derived
def escaped_functions(facts: Facts) -> set[Traced]:
    values = (value for run in facts.runs for each in run.all(Escape) for value in each.values)
    return {each for value in values for each in contents(value) if isinstance(each, Traced)}
