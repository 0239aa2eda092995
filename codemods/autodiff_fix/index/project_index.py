"""The one way in which an analysis learns anything about its project.

Each question is recorded. An earlier result still holds if its questions get the same answers.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar, cast

from autodiff_fix.index.byte_filter import ByteFilter
from autodiff_fix.index.callers import Callers
from autodiff_fix.index.imports import Imports
from autodiff_fix.index.vocabulary import Vocabulary, suspects_in
from autodiff_fix.sources.ast_queries import line_range
from autodiff_fix.sources.errors import SourceError
from autodiff_fix.sources.project import Project
from autodiff_fix.sources.sites import File, Site
from autodiff_fix.sources.source import Source, digest

# The name of a method below, and its arguments as text.
Question = tuple[str, ...]
A = TypeVar("A")
_ANSWERS: dict[str, Callable[..., object]] = {}


def _question(answer: Callable[..., A]) -> Callable[..., A]:
    """Registers a function of the index and of strings, whose answer has a stable `repr`."""
    name = answer.__name__
    _ANSWERS[name] = answer
    return lambda index, *arguments: cast(A, index.ask((name, *arguments)))


class ProjectIndex:
    def __init__(self, project: Project, vocabulary: Vocabulary) -> None:
        self.root = project.root
        self.vocabulary = vocabulary
        self.asked: set[Question] = set()
        self._project = project
        self._imports = Imports(project, vocabulary.packages)
        self._filter = ByteFilter(self._imports, vocabulary.triggers)
        self._callers = Callers(project, self._imports)
        self._answers: dict[Question, object] = {}

    def ask(self, question: Question) -> object:
        self.asked.add(question)
        if question not in self._answers:
            self._answers[question] = _ANSWERS[question[0]](self, *question[1:])
        return self._answers[question]

    def digest_of_answers(self, questions: Iterable[Question]) -> str:
        return digest(ascii([self.ask(each) for each in questions]).encode())

    def load(self, path: Path) -> Source:
        """Raises `SourceError`."""
        source = self._project.load(path)
        question = ("_content", str(path))
        self._answers[question] = source.digest  # Of the very bytes that are analysed.
        self.asked.add(question)
        return source

    def parse(self, path: Path) -> File | None:
        try:
            return File(self.load(path))
        except SourceError:
            self._content(str(path))
            return None

    def data(self, path: Path) -> bytes | None:
        self._content(str(path))
        return self._project.data(path)

    def resolve(self, dotted: str, level: int, importer: Path, script: Path) -> Path | None:
        """`script` is the program that is being run; its directory is searched too."""
        return self._resolve("." * level + dotted, str(importer), str(script))

    def child(self, package: Path, name: str) -> Path | None:
        return self._child(str(package), name)

    def file_of(self, module: Path) -> Path | None:
        return self._file_of(str(module))

    def passes_filter(self, path: Path) -> bool:
        """Whether the file uses autodiff, or names a function of the project that does."""
        return bool(self._lines(str(path))) or self._has_suspect(str(path))

    def is_relevant(self, site: Site) -> bool:
        """Whether the code there may lead to autodiff."""
        lines, (first, last) = self._lines(str(site.file.path)), line_range(site.node)
        return bisect_left(lines, first) < bisect_right(lines, last)

    def exports_autodiff(self, file: Path, name: str) -> bool:
        return self._exports(str(file), name)

    def callers(self, module: Path, names: Sequence[str]) -> list[str]:
        return self._callers_of(str(module), *names)

    def possible_callers(self, module: Path, names: Sequence[str]) -> list[str]:
        return self._possible_callers_of(str(module), *names)

    def files_with(self, module: Path, *words: str) -> list[str]:
        return self._files_with(str(module), *words)

    def importers_first(self, paths: Sequence[str]) -> list[str]:
        return self._importers_first(*paths)

    @_question
    def _content(self, path: str) -> str | None:
        data = self._project.data(Path(path))
        return None if data is None else digest(data)

    @_question
    def _resolve(self, name: str, importer: str, script: str) -> Path | None:
        dotted = name.lstrip(".")
        return self._imports.resolve(dotted, len(name) - len(dotted), Path(importer), Path(script))

    @_question
    def _child(self, package: str, name: str) -> Path | None:
        return self._imports.child(Path(package), name)

    @_question
    def _file_of(self, module: str) -> Path | None:
        return self._imports.file_of(Path(module))

    @_question
    def _lines(self, path: str) -> tuple[int, ...]:
        return self._filter.outline(Path(path)).lines

    @_question
    def _has_suspect(self, path: str) -> bool:
        code = self._imports.code(Path(path))
        is_of_framework = any(each.encode() in code for each in self.vocabulary.packages)
        text = code.decode(errors="replace") if is_of_framework else ""
        return any(suspects_in(text, self.vocabulary.suspects + self.vocabulary.hooks))

    @_question
    def _exports(self, path: str, name: str) -> bool:
        return name in self._filter.outline(Path(path)).exports

    @_question
    def _callers_of(self, module: str, *names: str) -> list[str]:
        return list(map(str, self._callers.of(Path(module), names)))

    @_question
    def _possible_callers_of(self, module: str, *names: str) -> list[str]:
        return list(map(str, self._callers.possibly_of(Path(module), names)))

    @_question
    def _files_with(self, module: str, *words: str) -> list[str]:
        return list(map(str, self._callers.files_with(Path(module), words)))

    @_question
    def _importers_first(self, *paths: str) -> list[str]:
        order = self._imports.imported_first([Path(e) for e in reversed(paths)], lambda path: True)
        wanted = set(paths)
        return [each for each in map(str, reversed(order)) if each in wanted]
