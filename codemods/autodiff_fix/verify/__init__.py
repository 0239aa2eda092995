"""The execution check: run code before and after a repair, and compare the gradients."""

from autodiff_fix.verify.errors import VerifyError

__all__ = ["VerifyError"]
