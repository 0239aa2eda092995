"""Tensors that a module computes with and asks gradients for, but that are no parameters."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autodiff_fix.execution.events import Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.values import WRAPPED, Node, Op
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.unseen_code import mentions_nearby
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner
from autodiff_fix.index.vocabulary import words
from autodiff_fix.rules.torch.untracked_parameter.containers import is_module
from autodiff_fix.sources.ast_queries import is_written, last_name
from autodiff_fix.sources.sites import Site

# Zeros may be a first state, and data may be marked for a derivative by the input.
_FIRST_VALUES = ("rand", "randn", "ones", "normal", "empty")
_BLANKS = ("zeros", "full", "Tensor", "FloatTensor", Op.PLAIN)
_OF_WEIGHTS = words("weight weights bias biases w b kernel gamma beta alpha scale embedding")
_USES_GRADIENT = re.compile(r"(?i)grad\b(?!=True)|optim|(?<![a-z])param")


def bare_tensors_in(facts: Facts) -> Iterator[Write]:
    for write in (each for run in facts.all_runs for each in run.all(Write)):
        if not (is_module(write.owner) and isinstance(write.value, Node)):
            continue
        leaf, maker = write.value.origin, getattr(write.site.scope.node, "name", "")
        if not leaf.is_leaf or leaf.op == Op.VARIABLE or maker != "__init__":
            continue
        makers = {each.op for each in upstream([leaf], lambda node: True)}
        is_named = not _OF_WEIGHTS.isdisjoint(hints.words_of(write.name))
        is_weight = not makers.isdisjoint((*_FIRST_VALUES, *_BLANKS * is_named))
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
    is_on_self = last_name(getattr(mention.node, "value", mention.node)) == "self"
    if is_written(mention.node):
        return is_on_self and not is_own  # Another class has an attribute of that name.
    user = mention.parent
    is_joined = last_name(user.parent.node) in ("cat", "stack")
    if isinstance(user.node, ast.List | ast.Tuple | ast.Dict | ast.Return) and not is_joined:
        return False
    is_local = is_on_self or isinstance(user.node, ast.Attribute)
    return is_local and not _USES_GRADIENT.search(mention.statement.code)
