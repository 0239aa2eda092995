"""The weights of all runs, with each optimizer that was made out of sight paired to a network."""

from __future__ import annotations

from bisect import bisect_right

from autodiff_fix.execution.events import TreatedAsModel
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import upstream, wholes
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import HeapObject, Instance, Node, Op, Unknown, by_time
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Backward, Eval, Held, Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass, trace_passes, zeroed_before
from autodiff_fix.frameworks.torch.facts.gans import adversaries_in
from autodiff_fix.frameworks.torch.facts.weights import Weights
from autodiff_fix.sources.ast_queries import last_name


@derived
def weights_of(facts: Facts) -> Weights:
    """The pairs are settled here, before any other fact can see the result."""
    weights = Weights(facts)
    runs = [run for run in facts.runs if run.all(Backward)]
    for run in runs:
        _link_by_construction(weights, run)
        _link_by_name(weights, run)
    for run in runs:
        if unlinked := _unknown_optimizers(weights, run):
            _link_by_role(weights, run, trace_passes(facts, weights, run), unlinked)
    for event in (each for run in runs for each in run.all(Backward)):
        weights.assume_trainable(event)
    return weights


@derived
def given_to_optimizers(facts: Facts) -> set[Node]:
    """The tensors that an optimizer holds, at each use on the way there."""
    held = (each.tensor for run in facts.all_runs for each in run.all(Held))
    return set(upstream(held, lambda node: node.op in (Op.USE, Op.MERGE, Op.ELEMENT)))


def _unknown_optimizers(weights: Weights, run: Execution) -> list[HeapObject]:
    stepped = [step.optimizer for step in run.all(Step)]
    zeroed = [
        z.subject for z in run.all(Zero) if hints.suggests_optimizer(getattr(z.subject, "name", ""))
    ]
    return [each for each in dict.fromkeys(stepped + zeroed) if weights.is_open(each)]


def _link_by_construction(weights: Weights, run: Execution) -> None:
    """Another package's class, or a factory, was given the `parameters()` of whole models."""
    for optimizer in _unknown_optimizers(weights, run):
        if not isinstance(optimizer, Unknown) or optimizer.op != Op.CALL:
            continue
        given = [e.origin for _, e in optimizer.parents if e.origin.op in (Op.WEIGHTS, Op.WEIGHT)]
        if all(each.op == Op.WEIGHTS and not each.partial for each in given):
            for model in filter(None, (each.weight_owner for each in given)):
                weights.link(optimizer, model)
            weights.loose.update([optimizer] * (len(given) > 1))


def _link_by_name(weights: Weights, run: Execution) -> None:
    optimizers = _unknown_optimizers(weights, run)
    if not optimizers:
        return
    named: dict[HeapObject, str] = {}
    for node in run.nodes:
        if (
            node.weight_owner is not None
            and not node.is_leaf
            and not weights.optimizers_of(node.weight_owner)
        ):
            for whole in wholes(node.weight_owner):
                name = getattr(whole, "name", "") or last_name(node.site.node)
                if not hints.suggests_loss(name):
                    named.setdefault(whole, name)
    for frame in run.frames:
        if isinstance(frame.receiver, Instance) and frame.receiver.is_network and frame.call:
            named.setdefault(frame.receiver, last_name(frame.call.node))
    for optimizer in optimizers:
        own_name = getattr(optimizer, "name", "")
        fitting = [each for each, name in named.items() if hints.belong_together(own_name, name)]
        exact = [e for e in fitting if hints.subject_of(named[e]) == hints.subject_of(own_name)]
        if len(exact or fitting) == 1:
            weights.link(optimizer, (exact or fitting)[0])
    stepped = {step.optimizer for step in run.all(Step)}
    if len(stepped | set(optimizers)) == 1 and weights.is_open(optimizers[0]):
        networks = [e for e in named if weights.looks_like_network(e) and not _only_serves(run, e)]
        for network in networks:
            weights.link(optimizers[0], network)
        if len({list(wholes(each))[-1] for each in networks}) > 1:
            weights.loose.add(optimizers[0])


def _only_serves(run: Execution, network: HeapObject) -> bool:
    """It is in `eval` mode before any pass, and is never switched back or asked for its weights."""
    first = run.all(Backward)[0]
    is_early = any(each.time < first.time for each in run.about(Eval, network))
    return is_early and not run.about(TreatedAsModel, network)


def _link_by_role(
    weights: Weights, run: Execution, passes: list[Pass], unlinked: list[HeapObject]
) -> None:
    """Pair the optimizers that names did not, by what is zeroed before and stepped after a pass."""
    roles = {each: _nearest_optimizer(run, each, unlinked) for each in passes}
    for each, optimizer in roles.items():
        zeroed = [
            z.subject
            for z in zeroed_before(run, each)
            if any(weights.families.covers(z.subject, h) for h in each.weight_owners)
        ]
        if optimizer and weights.is_open(optimizer) and len(zeroed) == 1:
            weights.link(optimizer, zeroed[0])
    for found in adversaries_in(weights, passes):
        for each, network in (
            (found.judging, found.discriminator),
            (found.fooling, found.generator),
        ):
            optimizer = roles[each]
            is_own = optimizer and roles[found.judging] is not roles[found.fooling]
            if is_own and optimizer and weights.is_open(optimizer) and network not in unlinked:
                weights.link(optimizer, network)


def _nearest_optimizer(
    run: Execution, this: Pass, candidates: list[HeapObject]
) -> HeapObject | None:
    zeroed = [z.subject for z in zeroed_before(run, this) if z.subject in candidates]
    if len(zeroed) == 1:
        return zeroed[0]
    steps = run.all(Step)
    index = bisect_right(steps, this.event.time, key=by_time)
    step = steps[index] if index < len(steps) else None
    return step.optimizer if step and step.optimizer in candidates else None
