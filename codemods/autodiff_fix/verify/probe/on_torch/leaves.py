"""The reading under which what is optimized, or read for `.grad`, collects a gradient."""

from __future__ import annotations

from typing import Any

import torch

from ..run import ProbeRun
from .graph import Mode, leaves, name_of, node_of, nodes_behind, tensors_in
from .observer import Listener, Pass, unobserved


def impose(run: ProbeRun) -> Listener:
    run.patches.wrap(torch.optim.Optimizer, "add_param_group", _with_leaves)
    run.patches.wrap(torch.nn.Module, "__setattr__", _registering)
    retaining = _Retaining(run)
    run.patches.enter_context(retaining)
    return retaining


def _with_leaves(original: Any, optimizer: Any, group: Any) -> Any:
    given = group["params"]
    group["params"] = [given] if isinstance(given, torch.Tensor) else list(given)
    with unobserved():
        for tensor in filter(node_of, tensors_in(group["params"])):
            # In place, since the program goes on with the object that it has.
            if hasattr(torch.utils, "swap_tensors"):
                torch.utils.swap_tensors(tensor, tensor.detach().clone().requires_grad_())
            else:  # PyTorch 2.1 can do it only for a tensor that is no view.
                tensor.detach_().requires_grad_()
    return original(optimizer, group)


def _registering(original: Any, module: Any, name: str, value: Any) -> Any:
    """What comes from one parameter alone, which the module does not have, takes its place."""
    with unobserved():
        if isinstance(value, torch.Tensor) and node_of(value) is not None:
            found = leaves(nodes_behind([value]))
            is_parameter = len(found) == 1 and isinstance(found[0], torch.nn.Parameter)
            if is_parameter and all(each is not found[0] for each in module.parameters()):
                value = torch.nn.Parameter(value.detach())
    return original(module, name, value)


class _Retaining(Mode, Listener):
    def __init__(self, run: ProbeRun) -> None:
        super().__init__()
        self._run = run
        self._results: list[Any] = []

    def before_pass(self, backward: Pass) -> None:
        """No sooner, since a tensor that retains its gradient cannot be swapped for a leaf."""
        for tensor in filter(node_of, self._results):
            tensor.retain_grad()
        self._results.clear()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        with unobserved():
            self._results += filter(node_of, tensors_in(result))
            is_update = name_of(func) in ("add", "sub") and getattr(args[0], "requires_grad", False)
            if is_update and not result.requires_grad:
                result.requires_grad_(self._run.user.is_at(self._run.job["places"]))
        return result
