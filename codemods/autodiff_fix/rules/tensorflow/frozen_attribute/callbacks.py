"""A callback that sets what a traced layer reads, where the `fit` that joins them is not seen."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.events import Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import upstream, wholes
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Const, Node, Op
from autodiff_fix.frameworks.common.unseen_code import mentions_nearby
from autodiff_fix.frameworks.keras.names import CALLBACK_HOOKS
from autodiff_fix.sources.ast_queries import is_written, last_name
from autodiff_fix.sources.sites import Site

_TRACED_METHODS = ("call", "train_step")
_KEEPS_NO_GRAPH = ("run_eagerly", "functions_eagerly", "KERAS_BACKEND")
_SEES_NEW_VALUES = re.compile(r"py_function|numpy_function|dynamic=True|\.numpy\(|__setattr__")


def set_by_callbacks(facts: Facts) -> Iterator[tuple[Write, Site]]:
    """Each assignment, with a place where a layer or a model of the project reads that name."""
    writes = {
        e.site: e for run in facts.runs for e in run.all(Write) if _is_schedule(facts, run, e)
    }
    if not writes or _may_run_eagerly(facts):
        return
    for write in writes.values():
        mentions = mentions_nearby(facts, (write.name,))
        is_property = any(not isinstance(each.node, ast.Attribute) for each in mentions)
        reads = list(filter(_is_read_in_a_layer, mentions))
        classes = (each.file.lines_of(each.scope.parent.node) for each in reads)
        if reads and not (is_property or any(map(_SEES_NEW_VALUES.search, classes))):
            yield write, reads[0]


def _may_run_eagerly(facts: Facts) -> bool:
    """So may a loop of the project's own, which calls the hooks itself."""
    if any(facts.index.files_with(facts.files_run[0].path, each) for each in _KEEPS_NO_GRAPH):
        return True
    uses = (each for hook in CALLBACK_HOOKS for each in mentions_nearby(facts, (hook,)))
    return any(isinstance(e.node, ast.Attribute) and "super" not in e.code for e in uses)


def _is_schedule(facts: Facts, run: Execution, write: Write) -> bool:
    """Not a mode that is there before the first trace, nor a value that is put back."""
    hooks = (
        e for e in write.context.frame.stack() if e.function and e.function.name in CALLBACK_HOOKS
    )
    if not (isinstance(write.owner, Node) and any(hooks) and _is_in_fitted_model(write.owner)):
        return False
    others = (each for each in run.at(Write, write.owner, write.name) if each.site != write.site)
    is_put_back = any(facts.conditions.compatible(each.guard, write.guard) for each in others)
    return not (is_put_back or (isinstance(write.value, Const) and write.guard == ALWAYS))


def _is_in_fitted_model(owner: Node) -> bool:
    """It is the callback's `self.model`, or a layer of that."""
    behind = upstream(
        [owner], lambda node: node.op != Op.CALL or last_name(node.site.node) == "get_layer"
    )
    holders = {whole for each in behind for whole in wholes(each.origin)}
    is_copy = any(
        each.op == Op.CALL and last_name(each.site.node) != "get_layer" for each in behind
    )
    names = {each.site.code for each in holders}
    return "self.model" in names and "self.model.optimizer" not in names and not is_copy


def _is_read_in_a_layer(mention: Site) -> bool:
    node, method = mention.node, mention.scope
    if not isinstance(node, ast.Attribute) or last_name(node.value) != "self" or is_written(node):
        return False
    is_own = any(is_written(each.node) for each in method.parent.attributes(node.attr))
    is_traced = getattr(method.node, "name", "") in _TRACED_METHODS
    return is_own and is_traced and "keras" in mention.file.source.text
