"""The two readings that compute a loss again: with today's weights, or with its cuts mended.

Every call is noted with its inputs. Before a pass, the calls that lead to the loss are made again
wherever a weight has changed or a cut is to be undone.
"""

from __future__ import annotations

import operator
import sys
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..run import ProbeRun
from . import placement
from .generators import RandomState
from .graph import Mode, leaves, map_items, name_of, node_of, nodes_behind, tensors_in
from .observer import Listener, Pass, unobserved

_REWRAPS = {"detach", "data", "item", "tensor", "as_tensor", "rewrap"}
_NOT_REPEATED = {"requires_grad_", "backward", "grad", "__set__", "__setitem__"}
_RANDOM = (
    *("dropout", "rand", "lstm", "gru", "rnn", "attention", "gumbel", "normal", "uniform"),
    *("bernoulli", "multinomial", "poisson", "exponential", "gamma", "dirichlet", "rrelu"),
    "custom",
)
_DEEPEST_GRAPH = 5000


class _Number(float):
    """The result of `.item()`, and of arithmetic on it, which knows where it came from."""

    origin: tuple[_Call, int]


def _arithmetic(operation: Any, reflected: bool) -> Any:
    def method(self: _Number, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        result = _Number(operation(*map(float, operands)))
        inputs = [_Input(it, it.origin) if isinstance(it, _Number) else it for it in operands]
        result.origin = (_Call(operation, (tuple(inputs), {})), 0)
        return result

    return method


for _name in ("add", "sub", "mul", "truediv"):
    setattr(_Number, f"__{_name}__", _arithmetic(getattr(operator, _name), False))
    setattr(_Number, f"__r{_name}__", _arithmetic(getattr(operator, _name), True))


class _Input:
    def __init__(self, value: Any, origin: tuple[_Call, int] | None, snapshot: Any = None) -> None:
        self.value = value
        self.origin = origin
        self.version = getattr(value, "_version", 0)
        self.snapshot = snapshot


class _Call:
    def __init__(self, function: Any, arguments: Any) -> None:
        self.function = function
        self.arguments = arguments
        self.name = name_of(function)
        self.cuts = False
        self.at_finding = False
        self.random_state: RandomState | None = None
        # The weights that a custom operation has read without being given them.
        self.inner_weights: list[_Input] = []


def rewrap(data: Any, *ignored: Any, **also_ignored: Any) -> Any:
    """What a constructor would give if it kept the graph."""
    if isinstance(data, (list, tuple)):
        return torch.stack([rewrap(item).squeeze() for item in data])
    return torch.as_tensor(data)


def _are_equal(one: Any, other: Any) -> bool:
    is_comparable = (one.device, one.dtype) == (other.device, other.dtype)
    is_dense = one.layout == torch.strided and not one.is_meta
    return is_comparable and is_dense and bool(torch.equal(one, other))


class _LegacyType:
    """`torch.FloatTensor`, whose calls PyTorch does not announce."""

    def __init__(self, real: Any, replay: Replay) -> None:
        self.real = real
        self._replay = replay

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replay.note(rewrap, args, {}, lambda: self.real(*args, **kwargs))

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self.real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class Replay(Mode, Listener):
    def __init__(self, run: ProbeRun) -> None:
        super().__init__()
        self._run = run
        self._mends = "connected" in run.references
        self._refreshes = "recomputed" in run.references
        self._origins = WeakIdKeyDictionary()
        self._snapshots = WeakIdKeyDictionary()
        self._replayed: dict[_Call, list[Any] | None] = {}
        self._mend_all = False
        self._custom_calls: list[_Call] = []
        self._call = placement.caller()
        run.patches.set(torch.autograd.Function, "apply", self._custom_operation())
        run.patches.enter_context(self)
        run.patches.callback(sys.setrecursionlimit, sys.getrecursionlimit())
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_GRAPH))
        if self._mends:
            run.patches.set(type(torch.autograd.Variable), "__call__", self._variable_maker())
            run.patches.set(torch.Tensor, "__init__", self._tensor_initializer())
            run.patches.set(torch, "FloatTensor", _LegacyType(torch.FloatTensor, self))

    def _custom_operation(self) -> Any:
        """It is made again as a whole, since its backward half is its own."""
        original = vars(torch.autograd.Function)["apply"].__func__

        def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
            def custom(*args: Any, **kwargs: Any) -> Any:
                return original(cls, *args, **kwargs)

            return self.note(custom, args, kwargs, lambda: custom(*args, **kwargs))

        return classmethod(apply)

    def _variable_maker(self) -> Any:
        def make(cls: Any, *args: Any, **kwargs: Any) -> Any:
            return self.note(rewrap, args[:1], {}, lambda: type.__call__(cls, *args, **kwargs))

        return make

    def _tensor_initializer(self) -> Any:
        def initialize(tensor: Any, *args: Any, **kwargs: Any) -> None:
            if type(tensor) is torch.Tensor:
                self.note(rewrap, args[:1], {}, lambda: tensor)

        return initialize

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = tuple(it.real if isinstance(it, _LegacyType) else it for it in args)
        name = name_of(func)
        is_derivative = name == "grad" and (kwargs or {}).get("create_graph")
        if name in _NOT_REPEATED and not is_derivative:
            return func(*args, **(kwargs or {}))
        return self.note(func, args, kwargs or {}, lambda: func(*args, **(kwargs or {})))

    def note(self, function: Any, args: Any, kwargs: Any, compute: Any) -> Any:
        inputs: list[_Input] = []

        def remember(value: Any) -> Any:
            if isinstance(value, _Number):
                inputs.append(_Input(value, value.origin))
            elif isinstance(value, torch.Tensor) and not value.is_inference():
                # By value, since a change through `.data` leaves the version as it was.
                is_weight = isinstance(value, torch.nn.Parameter) or value.requires_grad
                may_change = self._refreshes and is_weight and node_of(value) is None
                snapshot = self._snapshot(value) if may_change else None
                inputs.append(_Input(value, self._origin_of(value), snapshot))
            else:
                return value
            return inputs[-1]

        with unobserved():
            call = _Call(function, map_items(remember, (tuple(args), kwargs)))
            if any(word in call.name for word in _RANDOM):
                call.random_state = RandomState(tensors_in((args, kwargs)), kwargs.get("generator"))
            attached = any(getattr(it.value, "requires_grad", False) for it in inputs)
        for outer in self._custom_calls:
            outer.inner_weights += (it for it in inputs if it.snapshot is not None)
        around = self._custom_calls
        self._custom_calls = [*around, call] if call.name == "custom" else around
        try:
            result = compute()
        finally:
            self._custom_calls = around
        if not attached and not any(it.origin for it in inputs):
            return result
        if self._mends and call.name == "item" and isinstance(result, float):
            result = _Number(result)
            result.origin = (call, 0)
            call.cuts = attached
        with unobserved():
            for at, output in enumerate(tensors_in(result)):
                is_updated_leaf = any(output is it.value for it in inputs)
                if node_of(output) is not None:
                    self._origins[output] = (call, at)
                elif self._mends and output.is_floating_point() and not is_updated_leaf:
                    self._origins[output] = (call, at)
                    call.cuts = attached
        call.at_finding = call.cuts and self._run.user.is_at(self._run.job["places"])
        return result

    def _origin_of(self, tensor: Any) -> Any:
        """PyTorch 2.1 tells no mode of plain indexing, so such a view is noted at its first use."""
        if tensor not in self._origins and tensor._base is not None and node_of(tensor) is not None:
            layout = tensor.shape, tensor.stride(), tensor.storage_offset()
            self.note(torch.as_strided, (tensor._base, *layout), {}, lambda: tensor)
        return self._origins.get(tensor)

    def _snapshot(self, weight: Any) -> Any:
        """One copy serves all the calls that saw the weight with this value."""
        if weight not in self._snapshots or not _are_equal(weight, self._snapshots[weight]):
            self._snapshots[weight] = weight.detach().clone()
        return self._snapshots[weight]

    def before_pass(self, backward: Pass) -> None:
        self._replayed = {}
        with torch.enable_grad():
            for at, root in enumerate(backward.roots):
                self._mend_all = self._mends and not self._reaches_parameters(root)
                again = self._again(_Input(root, self._origin_of(root)))
                backward.roots[at] = root if again is None else again.reshape(root.shape)
                if self._refreshes and again is not None and 0 not in root.stride():
                    # The code may log its loss. A write through `.data` leaves the version alone.
                    root.data.copy_(backward.roots[at].detach())

    def _reaches_parameters(self, tensor: Any) -> bool:
        found = leaves(nodes_behind([tensor])) or [tensor]
        return any(
            getattr(leaf, "requires_grad", False) and leaf not in self._origins for leaf in found
        )

    def _again(self, item: _Input) -> Any:
        """The value as the reading has it, or None where that is the value itself."""
        if item.origin is None:
            is_same = item.snapshot is None or _are_equal(item.value, item.snapshot)
            return None if is_same else item.value
        call, at = item.origin
        if call not in self._replayed:
            self._replayed[call] = None
            mend_all = self._mend_all
            self._mend_all = mend_all and not self._reaches_parameters(item.value)
            self._replayed[call] = self._make_again(call)
            self._mend_all = mend_all
        outputs = self._replayed[call]
        return None if outputs is None else outputs[at]

    def _make_again(self, call: _Call, regardless: bool = False) -> list[Any] | None:
        if call.cuts and not (call.at_finding or self._mend_all or regardless):
            return None
        new: dict[_Input, Any] = {}
        read = call.arguments, call.inner_weights
        map_items(lambda it: isinstance(it, _Input) and new.update({it: self._again(it)}), read)
        if not (call.cuts or regardless) and all(value is None for value in new.values()):
            return None

        def current(item: Any) -> Any:
            if not isinstance(item, _Input):
                return item
            if new[item] is not None:
                return new[item]
            if item.origin and getattr(item.value, "_version", 0) != item.version:
                # Overwritten in place since.
                return (self._make_again(item.origin[0], True) or [])[item.origin[1]]
            return item.value

        args, kwargs = map_items(current, call.arguments)
        if call.name in _REWRAPS:
            return [self._call(rewrap, args[:1], {})]
        in_place = call.name.startswith("__i") or call.name.rstrip("_") + "_" == call.name
        if in_place or kwargs.get("inplace"):
            args = (args[0].clone(), *args[1:])
        with call.random_state.restored() if call.random_state else nullcontext():
            return list(tensors_in(self._call(call.function, args, kwargs)))
