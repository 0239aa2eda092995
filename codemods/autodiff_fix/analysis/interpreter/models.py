"""Layers, models and optimizers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from autodiff_fix.analysis.conditions import ALWAYS
from autodiff_fix.analysis.events import (
    Build,
    Creation,
    Eval,
    Freeze,
    Overwrite,
    Step,
    TreatedAsModel,
    Zero,
)
from autodiff_fix.analysis.graph import Families
from autodiff_fix.analysis.interpreter import (
    attributes,
    autograd,
    calls,
    containers,
    definitions,
    loops,
    tapes,
    tensors,
    tracing,
    unseen,
)
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.syntax import Site, argument, last_name
from autodiff_fix.analysis.values import (
    NONE,
    Const,
    Cut,
    External,
    Hook,
    Instance,
    Items,
    Kind,
    Layer,
    Lazy,
    Model,
    Node,
    Op,
    Optimizer,
    Table,
    Tape,
    Thing,
    Value,
    by_time,
    contents,
    flag,
    function_in,
    identity,
    nodes_in,
)
from autodiff_fix.frameworks import hints, operations, tensorflow, torch
from autodiff_fix.frameworks.meanings import Meaning


def new_layer(machine: Machine, callee: External, given: Call, meaning: Meaning) -> Layer:
    site, name, is_keras = given.site, callee.last, callee.name.startswith("keras")
    with_weights = (tensorflow if is_keras else torch).LAYERS_WITH_WEIGHTS
    layer = machine.make(Layer, site, type_name=name, is_keras=is_keras)
    layer.has_weights = name.startswith(with_weights) and meaning is not Meaning.LAYER_LIST
    layer.has_weights &= all(flag(given.keywords.get(each), True) for each in torch.WEIGHT_SWITCHES)
    if is_keras and name.endswith("LayerNormalization"):
        layer.has_weights = any(given.keywords.get(e) != Const(False) for e in ("center", "scale"))
    if is_keras and name.endswith("Dropout") and given.get(0, "rate") == Const(0):
        layer.type_name = "Identity"  # It makes no random state.
    if is_keras and "name" in given.keywords:
        layer.cells["name"] = given.keywords["name"]
    layer.is_metric = meaning is Meaning.METRIC
    layer.declares_input = name == "Model" or not tensorflow.DECLARES_INPUT.isdisjoint(
        given.keywords
    )
    if name == "Model":
        layer.parts += _holders_behind(nodes_in(machine.items(site, given.values)))
    elif name == "Sequential" or meaning is Meaning.LAYER_LIST:
        for value in given.positional or given.values[:1]:
            _add_part(
                layer, loops.collect(machine, value, site) if isinstance(value, Lazy) else value
            )
    else:
        layer.parts += (each for each in given.values if isinstance(each, Model))
    if is_keras:
        machine.record(Creation, site, made=layer)
    return layer


def _add_part(layer: Layer, value: Value) -> None:
    for each in contents(value):
        if isinstance(each, Node) and each.origin.op == Op.INPUT:
            layer.declares_input = True
        elif isinstance(each, Layer):
            layer.has_weights |= each.has_weights
            layer.declares_input |= each.declares_input
        else:
            layer.has_weights |= isinstance(each, (Instance, Node))
    layer.parts.append(value)


def _holders_behind(outputs: list[Node]) -> list[Value]:
    seen, pending = set(outputs), list(outputs)
    while pending:
        for _, parent in pending.pop().parents:
            if parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return [node.holder for node in sorted(seen, key=by_time) if node.holder]


def copy(machine: Machine, original: Value, given: Call) -> Value:
    if not isinstance(original, Model):
        result = unseen.call(machine, "deepcopy", Call(given.site))
        result.doubtful = False
        return result
    copied = machine.make(Layer, given.site, has_weights=True, copy_of=original)
    copied.is_keras = copied.declares_input = original.is_keras
    return copied


def call(machine: Machine, model: Model, given: Call) -> Value:
    output = _forward(machine, model, given)
    for hook in model.hooks:
        if not hook.is_removed:
            arguments = [model, machine.items(given.site, given.positional), output]
            run = partial(calls.call, machine, hook.function, Call(given.site, arguments))
            replacement = machine.branch([(hook.guard, run)], given.site)
            output = output if replacement == NONE else replacement
    return output


def _forward(machine: Machine, model: Model, given: Call) -> Value:
    site = given.site
    if model.is_keras:
        machine.record(Build, site, subject=model)
    if isinstance(model, Layer):
        return _call_layer(machine, model, given)
    assert isinstance(model, Instance)
    if model.is_keras:
        _build_once(machine, model, site)
    for name in ("__call__", "call" if model.is_keras else "forward"):
        if found := attributes.defined(machine, model, name, site):
            return calls.call(machine, found, given)
    result = unseen.call(machine, model.of.node.name, given)
    result.holder, result.doubtful = model, not model.is_network
    return result


def _build_once(machine: Machine, model: Instance, site: Site) -> None:
    if "<built>" not in model.cells:
        machine.store(model, "<built>", NONE, site)
        if build := attributes.defined(machine, model, "build", site):
            with machine.within(replace(machine.context, once=True, trace=None, tapes=())):
                calls.call(machine, build, Call(site, is_open=True))


def _runs_own_code(stage: Value) -> bool:
    return isinstance(stage, Instance) or (isinstance(stage, Model) and bool(stage.hooks))


def _call_layer(machine: Machine, layer: Layer, given: Call) -> Value:
    site = given.site
    stages = [each for part in layer.parts for each in contents(part)]
    if layer.type_name == "Sequential" and any(map(_runs_own_code, stages)):
        value = given.first
        for stage in stages:
            if isinstance(stage, Model) or (
                isinstance(stage, Node) and stage.origin.op != Op.INPUT
            ):
                value = calls.call(machine, stage, Call(site, [value]))
        return value
    saves = layer.type_name not in torch.LAYERS_THAT_SAVE_NOTHING
    holder = layer if layer.has_weights else None
    op = Op.NETWORK if holder else layer.type_name
    is_one = layer.copy_of is None and not (layer.is_keras and layer.type_name == "Model")
    kind = Kind.TENSOR if is_one or layer.is_keras else Kind.UNKNOWN
    cut = Cut.DISCRETE if layer.is_metric else None
    has_default_type = layer.is_keras and not argument(layer.site.node, None, "dtype")
    dtype = "float32" if has_default_type else None
    output = tensors.derive(
        machine, site, op, given.values, kind, holder=holder, saves=saves, cut=cut, dtype=dtype
    )

    def shaped(shape: object) -> Value:
        if isinstance(shape, tuple):
            return machine.items(site, map(shaped, shape))
        return tensors.element_of(machine, output, site)

    shape = None if layer.is_keras else torch.LAYER_RESULTS.get(layer.type_name)
    return shaped(shape) if shape else output


def method(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    site = given.site
    if isinstance(model, Instance) and not model.of.foreign_bases:
        return None
    if name == torch.ADDS_FORWARD_HOOK and len(given.values) == 1:
        hook = machine.make(Hook, site, function=given.first)
        machine.change(model, "hooks", (*model.hooks, hook))
        return hook
    if isinstance(model, Layer):
        if name in ("add", "append", "add_module", "extend", "insert") and given.positional:
            _add_part(model, given.positional[-1])
            return model
        if name in ("forward", "call", "__call__"):
            return call(machine, model, given)
        if name in ("values", "items") and model.parts and isinstance(model.parts[0], Table):
            return containers.table_method(machine, model.parts[0], name, given)
        if model.is_metric:
            return tensors.derive(machine, site, name, given.values, Kind.TENSOR, cut=Cut.DISCRETE)
    if name in ("register_buffer", "register_parameter", "add_module") and isinstance(
        given.first, Const
    ):
        return attributes.write(machine, model, str(given.first.value), given.get(1) or NONE, site)
    if name in torch.SUBMODULES or (name == "apply" and not model.is_keras):
        return _each_module(machine, model, name, given)
    if model.is_keras and (found := _keras_method(machine, model, name, given)) is not None:
        return found
    if isinstance(model, Instance) and (found := _lightning_method(machine, model, name, given)):
        return found
    return shared_method(machine, model, name, given)


def _keras_method(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    site = given.site
    if name == "compile":
        machine.store(
            model,
            "optimizer",
            given.get(0, "optimizer") or machine.unknown(site, "optimizer"),
            site,
        )
        machine.store(model, "run_eagerly", given.keywords.get("run_eagerly", NONE), site)
        return NONE
    if name == tensorflow.FINDS_LAYER and isinstance(given.first, Const):
        named = [e for e in Families().members(model) if e.cells.get("name") == given.first]
        return named[0] if len(named) == 1 else None
    if name == "train_on_batch" and isinstance(optimizer := model.cells.get("optimizer"), Thing):
        machine.record(Build, site, subject=model)
        machine.record(Build, site, subject=optimizer)
        return machine.unknown(site)
    if name == "fit":
        return tracing.fit(machine, model, given)
    if name in tensorflow.MAKES_WEIGHT:
        weight = tensors.leaf(machine, site, "float32")
        weight.cells["trainable"] = given.keywords.get("trainable", NONE)
        model.parts.append(weight)
        return weight
    if name in ("build", "load_weights", "summary", "evaluate", "set_weights"):
        machine.record(Build, site, subject=model)
        return machine.unknown(site)
    return machine.node(site, Op.PLAIN, Kind.ARRAY) if name == "get_weights" else None


def _lightning_method(machine: Machine, module: Instance, name: str, given: Call) -> Value | None:
    site = given.site
    if name == "manual_backward":
        return autograd.backward(machine, given, spelled_from=0, by_helper=True)
    if name in ("toggle_optimizer", "untoggle_optimizer") and isinstance(given.first, Thing):
        frozen = name == "toggle_optimizer"
        machine.emit(Freeze, site, subject=identity(given.first), frozen=frozen, all_others=True)
        return NONE
    if name != "optimizers" or not definitions.derives_from(module.of, torch.LIGHTNING_BASES):
        return None
    if "<optimizers>" not in module.cells:
        configured = calls.call_method(machine, module, "configure_optimizers", Call(site))
        found = [each for each in contents(configured) if isinstance(each, Optimizer)]
        if not found:
            return None
        machine.store(
            module, "<optimizers>", machine.items(site, found) if found[1:] else found[0], site
        )
    return module.cells["<optimizers>"]


def shared_method(machine: Machine, model: Model | Node, name: str, given: Call) -> Value | None:
    """The methods that give an unknown object away as a model."""
    site, subject = given.site, model.origin if isinstance(model, Node) else model
    if name in torch.ALL_WEIGHTS:
        unseen.as_object(subject)
        machine.emit(TreatedAsModel, site, subject=subject)
        weights = tensors.weights_of(machine, subject, site)
        if name == "parameters":
            return weights
        pair = machine.items(
            site, [machine.number(site), tensors.element_of(machine, weights, site)]
        )
        return machine.make(Items, site, entries=((ALWAYS, pair),), exact=False)
    if name == "zero_grad":
        machine.emit(Zero, site, subject=subject)
    elif name == "requires_grad_" and isinstance(model, Model):
        wanted = flag(given.get(0, "requires_grad"), True)
        machine.emit(Freeze, site, subject=subject, frozen=None if wanted is None else not wanted)
    elif name in torch.OVERWRITES_WEIGHTS:
        machine.emit(Overwrite, site, subject=subject)
    elif name in ("train", "eval") and len(given.values) <= (name == "train"):
        unseen.as_object(subject)
        machine.emit(Eval if name == "eval" else TreatedAsModel, site, subject=subject)
    elif name in tensorflow.PREDICTS_ON_HOST and (isinstance(model, Node) or model.is_keras):
        machine.record(Build, site, subject=subject)
        return tensors.derive(
            machine, site, name, given.values, Kind.ARRAY, cut=Cut.PREDICT, holder=subject
        )
    elif name == "state_dict":
        return machine.unknown(site)
    elif name not in operations.KEEPS_IDENTITY and name not in operations.KEEPS_MODEL:
        return None
    return model


def new_optimizer(machine: Machine, callee: External, given: Call) -> Optimizer:
    site = given.site
    if callee.name.startswith("keras"):
        momentum = given.get(1, "momentum")
        has_slots = callee.last not in tensorflow.OPTIMIZERS_WITHOUT_SLOTS or flag(momentum, False)
        optimizer = machine.make(Optimizer, site, is_keras=True, has_slots=has_slots)
        machine.record(Creation, site, made=optimizer)
        return optimizer
    optimizer = machine.emit(Optimizer, site)
    _hold(machine, optimizer, given.get(0, "params") or NONE, site)
    return optimizer


def _hold(machine: Machine, optimizer: Optimizer, weights: Value, site: Site) -> None:
    for guard, node in tensors.parents_in(machine, [weights], site):
        if node.kind is Kind.NUMBER:
            continue
        optimizer.weights.append(node)
        found = tensors.subject_of(node)
        is_whole = not found[1] if found else node.origin.is_leaf
        if not (is_whole and machine.conditions.implies(machine.guard, guard)):
            optimizer.exact = False


def optimizer_method(
    machine: Machine, optimizer: Optimizer | Node, name: str, given: Call
) -> Value | None:
    site = given.site
    closure = given.get(0, "closure")
    if name == "step" and (not given.values or (closure and calls.is_function(closure))):
        if isinstance(optimizer, Node) and not _may_be_optimizer(optimizer):
            return None

        def step() -> None:
            if closure is not None:
                calls.call(machine, closure, Call(site))
            machine.emit(Step, site, optimizer=optimizer)

        unseen.as_object(optimizer)
        if closure is not None and last_name(optimizer.site.node) in torch.REPEATS_CLOSURE:
            loops.twice(machine, site, step)
        else:
            step()
        return machine.unknown(site)
    if name == "zero_grad":
        optimizer.cells["<zeroed>"] = NONE
        unseen.as_object(optimizer)
        machine.emit(Zero, site, subject=optimizer)
        return NONE
    if name == "add_param_group" and isinstance(optimizer, Optimizer):
        _hold(machine, optimizer, given.first, site)
        return NONE
    if name in tensorflow.SCALES_LOSS:
        return tensors.derive(machine, site, "mul", given.values, Kind.TENSOR)
    tape = next((each for each in given.values if isinstance(each, Tape)), None)
    if tape and name in tensorflow.OPTIMIZER_ASKS_TAPE:
        result = tapes.query(machine, tape, name, given)
        if name == "minimize":
            _apply(machine, optimizer, [given.get(1, "var_list") or NONE], site)
        return result
    if name in tensorflow.OPTIMIZER_APPLIES:
        _apply(machine, optimizer, given.values, site)
        return NONE
    if name == "build" and isinstance(optimizer, Optimizer):
        machine.record(Build, site, subject=optimizer)
    return None


def _may_be_optimizer(unknown: Node) -> bool:
    return "<zeroed>" in unknown.cells or hints.suggests_optimizer(unknown.name)


def _apply(machine: Machine, optimizer: Thing, values: list[Value], site: Site) -> None:
    machine.emit(Build, site, subject=optimizer)
    subjects = (tensors.subject_of(node) for _, node in tensors.parents_in(machine, values, site))
    for subject, is_part in dict.fromkeys(each for each in subjects if each):
        machine.emit(Overwrite, site, subject=subject, partial=is_part, by=optimizer)


def _each_module(machine: Machine, model: Model, name: str, given: Call) -> Value:
    site = given.site
    members = sorted(Families().members(model), key=by_time)
    # Only the project's own modules can do anything that matters here, such as resetting state.
    own = [
        each
        for each in members
        if isinstance(each, Instance) and (each is not model or name != "children")
    ]
    if name != "apply":
        rest: list[Value] = [each for each in members if isinstance(each, Layer)]
        rest = rest or [machine.unknown(site)]
        return machine.make(
            Items, site, entries=tuple((ALWAYS, e) for e in (*own, *rest)), exact=False
        )
    for each in own:
        calls.call(machine, given.first, Call(site, [each]))
    if function := function_in(given.first):
        machine.run.skipped.append(function.site)  # For the framework's layers.
    return model
