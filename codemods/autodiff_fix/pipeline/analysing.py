"""One task: run its files, ask the rules, and look for the callers of the code at fault."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import BlindSpot, Finding, TrainingStep
from autodiff_fix.frameworks import known_overlay
from autodiff_fix.frameworks.common.training_steps import training_steps
from autodiff_fix.index.callers import names_leading_to
from autodiff_fix.index.grouping import grouped
from autodiff_fix.index.project_index import ProjectIndex
from autodiff_fix.interpreter.entry_points import interpret
from autodiff_fix.pipeline.tasks import Task
from autodiff_fix.rules import rules_for
from autodiff_fix.rules.checking import faults_in, finding_of
from autodiff_fix.rules.records import Fault
from autodiff_fix.sources.settings import Settings
from autodiff_fix.sources.sites import File


class Analysis(NamedTuple):
    findings: Sequence[Finding] = ()
    blind_spots: Sequence[BlindSpot] = ()
    steps: Sequence[TrainingStep] = ()
    wider: tuple[str, ...] = ()


def analyse(task: Task, index: ProjectIndex, *, is_filtered: bool = True) -> Analysis:
    """No repair is tried while a file that uses the code at fault is left out."""
    facts = facts_of(task.paths, index, task.settings, is_filtered=is_filtered)
    rules = rules_for(facts)
    faults = faults_in(facts, rules)
    at_fault = _names_at_fault(facts, (fault for _, fault in faults))
    callers = {path for each in at_fault for path in index.callers(*each)}
    if not callers.issubset(task.paths):
        return Analysis(wider=tuple(sorted(callers.union(task.paths))))
    if any(fault.repairs for _, fault in faults):
        # A fix must also spare the files that only may import the code.
        unsure = {path for each in at_fault for path in index.possible_callers(*each)}
        unsure -= {*task.paths, *(str(file.path) for file in facts.files_run)}
        if files := [index.parse(Path(path)) for path in sorted(unsure)]:
            is_unreadable = facts.unreadable_callers or not all(files)
            readable = [file for file in files if file]
            facts = replace(facts, bystanders=readable, unreadable_callers=is_unreadable)
            faults = faults_in(facts, rules)
    findings = [finding_of(facts, *each) for each in faults]
    spots = [BlindSpot(at.heading, why) for at, why in facts.blind_spots.items()]
    return Analysis(findings, spots, list(training_steps(facts, task.paths)))


def facts_of(
    paths: Sequence[str], index: ProjectIndex, settings: Settings, *, is_filtered: bool = True
) -> Facts:
    """Raises `SourceError` if the only file cannot be parsed."""
    if len(paths) == 1:
        files = [File(index.load(Path(paths[0])))]
    else:
        # So that a function is seen through its callers before it is run on its own.
        parsed = (index.parse(Path(path)) for path in index.importers_first(paths))
        files = [file for file in parsed if file]
    facts = interpret(files, index, known_overlay(), settings, is_filtered=is_filtered)
    return replace(facts, unreadable_callers=len(files) < len(paths))


def _names_at_fault(facts: Facts, faults: Iterable[Fault]) -> list[tuple[Path, list[str]]]:
    places = grouped((span for fault in faults for span in fault.places), lambda span: [span.path])
    found = (
        (file.path, names_leading_to(file, sorted(span.line for span in places[file.path])))
        for file in facts.files_run
        if file.path in places and not file.source.is_notebook
    )
    return [(path, names) for path, names in found if names]
