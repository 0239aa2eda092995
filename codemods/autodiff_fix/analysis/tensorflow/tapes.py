"""The life of each tape: where it records, what it watches and when it is asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from autodiff_fix.analysis.bindings import variable_in
from autodiff_fix.analysis.certainty import happen_together, is_excused
from autodiff_fix.analysis.conditions import Conditions
from autodiff_fix.analysis.context import call_path, loop_between
from autodiff_fix.analysis.events import (
    Append,
    Delete,
    Enter,
    Escape,
    Overwrite,
    Query,
    Reset,
    Watch,
    Write,
)
from autodiff_fix.analysis.facts import Facts, derived
from autodiff_fix.analysis.graph import Families, is_uncut, is_unknown
from autodiff_fix.analysis.runs import Run, grouped
from autodiff_fix.analysis.syntax import Site, names_read
from autodiff_fix.analysis.values import (
    Function,
    Method,
    Node,
    Op,
    Partial,
    Scope,
    Tape,
    Thing,
    Value,
    by_time,
    contents,
)
from autodiff_fix.frameworks import operations

# Of many queries of one tape, a later one is compared with this many before it.
_RECENT_QUERIES = 8
_SAME_TENSOR = (Op.USE, Op.MERGE, Op.PART, "identity", "cast")


@dataclass(eq=False)
class Life:
    tape: Tape
    run: Run
    conditions: Conditions
    enters: list[Enter] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    resets: list[Reset] = field(default_factory=list)
    stores: list[Write | Append] = field(default_factory=list)
    is_deleted: bool = False
    # It goes to code that is out of sight, or to an unknown caller.
    escapes: bool = False
    # The code that asks it also asks tapes that are made elsewhere.
    is_alternative: bool = False

    @property
    def block(self) -> Site | None:
        """The `with` statement, if the tape is entered at one place only."""
        sites = {enter.site.statement for enter in self.enters}
        return sites.pop() if len(sites) == 1 else None

    @property
    def variable(self) -> Write | None:
        """Its only name, if that is a plain variable of the frame that made it."""
        names = {(store.owner, store.name) for store in self.stores}
        if len(names) != 1:
            return None
        store = self.stores[0]
        is_plain = store.owner is self.tape.context.frame.scope and store.value is self.tape
        return store if is_plain and isinstance(store, Write) else None

    @property
    def name(self) -> str:
        return self.stores[0].site.text if self.stores else self.tape.site.text

    @cached_property
    def uses(self) -> list[Site] | None:
        """The mentions of its variable that can mean this tape, or `None` if that is unclear."""
        variable = self.variable
        if variable is None or self.is_alternative:
            return None
        named = variable_in(variable.site.scope, variable.name)
        own = named.uses_of(variable.site)
        if own is None:
            return None
        calls = (getattr(event.site.node, "func", None) for event in (*self.queries, *self.watches))
        askers = {getattr(each, "value", None) for each in calls} - {each.node for each in own}
        return None if any(each in named for each in askers) else own

    @cached_property
    def reuse(self) -> tuple[Query, Query] | None:
        """Two queries with no new recording between them, or one that asks many times."""
        for position, second in enumerate(self.queries):
            if second.asks_repeatedly and not second.context.excuse:
                return second, second
            for first in reversed(self.queries[max(position - _RECENT_QUERIES, 0) : position]):
                is_renewed = any(
                    first.time < each.time < second.time for each in (*self.enters, *self.resets)
                )
                if (
                    not is_renewed
                    and self.both_run(first, second)
                    and not is_excused(first, second)
                ):
                    return first, second
        return None

    def both_run(self, first: Thing, second: Thing) -> bool:
        """In a trace, both arms of a branch on a tensor run."""
        conditions = self.conditions
        guards = (conditions.forget(each.guard, conditions.on_tensors) for each in (first, second))
        return happen_together(conditions, *guards)

    def has_recorded(self, node: Node) -> bool:
        return self.tape in node.context.tapes

    def forgetting_before(self, query: Query) -> Query | Reset | None:
        """The last event before the query that emptied the tape."""
        emptying: list[Query | Reset] = [*self.resets]
        if self.tape.persistent is False:
            emptying += (
                q for q in self.queries if any(q.time < e.time < query.time for e in self.enters)
            )
        earlier = [
            each for each in emptying if each.time < query.time and self.both_run(each, query)
        ]
        return max(earlier, key=by_time, default=None)


@derived
def lives_in(facts: Facts) -> list[Life]:
    found: list[Life] = []
    for run in facts.runs:
        lives = {tape: Life(tape, run, facts.conditions) for tape in run.all(Tape)}
        for kind, name in (
            (Enter, "enters"),
            (Query, "queries"),
            (Watch, "watches"),
            (Reset, "resets"),
        ):
            for event in run.all(kind):
                life = lives.setdefault(event.tape, Life(event.tape, run, facts.conditions))
                getattr(life, name).append(event)
        if lives:
            _note_keepers(run, lives)
            found += lives.values()
    makers: dict[Site, set[Site]] = defaultdict(set)
    for life in found:
        for query in life.queries:
            makers[query.site].add(life.tape.site)
    alternatives = {
        life.tape.site
        for life in found
        for query in life.queries
        if query.context.frame is life.tape.context.frame and len(makers[query.site]) > 1
    }
    for life in found:
        life.is_alternative = life.tape.site in alternatives
    return found


def _note_keepers(run: Run, lives: dict[Tape, Life]) -> None:
    stores: list[Write | Append] = [*run.all(Write), *run.all(Append)]
    for store in stores:
        for each in contents(store.value):
            if isinstance(each, Tape) and each in lives:
                lives[each].stores.append(store)
                is_lasting = not isinstance(store.owner, Scope) or store.owner.is_module
                lives[each].escapes |= run.is_open and is_lasting
    for deletion in run.all(Delete):
        for each in contents(deletion.value):
            if isinstance(each, Tape) and each in lives:
                lives[each].is_deleted = True
    for value in (*(v for escape in run.all(Escape) for v in escape.values), run.result):
        for each in _tapes_in(value) if value else ():
            if each in lives:
                lives[each].escapes = True


@derived
def lives_by_site(facts: Facts) -> dict[Site, list[Life]]:
    """The tapes that each constructor call makes."""
    return grouped(lives_in(facts), lambda life: [life.tape.site])


def lives_asking_for(facts: Facts, source: Node) -> list[Life]:
    return _lives_by_source(facts).get(source, [])


@derived
def _lives_by_source(facts: Facts) -> dict[Node, list[Life]]:
    return grouped(lives_in(facts), lambda e: {s.origin for q in e.queries for s in q.sources})


@derived
def families_of(facts: Facts) -> Families:
    return Families()


def source_subject(source: Node) -> Thing:
    """The model or variable that a source stands for, or else the tensor itself."""
    origin = source.origin
    return origin.holder if origin.holder and origin.op in (Op.WEIGHTS, Op.WEIGHT) else origin


def reads_source(facts: Facts, node: Node, subject: Thing) -> bool:
    if node.origin is subject:
        return True
    return node.holder is not None and families_of(facts).overlap(subject, node.holder)


def update_between(facts: Facts, life: Life, first: Query, second: Query) -> Overwrite | None:
    """A change to the sources between two queries that ask the tape the same thing."""
    is_repeat = loop_between(first, second) and call_path(first) == call_path(second)
    if not is_repeat and not _have_same_targets(first, second):
        return None
    subjects = {source_subject(each) for each in second.sources} & {
        source_subject(each) for each in first.sources
    }
    for update in life.run.between(Overwrite, first.time, second.time):
        if any(families_of(facts).overlap(update.subject, each) for each in subjects):
            return update
    return None


def outdated(facts: Facts, life: Life) -> tuple[Query, Overwrite] | None:
    """A persistent tape's query that repeats itself while the weights move on."""
    if not life.tape.persistent or life.reuse is None:
        return None
    for first, second in pairwise(life.queries):
        is_same = _have_same_targets(first, second)
        is_renewed = any(first.time < each.time < second.time for each in life.enters)
        if is_same and not is_renewed and (update := update_between(facts, life, first, second)):
            return second, update
    return None


def may_be_same_tensor(node: Node) -> bool:
    if node.op in (Op.ELEMENT, "slice") and node.parents:
        whole = node.parents[0][1].origin
        return (
            is_unknown(whole) or whole.op in operations.RETURNS_SEVERAL or whole.op == Op.GRADIENT
        )
    return node.op in _SAME_TENSOR or (node.op == Op.CALL and node.doubtful and not node.holder)


def is_followed(life: Life, node: Node) -> bool:
    """Whether the tape can go back from this node to its parents."""
    return is_uncut(node) and (life.has_recorded(node) or may_be_same_tensor(node))


def reader_of(facts: Facts, subjects: list[Thing]) -> Callable[[Node], bool]:
    return lambda node: any(reads_source(facts, node, each) for each in subjects)


def _have_same_targets(first: Query, second: Query) -> bool:
    return [n.origin for _, n in first.targets] == [n.origin for _, n in second.targets]


def has_late_source(life: Life) -> bool:
    """Whether a query's source was computed only after the tape had stopped recording."""
    return any(
        source.origin.time > life.tape.time
        and source.origin.parents
        and not (
            source.origin.holder
            or life.has_recorded(source.origin)
            or may_be_same_tensor(source.origin)
        )
        for query in life.queries
        for source in query.sources
    )


def _tapes_in(value: Value) -> Iterator[Tape]:
    """The tapes that code which is given the value can reach."""
    for each in contents(value):
        if isinstance(each, Tape):
            yield each
        elif isinstance(each, Method):
            yield from _tapes_in(each.receiver)
        elif isinstance(each, Partial):
            for inner in (each.function, *each.positional, *each.keywords.values()):
                yield from _tapes_in(inner)
        elif isinstance(each, Function):
            scope: Scope | None = each.closure
            while scope is not None:
                if held := {n: v for n, v in scope.cells.items() if isinstance(v, Tape)}:
                    yield from (held[name] for name in held.keys() & names_read(each.node))
                scope = scope.parent
