"""Which weights take gradients, and which optimizer holds them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, reduce

from autodiff_fix.execution.conditions import NEVER
from autodiff_fix.execution.events import TreatedAsModel
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, is_unknown, leading_to, upstream, wholes
from autodiff_fix.execution.values import HeapObject, Instance, Node, Op, Unknown, by_time
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.families import Families
from autodiff_fix.frameworks.common.objects import Layer, Optimizer
from autodiff_fix.frameworks.torch.events import Backward, Eval, Freeze, Zero
from autodiff_fix.sources.ast_queries import last_name

_OF_TRANSFORMS = re.compile(r"\.(?:transforms?|augmentation)\.")


def _is_unseen_call(node: Node) -> bool:
    return node.op == Op.CALL and is_uncut(node)


def _may_bring_a_graph(node: Node) -> bool:
    return _is_unseen_call(node) or (is_unknown(node) and is_uncut(node))


def is_loader(source: Node | None) -> bool:
    return source is not None and last_name(source.site.node) == "DataLoader"


def _nearest_cause(root: Node, unseen: set[Node]) -> Node:
    """As far back as there is only one way for the graph to have come."""
    node = root
    while not _is_unseen_call(node):
        ways = {parent for _, parent in node.parents if parent in unseen}
        if len(ways) != 1 or (node.op == Op.ELEMENT and is_loader(node.whole)):
            break
        (node,) = ways
    return node


class Weights:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.families = Families()
        runs = facts.all_runs
        self._known = [each for run in runs for each in run.all(Optimizer)]
        self._given = {weight.origin for each in self._known for weight in each.weights}
        self._holding: dict[HeapObject, list[HeapObject]] = defaultdict(list)
        for optimizer in self._known:
            for member in filter(self.may_have_weights, self.families.with_weights(optimizer)):
                self._holding[member].append(optimizer)
        self._freezes: dict[HeapObject, list[Freeze]] = defaultdict(list)
        self._toggles: list[Freeze] = []
        self._not_taken: set[Freeze] = set()
        # With a graph from weights that are out of sight.
        self._proved: set[Node] = set()
        for freeze in (each for run in runs for each in run.all(Freeze)):
            if freeze.all_others:
                self._toggles.append(freeze)
                continue
            for member in self.families.members(freeze.subject):
                self._freezes[member].append(freeze)
        kinds = (TreatedAsModel, Eval, Zero)
        self._shown = {each.subject for run in runs for kind in kinds for each in run.all(kind)}
        self._optimizers: dict[HeapObject, list[HeapObject]] = {}
        self._sources: dict[Node, bool] = {}
        self._live: dict[Node, bool] = {}
        self._surely_live: dict[Node, bool] = {}
        # Unknown optimizers that are taken to hold several networks, of which some may be frozen.
        self.loose: set[HeapObject] = set()
        self.guessed: dict[HeapObject, set[HeapObject]] = defaultdict(set)

    def may_have_weights(self, member: HeapObject) -> bool:
        """A size or a setting that two models share does not join their optimizers."""
        if not isinstance(member, Unknown) or member.op not in (Op.ARGUMENT, Op.PART):
            return True
        is_given = member in self._given or member in self._with_weights_in_use
        return is_given or hints.suggests_network(member.name)

    @cached_property
    def _with_weights_in_use(self) -> set[HeapObject]:
        owners = {node.weight_owner for run in self._facts.all_runs for node in run.nodes}
        return {whole for each in owners if each for whole in wholes(each)}

    def owner_of(self, node: Node) -> HeapObject | None:
        """Whose weights the node reads."""
        if node.weight_owner is not None:
            return node.weight_owner if node.cut is None or node.is_leaf else None
        return node if not node.parents and node in self._given else None

    def optimizers_of(self, owner: HeapObject) -> list[HeapObject]:
        if owner not in self._optimizers:
            self._optimizers[owner] = self._find_optimizers(owner)
        return self._optimizers[owner]

    def _find_optimizers(self, owner: HeapObject) -> list[HeapObject]:
        found = [each for whole in wholes(owner) for each in self._holding.get(whole, ())]
        if not found:
            members = {member for whole in wholes(owner) for member in self.families.members(whole)}
            found = [each for member in members for each in self._holding.get(member, ())]
        return list(dict.fromkeys(found))

    def link(self, optimizer: HeapObject, network: HeapObject) -> None:
        """Take it that the optimizer trains the network. Only `weights_of` may, to build this."""
        self.guessed[optimizer].add(network)
        self._forget()
        for member in self.families.with_weights(network):
            self._holding[member].append(optimizer)

    def _forget(self) -> None:
        self._optimizers.clear()
        self._sources.clear()
        self._live.clear()
        self._surely_live.clear()

    def touches(self, subject: HeapObject, owner: HeapObject) -> bool:
        return subject in self.optimizers_of(owner) or self.families.overlap(subject, owner)

    def is_open(self, optimizer: HeapObject) -> bool:
        """Whether it may hold weights that the analysis cannot name."""
        if not isinstance(optimizer, Optimizer):
            return optimizer not in self.guessed
        unknown = any(is_unknown(w) and w.origin.weight_owner is None for w in optimizer.weights)
        return (unknown or not optimizer.weights) and optimizer not in self.guessed

    def holds_all_of(self, optimizer: HeapObject, owner: HeapObject) -> bool:
        """Of an owner that it is known for: whether it surely has all the weights."""
        if not isinstance(optimizer, Optimizer):
            return optimizer not in self.loose
        if optimizer.exact:
            return True
        conditions = self._facts.conditions
        exists = conditions.both(optimizer.guard, owner.guard)
        held = (guard for guard, model in optimizer.models if self.families.covers(model, owner))
        return conditions.implies(exists, reduce(conditions.either, held, NEVER))

    def is_network(self, owner: HeapObject) -> bool:
        """Whether there is reason to think that it has weights which take gradients."""
        if isinstance(owner, Layer):
            return not (owner.parts and self._only_transforms_data(owner))
        if not isinstance(owner, Node):
            return isinstance(owner, Instance) and owner.is_network
        if owner.is_leaf or self.optimizers_of(owner):
            return True
        return self.looks_like_network(owner) and any(
            w.op == Op.UNDEFINED for w in wholes(owner) if isinstance(w, Node)
        )

    def _only_transforms_data(self, layer: Layer) -> bool:
        """A `Sequential` of a library's augmentations, which no optimizer was given."""
        parts = self.families.members(layer) - {layer}
        makers = [getattr(e, "name", "") for part in parts for e in self._facts.callees(part.site)]
        is_plain = len(makers) == len(parts) and all(map(_OF_TRANSFORMS.search, makers))
        return bool(parts) and is_plain and not self.optimizers_of(layer)

    def looks_like_network(self, owner: HeapObject) -> bool:
        if not isinstance(owner, Node):
            return True
        return not hints.suggests_loss(owner.name) and any(
            isinstance(each, Node) and (each in self._shown or self._is_named_as_network(each))
            for each in wholes(owner)
        )

    def _is_named_as_network(self, owner: Node) -> bool:
        """A `g` that is called may be a generator. One that only has methods may be a graph."""
        is_vague = owner.name in ("g", "d") and owner not in self._applied_as
        return hints.suggests_network(owner.name) and not is_vague

    def may_be_frozen(self, owner: HeapObject, node: Node | Backward) -> bool:
        if not (self._freezes or self._toggles):
            return False
        earlier = [f for whole in wholes(owner) for f in self._freezes.get(whole, ())]
        earlier += (f for f in self._toggles if f.subject not in self.optimizers_of(owner))
        conditions, undecided = self._facts.conditions, node.guard
        for freeze in sorted(earlier, key=by_time, reverse=True):
            if freeze in self._not_taken:
                continue
            if freeze.time < node.time and conditions.compatible(freeze.guard, undecided):
                if freeze.frozen is not False:
                    return True
                undecided = conditions.without(undecided, freeze.guard)
                if undecided == NEVER:
                    break
        return False

    def assume_trainable(self, event: Backward) -> None:
        """A pass shows that its loss has a graph. Only `weights_of` may call it, to build this."""
        roots = [root for _, root in event.roots]
        if any(map(self.has_graph, roots)):
            return
        behind = upstream(roots, is_uncut)
        if not any(map(self.is_live, roots)):
            self._thaw(event, behind)
        if any(map(_is_unseen_call, behind)) and not any(map(self.has_graph, roots)):
            unseen = leading_to(behind, _may_bring_a_graph, is_uncut)
            unseen.update(filter(self.is_live, behind))
            self._proved.update(_nearest_cause(root, unseen) for root in roots if root in unseen)
            self._forget()

    def _thaw(self, event: Backward, behind: list[Node]) -> None:
        """Settings may freeze each part of a model, but not all parts at once."""
        implies = self._facts.conditions.implies
        owners = {owner for node in behind if (owner := self.owner_of(node))}
        optional = {
            freeze
            for owner in owners
            for whole in wholes(owner)
            for freeze in self._freezes.get(whole, ())
            if freeze.frozen
            and set(freeze.context.iterations).isdisjoint(event.context.iterations)
            and not implies(self._facts.conditions.both(event.guard, owner.guard), freeze.guard)
        }
        if not optional <= self._not_taken:
            self._not_taken |= optional
            self._forget()

    def is_source(self, node: Node) -> bool:
        """Whether the node itself brings in weights that take gradients."""
        if (owner := self.owner_of(node)) is None:
            return False
        if node not in self._sources:
            self._sources[node] = self.is_network(owner) and not self.may_be_frozen(owner, node)
        return self._sources[node]

    def is_live(self, node: Node) -> bool:
        """Whether the node requires a gradient, if unseen functions keep the graph."""
        return self._inherits(node, self._live, is_uncut)

    def is_data(self, node: Node) -> bool:
        """Whether all that the node comes from is known, and takes no gradient."""
        behind = upstream([node], is_uncut)
        return not any(
            each.is_leaf or (is_uncut(each) and (each.weight_owner or is_unknown(each)))
            for each in behind
        )

    def has_graph(self, node: Node) -> bool:
        """Whether the node is sure to be an operation that PyTorch has recorded."""
        if node.cut or node in self._proved or (self.is_source(node) and not node.is_leaf):
            return not node.cut
        # A model that is handed to unseen code is not thereby run.
        inputs = (parent for _, parent in node.parents if parent.op != Op.WEIGHTS)
        return not node.doubtful and any(
            self._inherits(
                parent, self._surely_live, lambda each: is_uncut(each) and not each.doubtful
            )
            for parent in inputs
        )

    def _inherits(
        self, node: Node, known: dict[Node, bool], passable: Callable[[Node], bool]
    ) -> bool:
        if node not in known:
            for each in reversed(upstream([node], lambda n: passable(n) and n not in known)):
                if each not in known:
                    inherits = passable(each) and any(known.get(p) for _, p in each.parents)
                    known[each] = inherits or self.is_source(each) or each in self._proved
        return known[node]

    @cached_property
    def _applied_as(self) -> dict[HeapObject, str]:
        return {
            node.weight_owner: getattr(
                node.site.at(getattr(node.site.node, "func", node.site.node)), "text", ""
            )
            for run in reversed(self._facts.all_runs)
            for node in reversed(run.nodes)
            if node.weight_owner is not None and node.op in (Op.NETWORK, Op.CALL)
        }

    def names_of(self, owner: HeapObject) -> list[str]:
        """What the owner, and the models of the project that it is a part of, are called by."""
        outer = (name for whole in wholes(owner) for name in self._names_of_wholes.get(whole, ()))
        return [self.name_of(owner), *outer]

    @cached_property
    def _names_of_wholes(self) -> dict[HeapObject, set[str]]:
        calls = {
            (frame.receiver, last_name(frame.call.node))
            for run in self._facts.runs
            for frame in run.frames
            if frame.call and isinstance(frame.receiver, Instance) and frame.receiver.is_network
        }
        names: dict[HeapObject, set[str]] = defaultdict(set)
        for model, name in calls:
            for member in self.families.members(model):
                names[member].add(name)
        return names

    def name_of(self, owner: HeapObject) -> str:
        return self._applied_as.get(owner) or getattr(owner, "name", "") or owner.site.text
