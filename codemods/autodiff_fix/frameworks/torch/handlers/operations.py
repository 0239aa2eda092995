"""PyTorch's functions on tensors, and the options that make them work in place."""

from __future__ import annotations

import re

from autodiff_fix.execution.measured import TORCH
from autodiff_fix.execution.values import NONE, Const, External, Node, Op, Tensor, Unknown, Value
from autodiff_fix.frameworks.common.handlers.tensors import operate
from autodiff_fix.frameworks.torch.names import IN_PLACE_OPTION
from autodiff_fix.interpreter import dataflow
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import Overlay
from autodiff_fix.sources.ast_queries import argument

overlay = Overlay()

_GROUP = re.compile(r"\(([^)]*)\)")
_PADS_LIKE: dict[object, str] = {"reflect": "ReflectionPad2d", "replicate": "ReplicationPad2d"}
# How many settings come before `inplace`, by the function's or the layer's name.
_SETTINGS_BEFORE = {
    **dict.fromkeys(("relu", "relu6", "selu", "silu", "mish", "hardswish", "hardsigmoid"), 0),
    **dict.fromkeys(("ReLU", "ReLU6", "SELU", "SiLU", "Mish", "Hardswish", "Hardsigmoid"), 0),
    **dict.fromkeys(("elu", "celu", "leaky_relu", "ELU", "CELU", "LeakyReLU"), 1),
    **dict.fromkeys(("Dropout", "Dropout2d"), 1),
    **dict.fromkeys(("hardtanh", "Hardtanh", "dropout", "dropout2d"), 2),
}


@overlay.function("torch.[a-z]*")
def _top_level(machine: Machine, callee: External, given: Call) -> Value | None:
    """The functions of PyTorch's other modules are unknown."""
    return _operation(machine, callee, given) if callee.name.count(".") == 1 else None


@overlay.function("""
    torch.nn.functional.[a-z]* torch.linalg.[a-z]* torch.special.[a-z]* torch.fft.[a-z]*
    torch.distributions.[a-z]*
""")
def _operation(machine: Machine, callee: External, given: Call) -> Value:
    name, site = callee.last, given.site
    if not given.positional and "input" in given.keywords:
        others = {key: each for key, each in given.keywords.items() if key != "input"}
        given = Call(site, [given.keywords["input"]], others, given.is_open)
    if name == "pad" and (layer := _PADS_LIKE.get(getattr(given.get(2, "mode"), "value", None))):
        return operate(machine, name, given, row=TORCH[layer])
    if callee.name == "torch.linalg.norm" and given.get(1, "ord") and not given.get(2, "dim"):
        name = "matrix_norm"  # It may take singular values, and then saves those instead.
    if given.positional and (
        (name.endswith("_") and name in TORCH) or layer_works_in_place(name, given.without_first())
    ):
        name = name.removesuffix("_")
        dataflow.write_in_place(machine, site, given.first, given.values[1:])
        return operate(machine, name, given, row=TORCH[f"{name}_"])
    dataflow.write_in_place(machine, site, given.keywords.get("out", NONE), given.positional)
    return operate(machine, name, given)


@overlay.function("""
    einops.rearrange einops.repeat torch.nn.utils.rnn.pad_sequence
    torch.nn.utils.rnn.pack_padded_sequence torch.nn.utils.rnn.pack_sequence
""")
def _rearrange(machine: Machine, callee: External, given: Call) -> Value | None:
    if not given.positional:
        return None
    pattern = getattr(given.get(1, "pattern"), "value", None)
    source = given.first
    if callee.last == "rearrange" and isinstance(source, Node) and _gives_a_view(pattern, source):
        return dataflow.derive(machine, given.site, "view", [given.first])
    kind = Unknown if callee.last.startswith("pack") else None
    op = f"<{callee.last}>"
    return dataflow.may_save(dataflow.derive(machine, given.site, op, [given.first], kind))


def _gives_a_view(pattern: object, source: Node) -> bool:
    """To split and to reorder axes never takes a copy. Nor does it to merge an image's last two."""
    if not isinstance(pattern, str):
        return False
    before, _, after = pattern.partition("->")
    merged = [group.split() for group in _GROUP.findall(after) if group.strip()]
    return not merged or (merged == [before.split()[-2:]] and _is_image(source))


def _is_image(node: Node) -> bool:
    """What a convolution gives, or some of its channels."""
    origin = node.origin
    if origin.op == Op.ELEMENT and origin.whole and origin.whole.op in ("chunk", "split"):
        along = argument(origin.whole.site.node, None, "dim")
        return getattr(along, "value", None) == 1 and _is_image(origin.whole.parents[0][1])
    return getattr(origin.weight_owner, "type_name", "") == "Conv2d"


@overlay.function("torch.nn.utils.rnn.pad_packed_sequence")
def _unpack(machine: Machine, callee: External, given: Call) -> Value | None:
    padded = _rearrange(machine, callee, given)
    lengths = dataflow.derive(machine, given.site, "indices", [given.first], Tensor)
    return padded and machine.items(given.site, [padded, lengths])


def layer_works_in_place(name: str, settings: Call) -> bool:
    """Whether it surely does. Dropout leaves its input alone when it has nothing to drop."""
    if name not in _SETTINGS_BEFORE:
        return False
    if name.lower().startswith("dropout"):
        training = settings.get(1 if name.islower() else None, "training")
        if Const(0) in (settings.get(0, "p"), training):
            return False
    return settings.get(_SETTINGS_BEFORE[name], IN_PLACE_OPTION) == Const(True)
