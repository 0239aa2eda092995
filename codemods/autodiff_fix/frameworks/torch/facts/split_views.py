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
from autodiff_fix.frameworks.torch.facts.storage import bases_of, last_move

_SPLITS = ("split", "chunk", "unbind")


def written_splits_in(facts: Facts) -> Iterator[tuple[InPlace, Node]]:
    """Each write, with the operation that made its target."""
    for write in (each for run in passes_by_run(facts) for each in run.all(InPlace)):
        split = _split_behind(write.target)
        if split is None or not weights_of(facts).has_graph(split):
            continue
        if not write.is_recorded or write.detaches or write.context.expected_error:
            continue
        guards = (each.sure.get(split) for each in passes_through(facts).get(split, ()))
        is_trained = any(g and happen_together(facts.conditions, g, write.guard) for g in guards)
        if is_trained and not may_be_without_grad(facts, write):
            yield write, split


def _split_behind(target: Node) -> Node | None:
    """A view of such a view cannot be written either."""
    if last_move(target):
        return None
    wholes = (each.origin.whole for each in bases_of(target) if each.origin.op == Op.ELEMENT)
    return next((each for each in wholes if each and each.op in _SPLITS), None)
