"""Two passes that go through the same saved tensors, and what would part them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from autodiff_fix.execution import limits
from autodiff_fix.execution.certainty import expects_error, happen_together, is_usual_repeat
from autodiff_fix.execution.context import Loop, call_path, loop_between
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import is_uncut, leading_to, upstream
from autodiff_fix.execution.values import Cut, Node, Op
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.detach_points import (
    cut_at_definitions,
    cut_at_uses,
    not_needed,
)
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of
from autodiff_fix.frameworks.torch.facts.periodic_passes import may_be_cut_in_between
from autodiff_fix.frameworks.torch.facts.retaining import compares_embeddings, doubt_about_retaining
from autodiff_fix.frameworks.torch.facts.saved_tensors import is_followed_elsewhere, surely_saves
from autodiff_fix.frameworks.torch.facts.stale_weights import Stale, stale_in
from autodiff_fix.sources.sites import Site

# Of many passes through one node, a later one is compared with this many before it.
# One call makes a pass for each value that its loss may have.
_RECENT_PASSES = limits.ALTERNATIVES


class Remedy(Enum):
    DETACH = auto()
    """One pass, or both, can do without the shared part."""
    LABEL = auto()
    """The shared value is a target that is fitted over several steps."""
    RETAIN = auto()
    """Both passes need the shared part."""
    TRUNCATE = auto()
    """The shared part comes from the loop's last iteration."""
    RECOMPUTE = auto()
    """The second pass needs the shared part, and its weights have changed."""


@dataclass(eq=False)
class Conflict:
    first: Pass
    second: Pass
    # The shared nodes that saved tensors, newest first.
    shared: list[Node]
    certain: bool
    loop: Loop | None
    remedy: Remedy = Remedy.RETAIN
    cuts: list[Site] = field(default_factory=list)
    # The passes that the cuts change.
    parted: list[Pass] = field(default_factory=list)
    stale: list[Stale] = field(default_factory=list)
    # Why experts might repair it otherwise, with other numbers.
    doubt: str = ""

    @property
    def crashes(self) -> bool:
        return self.certain and self.first.event.retains is False

    @property
    def leaks(self) -> bool:
        return any(each.leaks_into for each in self.parted)

    @property
    def visits(self) -> list[tuple[Pass, Node]]:
        """The second pass, with each shared node that it goes through."""
        return [(self.second, node) for node in self.shared]


@derived
def conflicts_in(facts: Facts) -> list[Conflict]:
    weights, found = weights_of(facts), []
    visitors: dict[Node, list[Pass]] = defaultdict(list)
    for second in passes_of(facts):
        shared: dict[Pass, list[Node]] = defaultdict(list)
        for node in second.reach:
            if node.saves and is_uncut(node):
                for first in visitors[node][-_RECENT_PASSES:]:
                    # A loss with several possible values has a pass for each, of which one runs.
                    is_same_call = first.event.context is second.event.context
                    if first.run is second.run and not (
                        is_same_call and first.event.site == second.event.site
                    ):
                        shared[first].append(node)
                visitors[node].append(second)
        for first, nodes in shared.items():
            nodes = [
                n for n in nodes if facts.conditions.compatible(first.reach[n], second.reach[n])
            ]
            live = [n for n in nodes if weights.is_live(n) or _is_the_loss(first, n)]
            if _was_never_computed(facts, second, live):
                continue
            if live or not all(map(weights.is_data, nodes)):
                apart = _given_to_several_losses(first, second, nodes)
                saving = (n for n in live if n not in apart and surely_saves(facts, n))
                evident = (n for n in saving if weights.has_graph(n) or _is_the_loss(first, n))
                certain = any(_is_certain(facts, first, second, node) for node in evident)
                loop = loop_between(first.event, second.event)
                found.append(Conflict(first, second, live or nodes, certain, loop))
    for conflict in found:
        if conflict.certain:
            _prescribe(facts, conflict)
    _share_doubts(found)
    return found


def _share_doubts(conflicts: list[Conflict]) -> None:
    """Where a pass may be there to be detached, no graph is safely retained for it."""
    retained = [each for each in conflicts if each.certain and each.remedy is Remedy.RETAIN]
    doubts = {(e.second, node): e.doubt for e in retained if e.doubt for node in e.shared}
    for each in (each for each in retained if not each.doubt):
        each.doubt = next(filter(None, map(doubts.get, each.visits)), "")


def _given_to_several_losses(first: Pass, second: Pass, shared: list[Node]) -> set[Node]:
    """An unseen function that returns both losses may use an argument for one, or for neither."""
    makers = (n for n in shared if hints.suggests_loss(n.name) and _may_branch(first, second, n))
    return set(upstream(makers, is_uncut))


def _was_never_computed(facts: Facts, this: Pass, shared: list[Node]) -> bool:
    """The pass reaches their networks only under settings that would not have applied them."""
    applied = [n for n in shared if weights_of(facts).is_source(n) and not n.is_leaf]
    return bool(applied) and not any(
        facts.conditions.compatible(this.reach[each], each.guard) for each in applied
    )


def _is_the_loss(first: Pass, node: Node) -> bool:
    """The one way back from a loss requires a gradient, or the first pass would have failed."""
    chain = upstream(
        first.roots, lambda e: len(e.parents) == 1 and (e.may_save_nothing or not e.saves)
    )
    return node in chain and not (node.doubtful and not node.weight_owner)


def _is_certain(facts: Facts, first: Pass, second: Pass, node: Node) -> bool:
    if (
        node not in first.sure
        or node not in second.sure
        or expects_error(first.event, second.event)
    ):
        return False
    if may_be_cut_in_between(facts, first.event, second) or _may_branch(first, second, node):
        return False
    if first.run.is_open and first.event.context.enables_grad and not node.context.enables_grad:
        return False  # Code that turns gradients on for its pass expects callers to have them off.
    if is_followed_elsewhere(facts, node):
        return False
    conditions = facts.conditions
    both_run = conditions.both(first.event.guard, second.event.guard)
    is_sure = conditions.implies(both_run, conditions.both(first.sure[node], second.sure[node]))
    if not happen_together(conditions, first.sure[node], second.sure[node]):
        # What keeps a pass from some iterations does not keep it from all but one.
        return is_sure and is_usual_repeat(facts, first.event, second.event)
    if is_sure:
        return True
    # The author detaches on some paths, and knows better than we do which are taken.
    return not any(
        each.cut is Cut.DETACH and not conditions.implies(both_run, guard)
        for this in (first, second)
        for each, guard in this.reach.items()
    )


def _may_branch(first: Pass, second: Pass, node: Node) -> bool:
    """The several results of a model that is out of sight may come from separate networks."""
    owner = node.weight_owner
    if node.op != Op.CALL or owner is None or getattr(owner, "op", "") == Op.UNDEFINED:
        return False
    users = [each for each in first.run.users_of(node) if each.op != Op.USE]
    parts = [{e.name or e for e in users if e in this.reach} for this in (first, second)]
    is_taken_apart = all(e.whole is node for e in users if e in first.reach or e in second.reach)
    return is_taken_apart and all(parts) and parts[0].isdisjoint(parts[1])


def _prescribe(facts: Facts, conflict: Conflict) -> None:
    first, second, loop = conflict.first, conflict.second, conflict.loop
    shared = set(conflict.shared)
    conflict.stale = [each for each in stale_in(facts)[second] if each.node in shared]
    if loop and any(node.context.iteration_of(loop) is not None for node in shared):
        conflict.remedy = Remedy.TRUNCATE
    elif not _try_detaching(facts, conflict):
        if conflict.stale and not _try_label(facts, conflict):
            conflict.remedy = Remedy.RECOMPUTE
        elif not conflict.stale:
            conflict.doubt = doubt_about_retaining(facts, first, second, shared)


def _try_detaching(facts: Facts, conflict: Conflict) -> bool:
    first, second = conflict.first, conflict.second
    shared, is_spare = set(conflict.shared), not_needed(facts, None)
    if shared & first.needed & second.needed:
        return False
    common = first.reach.keys() & second.reach.keys()
    is_repeat = call_path(first.event) == call_path(second.event)
    if not shared & (first.needed | second.needed):
        cuts = cut_at_definitions(facts, second, shared, common, is_spare)
        if cuts and (is_repeat or not first.run.is_open):
            return _detached(conflict, cuts, [first, second])
    # Whichever pass does not need a shared node lets go of it.
    plans = [(second, shared - second.needed), (first, shared & second.needed)]
    cuts, parted = [], []
    for this, targets in plans:
        if targets:
            sites = cut_at_uses(facts, this, _with_leaks(facts, this, targets), common, is_spare)
            if sites is None:
                return False
            cuts += sites
            parted.append(this)
    return _detached(conflict, list(dict.fromkeys(cuts)), parted)


def _with_leaks(facts: Facts, this: Pass, targets: set[Node]) -> set[Node]:
    """The targets, and the later calls of a network that the pass should not train either."""
    owner_of = weights_of(facts).owner_of
    fed = leading_to(this.reach, targets.__contains__) - this.needed
    return targets | {node for node in fed if owner_of(node) in this.leaks_into}


def _detached(conflict: Conflict, cuts: list[Site], parted: list[Pass]) -> bool:
    conflict.remedy, conflict.cuts, conflict.parted = Remedy.DETACH, cuts, parted
    if conflict.first.trains_adversary or conflict.second.trains_adversary:
        conflict.doubt = "the generator's loss also reaches the discriminator's step"
    return True


def _try_label(facts: Facts, conflict: Conflict) -> bool:
    """A label is made by networks that each iteration applies afresh, and only enters the loss."""
    first, second, weights = conflict.first, conflict.second, weights_of(facts)
    if conflict.loop is None:
        return False
    shared = set(conflict.shared)
    common = first.reach.keys() & second.reach.keys()
    behind = {weights.owner_of(n) for n in upstream(shared, is_uncut) if n in second.needed}
    fresh = [node for node in second.reach if node not in common and node.saves]
    fed = leading_to(second.reach, shared.__contains__)
    owned = {owner for owner in behind if owner in second.owned}
    if not owned <= {weights.owner_of(node) for node in fresh}:
        return False
    if any(node in fed and weights.is_source(node) for node in fresh):
        return False
    is_spare = not_needed(facts, conflict.loop.site)
    cuts = cut_at_definitions(facts, second, shared, common, is_spare)
    cuts = cuts or cut_at_uses(facts, second, shared, common, is_spare)
    if cuts:
        conflict.remedy, conflict.cuts, conflict.parted = Remedy.LABEL, cuts, [first, second]
        if any(map(compares_embeddings, fed - shared)):
            conflict.doubt = (
                "an embedding is usually meant to be trained, and computed in each round"
            )
    return bool(cuts)
