"""Keras's layers, models and metrics: making, building and calling them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from autodiff_fix.execution.context import Frame
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.values import (
    NONE,
    Array,
    Class,
    Const,
    Cut,
    External,
    HeapObject,
    Instance,
    Model,
    Node,
    Op,
    Partial,
    Tensor,
    Traced,
    Unknown,
    Value,
    contents,
    nodes_in,
)
from autodiff_fix.frameworks.common.families import Families
from autodiff_fix.frameworks.common.handlers.base_layers import (
    is_written_as_a_layer,
    take_base_layer,
)
from autodiff_fix.frameworks.common.handlers.models import (
    call_stages,
    copied,
    one_weight,
    output_of,
    take_parts,
)
from autodiff_fix.frameworks.common.objects import Layer, object_behind
from autodiff_fix.frameworks.keras.facts.version import is_pinned_to_tensorflow_1
from autodiff_fix.frameworks.keras.names import (
    DECLARES_INPUT,
    KERAS,
    KERAS_BASES,
    LAYER_BASES,
    LAYERS_WITH_WEIGHTS,
    MAKES_LAYERS,
    METRIC_BASES,
)
from autodiff_fix.frameworks.tensorflow.events import Build, Creation
from autodiff_fix.frameworks.tensorflow.handlers.tracing import call_traced
from autodiff_fix.frameworks.tensorflow.names import METRIC
from autodiff_fix.interpreter import attributes, calls, dataflow, definitions
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ANY, CALL, PRESUME_TRAINING, Overlay
from autodiff_fix.sources.ast_queries import argument
from autodiff_fix.sources.sites import Site

overlay = Overlay()
overlay.exports_classes("keras.layers")
overlay.exports_classes("keras.optimizers", r"SGD|RMSprop|Ada[mgdf]\w*|Nadam|Ftrl|Lion|Lamb")
overlay.exports_classes(
    "keras.losses", r"Mean\w+Error|\w*(?:Crossentropy|Hinge)|KLDivergence|Huber|LogCosh|Loss"
)
overlay.exports_classes(
    "keras.metrics",
    r"Mean\w*|RootMean\w+|Sum|Metric|AUC|\w*(?:Accuracy|Precision|Recall|Crossentropy|IoU)",
)
overlay.function("keras.models.clone_model")(copied)
overlay.read(Layer, "kernel", "embeddings")(one_weight)

# The cell that marks an object whose `build` has run.
_BUILT = "<built>"
# The cell of a layer whose activation is one of the project's functions.
_ACTIVATION = "<activation>"
# The cell of a functional model that has the calls of the project's own layers in it.
_WIRED = "<wired>"
# It asks for values, or collects each batch's results in a list.
_RUNS_EAGERLY = re.compile(r"\.numpy\(|\bnp\.|eager|self\.\w+\.(?:append|extend)\(")
_CANNOT_BE_TRACED = re.compile(r"\.numpy\(|dynamic=True")
# The cell of a metric that has what it was last given under a tape.
_LAST_UPDATE = "<last update>"


@overlay.on_instance.append
def _recognise(machine: Machine, made: Instance, given: Call) -> None:
    if not definitions.derives_from(made.of, KERAS_BASES, KERAS):
        take_base_layer(machine, made, LAYER_BASES, "keras.layers")
        if made.framework != KERAS and not _extends_another_package(made.of):
            return
    made.framework, made.is_network = KERAS, True
    _take_name(made, given)


def _extends_another_package(cls: Class) -> bool:
    """A loss has a `call` too, and a `tf.Module` is no layer."""
    is_other = definitions.derives_from(cls, {"Loss", "Module", "Metric", "Callback"})
    return not is_other and is_written_as_a_layer(cls, "call", MAKES_LAYERS)


def _take_name(model: Model, given: Call) -> None:
    if "name" in given.keywords:
        model.cells["name"] = given.keywords["name"]


@overlay.function("keras.Input keras.layers.Input keras.layers.InputLayer")
def _input(machine: Machine, callee: External, given: Call) -> Value:
    return machine.node(given.site, Op.INPUT, Tensor)


@overlay.function("""
    keras.Sequential keras.Model keras.models.Sequential keras.models.Model
    keras.layers.[A-Z]* keras.losses.[A-Z]* keras.metrics.[A-Z]*
""")
def _new_layer(machine: Machine, callee: External, given: Call) -> Value:
    site, name = given.site, callee.last
    layer = machine.make(Layer, site, type_name=name, framework=KERAS)
    layer.has_weights = name.startswith(LAYERS_WITH_WEIGHTS)
    if name.endswith("LayerNormalization"):
        layer.has_weights = any(given.keywords.get(e) != Const(False) for e in ("center", "scale"))
    if name.endswith("Dropout") and given.get(0, "rate") == Const(0):
        layer.type_name = "Identity"  # It makes no random state.
    layer.is_metric = callee.name.startswith("keras.metrics.")
    layer.declares_input = name == "Model" or not DECLARES_INPUT.isdisjoint(given.keywords)
    _take_name(layer, given)
    activation = given.get({"Activation": 0, "Dense": 1}.get(name), "activation")
    if activation and calls.is_function(activation):
        layer.cells[_ACTIVATION] = activation
    if name == "Model":
        behind = upstream(nodes_in(machine.items(site, given.values)), lambda node: True)
        layer.parts += (node.weight_owner for node in reversed(behind) if node.weight_owner)
        layer.cells[_WIRED] = machine.items(site, _wired_calls(machine, behind))
    else:
        take_parts(machine, layer, given, is_container=name == "Sequential")
    machine.record(Creation, site, made=layer)
    return layer


def _wired_calls(machine: Machine, nodes: list[Node]) -> Iterator[Partial]:
    """The calls of the project's own layers that a functional model is made of."""
    outside = set(machine.context.frame.stack())
    frames: dict[Frame, None] = {}
    for node in reversed(nodes):
        inside = takewhile(lambda each: each not in outside, node.context.frame.stack())
        if own := [e for e in inside if e.function and e.function.name == "call" and e.receiver]:
            frames[own[-1]] = None
    for frame in frames:
        layer, *arguments = frame.arguments.values()
        yield Partial(layer, arguments[:1], {})


def _trace_wired(machine: Machine, model: Layer, site: Site) -> None:
    """A trace runs each of them again, on a graph's tensors."""

    def fresh(node: Node) -> Node:
        return machine.node(site, Op.ELEMENT, Tensor)

    for each in contents(model.cells.get(_WIRED, NONE)) if machine.context.trace else ():
        if isinstance(each, Partial):
            inputs = [dataflow.map_nodes(machine, it, fresh) for it in each.positional]
            calls.call(machine, each.function, Call(site, inputs, is_open=True))


@overlay.method(Instance, PRESUME_TRAINING)
def _presume_trace(machine: Machine, layer: Instance, name: str, given: Call) -> Value | None:
    """Whoever trains a layer calls it again and again, as a rule in a graph."""
    if layer.framework != KERAS or "call" not in layer.of.members:
        return None
    if _CANNOT_BE_TRACED.search(layer.of.file.lines_of(layer.of.node)):
        return None
    if is_pinned_to_tensorflow_1(machine.index, given.site.file.path):
        return None  # There it is called once, to build a session's graph.
    traced = machine.make(Traced, given.site, target=layer)
    return call_traced(machine, traced, Call(given.site, is_open=True), None, implicit=True)


@overlay.method(Instance, PRESUME_TRAINING)
def _presume_fit(machine: Machine, metric: Instance, name: str, given: Call) -> Value | None:
    """`fit` and `evaluate` each trace a metric's update. One that asks for values runs eagerly."""
    site, cls = given.site, metric.of
    update = attributes.defined(machine, metric, "update_state", site)
    is_metric = definitions.derives_from(cls, METRIC_BASES, KERAS)
    if update is None or not is_metric or _RUNS_EAGERLY.search(cls.file.lines_of(cls.node)):
        return None
    for _ in range(2):
        traced = machine.make(Traced, site, target=update)
        call_traced(machine, traced, Call(site, is_open=True), None, implicit=True)
    return NONE


@overlay.method(Model, CALL)
def _call(machine: Machine, model: Instance | Layer, name: str, given: Call) -> Value | None:
    if model.framework != KERAS:
        return None
    machine.record(Build, given.site, subject=model)
    if isinstance(model, Instance):
        _build_once(machine, model, given.site)
        return calls.call_instance(machine, model, given, "call")
    _trace_wired(machine, model, given.site)
    output = call_stages(machine, model, given) or output_of(
        machine,
        model,
        given,
        Tensor,
        saves=model.type_name not in ("Identity", "Flatten"),
        cut=Cut.DISCRETE if model.is_metric else None,
        dtype=None if argument(model.site.node, None, "dtype") else "float32",
    )
    if model.is_metric and isinstance(output, Node):
        output.cells[METRIC] = model
    activation = model.cells.get(_ACTIVATION)
    return calls.call(machine, activation, Call(given.site, [output])) if activation else output


def _build_once(machine: Machine, model: Instance, site: Site) -> None:
    if _BUILT not in model.cells:
        machine.store(model, _BUILT, NONE, site)
        if build := attributes.defined(machine, model, "build", site):
            known = len(model.parts)
            with machine.within(replace(machine.context, once=True, trace=None, tapes=())):
                calls.call(machine, build, Call(site, is_open=True))
            machine.store(model, "built", Const(True), site)
            _record_late_creation(machine, model, model.parts[known:])


def _record_late_creation(machine: Machine, model: Instance, new_parts: list[Value]) -> None:
    """A layer is built once. But one that is made in each call is a new layer each time."""
    weights = (
        each
        for part in new_parts
        for each in contents(part)
        if (isinstance(each, Node) and each.is_leaf)
        or (isinstance(each, Layer) and each.has_weights)
    )
    is_in_step = model.context.trace or model.context.tapes
    if is_in_step and any(machine.conditions.implies(machine.guard, e.guard) for e in weights):
        with machine.within(model.context):
            machine.record(Creation, model.site, made=model)


@overlay.method(Layer, ANY)
def _use_metric(machine: Machine, layer: Layer, name: str, given: Call) -> Value | None:
    if not layer.is_metric:
        return None
    inputs = [layer.cells.get(_LAST_UPDATE, NONE)] if name == "result" else given.values
    result = dataflow.derive(machine, given.site, name, inputs, Tensor, cut=Cut.DISCRETE)
    result.cells[METRIC] = layer
    if name == "update_state" and machine.context.tapes and not machine.context.trace:
        machine.store(layer, _LAST_UPDATE, result, given.site)
    return result


@overlay.method(Model, "get_layer")
def _get_layer(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    if model.framework != KERAS or not isinstance(given.first, Const):
        return None
    named = [each for each in Families().members(model) if each.cells.get("name") == given.first]
    return named[0] if len(named) == 1 else None


@overlay.method(Model, "add_weight", "add_variable")
def _add_weight(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    is_metric = isinstance(model, Instance) and definitions.derives_from(
        model.of, METRIC_BASES, KERAS
    )
    if model.framework != KERAS and not is_metric:
        return None
    weight = dataflow.leaf(machine, given.site, "float32")
    weight.cells["trainable"] = given.keywords.get("trainable", NONE)
    if is_metric and argument(given.site.node, None, "shape") is None:
        weight.cells["initial_value"] = Const(0.0)
    model.parts.append(weight)
    if model.framework == KERAS and machine.context.trace:
        machine.record(Creation, given.site, made=weight)
    return weight


@overlay.method(Model, "build", "load_weights", "summary", "evaluate", "set_weights")
def _build(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    if model.framework != KERAS:
        return None
    machine.record(Build, given.site, subject=model)
    return machine.unknown(given.site)


@overlay.method(Model, "get_weights")
def _get_weights(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    return machine.node(given.site, Op.PLAIN, Array) if model.framework == KERAS else None


@overlay.method((Model, Unknown), "predict", "predict_on_batch")
def _predict(machine: Machine, model: HeapObject, name: str, given: Call) -> Value | None:
    if isinstance(model, Model) and model.framework != KERAS:
        return None
    site, subject = given.site, object_behind(model)
    declared = getattr(subject.site.node, "annotation", None)
    if declared and not KERAS_BASES.intersection(re.findall(r"\w+", ast.unparse(declared))):
        return None  # Many kinds of model have a `predict`.
    machine.record(Build, site, subject=subject)
    return dataflow.derive(
        machine, site, name, given.values, Array, cut=Cut.PREDICT, weight_owner=subject
    )


@overlay.read(Model, "losses")
def _losses(machine: Machine, model: Model, name: str, site: Site) -> Value | None:
    """Computed from the weights when it is read, and from the last call's activations."""
    if model.framework != KERAS:
        return None
    return dataflow.derive(machine, site, name, [], Unknown, weight_owner=model, saves=True)


@overlay.read(Node, "value")
def _backend_variable(machine: Machine, node: Node, name: str, site: Site) -> Value | None:
    found = dataflow.subject_of(node)
    if found is None or node.origin.is_leaf:
        return found and node
    return dataflow.weight_of(machine, found[0], site, partial=found[1])


@overlay.write(HeapObject, "trainable")
def _set_trainable(
    machine: Machine, layer: HeapObject, name: str, value: Value, site: Site
) -> None:
    machine.activity += 1  # A later iteration may train other weights.
