"""A cut, with the choices made for it, as something that can be run and judged."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.findings import Finding, Reference
from autodiff_fix.sources.source import Source
from autodiff_fix.verify import faults
from autodiff_fix.verify.judging import Request, Subject
from autodiff_fix.verify.laboratory import Laboratory
from autodiff_fix.verify.observation import Observation
from autodiff_fix.verify.processes import Limits
from autodiff_fix.verify.snippets.cutting import Cut
from autodiff_fix.verify.snippets.drafting import Choices, Draft, draft
from autodiff_fix.verify.snippets.drivers import Driver
from autodiff_fix.verify.snippets.roles import roles
from autodiff_fix.verify.snippets.usage import usages


class Snippet(Subject):
    mode = "snippet"

    def __init__(
        self,
        laboratory: Laboratory,
        cut: Cut,
        driver: Driver | None,
        findings: Sequence[Finding],
        references: Sequence[Reference],
        sources: Mapping[Path, Source],
    ) -> None:
        super().__init__(faults.framework_of(findings[0]), findings, references, sources)
        self.laboratory = laboratory
        self.cut = cut
        self.driver = driver
        statements = [
            it for module in cut.modules.values() for it in module.statements(Side.BEFORE)
        ]
        self.choices = Choices(roles(usages(statements)))
        self._drafts: dict[Side, Draft] = {}

    def choosing(self, choices: Choices) -> Snippet:
        other = copy(self)
        other.choices, other._drafts = choices, {}
        return other

    def draft(self, side: Side) -> Draft:
        if side not in self._drafts:
            self._drafts[side] = draft(self.cut, self.driver, self.framework, self.choices, side)
        return self._drafts[side]

    def run(self, request: Request) -> Observation:
        options, scripts = self.laboratory.options, self.draft(request.side)
        with self.laboratory.folder() as folder:
            root, empty = folder / "code", folder / "cwd"
            scripts.write(root)
            empty.mkdir()
            job = self.job(request, options.steps)
            job.update(
                root=str(root),
                script=str(root / scripts.entry),
                path=[str((root / scripts.entry).parent)],
                cwd=str(empty),
                guard=True,
                names_a_gpu=any(re.search("cuda|mps", text) for text in scripts.texts.values()),
            )
            limits = Limits(options.snippet_seconds, options.snippet_bytes)
            seen = self.laboratory.run_script(job, limits)
        # A block that is repeated wraps its functions anew each time, through no fault of its own.
        return replace(seen, retraced=()) if self.choices.repeats else seen

    def as_run(self, lines: faults.Lines) -> dict[str, list[int]]:
        return {
            name: [at for at, origin in enumerate(origins, 1) if origin in lines[path]]
            for name, (path, origins) in self.draft(Side.BEFORE).origins.items()
            if path in lines
        }

    def place(self, side: Side, name: str, line: int) -> str:
        origin = self.draft(side).origin(name, line)
        if origin is None:
            return ""
        cell, line = self.cut.modules[origin[0]].sources[side].locate(origin[1])
        return f"{origin[0].name}:{f'cell {cell}:' if cell else ''}{line}"
