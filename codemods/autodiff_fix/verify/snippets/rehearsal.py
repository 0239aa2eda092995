"""Runs the original snippet under its reference, and mends the snippet until it runs.

Only the original is rehearsed. The repaired code gets the same choices and no second try.
"""

from __future__ import annotations

import ast
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.verify.comparison import has_evidence
from autodiff_fix.verify.faults import statement_at
from autodiff_fix.verify.observation import Failure, Observation
from autodiff_fix.verify.snippets import syntax
from autodiff_fix.verify.snippets.drafting import Choices, statement_key
from autodiff_fix.verify.snippets.drivers import ROUNDS
from autodiff_fix.verify.snippets.essentials import Essentials
from autodiff_fix.verify.snippets.roles import alternatives
from autodiff_fix.verify.snippets.subject import Snippet

_MOST_RUNS = 120
_MOST_GUESSES_IN_A_ROW = 40

Located = tuple[Path, ast.stmt]


class Rehearsal:
    """Afterwards `snippet` is the best that was found, and `seen` its run."""

    def __init__(self, snippet: Snippet) -> None:
        self._essentials = Essentials(snippet.cut)
        self._deadline = time.monotonic() + 2 * snippet.laboratory.options.snippet_seconds
        self._runs = 0
        self.snippet = snippet
        self.seen = self._run(snippet)
        while not self._is_good(self.snippet, self.seen) and self._may_go_on() and self._improve():
            pass
        self.unshortened: tuple[Snippet, Observation] | None = None
        if self.seen.stopped:
            self._shorten()
        elif self.seen.stand_ins and 0 < self.seen.steps < ROUNDS and not snippet.driver:
            self._take_if_good(replace(self.snippet.choices, repeats=True))

    def _run(self, snippet: Snippet) -> Observation:
        self._runs += 1
        return snippet.run(snippet.reference_request)

    def _may_go_on(self) -> bool:
        is_halted = self.seen.failure is not None and self.seen.failure.halted
        return not is_halted and self._runs < _MOST_RUNS and time.monotonic() < self._deadline

    def _is_good(self, snippet: Snippet, seen: Observation) -> bool:
        reached = seen.stopped or any(snippet.was_run(each, seen) for each in snippet.findings)
        return bool(not seen.failure and reached and has_evidence(seen))

    def _take_if_good(self, choices: Choices) -> bool:
        snippet = self.snippet.choosing(choices)
        seen = self._run(snippet)
        if self._is_good(snippet, seen):
            self.snippet, self.seen = snippet, seen
        return self.snippet is snippet

    def _shorten(self) -> None:
        """What comes after the first long loop, such as a second model, must run too."""
        whole = self.snippet, self.seen
        self.snippet = self.snippet.choosing(replace(self.snippet.choices, shortens_loops=True))
        self.seen = self._run(self.snippet)
        while self.seen.failure and self._may_go_on() and self._improve():
            pass
        if self._is_good(self.snippet, self.seen):
            self.unshortened = whole
        else:
            self.snippet, self.seen = whole

    def _improve(self) -> bool:
        failure = self.seen.failure
        if failure and (choices := self._certain_remedy(failure)):
            self.snippet = self.snippet.choosing(choices)
            self.seen = self._run(self.snippet)
            return True
        for _, choices in zip(range(_MOST_GUESSES_IN_A_ROW), self._guesses(), strict=False):
            if not self._may_go_on():
                break
            snippet = self.snippet.choosing(choices)
            seen = self._run(snippet)
            if self._progress(snippet, seen) > self._progress(self.snippet, self.seen):
                self.snippet, self.seen = snippet, seen
                return True
        return False

    def _progress(self, snippet: Snippet, seen: Observation) -> tuple[bool, int, int]:
        scripts = snippet.draft(Side.BEFORE)
        lines = {scripts.origin(name, at) for name, run in seen.lines_run.items() for at in run}
        return self._is_good(snippet, seen), min(seen.gradients_taken, 4), len(lines - {None})

    def _stack(self, failure: Failure) -> list[Located]:
        scripts, modules = self.snippet.draft(Side.BEFORE), self.snippet.cut.modules
        origins = [origin for at in failure.stack if (origin := scripts.origin(*at))]
        return [
            (path, statement)
            for path, line in origins
            if (statement := statement_at(modules[path].sources[Side.BEFORE].parse(), line))
        ]

    def _certain_remedy(self, failure: Failure) -> Choices | None:
        choices, stack = self.snippet.choices, self._stack(failure)
        name = re.match(r"NameError: name '(\w+)'", failure.message)
        if name and stack and (stack[-1][0], name[1]) not in choices.undefined:
            return replace(choices, undefined=choices.undefined | {(stack[-1][0], name[1])})
        # A call that is made for its effect is left out where it is. A value is replaced as far
        # out as may be, where its name says most about it.
        effects = [
            it for it in stack[-1:] if not isinstance(it[1], ast.Assign | ast.For | ast.With)
        ]
        outward = []
        for located in stack:
            outward.append(located)
            if self._essentials.carries_gradients(located[1]) and not failure.outside:
                effects = [it for it in effects if isinstance(it[1], ast.Expr | ast.Assert)]
                break
        for path, statement in effects + outward:
            key = statement_key(path, statement)
            if key not in choices.replaced and self._essentials.may_replace(
                path, statement, failure.outside
            ):
                return replace(choices, replaced=choices.replaced | {key})
        return None

    def _guesses(self) -> Iterator[Choices]:
        """Changes of one thing each, to what the failing line depends on, nearest first."""
        choices, failure, used = self.snippet.choices, self.seen.failure, self.seen.stand_ins
        if failure is None:
            trained = ("model", "variable", "variables")
            ambient = {
                name: {**role, "unmentioned": True} if role["kind"] in trained else role
                for name, role in choices.roles.items()
            }
            if used and ambient != choices.roles:
                yield replace(choices, roles=ambient)
            suspects = [it for it in used if choices.roles.get(it, {}).get("kind") == "value"]
            definitions: list[Located] = []
        else:
            suspects, definitions = self._suspects(failure)
        default = {"kind": "tensor"}
        options = [
            [
                replace(choices, roles={**choices.roles, name: role})
                for role in alternatives(choices.roles.get(name, default))
            ]
            for name in suspects
            if name in used
        ]
        # The user's own model may be the obstacle, but only if it was fed stand-ins.
        keys = [statement_key(*each) for each in definitions if used]
        options += [
            [replace(choices, replaced=choices.replaced | {it})]
            for it in keys
            if it not in choices.replaced
        ]
        for rank in range(0, max(map(len, options), default=0), 3):
            for each in options:
                yield from each[rank : rank + 3]

    def _suspects(self, failure: Failure) -> tuple[list[str], list[Located]]:
        names = [
            name
            for _, statement in reversed(self._stack(failure))
            for part in syntax.head(statement)
            for name in syntax.mentions(part)
        ]
        assignments = [
            (path, statement)
            for path, module in self.snippet.cut.modules.items()
            for top in module.statements(Side.BEFORE)
            for statement in syntax.statements_in(top)
            if syntax.targets(statement)
        ]
        names, definitions = list(dict.fromkeys(names)), []
        for name in names:
            for path, statement in assignments:
                if any(name in _flat(syntax.pattern(it)) for it in syntax.targets(statement)):
                    more = [it for part in syntax.head(statement) for it in syntax.mentions(part)]
                    names += [it for it in dict.fromkeys(more) if it not in names]
                    is_made = isinstance(getattr(statement, "value", None), ast.Call)
                    if is_made and self._essentials.may_replace(path, statement, False):
                        definitions.append((path, statement))
        return names + [it for it in self.seen.stand_ins if it not in names], definitions


def _flat(pattern: syntax.Pattern) -> list[str]:
    return [pattern] if isinstance(pattern, str) else [it for part in pattern for it in _flat(part)]
