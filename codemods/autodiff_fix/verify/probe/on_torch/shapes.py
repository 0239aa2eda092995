"""Lets real layers and losses take stand-ins, whose shapes are guesses.

A call that fails on a shape or a dtype is made again with its inputs reshaped. That is the same
differentiable function before and after a fix, so it hides no difference in gradients.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn

from ..patches import Patches
from .graph import Mode, name_of

_ELEMENTWISE = {
    "add",
    "sub",
    "rsub",
    "mul",
    "div",
    "truediv",
    "eq",
    "min",
    "max",
    "minimum",
    "maximum",
}
_IMAGE_SIDE = 32


def fit(tensor: Any, shape: Any) -> Any:
    """The tensor in another shape, repeated or averaged so that every element counts."""
    size = math.prod(shape)
    folds = -(-tensor.numel() // size)
    flat = tensor.reshape(-1).repeat(-(-folds * size // tensor.numel()))[: folds * size]
    folded = flat.reshape(size, folds)
    return (folded.mean(1) if folded.is_floating_point() else folded[:, 0]).reshape(tuple(shape))


def bend_shapes(patches: Patches) -> None:
    patches.enter_context(_Bending())
    patches.wrap(nn.Module, "__call__", _call_layer)


class _Bending(Mode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except (RuntimeError, ValueError, IndexError):
            bent = _bent_arguments(name_of(func).strip("_"), args, kwargs or {})
            if bent is None:
                raise
        return func(*bent, **(kwargs or {}))


def _bent_arguments(name: str, args: Any, kwargs: Any) -> Any:
    first, rest = args[0] if args else None, args[2:]
    if name in ("cat", "concat", "stack") and isinstance(first, (list, tuple)):
        model = max(first, key=lambda tensor: tensor.numel())
        return ([fit(tensor.to(model.dtype), model.shape) for tensor in first], *args[1:])
    if not isinstance(first, torch.Tensor) or len(args) < 2:
        return None
    second = args[1]
    if name in ("view", "reshape"):
        sizes = second if isinstance(second, (list, tuple)) else args[1:]
        shape = [(len(first) if first.dim() else 1) if size == -1 else size for size in sizes]
        return fit(first, shape), shape
    if name == "gather" and len(args) == 3:
        index = fit(args[2].long(), (*first.shape[:-1], 1)) % first.shape[second]
        return first, second, index
    if not isinstance(second, torch.Tensor):
        return None
    if name in ("cross_entropy", "nll_loss"):
        scores = first if first.dim() > 1 else first[:, None]
        classes = second * scores.shape[1] if second.is_floating_point() else second
        labels = fit(classes.long(), (len(scores), *scores.shape[2:])) % scores.shape[1]
        return (scores, labels, *rest)
    if name.endswith(("loss", "kl_div", "with_logits", "cross_entropy")):
        is_probability = name == "binary_cross_entropy"
        if is_probability and not 0 <= first.min() <= first.max() <= 1:
            first = torch.sigmoid(first)
        target = fit(second.to(first.dtype), first.shape)
        return (first, target.clamp(0, 1) if is_probability else target, *rest)
    if name in _ELEMENTWISE:
        return (first, fit(second.to(first.dtype), first.shape), *rest)
    if name in ("matmul", "mm") and second.dim() == 2:
        return fit(first.to(second.dtype), (*first.shape[:-1], len(second))), second
    return None


def _call_layer(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(layer, *args, **kwargs)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        bent = _bent_inputs(layer, args) if args and isinstance(args[0], torch.Tensor) else None
        if bent is None:
            raise
    return original(layer, *bent, **kwargs)


def _bent_inputs(layer: Any, args: Any) -> Any:
    data = args[0].float()
    batch = len(data) if data.dim() else 1
    if isinstance(layer, nn.Linear):
        return (fit(data, (batch, layer.in_features)),)
    if isinstance(layer, nn.modules.conv._ConvNd):
        sides = (1 if layer.transposed else _IMAGE_SIDE,) * len(layer.kernel_size)
        return (fit(data, (batch, layer.in_channels, *sides)),)
    if isinstance(layer, nn.Embedding):
        return ((data.abs() * 7).long() % layer.num_embeddings,)
    if isinstance(layer, nn.RNNCellBase):
        return (fit(data, (batch, layer.input_size)), *_states(args, (batch, layer.hidden_size)))
    if isinstance(layer, nn.RNNBase):
        outer = tuple(data.shape[:2]) if data.dim() > 1 else (batch, 1)
        layers = layer.num_layers * (1 + layer.bidirectional)
        state = (layers, outer[not layer.batch_first], layer.hidden_size)
        return (fit(data, (*outer, layer.input_size)), *_states(args, state))
    return None


def _states(args: Any, shape: tuple[int, ...]) -> list[Any]:
    return [
        fit(state, shape) if torch.is_tensor(state) else tuple(fit(it, shape) for it in state)
        for state in args[1:2]
        if state is not None
    ]
