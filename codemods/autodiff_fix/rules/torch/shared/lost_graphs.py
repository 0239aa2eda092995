"""Graphs that may reach a pass by a way that the run did not follow."""

from __future__ import annotations

import ast
import math

from autodiff_fix.execution.context import loop_between
from autodiff_fix.execution.events import InPlace, Write
from autodiff_fix.execution.facts import Facts, derived_for
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Cut, Node, Op, nodes_in
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.names import METADATA
from autodiff_fix.frameworks.torch.events import Backward
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.losses import terms_of_losses
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_between, passes_through
from autodiff_fix.frameworks.torch.facts.storage import Storages
from autodiff_fix.sources.ast_queries import AnyFunction, last_name, names_read, own_nodes

# An array may hold a tensor as an object, and `x.new(tensor)` is an alias of that tensor.
_MAY_KEEP = ("set_item", "new")


def may_share_a_lost_graph(facts: Facts, this: Pass) -> bool:
    """Whether a later pass may go through a graph that the run lost track of."""
    later = passes_between(facts, this.run, this.event.time, math.inf)
    if not later:
        return False
    are_in_later_rounds = all(loop_between(this.event, each.event) for each in later)
    loop = loop_between(this.event, later[0].event) if are_in_later_rounds else None
    made_by = loop.started if loop else this.event.time
    lost = (each for each in _lost_tensors(facts, this.run) if each.time < later[-1].event.time)
    return any(each.origin.time < made_by for each in lost) or _misses_a_write(facts, this)


@derived_for
def _lost_tensors(facts: Facts, run: Execution) -> list[Node]:
    """Results with a graph that are read, and then are seen to reach neither a pass nor a cut."""
    is_live, through = weights_of(facts).is_live, passes_through(facts)
    # Under `no_grad` a call may give its argument back.
    cuts = (e for e in run.nodes if e.cut and e.cut is not Cut.NO_GRAD and e.op not in _MAY_KEEP)
    cut_off = set(upstream(cuts, lambda node: True))
    reads = [
        each
        for each in run.nodes
        if each.op == Op.USE and not (each in through or each in cut_off or _only_looks(each))
    ]
    names = {name for each in _functions_not_run(run) for name in names_read(each)}
    if _looks_up_by_text(run):
        names |= {each.name for each in run.all(Write)}
    closed_over = (n for each in run.all(Write) if each.name in names for n in nodes_in(each.value))
    return [
        each
        for each in (*reads, *closed_over)
        if is_live(each) and each.origin.parents and each.origin not in terms_of_losses(facts)
    ]


def _looks_up_by_text(run: Execution) -> bool:
    """Whether a pass may start from whatever a string names."""
    roots = (root for each in run.all(Backward) for _, root in each.roots)
    return any(map(_opens_the_scope, run.nodes)) or any(
        each.op == Op.CALL and each.site.code.startswith("eval(")
        for each in upstream(roots, is_uncut)
    )


def _opens_the_scope(node: Node) -> bool:
    match node.site.node:
        case ast.Call(ast.Name("exec")) | ast.Call(ast.Name("locals" | "vars"), []):
            return True
    return False


def _functions_not_run(run: Execution) -> set[ast.AST]:
    entered = {e.function.node if e.function else e.file.tree for e in run.frames}
    lambdas = {e for scope in entered for e in own_nodes(scope) if isinstance(e, ast.Lambda)}
    return {e.node for e in run.skipped if isinstance(e.node, AnyFunction)} | (lambdas - entered)


def _only_looks(read: Node) -> bool:
    """It goes to a log or a caller, or is asked for its shape."""
    around = read.site.parent
    while isinstance(around.node, ast.Tuple):
        around = around.parent
    name = last_name(around.node)
    is_used_up = name in METADATA or hints.suggests_logging(name)
    return is_used_up or isinstance(around.node, ast.Return | ast.FormattedValue)


def _misses_a_write(facts: Facts, this: Pass) -> bool:
    """One made through another name for a tensor on the way adds a graph that was not followed."""
    storages, is_live = Storages(), weights_of(facts).is_live
    reached = {storages.of(node) for node in this.reach if is_uncut(node)}
    return any(
        is_live(node) and node.origin not in this.reach
        for write in this.run.between(InPlace, 0, this.event.time)
        if write.is_recorded and storages.of(write.target) in reached
        for value in write.operands
        for node in nodes_in(value)
    )
