"""The loss is cut off from what is trained, or a step gets the wrong gradients.

These programs mostly run, and learn nothing or the wrong thing:

- The loss is wrapped in a new tensor (`torch.tensor(losses)`, `Variable(loss.data)`), detached, or
  computed under `no_grad`, so no gradient reaches the weights that the optimizer holds.
- A model's `forward` copies a layer's output into a new tensor, so only the later layers train.
- The optimizer was built on another network's parameters, or `torch.load` replaces its model.
- One term of the loss is constant: it is a number from `item()`, it sees a detached output or the
  weights' `.data`, or it is made from an `autograd.grad` without `create_graph=True`.
- A term that is called a loss takes the prediction through `argmax`, a threshold, NumPy or a
  detach, or gives it to another network under `no_grad`.
- An actor's loss has the critic's value of its action as a term, and that value has no graph.
- `autograd.grad` is asked for an input that is not marked, for a slice that is made afterwards, or
  for the derivative of a gradient that has no graph.
- `loss.requires_grad = True` silences the error, or a loss is computed and never used.
- One network's loss leaves a gradient in the network that judges it, which then steps on that too.
- The backward pass is missing, or `zero_grad()` stands between it and its step.
- One of several optimizers is zeroed and gets gradients, but is never stepped.
- The gradients are never zeroed between steps, or in a step's closure, so each step applies all
  earlier batches again. A model's `zero_grad()` does not clear an input that is updated by hand.
- A loop collects each pass's `.grad`, as for a Fisher matrix or a Jacobian, and never zeroes it.
- Gradients are to add up over several batches, and are zeroed for each of them.

```diff
-loss = torch.tensor(losses, requires_grad=True).mean()
+loss = torch.stack(losses).mean()
```

Gradient accumulation over several passes, frozen backbones, gradients that are relayed by hand and
constants that only correct a loss's value are not faults. Nor is a term with an estimated gradient.

Fix safety: it is safe to remove a rewrapping, or an `.item()` from a term of the loss, unless what
lies behind it is changed in place. It is safe to move a `zero_grad()` that wipes its own step's
gradients. Adding a `zero_grad()` is safe where one pass feeds the optimizer, and nothing else
zeroes or reads its gradients; otherwise the place is a choice. `create_graph=True` and marking an
input are safe where the graph that this adds reaches nothing but the loss. Letting batches add up
is unsafe, since the learning rate may have been tuned without it. The rest is reported.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.context import seen_from
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import Cut
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.torch.cut_graph.constant_losses import constant_losses_in
from autodiff_fix.rules.torch.cut_graph.constant_terms import constant_terms_in
from autodiff_fix.rules.torch.cut_graph.constant_values import constant_values_in
from autodiff_fix.rules.torch.cut_graph.copied_terms import copied_terms_in
from autodiff_fix.rules.torch.cut_graph.derivatives import derivative_faults
from autodiff_fix.rules.torch.cut_graph.detached_loss import DetachedLoss
from autodiff_fix.rules.torch.cut_graph.dropped_batches import dropped_batches_in
from autodiff_fix.rules.torch.cut_graph.fix import reconnecting_fix, reordering_fix
from autodiff_fix.rules.torch.cut_graph.gradient_penalties import (
    constant_penalties_in,
    second_derivatives_in,
)
from autodiff_fix.rules.torch.cut_graph.idle_losses import idle_losses_in
from autodiff_fix.rules.torch.cut_graph.idle_optimizers import idle_optimizers_in
from autodiff_fix.rules.torch.cut_graph.misdirected import misdirected_in, passes_without_a_graph
from autodiff_fix.rules.torch.cut_graph.missing_gradients import (
    WrongNetwork,
    ZeroedTooLate,
    missing_gradients_in,
)
from autodiff_fix.rules.torch.cut_graph.missing_pass import missing_passes_in
from autodiff_fix.rules.torch.cut_graph.never_zeroed import NeverZeroed, never_zeroed_in
from autodiff_fix.rules.torch.cut_graph.summed_readings import summed_readings_in
from autodiff_fix.rules.torch.cut_graph.untrained_layers import untrained_layers_in
from autodiff_fix.rules.torch.cut_graph.zeroing import is_in_closure, zeroing_fix
from autodiff_fix.rules.torch.shared.passes import loss_name, round_of


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    derivatives = list(derivative_faults(facts))
    derivatives += (*constant_penalties_in(facts), *second_derivatives_in(facts))
    yield from derivatives
    misdirected = list(misdirected_in(facts))
    yield from misdirected
    yield from passes_without_a_graph(facts)
    missing = list(missing_gradients_in(facts))
    explained = {each.backward.event.site.span for each in missing}
    for fault in missing:
        match fault:
            case DetachedLoss() if any(fault.cuts[0].site.span == e.at for e in derivatives):
                pass
            case DetachedLoss() if fault.cuts[-1].site in taken:
                pass  # The cut raises, which says more.
            case DetachedLoss():
                yield _detached_loss(facts, fault)
            case WrongNetwork():
                yield _wrong_network(facts, fault)
            case ZeroedTooLate():
                yield _zeroed_too_late(facts, fault)
    yield from (_never_zeroed(facts, each) for each in never_zeroed_in(facts))
    yield from missing_passes_in(facts)
    yield from idle_optimizers_in(facts)
    yield from summed_readings_in(facts)
    yield from dropped_batches_in(facts)
    yield from untrained_layers_in(facts)
    # Where the optimizer is known, the fault above says more and may have a fix.
    explained.update(note.at for each in misdirected for note in each.notes)
    for find in (idle_losses_in, constant_terms_in, constant_values_in):
        found = [each for each in find(facts) if each.notes[0].at not in explained]
        explained.update(each.notes[0].at for each in found)
        yield from found
    yield from copied_terms_in(facts)


def _check_alone(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    constant = list(constant_losses_in(facts))
    yield from constant
    lines = {each.at.line for each in constant}
    yield from (each for each in constant_terms_in(facts) if each.at.line not in lines)
    yield from untrained_layers_in(facts)
    yield from copied_terms_in(facts)


def _detached_loss(facts: Facts, fault: DetachedLoss) -> Fault:
    cut, loss = fault.cuts[-1], loss_name(fault.backward)
    if fault.cuts[0].cut is Cut.DISCRETE:
        cut = fault.cuts[0]
        advice = (
            f"compute `{loss}` from the scores themselves, since `{cut.site.text}` has no gradient"
        )
    elif cut.cut is Cut.NO_GRAD:
        cut = fault.cuts[0]
        advice = f"compute `{cut.site.text}` with gradients enabled for `{loss}`"
    else:
        advice = (
            f"give `{loss}` the tensor itself, not `{cut.site.text}`, "
            "and detach it only for the uses that need no gradient"
        )
    subject = f"`{loss}`" if fault.is_whole else f"a term of `{loss}`"
    notes = [Note(fault.step.site.span, "so this step gets no gradient from it")]
    if cut.cut is Cut.NO_GRAD and cut.context.no_grad:
        notes.append(Note(cut.context.no_grad.span, "gradients are off in here"))
    return Fault(
        at=cut.site.span,
        message=f"{subject} is cut off from the weights that `{fault.step.site.text}` trains",
        why="every path from it to those weights goes through a value that has no graph.",
        label="the graph ends here",
        notes=tuple(notes),
        advice=advice,
        repairs=[partial(reconnecting_fix, facts, fault)],
        reference=Reference.CONNECTED,
    )


def _wrong_network(facts: Facts, fault: WrongNetwork) -> Fault:
    weights = weights_of(facts)
    network, loss = weights.name_of(fault.untrained), loss_name(fault.backward)
    if weights.optimizers_of(fault.untrained):
        return Fault(
            at=fault.step.site.span,
            message=f"`{fault.step.site.text}` steps weights that `{loss}` does not depend on",
            why=f"`{loss}` comes from `{network}`, whose optimizer does not use this gradient.",
            label="gets no gradient",
            notes=(Note(fault.step.optimizer.site.span, "no pass reaches these weights"),),
            advice=f"compute `{loss}` with the network that this optimizer holds",
            reference=Reference.AS_IS,
        )
    return Fault(
        at=fault.step.optimizer.site.span,
        message=f"this optimizer holds no weight that `{loss}` depends on",
        why=(
            f"`{loss}` comes from `{network}`, which no optimizer holds, so nothing learns from it."
        ),
        label="built on other parameters",
        notes=(Note(fault.step.site.span, "this step gets no gradient"),),
        advice=f"build the optimizer on the parameters of `{network}`",
        reference=Reference.AS_IS,
    )


def _zeroed_too_late(facts: Facts, fault: ZeroedTooLate) -> Fault:
    zero, step = fault.zero.site, fault.step.site
    return Fault(
        at=zero.span,
        message=f"`{zero.text}` throws away the gradients before `{step.text}` uses them",
        why="it stands between the backward pass and the step, so the weights never change.",
        label="clears them",
        notes=(
            Note(fault.backward.event.site.span, "computes the gradients"),
            Note(step.span, "has none left to apply"),
        ),
        advice=f"call `{zero.text}` after the step",
        repairs=[partial(reordering_fix, facts, fault)],
        reference=Reference.FRESH_GRADIENTS,
    )


def _never_zeroed(facts: Facts, fault: NeverZeroed) -> Fault:
    step, frame = fault.step.site, fault.step.context.frame
    if frame.function and frame.function.name == "step":  # Of an optimizer's wrapper.
        step = seen_from(fault.step, fault.backward.event)
    notes = [Note(fault.loop.site.heading, f"no {round_of(fault.loop)} zeroes them all")]
    if fault.zero:
        notes.append(Note(fault.zero.site.span, "this is outside the loop"))
    return Fault(
        at=step.span,
        message=f"`{step.text}` applies the gradients of all earlier rounds again",
        why="a backward pass adds to `.grad`, and nothing clears it between the steps.",
        label="steps with the growing sum",
        notes=tuple(notes),
        advice="zero the gradients at the start of the closure"
        if is_in_closure(fault)
        else "zero the gradients once for each step, right after it",
        repairs=[partial(zeroing_fix, facts, fault)],
        reference=Reference.FRESH_GRADIENTS,
    )


RULE = Rule(
    "cut-graph",
    TORCH,
    page=__doc__,
    check=_check,
    check_alone=_check_alone,
    yields_to=("missing-detach",),
    errors=(
        "does not require grad and does not have a grad_fn",
        "there are no graph nodes that require computing gradients",
        "One of the differentiated Tensors does not require grad",
        "The differentiated Tensor at index",
        "appears to not have been used in the graph",
    ),
)
