"""Recognises a GAN by its shape: one network judges the other's output, and real data too."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from autodiff_fix.execution.context import loop_between
from autodiff_fix.execution.graph import is_uncut
from autodiff_fix.execution.values import HeapObject, Node, Number, Op, by_time
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.weights import Weights

_NEIGHBOURS = 3
_MOST_NETWORKS = 12
_CONCATENATIONS = ("cat", "concat", "concatenate", "vstack")


class Adversaries(NamedTuple):
    """The networks are given as their optimizers, where those are known."""

    generator: HeapObject
    discriminator: HeapObject
    judging: Pass
    fooling: Pass


@dataclass
class _Shape:
    # (later network, earlier network) for each network that is fed by another.
    chains: set[tuple[HeapObject, HeapObject]]
    # For each network, the networks behind each of its inputs.
    inputs: dict[HeapObject, set[frozenset[HeapObject]]]
    # Networks whose output is concatenated with something that is not theirs.
    mixed: set[HeapObject]

    def sees_real_data(self, discriminator: HeapObject, generator: HeapObject) -> bool:
        return any(generator not in behind for behind in self.inputs.get(discriminator, ()))


def adversaries_in(weights: Weights, passes: list[Pass]) -> Iterator[Adversaries]:
    if all(loop_between(first.event, second.event) for first, second in pairwise(passes)):
        return
    if (
        len(
            {_network(weights, node) for each in passes for node in each.reach if node.weight_owner}
            - {None}
        )
        < 2
    ):
        return
    shapes = [_shape(weights, each) for each in passes]
    for later, second in enumerate(passes):
        for earlier in range(max(later - _NEIGHBOURS, 0), later):
            first = passes[earlier]
            if loop_between(first.event, second.event):
                continue
            for discriminator, generator in shapes[earlier].chains & shapes[later].chains:
                sees_real = [
                    shapes[i].sees_real_data(discriminator, generator)
                    or (i > 0 and _is_real_half(passes, shapes, i, discriminator, generator))
                    for i in (earlier, later)
                ]
                mixes = [generator in shapes[i].mixed for i in (earlier, later)]
                # A conditional GAN concatenates in both passes. If the signs disagree, none counts.
                signs = {pair for pair in (tuple(sees_real), tuple(mixes)) if pair[0] != pair[1]}
                if not signs:
                    signs = _by_order_of_steps(weights, first, second, discriminator, generator)
                if len(signs) == 1:
                    judging, fooling = (first, second) if signs.pop()[0] else (second, first)
                    yield Adversaries(generator, discriminator, judging, fooling)


def _by_order_of_steps(
    weights: Weights, first: Pass, second: Pass, discriminator: HeapObject, generator: HeapObject
) -> set[tuple[bool, ...]]:
    """For a network that is called a discriminator, each pass is for the step that follows it."""
    steps = first.run.all(Step)
    start, end = (bisect_right(steps, each.event.time, key=by_time) for each in (first, second))
    order = [each.optimizer for each in steps[start : end + 1]]
    if end != start + 1 or order not in ([discriminator, generator], [generator, discriminator]):
        return set()
    judges = (h for h in first.weight_owners if weights.touches(discriminator, h))
    names = (name for owner in judges for name in weights.names_of(owner))
    if not any(map(hints.suggests_discriminator, names)):
        return set()
    return {(order[0] is discriminator, order[0] is generator)}


def _is_real_half(
    passes: list[Pass],
    shapes: list[_Shape],
    index: int,
    discriminator: HeapObject,
    generator: HeapObject,
) -> bool:
    """Whether the pass before this one showed the discriminator real data alone, for one step."""
    before, this = passes[index - 1], passes[index]
    breaks = (*this.run.all(Step), *this.run.all(Zero))
    return (
        shapes[index - 1].sees_real_data(discriminator, generator)
        and (discriminator, generator) not in shapes[index - 1].chains
        and not any(before.event.time < each.time < this.event.time for each in breaks)
    )


def _shape(weights: Weights, this: Pass) -> _Shape:
    shape = _Shape(set(), {}, set())
    behind: dict[Node, frozenset[HeapObject]] = {}
    networks = {node: found for node in this.reach if (found := _network(weights, node))}
    # So many unknown callables are the layers of some network, and each would pair with each.
    if len(set(networks.values())) > _MOST_NETWORKS:
        known = {node for node in networks if weights.optimizers_of(node.weight_owner or node)}
        networks = {node: networks[node] for node in known}
    for node in reversed(this.reach):
        if node.op == Op.USE and len(node.parents) == 1 and not isinstance(node, Number):
            behind[node] = behind.get(node.parents[0][1], frozenset())
            continue
        sources = [
            behind.get(p, frozenset())
            for _, p in node.parents
            if not isinstance(p, Number) and p is not node.weight_owner
        ]
        earlier = frozenset().union(*sources) if is_uncut(node) else frozenset()
        if node.op in _CONCATENATIONS:
            shape.mixed |= {each for each in earlier if not all(each in s for s in sources)}
        network = networks.get(node)
        if network and network not in earlier:
            shape.inputs.setdefault(network, set()).add(earlier)
            shape.chains |= {(network, each) for each in earlier}
        behind[node] = earlier | {network} if network else earlier
    return shape


def _network(weights: Weights, node: Node) -> HeapObject | None:
    owner = weights.owner_of(node)
    if owner is None or node.is_leaf or not node.saves:
        return None
    if optimizers := weights.optimizers_of(owner):
        return optimizers[0]
    is_unknown_model = isinstance(owner, Node) and not hints.suggests_loss(owner.name)
    return owner if is_unknown_model else None
