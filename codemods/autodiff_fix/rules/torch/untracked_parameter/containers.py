"""Layers and parameters that a module holds only in a plain list or dict."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from autodiff_fix.execution.events import Escape, TreatedAsModel, Write
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import (
    Cut,
    HeapObject,
    Instance,
    Items,
    Model,
    Node,
    Op,
    Table,
    Unknown,
    Value,
    by_time,
    contents,
    identity,
    options_of,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.torch.events import Held
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner
from autodiff_fix.frameworks.torch.names import FORWARD_METHODS, TORCH
from autodiff_fix.rules.torch.untracked_parameter.handed_layers import (
    holds_handed_layers,
    is_declared_list,
    new_layers_handed_in,
)
from autodiff_fix.sources.sites import Site

_REGISTERS = re.compile(
    r"add_module|register_|setattr|Module(?:List|Dict)|Parameter(?:List|Dict)|Sequential"
    r"|(?<!flatten_)(?<!reset_)parameters\b|_modules|optim"
)
# Libraries keep their layers under the name that PyTorch does.
_LAYER_OF_A_LIBRARY = re.compile(r"\.nn\.(?:\w+\.)*[A-Z]\w*$")
_TRAINS = re.compile(r"(?i)opt|train|fit|learn|update|step|(?<!flatten_)(?<!reset_)param")
_FILLS = ("append", "extend", "insert")
_REPLACES_TRACKING = ("parameters", "named_parameters", "__setattr__")


class PlainContainer(NamedTuple):
    write: Write
    container: Items | Table | Unknown
    optimizer: HeapObject
    # Its layers were made by the module's caller.
    is_handed_in: bool = False


def is_module(value: Value | None) -> bool:
    return isinstance(value, Model) and value.is_network and value.framework == TORCH


def is_parameter(value: Value) -> bool:
    return isinstance(value, Node) and value.origin.op == Op.VARIABLE


def plain_containers_in(facts: Facts) -> Iterator[PlainContainer]:
    weights = weights_of(facts)
    for write in (each for run in facts.all_runs for each in run.all(Write)):
        model, container = write.owner, write.value
        if not isinstance(model, Instance) or not (
            isinstance(container, Items | Table)
            or (isinstance(container, Unknown) and model.imagined and is_declared_list(container))
        ):
            continue
        if not is_module(model) or not isinstance(write.site.node, ast.Attribute):
            continue
        if _extends_the_attribute(write):
            continue
        held = [identity(each) for each in contents(container) if _may_be_trained(facts, each)]
        parts = [e for e in held if isinstance(e, HeapObject) and _is_made_by(facts, e, model)]
        handed = [] if parts else new_layers_handed_in(facts, write, held)
        members = {e for each in (*parts, *handed) for e in weights.families.members(each)}
        trained = [
            optimizer
            for member in members
            if _is_trained(facts, member, model)
            for optimizer in weights.optimizers_of(member)
        ]
        if not trained and model.imagined and holds_handed_layers(write):
            trained = weights.optimizers_of(model)
        if not trained or _is_hidden_on_purpose(write) or _tracks_by_itself(model):
            continue
        inner = (part for each in held if isinstance(each, Layer) for part in _inside(each))
        holders: set[HeapObject] = {model} if isinstance(container, Unknown) else members
        if _is_reached_otherwise(facts, [container, *held, *inner], holders):
            continue
        if not (
            _is_asked_for_weights(facts, members)
            or any(map(_may_register, facts.mentions(write.name)))
        ):
            yield PlainContainer(write, container, min(trained, key=by_time), bool(handed))


def _is_trained(facts: Facts, member: HeapObject, model: Instance) -> bool:
    """A model that is run alone has no known loss, so it is enough that it applies the layer."""
    weights = weights_of(facts)
    for each in passes_by_owner(facts).get(member, ())[:1]:
        return any(node.weight_owner is member and weights.is_source(node) for node in each.reach)
    return model.imagined and member in _applied_with_graph(facts)


@derived
def _applied_with_graph(facts: Facts) -> set[HeapObject | None]:
    is_source = weights_of(facts).is_source
    nodes = [node for run in facts.runs for node in run.nodes]
    cut_off = (
        p for node in nodes if node.cut in (Cut.DETACH, Cut.NO_GRAD) for _, p in node.parents
    )
    applied = {node.weight_owner for node in nodes if node.op == Op.NETWORK and is_source(node)}
    return applied - {node.weight_owner for node in upstream(cut_off, is_uncut)}


def _may_be_trained(facts: Facts, value: Value) -> bool:
    if not isinstance(value, Unknown) or value.origin.op != Op.CALL:
        return is_module(value) or is_parameter(value)
    makers = [getattr(each, "name", "") for each in facts.callees(value.origin.site)]
    return bool(makers) and all(map(_LAYER_OF_A_LIBRARY.search, makers))


def _extends_the_attribute(write: Write) -> bool:
    """`self.blocks += [...]` keeps the type that it had, which may be a `ModuleList`."""
    statement = write.site.statement
    value = getattr(statement.node, "value", None)
    is_sum = isinstance(value, ast.BinOp) and statement.at(value.left).code == write.site.code
    return is_sum or isinstance(statement.node, ast.AugAssign)


def _is_made_by(facts: Facts, part: HeapObject, model: Instance) -> bool:
    """What is handed in has its own owner, and a copy of a model's part may be its target."""
    if (original := getattr(part, "copy_of", None)) is not None:
        is_template = original not in weights_of(facts).families.members(model)
        return is_template and _is_made_by(facts, original, model)
    return any(frame.receiver is model for frame in part.context.frame.stack())


def _is_hidden_on_purpose(write: Write) -> bool:
    """`self.teacher = [teacher]` is the idiom for that. No loop goes over such a list."""
    elements = getattr(getattr(write.site.parent.node, "value", None), "elts", ())
    uses = write.site.scope.parent.attributes(write.name)
    is_iterated = any(getattr(each.parent.node, "iter", None) is each.node for each in uses)
    return len(elements) == 1 and len(list(contents(write.value))) == 1 and not is_iterated


def _tracks_by_itself(model: Instance) -> bool:
    return any(name in cls.members for cls in model.of.lineage for name in _REPLACES_TRACKING)


def _may_register(mention: Site) -> bool:
    """By the text, since that statement may not have been run. A loop counts with its body."""
    statement = mention.statement
    is_attribute = isinstance(mention.node, ast.Attribute)
    if not is_attribute or isinstance(getattr(mention.node, "ctx", None), ast.Store):
        return False
    is_called = getattr(mention.parent.node, "func", None) is mention.node  # Such as `keys()`.
    if is_called or getattr(mention.parent.node, "attr", "") in _FILLS or _is_in_a_loss(mention):
        return False
    return bool(_REGISTERS.search(statement.file.lines_of(statement.node)))


def _is_reached_otherwise(facts: Facts, parts: list[Value], members: set[HeapObject]) -> bool:
    """As in a list of stages, each of which is made of layers that are attributes too."""
    return any(not _holders(facts).get(each, set()) <= members for each in parts)


@derived
def _holders(facts: Facts) -> dict[Value, set[HeapObject]]:
    """The models that have it as an attribute, and the events in which it goes out of sight."""
    found: dict[Value, set[HeapObject]] = defaultdict(set)
    for run in facts.all_runs:
        for write in (each for each in run.all(Write) if isinstance(each.owner, Model)):
            values = (identity(option) for _, option in options_of(write.value))
            for value in (each for each in values if not isinstance(each, Items | Table)):
                for each in (value, *(_inside(value) if isinstance(value, Layer) else ())):
                    found[each].add(write.owner)
        for escape in run.all(Escape):
            for value in escape.values[_only_works_on_first(escape) :]:
                for each in (value, *contents(value)):
                    found[identity(each)].add(escape)
        for held in run.all(Held):
            found[held.tensor.origin].add(held)
    return found


def _only_works_on_first(escape: Escape) -> bool:
    """As a module's own method does, or what sets its first weights. No other module gets it."""
    first, *others = escape.values
    call, name = escape.site.node, escape.callee
    if name in (*FORWARD_METHODS, "__init__", "setattr"):
        return True
    is_method = isinstance(call, ast.Call) and len(others) == len(call.args) + len(call.keywords)
    is_alone = not any(isinstance(each, Model) for each in others)
    is_for_training = _TRAINS.search(name)
    sets_weights = "init" in hints.words_of(name)
    return is_module(first) and is_alone and (is_method or sets_weights) and not is_for_training


def _inside(layer: Layer) -> set[Value]:
    found: set[Value] = set()
    pending = [layer]
    while pending:
        parts = {identity(each) for part in pending.pop().parts for each in contents(part)} - found
        found |= parts
        pending += (each for each in parts if isinstance(each, Layer))
    return found


def _is_asked_for_weights(facts: Facts, members: set[HeapObject]) -> bool:
    """Other than by a loss, or by one of them as it sets its first values."""
    asked = (
        each for run in facts.all_runs for e in members for each in run.about(TreatedAsModel, e)
    )
    return any(
        not _is_in_a_loss(each.site)
        and members.isdisjoint(frame.receiver for frame in each.context.frame.stack())
        for each in asked
    )


def _is_in_a_loss(site: Site) -> bool:
    """There, weights are asked for to penalise them."""
    return hints.suggests_loss(getattr(site.scope.node, "name", ""))
