"""Each module here is a rule: its docstring is its page, and `check` yields its findings."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from autodiff_fix.findings import BlindSpot, Finding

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

    A library's file gets a glance first. What that finds counts only if the full analysis agrees.
    """
    from autodiff_fix.analysis.callers import with_callers
    from autodiff_fix.analysis.facts import Facts, Reach
    from autodiff_fix.analysis.imports import imports_of
    from autodiff_fix.analysis.syntax import File

    reach = Reach((File(project.load(path)),))
    is_glance = imports_of(project).is_in_library(path)
    while True:
        facts = Facts(project, reach, settings, is_glance=is_glance)
        found: dict[object, Finding] = {}
        for rule in catalogue().values():
            for finding in rule.check(facts):
                found.setdefault((finding.rule, finding.at), finding)
        if is_glance and found:
            is_glance = False
            continue
        places = [span for f in found.values() for span in (f.at, *(note.at for note in f.notes))]
        wider = with_callers(facts, places)
        if wider == reach:
            spots = (BlindSpot(site.heading, why) for site, why in facts.blind_spots.items())
            return Examination(tuple(found.values()), tuple(sorted(spots)))
        reach = wider
