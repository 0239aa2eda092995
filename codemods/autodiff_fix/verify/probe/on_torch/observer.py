"""Watches backward passes, steps and zeroing, and records the gradients that are used."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..recording import Json, condense, sample
from ..run import ProbeRun
from .graph import Node, leaves, nodes_behind

_GRAD = torch._C._TensorBase.grad
unobserved = torch._C.DisableTorchFunction


def flat_values(tensor: Any) -> list[float]:
    with unobserved(), torch.no_grad():
        if tensor.is_meta:
            return []
        dense = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
        dense = dense.cpu()  # First, since Apple's GPUs have no float64.
        if dense.is_complex():
            dense = torch.view_as_real(dense.resolve_conj())
        return condense(dense.double().reshape(-1), torch)


class Pass:
    """One call of `backward` or `autograd.grad`, which listeners may alter before it runs."""

    def __init__(self, roots: list[Any], site: int) -> None:
        self.roots = roots
        self.site = site
        self.retain = False
        self.blocked: list[Node] = []

    @cached_property
    def nodes(self) -> list[Node]:
        return nodes_behind(self.roots)


class Listener:
    def before_pass(self, backward: Pass) -> None: ...
    def before_step(self, parameters: list[Any]) -> None: ...
    def before_reevaluation(self, parameters: list[Any]) -> None: ...
    def after_step(self, parameters: list[Any]) -> None: ...
    def before_zeroing(self, parameters: list[Any]) -> None: ...


class Observer:
    def __init__(self, run: ProbeRun) -> None:
        self.run = run
        self.listeners: list[Listener] = []
        self._in_pass = False
        self._labels: dict[int, tuple[Any, str]] = {}
        self._held: dict[int, Any] = {}
        self._stepped: set[int] = set()
        self._reached: dict[int, Any] = {}
        self._zeroed: dict[int, Any] = {}
        self._passed_since_zeroing = False
        self._read: dict[int, tuple[Any, Json, Json]] = {}
        # Used only for parameters that nothing updates; see `_finish`.
        self._only_read: dict[int, list[Json]] = {}
        self._only_zeroed: dict[int, list[Json]] = {}
        patches = run.patches
        patches.wrap(torch.autograd, "backward", self._differentiate)
        patches.wrap(torch.autograd, "grad", self._differentiate)
        patches.wrap(torch.optim.Optimizer, "zero_grad", self._zero)
        patches.wrap(torch.nn.Module, "zero_grad", self._zero)
        patches.wrap(torch.optim.Optimizer, "add_param_group", self._hold)
        patches.set(torch.Tensor, "grad", property(self._grad, _GRAD.__set__, _GRAD.__delete__))
        patches.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        patches.callback(register_optimizer_step_post_hook(self._after_step).remove)
        run.finishers.append(self._finish)

    def _differentiate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._in_pass:
            return original(*args, **kwargs)
        call = inspect.signature(original).bind(*args, **kwargs)
        first = next(iter(call.arguments))
        given = call.arguments[first]
        several = isinstance(given, (list, tuple))
        backward = Pass(list(given) if several else [given], self.run.user.site())
        with unobserved():
            self._settle_reads()
            self.run.outputs.note_names()
            number = self.run.count_gradient()
            self.run.stop_if_done()
            with self._within_a_pass():  # A listener may take a derivative again.
                for listener in self.listeners:
                    listener.before_pass(backward)
            if first == "tensors" and not self.run.updates:
                self._reached.update((id(leaf), leaf) for leaf in leaves(backward.nodes))
                self._label(list(self._reached.values()))
        call.arguments[first] = backward.roots if several else backward.roots[0]
        if backward.retain:
            call.arguments["retain_graph"] = True
        with self._within_a_pass(), ExitStack() as hooks:
            for node in backward.blocked:
                hooks.callback(node.register_prehook(_no_gradients).remove)
            result = original(*call.args, **call.kwargs)
        if result is None:
            self._passed_since_zeroing = True
            return None
        # Such a derivative is a part of a forward pass, which a repair may make at another time.
        if call.arguments.get("create_graph") and self.run.job["may_recompute"]:
            return result
        return self._hand_over(result, number)

    @contextmanager
    def _within_a_pass(self) -> Iterator[None]:
        self._in_pass = True
        try:
            yield
        finally:
            self._in_pass = False

    def _hand_over(self, gradients: Any, number: int) -> Any:
        if number in self.run.job["perturb"]:
            gradients = tuple(None if part is None else part * 1.5 for part in gradients)
        for at, gradient in enumerate(gradients):
            label = f"input {at + 1} of `autograd.grad` at {self.run.user.place()}"
            self.run.record(
                "gradient", (number, at), label, "gradient", number, self._sample(gradient)
            )
        return gradients

    def _hold(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self._held.update((id(parameter), parameter) for parameter in _parameters(optimizer))

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        with unobserved():
            for listener in self.listeners:
                listener.before_step(_parameters(optimizer))
        if not isinstance(optimizer, torch.optim.LBFGS):
            return args, kwargs
        closure, calls = kwargs.get("closure", args[-1]), count()

        def evaluate() -> Any:
            for listener in self.listeners if next(calls) else ():
                listener.before_reevaluation(_parameters(optimizer))
            return closure()

        return args[:1], {"closure": evaluate}

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        # Gradients are read after the step, since a closure computes them during it.
        parameters = _parameters(optimizer)
        with unobserved():
            self._label(parameters)
            self._stepped.update(map(id, parameters))
            for parameter in parameters:
                self._record_update(parameter, self._sample(_GRAD.__get__(parameter), parameter))
            for listener in self.listeners:
                listener.after_step(parameters)
            self.run.count_step()
            self.run.stop_if_done()

    def _record_update(self, parameter: Any, gradient: Json) -> None:
        key, label = id(parameter), self._labels[id(parameter)][1]
        step = self.run.count_update(key)
        self.run.record("parameter", key, label, "gradient", step, gradient)
        self.run.record("parameter", key, label, "value", step, self._sample(parameter))

    def _zero(self, original: Any, owner: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = _parameters(owner)
        with unobserved():
            self._settle_reads()
            self._close_phase()
            self._zeroed.update((id(parameter), parameter) for parameter in parameters)
            for listener in self.listeners:
                listener.before_zeroing(parameters)
        return original(owner, *args, **kwargs)

    def _close_phase(self) -> None:
        """Where nothing steps, the passes after a `zero_grad()` are for what it zeroed."""
        if not self._passed_since_zeroing:
            return
        for key, parameter in self._zeroed.items():
            if key not in self.run.updates and (self.run.stand_ins or not self.run.updates):
                self._label([parameter])
                gradient = self._sample(_GRAD.__get__(parameter), parameter)
                self._only_zeroed.setdefault(key, []).append(gradient)
        self._zeroed = {}
        self._passed_since_zeroing = False

    def _grad(self, tensor: Any) -> Any:
        gradient = _GRAD.__get__(tensor)
        key = id(tensor)
        is_new = gradient is not None and key not in self._read and key not in self._stepped
        if is_new and self.run.user.owns(sys._getframe(1).f_code.co_filename):
            with unobserved():
                self._label([tensor])
                self._read[key] = (tensor, self._sample(gradient), self._sample(tensor))
        return gradient

    def _settle_reads(self) -> None:
        """A `.grad` that was read before its tensor changed was a step written by hand."""
        read, self._read = self._read, {}
        updated = []
        for key, (tensor, gradient, value) in read.items():
            if key in self._stepped:
                continue
            if self._sample(tensor) != value:
                self._record_update(tensor, gradient)
                updated.append(tensor)
            else:
                self._only_read.setdefault(key, []).append(gradient)
        for listener in self.listeners if updated else ():
            listener.after_step(updated)

    def _finish(self) -> None:
        with unobserved():
            self._settle_reads()
            self._close_phase()
            unused = {**self._only_read}
            for key, gradients in self._only_zeroed.items():
                if key in self._held or not (self.run.updates or self._only_read):
                    unused.setdefault(key, gradients)
            if not (unused or self.run.updates):
                for key, leaf in self._reached.items():
                    unused[key] = [self._sample(_GRAD.__get__(leaf), leaf)]
        for key, gradients in unused.items():
            if key not in self.run.updates:
                for step, gradient in enumerate(gradients, 1):
                    label = self._labels[key][1]
                    self.run.recording.add("parameter", key, label, "gradient", step, gradient)

    def _sample(self, tensor: Any, source: Any = None) -> Json:
        with unobserved():
            like = source if tensor is None else tensor
            if like is None:
                return sample(None, (), "float32")
            self.run.recording.devices.add(str(like.device))
            values = None if tensor is None else flat_values(tensor)
            return sample(values, like.shape, str(like.dtype).replace("torch.", ""))

    def _label(self, tensors: list[Any]) -> None:
        wanted = {id(tensor): tensor for tensor in tensors if id(tensor) not in self._labels}
        if not wanted:
            return
        found: dict[int, str] = {}
        for name, value in self.run.user.named_values():
            if isinstance(value, torch.nn.Module):
                for part, parameter in value.named_parameters():
                    found.setdefault(id(parameter), f"`{name}.{part}`")
            elif id(value) in wanted:
                found.setdefault(id(value), f"`{name}`")
            if wanted.keys() <= found.keys():
                break
        for key, tensor in wanted.items():
            self._labels[key] = (tensor, found.get(key, f"parameter {len(self._labels) + 1}"))


def _parameters(owner: Any) -> list[Any]:
    if isinstance(owner, torch.nn.Module):
        return list(owner.parameters())
    return [parameter for group in owner.param_groups for parameter in group["params"]]


def _no_gradients(gradients: tuple[Any, ...]) -> tuple[None, ...]:
    return (None,) * len(gradients)
