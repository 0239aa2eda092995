"""Whether a store in a loop adds to what it held, as a total or a history does."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from itertools import takewhile

from autodiff_fix.execution.certainty import happen_together, is_usual_repeat
from autodiff_fix.execution.context import Loop
from autodiff_fix.execution.events import Access, Append, Delete, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import (
    comes_from_skipped_call,
    is_linear,
    is_uncut,
    is_unknown,
    upstream,
)
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import Items, Node, Op, Table, nodes_in
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.names import KEEPS_IDENTITY, TENSOR_METHODS
from autodiff_fix.frameworks.torch.events import Backward, GradientRead
from autodiff_fix.frameworks.torch.facts.frames import is_forward_pass, is_in_model
from autodiff_fix.frameworks.torch.facts.losses import terms_of_losses
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.frameworks.torch.facts.scalars import needs_a_tensor, python_operands
from autodiff_fix.frameworks.torch.facts.unused_losses import left_untrained_by
from autodiff_fix.interpreter.containers import ITEM
from autodiff_fix.sources.ast_queries import is_written, last_name, names_read, names_written
from autodiff_fix.sources.sites import Site

# A tensor that is overwritten in place keeps its old graph behind the new one.
_JOINS = ("cat", "set_item", "copy", "fill")


def grows(facts: Facts, run: Execution, earlier: Access, store: Access, loop: Loop) -> bool:
    """Whether the store adds a graph to those of the earlier iterations, for no visible purpose."""
    is_live = weights_of(facts).is_live
    values = [
        value
        for value in filter(is_live, nodes_in(store.value))
        if value.origin.detached_at is None
        and not _has_detached_part(value)
        and any(is_live(each) and _is_tensor(facts, run, each) for each in python_operands(value))
    ]
    if not values or not (
        facts.conditions.go_together(earlier.guard, store.guard)
        or happen_together(facts.conditions, earlier.guard, store.guard)
        or is_usual_repeat(facts, earlier, store)
    ):
        return False
    if _is_cut_where_it_can_be(store, is_live):
        return False
    if any(run.about(GradientRead, node.origin) for node in values):
        return False  # It is kept for its `.grad`.
    if any(left_untrained_by(facts, node) for node in values):
        return False  # It was meant for a pass, which is another fault.
    if _builds_one_graph(run, store, loop) or _is_latest_few(store):
        return False
    if isinstance(store, Write) and isinstance(store.owner, Items | Table) and store.name == ITEM:
        is_emptied = any(each.owner is store.owner for each in run.during(Delete, loop))
        if _has_new_key_each_round(store, loop) and not is_emptied:
            return True
    if isinstance(store, Append):
        is_emptied = any(each.owner is store.owner for each in run.during(Delete, loop))
        writes = between(run.at(Write, store.owner, store.name), loop.started, loop.ended + 1)
        is_replaced = any(not any(map(is_live, nodes_in(each.value))) for each in writes)
        return not (getattr(store.owner, "bounded", False) or is_emptied or is_replaced)
    trains = run.between(Backward, earlier.time, store.time)
    if trains and _is_state_that_no_pass_reaches(facts, earlier, store, values):
        return True
    summed = upstream(values, lambda node: is_joined_or_added(node, is_live))
    # The best loss so far is the earlier value or a new one, and never both.
    combined = (each for each in summed if not _only_passes_on(each))
    parts = upstream(combined, lambda node: is_joined_or_added(node, is_live))
    return not set(nodes_in(earlier.value)).isdisjoint(parts)


def _has_detached_part(value: Node) -> bool:
    """As after `output["loss"] = output["loss"].detach()`, on an object that is not known."""
    parts = value.origin.cells.values() if is_unknown(value.origin) else ()
    return any(isinstance(each, Node) and each.cut and each.parents for each in parts)


def _is_cut_where_it_can_be(store: Access, is_live: Callable[[Node], bool]) -> bool:
    """As in `x.item() if x.dim() == 0 else x`: the other arm is for what has no graph."""
    operands = [each for value in nodes_in(store.value) for each in python_operands(value)]
    cuts = (each for each in operands if each.cut and each.parents)
    asked = {each.parents[0][1].origin for each in cuts if _follows_a_question(each)}
    fresh = (each for each in operands if each.context.iterations == store.context.iterations)
    return bool(asked) and all(each in asked for each in fresh if is_live(each))


def _follows_a_question(cut: Node) -> bool:
    """Whether a test of the very tensor, or a `try`, decides on the cut."""
    tensor = ast.dump(cut.parents[0][1].site.node)
    for around in takewhile(lambda each: each != cut.site.scope, cut.site.ancestors()):
        match around.node:
            case ast.If(test=test) | ast.IfExp(test=test) | ast.Match(subject=test):
                return any(tensor in ast.dump(each) for each in _behind_flags(around.at(test)))
            case ast.Try():
                return True
    return False


def _behind_flags(test: Site) -> Iterator[ast.AST]:
    """The test, and what its function assigns to the names in it."""
    yield test.node
    uses = (each for name in names_read(test.node) for each in test.scope.names(name))
    statements = (each.statement.node for each in uses if is_written(each.node))
    yield from (each.value for each in statements if isinstance(each, ast.Assign))


def _is_state_that_no_pass_reaches(
    facts: Facts, earlier: Access, store: Access, values: list[Node]
) -> bool:
    """Such as a running product or maximum, or a memory that is only read detached."""
    old, through = nodes_in(earlier.value), passes_through(facts)
    if any(each.origin in through for each in (*old, *values)):
        return False
    computed = (e for e in upstream(values, _only_passes_on) if not _only_passes_on(e))
    behind = upstream(
        (each for each in computed if each.time > earlier.time),
        lambda node: node.time > earlier.time and is_uncut(node) and not node.doubtful,
    )
    return not set(old).isdisjoint(behind)


def _only_passes_on(node: Node) -> bool:
    """Python's own `max` and `min` give one of their arguments, and `x.sum()` adds no other."""
    if len(node.parents) == 1 and node.op in ("sum", "mean"):
        return True
    is_pick = getattr(getattr(node.site.node, "func", None), "id", "") in ("max", "min")
    return is_pick or node.op in (Op.USE, Op.MERGE)


def is_joined_or_added(node: Node, varies: Callable[[Node], bool]) -> bool:
    return is_linear(node, varies) or node.op in _JOINS


def _is_latest_few(store: Access) -> bool:
    """As in `history = history[-10:]`."""
    match store.site.statement.node:
        case ast.Assign(value=ast.Subscript(slice=ast.Slice(lower=ast.UnaryOp(ast.USub())))):
            return isinstance(store.value, Items)
    return False


def _has_new_key_each_round(store: Access, loop: Loop) -> bool:
    """As in `history[step] = loss`, where the loop counts `step` up."""
    key, header = getattr(getattr(store.site.node, "slice", None), "id", ""), loop.site.node
    if store.context.iterations[-1].loop is not loop or store.site.scope != loop.site.scope:
        return False
    stores = [each.parent.node for each in loop.site.names(key) if is_written(each.node)]
    is_counted = isinstance(header, ast.For) and last_name(header.iter) in ("range", "trange")
    return len(stores) == 1 and (
        isinstance(stores[0], ast.AugAssign) or (is_counted and stores[0] is header)
    )


def _is_tensor(facts: Facts, run: Execution, value: Node) -> bool:
    """One of several results of unseen code may be anything, until it is used as a tensor."""
    origin = value.origin
    if not is_unknown(origin) or origin.op not in (Op.ELEMENT, Op.PART):
        return True
    uses = (e for e in run.users_of(origin) if e.op != Op.CALL and needs_a_tensor(e, origin))
    is_foreign = not comes_from_skipped_call(origin)
    return (
        any(not each.cut or each.op == "item" for each in uses)
        or origin in terms_of_losses(facts)
        or (is_foreign and any(map(hints.suggests_loss, (value.site.text, origin.name))))
    )


def _builds_one_graph(run: Execution, store: Access, loop: Loop) -> bool:
    """Whether the loop is a part of one forward pass, so that the next call starts afresh.

    It is if a `forward` makes the total or the list, or a method that goes over the model's parts,
    or if it goes over weights, as for a penalty.
    """
    frames = [each for each in loop.frame.stack() if is_in_model(each)]
    owner = store.owner
    is_fresh = any(each.scope is owner or each in owner.context.frame.stack() for each in frames)
    is_over_weights = any(
        node.op == Op.WEIGHT and node.site.is_inside(loop.site)
        for node in upstream(nodes_in(store.value), lambda each: not each.weight_owner)
    ) and not any(
        each.op in (Op.NETWORK, Op.CALL) for each in run.nodes_between(loop.started, store.time)
    )
    is_forward = is_fresh and (any(map(is_forward_pass, frames)) or _applies_its_items(loop))
    return not run.during(Backward, loop) and (is_forward or is_over_weights)


def _applies_its_items(loop: Loop) -> bool:
    """As a flow does, which adds up what each of `self.layers` gives."""
    header = loop.site.node
    if not isinstance(header, ast.For) or "self." not in ast.unparse(header.iter):
        return False
    items = names_written(header.target)
    calls = (each for each in ast.walk(header) if isinstance(each, ast.Call) and each.args)
    return any(
        names_read(call.func) & items and last_name(call) not in TENSOR_METHODS | KEEPS_IDENTITY
        for call in calls
    )
