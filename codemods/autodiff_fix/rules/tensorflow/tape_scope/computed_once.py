"""Tensors that a Keras layer computes from its weights as it is set up, and so under no tape."""

from __future__ import annotations

import re
from collections.abc import Iterator

from autodiff_fix.execution.events import Read
from autodiff_fix.execution.facts import Facts, count_in_files
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import (
    NONE,
    Const,
    HeapObject,
    Instance,
    Node,
    Op,
    Tensor,
    nodes_in,
)
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.common.unseen_code import is_set_outside
from autodiff_fix.frameworks.keras.facts.version import is_pinned_to_tensorflow_1
from autodiff_fix.frameworks.keras.names import KERAS
from autodiff_fix.rules.records import Fault
from autodiff_fix.sources.sites import Site

_SET_UP = ("__init__", "build")
# In a session's graph, such a tensor is computed again at each step.
_OF_SESSIONS = re.compile(r"Session\(|placeholder\(|disable_eager|disable_v2|import backend as")


def computed_once_in(facts: Facts) -> Iterator[Fault]:
    for run in facts.runs:
        for read in run.all(Read):
            layer = read.owner
            if not (isinstance(layer, Instance) and layer.framework == KERAS):
                continue
            tensors = (each.origin for each in nodes_in(read.value) if isinstance(each, Tensor))
            computed = [each for each in tensors if each.parents]
            if not computed or _method_of(read, layer) != "call":
                continue
            for made in computed:
                weight = _untrained_behind(made, layer)
                if weight and not _may_be_computed_again(facts, read):
                    yield _fault(read, made, weight)


def _method_of(thing: HeapObject, layer: Instance) -> str:
    """The innermost of `call` and the set-up methods in which the layer did it."""
    frames = (each for each in thing.context.frame.stack() if each.receiver is layer)
    names = (each.function.name for each in frames if each.function)
    return next((name for name in names if name in ("call", *_SET_UP)), "")


def _untrained_behind(made: Node, layer: Instance) -> Node | None:
    def is_set_up(node: Node) -> bool:
        return _method_of(node, layer) in _SET_UP

    behind = upstream([made], lambda node: is_uncut(node) and not node.doubtful and is_set_up(node))
    made_there = (each for each in behind if each.op == Op.VARIABLE and is_set_up(each))
    weights = (e for e in made_there if e.cells.get("trainable", NONE) in (NONE, Const(True)))
    return next((each for each in weights if _serves_set_up_only(each, layer)), None)


def _serves_set_up_only(weight: Node, layer: Instance) -> bool:
    """By the text, since another method that trains it may not have been run."""
    names = [name for name, value in layer.cells.items() if weight in nodes_in(value)]
    classes = [Site(cls.file, cls.node) for cls in layer.of.lineage]
    users = (each.scope.node for cls in classes for name in names for each in cls.attributes(name))
    is_frozen = any("trainable=False)" in cls.code for cls in classes)
    return bool(names) and not is_frozen and all(getattr(e, "name", "") in _SET_UP for e in users)


def _may_be_computed_again(facts: Facts, read: Read) -> bool:
    if is_pinned_to_tensorflow_1(facts.index, read.site.file.path):
        return True
    return is_set_outside(facts, read.name, _SET_UP) or bool(count_in_files(facts, _OF_SESSIONS))


def _fault(read: Read, made: Node, weight: Node) -> Fault:
    return Fault(
        at=made.site.span,
        message=f"`{read.site.text}` is computed from a weight once, as the layer is set up",
        why="no tape records that, so the weight gets no gradient, and the value never changes.",
        label="a constant from here on",
        notes=(Note(weight.site.span, "this is never trained"), Note(read.site.span, "used here")),
        advice=f"compute `{read.site.text}` in `call`",
        reference=Reference.CONNECTED,
    )
