"""Where a `.detach()` can go without taking a gradient from anything that is trained."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection

from autodiff_fix.execution import operations
from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import is_uncut, is_unknown, leading_to, terms, upstream
from autodiff_fix.execution.values import Array, Node, Number, Op, Tensor, by_time
from autodiff_fix.frameworks.common.call_sites import is_called_only_in_sight
from autodiff_fix.frameworks.torch.events import NeedsGraph
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.frameworks.torch.facts.scalars import may_be_number
from autodiff_fix.frameworks.torch.names import FORWARD_METHODS
from autodiff_fix.sources.ast_queries import is_written, names_written
from autodiff_fix.sources.sites import Site

_EXPRESSIONS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp)
_EXITS = (ast.Break, ast.Continue, ast.Return)
_NOT_ONE_TENSOR = operations.RETURNS_SEVERAL | {
    Op.GRADIENT,
    Op.DISTRIBUTION,
    Op.WEIGHTS,
    Op.WITH_INDICES,
}


@derived
def _containers(facts: Facts) -> set[Node]:
    """Unknown values that the program unpacks, indexes or takes fields of."""
    nodes = (node for run in facts.all_runs for node in run.nodes)
    return {
        n.whole for n in nodes if n.whole and n.op in (Op.ELEMENT, Op.PART) and _is_taken_apart(n)
    }


def _is_taken_apart(part: Node) -> bool:
    whole = part.whole
    return bool(
        whole and is_unknown(whole) and whole.op in (Op.CALL, Op.NETWORK, Op.ELEMENT, Op.PART)
    )


def is_one_tensor(facts: Facts, node: Node) -> bool:
    origin = node.origin
    if isinstance(origin, (Number, Array)) or origin in _containers(facts):
        return False
    is_one = origin.op not in _NOT_ONE_TENSOR and not may_be_number(facts, node)
    return is_one and _is_surely_a_tensor(facts, node)


def _is_surely_a_tensor(facts: Facts, node: Node) -> bool:
    """What unseen code gives, such as a time or a score, may be a number, which has no `detach`."""
    if _shows_a_tensor(facts, node):
        return True
    # A call that the budget has skipped gives what it gave in the rounds that followed it.
    maker = upstream([node], lambda each: each.op in (Op.USE, Op.ELEMENT))[-1]
    alike = (e for e in facts.nodes_at[node.site.node] if call_path(e) == call_path(node))
    return maker.is_skipped and any(_shows_a_tensor(facts, e) for e in alike)


def _shows_a_tensor(facts: Facts, node: Node) -> bool:
    weights = weights_of(facts)
    if isinstance(node, Tensor) or weights.has_graph(node):
        return True
    return weights.is_live(node) and node.origin in passes_through(facts)


def can_detach(facts: Facts, site: Site, is_spare: Callable[[Node], bool]) -> bool:
    """Whether the expression always gives one tensor, whose gradient `is_spare` each time."""
    return _can_detach(facts, (site, is_spare))


@derived_for
def _can_detach(facts: Facts, question: tuple[Site, Callable[[Node], bool]]) -> bool:
    """It looks at every run through the site, so it is not asked anew for each of them."""
    site, is_spare = question
    if not isinstance(site.node, _EXPRESSIONS) or is_written(site.node):
        return False
    is_filled = is_written(site.parent.node) and getattr(site.parent.node, "value", 0) is site.node
    if is_filled or (site.node in facts.plain_reads and not _is_sent_backward(site)):
        return False
    given = facts.nodes_at[site.node]
    superseded = {parent for node in given for _, parent in node.parents}
    results = [node for node in given if node not in superseded or node.op == Op.USE]
    if isinstance(site.node, ast.Call):
        results = [node for node in results if node.op not in (Op.PART, Op.WEIGHTS)]
    if not all(is_one_tensor(facts, node) and is_spare(node) for node in results):
        return False
    scope = site.scope
    if getattr(scope.node, "name", "") in FORWARD_METHODS:
        return False
    runs_pass = any(
        frame.function and frame.function.node is scope.node
        for each in _nearest_passes(facts, results)
        for frame in each.event.context.frame.stack()
    )
    return runs_pass or is_called_only_in_sight(facts, scope)


def _nearest_passes(facts: Facts, uses: list[Node]) -> list[Pass]:
    """A use that no pass goes through, such as a total's, is judged by the graph behind it."""
    through = passes_through(facts)
    if uses and (own := through.get(uses[0])):
        return own
    behind = upstream(uses, lambda node: is_uncut(node) and node not in through)
    return [each for node in behind if node.parents for each in through.get(node, ())]


def _is_sent_backward(use: Site) -> bool:
    """Its block also calls `backward` on this name, so a number would have raised there."""
    if not isinstance(use.node, ast.Name):
        return False
    name, statement = use.node.id, use.statement
    block, index = statement.block, statement.index
    for side in (reversed(block[: index + 1]), block[index:]):
        for each in side:
            match each:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(called), "backward"))):
                    if called == name:
                        return True
            may_leave = any(isinstance(inner, _EXITS) for inner in ast.walk(each))
            if may_leave or name in names_written(each):
                break
    return False


@derived_for
def not_needed(facts: Facts, loop: Site | None) -> Callable[[Node], bool]:
    """Tests that no pass needs a node, apart from the passes in that loop."""
    through = passes_through(facts)

    def is_in_loop(this: Pass) -> bool:
        return any(each.loop.site == loop for each in this.event.context.iterations)

    return lambda node: all(node not in p.needed or is_in_loop(p) for p in through.get(node, ()))


def cut_at_uses(
    facts: Facts,
    this: Pass,
    targets: Collection[Node],
    common: Collection[Node],
    is_spare: Callable[[Node], bool],
) -> list[Site] | None:
    """The expressions outside `common`, nearest the targets, that part the pass from them."""
    leads = leading_to(this.reach, targets.__contains__)
    found: dict[Node, list[Site] | None] = {}
    for node in sorted(leads, key=by_time):
        above = [found[parent] for _, parent in node.parents if parent in leads]
        if node in common:
            found[node] = None
        elif node not in targets and all(each is not None for each in above):
            found[node] = list(dict.fromkeys(site for each in above for site in each or ()))
        else:
            is_deferred = node.op != Op.USE and _is_stored(node.site)
            found[node] = (
                [node.site] if not is_deferred and can_detach(facts, node.site, is_spare) else None
            )
    cuts = [found[root] for root in this.roots if root in leads]
    if any(each is None for each in cuts):
        return None
    sites = list(dict.fromkeys(site for each in cuts for site in each or ()))
    return sites if _keeps_losses_whole(facts, frozenset(sites)) else None


def _is_stored(site: Site) -> bool:
    return isinstance(site.parent.node, ast.Assign | ast.AnnAssign)


def cut_at_definitions(
    facts: Facts,
    this: Pass,
    targets: Collection[Node],
    common: Collection[Node],
    is_spare: Callable[[Node], bool],
) -> list[Site] | None:
    """The expressions that make the values through which the pass enters `common`."""
    leads = leading_to(this.reach, targets.__contains__)
    entries = [
        parent
        for node in this.reach
        if node not in common and is_uncut(node)
        for _, parent in node.parents
        if parent in common and parent in leads
    ]
    if any(root in common for root in this.roots):
        return None
    sites = list(dict.fromkeys(node.site for node in entries))
    is_possible = all(can_detach(facts, site, is_spare) for site in sites)
    return sites if is_possible and _keeps_losses_whole(facts, frozenset(sites)) else None


@derived_for
def _keeps_losses_whole(facts: Facts, sites: frozenset[Site]) -> bool:
    """No term of any loss becomes constant, and no tensor that must require a gradient stops."""
    weights, through = weights_of(facts), passes_through(facts)
    removed = {node for site in sites for node in facts.nodes_at[site.node]}
    affected = {each for node in removed for each in through.get(node, ())}
    for each in affected:
        left = leading_to(
            each.reach,
            lambda node: node not in removed and weights.is_source(node),
            lambda node: node not in removed and is_uncut(node),
        )
        checked = terms(each.roots, weights.is_live, removed)
        inputs = [
            given.origin
            for other in _passes_meeting(through, each)
            for given in other.event.inputs or ()
        ]
        checked += [node for node in inputs if node in each.reach]
        checked += [node for node in each.reach if each.run.about(NeedsGraph, node)]
        if any(weights.is_live(node) and node not in left for node in checked):
            return False
    return True


def _passes_meeting(through: dict[Node, list[Pass]], this: Pass) -> set[Pass]:
    return {other for node in this.reach for other in through[node]}


@derived
def not_reached(facts: Facts) -> Callable[[Node], bool]:
    through = passes_through(facts)
    return lambda node: node not in through
