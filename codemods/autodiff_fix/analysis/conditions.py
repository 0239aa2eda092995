"""Path conditions, as binary decision diagrams.

Both arms of a branch are run one after the other, and all that happens in them carries a guard:
the condition under which it happens. Equal conditions are equal integers.
"""

from __future__ import annotations

from autodiff_fix.analysis import limits

Guard = int
NEVER: Guard = 0
ALWAYS: Guard = 1


class Conditions:
    def __init__(self) -> None:
        # The newest variable is tested first, which makes entering a branch take one step.
        self._tests: list[tuple[int, Guard, Guard]] = [(0, NEVER, NEVER), (0, ALWAYS, ALWAYS)]
        self._known: dict[tuple[int, Guard, Guard], Guard] = {}
        self._conjunctions: dict[tuple[Guard, Guard], Guard] = {}
        self._negations: dict[Guard, Guard] = {NEVER: ALWAYS, ALWAYS: NEVER}
        # How many tests each condition takes when it is written out.
        self._sizes = [0, 0]
        self._stand_ins: dict[Guard, Guard] = {}
        self._restrictions: dict[tuple[Guard, Guard], Guard] = {}
        self._variables = 0
        self.on_tensors: set[int] = set()
        self.periodic: set[int] = set()
        # These stand for "which item?", where the index is unknown.
        self.arbitrary: set[int] = set()

    def fresh(self, group: set[int] | None = None) -> Guard:
        """A condition that nothing is known about, filed under one of the groups above."""
        self._variables += 1
        if group is not None:
            group.add(self._variables)
        return self._test(self._variables, NEVER, ALWAYS)

    def both(self, first: Guard, second: Guard) -> Guard:
        if first > second:
            first, second = second, first
        if first == NEVER:
            return NEVER
        if first in (ALWAYS, second):
            return second
        result = self._conjunctions.get((first, second))
        if result is None:
            if len(self._conjunctions) > limits.CONDITION_STEPS:
                raise limits.TooComplex("its branches depend on each other in too many ways")
            variable = max(self._tests[first][0], self._tests[second][0])
            first_no, first_yes = self._split(first, variable)
            second_no, second_yes = self._split(second, variable)
            result = self._conjunctions[first, second] = self._test(
                variable, self.both(first_no, second_no), self.both(first_yes, second_yes)
            )
        return result

    def negate(self, guard: Guard) -> Guard:
        result = self._negations.get(guard)
        if result is None:
            variable, no, yes = self._tests[guard]
            result = self._test(variable, self.negate(no), self.negate(yes))
            self._negations[guard], self._negations[result] = result, guard
        return result

    def either(self, first: Guard, second: Guard) -> Guard:
        if first in (NEVER, second):
            return second
        return self.negate(self.both(self.negate(first), self.negate(second)))

    def without(self, guard: Guard, excluded: Guard) -> Guard:
        return self.both(guard, self.negate(excluded))

    def implies(self, first: Guard, second: Guard) -> bool:
        return self.without(first, second) == NEVER

    def compatible(self, first: Guard, second: Guard) -> bool:
        return self.both(first, second) != NEVER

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
        result = self._restrictions.get((guard, known))
        if result is None:
            variable = max(self._tests[guard][0], self._tests[known][0])
            no, yes = self._split(guard, variable)
            known_no, known_yes = self._split(known, variable)
            if known_no == NEVER:
                result = self.given(yes, known_yes)
            elif known_yes == NEVER:
                result = self.given(no, known_no)
            elif no == yes:
                result = self.given(guard, self.either(known_no, known_yes))
            else:
                result = self._test(variable, self.given(no, known_no), self.given(yes, known_yes))
            self._restrictions[guard, known] = result
        return result

    def whichever_item(self, guard: Guard) -> Guard:
        """The part of the guard that holds whatever the unknown indices are."""
        return self.negate(self.forget(self.negate(guard), self.arbitrary))

    def forget(self, guard: Guard, variables: set[int]) -> Guard:
        """The guard, if each of the variables may take whichever value suits it."""
        if not variables or guard in (NEVER, ALWAYS):
            return guard
        done: dict[Guard, Guard] = {NEVER: NEVER, ALWAYS: ALWAYS}

        def visit(current: Guard) -> Guard:
            if current not in done:
                variable, no, yes = self._tests[current]
                if variable in variables:
                    done[current] = self.either(visit(no), visit(yes))
                else:
                    done[current] = self._test(variable, visit(no), visit(yes))
            return done[current]

        return visit(guard)

    def _split(self, guard: Guard, variable: int) -> tuple[Guard, Guard]:
        tested, no, yes = self._tests[guard]
        return (no, yes) if tested == variable else (guard, guard)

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
