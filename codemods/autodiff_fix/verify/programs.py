"""Program mode: the user's real program, run on scratch copies for its first steps."""

from __future__ import annotations

import os
import re
import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from autodiff_fix.changes import Side
from autodiff_fix.findings import Finding, Reference, Verdict, Verification
from autodiff_fix.sources.source import Source
from autodiff_fix.verify import faults
from autodiff_fix.verify.errors import VerifyError
from autodiff_fix.verify.judging import Request, Subject, Trial
from autodiff_fix.verify.laboratory import Laboratory
from autodiff_fix.verify.observation import Json, Observation
from autodiff_fix.verify.processes import Limits
from autodiff_fix.verify.scratch_copy import MOST_FILES, Tree

_SHARE_OF_MEMORY = 0.8


class Program(Subject):
    mode = "program"
    trees: Mapping[Side, Tree]
    laboratory: Laboratory

    @abstractmethod
    def _run_in(self, copy: Path, side: Side, job: Json, limits: Limits) -> Observation: ...

    def run(self, request: Request) -> Observation:
        options, tree = self.laboratory.options, self.trees[request.side]
        memory = int(psutil.virtual_memory().total * _SHARE_OF_MEMORY)
        with self.laboratory.folder() as folder:
            copy = folder / (tree.root.name or "project")
            tree.copy_to(copy)
            job = self.job(request, options.steps)
            job.update(root=str(copy), guard=False, names_a_gpu=True)
            return self._run_in(copy, request.side, job, Limits(options.program_seconds, memory))

    def as_run(self, lines: faults.Lines) -> dict[str, list[int]]:
        root = self.trees[Side.BEFORE].root
        return {
            path.relative_to(root).as_posix(): sorted(numbers)
            for path, numbers in lines.items()
            if path.is_relative_to(root)
        }

    def place(self, side: Side, name: str, line: int) -> str:
        return f"{name}:{line}"

    def judge(self) -> tuple[Trial, Verification]:
        trial = Trial(self)
        result = trial.verdict()
        if trial.reference.failure and not self.trees[Side.BEFORE].is_whole:
            advice = (
                f"its folder has more than {MOST_FILES:,} files, so only code was copied; "
                "name the data by an absolute path"
            )
            result = replace(result, advice=advice)
        return trial, result


class Scripts(Program):
    """Two scripts, each in its own project, which may be the same one."""

    def __init__(
        self,
        laboratory: Laboratory,
        framework: str,
        scripts: Mapping[Side, Source],
        roots: Mapping[Side, Path],
        findings: Sequence[Finding],
        references: Sequence[Reference],
        sources: Mapping[Path, Source],
    ) -> None:
        super().__init__(framework, findings, references, sources)
        self.laboratory = laboratory
        self._scripts = scripts
        self.trees = {side: Tree.of(root, laboratory.scratch) for side, root in roots.items()}

    def _run_in(self, copy: Path, side: Side, job: Json, limits: Limits) -> Observation:
        source, root = self._scripts[side], self.trees[side].root
        script = copy / source.path.relative_to(root)
        script.parent.mkdir(parents=True, exist_ok=True)
        script.unlink(missing_ok=True)
        script.write_bytes(source.text.encode() if source.is_notebook else source.data)
        here = Path.cwd().resolve()
        cwd = copy / here.relative_to(root) if here.is_relative_to(root) else script.parent
        cwd.mkdir(parents=True, exist_ok=True)
        job.update(
            script=str(script), cwd=str(cwd), path=[str(script.parent), *_import_roots(copy)]
        )
        return self.laboratory.run_script(job, limits)

    def verdict(self) -> Verification:
        trial, result = self.judge()
        reached = [self.was_run(finding, trial.reference) for finding in self.findings]
        if (
            result.verdict is Verdict.MATCH
            and trial.reference.stopped
            and reached
            and not any(reached)
        ):
            return not_reached(trial)
        should_show = any(each.fix and each.fix.changes_results for each in self.findings)
        if result.verdict is Verdict.MATCH and trial.reference.stopped and should_show:
            return result if result.fault_shown else faults.not_yet_shown(result)
        return result


class Command(Program):
    """A command, in a project whose files are given the repairs for the last run."""

    def __init__(
        self,
        laboratory: Laboratory,
        command: str,
        root: Path,
        findings: Sequence[Finding],
        repairs: faults.Repairs,
    ) -> None:
        framework = faults.framework_of(findings[0])
        fixed = [each for each in repairs.fixed if faults.framework_of(each) == framework]
        references = faults.references_of([*findings, *fixed])
        super().__init__(framework, findings, references, repairs.sources)
        self.laboratory = laboratory
        self._words = split_command(command)
        self._versions = {
            Side.BEFORE: repairs.sources,
            Side.AFTER: {**repairs.sources, **repairs.after},
        }
        self.trees = dict.fromkeys(Side, Tree.of(root, laboratory.scratch))

    def _run_in(self, copy: Path, side: Side, job: Json, limits: Limits) -> Observation:
        root = self.trees[side].root
        for path, source in self._versions[side].items():
            if path.is_relative_to(root):
                target = copy / path.relative_to(root)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                target.write_bytes(source.data)
        here = Path.cwd().resolve()
        cwd = copy / here.relative_to(root) if here.is_relative_to(root) else copy
        cwd.mkdir(parents=True, exist_ok=True)
        words = [_in_copy(word, root, copy) for word in self._words]
        if re.fullmatch(r"python[\d.]*(\.exe)?", words[0]) and self.laboratory.options.names_python:
            words[0] = self.laboratory.options.python
        job.update(cwd=str(cwd), path=_import_roots(copy))
        return self.laboratory.run_command(words, job, limits)

    def verdicts(self, unfixed: Sequence[Finding]) -> dict[Finding, Verification]:
        trial, result = self.judge()
        seen = trial.reference
        left = [each for each in unfixed if self.was_run(each, seen)]
        if result.verdict is Verdict.MISMATCH and left:
            result = faults.blamed_on(left[0], result)
        verdicts = {}
        for finding in self.findings:
            should_show = seen.stopped and finding.fix and finding.fix.changes_results
            if result.verdict is not Verdict.INCONCLUSIVE and not self.was_run(finding, seen):
                verdicts[finding] = not_reached(trial)
            elif result.verdict is Verdict.MATCH and should_show and not result.fault_shown:
                verdicts[finding] = faults.not_yet_shown(result)
            else:
                verdicts[finding] = result
        return verdicts


def not_reached(trial: Trial) -> Verification:
    if trial.reference.stopped:
        reason = f"the faulty line did not run in the first {trial.reference.steps} steps"
        return trial.inconclusive(reason, "raise --verify-steps, or shorten the epochs")
    return trial.inconclusive(
        "the faulty line never ran", "give a --verify-command that reaches it"
    )


def split_command(command: str) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise VerifyError(f"--verify-command: {str(error).lower()}") from None
    if not words:
        raise VerifyError("--verify-command is empty")
    return [word.strip('"') for word in words] if os.name == "nt" else words


def _import_roots(copy: Path) -> list[str]:
    """First on the path, since an editable install would lead to the files without the repairs."""
    return [str(folder) for folder in (copy, copy / "src") if folder.is_dir()]


def _in_copy(word: str, root: Path, copy: Path) -> str:
    """A word of the command, with a path into the project leading into the copy instead."""
    option, equals, value = word.rpartition("=")
    if not value or not (os.path.isabs(value) or os.sep in value):
        return word
    path = Path(os.path.abspath(value))
    if not path.is_relative_to(root):
        return option + equals + str(path) if path.exists() else word
    moved = copy / path.relative_to(root)
    is_left_behind = path.exists() and not moved.exists()  # Such as a virtual environment.
    if os.path.isabs(value) or is_left_behind:
        return option + equals + str(path if is_left_behind else moved)
    return word
