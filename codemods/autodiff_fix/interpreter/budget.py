"""How much effort a run gets, and what is left out past that. The numbers are in `limits`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from autodiff_fix.execution import limits
from autodiff_fix.execution.context import Context, Frame
from autodiff_fix.execution.values import Function
from autodiff_fix.sources.ast_queries import is_path, line_range

_DOES_MORE = re.compile(r"\b(?:return|yield|super|nn)\b")


@dataclass(slots=True)
class Budget:
    """One for each run, and the same wherever its code lies."""

    allowed: int = limits.STEPS_PER_RUN
    steps: int = 0
    # Models have an allowance of their own, which data loading and logging cannot use up.
    _steps_in_models: int = 0
    _in_model_since: int | None = None

    @contextmanager
    def in_model(self) -> Iterator[None]:
        if self._in_model_since is not None:
            yield
            return
        self._in_model_since = start = self.steps
        try:
            yield
        finally:
            self._steps_in_models += self.steps - start
            self._in_model_since = None

    @contextmanager
    def in_import(self, *, is_cold: bool) -> Iterator[None]:
        """The top level of a module that cannot lead to autodiff gets only a part of the budget."""
        withheld = max(0, self.allowed - self.steps - limits.STEPS_PER_IMPORT) if is_cold else 0
        self.allowed -= withheld
        try:
            yield
        finally:
            self.allowed += withheld

    def _steps_that_count(self) -> int:
        since = self._in_model_since
        if since is None or self.steps > limits.MODELS_FACTOR * self.allowed:
            return self.steps
        return self._steps_in_models + self.steps - since

    def allow_for(self, lines: int) -> None:
        """Longer code that can lead to autodiff gets more."""
        self.allowed += limits.STEPS_PER_LINE * lines

    @property
    def is_spent(self) -> bool:
        return self.steps > self.allowed

    @property
    def allows_unrolling(self) -> bool:
        return self.steps <= limits.NO_UNROLLING_FACTOR * self.allowed

    def allows_second_iteration(self, context: Context) -> bool:
        around = context.iterations
        is_first = not any(each.number for each in around)
        # Whatever its calls have cost, the code that the run starts on is seen to repeat.
        is_own = is_first and context.frame.depth <= 1
        # In a later iteration of an outer loop, this one has been seen to repeat before.
        allowed = self.allowed * (limits.ONE_ITERATION_FACTOR if is_first else 1)
        return len(around) <= limits.LOOPS_RUN_TWICE and (is_own or self.steps <= allowed)

    def allows_helpers(self, caller: Frame) -> bool:
        """Whether the cheap helpers of training code are followed, though the budget is spent."""
        return caller.cold_depth <= 1 and self.steps <= limits.NO_CALLS_FACTOR * self.allowed

    def reason_not_to_follow(self, function: Function, caller: Frame, *, is_cold: bool) -> str:
        """Empty if the call is to be followed. A cold function cannot lead to autodiff."""
        if caller.depth >= limits.CALL_DEPTH:
            return "the calls are nested too deeply"
        repeats = sum(e.function.node is function.node for e in caller.stack() if e.function)
        if repeats >= (1 if self.is_spent else limits.RECURSION_DEPTH):
            return "it calls itself"
        if _is_getter(function):
            return ""
        # Without its `__init__`, an object would seem to have every option that it offers.
        if is_cold and caller.cold_depth >= limits.COLD_CALL_DEPTH and function.name != "__init__":
            return "it is too far from the training code"
        if self._steps_that_count() > self.allowed * (1 if is_cold else limits.NO_CALLS_FACTOR):
            is_helper = self.allows_helpers(caller) and _only_stores(function)
            return "" if is_helper else "the effort limit was reached"
        return ""


def _only_stores(function: Function) -> bool:
    """A short method that gives nothing back, as a meter's `update` is."""
    node = function.node
    if isinstance(node, ast.Lambda) or function.owner is None:
        return False
    first, last = line_range(node)
    return last - first <= limits.LINES_OF_A_HELPER and not _DOES_MORE.search(
        function.file.lines_of(node)
    )


def _is_getter(function: Function) -> bool:
    """It costs nothing to follow, and left out it would give another object at each call."""
    node = function.node
    if isinstance(node, ast.Lambda) or len(node.body) > 1 + bool(ast.get_docstring(node, False)):
        return False
    last = node.body[-1]
    return isinstance(last, ast.Return) and last.value is not None and is_path(last.value)
