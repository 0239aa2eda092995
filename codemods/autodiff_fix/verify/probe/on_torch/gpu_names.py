"""Makes every way of naming a GPU mean one given device, which may be the CPU."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch.utils._device import DeviceContext

from ..patches import Patches
from .graph import Mode

_TYPE_NAMES = (
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Long",
    "Int",
    "Short",
    "Char",
    "Byte",
    "Bool",
)
_DTYPES = {f"{name}Tensor": getattr(torch, f"{name}Tensor").dtype for name in _TYPE_NAMES}
# These would choose another GPU, or spoil the check's own figure for memory.
_ALWAYS_IDLE = (
    "set_device",
    "reset_peak_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_accumulated_memory_stats",
)
# What `torch.cuda` answers where it is not the device in use.
_WITHOUT_CUDA: dict[str, Any] = {
    "init": lambda: None,
    "synchronize": lambda: None,
    "ipc_collect": lambda: None,
    "set_per_process_memory_fraction": lambda: None,
    "current_device": lambda: 0,
    "get_device_name": lambda: "none",
    "memory_stats": lambda: defaultdict(int),
    "memory_summary": lambda: "",
    "mem_get_info": lambda: (0, 0),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated"), lambda: 0),
    **dict.fromkeys(("memory_reserved", "max_memory_reserved"), lambda: 0),
    **dict.fromkeys(("memory_cached", "max_memory_cached"), lambda: 0),
}


def kinds() -> tuple[str, ...]:
    """The kinds of accelerator. The last is the one that an extension may have registered."""
    return ("cuda", "mps", "xpu", torch._C._get_privateuse1_backend_name())


class Renaming(Mode):
    """Replaces the GPUs among the arguments of a call."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        self.device = device
        self._kinds = kinds()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {})

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if function is torch.device:
            # A bare number needs an accelerator to say what it counts.
            return (
                function("cuda", *args)
                if args and type(args[0]) is int
                else function(*args, **kwargs)
            )
        if name == "type":
            dtype = _dtype_of_gpu_type(args[1] if len(args) > 1 else kwargs.get("dtype"))
            if dtype is not None:
                return args[0].to(self.device, dtype)
        elif name in ("to", "_parse_to"):
            at = 2 if name == "to" else 1
            args = (*map(self.renamed, args[:at]), *args[at:])
        if "device" in kwargs:
            kwargs = {**kwargs, "device": self.renamed(kwargs["device"])}
        if "pin_memory" in kwargs:
            kwargs = {**kwargs, "pin_memory": False}
        return function(*args, **kwargs)

    def renamed(self, value: Any) -> Any:
        is_named = isinstance(value, (str, torch.device))
        is_gpu = str(value).partition(":")[0] in self._kinds if is_named else type(value) is int
        return self.device if is_gpu else value


class _GpuType:
    """`torch.cuda.FloatTensor` or one of its kin."""

    is_cuda = True

    def __init__(self, name: str, device: Any) -> None:
        self.__name__ = name
        self.dtype = _DTYPES[name]
        self._device = device

    def __call__(self, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        args = tuple(it.cpu() if isinstance(it, torch.Tensor) else it for it in args)
        return getattr(torch, self.__name__)(*args, **kwargs).to(self._device)

    def __instancecheck__(self, value: Any) -> bool:
        is_tensor = isinstance(value, torch.Tensor)
        return is_tensor and (value.dtype, value.device) == (self.dtype, self._device)


def _dtype_of_gpu_type(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("torch.cuda."):
        return _DTYPES.get(value.rpartition(".")[2])
    return value.dtype if isinstance(value, _GpuType) else None


class _Engine:
    """Runs each pass in the mode. `backward` has left it, but hooks and checkpoints need it."""

    def __init__(self, real: Any, mode: Renaming) -> None:
        self._real = real
        self._mode = mode

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with self._mode:
            return self._real.run_backward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def redirect(patches: Patches, mode: Renaming) -> None:
    """Enter the mode, and patch the calls that no mode is told of."""
    device = mode.device
    patches.enter_context(mode)

    def to_device(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return tensor.to(device, memory_format=kwargs.get("memory_format", torch.preserve_format))

    def set_default_device(original: Any, context: Any, device: Any) -> None:
        original(context, mode.renamed(device))

    def set_default_type(original: Any, t: Any) -> None:
        dtype = _dtype_of_gpu_type(t) or getattr(t, "dtype", None)
        torch.set_default_dtype(dtype) if isinstance(dtype, torch.dtype) else original(t)

    def restore(original: Any, storage: Any, location: Any) -> Any:
        return original(storage, "cpu" if mode.renamed(location) is device else location)

    variable = torch.autograd.Variable
    patches.set(variable, "_execution_engine", _Engine(variable._execution_engine, mode))
    patches.set(torch.Tensor, "cuda", to_device)
    patches.set(torch.Tensor, "pin_memory", _itself)
    patches.wrap(DeviceContext, "__init__", set_default_device)
    patches.callback(torch.set_default_device, None)
    patches.wrap(torch, "set_default_tensor_type", set_default_type)
    patches.wrap(torch.serialization, "default_restore_location", restore)
    patches.set(torch, "Generator", _cpu_generators(torch.Generator))
    for name in _DTYPES:
        patches.set(torch.cuda, name, _GpuType(name, device))
    patches.wrap(torch.cuda.device, "__init__", lambda original, scope, device: original(scope, -1))
    for name in _ALWAYS_IDLE:
        patches.wrap(torch.cuda, name, lambda *args, **kwargs: None)
    if device.type != "cuda":
        for storage in (torch.UntypedStorage, torch.TypedStorage):  # For a `map_location`.
            patches.set(storage, "cuda", _itself)
        for name, answer in _WITHOUT_CUDA.items():
            patches.wrap(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer())


def _itself(value: Any, *args: Any, **kwargs: Any) -> Any:
    return value


def _cpu_generators(real: Any) -> Any:
    """`torch.Generator`, always on the CPU: samplers need that, and `Moving` draws there."""

    class Kind(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return (
                isinstance(value, real) if cls is Generator else type.__instancecheck__(cls, value)
            )

    class Generator(real, metaclass=Kind):  # type: ignore[misc]
        def __new__(cls, device: Any = None) -> Any:
            return real() if cls is Generator else real.__new__(cls)

    return Generator
