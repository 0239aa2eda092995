"""A weight that the model uses is not among those that are trained.

## PyTorch

A module registers the layers and parameters that are its attributes. Those in a plain list or dict
are missing from `parameters()`, `state_dict()` and `to(device)`, so they silently keep their first
values. If there are no others, the optimizer raises "optimizer got an empty parameter list". A
tensor with `requires_grad=True` is missing in the same way, unless it is an `nn.Parameter`.
A layer that `forward` makes has new random weights on each call, and a parameter that it replaces
is no longer the one that the optimizer holds. Nor does the optimizer get a layer that the model is
given later, such as a new last layer or one that the first call makes.

```diff
-self.blocks = [nn.Linear(width, width) for _ in range(depth)]
+self.blocks = nn.ModuleList([nn.Linear(width, width) for _ in range(depth)])
```

Layers that are also registered in another way, have their own optimizer or are frozen are not
reported. Nor is a list of one layer that no loop goes over, which is the idiom for hiding it.
Layers that the module is handed are reported if a program makes them for it and loads nothing into
them, or if no program in sight makes the module and an annotation shows what they are.

Fix safety: `ModuleList`, `ModuleDict` and their counterparts for parameters are safe. They are
unsafe in a program that loads checkpoints, since older ones lack these weights. A plain tensor, a
late layer and what `forward` makes are reported without a fix.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.torch.untracked_parameter.bare_tensors import bare_tensors_in
from autodiff_fix.rules.torch.untracked_parameter.containers import plain_containers_in
from autodiff_fix.rules.torch.untracked_parameter.fix import container_fix
from autodiff_fix.rules.torch.untracked_parameter.late_layers import late_layers_in
from autodiff_fix.rules.torch.untracked_parameter.made_in_forward import (
    layers_made_in_forward,
    parameters_made_in_forward,
)


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for found in plain_containers_in(facts):
        site = found.write.site
        yield Fault(
            at=site.span,
            message=f"the weights in `{site.text}` are not among the module's parameters",
            why="a module does not look inside a plain list or dict, so they are never trained.",
            label="a plain container",
            notes=(Note(found.optimizer.site.heading, "this optimizer does not get them"),),
            advice="use `nn.ModuleList`, `nn.ModuleDict` or their counterparts for parameters",
            repairs=[partial(container_fix, facts, found)],
            reference=Reference.TRACKED,
        )
    for write in bare_tensors_in(facts):
        yield Fault(
            at=write.site.span,
            message=f"`{write.site.text}` is not among the module's parameters",
            why="`requires_grad=True` does not register a tensor, so it keeps its first values.",
            label="a plain tensor",
            advice="make it an `nn.Parameter`, or a buffer if it is to stay fixed",
            reference=Reference.TRACKED,
        )
    made_anew = list(layers_made_in_forward(facts))
    for write, optimizer in late_layers_in(facts):
        if not any(each.site.statement == write.site.statement for each in made_anew):
            yield Fault(
                at=write.site.span,
                message=f"`{write.site.text}` is made after the optimizer, which never trains it",
                why="an optimizer holds the parameters that the model had when it was built.",
                label="keeps its first weights",
                notes=(Note(optimizer.site.span, "this has taken the parameters already"),),
                advice="make the layer first, or give it to the optimizer with `add_param_group`",
                reference=Reference.TRACKED,
            )
    for layer in made_anew:
        yield Fault(
            at=layer.site.span,
            message=f"`{layer.site.text}` gets new random weights on each call of `forward`",
            why="the module does not hold it, so no optimizer trains it.",
            label="made anew each time",
            advice="make it once, in `__init__`, and keep it on `self`",
            reference=Reference.TRACKED,
        )
    for write in parameters_made_in_forward(facts):
        yield Fault(
            at=write.site.span,
            message=f"`{write.site.text}` becomes a new parameter on each call of `forward`",
            why="the optimizer holds the first one, which gets no gradient.",
            label="replaced each time",
            advice="compute with a local tensor, or write in place under `torch.no_grad()`",
            reference=Reference.TRACKED,
        )


RULE = Rule(
    "untracked-parameter",
    TORCH,
    page=__doc__,
    check=_check,
    check_alone=_check,
    errors=("optimizer got an empty parameter list",),
)
