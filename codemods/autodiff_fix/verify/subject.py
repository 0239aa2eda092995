"""Two versions of some code that can be run, and the faults of the first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.findings import Finding, Reference
from autodiff_fix.sources.source import Source
from autodiff_fix.verify import faults
from autodiff_fix.verify.observation import Failure, Json, Observation
from autodiff_fix.verify.runner import Runner


@dataclass(frozen=True)
class Request:
    """How to run one side. `perturb` numbers gradient calls whose results are to be falsified."""

    side: Side
    references: tuple[Reference, ...] = ()
    eager: bool = False
    blocks: list[list[int]] | None = None
    names: bool = False
    perturb: tuple[int, ...] = ()


class Subject(ABC):
    mode: str

    def __init__(
        self,
        runner: Runner,
        framework: str,
        findings: Sequence[Finding],
        references: Sequence[Reference],
        sources: Mapping[Path, Source],
    ) -> None:
        self.runner = runner
        self.framework = framework
        self.findings = findings
        self.references = tuple(references)
        self.sources = sources
        self.device = runner.options.device
        self.deterministic = True

    @abstractmethod
    def _run(self, request: Request) -> Observation: ...

    @abstractmethod
    def as_run(self, lines: faults.Lines) -> dict[str, list[int]]:
        """Lines of the original files, by the names and numbers that they have in a run."""

    @abstractmethod
    def place(self, side: Side, name: str, line: int) -> str:
        """A line of a run, as the user knows it; "" for one that the user did not write."""

    @abstractmethod
    def text_at(self, side: Side, name: str, line: int) -> tuple[Path, str] | None:
        """The user's file and text of a line of a run."""

    @property
    @abstractmethod
    def unprotected(self) -> str: ...

    def run(self, request: Request) -> Observation:
        seen = self._run(request)
        if self.deterministic and seen.failure and "determinis" in seen.failure.message.lower():
            self.deterministic = False  # TensorFlow raises where it has no deterministic kernel.
            return self._run(request)
        return seen

    @property
    def reference_request(self) -> Request:
        return Request(Side.BEFORE, self.references, eager=bool(self.references))

    def job(self, request: Request, steps: int) -> Json:
        is_reference = request.side is Side.BEFORE and request.references == self.references
        by_place = (Reference.CONNECTED, Reference.LEAF, Reference.TRACKED)
        cut = [each for each in self.findings if each.reference in by_place]
        marked = (span for each in cut for span in each.places)
        return {
            "framework": self.framework,
            "device": self.device,
            "deterministic": self.deterministic,
            "references": list(request.references),
            "eager": request.eager,
            "may_recompute": Reference.RECOMPUTED in self.references,
            "blocks": request.blocks,
            "names": request.names,
            "perturb": request.perturb,
            "steps": steps,
            "cover": is_reference,
            "memory": faults.is_about_memory(self.findings),
            "places": self.as_run(faults.statement_lines((each.at for each in cut), self.sources)),
            "related_places": self.as_run(faults.statement_lines(marked, self.sources)),
            "reported": {each.value: self._marked_for(each) for each in request.references},
        }

    def _marked_for(self, reference: Reference) -> dict[str, list[int]]:
        own = (each for each in self.findings if each.reference is reference)
        places = (span for each in own for span in each.places)
        return self.as_run(faults.statement_lines(places, self.sources))

    def was_run(self, finding: Finding, seen: Observation) -> bool:
        return self.ran(faults.statement_lines([finding.at], self.sources), seen)

    def ran(self, lines: faults.Lines, seen: Observation) -> bool:
        wanted = self.as_run(lines)
        return any(seen.lines_run.get(name, frozenset()) & set(at) for name, at in wanted.items())

    def explain(self, side: Side, failure: Failure) -> str:
        places = [self.place(side, name, line) for name, line in failure.stack]
        return ": ".join([*[place for place in places if place][-1:], failure.message])
