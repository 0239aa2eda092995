"""Calls of `autograd.grad` whose input is not in the graph, or whose result has none."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from functools import partial

from autodiff_fix.changes import Change, Replace, SetArgument, Surround
from autodiff_fix.execution import operations
from autodiff_fix.execution.events import Append, Escape, InPlace, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, leading_to, terms, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Array, HeapObject, Node, Op, Scope, Tensor
from autodiff_fix.findings import Fix, Note, Reference, Safety
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.call_sites import is_called_only_in_sight
from autodiff_fix.frameworks.torch.events import Backward, Freeze, Step
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.conflicts import conflicts_in
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of, passes_through
from autodiff_fix.frameworks.torch.names import GRAD_ARGUMENTS
from autodiff_fix.index.vocabulary import words
from autodiff_fix.rules.records import Fault, require
from autodiff_fix.rules.torch.cut_graph.fix_safety import is_changed_in_place
from autodiff_fix.rules.torch.shared.doubts import fix_unless
from autodiff_fix.rules.torch.shared.passes import loss_name
from autodiff_fix.sources.ast_queries import argument, has_unpacking, is_true
from autodiff_fix.sources.sites import Site

_MAKES_DATA = words("rand randn zeros ones linspace arange tensor from_numpy full")


def derivative_faults(facts: Facts) -> Iterator[Fault]:
    for this in passes_of(facts):
        event = this.event
        if event.context.expected_error:
            continue
        if not event.returns_gradients:
            yield from _constant_terms(facts, this)
            continue
        for given in event.inputs or ():
            if _is_made_afterwards(this, given):
                yield _fresh_input(event, given)
            elif _is_unmarked(facts, this, given):
                yield _unmarked_input(facts, this, given)


def _is_made_afterwards(this: Pass, given: Node) -> bool:
    """A view that the call's own argument makes is a new tensor, which no output comes from."""
    origin = given.origin
    if not (origin.site.is_inside(this.event.site) and origin.operation and origin.parents):
        return False
    base = origin.parents[0][1].origin
    is_slice = origin.operation.name == "slice" and base.is_leaf and isinstance(base, Tensor)
    is_reshaped = origin.op in ("view", "reshape", "unsqueeze", "clone")
    return (is_slice or is_reshaped) and base in upstream(this.roots, is_uncut)


def _fresh_input(event: Backward, given: Node) -> Fault:
    site = given.origin.site
    return Fault(
        at=site.span,
        message=f"`{event.loss.text}` was not computed from `{site.text}`",
        why="that expression makes a new tensor, which did not exist during the forward pass.",
        label='raises "appears to not have been used in the graph"',
        advice="differentiate by the whole tensor, and take that part of the gradient",
        repairs=[partial(_slicing_fix, event.site, site)],
        reference=Reference.DERIVATIVE,
    )


def _slicing_fix(call: Site, part: Site) -> Fix:
    picked = call.parent
    is_first = isinstance(picked.node, ast.Subscript) and picked.child("slice").code == "0"
    is_alone = (
        isinstance(part.node, ast.Subscript) and argument(call.node, 1, "inputs") is part.node
    )
    require(
        is_first and is_alone, "it is not the one input of a call whose result is taken at once"
    )
    whole = part.child("value").code
    changes = Replace(part.span, whole), Surround(picked.span, "", part.code.removeprefix(whole))
    return Fix(f"differentiate by `{whole}`, and slice the gradient", Safety.SAFE, changes)


def _is_unmarked(facts: Facts, this: Pass, given: Node) -> bool:
    origin, run = given.origin, this.run
    if origin.op not in _MAKES_DATA or origin.is_leaf or not isinstance(origin, Tensor):
        return False
    if has_unpacking(origin.site.node) or run.about(Freeze, origin) or run.holding(Escape, origin):
        return False
    texts = (each.file.lines_of(each.node) for each in set(run.skipped))
    return facts.conditions.implies(this.event.guard, given.guard) and not any(
        "requires_grad" in text for text in texts
    )


def _unmarked_input(facts: Facts, this: Pass, given: Node) -> Fault:
    made = given.origin.site
    return Fault(
        at=made.span,
        message=f"`{made.text}` does not require a gradient, yet one is asked for",
        why="only what is computed from a tensor after it is marked can be differentiated by it.",
        label="made without `requires_grad=True`",
        notes=(Note(this.event.site.span, 'raises "does not require grad"'),),
        advice="call `requires_grad_()` on it before the forward pass",
        repairs=[partial(_marking_fix, facts, this, given.origin)],
        reference=Reference.DERIVATIVE,
    )


def _marking_fix(facts: Facts, this: Pass, made: Node) -> Fix:
    require(
        made.op in ("rand", "randn", "linspace") and made.dtype != operations.INTEGER,
        "it may not hold floating-point numbers",
    )
    require(argument(made.site.node, None, "requires_grad") is None, "its flag is switched off")
    change = SetArgument(made.site.span, "requires_grad", "True")
    return fix_unless(_other_use(facts, this.run, made), "make it require a gradient", [change])


def _other_use(facts: Facts, run: Execution, value: Node) -> str:
    """A doubt, if a graph would now reach what fails on one, or keeps it."""
    later = run.nodes_between(value.time - 1, math.inf)
    fed = leading_to(later, lambda node: node.origin is value, lambda n: n is value or is_uncut(n))
    users = (user for node in fed for user in run.users_of(node.origin))
    if any(isinstance(each, Array) for each in users):
        return "it also goes to NumPy, which raises for a tensor with a graph"
    is_kept = any(
        not isinstance(each.owner, Scope)
        and each.owner.context.iterations != value.context.iterations
        for node in fed
        for each in (*run.holding(Append, node.origin), *run.holding(Write, node.origin))
        if each.owner.time < value.time and node not in passes_through(facts)
    )
    is_handed_on = any(
        not hints.suggests_logging(each.callee)
        for node in fed
        for each in run.holding(Escape, node)
    )
    is_written = any(each.target.origin is value for each in run.all(InPlace))
    return "it has other uses, which would get a graph too" * (
        is_kept or is_handed_on or is_written
    )


def _constant_terms(facts: Facts, this: Pass) -> Iterator[Fault]:
    """A term that is a function of a gradient alone is there to be differentiated again."""
    weights = weights_of(facts)
    plain = {n for n in this.reach if n.op == Op.GRADIENT and n.cut and n.parents}
    if not plain or not this.run.all(Step):
        return
    fed = leading_to(this.reach, plain.__contains__)
    parts = terms(this.roots, lambda node: node in fed or weights.is_live(node))
    constant = [
        each
        for each in parts
        if each in fed and not any(n.weight_owner for n in upstream([each], is_uncut) if not n.cut)
    ]
    behind = [n for n in upstream(constant, is_uncut) if n in plain and not n.context.no_grad]
    gradients = [
        node
        for node in reversed(behind)
        if any(map(weights.optimizers_of, _owners_behind(facts, node)))
        and node.context.iterations[: len(this.event.context.iterations)]
        == this.event.context.iterations
    ]
    if not gradients:
        return
    call, calls = gradients[0].site, {each.site for each in gradients}
    freed = [e for e in conflicts_in(facts) if e.second is this and e.first.event.site in calls]
    yield Fault(
        at=call.span,
        message=f"a term of `{loss_name(this)}` is constant, since `{call.text}` keeps no graph",
        why="without `create_graph=True` a gradient is a plain value, so that term trains nothing.",
        label="the graph ends here",
        notes=(
            *(Note(each.span, "and here") for each in sorted(calls - {call}, key=lambda e: e.span)),
            Note(this.event.site.span, "so this pass gets no gradient from it"),
        ),
        advice="give the call `create_graph=True`",
        repairs=[partial(_graph_fix, facts, this, gradients)],
        # The flag also keeps the graph that the call now frees.
        covers=[visit for each in freed for visit in each.visits],
        formerly=("second-backward",) if freed else (),
        reference=Reference.DERIVATIVE,
    )


def _owners_behind(facts: Facts, gradient: Node) -> Iterator[HeapObject]:
    behind = upstream((parent for _, parent in gradient.parents), is_uncut)
    return filter(None, map(weights_of(facts).owner_of, behind))


def grad_argument(call: Site, name: str) -> ast.expr | None:
    return argument(call.node, GRAD_ARGUMENTS.index(name), name)


def creating_graph(call: Site) -> Change:
    created, retained = grad_argument(call, "create_graph"), grad_argument(call, "retain_graph")
    require(retained is None or is_true(retained), "the call frees its graph explicitly")
    require(created is None or isinstance(created, ast.Constant), "the flag is a setting")
    if created:
        return Replace(call.at(created).span, "True")
    return SetArgument(call.span, "create_graph", "True")


def _graph_fix(facts: Facts, this: Pass, gradients: list[Node]) -> Fix:
    changes = [creating_graph(call) for call in dict.fromkeys(each.site for each in gradients)]
    doubts = (_other_use(facts, this.run, each) for each in gradients)
    doubt = next(filter(None, doubts), "")
    if is_changed_in_place(facts, this, gradients):
        doubt = "what the gradient is computed from changes before the pass"
    served = {
        each.event.site
        for gradient in gradients
        for node in facts.nodes_at[gradient.site.node]
        for each in passes_through(facts).get(node, ())
    }
    if served != {this.event.site} or not all(
        is_called_only_in_sight(facts, each.site.scope) or each.site.scope == this.event.site.scope
        for each in gradients
    ):
        doubt = "the call serves other code too"
    return fix_unless(doubt, "keep the graph of the gradient", changes, changes_results=True)
