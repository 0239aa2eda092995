"""`torch.nn.Module`: making, calling, freezing and walking models."""

from __future__ import annotations

from functools import partial

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.events import Escape, Overwrite, TreatedAsModel
from autodiff_fix.execution.values import (
    NONE,
    Class,
    Const,
    External,
    HeapObject,
    Hook,
    Instance,
    Items,
    Model,
    Op,
    Tensor,
    Unknown,
    Value,
    by_time,
    flag,
    function_in,
)
from autodiff_fix.frameworks.common.families import Families
from autodiff_fix.frameworks.common.handlers.base_layers import (
    is_written_as_a_layer,
    take_base_layer,
)
from autodiff_fix.frameworks.common.handlers.models import (
    one_weight,
    output_of,
    take_parts,
    wrapper,
)
from autodiff_fix.frameworks.common.handlers.unknowns import as_object
from autodiff_fix.frameworks.common.objects import Layer, object_behind
from autodiff_fix.frameworks.torch.events import Eval, Freeze, Zero
from autodiff_fix.frameworks.torch.handlers.operations import layer_works_in_place
from autodiff_fix.frameworks.torch.names import (
    LAYER_BASES,
    LAYER_RESULTS,
    LAYERS_WITH_WEIGHTS,
    MAKES_LAYERS,
    MODEL_BASES,
    OTHER_AUTODIFF,
    TORCH,
    WEIGHT_SWITCHES,
)
from autodiff_fix.frameworks.torch.stages import follow_stages, row_of
from autodiff_fix.index.vocabulary import words
from autodiff_fix.interpreter import attributes, calls, dataflow, definitions, reflection
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ANY, CALL, EXIT, IS_INSTANCE, Overlay
from autodiff_fix.sources.sites import Site

overlay = Overlay()
overlay.exports_classes("torch.nn")
overlay.exports_classes("torch.optim", r"A?SGD|RMSprop|Rprop|LBFGS|\w*Ada[mgdf]\w*|\w+LR\w*")
overlay.function("""
    torch.compile torch.jit.script torch.nn.DataParallel torch.nn.parallel.DataParallel
    torch.nn.parallel.DistributedDataParallel torch.nn.utils.spectral_norm
    torch.nn.parallel.distributed.DistributedDataParallel torch.nn.utils.weight_norm
    torch.nn.utils.parametrizations.spectral_norm torch.nn.utils.parametrizations.weight_norm
    torch.nn.SyncBatchNorm.convert_sync_batchnorm
""")(wrapper)
overlay.read(Layer, "weight", "bias")(one_weight)

_CONTAINERS = words("Sequential ModuleList ModuleDict ParameterList ParameterDict")


def _is_module(model: Model) -> bool:
    """An object whose base is out of sight is taken for one."""
    return model.framework in (TORCH, "")


@overlay.on_instance.append
def _recognise(machine: Machine, made: Instance, given: Call) -> None:
    cls = made.of
    if not definitions.derives_from(cls, MODEL_BASES):
        take_base_layer(machine, made, LAYER_BASES, "torch.nn")
        if not (is_written_as_a_layer(cls, "forward", MAKES_LAYERS) and _is_of_torch(cls)):
            return
    made.framework, made.is_network = made.framework or TORCH, True


def _is_of_torch(cls: Class) -> bool:
    """Other frameworks have an `nn` too."""
    text = cls.file.source.text
    return TORCH in text and not OTHER_AUTODIFF.search(text)


@overlay.function("torch.nn.[A-Z]*")
def _new_layer(machine: Machine, callee: External, given: Call) -> Value:
    name = callee.last
    layer = machine.make(Layer, given.site, type_name=name, framework=TORCH)
    is_affine = all(flag(given.keywords.get(each), True) for each in WEIGHT_SWITCHES)
    is_container = name in _CONTAINERS
    layer.has_weights = name.startswith(LAYERS_WITH_WEIGHTS) and is_affine and not is_container
    take_parts(machine, layer, given, is_container=is_container)
    layer.works_in_place = layer_works_in_place(name, given)
    layer.has_all_parts = not given.is_open
    return layer


@overlay.method(Model, CALL)
def _call(machine: Machine, model: Instance | Layer, name: str, given: Call) -> Value | None:
    if not _is_module(model):
        return None
    if isinstance(model, Instance):
        output = calls.call_instance(machine, model, given, "forward")
    else:
        output = follow_stages(machine, model, given) or _call_layer(machine, model, given)
    for hook in model.hooks:
        if not hook.is_removed:
            arguments = [model, machine.items(given.site, given.positional), output]
            run = partial(calls.call, machine, hook.function, Call(given.site, arguments))
            replacement = machine.branch([(hook.guard, run)], given.site)
            output = output if replacement == NONE else replacement
    return output


def _call_layer(machine: Machine, layer: Layer, given: Call) -> Value:
    kind = Tensor if layer.copy_of is None else Unknown
    saves = True if layer.has_weights or layer.parts else None
    if layer.works_in_place and not given.is_open:
        for write in dataflow.write_in_place(machine, given.site, given.first, []):
            write.layer = layer
    row = row_of(machine, layer)
    output = output_of(machine, layer, given, kind, saves=saves, operation=row)
    output.operation, output.operands = (None, ()) if given.is_open else (row, given.positional)

    def shaped(shape: object) -> Value:
        if isinstance(shape, tuple):
            return machine.items(given.site, map(shaped, shape))
        return dataflow.element_of(machine, output, given.site)

    shape = LAYER_RESULTS.get(layer.type_name)
    return shaped(shape) if shape else output


@overlay.method(Model, "register_forward_hook")
def _add_hook(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    if len(given.values) != 1:
        return None
    hook = machine.make(Hook, given.site, function=given.first)
    machine.change(model, "hooks", (*model.hooks, hook))
    return hook


@overlay.method(Hook, ANY, EXIT)
def _remove_hook(machine: Machine, hook: Hook, name: str, given: Call) -> Value:
    machine.change(hook, "is_removed", True)
    return NONE


@overlay.method(Model, "register_buffer", "register_parameter", "add_module")
def _register(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    value = given.get(1) or NONE
    if not isinstance(given.first, Const):
        if not isinstance(model, Instance) or not isinstance(value, Model):
            return None
        reflection.add_unnamed(machine, model, value, given.site)
        machine.record(Escape, given.site, values=[value], callee=name)
        return NONE
    return attributes.write(machine, model, str(given.first.value), value, given.site)


@overlay.method(Instance, "get_buffer", "get_parameter", "get_submodule")
def _get_by_name(machine: Machine, model: Instance, name: str, given: Call) -> Value | None:
    wanted = getattr(given.first, "value", None)
    if isinstance(wanted, str) and wanted in model.cells:
        return attributes.read(machine, model, wanted, given.site)
    return machine.node(given.site, Op.PLAIN, Tensor) if name == "get_buffer" else None


@overlay.read(Model, "module")
def _unwrapped(machine: Machine, model: Model, name: str, site: Site) -> Value | None:
    return model if _is_module(model) else None


@overlay.write(Instance, "parameters", "modules", "children")
def _keep_method(
    machine: Machine, model: Instance, name: str, value: Value, site: Site
) -> Value | None:
    """A submodule is kept apart from the attributes, so the method of its name comes first."""
    if model.framework != TORCH or not isinstance(value, Layer):
        return None
    reflection.add_unnamed(machine, model, value, site)
    return NONE


@overlay.write(Layer, "weight")
def _replace_weight(machine: Machine, layer: Layer, name: str, value: Value, site: Site) -> None:
    """With a parameter that requires no gradient, as for pretrained embeddings."""
    if layer.framework == TORCH and isinstance(value, Tensor) and value.origin.op == Op.PLAIN:
        machine.emit(Freeze, site, subject=layer, partial=True, frozen=True)


@overlay.method(Model, IS_INSTANCE)
def _is_instance(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    package, _, wanted = getattr(given.first, "name", "").rpartition(".")
    if package != "torch.nn" or model.framework != TORCH:
        return None
    if wanted == "Module":
        return Const(True)
    if not (isinstance(model, Layer) and model.type_name):
        return None
    return Const(model.type_name.removeprefix("Lazy") == wanted or model.type_name == wanted)


@overlay.read(Layer, "__class__")
def _class_of(machine: Machine, layer: Layer, name: str, site: Site) -> Value | None:
    is_known = layer.framework == TORCH and layer.copy_of is None
    return External(f"torch.nn.{layer.type_name}") if is_known else None


@overlay.method(Model, "children", "modules")
def _submodules(machine: Machine, model: Model, name: str, given: Call) -> Value:
    members = sorted(Families().members(model), key=by_time)
    own = [e for e in members if isinstance(e, Instance) and (e is not model or name == "modules")]
    rest: list[Value] = [each for each in members if isinstance(each, Layer)]
    entries = tuple((ALWAYS, each) for each in (*own, *(rest or [machine.unknown(given.site)])))
    return machine.make(Items, given.site, entries=entries, exact=False)


@overlay.method(Model, "apply")
def _apply(machine: Machine, model: Model, name: str, given: Call) -> Value:
    # Only the project's own modules can do anything that matters here, such as resetting state.
    for each in sorted(Families().members(model), key=by_time) if _is_module(model) else ():
        if isinstance(each, Instance):
            calls.call(machine, given.first, Call(given.site, [each]))
    if function := function_in(given.first):
        machine.run.skipped.append(function.site)  # For the framework's layers.
    return model


@overlay.method(Model, "requires_grad_")
def _freeze(machine: Machine, model: Model, name: str, given: Call) -> Value:
    wanted = flag(given.get(0, "requires_grad"), True)
    machine.emit(Freeze, given.site, subject=model, frozen=None if wanted is None else not wanted)
    return model


@overlay.method(Model, "zero_grad")
def _zero_grad(machine: Machine, model: Model, name: str, given: Call) -> Value:
    machine.emit(Zero, given.site, subject=model)
    return model


# The methods below also give an unknown object away as a model.


@overlay.method((Model, Unknown), "parameters", "named_parameters")
def _parameters(machine: Machine, model: HeapObject, name: str, given: Call) -> Value:
    site, subject = given.site, object_behind(model)
    as_object(subject)
    machine.emit(TreatedAsModel, site, subject=subject)
    weights = dataflow.weights_of(machine, subject, site)
    if name == "parameters":
        return weights
    pair = machine.items(site, [machine.number(site), dataflow.element_of(machine, weights, site)])
    return machine.make(Items, site, entries=((ALWAYS, pair),), exact=False)


@overlay.method((Model, Unknown), "train", "eval")
def _set_mode(machine: Machine, model: HeapObject, name: str, given: Call) -> Value | None:
    if len(given.values) > (name == "train"):
        return None
    subject = object_behind(model)
    as_object(subject)
    machine.emit(Eval if name == "eval" else TreatedAsModel, given.site, subject=subject)
    return model


@overlay.method((Model, Unknown), "load_state_dict")
def _load(machine: Machine, model: HeapObject, name: str, given: Call) -> Value:
    assigns = flag(given.get(2, "assign"), False)  # It then swaps tensors in, and writes to none.
    if not assigns:
        machine.emit(Overwrite, given.site, subject=object_behind(model), partial=assigns is None)
    return model


@overlay.method((Model, Unknown), "state_dict")
def _state(machine: Machine, model: HeapObject, name: str, given: Call) -> Value:
    return machine.unknown(given.site)
