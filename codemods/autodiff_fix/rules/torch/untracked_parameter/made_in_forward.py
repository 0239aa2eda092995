"""Layers and parameters that `forward` makes anew on each call."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from autodiff_fix.execution.context import Frame
from autodiff_fix.execution.events import Access, Append, Escape, Write
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.values import HeapObject, Node, Op, Scope
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.torch.events import GradientRead, Held
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_owner
from autodiff_fix.rules.torch.untracked_parameter.containers import is_module, is_parameter

# A normalisation starts as the identity, and is made on the spot where its size is not yet known.
_START_AT_RANDOM = ("Linear", "Bilinear", "Conv", "Embedding", "RNN", "GRU", "LSTM", "Multihead")


def layers_made_in_forward(facts: Facts) -> Iterator[Layer]:
    weights = weights_of(facts)
    for layer, passes in passes_by_owner(facts).items():
        if not (isinstance(layer, Layer) and layer.type_name.startswith(_START_AT_RANDOM)):
            continue
        frame, run = layer.context.frame, passes[0].run
        if not _is_part_of_forward(frame):
            continue
        stores = (*run.holding(Write, layer), *run.holding(Append, layer))
        is_kept = run.holding(Escape, layer) or not all(map(_lasts_one_call, stores))
        is_set = has_weights_set(facts, layer)
        if not (is_kept or is_set or weights.optimizers_of(layer)) and not any(
            weights.may_be_frozen(layer, node) for node in passes[0].roots
        ):
            yield layer


def _is_part_of_forward(frame: Frame) -> bool:
    """`forward` itself, or a method of the same module that it calls."""
    own = takewhile(lambda each: each.receiver is frame.receiver, frame.stack())
    is_called = any(each.function and each.function.name == "forward" for each in own)
    return is_called and is_module(frame.receiver)


def parameters_made_in_forward(facts: Facts) -> Iterator[Write]:
    """As in `self.weight = nn.Parameter(normalize(self.weight))`."""
    weights = weights_of(facts)
    for leaf, passes in passes_by_owner(facts).items():
        function = leaf.context.frame.function
        if not (is_parameter(leaf) and function and function.name == "forward"):
            continue
        run = passes[0].run
        if run.about(GradientRead, leaf) or any(e.tensor.origin is leaf for e in run.all(Held)):
            continue
        for write in run.holding(Write, leaf):
            first = run.at(Write, write.owner, write.name)[0].value
            is_trained = isinstance(first, Node) and bool(weights.optimizers_of(first.origin))
            if is_module(write.owner) and is_trained and _lasts_one_call(write):
                yield write


def _lasts_one_call(store: Access) -> bool:
    """A local variable, or an attribute that each call of `forward` sets anew."""
    is_each_call = store.site.statement.parent == store.site.scope and isinstance(store, Write)
    frame = store.context.frame
    is_forward = frame.function is not None and frame.function.name == "forward"
    is_own = is_forward and store.owner is frame.receiver and store.guard == frame.scope.guard
    return isinstance(store.owner, Scope) or (is_each_call and is_own)


def has_weights_set(facts: Facts, layer: Layer) -> bool:
    """As a fixed filter has, or a layer that is tied to another."""
    return bool(layer.cells) or layer in _with_weights_named(facts)


@derived
def _with_weights_named(facts: Facts) -> set[HeapObject]:
    nodes = (node for run in facts.all_runs for node in run.nodes)
    return {n.weight_owner for n in nodes if n.op in (Op.WEIGHT, Op.WEIGHTS) and n.weight_owner}
