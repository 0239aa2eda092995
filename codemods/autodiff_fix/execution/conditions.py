"""Path conditions, as binary decision diagrams.

Both arms of a branch are run one after the other, and all that happens in them carries a guard:
the condition under which it happens. Equal conditions are equal integers.
"""

from __future__ import annotations

from collections.abc import Callable

from autodiff_fix.execution import limits

Guard = int
# Two guards as one number. As a key it is quicker than a tuple, and the collector ignores it.
Pair = int
_HALF = 32
NEVER: Guard = 0
ALWAYS: Guard = 1


class _TooLarge(Exception):
    pass


class Conditions:
    def __init__(self, on_merge: Callable[[], None] = lambda: None) -> None:
        """`on_merge` is called when an unknown condition takes the place of a combination."""
        self._on_merge = on_merge
        self._work_left: int | None = None
        # The newest variable is tested first, which makes entering a branch take one step.
        self._tests: list[tuple[int, Guard, Guard]] = [(0, NEVER, NEVER), (0, ALWAYS, ALWAYS)]
        self._known: dict[tuple[int, Guard, Guard], Guard] = {}
        self._both: dict[Pair, Guard] = {}
        self._either: dict[Pair, Guard] = {}
        self._compatible: dict[Pair, bool] = {}
        self._negations: dict[Guard, Guard] = {NEVER: ALWAYS, ALWAYS: NEVER}
        # How many tests each condition takes when it is written out.
        self._sizes = [0, 0]
        self._stand_ins: dict[Guard, Guard] = {}
        self._restrictions: dict[Pair, Guard] = {}
        self._variables = 0
        self.on_tensors: set[int] = set()
        self.periodic: set[int] = set()
        # These stand for "which item?", where the index is unknown.
        self.arbitrary: set[int] = set()
        # Those of them that pick among models which one expression has made, as of agents.
        self.among_alike: set[int] = set()
        # These say that the body of a `try` has raised.
        self.failures: set[int] = set()
        # Tests of what a model that no program in sight makes is given. Any user may pick these.
        self.settings: set[int] = set()

    def fresh(self, group: set[int] | None = None) -> Guard:
        """A condition that nothing is known about, filed under one of the groups above."""
        self._variables += 1
        if group is not None:
            group.add(self._variables)
        return self._test(self._variables, NEVER, ALWAYS)

    def both(self, first: Guard, second: Guard) -> Guard:
        if first > second:
            first, second = second, first
        if first <= ALWAYS or first == second:
            return first and second
        result = self._both.get(first << _HALF | second)
        return self._apply(self.both, self._both, first, second) if result is None else result

    def either(self, first: Guard, second: Guard) -> Guard:
        if first > second:
            first, second = second, first
        if first <= ALWAYS or first == second:
            return first or second
        return self._either.get(first << _HALF | second) or self._apply(
            self.either, self._either, first, second
        )

    def negate(self, guard: Guard) -> Guard:
        result = self._negations.get(guard)
        if result is None:
            variable, no, yes = self._tests[guard]
            result = self._test(variable, self.negate(no), self.negate(yes))
            self._negations[guard], self._negations[result] = result, guard
        return result

    def without(self, guard: Guard, excluded: Guard) -> Guard:
        return self.both(guard, self.negate(excluded))

    def implies(self, first: Guard, second: Guard) -> bool:
        return not self.compatible(first, self.negate(second))

    def compatible(self, first: Guard, second: Guard) -> bool:
        if first > second:
            first, second = second, first
        if first <= ALWAYS or first == second:
            return first != NEVER
        result = self._compatible.get(first << _HALF | second)
        if result is None:
            _, no, other_no, yes, other_yes = self._split(first, second)
            result = self.compatible(no, other_no) or self.compatible(yes, other_yes)
            self._compatible[first << _HALF | second] = result
        return result

    def go_together(self, first: Guard, second: Guard) -> bool:
        """Whether one of the two cannot happen without the other.

        Two unrelated conditions may well exclude each other in ways that the code does not show.
        """
        return self.both(first, second) in (first, second) and NEVER not in (first, second)

    def is_intricate(self, guard: Guard, factor: int = 1) -> bool:
        return self._sizes[guard] > factor * limits.CONDITION_SIZE

    def bounded(self, guard: Guard) -> Guard:
        """The condition, or an unrelated one in its place if it is too intricate to follow."""
        if not self.is_intricate(guard):
            return guard
        if guard not in self._stand_ins:
            stand_in = self._stand_ins[guard] = self.fresh(self.arbitrary)
            self._stand_ins[self.negate(guard)] = self.negate(stand_in)
        return self._stand_ins[guard]

    def given(self, guard: Guard, known: Guard) -> Guard:
        """A simpler condition that equals the guard wherever `known` holds."""
        if known in (NEVER, ALWAYS) or guard in (NEVER, ALWAYS):
            return guard
        if guard == known:
            return ALWAYS
        result = self._restrictions.get(guard << _HALF | known)
        if result is None:
            variable, no, known_no, yes, known_yes = self._split(guard, known)
            if known_no == NEVER:
                result = self.given(yes, known_yes)
            elif known_yes == NEVER:
                result = self.given(no, known_no)
            elif no == yes:
                result = self.given(guard, self.either(known_no, known_yes))
            else:
                result = self._test(variable, self.given(no, known_no), self.given(yes, known_yes))
            self._restrictions[guard << _HALF | known] = result
        return result

    def whichever_item(self, guard: Guard) -> Guard:
        """The part of the guard that holds whatever the unknown indices are."""
        return self.negate(self.forget(self.negate(guard), self.arbitrary))

    def for_same_model(self, first: Guard, second: Guard) -> tuple[Guard, Guard]:
        """The guards, without a pick among alike models that both make. Any may be picked."""
        shared = {
            variable
            for variable in self.among_alike and self.among_alike & self.variables_in(first)
            for holds in [self._test(variable, NEVER, ALWAYS)]
            for pick in (holds, self.negate(holds))
            if self.implies(first, pick) and self.implies(second, pick)
        }
        return self.forget(first, shared), self.forget(second, shared)

    def variables_in(self, guard: Guard) -> set[int]:
        seen, pending = {NEVER, ALWAYS}, [guard]
        while pending:
            if (current := pending.pop()) not in seen:
                seen.add(current)
                pending += self._tests[current][1:]
        return {self._tests[each][0] for each in seen - {NEVER, ALWAYS}}

    def without_failures(self, guard: Guard) -> Guard:
        """The guard, if nothing raises."""
        return self._eliminate(guard, self.failures, or_holds=False)

    def forget(self, guard: Guard, variables: set[int]) -> Guard:
        """The guard, if each of the variables may take whichever value suits it."""
        return self._eliminate(guard, variables, or_holds=True)

    def _eliminate(self, guard: Guard, variables: set[int], *, or_holds: bool) -> Guard:
        if not variables or guard in (NEVER, ALWAYS):
            return guard
        done: dict[Guard, Guard] = {NEVER: NEVER, ALWAYS: ALWAYS}

        def visit(current: Guard) -> Guard:
            if current not in done:
                variable, no, yes = self._tests[current]
                if variable in variables:
                    done[current] = self.either(visit(no), visit(yes) if or_holds else NEVER)
                else:
                    done[current] = self._test(variable, visit(no), visit(yes))
            return done[current]

        return visit(guard)

    def _apply(
        self,
        operation: Callable[[Guard, Guard], Guard],
        done: dict[Pair, Guard],
        first: Guard,
        second: Guard,
    ) -> Guard:
        if self._work_left is None:
            self._work_left = limits.COMBINATION_SIZE
            try:
                return self._apply(operation, done, first, second)
            except _TooLarge:
                # Nothing is sure to hold under an arbitrary condition, and anything may.
                self._on_merge()
                done[first << _HALF | second] = self.fresh(self.arbitrary)
                return done[first << _HALF | second]
            finally:
                self._work_left = None
        self._work_left -= 1
        if self._work_left < 0:
            raise _TooLarge
        variable, no, other_no, yes, other_yes = self._split(first, second)
        result = self._test(variable, operation(no, other_no), operation(yes, other_yes))
        done[first << _HALF | second] = result
        return result

    def _split(self, first: Guard, second: Guard) -> tuple[int, Guard, Guard, Guard, Guard]:
        """The newest variable in the two, and what is left of them if it fails or holds."""
        variable, no, yes = self._tests[first]
        other, other_no, other_yes = self._tests[second]
        if variable > other:
            return variable, no, second, yes, second
        if other > variable:
            return other, first, other_no, first, other_yes
        return variable, no, other_no, yes, other_yes

    def _test(self, variable: int, no: Guard, yes: Guard) -> Guard:
        if no == yes:
            return no
        key = (variable, no, yes)
        guard = self._known.get(key)
        if guard is None:
            guard = self._known[key] = len(self._tests)
            self._tests.append(key)
            self._sizes.append(1 + self._sizes[no] + self._sizes[yes])
        return guard
