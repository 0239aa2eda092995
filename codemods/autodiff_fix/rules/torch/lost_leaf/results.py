"""Tensors that are surely the result of a recorded operation, and so are no leaves."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from autodiff_fix.execution.facts import Facts, count_in_files, derived
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.values import (
    WRAPPED,
    Const,
    External,
    Node,
    Number,
    Op,
    Value,
    options_of,
)
from autodiff_fix.frameworks.common.names import DTYPES
from autodiff_fix.frameworks.torch.events import Transfer
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.index.grouping import grouped
from autodiff_fix.index.vocabulary import words
from autodiff_fix.sources.ast_queries import last_name
from autodiff_fix.sources.sites import Site

# `flatten`, `contiguous` and `float` are left out, since they may return the tensor itself.
AFFINE = words("""
    mul div add sub neg view reshape unsqueeze squeeze permute transpose t T clone repeat
""")
_MAKES_A_TENSOR = AFFINE | words(f"""
    pow matmul mm abs exp log sqrt sin cos tanh sigmoid relu softmax softplus normalize clamp clip
    cat stack mean sum expand slice {Op.NETWORK} {Op.ELEMENT}
""")
_CASTS = {"double": "float64", "half": "float16", "bfloat16": "bfloat16", "float": "float32"}
_ON_THE_HOST = words(
    "zeros ones empty full eye arange linspace rand randn tensor Tensor FloatTensor"
)
_SET_FIRST_VALUES = words("uniform_ normal_ zero_ fill_ log exp abs sqrt view unsqueeze repeat")
_ACCELERATOR = re.compile(r"cuda|mps|xpu")
_DEFAULTS = re.compile(r"set_default_(?:device|tensor_type|dtype)|with torch\.device")
_DEFAULTS_OF_HOST = re.compile(r"set_default_(?:dtype|tensor_type\(.?torch\.\w+Tensor)")


class Result(NamedTuple):
    # The last operation. For a move to a device, which keeps the identity, it is a use.
    node: Node
    # The nodes with a graph that it comes from, itself included, and those where that begins.
    chain: tuple[Node, ...]
    sources: tuple[Node, ...]
    # On the CPU the move returns the leaf itself.
    needs_accelerator: bool = False


def result_behind(facts: Facts, value: Node) -> Result | None:
    origin, weights = value.origin, weights_of(facts)
    if origin.detached_at is not None:
        return None
    if _is_true_leaf(origin):
        for use in _uses(value):
            for transfer in _transfers(facts).get(use.site.node, ()):
                is_cast = _changes_dtype(facts, transfer, origin)
                if transfer.subject is origin and (is_cast or _leaves_host(facts, transfer)):
                    last = next(e for e in _uses(value) if e.site.node in _transfers(facts))
                    return Result(last, (*_uses(last), origin), (origin,), not is_cast)
        return None

    def is_passable(node: Node) -> bool:
        return not (node.cut or node.doubtful or node.detached_at or _is_true_leaf(node))

    chain: list[Node] = []
    sources: list[Node] = []
    live: set[Node] = set()
    is_computed = False
    for node in reversed(upstream([origin], is_passable)):
        is_source = (_is_true_leaf(node) or not node.is_leaf) and weights.is_source(node)
        is_source = is_source and not node.doubtful and node.op != Op.WEIGHTS
        # A leaf may have been frozen between its making and this use.
        is_frozen = node.origin.is_leaf and weights.may_be_frozen(node.origin, node)
        inherits = is_passable(node) and any(
            parent in live and facts.conditions.implies(node.guard, guard)
            for guard, parent in node.parents
        )
        if (is_source and node.weight_owner) or (inherits and not is_frozen):
            live.add(node)
            chain.append(node)
            sources += [node] * is_source
            is_computed |= _makes_a_tensor(facts, node)
    if origin in live and is_computed:
        return Result(origin, tuple(reversed(chain)), tuple(sources))
    return None


def _is_true_leaf(node: Node) -> bool:
    """`requires_grad_()` makes no leaf of what has a graph already."""
    return node.is_leaf and (node.cut is not None or not node.parents)


def _uses(value: Node) -> Iterator[Node]:
    while value.op == Op.USE:
        yield value
        value = value.parents[0][1]


def _makes_a_tensor(facts: Facts, node: Node) -> bool:
    if node.op in _CASTS and node.parents:
        return _dtype_of(facts, node.parents[0][1].origin) not in (None, _CASTS[node.op])
    return node.op in _MAKES_A_TENSOR and not _is_true_leaf(node)


@derived
def _transfers(facts: Facts) -> dict[ast.AST, list[Transfer]]:
    transfers = (each for run in facts.all_runs for each in run.all(Transfer))
    return grouped(transfers, lambda each: [each.site.node])


def _factory(leaf: Node) -> Site | None:
    """The call that made the leaf's numbers from nothing, with no word on device or type."""
    call = leaf.site.node
    start = leaf.cells.get(WRAPPED)
    if leaf.op == Op.VARIABLE and isinstance(start, Node) and isinstance(start.site.node, ast.Name):
        call = start.origin.site.node
    while inner := _wrapped_by(call):
        call = inner
    if not isinstance(call, ast.Call) or last_name(call) not in _ON_THE_HOST:
        return None
    site = leaf.site.at(call)
    is_plain = {each.arg for each in call.keywords} <= {"requires_grad", "dtype", "size"}
    is_copy = last_name(call) == "tensor" and not all(
        isinstance(each, ast.List | ast.Constant | ast.UnaryOp) for each in call.args
    )
    return site if is_plain and not is_copy and not _ACCELERATOR.search(site.code) else None


def _wrapped_by(node: ast.AST) -> ast.AST | None:
    """The part of an expression that decides where its numbers lie."""
    if isinstance(node, ast.BinOp):
        is_factor = isinstance(getattr(node.left, "operand", node.left), ast.Constant)
        return node.right if is_factor else node.left
    if not isinstance(node, ast.Call):
        return None
    owner = getattr(node.func, "value", None)
    if owner and last_name(owner) == "init" and node.args:
        return node.args[0]
    if last_name(node) in _SET_FIRST_VALUES:
        return owner
    return node.args[0] if last_name(node) in ("Parameter", "Variable") and node.args else None


def _dtype_of(facts: Facts, leaf: Node) -> str | None:
    factory = _factory(leaf)
    if factory is None or count_in_files(facts, _DEFAULTS):
        return None
    named = [each.value for each in getattr(factory.node, "keywords", ()) if each.arg == "dtype"]
    return DTYPES.get(last_name(named[0])) if named else "float32"


def _changes_dtype(facts: Facts, transfer: Transfer, leaf: Node) -> bool:
    wanted = [DTYPES.get(each.last) for each in transfer.targets if isinstance(each, External)]
    own = _dtype_of(facts, leaf)
    return own is not None and any(each not in (None, own) for each in wanted)


def _leaves_host(facts: Facts, transfer: Transfer) -> bool:
    assert isinstance(transfer.subject, Node)
    has_default = count_in_files(facts, _DEFAULTS) > count_in_files(facts, _DEFAULTS_OF_HOST)
    if _factory(transfer.subject) is None or has_default:
        return False
    targets = (option for each in transfer.targets for _, option in options_of(each))
    return last_name(transfer.site.node) == "cuda" or any(map(_may_be_accelerator, targets))


def _may_be_accelerator(target: Value) -> bool:
    if isinstance(target, Const):
        return bool(_ACCELERATOR.match(str(target.value)))
    if not isinstance(target, Node):
        return False
    origin = target.origin
    made = origin.site.node
    if isinstance(origin, Number) or (isinstance(made, ast.Call) and last_name(made) == "device"):
        return bool(_ACCELERATOR.search(origin.site.code))
    # A setting or an argument, which is there so that the program can leave the CPU.
    return origin.op in (Op.PART, Op.ARGUMENT, Op.UNDEFINED) and "device" in origin.name.lower()
