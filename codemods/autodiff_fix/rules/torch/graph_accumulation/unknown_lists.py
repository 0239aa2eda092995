"""Whether what a caller or a base class provides is a list that only grows, judged by the text."""

from __future__ import annotations

import ast

from autodiff_fix.execution.context import Loop
from autodiff_fix.execution.events import AppendToUnknown
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.runs import Execution
from autodiff_fix.frameworks.common import hints
from autodiff_fix.index.vocabulary import words
from autodiff_fix.sources.ast_queries import is_written, last_name
from autodiff_fix.sources.sites import Site

_KEEPS_ENTRIES = words("append extend items keys values get")
_READS = words("len sum min max mean average median stack tensor array enumerate zip sorted")
# With these, the object may be a meter that takes the number, or a window.
_OTHER_KINDS = ("def append(", "deque(")


def is_plain_history(facts: Facts, run: Execution, store: AppendToUnknown, loop: Loop) -> bool:
    receiver = store.site.child("func").child("value")
    if hints.suggests_meter(last_name(receiver.node)):
        return False
    if any(facts.index.files_with(store.site.file.path, each) for each in _OTHER_KINDS):
        return False
    frames = (e for e in run.frames if loop.started <= e.started <= loop.ended and e.function)
    code = {loop.site, *(each.function.site for each in frames if each.function)}
    uses = (
        use
        for name in _names_in(receiver.node)
        for each in code
        for use in (*each.names(name), *each.attributes(name))
    )
    return not any(map(_may_shorten, uses))


def _names_in(path: ast.AST) -> list[str]:
    """`stats` and `losses` for `self.stats.losses[key]`."""
    match path:
        case ast.Name(name):
            return [] if name == "self" else [name]
        case ast.Attribute(whole, name):
            return [*_names_in(whole), name]
        case ast.Subscript(whole):
            return _names_in(whole)
    return []


def _may_shorten(use: Site) -> bool:
    """It is replaced, has another method called, or goes to a function."""
    while isinstance(use.parent.node, ast.Attribute | ast.Subscript):
        if use.parent.node.value is not use.node:
            return False
        use = use.parent
    around = use.parent.parent.node if isinstance(use.parent.node, ast.keyword) else use.parent.node
    if not isinstance(around, ast.Call):
        return is_written(use.node) and not isinstance(around, ast.AugAssign)
    name = last_name(around)
    if around.func is use.node:
        return name not in _KEEPS_ENTRIES
    return name not in _READS and not hints.suggests_logging(name)
