"""Whether a value would be trained on under another setting, subclass or key."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from autodiff_fix.execution.events import Append, Write
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import NONE, HeapObject, Node, nodes_in
from autodiff_fix.frameworks.torch.events import Step
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.index.grouping import grouped
from autodiff_fix.sources.ast_queries import is_written, last_name
from autodiff_fix.sources.sites import Site

# A name with its scope, an attribute of any object, or a function's result.
Variable = Hashable

_FILLS = ("append", "extend", "insert", "add", "add_", "update", "add_param_group")
_NAMED = (ast.Name, ast.Attribute)
_TESTS = (ast.If, ast.While, ast.Assert)


@dataclass(frozen=True)
class _Result:
    """By name, so that a method's is also that of its overrides."""

    function: str


@dataclass(frozen=True)
class _Use:
    """A read, by what its statement does with the value."""

    targets: frozenset[Variable]
    may_pass: bool
    site: Site = field(compare=False)


def skipped_training_on(facts: Facts, values: list[Node]) -> Site | None:
    """As under `if use_penalty:`, a use that takes them into a loss which does not have them."""
    holders, through = _holders(facts), passes_through(facts)
    downstream = _downstream(facts, values)
    holding = {variable for node in downstream for variable in holders.get(node, ())}
    has_pass = not through.keys().isdisjoint(downstream)
    found = [] if has_pass else [use for each in holding for use in _choices(facts, each)]
    pending, seen = list(holding), set(holding)
    while pending:
        for use in _skipped_reads(facts, pending.pop()):
            found.append(use)
            pending += use.targets - seen
            seen |= use.targets
    training = (
        use.site
        for use in found
        if (use.may_pass and not has_pass) or (use.targets - holding) & _trained_on(facts)
    )
    return min(training, key=lambda each: each.span, default=None)


def skipped_choice_of_weights(facts: Facts, values: list[Node]) -> Site | None:
    """As under `if fine_tune:`, a use that gives their weights to the optimizer of their pass."""
    weights, through = weights_of(facts), passes_through(facts)
    behind = _owners_behind(facts, values)
    reached = {owner for e in values for each in through.get(e, ()) for owner in each.weight_owners}
    optimizers = _optimizers_of(facts, reached) - _optimizers_of(facts, behind)
    made_with = {
        _variable(part)
        for each in optimizers
        for part in each.site.statement.walk()
        if isinstance(part.node, _NAMED)
    }
    models = {weights.name_of(each).rpartition(".")[2] for each in behind}
    uses = (
        each
        for each in _skipped_by_name(facts).get("parameters", ())
        if last_name(getattr(each.node, "value", each.node)) in models
        and not made_with.isdisjoint(_targets(each.statement))
    )
    return min(uses, key=lambda each: each.span, default=None)


def skipped_step_on(facts: Facts, values: list[Node]) -> Site | None:
    """A step of their weights that would follow a pass through them, with no other in between."""
    optimizers = _optimizers_of(facts, _owners_behind(facts, values))
    passes = {each for value in values for each in passes_through(facts).get(value, ())}
    uses = (
        use
        for this in passes
        for use in _skipped_steps_after(facts).get(this.event.site, ())
        for step in this.run.all(Step)
        if step.optimizer in optimizers and use.parent.code == step.site.code
    )
    return min(uses, key=lambda each: each.span, default=None)


def _owners_behind(facts: Facts, values: list[Node]) -> set[HeapObject]:
    return set(filter(None, map(weights_of(facts).owner_of, upstream(values, is_uncut))))


def _optimizers_of(facts: Facts, owners: set[HeapObject]) -> set[HeapObject]:
    return {each for owner in owners for each in weights_of(facts).optimizers_of(owner)}


@derived
def _skipped_steps_after(facts: Facts) -> dict[Site | None, list[Site]]:
    return grouped(_skipped_by_name(facts).get("step", ()), lambda use: [_last_pass_before(use)])


def _last_pass_before(use: Site) -> Site | None:
    earlier = (e.parent for e in use.scope.attributes("backward") if e.position < use.position)
    return max(earlier, key=lambda each: each.position, default=None)


def _distinct(sites: Iterable[Site], may_pass: Callable[[Site], bool]) -> set[_Use]:
    """A file may have thousands of reads of one name, which mostly do the same."""
    in_order = sorted(sites, key=lambda each: each.span)
    return {_Use(frozenset(_targets(e.statement)), may_pass(e.statement), e) for e in in_order}


@derived_for
def _choices(facts: Facts, variable: Variable) -> set[_Use]:
    return _distinct(_open_to_choice(facts, variable), lambda each: ".backward(" in each.code)


def _open_to_choice(facts: Facts, variable: Variable) -> list[Site]:
    """The reads that another key, callee or subclass may put to use."""
    if isinstance(variable, str):
        mentions = (e for e in facts.some_mentions(variable) if _variable(e) == variable)
        return [each for each in mentions if _gives_its_value(each)]
    if not isinstance(variable, tuple):
        return []
    scope, name = variable
    return [e for e in scope.names(name) if _is_argument_or_is_searched(e)]


def _is_argument_or_is_searched(use: Site) -> bool:
    match use.parent.node:
        case ast.Call(args=given):
            return use.node in given
        case ast.Subscript(whole, index):
            return whole is use.node and not isinstance(index, ast.Constant)
    return isinstance(use.parent.node, ast.keyword)


def _downstream(facts: Facts, values: list[Node]) -> set[Node]:
    found, pending = set(values), list(values)
    while pending:
        new = {each for each in _users(facts).get(pending.pop(), ()) if not each.cut} - found
        found |= new
        pending += new
    return found


@derived
def _users(facts: Facts) -> dict[Node, list[Node]]:
    nodes = (node for run in facts.runs for node in run.nodes)
    return grouped(nodes, lambda node: {parent for _, parent in node.parents})


@derived
def _holders(facts: Facts) -> dict[Node, set[Variable]]:
    found: dict[Node, set[Variable]] = {}
    for run in facts.runs:
        stored = [(_variable(e.site), e.value) for e in (*run.all(Write), *run.all(Append))]
        for frame in run.frames:
            if function := frame.function:
                stored += (((function.site, name), it) for name, it in frame.arguments.items())
                stored.append((_Result(function.name), frame.result or NONE))
        for variable, value in stored:
            for node in nodes_in(value) if variable else ():
                found.setdefault(node, set()).add(variable)
    return found


@derived
def _trained_on(facts: Facts) -> set[Variable]:
    return {each for node in passes_through(facts) for each in _holders(facts).get(node, ())}


def _variable(site: Site) -> Variable:
    """That which an expression names, is an item of, or calls a method of."""
    match site.node:
        case ast.Name(name):
            scopes = (each for each in site.ancestors() if each.binds(name))
            return next(scopes, site.file), name
        case ast.Attribute(attr=name):
            return name
        case ast.Subscript(whole) | ast.Call(ast.Attribute(whole)) | ast.AugAssign(whole):
            return _variable(site.at(whole))
    return None


@derived_for
def _skipped_reads(facts: Facts, variable: Variable) -> set[_Use]:
    name = variable[1] if isinstance(variable, tuple) else variable
    reads = _skipped_by_name(facts).get(name, ())
    own = (each for each in reads if _variable(each) == variable and _gives_its_value(each))
    return _distinct(own, facts.index.is_relevant)


@derived
def _skipped_by_name(facts: Facts) -> dict[Variable, list[Site]]:
    skipped = {site for run in facts.runs for site in run.skipped}
    parts = (e for site in skipped for e in site.walk() if isinstance(e.node, _NAMED))
    return grouped(parts, lambda each: [last_name(each.node)])


def _gives_its_value(use: Site) -> bool:
    """It is no target, no method such as `sum`, and no part of a test."""
    is_called = getattr(use.parent.node, "func", None) is use.node
    return not (is_called or is_written(use.node) or isinstance(use.statement.node, _TESTS))


def _targets(statement: Site) -> Iterator[Variable]:
    match statement.node:
        case ast.Assign(targets):
            parts = (part for each in targets for part in getattr(each, "elts", [each]))
            yield from (_variable(statement.at(each)) for each in parts)
        case ast.AugAssign(target) | ast.AnnAssign(target) | ast.For(target):
            yield _variable(statement.at(target))
        case ast.Expr(ast.Call(ast.Attribute(whole, method))) if method in _FILLS:
            yield _variable(statement.at(whole))
        case ast.Return():
            yield _Result(getattr(statement.scope.node, "name", ""))
