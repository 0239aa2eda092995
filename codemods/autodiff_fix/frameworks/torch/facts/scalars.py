"""What little the code shows of a value's shape and type."""

from __future__ import annotations

import ast
from functools import reduce

from autodiff_fix.execution import operations
from autodiff_fix.execution.conditions import NEVER, Guard
from autodiff_fix.execution.context import Loop
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.values import Array, Const, Cut, Node, Number, Op, Tensor
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.facts.losses import roots_of_passes
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.sources.ast_queries import last_name

ADDING = frozenset({"add", "sub", "neg", Op.USE, Op.MERGE})
_ARITHMETIC = ADDING | operations.SCALINGS
_METHODS = ("item", "numpy", "tolist")
# Python's own, unless they are written as a framework's function or a method.
_BUILT_IN = ("pow", "mod", "slice", "sum", "abs", "min", "max")
_TAKE_ONLY_TENSORS = ("cat", "stack", "matmul", "mm", "bmm")


def _operands(value: Node) -> list[Node]:
    """What it is added up and multiplied from."""
    behind = upstream([value], lambda node: node.op in _ARITHMETIC)
    return [node for node in behind if node.op not in _ARITHMETIC]


def python_operands(value: Node) -> list[Node]:
    """What it is made from by operators and built-ins. It is a number if these hold numbers."""
    return [node for node in upstream([value], _is_python) if not _is_python(node)]


def _is_python(node: Node) -> bool:
    is_qualified = isinstance(getattr(node.site.node, "func", None), ast.Attribute)
    return not node.cut and (node.op in _ARITHMETIC or (node.op in _BUILT_IN and not is_qualified))


def is_reduced(facts: Facts, value: Node) -> bool:
    """Whether each of its parts that has a graph is a loss, or a reduction over all axes."""
    return all(
        hints.suggests_loss(node.name or node.op)
        or (node.op in operations.REDUCTIONS and not _has_axis(node.site.node))
        for node in filter(weights_of(facts).is_live, _operands(value))
    )


def _has_axis(call: ast.AST) -> bool:
    given = [*getattr(call, "args", ()), *(each.value for each in getattr(call, "keywords", ()))]
    return any(isinstance(each, ast.Constant | ast.UnaryOp | ast.Tuple) for each in given)


def has_no_axes(facts: Facts, value: Node) -> bool:
    """A total that starts from `torch.zeros(1)` has one."""
    return is_reduced(facts, value) and not any(map(_is_given_a_shape, _operands(value)))


def _is_given_a_shape(node: Node) -> bool:
    first = next(iter(getattr(node.site.node, "args", ())), None)
    if not isinstance(node, Tensor) or node.parents or first is None:
        return False
    if isinstance(first, ast.List | ast.Tuple):
        return bool(first.elts)
    return node.op != "tensor"


def may_be_number(facts: Facts, value: Node) -> bool:
    """Python's `max(0, x)` may give the 0, and so does its `sum` of no items."""
    if value.origin.op not in _ARITHMETIC:
        return _may_pick_number(facts, value.origin)
    tensors = [node for node in _operands(value) if not isinstance(node, Number)]
    return bool(tensors) and all(_may_pick_number(facts, node) for node in tensors)


def _may_pick_number(facts: Facts, node: Node) -> bool:
    call = node.site.node
    if not isinstance(call, ast.Call) or getattr(call.func, "id", None) != node.op:
        return False
    if node.op == "sum":
        return may_all_be_absent(facts, node, [guard for guard, _ in node.parents])
    tensors = [parent for _, parent in node.parents if not isinstance(parent, Number)]
    return node.op in ("min", "max") and len(tensors) < len(call.args)


def may_all_be_absent(facts: Facts, user: Node, guards: list[Guard]) -> bool:
    """Whether a test may have filtered out each of the items that the node is given."""
    conditions = facts.conditions
    return not conditions.implies(user.guard, reduce(conditions.either, guards, NEVER))


def is_used_as_tensor(facts: Facts, origin: Node) -> bool:
    """Whether a pass starts from it, or it is put to a use that no number would serve."""
    if origin in _losses(facts):
        return True
    users = (each for run in facts.runs for each in run.users_of(origin))
    return any(needs_a_tensor(each, origin) for each in users)


@derived
def _losses(facts: Facts) -> set[Node]:
    """Each root, and what it is only a multiple of."""

    def is_multiple(node: Node) -> bool:
        tensors = [each for _, each in node.parents if not isinstance(each, Number)]
        return node.op == Op.USE or (node.op in operations.SCALINGS and len(tensors) == 1)

    behind = upstream(roots_of_passes(facts), is_multiple)
    dividends = (each.parents[0][1] for each in behind if each.op == "div" and each.parents)
    return {each.origin for each in (*behind, *dividends)}


def needs_a_tensor(user: Node, origin: Node) -> bool:
    """A later argument may be a size, a bound or a list of lengths."""
    if user.op == Op.CALL and not (user.weight_owner or hints.suggests_loss(user.name)):
        return False
    if _is_python(user) or user.op == Op.ELEMENT or user.cut is Cut.REWRAP:
        return False
    if isinstance(user, Number | Array) and user.op not in _METHODS:
        return False
    given = [each.origin for _, each in user.parents if each.origin is not user.weight_owner]
    takes_two = hints.suggests_loss(user.op)
    return user.op in _TAKE_ONLY_TENSORS or origin in given[: 1 + takes_two]


def may_be_empty_sum(value: Node) -> bool:
    """It starts from a number, and only a loop over items that may be lacking adds tensors."""
    loops = {each.loop for each in value.context.iterations}
    added = upstream([value], lambda node: node.op in ADDING or _is_python_sum(node))
    tensors = [e for e in added if not (e.op in ADDING or _is_python_sum(e) or e.cut)]
    has_start = any(
        _is_python_sum(node) or (node.op == "add" and isinstance(node.operands[0], Const))
        for node in added
    )
    return has_start and all(
        any(_may_be_empty(each.loop) for each in node.context.iterations if each.loop not in loops)
        for node in tensors
    )


def _is_python_sum(node: Node) -> bool:
    return node.op == "sum" and isinstance(getattr(node.site.node, "func", None), ast.Name)


def _may_be_empty(loop: Loop) -> bool:
    header = loop.site.node
    source = getattr(next(iter(getattr(header, "generators", ())), header), "iter", header)
    return not (loop.unrolled or loop.is_presumed or last_name(source) == "range")
