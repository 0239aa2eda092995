"""Layers whose output a model's `forward` copies into a new tensor, so that they never train."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.execution.context import Frame
from autodiff_fix.execution.events import Overwrite, Write
from autodiff_fix.execution.facts import Facts, derived_for
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Cut, HeapObject, Instance, Node, Op, by_time, nodes_in
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.escapes import has_unseen_pass
from autodiff_fix.frameworks.torch.facts.frames import is_forward_pass, is_in_model
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner, passes_of
from autodiff_fix.rules.records import Fault


def untrained_layers_in(facts: Facts) -> Iterator[Fault]:
    weights, reported = weights_of(facts), set[HeapObject]()
    for this in passes_of(facts):
        for copy in filter(_is_copy_in_forward, this.sure):
            layers = _cut_off_by(facts, this, copy) - reported
            if not layers or has_unseen_pass(facts, this.run):
                continue
            reported |= layers
            layer = min(layers, key=by_time)
            yield Fault(
                at=copy.site.span,
                message=f"`{copy.site.text}` cuts `{weights.name_of(layer)}` off from the loss",
                why="a new tensor has no graph, so those weights keep their first values.",
                label="the graph ends here",
                notes=(Note(layer.site.span, "an optimizer holds this, and no pass reaches it"),),
                advice="compute with the tensors themselves, and join several with `torch.stack`",
                reference=Reference.CONNECTED,
            )


def _is_copy_in_forward(node: Node) -> bool:
    """`Variable(x.data)` is the old way to detach on purpose."""
    is_copy = node.cut is Cut.REWRAP and node.op != "Variable" and not node.is_leaf
    return is_copy and is_forward_pass(node.context.frame)


def _cut_off_by(facts: Facts, this: Pass, copy: Node) -> set[HeapObject]:
    """The rest of the model must train, or the whole loss is cut off, which is another fault."""
    weights, trained = weights_of(facts), passes_by_owner(facts)
    behind = upstream([copy], _is_on_the_way)
    owners = {weights.owner_of(node) for node in behind if weights.is_source(node)}
    layers = [each for each in owners if isinstance(each, Layer) and each not in trained]
    if not layers or any(node.is_skipped for node in this.reach):
        return set()
    layers = [each for each in layers if each not in _offered_to_others(facts, this.run)]
    stepped = {each for owner in this.owned for each in weights.optimizers_of(owner)}
    return {
        layer
        for layer in layers
        if not stepped.isdisjoint(weights.optimizers_of(layer))
        and _starts_at_random(facts, this, layer, copy)
        and not any(weights.families.overlap(layer, each) for each in trained)
    }


@derived_for
def _offered_to_others(facts: Facts, run: Execution) -> set[HeapObject | None]:
    """The layers whose graph a model returns or keeps, for a loss that is out of sight."""
    results = (e.result for e in run.frames if e.result and _is_outermost_model(e))
    kept = (each.value for each in run.all(Write) if isinstance(each.owner, Instance))
    nodes = (node for value in (*results, *kept) for node in nodes_in(value))
    return {node.weight_owner for node in upstream(nodes, is_uncut)}


def _is_outermost_model(frame: Frame) -> bool:
    return list(filter(is_in_model, frame.stack())) == [frame]


def _is_on_the_way(node: Node) -> bool:
    """A detach counts only where `numpy()` demands it."""
    if node.cut is Cut.DETACH or node.op == Op.DATA:
        return ".numpy()" in node.site.statement.code
    return node.cut in (None, Cut.REWRAP, Cut.HOST) and not node.doubtful


def _starts_at_random(facts: Facts, this: Pass, layer: Layer, copy: Node) -> bool:
    """A part that is handed in or loaded may be trained already, and meant to stay as it is."""
    families = weights_of(facts).families
    receivers = (frame.receiver for frame in copy.context.frame.stack())
    models = [each for each in receivers if isinstance(each, Instance) and each.is_network]
    makers = {frame.receiver for frame in layer.context.frame.stack()}
    loaded = (each.subject for each in this.run.all(Overwrite) if each.subject not in models[-1:])
    return not (makers.isdisjoint(models) or any(families.overlap(e, layer) for e in loaded))
