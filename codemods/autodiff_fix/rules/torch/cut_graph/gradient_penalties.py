"""What is made of a gradient without a graph, and is plainly there to be differentiated again."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from autodiff_fix.execution import operations
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, is_unknown, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import NONE, Items, Node, Op, nodes_in, options_of
from autodiff_fix.findings import Fix, Note, Reference, Safety
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.events import Backward
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of, passes_through
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.cut_graph.constant_terms import is_in_a_loss
from autodiff_fix.rules.torch.cut_graph.derivatives import creating_graph, grad_argument
from autodiff_fix.sources.ast_queries import has_unpacking
from autodiff_fix.sources.sites import Site


def constant_penalties_in(facts: Facts) -> Iterator[Fault]:
    """A function that is called a loss or a penalty gives a number that trains nothing."""
    for run in facts.runs:
        for gradient in filter(_keeps_no_graph, run.nodes if run.all(Backward) else ()):
            if _makes_a_penalty(facts, gradient) and not _is_only_measured(facts, run, gradient):
                message = f"this loss is constant, since `{gradient.site.text}` keeps no graph"
                yield _fault(gradient.site, message, "so the loss trains nothing")


def second_derivatives_in(facts: Facts) -> Iterator[Fault]:
    """As in a Hessian-vector product, whose vector comes from a caller."""
    for this in passes_of(facts):
        call = this.event.site
        if not this.event.returns_gradients or this.event.context.expected_error:
            continue
        behind = upstream(this.roots, is_uncut)
        for first in filter(_keeps_no_graph, behind):
            is_local = first.context.frame is this.event.context.frame
            is_repeated = is_local and _inputs_of(first.site) == _inputs_of(call)
            if is_repeated and not any(_may_have_a_graph(each, this.event) for each in behind):
                message = f"`{first.site.text}` keeps no graph, yet is differentiated again"
                note = Note(call.span, 'raises "does not require grad"')
                yield _fault(first.site, message, "which has no derivative", note)


def _keeps_no_graph(node: Node) -> bool:
    """Unlike a gradient under `no_grad`, or one whose flag is a setting."""
    call, context = node.site.node, node.context
    if node.op != Op.GRADIENT or not isinstance(call, ast.Call) or has_unpacking(call):
        return False
    is_plain = not (context.no_grad or context.enables_grad)
    return node.cut is not None and is_plain and grad_argument(node.site, "create_graph") is None


def _inputs_of(call: Site) -> str:
    return ast.unparse(grad_argument(call, "inputs") or call.node)


def _may_have_a_graph(node: Node, query: Backward) -> bool:
    is_asked_for = any(node.origin is each.origin for each in query.inputs or ())
    return is_asked_for or (is_uncut(node) and (node.op == Op.CALL or bool(node.weight_owner)))


def _makes_a_penalty(facts: Facts, gradient: Node) -> bool:
    frame = gradient.context.frame
    for _, result in options_of(frame.result or NONE) if is_in_a_loss(frame) else ():
        first = result.entries[0][1] if isinstance(result, Items) and result.entries else result
        for loss in nodes_in(first):
            behind = upstream([loss], is_uncut)
            is_reduced = any(each.op in operations.REDUCTIONS for each in behind)
            others = (each for each in behind if is_uncut(each) and not _is_factor(facts, each))
            if gradient in behind and is_reduced and not any(map(_is_input, others)):
                return True
    return False


def _is_input(node: Node) -> bool:
    is_given = is_unknown(node) and not node.parents
    return is_given or node.op == Op.CALL or node.weight_owner is not None


def _is_factor(facts: Facts, node: Node) -> bool:
    """A setting, such as the penalty's weight. Any other input may be what the loss trains."""
    if node.op not in (Op.ARGUMENT, Op.PART) or weights_of(facts).is_live(node):
        return False
    return node.op == Op.PART or hints.suggests_factor(node.name) or _has_number_default(node.site)


def _has_number_default(parameter: Site) -> bool:
    signature = parameter.parent.node
    if not isinstance(signature, ast.arguments):
        return False
    pairs = [
        *zip(reversed(signature.args), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    defaults = (default for each, default in pairs if each is parameter.node)
    return any(isinstance(getattr(each, "value", None), int | float) for each in defaults)


def _is_only_measured(facts: Facts, run: Execution, gradient: Node) -> bool:
    """Its caller is in sight, and neither trains on it nor hands it on with its graph."""
    if any(each in passes_through(facts) for each in facts.nodes_at[gradient.site.node]):
        return False
    return gradient not in upstream(nodes_in(run.result or NONE), is_uncut)


def _fault(call: Site, message: str, effect: str, *notes: Note) -> Fault:
    return Fault(
        at=call.span,
        message=message,
        why=f"without `create_graph=True` a gradient is a plain value, {effect}.",
        label="the graph ends here",
        notes=notes,
        advice="give the call `create_graph=True`",
        repairs=[partial(_graph_fix, call)],
        reference=Reference.DERIVATIVE,
    )


def _graph_fix(call: Site) -> Fix:
    description = "keep the graph of the gradient. Check first: its other uses get a graph too"
    return Fix(description, Safety.UNSAFE, (creating_graph(call),), changes_results=True)
