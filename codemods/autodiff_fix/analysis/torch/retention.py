"""Which retained graphs are needed by no pass, in sight or out of it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from autodiff_fix.analysis.events import Append, Escape, Step, Write
from autodiff_fix.analysis.facts import Facts, derived
from autodiff_fix.analysis.graph import is_uncut, is_unknown, upstream, wholes
from autodiff_fix.analysis.syntax import Site, is_true
from autodiff_fix.analysis.torch.conflicts import Conflict, Remedy, conflicts_in
from autodiff_fix.analysis.torch.passes import Pass, passes_of, passes_through
from autodiff_fix.analysis.torch.unseen import has_unseen_pass
from autodiff_fix.analysis.torch.weights import weights_of
from autodiff_fix.analysis.values import Node, Op, Scope, Value, nodes_in
from autodiff_fix.frameworks import hints


@dataclass(frozen=True)
class AvoidableFlag:
    """A `retain_graph=True` that no pass needs, or none would after a repair."""

    site: Site
    passes: list[Pass]
    conflicts: list[Conflict]


@derived
def avoidable_flags(facts: Facts) -> list[AvoidableFlag]:
    by_flag: dict[Site, list[Pass]] = defaultdict(list)
    for each in passes_of(facts):
        if (flag := each.event.retain_argument) and is_true(flag.node):
            by_flag[flag].append(each)
    following: dict[Pass, list[Conflict]] = defaultdict(list)
    for conflict in conflicts_in(facts):
        following[conflict.first].append(conflict)
    found = []
    for flag, passes in by_flag.items():
        conflicts = [conflict for each in passes for conflict in following[each]]
        is_explained = bool(conflicts)
        if all(map(_is_avoidable, conflicts)) and not any(
            _may_be_needed_unseen(facts, each, is_explained) for each in passes
        ):
            found.append(AvoidableFlag(flag, passes, conflicts))
    return found


def _is_avoidable(conflict: Conflict) -> bool:
    if conflict.remedy is Remedy.TRUNCATE:
        return bool(conflict.stale)  # With no step in between, it is backpropagation through time.
    return conflict.certain and conflict.remedy in (Remedy.DETACH, Remedy.LABEL)


def _may_be_needed_unseen(facts: Facts, this: Pass, is_explained: bool) -> bool:
    """`is_explained`: a second pass in sight accounts for the flag."""
    run, event = this.run, this.event
    saved = {node for node in this.reach if node.saves and is_uncut(node)}
    saved = set(filter(weights_of(facts).is_live, saved)) or saved
    if event.creates_graph is not False or not saved or has_unseen_pass(facts, run):
        return True

    def holds_graph(*values: Value | None) -> bool:
        nodes = (node for value in values if value for node in nodes_in(value))
        return not saved.isdisjoint(upstream(nodes, is_uncut))

    through = passes_through(facts)
    for escape in run.all(Escape):
        is_forward = any(node in through for node in facts.nodes_at[escape.site.node])
        if (
            not is_forward
            and not hints.suggests_logging(escape.callee)
            and holds_graph(*escape.values)
        ):
            return True
    is_stepped = any(step.time > event.time for step in run.all(Step))
    if not (is_stepped or is_explained) and any(map(_may_bring_a_graph, this.reach)):
        return True
    if any(_hides_state(facts, node) for node in saved):
        return True
    if not run.is_open:
        return False
    stores = (*run.all(Write), *run.all(Append))
    kept = [s.value for s in stores if not isinstance(s.owner, Scope) or s.owner.is_module]
    has_other_passes = any(each.run is not run for each in passes_of(facts))
    # After a step, the graph is of little use to a caller.
    return (not (is_stepped or is_explained) or has_other_passes) and holds_graph(run.result, *kept)


def _may_bring_a_graph(node: Node) -> bool:
    return is_unknown(node) and node.op in (Op.ARGUMENT, Op.PART, Op.UNDEFINED)


def _hides_state(facts: Facts, node: Node) -> bool:
    """An unknown function may keep a graph from one call to the next. A plain model does not."""
    if node.op != Op.CALL or not node.doubtful or not weights_of(facts).is_live(node):
        return False
    holder = node.holder
    if holder is None or not weights_of(facts).is_network(holder):
        return True
    return any(hints.suggests_recurrence(getattr(each, "name", "")) for each in wholes(holder))
