"""What a query's target depends on that its tape does not know about."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from autodiff_fix.execution import operations
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_uncut, leading_to, terms, upstream
from autodiff_fix.execution.values import Cut, HeapObject, Node, Op
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.tensorflow.events import GradientCall
from autodiff_fix.frameworks.tensorflow.facts.tapes import (
    TapeHistory,
    is_followed,
    may_be_same_tensor,
    reader_of,
    source_subject,
    tape_histories,
    unread_by,
)
from autodiff_fix.frameworks.tensorflow.facts.watching import unwatched_sources
from autodiff_fix.frameworks.tensorflow.names import EXTENSIONS, METRIC
from autodiff_fix.sources.ast_queries import argument, last_name
from autodiff_fix.sources.sites import Site

_BY_MISTAKE = (None, Cut.HOST, Cut.PREDICT, Cut.ASSIGN)


class Cause(Enum):
    AFTER_BLOCK = auto()
    BEFORE_BLOCK = auto()
    HOST = auto()
    PREDICT = auto()
    ASSIGN = auto()
    DISCRETE = auto()
    METRIC = auto()
    UNWATCHED = auto()
    SLICED = auto()
    OTHER_MODEL = auto()
    COPIED = auto()


@dataclass(frozen=True)
class Gap:
    history: TapeHistory
    query: GradientCall
    cause: Cause
    # The operations at fault in the order they ran, or the sources that are not watched.
    nodes: list[Node]
    # No source gets a gradient.
    is_total: bool
    # It is a whole target, or a term that is computed from the weights alone.
    is_whole_term: bool = False
    # Where to report it, if not at its first node.
    place: Site | None = None


def is_step(node: Node) -> bool:
    """Whether it picks, thresholds or tallies, which looks like arithmetic and has no gradient."""
    return node.op in operations.PICKS or node.op in operations.COMPARISONS or METRIC in node.cells


def _in_this_iteration(query: GradientCall) -> Callable[[Node], bool]:
    iterations = query.context.iterations
    return lambda node: all(
        node.context.iteration_of(loop) in (None, number) for loop, number in iterations
    )


@derived
def gaps_in(facts: Facts) -> dict[GradientCall, Gap]:
    found = {}
    for history in tape_histories(facts):
        for query in history.queries if history.enters and not history.escapes else ():
            is_expected = query.context.expected_error or argument(
                query.site.node, None, "unconnected_gradients"
            )
            if is_expected or _is_superseded(history, query):
                continue
            if gap := _gap(facts, history, query):
                found[query] = gap
    return found


def _is_superseded(history: TapeHistory, query: GradientCall) -> bool:
    """A later tape of the same statement has the target. Lost conditions made this one a choice."""
    tapes = {tape for _, node in query.targets for tape in node.origin.context.tapes}
    own = history.tape
    return own not in tapes and any(e.site == own.site and e.time > own.time for e in tapes)


def _gap(facts: Facts, history: TapeHistory, query: GradientCall) -> Gap | None:
    targets = [node for _, node in query.targets]
    is_current = _in_this_iteration(query)

    def is_visible(node: Node) -> bool:
        is_mistake = node.cut in _BY_MISTAKE and (
            node.cut is not Cut.ASSIGN or history.has_recorded(node)
        )
        return is_mistake and (is_current(node) or history.has_recorded(node))

    visible = upstream(targets, is_visible)
    followed = upstream(targets, lambda node: is_followed(history, node))
    if late := _after_block(history, query, visible, followed):
        return late
    subjects = [source_subject(each) for each in query.sources]
    if unwatched := unwatched_sources(history, query, followed):
        return Gap(history, query, Cause.UNWATCHED, unwatched, len(unwatched) == len(subjects))
    known = [n for n in followed if n.weight_owner is None or n.is_leaf or is_followed(history, n)]
    lost = unread_by(facts, [each for each in known if not _may_only_regularise(each)], subjects)
    if lost and not any(_may_hide_sources(facts, history, node, subjects) for node in followed):
        leads = leading_to(visible, reader_of(facts, lost), is_visible)
        if gap := _blocked(history, query, leads, followed, is_total=len(lost) == len(subjects)):
            return gap
        is_hopeless = len(lost) == len(subjects) and not leads
        if is_hopeless and (steps := _discrete_steps(facts, history, query, visible)):
            cause = Cause.METRIC if METRIC in steps[0].cells else Cause.DISCRETE
            return Gap(history, query, cause, steps, is_total=True)
    # A source that gets some gradient may still miss that of a whole term.
    leads = leading_to(visible, reader_of(facts, subjects), is_visible)
    if late_target := _late_target(history, query, leads):
        is_total = not any(history.has_recorded(node.origin) for node in targets)
        return Gap(history, query, Cause.AFTER_BLOCK, late_target, is_total, is_whole_term=True)
    reached = leading_to(known, reader_of(facts, subjects), lambda node: is_followed(history, node))
    ends = {node for node in followed if not is_followed(history, node)}
    for term in terms(targets, leads.__contains__, ends):
        if term in leads and term not in reached and term in followed and term not in targets:
            behind = upstream([term], lambda node: is_followed(history, node))
            is_constant = not any(
                _may_hide_sources(facts, history, node, subjects) for node in behind
            )
            gap = _blocked(history, query, leads, behind, is_total=False) if is_constant else None
            is_offset = gap and len(gap.nodes) == 1 and not _is_summed(targets, term, leads)
            if gap and gap.cause is Cause.ASSIGN and _sets_first_value(facts, gap):
                continue
            if gap and (gap.cause is Cause.ASSIGN or (gap.cause is Cause.HOST and not is_offset)):
                return gap
            if gap and gap.cause is Cause.BEFORE_BLOCK and _is_penalty(targets, term, leads):
                return replace(gap, is_whole_term=True)
    return None


def _may_only_regularise(node: Node) -> bool:
    """A model's `losses`, or its loss function, may read its weights, but makes no forward pass."""
    if node.op == "losses":
        return True
    name = last_name(node.site.node) if node.op in (Op.CALL, Op.WEIGHTS) else ""
    return name == "compiled_loss" or (name.endswith("_fn") and hints.suggests_loss(name))


def _sets_first_value(facts: Facts, gap: Gap) -> bool:
    """Under a test, as where a weight starts from the statistics of the first batch."""
    return not any(facts.conditions.implies(gap.query.guard, each.guard) for each in gap.nodes)


def _late_target(history: TapeHistory, query: GradientCall, leads: set[Node]) -> list[Node]:
    """The operations behind the targets that are computed from the sources after the block."""
    start = max(enter.time for enter in history.enters)

    def is_late(node: Node) -> bool:
        return node in leads and node.time > start and not history.has_recorded(node)

    origins = [node.origin for _, node in query.targets]
    if query.time < start:
        return []
    late = [each for each in origins if is_late(each) and history.both_run(each, query)]
    behind = filter(is_late, reversed(upstream(late, is_late)))
    return [node for node in behind if not may_be_same_tensor(node) and node.parents]


def _is_summed(targets: list[Node], term: Node, leads: set[Node]) -> bool:
    """Whether the term is added to the loss, rather than taken from it as a baseline is."""
    return term in upstream(targets, lambda node: node in leads and node.op != "sub")


def _is_penalty(targets: list[Node], term: Node, leads: set[Node]) -> bool:
    """Whether a term that is added to the loss reads the weights alone, or a network's slope."""
    behind = [node for node in upstream([term], leads.__contains__) if node in leads]
    if any(node.op == Op.GRADIENT for node in behind):
        return _is_summed(targets, term, leads)
    return (
        _is_summed(targets, term, leads)
        and any(node.is_leaf or node.op in (Op.WEIGHT, Op.WEIGHTS) for node in behind)
        and not any(node.weight_owner and node.saves for node in behind)
    )


def _may_hide_sources(
    facts: Facts, history: TapeHistory, node: Node, subjects: list[HeapObject]
) -> bool:
    """Whether unseen code on the tape may read a source without being given it."""
    if node.op != Op.CALL or not is_followed(history, node) or not history.has_recorded(node):
        return False
    name = getattr(node.weight_owner, "name", node.name)
    if not node.doubtful or hints.suggests_loss(name) or reader_of(facts, subjects)(node):
        return False
    # A library has only what it is given, and a critic does not hold the network that it judges.
    callees = [getattr(each, "name", "") for each in facts.callees(node.site)]
    is_of_library = bool(callees) and all(each.startswith(EXTENSIONS) for each in callees)
    is_judged = all(hints.suggests_judged(getattr(each, "name", "")) for each in subjects)
    return not (is_of_library or (is_judged and hints.suggests_judge(name)))


def _after_block(
    history: TapeHistory, query: GradientCall, visible: list[Node], followed: list[Node]
) -> Gap | None:
    recorded = leading_to(visible, lambda node: history.has_recorded(node) and node.op != Op.USE)
    start = min(enter.time for enter in history.enters)
    if any(history.has_recorded(node) and node.op != Op.USE for node in followed):
        # Between two of its blocks, a derivative is taken for the sake of differentiating it.
        end = max((each.time for each in history.enters if each.time < query.time), default=start)
        slopes = [
            n
            for n in followed
            if n.op == Op.GRADIENT
            and start < n.time < end
            and n in recorded
            and not history.has_recorded(n)
        ]
        slopes = slopes or _penalty_between_blocks(history, query, followed, start, end)
        is_first = history.emptied_before(query) is None and query is history.queries[0]
        return (
            Gap(history, query, Cause.AFTER_BLOCK, slopes, False) if slopes and is_first else None
        )
    late = [
        n
        for n in reversed(visible)
        if n in recorded and n.time > start and not history.has_recorded(n)
    ]
    missed = [node for node in late if not is_followed(history, node)]
    return Gap(history, query, Cause.AFTER_BLOCK, missed, is_total=True) if missed else None


def _penalty_between_blocks(
    history: TapeHistory, query: GradientCall, followed: list[Node], start: int, end: int
) -> list[Node]:
    """The slope of a network, of which a term of the target is made while the tape is off."""

    def is_off(node: Node) -> bool:
        return start < node.time < end and is_uncut(node) and not history.has_recorded(node)

    ends = {node for node in followed if is_off(node)}
    parts = terms((node for _, node in query.targets), lambda node: True, ends)
    behind = filter(is_off, upstream(ends.intersection(parts), is_off))
    return [node for node in behind if node.op == Op.GRADIENT]


def _blocked(
    history: TapeHistory,
    query: GradientCall,
    leads: set[Node],
    followed: list[Node],
    *,
    is_total: bool,
) -> Gap | None:
    ends = [
        node
        for node in followed
        if node in leads and not is_followed(history, node) and not node.is_leaf
    ]
    ends = [node for node in ends if node.parents or node.saves]
    if not ends or not all(history.both_run(node, query) for node in ends):
        return None
    behind = [node for node in reversed(upstream(ends, leads.__contains__)) if node in leads]
    causes = ((Cut.PREDICT, Cause.PREDICT), (Cut.ASSIGN, Cause.ASSIGN), (Cut.HOST, Cause.HOST))
    for cut, cause in causes:
        nodes = [node for node in behind if node.cut is cut]
        if nodes and any(node.cut for node in ends):
            is_on_tape = all(map(history.has_recorded, nodes))
            return Gap(history, query, cause, nodes, is_total) if is_on_tape or is_total else None
    early = [
        node
        for node in behind
        if not (may_be_same_tensor(node) or _joins_objects(node)) and (node.parents or node.saves)
    ]
    start = min(enter.time for enter in history.enters)
    has_slope = any(node.op == Op.GRADIENT and not node.context.tapes for node in early)
    if early and all(n.time < start and (has_slope or not n.context.tapes) for n in early):
        return Gap(history, query, Cause.BEFORE_BLOCK, early, is_total)
    return None


def _joins_objects(node: Node) -> bool:
    """A sum or product of a library's objects, such as kernels, reads its variables when used."""
    joins = (Op.USE, "add", "mul")
    behind = upstream([node], lambda each: each.op in joins)
    return node.op in joins and all(
        each.op == Op.CALL and last_name(each.site.node)[:1].isupper() and not each.weight_owner
        for each in behind
        if each.op not in joins
    )


def _discrete_steps(
    facts: Facts, history: TapeHistory, query: GradientCall, visible: list[Node]
) -> list[Node]:
    """The operations such as `argmax` that stand between the target and all its sources."""
    if any(_may_hide_sources(facts, history, node, []) for node in visible):
        return []
    ends = [node for node in visible if is_step(node) and node.time > history.tape.time]
    is_source = reader_of(facts, [source_subject(each) for each in query.sources])
    return [
        end
        for end in ends
        if any(map(is_source, upstream([end], lambda n: n.time > history.tape.time)))
    ]


def work_off_tape(facts: Facts, history: TapeHistory, query: GradientCall) -> list[Node]:
    """The operations between the sources and the target that ran outside the tape's blocks."""
    visible = upstream((node for _, node in query.targets), is_uncut)
    subjects = [source_subject(each) for each in query.sources]
    return [
        node
        for node in leading_to(visible, reader_of(facts, subjects))
        if (node.parents or node.saves) and node not in subjects and not is_followed(history, node)
        if is_uncut(node)
    ]
