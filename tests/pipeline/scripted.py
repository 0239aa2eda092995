"""Stands in for the rules, to give the pipeline findings that no sound rule would make."""

import re
from dataclasses import dataclass, field
from types import SimpleNamespace

from autodiff_fix import rewrite, rules
from autodiff_fix.analysis import candidates
from autodiff_fix.changes import Edit, Replace, Span
from autodiff_fix.findings import BlindSpot, Finding, Fix, Note, Safety


@dataclass
class Fault:
    """Each match of `at` is a finding, whose fix maps patterns to new code ("": the match itself).

    `elsewhere` maps the name of another file to a pattern and its new code.
    """

    at: str
    fix: dict = field(default_factory=dict)
    elsewhere: dict = field(default_factory=dict)
    rule: str = "tape-reuse"
    safety: Safety = Safety.SAFE


class Script:
    def __init__(self, monkeypatch):
        self.faults = []
        self.on_examine = lambda path: None
        monkeypatch.setattr(candidates, "worth_analysing", lambda path, data, project: True)
        monkeypatch.setattr(rules, "examine", self._examine)
        monkeypatch.setattr(rewrite, "render", _render)
        # On a slow machine a run would start workers, and spawned ones do not have these stand-ins.
        monkeypatch.setattr("autodiff_fix.pipeline.run._SECONDS_WORTH_PROCESSES", float("inf"))

    def _examine(self, path, project, settings):
        self.on_examine(path)
        source = project.source(path)
        imported = re.findall(r"^import (\w+)", source.text, re.MULTILINE)
        sources = [source, *(project.source(path.with_name(f"{name}.py")) for name in imported)]
        findings = [
            _finding(fault, at, each, project, source)
            for each in filter(None, sources)
            for fault in self.faults
            for at in spans(each, fault.at)
        ]
        spots = [BlindSpot(at, "it is a mystery") for at in spans(source, "mystery")]
        return SimpleNamespace(findings=findings, blind_spots=spots)


def spans(source, pattern):
    for number, line in enumerate(source.lines, 1):
        for match in re.finditer(pattern, line):
            yield Span(source.path, number, match.start() + 1, number, match.end() + 1)


def _finding(fault, at, source, project, entry):
    changes, notes = [], []
    for pattern, code in fault.fix.items():
        code = code.format(entry=entry.path.stem)
        changes += (
            [Replace(at, code)]
            if pattern == ""
            else [Replace(span, code) for span in spans(source, pattern)]
        )
    for name, (pattern, code) in fault.elsewhere.items():
        for span in spans(project.source(source.path.parent / name), pattern):
            changes.append(Replace(span, code))
            notes.append(Note(span, "related"))
    fix = Fix("mend it", fault.safety, tuple(changes)) if changes else None
    return Finding(fault.rule, at, "it is wrong", "because", "here", tuple(notes), "think", fix)


def _render(changes, project):
    if any(change.code == "refuse" for change in changes):
        raise rewrite.CannotRewrite("the line is too odd")
    if any(change.code == "crash" for change in changes):
        raise KeyError("oops")
    return tuple(sorted(Edit(change.at, change.code) for change in changes))
