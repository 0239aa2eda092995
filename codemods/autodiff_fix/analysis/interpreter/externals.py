"""Calls of functions and classes from outside the project, by what the tables say they mean."""

from __future__ import annotations

from dataclasses import replace

from autodiff_fix.analysis.conditions import ALWAYS
from autodiff_fix.analysis.events import NeedsGraph
from autodiff_fix.analysis.interpreter import (
    autograd,
    builtin_calls,
    calls,
    containers,
    loops,
    models,
    tapes,
    tensors,
    tracing,
    truth,
    unseen,
)
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.values import (
    NONE,
    WRAPPED,
    Const,
    Cut,
    External,
    Function,
    Helper,
    Items,
    Kind,
    Mode,
    Node,
    Op,
    Partial,
    Value,
    contents,
    flag,
    nodes_in,
)
from autodiff_fix.frameworks import operations, tensorflow, torch
from autodiff_fix.frameworks.meanings import Meaning
from autodiff_fix.frameworks.names import meaning_of

_IDENTITY = External("builtins.<identity>")
_RECORD = External("builtins.<named tuple>")


def call(machine: Machine, callee: External, given: Call) -> Value:
    if callee is _IDENTITY:
        return given.first
    if callee is _RECORD:
        fields = " ".join(str(getattr(each, "value", "")) for each in contents(given.first))
        return containers.record(machine, fields.replace(",", " ").split(), given.without_first())
    if callee.name.startswith("builtins."):
        return builtin_calls.call(machine, callee.name.removeprefix("builtins."), given)
    if callee.name == torch.DETACHES_IN_PLACE:
        return calls.call_method(machine, given.first, callee.last, given.without_first())
    meaning = meaning_of(callee.name)
    if meaning is Meaning.OPERATION:
        return tensors.operate(machine, callee.last, given)
    for handler in () if meaning is Meaning.FOREIGN else (_value, _trainable, _autodiff, _standard):
        if (known := handler(machine, meaning, callee, given)) is not None:
            return known
    result = unseen.call(machine, callee.last, given)
    result.is_dataset = callee.name.startswith(tensorflow.DATASETS)
    return result


def _value(machine: Machine, meaning: Meaning, callee: External, given: Call) -> Value | None:
    site, dtype = given.site, tensors.dtype_argument(given)
    match meaning:
        case Meaning.CONSTANT:
            is_like = callee.last.endswith("_like")
            dtype = dtype or (getattr(given.first, "dtype", None) if is_like else "float32")
            dtype = operations.INTEGER if callee.last == "range" else dtype
            made = machine.node(site, callee.last, Kind.TENSOR, dtype=dtype)
            return _collecting_gradients(made, given)
        case Meaning.CONVERT if isinstance(given.first, Items) and callee.name.startswith("torch"):
            return _rewrap(machine, callee, given)
        case Meaning.CONVERT:
            dtype = dtype or tensors.literal_dtype(given.first)
            return tensors.derive(
                machine, site, "identity", [given.first], Kind.TENSOR, dtype=dtype
            )
        case Meaning.REWRAP:
            return _rewrap(machine, callee, given)
        case Meaning.DETACH:
            return tensors.derive(
                machine, site, "detach", [given.first], Kind.TENSOR, cut=Cut.DETACH
            )
        case Meaning.HOST_ARRAY:
            if not nodes_in(given.first) or "random" in callee.name:
                dtype = dtype or (None if "load" in callee.last else "float64")
            return tensors.derive(
                machine, site, callee.last, given.values, Kind.ARRAY, cut=Cut.HOST, dtype=dtype
            )
        case Meaning.HOST_NUMBER if callee.last not in ("choice", "sample", "choices"):
            return tensors.derive(
                machine, site, callee.last, given.values, Kind.NUMBER, cut=Cut.HOST
            )
        case Meaning.IS_TENSOR:
            return builtin_calls.is_instance(machine, given.first, External("torch.Tensor"), site)
        case Meaning.DISTRIBUTION:
            return tensors.derive(
                machine, site, Op.DISTRIBUTION, given.values, Kind.UNKNOWN, saves=True
            )
        case Meaning.HARMLESS:
            tensors.parents_in(machine, given.values, site)
            return machine.unknown(site)
    return None


def _rewrap(machine: Machine, callee: External, given: Call) -> Node:
    copy = tensors.derive(
        machine, given.site, callee.last, [given.first], Kind.TENSOR, cut=Cut.REWRAP
    )
    wrapped = given.first
    if isinstance(wrapped, Items):  # As it is now, since a list may be emptied later.
        wrapped = machine.make(Items, given.site, entries=wrapped.entries)
    copy.cells[WRAPPED] = wrapped
    return _collecting_gradients(copy, given)


def _collecting_gradients(node: Node, given: Call) -> Node:
    if flag(given.keywords.get("requires_grad"), False) is not False:
        node.holder = node
    return node


def _trainable(machine: Machine, meaning: Meaning, callee: External, given: Call) -> Value | None:
    match meaning:
        case Meaning.LAYER | Meaning.LAYER_LIST | Meaning.METRIC:
            return models.new_layer(machine, callee, given, meaning)
        case Meaning.INPUT:
            return machine.node(given.site, Op.INPUT, Kind.TENSOR)
        case Meaning.PARAMETER:
            if flag(given.get(1, "requires_grad"), True) is False:
                return machine.node(given.site, Op.PLAIN, Kind.TENSOR)
            return tensors.leaf(machine, given.site)
        case Meaning.VARIABLE:
            return tapes.new_variable(machine, given)
        case Meaning.OPTIMIZER:
            return models.new_optimizer(machine, callee, given)
        case Meaning.WRAPPER:
            return (
                given.positional[0] if given.positional else given.keywords.get("module", _IDENTITY)
            )
        case Meaning.HELPER:
            return machine.make(Helper, given.site)
        case Meaning.COPY:
            return models.copy(machine, given.first, given)
    return None


def _autodiff(machine: Machine, meaning: Meaning, callee: External, given: Call) -> Value | None:
    match meaning:
        case Meaning.BACKWARD:
            return autograd.backward(machine, given, spelled_from=0)
        case Meaning.GRAD:
            return autograd.grad(machine, given)
        case Meaning.NO_GRAD | Meaning.ENABLE_GRAD | Meaning.INIT_SCOPE | Meaning.EXPECTS_ERROR:
            return Mode(meaning, function=given.first if calls.is_function(given.first) else None)
        case Meaning.SET_GRAD:
            return _grad_switch(machine, callee, given)
        case Meaning.CHECKPOINT:
            return _checkpoint(machine, given)
        case Meaning.TAPE:
            return tapes.new_tape(machine, given)
        case Meaning.FUNCTION:
            return tracing.new_function(machine, callee, given)
        case Meaning.RUN_EAGERLY:
            machine.runs_eagerly = flag(given.first, True) is not False
            return NONE
        case Meaning.CUSTOM_GRADIENT if calls.is_function(given.first):
            return Mode(meaning, function=given.first)
        case Meaning.COND:
            return tracing.cond(machine, given)
    return None


def _checkpoint(machine: Machine, given: Call) -> Value:
    inputs = given.positional[1:]
    if flag(given.keywords.get("use_reentrant"), True) is not False:
        for node in (node for value in inputs for node in nodes_in(value)):
            machine.record(NeedsGraph, given.site, subject=node)
    return calls.call(machine, given.first, Call(given.site, inputs))


def _grad_switch(machine: Machine, callee: External, given: Call) -> Value:
    if calls.is_function(given.first):
        return Mode(Meaning.NO_GRAD, function=given.first)
    enabled = truth.truth(machine, given.first) if given.values else ALWAYS
    if callee.last in torch.INVERTED_GRAD_SWITCHES:
        enabled = machine.conditions.negate(enabled)
    disabled = machine.conditions.negate(enabled)
    modes = [(enabled, Mode(Meaning.ENABLE_GRAD)), (disabled, Mode(Meaning.NO_GRAD))]
    return machine.choose(modes, given.site)


def _standard(machine: Machine, meaning: Meaning, callee: External, given: Call) -> Value | None:
    site = given.site
    match meaning:
        case Meaning.PARTIAL if given.positional:
            return Partial(given.first, given.positional[1:], given.keywords)
        case Meaning.CHAIN:
            parts = [loops.collect(machine, each, site) for each in given.positional]
            entries = tuple(entry for part in parts for entry in part.entries)
            return machine.make(Items, site, entries=entries, exact=all(p.exact for p in parts))
        case Meaning.CONTEXT_MANAGER if isinstance(given.first, Function):
            return replace(given.first, is_context_manager=True)
        case Meaning.DEFAULT_DICT if callee.last == "defaultdict":
            return containers.new_table(machine, site, given.get(0))
        case Meaning.DEFAULT_DICT:
            return builtin_calls.call(machine, "dict", given)
        case Meaning.DEQUE:
            queue = loops.collect(machine, given.get(0) or machine.items(site, []), site)
            queue.bounded = given.get(1, "maxlen") not in (None, Const(None))
            return queue
        case Meaning.NAMED_TUPLE if len(given.positional) == 2 and not given.keywords:
            return Partial(_RECORD, given.positional[1:], {})
        case Meaning.PROGRESS if given.positional:
            return given.first
        case Meaning.KEEPS_FUNCTION:
            return _IDENTITY
    return None
