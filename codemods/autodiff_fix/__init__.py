"""Find and repair misuse of automatic differentiation in TensorFlow and PyTorch code.

The names in `__all__` are the API, described in docs/api.md. Every submodule is private.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autodiff_fix.api import (
        Edit,
        Error,
        Finding,
        Fix,
        FixedCode,
        Result,
        check_code,
        check_paths,
        fix_code,
        fix_paths,
    )
    from autodiff_fix.sources.errors import UsageError

__all__ = [
    "Edit",
    "Error",
    "Finding",
    "Fix",
    "FixedCode",
    "Result",
    "UsageError",
    "check_code",
    "check_paths",
    "fix_code",
    "fix_paths",
]

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module("autodiff_fix.api"), name)
