"""Layers that a model gets after its optimizer has taken its parameters."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.events import Overwrite, Write
from autodiff_fix.execution.facts import Facts, count_in_files
from autodiff_fix.execution.graph import is_unknown
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import HeapObject, Model, identity
from autodiff_fix.frameworks.common.objects import Layer, Optimizer
from autodiff_fix.frameworks.torch.events import Step
from autodiff_fix.frameworks.torch.facts.escapes import escapes
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_between
from autodiff_fix.index.vocabulary import words
from autodiff_fix.rules.torch.untracked_parameter.made_in_forward import has_weights_set

_REFILLS = re.compile(r"\[.params.\](?:\s*\+?=[^=]|\.append|\.extend)|opt\w*\.__init__\(")
# What libraries call a model's last layer, which a new task replaces.
_HEADS = words("fc classifier head heads last_linear")


def late_layers_in(facts: Facts) -> Iterator[tuple[Write, Optimizer]]:
    for run in facts.runs:
        last_steps = {each.optimizer: each for each in run.all(Step)}
        start = _all_taken_at({*last_steps, *run.all(Optimizer)})
        writes = run.between(Write, start, math.inf)
        for write in (e for e in writes if isinstance(e.value, Model) and e.value.time > start):
            for each, step in last_steps.items():
                if isinstance(each, Optimizer) and _is_left_out(facts, run, write, each, step.time):
                    yield write, each


def _all_taken_at(optimizers: set[HeapObject]) -> float:
    """When the last weights were handed over. Never, if an optimizer is unknown or presumed."""
    known = [
        e for e in optimizers if isinstance(e, Optimizer) and isinstance(e.site.node, ast.Call)
    ]
    times = (each.time for optimizer in known for each in (optimizer, *optimizer.weights))
    return max(times, default=math.inf) if len(known) == len(optimizers) else math.inf


def _is_left_out(
    facts: Facts, run: Execution, write: Write, optimizer: Optimizer, end: int
) -> bool:
    weights, model, part = weights_of(facts), identity(write.owner), write.value
    if not (optimizer.exact and isinstance(model, HeapObject) and isinstance(part, Model)):
        return False
    if not any(weights.families.covers(each, model) for _, each in optimizer.models):
        return False
    if escapes(run, run.all(Optimizer), write.time, end) or count_in_files(facts, _REFILLS):
        return False
    if _is_lazy(write) and escapes(run, [model], model.time, optimizer.time):
        return False  # Unseen code may have run the model once.
    layers = [each for each in weights.families.members(part) if _is_new(facts, each, optimizer)]
    whole = model if is_unknown(model) and write.name in _HEADS else part
    return not run.about(Overwrite, part) and any(
        happen_together(facts.conditions, write.guard, this.event.guard)
        and not weights.may_be_frozen(layer, this.event)
        and (layer in this.weight_owners or whole in this.weight_owners)
        for this in passes_between(facts, run, write.time, end)
        for layer in layers
    )


def _is_lazy(write: Write) -> bool:
    return any(each.receiver is write.owner for each in write.context.frame.stack())


def _is_new(facts: Facts, layer: HeapObject, optimizer: Optimizer) -> bool:
    """It has random weights of its own."""
    if not isinstance(layer, Layer) or layer.parts or layer.copy_of is not None:
        return False
    return layer.has_weights and layer.time > optimizer.time and not has_weights_set(facts, layer)
