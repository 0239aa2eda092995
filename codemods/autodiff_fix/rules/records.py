"""What a rule is, what it finds, and how its repair declines."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass

from autodiff_fix.changes import Span
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import HeapObject
from autodiff_fix.findings import Concern, Fix, Note, Reference

Repair = Callable[[], Fix]


@dataclass(frozen=True)
class Fault:
    """A finding before its repair is tried. `Finding` has the meaning of the fields."""

    at: Span
    message: str
    why: str
    label: str = ""
    notes: tuple[Note, ...] = ()
    advice: str = ""
    reference: Reference = Reference.FORGIVING
    formerly: tuple[str, ...] = ()
    # Filled in for a rule that spans frameworks.
    framework: str = ""
    # The first that does not decline gives the fix.
    repairs: Sequence[Repair] = ()
    # What the fault accounts for, so that a rule which yields to this one leaves it alone.
    covers: Collection[object] = ()
    # Values that the fix takes to have no use beyond those in sight. `safety` checks that.
    fully_seen: Collection[HeapObject] = ()
    is_presumed: bool = False

    @property
    def places(self) -> list[Span]:
        return [self.at, *(note.at for note in self.notes)]


# Given the facts, and the places and all that is covered by the faults of the rules it yields to.
Check = Callable[[Facts, Set[object]], Iterable[Fault]]


@dataclass(frozen=True)
class Rule:
    name: str
    # Empty if it has a part for each of several.
    framework: str
    # Markdown: a line of summary, the cause, a `diff` block and "Fix safety:".
    page: str
    check: Check
    concern: Concern = Concern.GRADIENTS
    # Parts of the framework's error messages that it explains.
    errors: tuple[str, ...] = ()
    yields_to: tuple[str, ...] = ()
    # The check of presumed runs, for the faults that would show however a model is trained.
    check_alone: Check | None = None

    @property
    def doc(self) -> str:
        return inspect.cleandoc(self.page or "")

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]


class Declined(Exception):
    """A repair gives up. Its message follows "There is no automatic fix: " in the report."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def succeeds(repair: Repair) -> bool:
    try:
        repair()
    except Declined:
        return False
    return True
