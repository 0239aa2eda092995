"""The history of each tape: where it records, what it watches and when it is asked."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

from autodiff_fix.execution import operations
from autodiff_fix.execution.bindings import variable_in
from autodiff_fix.execution.certainty import expects_error, happen_together
from autodiff_fix.execution.conditions import Conditions
from autodiff_fix.execution.context import call_path, loop_between
from autodiff_fix.execution.events import Append, Delete, Escape, Overwrite, Write
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_uncut, is_unknown, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import (
    Function,
    HeapObject,
    Method,
    Node,
    Op,
    Partial,
    Scope,
    Value,
    by_time,
    contents,
)
from autodiff_fix.frameworks.common.families import Families
from autodiff_fix.frameworks.tensorflow.events import Enter, GradientCall, Reset, Tape, Watch
from autodiff_fix.index.grouping import grouped
from autodiff_fix.sources.ast_queries import names_read, names_written
from autodiff_fix.sources.sites import Site

# Of many queries of one tape, a later one is compared with this many before it.
_RECENT_QUERIES = 8
_SAME_TENSOR = (Op.USE, Op.MERGE, Op.PART, "identity", "cast")


@dataclass(eq=False)
class TapeHistory:
    tape: Tape
    run: Execution
    conditions: Conditions
    enters: list[Enter] = field(default_factory=list)
    queries: list[GradientCall] = field(default_factory=list)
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
    def reuse(self) -> tuple[GradientCall, GradientCall] | None:
        """Two queries with no new recording between them, or one that asks many times."""
        for position, second in enumerate(self.queries):
            if second.asks_repeatedly and not second.context.expected_error:
                return second, second
            for first in reversed(self.queries[max(position - _RECENT_QUERIES, 0) : position]):
                is_renewed = any(
                    first.time < each.time < second.time for each in (*self.enters, *self.resets)
                )
                if (
                    not is_renewed
                    and self.both_run(first, second)
                    and not expects_error(first, second)
                ):
                    return first, second
        return None

    def both_run(self, first: HeapObject, second: HeapObject) -> bool:
        """In a trace, both arms of a branch on a tensor run."""
        conditions = self.conditions
        guards = (conditions.forget(each.guard, conditions.on_tensors) for each in (first, second))
        return happen_together(conditions, *guards)

    def has_recorded(self, node: Node) -> bool:
        return self.tape in node.context.tapes

    def emptied_before(self, query: GradientCall) -> GradientCall | Reset | None:
        """The last event before the query that emptied the tape."""
        emptying: list[GradientCall | Reset] = [*self.resets]
        if self.tape.persistent is False:
            emptying += (
                q for q in self.queries if any(q.time < e.time < query.time for e in self.enters)
            )
        earlier = [
            each for each in emptying if each.time < query.time and self.both_run(each, query)
        ]
        return max(earlier, key=by_time, default=None)


@derived
def tape_histories(facts: Facts) -> list[TapeHistory]:
    found: list[TapeHistory] = []
    for run in facts.runs:
        histories = {tape: TapeHistory(tape, run, facts.conditions) for tape in run.all(Tape)}
        for kind, name in (
            (Enter, "enters"),
            (GradientCall, "queries"),
            (Watch, "watches"),
            (Reset, "resets"),
        ):
            for event in run.all(kind):
                history = histories.setdefault(
                    event.tape, TapeHistory(event.tape, run, facts.conditions)
                )
                getattr(history, name).append(event)
        if histories:
            _note_keepers(run, histories)
            found += histories.values()
    makers: dict[Site, set[Site]] = defaultdict(set)
    for history in found:
        for query in history.queries:
            makers[query.site].add(history.tape.site)
    alternatives = {
        history.tape.site
        for history in found
        for query in history.queries
        if query.context.frame is history.tape.context.frame and len(makers[query.site]) > 1
    }
    for history in found:
        history.is_alternative = history.tape.site in alternatives
    return found


def _note_keepers(run: Execution, histories: dict[Tape, TapeHistory]) -> None:
    stores: list[Write | Append] = [*run.all(Write), *run.all(Append)]
    for store in stores:
        for each in contents(store.value):
            if isinstance(each, Tape) and each in histories:
                histories[each].stores.append(store)
                is_lasting = not isinstance(store.owner, Scope) or store.owner.is_module
                histories[each].escapes |= run.is_open and is_lasting
    for deletion in run.all(Delete):
        for each in contents(deletion.value):
            if isinstance(each, Tape) and each in histories:
                histories[each].is_deleted = True
    for value in (*(v for escape in run.all(Escape) for v in escape.values), run.result):
        for each in _tapes_in(value) if value else ():
            if each in histories:
                histories[each].escapes = True


@derived
def histories_by_site(facts: Facts) -> dict[Site, list[TapeHistory]]:
    """The tapes that each constructor call makes."""
    return grouped(tape_histories(facts), lambda history: [history.tape.site])


def histories_asking_for(facts: Facts, source: Node) -> list[TapeHistory]:
    return _histories_by_source(facts).get(source, [])


@derived
def _histories_by_source(facts: Facts) -> dict[Node, list[TapeHistory]]:
    return grouped(
        tape_histories(facts), lambda e: {s.origin for q in e.queries for s in q.sources}
    )


@derived
def families_of(facts: Facts) -> Families:
    return Families()


def source_subject(source: Node) -> HeapObject:
    """The model or variable that a source stands for, or else the tensor itself."""
    origin = source.origin
    return (
        origin.weight_owner
        if origin.weight_owner and origin.op in (Op.WEIGHTS, Op.WEIGHT)
        else origin
    )


def unread_by(facts: Facts, nodes: list[Node], subjects: list[HeapObject]) -> list[HeapObject]:
    origins, overlap = {node.origin for node in nodes}, families_of(facts).overlap
    owners = {node.weight_owner for node in nodes if node.weight_owner}
    return [e for e in subjects if e not in origins and not any(overlap(e, o) for o in owners)]


def update_between(
    facts: Facts, history: TapeHistory, first: GradientCall, second: GradientCall
) -> Overwrite | None:
    """A change to the sources between two queries that ask the tape the same thing."""
    is_repeat = loop_between(first, second) and call_path(first) == call_path(second)
    if not is_repeat and not _have_same_targets(first, second):
        return None
    subjects = {source_subject(each) for each in second.sources} & {
        source_subject(each) for each in first.sources
    }
    for update in history.run.between(Overwrite, first.time, second.time):
        if any(families_of(facts).overlap(update.subject, each) for each in subjects):
            return update
    return None


def outdated(facts: Facts, history: TapeHistory) -> tuple[GradientCall, Overwrite] | None:
    """A persistent tape's query that repeats itself while the weights move on."""
    if not history.tape.persistent or history.reuse is None:
        return None
    for first, second in pairwise(history.queries):
        is_same = _have_same_targets(first, second) and not _is_picked_anew(second, first)
        is_renewed = any(first.time < each.time < second.time for each in history.enters)
        if is_same and not is_renewed and (update := update_between(facts, history, first, second)):
            return second, update
    return None


def _is_picked_anew(query: GradientCall, earlier: GradientCall) -> bool:
    """As `losses[agent]` is, by a key that the loop changes. One node may stand for all items."""
    loop = loop_between(earlier, query)
    uses = upstream((node for _, node in query.targets), lambda node: node.op == Op.USE)
    keys = (each.site.node.slice for each in uses if isinstance(each.site.node, ast.Subscript))
    return loop is not None and any(names_read(e) & names_written(loop.site.node) for e in keys)


def may_be_same_tensor(node: Node) -> bool:
    if node.op in (Op.ELEMENT, "slice") and node.parents:
        whole = node.parents[0][1].origin
        return (
            is_unknown(whole) or whole.op in operations.RETURNS_SEVERAL or whole.op == Op.GRADIENT
        )
    return node.op in _SAME_TENSOR or (
        node.op == Op.CALL and node.doubtful and not node.weight_owner
    )


def is_followed(history: TapeHistory, node: Node) -> bool:
    """Whether the tape can go back from this node to its parents."""
    return is_uncut(node) and (history.has_recorded(node) or may_be_same_tensor(node))


def reader_of(facts: Facts, subjects: list[HeapObject]) -> Callable[[Node], bool]:
    wanted, overlap = set(subjects), families_of(facts).overlap

    @cache
    def is_wanted(owner: HeapObject | None) -> bool:
        return owner is not None and any(overlap(each, owner) for each in wanted)

    return lambda node: node.origin in wanted or is_wanted(node.weight_owner)


def _have_same_targets(first: GradientCall, second: GradientCall) -> bool:
    return [n.origin for _, n in first.targets] == [n.origin for _, n in second.targets]


def has_late_source(history: TapeHistory) -> bool:
    """Whether a query's source was computed only after the tape had stopped recording."""
    return any(
        source.origin.time > history.tape.time
        and source.origin.parents
        and not (
            source.origin.weight_owner
            or history.has_recorded(source.origin)
            or may_be_same_tensor(source.origin)
        )
        for query in history.queries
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
