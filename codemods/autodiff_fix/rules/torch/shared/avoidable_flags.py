"""Which retained graphs are needed by no pass, in sight or out of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from autodiff_fix.execution.events import Append, Escape, Write
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import is_uncut, is_unknown, terms, upstream, wholes
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import NONE, Node, Number, Op, Scope, Value, by_time, nodes_in
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Step
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.conflicts import Conflict, Remedy, conflicts_in
from autodiff_fix.frameworks.torch.facts.escapes import has_unseen_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_run, passes_of, passes_through
from autodiff_fix.frameworks.torch.facts.skipped_uses import skipped_training_on
from autodiff_fix.frameworks.torch.facts.stale_weights import stale_in
from autodiff_fix.rules.torch.shared.lost_graphs import may_share_a_lost_graph
from autodiff_fix.sources.ast_queries import is_true, last_name
from autodiff_fix.sources.sites import Site


class AvoidableFlag(NamedTuple):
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
    # Where weights change under a graph, a flag was an attempt to get past that error.
    troubled = {p.run for p, stale in stale_in(facts).items() if any(s.certain for s in stale)}
    found = []
    for flag, passes in by_flag.items():
        conflicts = [conflict for each in passes for conflict in following[each]]
        is_explained = bool(conflicts)
        if not is_explained and passes[0].run in troubled:
            continue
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

    if not saved.isdisjoint(_handed_on(facts, run)):
        return True
    if run.is_open and run.frames and min(map(by_time, saved)) < run.frames[0].started:
        return True  # The graph is older than the call, which may well be repeated.
    is_stepped = any(step.time > event.time for step in run.all(Step)[-1:])
    if not (is_stepped or is_explained) and any(map(_may_bring_a_graph, this.reach)):
        return True
    if not is_explained and (
        _may_share_an_unseen_graph(facts, this)
        or may_share_a_lost_graph(facts, this)
        or _is_needed_under_other_settings(facts, this, saved)
    ):
        return True
    if any(_hides_state(facts, node) for node in saved) or any(map(_calls_a_closure, this.reach)):
        return True
    if not run.is_open:
        return False
    # After a step, the graph is of little use to a caller.
    is_of_use = not (is_stepped or is_explained) or len(passes_by_run(facts)) > 1
    is_of_use |= not is_explained and _returns_another_loss(facts, run, saved)
    return is_of_use and not saved.isdisjoint(_left_to_caller(facts, run))


def _returns_another_loss(facts: Facts, run: Execution, saved: set[Node]) -> bool:
    """One that no pass in sight starts from, and that is more than a sum of those that one does."""
    is_live, through = weights_of(facts).is_live, passes_through(facts)
    losses = (e for e in nodes_in(run.result or NONE) if hints.has_loss_in_name(e.site.code))
    own = (each for each in terms(losses, is_live) if each.origin not in through)
    return not saved.isdisjoint(_graphs_in(own))


def _is_needed_under_other_settings(facts: Facts, this: Pass, saved: set[Node]) -> bool:
    """A skipped branch gives this graph to another loss, or one from before the loop to this."""
    if not this.run.skipped:
        return False
    around = this.event.context.iterations
    older = between(
        _graphs_in_no_pass(facts, this.run), 0, around[-1].loop.started if around else 0
    )
    return any(skipped_training_on(facts, list(each)) for each in (saved, older) if each)


@derived_for
def _graphs_in_no_pass(facts: Facts, run: Execution) -> list[Node]:
    saving = (each for each in run.nodes if each.saves and each not in passes_through(facts))
    return sorted(filter(weights_of(facts).is_live, saving), key=by_time)


def _may_share_an_unseen_graph(facts: Facts, this: Pass) -> bool:
    """With a later pass, behind what the caller has passed or unseen code has returned."""
    given, event = unseen_inputs_of(facts, this), this.event
    if given and not any(_applies_a_model(facts, node) for node in this.reach):
        return True  # The whole graph is another's, as in a helper that is given the loss.
    computed = (e for e in given if not (hints.suggests_data(e.name) or _is_setting(this, e)))
    others = (each.event for node in computed for each in passes_through(facts)[node])
    return any(each.time > event.time and each.site != event.site for each in others)


def _is_setting(this: Pass, node: Node) -> bool:
    """What an object was made with, and only adds or scales by, as it does by a discount."""
    *_, root = wholes(node.origin)
    function, users = root.context.frame.function, this.run.users_of(node.origin)
    is_from_set_up = function is not None and function.name == "__init__"
    return is_from_set_up and all(each.op in (Op.USE, "mul", "div", "sub", "add") for each in users)


def _applies_a_model(facts: Facts, node: Node) -> bool:
    owner = node.weight_owner if node.op == Op.CALL else None
    is_unknown_model = owner is not None and not hints.suggests_loss(getattr(owner, "name", ""))
    return is_unknown_model or weights_of(facts).is_source(node)


@derived_for
def unseen_inputs_of(facts: Facts, this: Pass) -> set[Node]:
    """In a whole program that applies its own networks, the unknown values are data or settings."""
    if not this.run.is_open and any(map(weights_of(facts).is_source, this.reach)):
        return set()
    unknown = (each for each in this.reach if is_unknown(each) and is_uncut(each))
    given = (each for each in unknown if _may_bring_a_graph(each) or each.op == Op.ELEMENT)
    # What is plain comes from a framework's loader, or from the command line.
    return {e for e in given if all(getattr(w, "op", "") != Op.PLAIN for w in wholes(e))}


@derived_for
def _handed_on(facts: Facts, run: Execution) -> set[Node]:
    """The graphs that go to unseen code, other than a logger or a part of a forward pass."""
    through = passes_through(facts)
    return _graphs_in(
        value
        for escape in run.all(Escape)
        if not hints.suggests_logging(escape.callee)
        and not any(node in through for node in facts.nodes_at[escape.site.node])
        for value in escape.values
    )


@derived_for
def _left_to_caller(facts: Facts, run: Execution) -> set[Node]:
    stores = (*run.all(Write), *run.all(Append))
    kept = [s.value for s in stores if not isinstance(s.owner, Scope) or s.owner.is_module]
    return _graphs_in([run.result or NONE, *kept])


def _graphs_in(values: Iterable[Value]) -> set[Node]:
    return set(upstream((node for value in values for node in nodes_in(value)), is_uncut))


def _may_bring_a_graph(node: Node) -> bool:
    return is_unknown(node) and node.op in (Op.ARGUMENT, Op.PART, Op.UNDEFINED)


def _calls_a_closure(node: Node) -> bool:
    """A caller's function that is given no tensor may compute from a graph that was made once."""
    inputs = [parent for _, parent in node.parents if not isinstance(parent, Number)]
    is_closure = node.op == Op.CALL and len(inputs) == 1 and _is_callee(inputs[0], node)
    return is_closure and not _steps_an_environment(inputs[0])


def _steps_an_environment(method: Node) -> bool:
    """One that was made from plain settings, as by `gym.make`, has nothing with a graph."""
    owner = method.whole
    is_made = owner is not None and owner.op == Op.CALL and not owner.parents
    return is_made and method.name == "step"


def _is_callee(given: Node, call: Node) -> bool:
    return _may_bring_a_graph(given) and given.name == last_name(call.site.node)


def _hides_state(facts: Facts, node: Node) -> bool:
    """An unknown function may keep a graph from one call to the next. A plain model does not."""
    if node.op != Op.CALL or not node.doubtful or not weights_of(facts).is_live(node):
        return False
    owner = node.weight_owner
    if owner is None or not weights_of(facts).is_network(owner):
        return True
    return any(hints.suggests_recurrence(getattr(each, "name", "")) for each in wholes(owner))
