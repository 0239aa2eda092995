"""Writes to one of the views that a single operation returns, which PyTorch cannot record."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.events import InPlace
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import Node, Op
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_run, passes_through
from autodiff_fix.frameworks.torch.facts.recorded import may_be_without_grad

_SPLITS = ("split", "chunk", "unbind")


def written_splits_in(facts: Facts) -> Iterator[tuple[InPlace, Node]]:
    """Each write, with the operation that made its target."""
    for write in (each for run in passes_by_run(facts) for each in run.all(InPlace)):
        part = write.target.origin
        split = part.whole if part.op == Op.ELEMENT else None
        if split is None or split.op not in _SPLITS or not weights_of(facts).has_graph(split):
            continue
        if not write.is_recorded or write.detaches or write.context.expected_error:
            continue
        guards = (each.sure.get(split) for each in passes_through(facts).get(split, ()))
        is_trained = any(g and happen_together(facts.conditions, g, write.guard) for g in guards)
        if is_trained and not may_be_without_grad(facts, write):
            yield write, split
