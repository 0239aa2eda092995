"""The work on one task: reuse, or filter and analyse. Whatever goes wrong costs only that task."""

from __future__ import annotations

import gc
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from autodiff_fix.frameworks import known_vocabulary
from autodiff_fix.index.callers import names_leading_to
from autodiff_fix.index.outlines import has_trigger
from autodiff_fix.index.project_index import ProjectIndex, Question
from autodiff_fix.pipeline.records import paths_named
from autodiff_fix.pipeline.targets import Scope
from autodiff_fix.pipeline.tasks import Outcome, Task
from autodiff_fix.sources import parsing
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.project import Observations, Project
from autodiff_fix.sources.recursion import with_room_if_needed
from autodiff_fix.sources.source import Source, is_notebook, may_be_embedded
from autodiff_fix.sources.suppressions import may_have_directives

# An analysis leaves its objects in cycles. Where the program has told the collector to wait, they
# are collected before the next task: few are in use then, and the rest are in the CPU's cache.
_OBJECTS_WORTH_COLLECTING = 8_000
# What outlives one such collection, such as a file that was in use, is freed only by a full one.
_COLLECTIONS_BEFORE_A_FULL_ONE = 200


class Done(NamedTuple):
    """The outcomes of a batch by the tasks' indices, and what was read for it in each project."""

    outcomes: dict[int, Outcome]
    observations: Sequence[tuple[Path, Observations]] = ()


class _InterruptibleIndex(ProjectIndex):
    """An analysis asks its index all the time, so this is where it can be stopped."""

    def __init__(self, project: Project, checkpoint: Callable[[], None]) -> None:
        super().__init__(project, known_vocabulary())
        self._checkpoint = checkpoint

    def ask(self, question: Question) -> object:
        self._checkpoint()
        return super().ask(question)


class Examiner:
    """Examines tasks by index. It keeps one project open, which bounds its memory."""

    def __init__(
        self,
        overlay: Mapping[Path, Source],
        filter_bytes: bool,
        checkpoint: Callable[[], None] | None,
    ) -> None:
        # Each with the outcome that it had before the project last changed.
        self.tasks: Sequence[tuple[Task, Outcome | None]] = ()
        self._overlay = overlay
        self._filter_bytes = filter_bytes
        self._checkpoint = checkpoint
        self._open: tuple[Scope, Project, ProjectIndex] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_open": None, "_checkpoint": None}

    def examine(self, batch: range) -> Done:
        outcomes, observations = {}, []
        for number in batch:
            objects, collections, older = gc.get_count()
            # Before the first task they are all modules and their contents.
            is_worth = objects + collections * gc.get_threshold()[0] > _OBJECTS_WORTH_COLLECTING
            if is_worth and self._open:
                gc.collect(1 if older < _COLLECTIONS_BEFORE_A_FULL_ONE else 2)
            task, earlier = self.tasks[number]
            if self._open is None or self._open[0] is not task.scope:
                project = task.scope.open(self._overlay)
                self._open = task.scope, project, self._index_of(project)
            _, project, index = self._open
            try:
                outcomes[number] = self._examine(task, earlier, project, index)
            except Exception as error:
                self._open = None  # The index may be half built.
                failure = blame(Path(task.paths[0]), error)
                outcomes[number] = Outcome(errors=(failure,), is_lasting=False)
            observations.append((project.root, project.observations))
            project.observations = {}
        return Done(outcomes, observations)

    def callers_of(self, path: Path, scope: Scope) -> list[Path] | None:
        """The files that use a module and lead to autodiff. None if it does not parse."""
        index = self._index_of(scope.open(self._overlay))
        if (file := index.parse(path)) is None:
            return None
        names = names_leading_to(file, range(1, len(file.source.lines) + 1))
        callers = index.callers(path, names) if names and not file.source.is_notebook else ()
        return list(filter(index.passes_filter, map(Path, callers)))

    def _index_of(self, project: Project) -> ProjectIndex:
        if self._checkpoint:
            return _InterruptibleIndex(project, self._checkpoint)
        return ProjectIndex(project, known_vocabulary())

    def _examine(
        self, task: Task, earlier: Outcome | None, project: Project, index: ProjectIndex
    ) -> Outcome:
        if earlier and earlier.questions:
            questions = map(tuple, json.loads(zlib.decompress(earlier.questions)))
            if index.digest_of_answers(questions) == earlier.answers:
                return earlier
        index.asked.clear()
        try:
            is_wanted, warnings = self._look_at(task, project, index)
            if not is_wanted:
                return Outcome(sources=_with_directives(task, project), warnings=warnings)
            outcome = self._analyse(task, project, index)
        except SourceError as error:
            return Outcome(errors=(error,))
        asked = sorted(index.asked)
        return outcome._replace(
            sources=tuple(sorted({*outcome.sources, *_with_directives(task, project)})),
            warnings=warnings,
            questions=zlib.compress(json.dumps(asked).encode(), 1),
            answers=index.digest_of_answers(asked),
        )

    def _look_at(
        self, task: Task, project: Project, index: ProjectIndex
    ) -> tuple[bool, tuple[SourceError, ...]]:
        """Whether the task is to be analysed, and the cells of its notebook that are skipped."""
        if len(task.paths) > 1:
            return True, ()
        path = Path(task.paths[0])
        project.read(path)
        is_wanted = not self._filter_bytes or index.passes_filter(path)
        if not (is_wanted or task.is_named):
            return False, _skipped_training(path, project, index)
        source = index.load(path)
        if source.embedding and source.embedding.is_pasted and not task.is_named:
            parsing.parse(source.embedding.written, path)  # In a project, it is a broken script.
        source.parse()
        return is_wanted, tuple(each.error for each in source.skipped)

    def _analyse(self, task: Task, project: Project, index: ProjectIndex) -> Outcome:
        from autodiff_fix.pipeline.analysing import analyse

        findings, spots, steps, wider = with_room_if_needed(
            lambda: analyse(task, index, is_filtered=self._filter_bytes)
        )
        bugs: list[SourceError] = []
        if any(each.fix for each in findings):
            from autodiff_fix.pipeline.rendering import rendered

            findings = rendered(findings, project, lambda *bug: bugs.append(blame(*bug)))
        needed = {path for finding in findings for path in paths_named(finding)}
        needed.update(each.at.path for each in spots if index.load(each.at.path).is_mapped)
        needed.update(each.at.path for each in steps if each.reason)
        sources = tuple((path, index.load(path).digest) for path in sorted(needed))
        return Outcome(
            tuple(findings),
            tuple(spots),
            tuple(steps),
            sources,
            tuple(bugs),
            wider=wider,
            is_lasting=not bugs,
        )


def _skipped_training(path: Path, project: Project, index: ProjectIndex) -> tuple[SourceError, ...]:
    """The byte filter sees only the cells that parse, and another may be the one that trains."""
    data = project.read(path)
    source = project.source(path) if is_notebook(path) or may_be_embedded(data) else None
    if source is None or not source.skipped:
        return ()
    code = "\n".join([source.text, *(each.code for each in source.skipped)])
    if any(has_trigger(code.encode(errors="replace"), e) for e in index.vocabulary.triggers):
        return tuple(each.error for each in source.skipped)
    return ()


def _with_directives(task: Task, project: Project) -> tuple[tuple[Path, str], ...]:
    """The report looks over a file's ignore comments, whether or not it has a finding."""
    path = Path(task.paths[0])
    source = project.source(path) if may_have_directives(project.data(path) or b"") else None
    return ((path, source.digest),) if source else ()


def blame(path: Path, error: Exception) -> SourceError:
    """Tell a file that is too much from a bug of this tool."""
    if isinstance(error, SourceError):
        return error
    if isinstance(error, RecursionError):
        return SourceError(path, "is nested too deeply to analyse; split or exclude it")
    if isinstance(error, MemoryError):
        return SourceError(path, "needs more memory than there is; split or exclude it")
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    detail = f"{type(error).__name__}: {error} at {where}"
    return SourceError(path, f"hit a bug in autodiff-fix ({detail}); please report it")
