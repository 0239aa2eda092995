"""The condition under which a value is true, and comparisons."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from autodiff_fix.execution import limits
from autodiff_fix.execution.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.execution.values import (
    NONE,
    Array,
    Choice,
    Const,
    Cut,
    External,
    Instance,
    Items,
    Node,
    Number,
    Op,
    Table,
    Tensor,
    Unknown,
    Value,
    identity,
    key_of,
    options_of,
)
from autodiff_fix.interpreter.machine import Machine
from autodiff_fix.sources.sites import Site

_MOST_REMAINDERS = 10
_FOLDS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.Is: operator.eq,
    ast.Lt: operator.lt,
    ast.In: lambda item, whole: item in whole,
}
# Each comparison as one of those above: (that one, with its sides swapped, negated).
_NORMAL_FORMS: dict[type, tuple[type, bool, bool]] = {
    ast.NotEq: (ast.Eq, False, True),
    ast.IsNot: (ast.Is, False, True),
    ast.NotIn: (ast.In, False, True),
    ast.Gt: (ast.Lt, True, False),
    ast.GtE: (ast.Lt, False, True),
    ast.LtE: (ast.Lt, True, True),
}


def decide(machine: Machine, value: Value) -> Guard:
    """The condition of an `if`, a `while` or the like."""
    return machine.conditions.bounded(truth(machine, value))


def truth(machine: Machine, value: Value) -> Guard:
    if isinstance(value, Const):
        return ALWAYS if value.value else NEVER
    if isinstance(value, Choice):
        return for_options(machine, value, lambda option: truth(machine, option))
    if isinstance(value, Node):
        origin = value.origin
        if origin.truth is not None:
            return origin.truth
        if isinstance(origin, Number) or origin.op == "mod":
            return machine.conditions.negate(_equals_constant(machine, origin, Const(0)))
        return _condition(machine, ("truth", origin), [origin])
    if isinstance(value, Items):
        if value.exact or any(guard == ALWAYS for guard, _ in value.entries):
            return ALWAYS if value.entries else NEVER
        return _condition(machine, ("truth", value, len(value.entries)), [])
    if isinstance(value, (Table, External)):
        return _condition(machine, ("truth", value), [])
    return ALWAYS


def for_options(machine: Machine, value: Value, test: Callable[[Value], Guard]) -> Guard:
    conditions = machine.conditions
    verdicts = [(guard, test(option)) for guard, option in options_of(value)]
    if len({verdict for _, verdict in verdicts}) == 1:
        return conditions.bounded(verdicts[0][1])
    result = NEVER
    for guard, verdict in verdicts:
        result = conditions.either(result, conditions.both(guard, verdict))
        if conditions.is_intricate(result, 4):
            break  # It gets a stand-in, so the rest need not be worked out.
    return conditions.bounded(result)


def boolean(machine: Machine, guard: Guard, site: Site, *operands: Value) -> Value:
    nodes = [each for each in operands if isinstance(each, Node)]
    if guard in (ALWAYS, NEVER) and not nodes:
        return Const(guard == ALWAYS)
    kinds = {node.kind for node in nodes}
    kind = next((k for k in (Tensor, Array, Unknown) if k in kinds), Number)
    parents = tuple((ALWAYS, node) for node in nodes)
    return machine.node(site, "compare", kind, truth=guard, cut=Cut.DISCRETE, parents=parents)


def unknown_test(machine: Machine, *key: object) -> Guard:
    return _condition(machine, key, [])


def compare(machine: Machine, comparison: ast.cmpop, left: Value, right: Value) -> Guard:
    kind, swapped, negated = _NORMAL_FORMS.get(type(comparison), (type(comparison), False, False))
    if swapped:
        left, right = right, left
    if type(left) is Choice or type(right) is Choice:
        guard = for_options(
            machine,
            left,
            lambda one: for_options(machine, right, partial(_test, machine, kind, one)),
        )
    else:
        guard = machine.conditions.bounded(_test(machine, kind, left, right))
    return machine.conditions.negate(guard) if negated else guard


def _test(machine: Machine, kind: type, left: Value, right: Value) -> Guard:
    if isinstance(left, Const) and isinstance(right, Const):
        try:
            return ALWAYS if _FOLDS[kind](left.value, right.value) else NEVER
        except TypeError:
            return machine.conditions.fresh()
    if kind is ast.In:
        return _contains(machine, right, left)
    if kind is ast.Lt and left == Const(0) and _is_counter(right):
        return truth(machine, right)
    if kind is ast.Lt and right == Const(1) and _is_counter(left):
        return machine.conditions.negate(truth(machine, left))
    if kind is ast.Lt and (below := _remainder_below(machine, left, right, 0)) is not None:
        return below
    if kind is ast.Lt and (below := _remainder_below(machine, right, left, 1)) is not None:
        return machine.conditions.negate(below)
    if kind is ast.Lt and (grown := _has_grown(machine, right, left, ast.Gt)) is not None:
        return grown
    if kind is ast.Lt and (grown := _has_grown(machine, left, right, ast.GtE)) is not None:
        return machine.conditions.negate(grown)
    if kind is not ast.Lt:
        if isinstance(left, Const):
            left, right = right, left
        if isinstance(right, Const):
            return _equals_constant(machine, identity(left), right)
        if kind is ast.Is and identity(left) is identity(right):
            return ALWAYS
    return _condition(machine, (kind, key_of(left), key_of(right)), [left, right])


def _has_grown(machine: Machine, size: Value, bound: Value, comparison: type) -> Guard | None:
    """A list that is past some length stays so, until something is taken out of it."""
    length = size.origin if isinstance(size, Number) and size.origin.op == "len" else None
    if length is None or not isinstance(items := next(iter(length.operands), None), Items):
        return None
    known, key = machine.memos.sizes.setdefault(items, {}), (comparison, key_of(bound))
    measured, guard = known.get(key, (None, NEVER))
    if measured is not items.entries:
        guard = machine.conditions.either(guard, machine.conditions.fresh())
        known[key] = items.entries, guard
    return guard


def _remainder_below(machine: Machine, value: Value, bound: Value, extra: int) -> Guard | None:
    """As a choice of equalities, so that `i % 6 < 5` excludes `i % 6 == 5`."""
    limit = bound.value if isinstance(bound, Const) else None
    is_remainder = isinstance(value, Node) and value.origin.op == "mod"
    if not is_remainder or type(limit) is not int or limit > _MOST_REMAINDERS:
        return None
    tests = (_equals_constant(machine, identity(value), Const(n)) for n in range(limit + extra))
    return reduce(machine.conditions.either, tests, NEVER)


def _contains(machine: Machine, whole: Value, item: Value) -> Guard:
    if isinstance(whole, Items) and whole.exact:
        result = NEVER
        for _, entry in whole.entries:
            result = machine.conditions.either(result, compare(machine, ast.Eq(), item, entry))
        return result
    if isinstance(whole, Table):
        if isinstance(item, Const) and (repr(item.value) in whole.cells or not whole.others):
            return ALWAYS if repr(item.value) in whole.cells else NEVER
        return machine.conditions.fresh()
    return _condition(machine, (ast.In, key_of(item), key_of(whole)), [])


def _equals_constant(machine: Machine, value: Value, constant: Const) -> Guard:
    if not isinstance(value, (Node, External)):
        return NEVER
    if isinstance(value, Node):
        if constant == NONE and (not isinstance(value, Unknown) or value.op == Op.CALL):
            return NEVER if value.op != Op.GRADIENT else _gradient_is_none(machine, value)
        if isinstance(constant.value, bool) or (constant == Const(0) and _is_counter(value)):
            is_true = truth(machine, value)
            return is_true if constant.value else machine.conditions.negate(is_true)
    # A value equals one constant at most.
    conditions = machine.conditions
    tests = machine.memos.equalities.setdefault(value, {})
    if constant.value not in tests:
        guard = own = _condition(machine, ("equals", value, constant.value), [value])
        for other, _ in list(tests.values())[-limits.CONDITION_SIZE // 2 :]:
            guard = conditions.without(guard, other)
        tests[constant.value] = own, guard
    return tests[constant.value][1]


def _gradient_is_none(machine: Machine, gradient: Node) -> Guard:
    # Code under `if p.grad is not None` is there to run.
    return NEVER if gradient.whole else _condition(machine, ("none", gradient), [])


def _condition(machine: Machine, key: object, operands: list[Value]) -> Guard:
    known = machine.memos.tests
    if key not in known:
        conditions, group = machine.conditions, None
        nodes = [each.origin for each in operands if isinstance(each, Node)]
        if machine.context.trace and any(isinstance(node, Tensor) for node in nodes):
            group = conditions.on_tensors
        elif any(node.op == "mod" for node in nodes):
            group = conditions.periodic
        elif nodes and all(map(_is_setting, nodes)):
            group = conditions.settings
        known[key] = conditions.fresh(group)
    return known[key]


def _is_setting(node: Node) -> bool:
    frame = node.context.frame
    if node.op != Op.ARGUMENT or frame.function is None or frame.function.name != "__init__":
        return False
    model = frame.scope.cells.get("self")
    return isinstance(model, Instance) and model.imagined and model.is_network


def _is_counter(value: Value) -> bool:
    return isinstance(value, Node) and value.origin.op == Op.COUNTER
