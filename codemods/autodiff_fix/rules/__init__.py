"""Each module here is a rule: its docstring is its page, and `check` yields its findings."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from autodiff_fix.findings import BlindSpot, Finding
from autodiff_fix.sources.errors import SourceError

if TYPE_CHECKING:
    from autodiff_fix.analysis.facts import Facts
    from autodiff_fix.sources.project import Project
    from autodiff_fix.sources.settings import Settings


@dataclass(frozen=True)
class Rule:
    name: str

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.load()) or ""

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]

    @property
    def check(self) -> Callable[[Facts], Iterable[Finding]]:
        function: Callable[[Facts], Iterable[Finding]] = vars(self.load())["check"]
        return function

    def load(self) -> object:
        return importlib.import_module(f"{__name__}.{self.name.replace('-', '_')}")


@dataclass(frozen=True)
class Examination:
    findings: tuple[Finding, ...]
    blind_spots: tuple[BlindSpot, ...]


@cache
def catalogue() -> dict[str, Rule]:
    modules = (each.name for each in pkgutil.iter_modules(__path__) if not each.ispkg)
    return {name: Rule(name) for name in sorted(each.replace("_", "-") for each in modules)}


def examine(path: Path, project: Project, settings: Settings) -> Examination:
    """Analyse one file, and then again with the files that call the functions at fault.

    A file gets a glance first. If that took shortcuts, only a full analysis may report anything.
    """
    from autodiff_fix.analysis.callers import with_callers
    from autodiff_fix.analysis.facts import Facts, Reach
    from autodiff_fix.analysis.imports import imports_of
    from autodiff_fix.analysis.sketches import sketch_of
    from autodiff_fix.analysis.syntax import File

    source = project.load(path)
    parse = sketch_of if imports_of(project).is_in_library(path) else File
    try:
        facts = Facts(project, Reach((parse(source),)), settings, is_glance=True)
        is_suspect = not facts.is_thorough and any(_findings(facts))
    except SourceError:  # A function that was parsed late, perhaps in another file.
        is_suspect = True
    if is_suspect:
        facts = Facts(project, Reach((File(source),)), settings)
    found = _distinct(facts) if is_suspect or facts.is_thorough else []
    while found:
        places = [span for each in found for span in each.places]
        wider = with_callers(facts, places, is_for_a_fix=False)
        if wider == facts.reach and any(each.fix for each in found):
            wider = with_callers(facts, places, is_for_a_fix=True)
        if wider == facts.reach:
            break
        facts = Facts(project, wider, settings)
        found = _distinct(facts)
    spots = (BlindSpot(site.heading, why) for site, why in facts.blind_spots.items())
    return Examination(tuple(found), tuple(spots))


def _findings(facts: Facts) -> Iterator[Finding]:
    return (finding for rule in catalogue().values() for finding in rule.check(facts))


def _distinct(facts: Facts) -> list[Finding]:
    found: dict[object, Finding] = {}
    for finding in _findings(facts):
        found.setdefault((finding.rule, finding.at), finding)
    return list(found.values())
