"""Weights that a model uses, and that are missing from the lists by which it is trained."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from autodiff_fix.execution import operations
from autodiff_fix.execution.events import Access, Append, Overwrite, Write
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import (
    NONE,
    Const,
    HeapObject,
    Instance,
    Model,
    Node,
    Op,
    Value,
    contents,
    identity,
    nodes_in,
)
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.keras.facts.variable_creation import creations_like, is_conditional
from autodiff_fix.frameworks.keras.facts.version import keras_version
from autodiff_fix.frameworks.keras.names import KERAS
from autodiff_fix.frameworks.tensorflow.events import Creation, GradientCall
from autodiff_fix.frameworks.tensorflow.facts.tapes import families_of
from autodiff_fix.frameworks.tensorflow.facts.variables import is_tf_variable
from autodiff_fix.frameworks.tensorflow.names import ALL_WEIGHTS
from autodiff_fix.index.vocabulary import words
from autodiff_fix.sources.ast_queries import is_written, last_name
from autodiff_fix.sources.sites import Site

# Given a variable, these may train it, or put it among those that are trained.
_COLLECTS = words("append extend insert add gradient jacobian minimize apply apply_gradients list")
_JOINS_TENSORS = words("concat concatenate stack add_n")


@dataclass(frozen=True)
class Training:
    """A model is trained by its own list of weights, at a gradient call or in `fit`."""

    site: Site
    model: HeapObject
    # What the loss is computed from.
    reached: frozenset[Node]


@dataclass(frozen=True)
class BareVariable:
    """A `tf.Variable` that a Keras 3 layer holds, and that nothing else trains or assigns."""

    variable: Node
    layer: Instance
    name: str
    # Where its model is trained on a loss that uses it, if that is in sight.
    training: Training | None


@dataclass(frozen=True)
class MadeEachCall:
    run: Execution
    creation: Creation
    # The constructor call, outside any `__init__`, and what it makes.
    site: Site
    made: HeapObject
    training: Training


@derived_for
def _trainings(facts: Facts, run: Execution) -> list[Training]:
    found: list[Training] = []
    for query in run.all(GradientCall):
        origins = (each.origin for each in query.sources)
        models = {
            each.weight_owner
            for each in origins
            if each.op in (Op.WEIGHTS, Op.WEIGHT)
            and not each.partial
            and isinstance(each.weight_owner, Model)
        }
        if models:
            reached = frozenset(upstream((node for _, node in query.targets), is_uncut))
            found += (Training(query.site, model, reached) for model in models)
    for trace in run.traces:
        if trace.implicit and isinstance(model := trace.traced.target, Model):
            nodes = run.nodes_between(trace.started, trace.ended + 1)
            found.append(Training(trace.site, model, frozenset(upstream(nodes[-1:], is_uncut))))
    return found


@derived
def bare_variables(facts: Facts) -> list[BareVariable]:
    held = [each for run in facts.all_runs for each in _held_by_layers(run)]
    if not held or keras_version(facts) != 3:
        return []
    asked = {
        source.origin.site
        for run in facts.all_runs
        for query in run.all(GradientCall)
        for source in query.sources
    }
    changed = {each.subject.site for run in facts.all_runs for each in run.all(Overwrite)}
    families = families_of(facts)
    found: list[BareVariable] = []
    for variable, layer, name in held:
        if variable.site in asked or variable.site in changed or _may_be_managed(facts, name):
            continue
        if any(not ALL_WEIGHTS.isdisjoint(each.members) for each in layer.of.lineage):
            continue
        trainings = (
            each
            for run in facts.runs
            for each in _trainings(facts, run)
            if _applies(facts, each, variable)
            and families.covers(each.model, variable)
            and not _lists_its_own_weights(each.model)
            and not _is_frozen(facts, variable, each.model)
        )
        found.append(BareVariable(variable, layer, name, next(trainings, None)))
    return found


def _held_by_layers(run: Execution) -> Iterator[tuple[Node, Instance, str]]:
    """Those that a layer's own method makes and stores. Any other has an owner elsewhere."""
    for creation in run.all(Creation):
        variable, layer = creation.made, creation.context.frame.receiver
        if not (
            isinstance(variable, Node)
            and is_tf_variable(variable)
            and isinstance(layer, Instance)
            and layer.framework == KERAS
            and variable.cells["trainable"] in (NONE, Const(True))
            and variable.dtype != operations.INTEGER
        ):
            continue
        names = (name for name, value in layer.cells.items() if variable in _origins(value))
        if name := next(names, None):
            yield variable, layer, name


def _origins(value: Value) -> list[Node]:
    return [each.origin for each in nodes_in(value)]


def _lists_its_own_weights(model: HeapObject) -> bool:
    lineage = model.of.lineage if isinstance(model, Instance) else ()
    return any(not ALL_WEIGHTS.isdisjoint(each.members) for each in lineage)


def _is_frozen(facts: Facts, variable: Node, model: HeapObject) -> bool:
    families = families_of(facts)
    return any(
        each.cells.get("trainable", Const(True)) != Const(True) and families.covers(each, variable)
        for each in families.members(model)
        if isinstance(each, Model)
    )


@derived_for
def _may_be_managed(facts: Facts, name: str) -> bool:
    """Judged from the text, since the code that trains or assigns it may not have been run."""
    mentions = [each for each in facts.mentions(name) if isinstance(each.node, ast.Attribute)]
    homes = [each.scope for each in mentions if is_written(each.node)]
    if any(getattr(each.node, "name", "") not in ("__init__", "build") for each in homes):
        return True
    return any(_is_managed_at(each) for each in mentions if not is_written(each.node))


def _is_managed_at(mention: Site) -> bool:
    parent = mention.parent
    if isinstance(parent.node, ast.Subscript | ast.Starred | ast.keyword):
        mention, parent = parent, parent.parent
    if isinstance(parent.node, ast.Attribute):
        return parent.node.attr.startswith(("assign", "scatter_"))
    if isinstance(parent.node, ast.List | ast.Tuple | ast.Set | ast.Dict):
        is_result = isinstance(parent.node, ast.Tuple) and isinstance(
            parent.parent.node, ast.Return
        )
        is_output = is_result and getattr(parent.scope.node, "name", "") == "call"
        is_tiled = isinstance(getattr(parent.parent.node, "op", None), ast.Mult)
        return not (is_output or is_tiled or last_name(parent.parent.node) in _JOINS_TENSORS)
    if isinstance(parent.node, ast.BinOp):
        return any(last_name(each.node) in ALL_WEIGHTS for each in parent.walk())
    return isinstance(parent.node, ast.Call) and last_name(parent.node) in _COLLECTS


def made_each_call(facts: Facts) -> Iterator[MadeEachCall]:
    """Layers that a model's eager forward pass makes under a tape, and lets go of again."""
    for run in facts.runs:
        for creation in run.all(Creation):
            layer, context = creation.made, creation.context
            is_stock = isinstance(layer, Layer) and layer.has_weights and not layer.parts
            if not (is_stock or isinstance(layer, Instance)):
                continue
            if context.trace or context.once or not context.tapes:
                continue
            site, frame = creation.site, context.frame
            made: HeapObject = layer
            while frame.function and frame.function.name == "__init__" and frame.caller:
                if frame.call and isinstance(frame.receiver, HeapObject):
                    site, made = frame.call, frame.receiver
                frame = frame.caller
            while isinstance(getattr(frame.function, "node", None), ast.Lambda) and frame.caller:
                frame = frame.caller
            owner = frame.receiver
            if (
                not (isinstance(owner, Instance) and owner.is_network)
                or owner.time > context.tapes[0].time
                or any(each.context.trace for each in creations_like(facts, creation))
                or _may_be_kept(run, site, made)
            ):
                continue
            for training in _trainings(facts, run):
                if families_of(facts).covers(training.model, owner) and any(
                    _applies(facts, training, each) for each in families_of(facts).members(layer)
                ):
                    yield MadeEachCall(run, creation, site, made, training)
                    break


def _applies(facts: Facts, training: Training, weights: HeapObject) -> bool:
    """Whether the loss reads them, itself or in a functional model, whose call is not followed."""
    models = {each.weight_owner for each in training.reached if each.op == Op.NETWORK}
    return weights in training.reached or any(
        each and families_of(facts).covers(each, weights) for each in models
    )


def _may_be_kept(run: Execution, site: Site, made: HeapObject) -> bool:
    """As by `if self.head is None: self.head = Dense(...)`."""
    stores: list[Access] = [*run.holding(Write, made), *run.holding(Append, made)]
    is_stored = any(each.owner.time < made.context.frame.started for each in stores) or any(
        identity(each) is made
        for frame in made.context.frame.stack()
        for each in contents(frame.result or NONE)
    )
    return (is_stored and is_conditional(site)) or any(isinstance(e, Append) for e in stores)
