"""Which weights take gradients, and which optimizer holds them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from autodiff_fix.analysis.conditions import NEVER
from autodiff_fix.analysis.events import Backward, Eval, Freeze, Step, TreatedAsModel, Zero
from autodiff_fix.analysis.facts import Facts, derived
from autodiff_fix.analysis.graph import Families, is_uncut, is_unknown, upstream, wholes
from autodiff_fix.analysis.runs import Run
from autodiff_fix.analysis.syntax import last_name
from autodiff_fix.analysis.values import Instance, Layer, Node, Op, Optimizer, Thing, by_time
from autodiff_fix.frameworks import hints


class Weights:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.families = Families()
        runs = facts.all_runs
        self._known = [each for run in runs for each in run.all(Optimizer)]
        self._holding: dict[Thing, list[Thing]] = defaultdict(list)
        for optimizer in self._known:
            for member in self.families.members(optimizer):
                self._holding[member].append(optimizer)
        self._given = {weight.origin for each in self._known for weight in each.weights}
        self._freezes: dict[Thing, list[Freeze]] = defaultdict(list)
        self._toggles: list[Freeze] = []
        for freeze in (each for run in runs for each in run.all(Freeze)):
            if freeze.all_others:
                self._toggles.append(freeze)
                continue
            for member in self.families.members(freeze.subject):
                self._freezes[member].append(freeze)
        kinds = (TreatedAsModel, Eval, Zero)
        self._shown = {each.subject for run in runs for kind in kinds for each in run.all(kind)}
        self._optimizers: dict[Thing, list[Thing]] = {}
        self._live: dict[Node, bool] = {}
        self._surely_live: dict[Node, bool] = {}
        # Unknown optimizers that are taken to hold several networks, of which some may be frozen.
        self.loose: set[Thing] = set()
        self.guessed: dict[Thing, set[Thing]] = defaultdict(set)

    def holder_of(self, node: Node) -> Thing | None:
        """Whose weights the node reads."""
        if node.holder is not None:
            return node.holder if node.cut is None or node.is_leaf else None
        return node if not node.parents and node in self._given else None

    def optimizers_of(self, holder: Thing) -> list[Thing]:
        if holder not in self._optimizers:
            self._optimizers[holder] = self._find_optimizers(holder)
        return self._optimizers[holder]

    def _find_optimizers(self, holder: Thing) -> list[Thing]:
        found = [each for whole in wholes(holder) for each in self._holding.get(whole, ())]
        if not found:
            members = {
                member for whole in wholes(holder) for member in self.families.members(whole)
            }
            found = [each for member in members for each in self._holding.get(member, ())]
        return list(dict.fromkeys(found))

    def link(self, optimizer: Thing, network: Thing) -> None:
        """Take it that an optimizer that was made out of sight trains the network."""
        self.guessed[optimizer].add(network)
        self._optimizers.clear()
        self._live.clear()
        self._surely_live.clear()
        for member in self.families.members(network):
            self._holding[member].append(optimizer)

    def touches(self, subject: Thing, holder: Thing) -> bool:
        return subject in self.optimizers_of(holder) or self.families.overlap(subject, holder)

    def is_open(self, optimizer: Thing) -> bool:
        """Whether it may hold weights that the analysis cannot name."""
        if not isinstance(optimizer, Optimizer):
            return optimizer not in self.guessed
        unknown = any(is_unknown(w) and w.origin.holder is None for w in optimizer.weights)
        return (unknown or not optimizer.weights) and optimizer not in self.guessed

    def is_exact(self, optimizer: Thing) -> bool:
        """Whether it surely holds all the weights of each holder that it is known for."""
        return optimizer.exact if isinstance(optimizer, Optimizer) else optimizer not in self.loose

    def is_network(self, holder: Thing) -> bool:
        """Whether there is reason to think that it has weights which take gradients."""
        if not isinstance(holder, Node):
            return isinstance(holder, Layer) or (isinstance(holder, Instance) and holder.is_network)
        if holder.is_leaf or self.optimizers_of(holder):
            return True
        return self.looks_like_network(holder) and any(
            w.op == Op.UNDEFINED for w in wholes(holder) if isinstance(w, Node)
        )

    def looks_like_network(self, holder: Thing) -> bool:
        if not isinstance(holder, Node):
            return True
        return not hints.suggests_loss(holder.name) and any(
            isinstance(each, Node) and (each in self._shown or hints.suggests_network(each.name))
            for each in wholes(holder)
        )

    def may_be_frozen(self, holder: Thing, node: Node) -> bool:
        if not (self._freezes or self._toggles):
            return False
        earlier = [f for whole in wholes(holder) for f in self._freezes.get(whole, ())]
        earlier += (f for f in self._toggles if f.subject not in self.optimizers_of(holder))
        conditions, undecided = self._facts.conditions, node.guard
        for freeze in sorted(earlier, key=by_time, reverse=True):
            if freeze.time < node.time and conditions.compatible(freeze.guard, undecided):
                if freeze.frozen is not False:
                    return True
                undecided = conditions.without(undecided, freeze.guard)
                if undecided == NEVER:
                    break
        return False

    def is_source(self, node: Node) -> bool:
        """Whether the node itself brings in weights that take gradients."""
        holder = self.holder_of(node)
        return (
            holder is not None and self.is_network(holder) and not self.may_be_frozen(holder, node)
        )

    def is_live(self, node: Node) -> bool:
        """Whether the node requires a gradient, if unseen functions keep the graph."""
        return self._inherits(node, self._live, is_uncut)

    def is_data(self, node: Node) -> bool:
        """Whether all that the node comes from is known, and takes no gradient."""
        behind = upstream([node], is_uncut)
        return not any(
            each.is_leaf or (is_uncut(each) and (each.holder or is_unknown(each)))
            for each in behind
        )

    def has_graph(self, node: Node) -> bool:
        """Whether the node is sure to be an operation that PyTorch has recorded."""
        if node.cut or (self.is_source(node) and not node.is_leaf):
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
                    known[each] = inherits or self.is_source(each)
        return known[node]

    @cached_property
    def _applied_as(self) -> dict[Thing, str]:
        return {
            node.holder: getattr(
                node.site.at(getattr(node.site.node, "func", node.site.node)), "text", ""
            )
            for run in reversed(self._facts.all_runs)
            for node in reversed(run.nodes)
            if node.holder is not None and node.op in (Op.NETWORK, Op.CALL)
        }

    def names_of(self, holder: Thing) -> list[str]:
        """What the holder, and the models of the project that it is a part of, are called by."""
        outer = (name for whole in wholes(holder) for name in self._names_of_wholes.get(whole, ()))
        return [self.name_of(holder), *outer]

    @cached_property
    def _names_of_wholes(self) -> dict[Thing, set[str]]:
        calls = {
            (frame.receiver, last_name(frame.call.node))
            for run in self._facts.runs
            for frame in run.frames
            if frame.call and isinstance(frame.receiver, Instance) and frame.receiver.is_network
        }
        names: dict[Thing, set[str]] = defaultdict(set)
        for model, name in calls:
            for member in self.families.members(model):
                names[member].add(name)
        return names

    def name_of(self, holder: Thing) -> str:
        return self._applied_as.get(holder) or getattr(holder, "name", "") or holder.site.text


@derived
def weights_of(facts: Facts) -> Weights:
    weights = Weights(facts)
    for run in facts.runs:
        if run.all(Backward):
            _link_by_name(weights, run)
    return weights


def unknown_optimizers(weights: Weights, run: Run) -> list[Thing]:
    stepped = [step.optimizer for step in run.all(Step)]
    zeroed = [
        z.subject for z in run.all(Zero) if hints.suggests_optimizer(getattr(z.subject, "name", ""))
    ]
    return [each for each in dict.fromkeys(stepped + zeroed) if weights.is_open(each)]


def _link_by_name(weights: Weights, run: Run) -> None:
    optimizers = unknown_optimizers(weights, run)
    if not optimizers:
        return
    named: dict[Thing, str] = {}
    for node in run.nodes:
        if node.holder is not None and not node.is_leaf and not weights.optimizers_of(node.holder):
            for whole in wholes(node.holder):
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
        networks = list(filter(weights.looks_like_network, named))
        for network in networks:
            weights.link(optimizers[0], network)
        if len({list(wholes(each))[-1] for each in networks}) > 1:
            weights.loose.add(optimizers[0])
