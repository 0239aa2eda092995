"""A slice, with the choices made for it, as something that can be run and judged."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.findings import Finding, Reference
from autodiff_fix.sources.source import Source
from autodiff_fix.verify import faults
from autodiff_fix.verify.observation import Observation
from autodiff_fix.verify.options import DEFAULT_STEPS
from autodiff_fix.verify.processes import Limits
from autodiff_fix.verify.runner import Runner
from autodiff_fix.verify.snippets.drivers import Driver
from autodiff_fix.verify.snippets.rendering import Choices, Draft, draft
from autodiff_fix.verify.snippets.slicing import Slice
from autodiff_fix.verify.subject import Request, Subject

# After this long, a run whose faulty lines have run ends with its next step.
_STEP_SECONDS = 1.0
# A CUDA context, with the kernels that it loads, takes up to this much of the host's memory.
_GPU_BYTES = 4 << 30
_SLOW_TO_IMPORT = re.compile(
    r"\b(?:import|from) (accelerate|lightning|pytorch_lightning|tensorflow_probability|scipy[\w.]*)"
)
_ABSOLUTE_PATH = re.compile(r"""(?<=["'])(file://)?(?:[A-Za-z]:[\\/]+|~/|/)(?=([\w.-]+)[\\/])""")


class Snippet(Subject):
    mode = "snippet"

    def __init__(
        self,
        runner: Runner,
        sliced: Slice,
        driver: Driver | None,
        findings: Sequence[Finding],
        references: Sequence[Reference],
        sources: Mapping[Path, Source],
        choices: Choices,
    ) -> None:
        framework = faults.framework_of(findings[0])
        super().__init__(runner, framework, findings, references, sources)
        self.slice = sliced
        self.driver = driver
        self.choices = choices
        self.seconds = runner.options.snippet_seconds
        self.most_steps = runner.options.steps or DEFAULT_STEPS
        self.step_limit = 0
        self._drafts: dict[Side, Draft] = {}

    @property
    def unprotected(self) -> str:
        return self.runner.protection().gap(self.mode)

    @property
    def is_trained_alone(self) -> bool:
        return self.driver is not None and self.driver.trains

    def choosing(self, choices: Choices) -> Snippet:
        other = copy(self)
        other.choices, other._drafts = choices, {}
        return other

    def settled(self, seen: Observation) -> Snippet:
        """For the runs that are compared: each has all the time, and takes the same steps."""
        other = copy(self)
        other.seconds, other.step_limit = self.runner.options.snippet_seconds, seen.step_limit
        return other

    def draft(self, side: Side) -> Draft:
        if side not in self._drafts:
            self._drafts[side] = draft(self.slice, self.driver, self.framework, self.choices, side)
        return self._drafts[side]

    def _run(self, request: Request) -> Observation:
        runner, scripts = self.runner, self.draft(request.side)
        options, protection = runner.options, runner.protection()
        with runner.folder() as folder:
            # Deep, so that a path such as `../../runs` stays in the folder.
            root, empty = folder / "code", folder / "up/up/up/cwd"
            if self.unprotected:
                texts = {name: _relocated(text, folder) for name, text in scripts.texts.items()}
                scripts = replace(scripts, texts=texts)
            scripts.write(root)
            empty.mkdir(parents=True)
            text = "\n".join(scripts.texts.values())
            job = self.job(request, self.most_steps)
            job.update(
                root=str(root),
                folder=str(folder),
                script=str(root / scripts.entry),
                path=[str((root / scripts.entry).parent)],
                cwd=str(empty),
                guard=True,
                confinement=protection.for_snippet([runner.scratch], self.slice.base),
                names_a_gpu=bool(re.search("cuda|mps|device|gpu", text)),
                preload=sorted(set(_SLOW_TO_IMPORT.findall(text))),
                step_limit=self.step_limit,
                step_seconds=0 if options.steps or self.step_limit else _STEP_SECONDS,
                faulty_lines=self._faulty_lines(),
            )
            memory = options.snippet_bytes + _GPU_BYTES * runner.has_gpu
            seen = runner.run_script(job, Limits(self.seconds, memory))
        # A block that is repeated wraps its functions anew each time, through no fault of its own.
        return replace(seen, retraced=()) if self.choices.repeats else seen

    def _faulty_lines(self) -> list[tuple[str, list[int]]]:
        lines = (faults.statement_lines([each.at], self.sources) for each in self.findings)
        return [item for each in lines for item in self.as_run(each).items() if item[1]]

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
        cell, line = self.slice.modules[origin[0]].sources[side].locate(origin[1])
        return f"{origin[0].name}:{f'cell {cell}:' if cell else ''}{line}"

    def text_at(self, side: Side, name: str, line: int) -> tuple[Path, str] | None:
        origin = self.draft(side).origin(name, line)
        if origin is None:
            return None
        text = self.slice.modules[origin[0]].sources[side].lines[origin[1] - 1]
        return origin[0], text.partition("; stand_in.")[0]


def _relocated(text: str, folder: Path) -> str:
    """Where nothing refuses a write, the absolute paths in the text lead into the run's folder."""

    def moved(found: re.Match[str]) -> str:
        is_path = not found[0].endswith("/") or len(found[0]) > 1 or os.path.isdir("/" + found[2])
        return f"{found[1] or ''}{folder.as_posix()}/" if is_path else found[0]

    return _ABSOLUTE_PATH.sub(moved, text)
