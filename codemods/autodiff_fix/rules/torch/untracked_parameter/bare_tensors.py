"""Tensors that a module computes with and asks gradients for, but that are no parameters."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autodiff_fix.execution.events import Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.values import WRAPPED, Node, Op
from autodiff_fix.frameworks.common.unseen_code import mentions_nearby
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner
from autodiff_fix.rules.torch.untracked_parameter.containers import is_module
from autodiff_fix.sources.ast_queries import is_written
from autodiff_fix.sources.sites import Site

# Zeros may be a first state, and data may be marked for a derivative by the input.
_FIRST_VALUES = ("rand", "randn", "ones")
_USES_GRADIENT = re.compile(r"(?i)grad\b(?!=True)|optim|param")


def bare_tensors_in(facts: Facts) -> Iterator[Write]:
    for write in (each for run in facts.all_runs for each in run.all(Write)):
        if not (is_module(write.owner) and isinstance(write.value, Node)):
            continue
        leaf, maker = write.value.origin, getattr(write.site.scope.node, "name", "")
        if not leaf.is_leaf or leaf.op == Op.VARIABLE or maker != "__init__":
            continue
        is_weight = any(each.op in _FIRST_VALUES for each in upstream([leaf], lambda node: True))
        number = getattr(leaf.cells.get(WRAPPED), "value", None)
        is_weight |= isinstance(number, float) and number != 0
        is_used = leaf in passes_by_owner(facts)
        if is_weight and is_used and leaf.context.frame is write.context.frame:
            others = (e for e in mentions_nearby(facts, (write.name,)) if e != write.site)
            if all(_only_computes(each, write.site) for each in others):
                yield write


def _only_computes(mention: Site, made: Site) -> bool:
    """Other code may hand it to an optimizer, read its gradient or put a state in its place."""
    is_own = mention.file is made.file and mention.scope.parent == made.scope.parent
    is_passed_on = isinstance(mention.parent.node, ast.List | ast.Tuple | ast.Dict | ast.Return)
    if not is_own or is_passed_on or is_written(mention.node):
        return False
    return not _USES_GRADIENT.search(mention.statement.code)
