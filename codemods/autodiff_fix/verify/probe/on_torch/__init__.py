"""The probe's PyTorch half."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

import torch

from .. import guard
from ..patches import Patches
from ..run import ProbeRun
from . import detaching, libraries, placement, references
from .noise import SteadyNoise
from .observer import Observer, flat_values


def warm_up() -> None:
    """Load what the first optimizer or backward pass would load in each run."""
    for module in ("torch._dynamo", "torch.fx.experimental.symbolic_shapes"):
        with suppress(Exception):
            importlib.import_module(module)


def install(run: ProbeRun) -> None:
    warm_up()  # PyTorch 2.11's compiler cannot be imported once `Tensor.grad` is patched.
    torch.manual_seed(0)
    run.patches.callback(torch.set_default_dtype, torch.get_default_dtype())
    run.patches.callback(torch.set_grad_enabled, True)
    run.patches.callback(torch.set_anomaly_enabled, False)
    run.patches.wrap(torch, "compile", _leave_uncompiled)
    if run.job["guard"]:
        torch.set_num_threads(1)
        run.patches.wrap(torch.utils.data.DataLoader, "__iter__", _load_in_this_process)
        libraries.install(run.patches)
    placement.install(run)
    detaching.install(run)
    references.impose(run, Observer(run))
    if run.job["may_recompute"]:  # Last, so that it acts first, and a replay keeps its draws.
        run.patches.enter_context(SteadyNoise())


def numbers(value: Any) -> list[float]:
    if type(value).__module__ == "numpy" and getattr(value, "dtype", None) is not None:
        with torch._C.DisableTorchFunction():
            value = torch.tensor(value.tolist()) if value.dtype.kind in "fiub" else None
    return flat_values(value) if isinstance(value, torch.Tensor) else []


def state_of(value: Any) -> Any:
    if isinstance(value, torch.nn.Module):
        return list(torch.nn.Module.state_dict(value).values())
    return value if isinstance(value, (torch.Tensor, float)) else None


def is_trained(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        return any(parameter.requires_grad for parameter in torch.nn.Module.parameters(value))
    is_attached = isinstance(value, torch.Tensor) and value.requires_grad
    return is_attached or isinstance(value, torch.optim.Optimizer)


def spare_links(patches: Patches, root: str) -> None:
    """The commonest native write. Any other costs a second run, with the file copied."""

    def save(original: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        guard.unlink_from_original(f, root, keep=False)
        return original(obj, f, *args, **kwargs)

    patches.wrap(torch, "save", save)


def forbid_files(patches: Patches) -> None:
    for owner in (torch, torch.jit):
        patches.wrap(owner, "save", guard.skip)
        patches.wrap(owner, "load", guard.refuse)
    patches.wrap(torch._C.PyTorchFileWriter, "__init__", guard.refuse)
    patches.wrap(torch, "from_file", guard.refuse)
    patches.wrap(torch.jit.ScriptModule, "save", guard.refuse)
    patches.wrap(torch.jit.RecursiveScriptModule, "save", guard.refuse)
    patches.wrap(torch.distributed, "init_process_group", guard.refuse)


def _leave_uncompiled(original: Any, model: Any = None, **options: Any) -> Any:
    return (lambda function: function) if model is None else model


def _load_in_this_process(original: Any, loader: Any) -> Any:
    vars(loader).update(num_workers=0, persistent_workers=False, pin_memory=False, timeout=0)
    return original(loader)
