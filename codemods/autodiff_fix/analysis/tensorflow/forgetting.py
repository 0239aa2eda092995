"""Work that a tape has let go of, and that a later target still builds on."""

from __future__ import annotations

from dataclasses import dataclass

from autodiff_fix.analysis.events import Query, Reset
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.graph import is_uncut, leading_to, upstream
from autodiff_fix.analysis.tensorflow.tapes import (
    Life,
    is_followed,
    reader_of,
    source_subject,
)
from autodiff_fix.analysis.values import Node, Op, Thing


@dataclass(frozen=True)
class Forgotten:
    """Work that the tape recorded before `since`, and that a later target builds on."""

    life: Life
    query: Query
    since: Thing
    intermediates: list[Node]


def forgotten_by(facts: Facts, life: Life, query: Query, since: Thing) -> Forgotten | None:
    def is_new(node: Node) -> bool:
        return node.time > since.time

    def is_passed(node: Node) -> bool:
        """An item that is picked off the tape, as by a `for`, leads on to its list."""
        return (is_new(node) or not life.has_recorded(node.origin)) and is_followed(life, node)

    reached = upstream((node for _, node in query.targets), lambda node: is_followed(life, node))
    subjects = [source_subject(each) for each in query.sources]
    is_source = reader_of(facts, subjects)
    leads = leading_to(reached, is_source, lambda node: is_followed(life, node))
    recent = upstream((node for _, node in query.targets), is_passed)
    old = [
        node
        for node in reversed(recent)
        if not is_new(node)
        and node in leads
        and life.has_recorded(node.origin)
        and (
            node.origin not in subjects or any(parent in leads for _, parent in node.origin.parents)
        )
        and not node.origin.is_leaf
        and node.origin.op not in (Op.WEIGHTS, Op.WEIGHT)
    ]
    return Forgotten(life, query, since, old) if old else None


def forgotten_in(facts: Facts, life: Life) -> Forgotten | None:
    for query in life.queries:
        since = life.forgetting_before(query)
        found = (
            forgotten_by(facts, life, query, since) if since and not query.context.excuse else None
        )
        if found and (isinstance(since, Reset) or not (_is_a_label(found) or _is_spent(found))):
            return found
    return None


def _is_a_label(found: Forgotten) -> bool:
    """State that one round hands to the next is meant to be cut there."""
    loops = [each.loop for each in found.query.context.rounds]
    return all(
        any(
            node.context.round_of(loop) not in (None, found.query.context.round_of(loop))
            for loop in loops
        )
        for node in found.intermediates
    )


def _is_spent(found: Forgotten) -> bool:
    """An output that has had its own gradient is a state or a target for the next call."""
    life, query = found.life, found.query
    again = {n.holder for n in life.run.nodes_between(found.since.time, query.time) if n.saves}

    def is_spent(output: Node) -> bool:
        end = min(each.time for each in (*life.enters, query) if each.time > output.time)
        own = (node for each in life.queries for _, node in each.targets if node.origin.time < end)
        return output.holder in again - {None} and output in upstream(own, is_uncut)

    return all(is_spent(node.origin) for node in found.intermediates)
