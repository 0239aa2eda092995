"""The words that a framework declares. They load without any of its handlers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

_DEFINITION = re.compile(r"\n(?=class |def )")
_NAME = re.compile(r"\w+ +(\w+)")
_METHOD = re.compile(r"def (\w+)\(")
# Blank lines, comments and docstrings, which would keep a pattern's lines apart.
_PROSE = re.compile(r'\n[ \t]*+(?:#[^\n]*|r?"""(?:[^"]++|"(?!""))*+""")?(?=\n)| #[^\n"\']*+(?=\n)')


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Trigger(NamedTuple):
    """A name without which a framework's faults cannot arise, as an attribute or an import."""

    word: str
    # It counts only in a file that has one of these texts too.
    beside: tuple[str, ...] = ()
    # As an attribute it counts only where it is called.
    is_called: bool = False
    # It wraps a function, and what it is assigned to stands for that function.
    wraps: bool = False
    # It does not count in a file that has one of these texts.
    unless: tuple[str, ...] = ()
    # It counts as the name of a method that the framework calls, and not where it is used.
    is_defined: bool = False
    # Its faults show in the file that has it, so the modules which import that one gain nothing.
    is_local: bool = False
    # A call of it is a training step, which the report counts.
    is_step: bool = False


class Suspect(NamedTuple):
    """Text in a model or a loss that is worth a presumed training step, if no real one is seen."""

    # A pattern for the name of a method that such a class has, or of such a function.
    method: str
    pattern: str


def suspects_in(code: str, suspects: tuple[Suspect, ...]) -> Iterator[str]:
    """The names of the top-level classes and functions whose text is suspect."""
    for part in _DEFINITION.split(f"\n{code}")[1:]:
        if (name := _NAME.match(part)) and _is_suspect(part, suspects):
            yield name[1]


# A file is looked at twice, and a library repeats its blocks from model to model.
@lru_cache(maxsize=512)
def _is_suspect(code: str, suspects: tuple[Suspect, ...]) -> bool:
    names = _METHOD.findall(code)[: 1 if code.startswith("def") else None]
    methods = {each.method for each in suspects}
    present = {each for each in methods if any(re.fullmatch(each, name) for name in names)}
    code = _PROSE.sub("", code) if present else ""
    return any(each.method in present and re.search(each.pattern, code) for each in suspects)


@dataclass(eq=False)
class Vocabulary:
    triggers: tuple[Trigger, ...] = ()
    # Never looked for among the project's files.
    packages: frozenset[str] = frozenset()
    # What a fragment means by the names that it does not import.
    usual_imports: dict[str, str] = field(default_factory=dict)
    # Patterns of other spellings, each with its replacement, in the order of their use.
    aliases: tuple[tuple[str, str], ...] = ()
    # What `from module import *` binds, besides the names that have a handler.
    star_exports: dict[str, frozenset[str]] = field(default_factory=dict)
    tensor_types: frozenset[str] = frozenset()
    # Besides the built-in ones, the types of which no tensor is an instance.
    host_types: frozenset[str] = frozenset()
    # What `hasattr` finds on a tensor, and on no number, list or dict.
    tensor_methods: frozenset[str] = frozenset()
    # Those of them whose result has no graph.
    cutting_methods: frozenset[str] = frozenset()
    suspects: tuple[Suspect, ...] = ()
    # A subclass with such text is worth a run of the training loop that it inherits.
    hooks: tuple[Suspect, ...] = ()
    # The text of a call that updates weights.
    updates: tuple[str, ...] = ()
    # Functions that give the same answer each time that a program asks.
    fixed_answers: frozenset[str] = frozenset()
    _canonical: dict[str, str] = field(default_factory=dict, init=False)

    def __or__(self, other: Vocabulary) -> Vocabulary:
        return Vocabulary(
            self.triggers + other.triggers,
            self.packages | other.packages,
            self.usual_imports | other.usual_imports,
            self.aliases + other.aliases,
            self.star_exports | other.star_exports,
            self.tensor_types | other.tensor_types,
            self.host_types | other.host_types,
            self.tensor_methods | other.tensor_methods,
            self.cutting_methods | other.cutting_methods,
            self.suspects + other.suspects,
            self.hooks + other.hooks,
            self.updates + other.updates,
            self.fixed_answers | other.fixed_answers,
        )

    def canonical(self, name: str) -> str:
        """The one spelling of a dotted name under which its handler is filed."""
        found = self._canonical.get(name)
        if found is None:
            found = name
            for pattern, replacement in self.aliases:
                found = re.sub(pattern, replacement, found)
            self._canonical[name] = found
        return found
