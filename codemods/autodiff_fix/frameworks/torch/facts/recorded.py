"""Tensors that are sure to require a gradient, whether or not a backward pass shows it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autodiff_fix.execution import operations
from autodiff_fix.execution.context import call_path
from autodiff_fix.execution.events import Escape
from autodiff_fix.execution.facts import Facts, count_in_files, derived, derived_for
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Array, HeapObject, Node, Number, Op, Tensor
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of, passes_through
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.index.vocabulary import words
from autodiff_fix.sources.ast_queries import last_name

# Each gives floating-point numbers that depend on all its tensors.
_KEEP_THE_GRAPH = words(f"""
    add sub neg mul div pow matmul mm bmm dot sum mean std var norm prod abs square sqrt exp log
    sin cos tanh sigmoid relu leaky_relu gelu elu silu softplus softmax log_softmax logsumexp
    normalize clamp clip dropout interpolate linear cross_entropy binary_cross_entropy
    binary_cross_entropy_with_logits cosine_similarity log_prob entropy rsample view reshape
    flatten squeeze unsqueeze expand permute transpose t T contiguous clone repeat cat stack slice
    float double half {Op.USE} {Op.NETWORK} {Op.DISTRIBUTION} {Op.ELEMENT}
""")
_TO_WHOLE_NUMBERS = re.compile(r"\b(?:u?int\d*|long|bool|short)\b|dtype\b(?!=torch\.float)")
_SWITCHES = re.compile(r"no_grad|inference_mode|set_grad_enabled|requires_grad|detach_\(")
# A pattern that starts with plain text is far quicker to search for, so it is tried first.
_ANY_SWITCH = re.compile(r"set_grad_enabled\(")
_SWITCH_FOR_GOOD = re.compile(r"(?m)^\s*[\w.]*set_grad_enabled\(")
_HARMLESS_BLOCKS = words("autocast enable_grad open tqdm trange record_function")


def has_graph_at(facts: Facts, run: Execution, value: Node, user: HeapObject) -> bool:
    """Whether the value requires a gradient each time that the user gets it."""
    weights, implies = weights_of(facts), facts.conditions.implies
    if has_global_switch(facts) or not weights.is_live(value):
        return False
    sure: set[Node] = set()
    for node in reversed(upstream([value], lambda each: _keeps_graph(each) or _is_applied(each))):
        if node.origin.detached_at is not None:
            continue
        inherits = _keeps_graph(node) and any(
            parent in sure and is_always_given(facts, node, parent, guard)
            for guard, parent in node.parents
        )
        if node.origin.is_leaf:
            inherits &= not weights.may_be_frozen(node.origin, node)
        is_shown = any(implies(user.guard, guard) for guard in _shown_by_passes(facts, node))
        if is_shown or (
            (inherits or _is_weight(facts, run, node)) and _is_recording(facts, run, node)
        ):
            sure.add(node)
    return value in sure and not isinstance(value, Array | Number)


def has_global_switch(facts: Facts) -> bool:
    """`set_grad_enabled` as a statement holds until any code, seen or not, calls it again."""
    return bool(count_in_files(facts, _ANY_SWITCH) and count_in_files(facts, _SWITCH_FOR_GOOD))


def is_always_given(facts: Facts, user: Node, parent: Node, guard: int) -> bool:
    """False for one arm of a choice, such as `x.detach() if training else x`."""
    return facts.conditions.implies(facts.conditions.both(user.guard, parent.guard), guard)


def _keeps_graph(node: Node) -> bool:
    if node.cut or node.doubtful or isinstance(node, Array | Number):
        return False
    call = node.site.node
    if node.op == Op.USE:
        is_cast = isinstance(call, ast.Call) and last_name(call) == "to"
        return not (is_cast and _TO_WHOLE_NUMBERS.search(node.site.code.rpartition(".to(")[2]))
    if node.op == Op.ELEMENT:
        whole = node.parents[0][1].origin if node.parents else None
        return isinstance(whole, Tensor) and whole.op not in operations.RETURNS_SEVERAL
    is_layer = isinstance(node, Tensor) and node.op[:1].isupper() and not node.is_leaf
    return node.op in _KEEP_THE_GRAPH or is_layer or node.op.endswith("_loss")


def _is_applied(node: Node) -> bool:
    return node.op == Op.CALL and is_uncut(node)


def _shown_by_passes(facts: Facts, node: Node) -> list[int]:
    """When a pass starts from it, or trains the network that it is the output of."""
    shown = list(_roots(facts).get(node.origin, ()) if node is node.origin else ())
    weights, owner = weights_of(facts), node.weight_owner
    is_output = node.op == Op.NETWORK or (node.op == Op.CALL and not getattr(owner, "whole", None))
    if is_output and owner and weights.is_source(node) and weights.optimizers_of(owner):
        shown += (e.sure[node] for e in passes_through(facts).get(node, ()) if node in e.sure)
    return shown


@derived
def _roots(facts: Facts) -> dict[Node, list[int]]:
    found: dict[Node, list[int]] = {}
    for each in passes_of(facts):
        for guard, root in each.event.roots:
            if not root.origin.cut:
                when = facts.conditions.both(guard, each.event.guard)
                found.setdefault(root.origin, []).append(when)
    return found


def _is_weight(facts: Facts, run: Execution, node: Node) -> bool:
    """Whether it reads weights that were made in sight, and that nothing can have frozen."""
    weights, owner = weights_of(facts), node.weight_owner
    if owner is None or node.doubtful or run.is_open or not weights.is_source(node):
        return False
    is_layer = isinstance(owner, Layer) and owner.framework == TORCH and owner.copy_of is None
    is_known = is_layer or _is_torch_leaf(facts, node)
    return is_known and node.op != Op.WEIGHTS and owner not in _handed_on(facts, run)


def _is_torch_leaf(facts: Facts, node: Node) -> bool:
    """The variables of other frameworks are leaves too, and go to NumPy as they are."""
    if not (node.is_leaf and isinstance(node, Tensor)):
        return False
    makers = (getattr(each, "name", "") for each in facts.callees(node.site))
    return node.op != Op.VARIABLE or any(each.startswith(f"{TORCH}.") for each in makers)


@derived_for
def _handed_on(facts: Facts, run: Execution) -> set[HeapObject]:
    """The weights that unseen code is given, and that no pass shows to be trained all the same."""
    weights = weights_of(facts)
    given = (
        getattr(value, "origin", value)
        for each in run.all(Escape)
        if not hints.suggests_logging(each.callee)
        for value in each.values
    )
    owners = (getattr(each, "weight_owner", None) or each for each in given)
    found = {
        member
        for each in owners
        if isinstance(each, HeapObject)
        for member in weights.families.members(each)
    }
    return found - {owner for each in passes_of(facts) for owner in each.owned - each.unsure}


def _is_recording(facts: Facts, run: Execution, node: Node) -> bool:
    """Whether nothing around it, seen or unseen, can have switched gradients off."""
    if node.op == Op.USE:
        return True
    is_in_step = node.context.frame in _frames_with_passes(facts)
    if not is_in_step and (run.is_open or _skips_a_switch(facts, run)):
        return False
    return not may_be_without_grad(facts, node)


@derived
def _frames_with_passes(facts: Facts) -> set[object]:
    return {each.event.context.frame for each in passes_of(facts)}


@derived_for
def _skips_a_switch(facts: Facts, run: Execution) -> bool:
    skipped = (each for each in set(run.skipped) if each.node not in _entered(facts))
    return any(_SWITCHES.search(each.file.lines_of(each.node)) for each in skipped)


@derived
def _entered(facts: Facts) -> set[ast.AST]:
    return {e.function.node for run in facts.runs for e in run.frames if e.function}


def may_be_without_grad(facts: Facts, obj: HeapObject) -> bool:
    """Whether it happens under `no_grad`, or under a block or decorator that may stand for it."""
    return bool(obj.context.no_grad) or not _around_passes(facts).issuperset(_unknown_modes(obj))


def _unknown_modes(obj: HeapObject) -> Iterator[ast.AST]:
    functions = filter(None, (each.function for each in obj.context.frame.stack()))
    yield from (each.node for each in functions if each.wrapped)
    yield from (
        item
        for site in filter(None, call_path(obj))
        for around in site.ancestors()
        if isinstance(around.node, ast.With)
        for item in around.node.items
        if last_name(item.context_expr) not in _HARMLESS_BLOCKS
    )


@derived
def _around_passes(facts: Facts) -> set[ast.AST]:
    """A block or decorator under which a loss is computed for a pass leaves gradients on."""
    roots = (root.origin for each in passes_of(facts) for root in each.roots)
    plain = (e for e in roots if not (e.context.no_grad or e.context.enables_grad))
    return {mode for each in plain for mode in _unknown_modes(each)}
