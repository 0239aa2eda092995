"""Optimizers that train nothing: one is never stepped, or its model is replaced by a loaded one."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator

from autodiff_fix.execution.events import Escape, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import wholes
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import External, HeapObject, Node, Op, identity, options_of
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.events import GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass, zeroed_before
from autodiff_fix.frameworks.torch.facts.escapes import escapes, has_unseen_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_run, steps_by_optimizer
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.shared.passes import loss_name

_LOADS = (External("torch.load"), External("pickle.load"))
_MAY_UPDATE = re.compile(r"step\b|\.grad\b")


def idle_optimizers_in(facts: Facts) -> Iterator[Fault]:
    for run, passes in passes_by_run(facts).items():
        if not run.all(Step):
            continue  # It may be a fragment, or time its passes.
        training = [
            each for each in passes if each.is_for_training and each.event.context.iterations
        ]
        yield from _never_stepped(facts, run, training)
        yield from _replaced_models(facts, run, training)


def _never_stepped(facts: Facts, run: Execution, passes: list[Pass]) -> Iterator[Fault]:
    optimizers_of, seen = weights_of(facts).optimizers_of, set(steps_by_optimizer(facts, run))
    for this in passes:
        zeros = zeroed_before(run, this)
        optimizer = zeros[0].subject if len(zeros) == 1 else None
        if not isinstance(optimizer, Optimizer) or optimizer in seen:
            continue
        seen.add(optimizer)
        fed = {each for owner in this.owned for each in optimizers_of(owner)}
        if fed != {optimizer} or (run.is_open and _may_be_stepped_elsewhere(facts, run, zeros[0])):
            continue
        if not _may_use_gradients(facts, run, this, optimizer):
            yield Fault(
                at=this.event.site.span,
                message=f"no step applies the gradients of `{loss_name(this)}`",
                why="a backward pass only fills `.grad`, so the weights never change.",
                label="computed for nothing",
                notes=(Note(optimizer.site.span, "this is zeroed, and never stepped"),),
                advice="call the optimizer's `step()` after the pass",
                reference=Reference.AS_IS,
            )


def _may_be_stepped_elsewhere(facts: Facts, run: Execution, zero: Zero) -> bool:
    """By a caller out of sight, unless this function steps its other optimizers itself."""
    name = zero.site.code.partition(".zero_grad")[0].rpartition(".")[2]
    is_whole_step = any(each.context.frame is zero.context.frame for each in run.all(Step))
    return not is_whole_step or any(f"{name}.step(" in file.source.text for file in facts.files)


def _may_use_gradients(facts: Facts, run: Execution, this: Pass, optimizer: HeapObject) -> bool:
    """As a saliency map does, or an update by hand."""
    members, start = weights_of(facts).families.members(optimizer), this.event.time
    end = next((each.time for each in run.between(Zero, start, math.inf)), math.inf)
    skipped = (each.file.lines_of(each.node) for each in set(run.skipped))
    return (
        bool(run.all(GradientRead) or run.holding(Escape, optimizer))
        or any(each.op == Op.WEIGHTS for each in run.nodes_between(start, end))
        or not all(isinstance(each.optimizer, Optimizer) for each in run.all(Step))
        or escapes(run, members, start, math.inf)
        or has_unseen_pass(facts, run)
        or any(map(_MAY_UPDATE.search, skipped))
    )


def _replaced_models(facts: Facts, run: Execution, passes: list[Pass]) -> Iterator[Fault]:
    weights = weights_of(facts)
    first_passes = {owner: each for each in reversed(passes) for owner in each.weight_owners}
    for model, this in first_passes.items():
        if not _is_loaded(facts, model) or weights.optimizers_of(model):
            continue
        for write in run.holding(Write, model)[:1]:
            if optimizer := _left_with_the_old_model(facts, run, write, this):
                name = write.site.text
                yield Fault(
                    at=write.site.span,
                    message=f"`{name}` is replaced after its optimizer is built",
                    why="the optimizer holds the old weights, so the new ones are never trained.",
                    label="a new model, with weights of its own",
                    notes=(Note(optimizer.site.span, "this keeps the old weights"),),
                    advice="use `load_state_dict`, or build the optimizer after the load",
                    reference=Reference.AS_IS,
                )


def _is_loaded(facts: Facts, model: HeapObject) -> bool:
    source = list(wholes(model))[-1]
    is_call = isinstance(source, Node) and source.op == Op.CALL
    return is_call and any(each in _LOADS for each in facts.callees(source.site))


def _left_with_the_old_model(
    facts: Facts, run: Execution, write: Write, this: Pass
) -> HeapObject | None:
    """Not if a setting replaces the optimizer too, since the two settings may go together."""
    weights = weights_of(facts)
    earlier = between(run.at(Write, write.owner, write.name), 0, write.time)
    old = (identity(value) for each in earlier for _, value in options_of(each.value))
    holders = {o for e in old if isinstance(e, HeapObject) for o in weights.optimizers_of(e)}
    later = run.between(Step, this.event.time, math.inf)
    steps = (each for each in later if facts.conditions.compatible(each.guard, write.guard))
    step = next((each for each in steps if each.optimizer in holders), None)
    if step is None or not isinstance(step.optimizer.site.node, ast.Call):
        return None
    optimizer = step.optimizer
    is_the_only_one = all(
        isinstance(each.optimizer, Optimizer) and each.optimizer.time < write.time for each in later
    )
    is_refilled = weights.is_open(optimizer) or escapes(run, [optimizer], write.time, step.time)
    return optimizer if is_the_only_one and not is_refilled else None
