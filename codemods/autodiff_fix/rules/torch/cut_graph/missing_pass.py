"""Training steps that compute a loss, and never go backward from it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from autodiff_fix.execution.events import Escape, Write
from autodiff_fix.execution.facts import Facts, count_in_files
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import nodes_in
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Backward, Step, Zero
from autodiff_fix.frameworks.torch.facts.escapes import has_unseen_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.rules.records import Fault

_SETS_GRAD = re.compile(r"\._?grad\b")


def missing_passes_in(facts: Facts) -> Iterator[Fault]:
    for run in (each for each in facts.runs if each.all(Step) and not each.all(Backward)):
        if not run.all(Zero) or has_unseen_pass(facts, run) or count_in_files(facts, _SETS_GRAD):
            continue
        for step in filter(_is_plain, run.all(Step)):
            if loss := _unused_loss(facts, run, step):
                yield Fault(
                    at=step.site.span,
                    message=f"`{step.site.text}` has no gradients, since nothing goes backward",
                    why="computing a loss fills no `.grad`, so the weights never change.",
                    label="changes nothing",
                    notes=(Note(loss.site.span, "no pass starts from this"),),
                    advice=f"call `{loss.name}.backward()` before the step",
                    reference=Reference.AS_IS,
                )


def _is_plain(step: Step) -> bool:
    """A closure or a scaler may have made the pass."""
    return bool(step.context.iterations) and step.site.code.endswith(".step()")


def _unused_loss(facts: Facts, run: Execution, step: Step) -> Write | None:
    """The round's last loss, if no unseen code gets it, and it comes from the stepped weights."""
    weights, loop = weights_of(facts), step.context.iterations[-1].loop
    writes = run.between(Write, loop.started, step.time)
    losses = [e for e in writes if e.context.frame is step.context.frame and e.name == "loss"]
    for loss in losses[-1:]:
        behind = upstream(nodes_in(loss.value), is_uncut)
        owners = filter(None, map(weights.owner_of, behind))
        is_trained = any(step.optimizer in weights.optimizers_of(each) for each in owners)
        escapes = run.between(Escape, loss.time, step.time)
        if is_trained and all(hints.suggests_logging(each.callee) for each in escapes):
            return loss
    return None
