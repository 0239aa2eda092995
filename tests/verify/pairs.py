"""Programs with a repair and a finding made by hand, so that the check is tested on its own."""

from __future__ import annotations

import importlib.util
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from autodiff_fix.changes import Edit, Side, Span
from autodiff_fix.findings import Finding, Fix, Reference, Safety, Verification
from autodiff_fix.rules import catalogue
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.source import Source
from autodiff_fix.verify.checks import verify_scripts, verify_snippets
from autodiff_fix.verify.faults import Repairs, framework_of
from autodiff_fix.verify.runner import Runner


@dataclass(frozen=True)
class Pair:
    """`repair` maps pieces of the text to their replacements; the first is where the fault is."""

    rule: str
    text: str
    repair: Mapping[str, str]
    reference: Reference = Reference.FORGIVING
    modules: Mapping[str, str] = field(default_factory=dict)
    noted: tuple[str, ...] = ()
    changes_results: bool = False

    def repaired_by(self, repair: Mapping[str, str]) -> Pair:
        return replace(self, repair=repair, noted=(*self.repair, *self.noted))

    def write(self, folder: Path) -> Repairs:
        texts = {"main.py": self.text, **self.modules}
        texts = {folder / name: textwrap.dedent(text).lstrip("\n") for name, text in texts.items()}
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        sources = {path: Source.from_bytes(path, text.encode()) for path, text in texts.items()}

        def span(piece: str) -> Span:
            ((path, text),) = [item for item in texts.items() if piece in item[1]]
            assert text.count(piece) == 1, f"{piece!r} is ambiguous"
            line = text[: text.index(piece)].count("\n") + 1
            return Span(path, line, 1, line, 1)

        after = dict(texts)
        for old, new in self.repair.items():
            after[span(old).path] = after[span(old).path].replace(old, new)
        pieces = (*self.repair, *self.noted)
        edits = tuple(Edit(span(piece), self.repair.get(piece, "")) for piece in pieces)
        fix = Fix("repair it", Safety.SAFE, (), self.changes_results, edits)
        rule = catalogue()[self.rule]
        finding = Finding(self.rule, edits[0].span, "", "", fix=fix, reference=self.reference)
        written_for = "tensorflow" if "tensorflow" in self.text else "torch"
        finding = replace(finding, framework=rule.framework or written_for, concern=rule.concern)
        if importlib.util.find_spec(framework_of(finding)) is None:
            pytest.skip(f"{framework_of(finding)} is not installed")
        changed = {path: Source.from_bytes(path, text.encode()) for path, text in after.items()}
        return Repairs([finding], [finding], [], sources, changed)

    def as_snippet(self, runner: Runner, folder: Path) -> Verification:
        repairs = self.write(folder)
        (verdict,) = verify_snippets(runner, repairs, lambda _: Project(folder)).values()
        return verdict

    def as_program(self, runner: Runner, folder: Path) -> Verification:
        repairs = self.write(folder / "before")
        scripts = {Side.BEFORE: repairs.sources[folder / "before/main.py"]}
        for path, source in repairs.after.items():
            moved = folder / "after" / path.relative_to(folder / "before")
            moved.parent.mkdir(parents=True, exist_ok=True)
            moved.write_bytes(source.data)
        main = folder / "after/main.py"
        scripts[Side.AFTER] = Source.from_bytes(main, main.read_bytes())
        return verify_scripts(runner, scripts, repairs.findings, repairs.sources)


@contextmanager
def options(runner: Runner, **changes: object) -> Iterator[Runner]:
    """The shared runner with other options, for a while."""
    usual = runner.options
    runner.options = replace(usual, **changes)
    try:
        yield runner
    finally:
        runner.options = usual
