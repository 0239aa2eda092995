"""Which calls belong to a model."""

from __future__ import annotations

from autodiff_fix.execution.context import Frame
from autodiff_fix.execution.values import Model
from autodiff_fix.frameworks.torch.names import FORWARD_METHODS


def is_in_model(frame: Frame) -> bool:
    return isinstance(frame.receiver, Model) and frame.receiver.is_network


def is_forward_pass(frame: Frame) -> bool:
    return frame.function is not None and frame.function.name in FORWARD_METHODS
