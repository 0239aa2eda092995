"""A training step for a module or a loss that no program in the snippet trains."""

from __future__ import annotations

from typing import Any

import torch

from .graph import tensors_in


class Trainer:
    """Steps on the first output, or on all of a dict. A call gives the result and the arguments."""

    def __init__(self, function: Any) -> None:
        self._function = function
        module = getattr(function, "__self__", None)
        weights = list(module.parameters()) if isinstance(module, torch.nn.Module) else []
        # Stands for the network in front, where there are no weights to give the result a graph.
        self._gain = None if weights else torch.nn.Parameter(torch.ones(()))
        self._optimizer = torch.optim.SGD(weights or [self._gain], lr=0.1)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._gain is not None and args and torch.is_tensor(args[0]):
            args = (args[0] * self._gain if args[0].is_floating_point() else args[0], *args[1:])
        result = self._function(*args, **kwargs)
        outputs = list(tensors_in(result))[: None if isinstance(result, dict) else 1]
        self._optimizer.zero_grad()
        torch.stack([_score(each) for each in outputs]).sum().backward()
        self._optimizer.step()
        return result, args


def _score(output: Any) -> Any:
    """Each element counts differently, since the plain sum of a normalised tensor is constant."""
    values = output.reshape(-1).float()
    return (values * torch.arange(1, len(values) + 1).to(values).cos()).mean()
