"""Runs the code on the device that was asked for, whichever one it names itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from .graph import Mode, map_items, name_of

if TYPE_CHECKING:
    from ..run import Run

_FACTORIES = {
    *("tensor", "as_tensor", "zeros", "ones", "empty", "full", "eye", "arange", "linspace"),
    *("logspace", "rand", "randn", "randint", "randperm"),
}
_DEVICE_NAMES = ("cpu", "cuda", "mps")


def gpu() -> str | None:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def install(run: Run) -> None:
    found = None if run.job["device"] == "cpu" else gpu()
    run.notes["gpu"] = found is not None
    if found is None and run.job["device"] == "gpu":
        raise RuntimeError("PyTorch sees no GPU")
    if found == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.deterministic = True
        torch.use_deterministic_algorithms(True, warn_only=True)
        run.peak.gauge = torch.cuda.max_memory_allocated
    elif found == "mps":
        run.peak.gauge = torch.mps.current_allocated_memory
    if found or run.job["names_a_gpu"]:
        run.patches.enter_context(Placement(torch.device(found or "cpu")))


class Placement(Mode):
    def __init__(self, device: Any) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), dict(kwargs or {})
        if name == "cuda":
            return args[0].to(self._device)
        if name in ("numpy", "__array__"):
            return func(args[0].cpu(), *args[1:], **kwargs)
        if name in ("to", "_parse_to"):
            args = tuple(self._device if _is_device(item) else item for item in args)
        # A draw from a generator has to stay on that generator's device.
        is_new = name in _FACTORIES and not kwargs.get("device") and not kwargs.get("generator")
        if is_new or (_is_device(kwargs.get("device")) and not kwargs.get("generator")):
            kwargs["device"] = self._device
        if self._device.type == "cpu":
            return func(*args, **kwargs)
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if "device" not in str(error) and "should be the same" not in str(error):
                raise
        args, kwargs = map_items(self._moved, (args, kwargs))  # Such as data from `from_numpy`.
        return func(*args, **kwargs)

    def _moved(self, value: Any) -> Any:
        return value.to(self._device) if isinstance(value, torch.Tensor) else value


def _is_device(value: Any) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).startswith(_DEVICE_NAMES)
