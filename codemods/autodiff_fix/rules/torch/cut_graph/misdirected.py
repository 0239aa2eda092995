"""Gradients that go to no step, or to another network's. A person must choose the repair."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.events import Access, Append, Escape, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, is_unknown, terms, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import (
    NONE,
    Cut,
    HeapObject,
    Model,
    Node,
    Op,
    by_time,
    contents,
    identity,
)
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.common.objects import Layer, Optimizer
from autodiff_fix.frameworks.torch.events import Freeze, GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.escapes import has_unfollowed_pass, has_unseen_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import (
    passes_between,
    passes_by_run,
    passes_of,
    steps_by_optimizer,
)
from autodiff_fix.frameworks.torch.facts.unused_losses import left_untrained_by
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.cut_graph.detached_loss import BY_MISTAKE
from autodiff_fix.rules.torch.cut_graph.never_zeroed import zeros_by_optimizer
from autodiff_fix.rules.torch.shared.passes import loss_name


def misdirected_in(facts: Facts) -> Iterator[Fault]:
    for run, passes in passes_by_run(facts).items():
        if not run.all(Step) or has_unfollowed_pass(facts, run):
            continue
        for this in passes:
            if this.is_for_training:
                yield from _forced_flag(this)
                yield from _term_on_detached_output(facts, this)
        yield from _unused_losses(facts, run)
        yield from _left_over_gradients(facts, run)


def _forced_flag(this: Pass) -> Iterator[Fault]:
    """On a result that has a graph the assignment raises, so a program that runs has none."""
    for root in (each.origin for each in this.roots if each.origin.parents):
        if this.run.about(GradientRead, root) or root.cut in BY_MISTAKE:
            continue
        for freeze in this.run.about(Freeze, root):
            if freeze.frozen is False and isinstance(freeze.site.node, ast.Attribute):
                yield Fault(
                    at=freeze.site.statement.span,
                    message=f"`{loss_name(this)}` is only made to look as if it had a graph",
                    why="the flag makes it a leaf, so its pass ends there and trains nothing.",
                    label="silences the error",
                    advice=(
                        "remove this line, and mend what cut the graph: frozen weights, "
                        "`no_grad`, a detach or an operation without a gradient"
                    ),
                    reference=Reference.AS_IS,
                )


def _term_on_detached_output(facts: Facts, this: Pass) -> Iterator[Fault]:
    """Its gradient goes to a network that is not stepped, and stops before the one that is."""
    weights, trained = weights_of(facts), this.owned - this.unsure
    if not trained or any(weights.is_open(each.optimizer) for each in this.run.all(Step)):
        return
    for term in terms(this.roots, weights.is_live):
        behind = upstream([term], is_uncut)
        owners = {owner for node in behind if (owner := weights.owner_of(node))}
        if not owners or owners & this.owned or not all(isinstance(e, Layer) for e in owners):
            continue
        if any(node.doubtful or (is_unknown(node) and node.op == Op.CALL) for node in behind):
            continue
        inputs = upstream((node for node in behind if weights.owner_of(node)), is_uncut)
        for cut in (node for node in inputs if node.cut is Cut.DETACH and node in this.sure):
            source = cut.parents[0][1].origin if cut.parents else cut
            is_trained = any(weights.owner_of(n) in trained for n in upstream([source], is_uncut))
            if source in this.reach and is_trained and cut.guard == this.event.guard:
                yield Fault(
                    at=cut.site.span,
                    message=f"a term of `{loss_name(this)}` trains nothing",
                    why="it reaches the weights that are stepped only through this detach.",
                    label="the graph ends here",
                    notes=(Note(this.event.site.span, "this pass gets no use from that term"),),
                    advice="give this term the tensor itself, or take the term out of the loss",
                    reference=Reference.CONNECTED,
                )


def _unused_losses(facts: Facts, run: Execution) -> Iterator[Fault]:
    if run.is_open or has_unseen_pass(facts, run):
        return
    named = (node for node in run.nodes if node.op.endswith("_loss") and not node.cut)
    for site, alike in grouped(named, lambda node: [node.site]).items():
        if all(_is_never_read(run, each) for each in alike) and (
            owner := left_untrained_by(facts, alike[0])
        ):
            yield Fault(
                at=site.span,
                message=f"`{site.text}` is computed, and goes into no backward pass",
                why=f"so `{weights_of(facts).name_of(owner)}` is stepped without ever learning.",
                label="never used",
                advice="add it to the loss that goes backward",
                reference=Reference.AS_IS,
            )


def _is_never_read(run: Execution, loss: Node) -> bool:
    stores: list[Access] = [*run.holding(Write, loss), *run.holding(Append, loss)]
    is_local = all(each.context.frame is loss.context.frame for each in stores) and not any(
        isinstance(each.owner, Model) for each in stores
    )
    is_returned = loss in map(identity, contents(loss.context.frame.result or NONE))
    is_used = run.holding(Escape, loss) or any(each.op != Op.USE for each in run.users_of(loss))
    return bool(stores) and is_local and not (is_returned or is_used)


def _left_over_gradients(facts: Facts, run: Execution) -> Iterator[Fault]:
    """A network judges another's output for that one's loss, and then steps on that gradient."""
    weights = weights_of(facts)
    for optimizer, steps in steps_by_optimizer(facts, run).items():
        if not isinstance(optimizer, Optimizer) or not zeros_by_optimizer(facts, run).get(
            optimizer
        ):
            continue
        for step in steps:
            zeros = (
                e for key in (optimizer, None) for e in zeros_by_optimizer(facts, run).get(key, ())
            )
            start = max((each.time for each in zeros if each.time < step.time), default=0)
            since = [
                each
                for each in passes_between(facts, run, start, step.time)
                if each.event.inputs is None and optimizer in _trained_by(facts, each)
            ]
            for other in since if start and len(since) > 1 else ():
                judged = _judged_by(facts, other, optimizer)
                own = [each for each in since if judged.isdisjoint(_trained_by(facts, each))]
                if (
                    own
                    and any(_is_apart(facts, each, other, own) for each in judged)
                    and happen_together(facts.conditions, other.event.guard, step.guard)
                ):
                    network = next(
                        e
                        for e in sorted(other.weight_owners, key=by_time)
                        if optimizer in weights.optimizers_of(e)
                    )
                    yield _left_over(facts, other, step, network)


def _trained_by(facts: Facts, this: Pass) -> set[HeapObject]:
    """The optimizers of the weights that the pass gives a gradient. One frozen by now gets none."""
    weights = weights_of(facts)
    owners = {weights.owner_of(node) for node in this.reach if weights.is_source(node)}
    trained = (each for each in owners if each and not weights.may_be_frozen(each, this.event))
    return {each for owner in trained for each in weights.optimizers_of(owner)}


def _judged_by(facts: Facts, this: Pass, optimizer: HeapObject) -> set[HeapObject]:
    """The other optimizers, if all that the pass does with this one's weights is judge theirs."""
    weights = weights_of(facts)

    def optimizers(node: Node) -> list[HeapObject]:
        owner = weights.owner_of(node)
        return weights.optimizers_of(owner) if owner and weights.is_source(node) else []

    own = [node for node in this.sure if optimizer in optimizers(node)]
    if any(len(optimizers(node)) > 1 for node in own):
        return set()
    return {each for node in upstream(own, is_uncut) for each in optimizers(node)} - {optimizer}


def _is_apart(facts: Facts, judged: HeapObject, other: Pass, own: list[Pass]) -> bool:
    """Whether the judged network is zeroed or stepped between the two losses' passes."""
    run, time = other.run, other.event.time
    nearest = min((each.event.time for each in own), key=lambda each: abs(each - time))
    if nearest < time:
        return any(each.subject is judged for each in run.between(Zero, nearest, time))
    return any(each.optimizer is judged for each in run.between(Step, time, nearest))


def _left_over(facts: Facts, other: Pass, step: Step, network: HeapObject) -> Fault:
    loss = loss_name(other)
    return Fault(
        at=step.site.span,
        message=f"`{step.site.text}` also applies the gradient of `{loss}`",
        why=(
            f"that loss goes through `{weights_of(facts).name_of(network)}` on its way to another "
            "network, and nothing clears what it leaves there."
        ),
        label="steps on both losses",
        notes=(Note(other.event.site.span, "this pass adds to these gradients too"),),
        advice=f"give the pass of `{loss}` an `inputs=` with only the weights that it is to train",
        reference=Reference.OWNERSHIP,
    )


def passes_without_a_graph(facts: Facts) -> Iterator[Fault]:
    """With no optimizer's step to blame, the pass itself raises."""
    weights = weights_of(facts)
    for this in passes_of(facts):
        event = this.event
        if this.run.all(Step) or event.context.expected_error or not this.roots:
            continue
        cuts = [each for each in this.reach if each.cut in BY_MISTAKE and each.parents]
        is_cut = all(map(weights.is_data, this.roots)) and not this.run.skipped
        for cut in cuts if is_cut else ():
            if any(weights.is_live(parent) for _, parent in cut.parents):
                yield Fault(
                    at=cut.site.span,
                    message=f"`{loss_name(this)}` has no graph to go back through",
                    why="every path from it to what requires a gradient is cut.",
                    label="the graph ends here",
                    notes=(Note(event.site.span, 'raises "does not require grad"'),),
                    advice=f"compute `{loss_name(this)}` from the tensor itself, with gradients on",
                    reference=Reference.CONNECTED,
                )
                break
