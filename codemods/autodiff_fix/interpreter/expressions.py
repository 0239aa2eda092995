"""Evaluates expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from autodiff_fix.execution import limits
from autodiff_fix.execution.conditions import ALWAYS, NEVER
from autodiff_fix.execution.values import (
    NONE,
    Choice,
    Const,
    Cut,
    External,
    Guarded,
    Instance,
    Items,
    Node,
    Number,
    Value,
    key_of,
    options_of,
)
from autodiff_fix.interpreter import (
    attributes,
    builtin_calls,
    calls,
    containers,
    dataflow,
    definitions,
    loops,
    names,
    truth,
)
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.sources.ast_queries import is_path
from autodiff_fix.sources.sites import Site

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.Mod: "mod",
}
_METHODS: dict[type, str] = {**_OPERATORS, ast.Div: "truediv", ast.BitOr: "or", ast.BitAnd: "and"}


def evaluate(machine: Machine, node: ast.expr) -> Value:
    machine.budget.steps += 1
    if type(node) is ast.Name:  # Half of all expressions.
        site = Site(machine.context.frame.file, node)
        return dataflow.used(machine, names.read(machine, node.id, site), site)
    if type(node) is ast.Call:
        return calls.evaluate_call(machine, node)
    return _HANDLERS[type(node)](machine, node)


def binary(
    machine: Machine, operator: ast.operator, left: Value, right: Value, site: Site
) -> Value:
    if (result := overloaded(machine, operator, left, right, site)) is not None:
        return result
    op = _OPERATORS.get(type(operator), "int")
    if combined := containers.combine(machine, op, left, right, site):
        return combined
    if op == "add" and (joined := _joined([left, right])):
        return joined
    if op == "mod" and isinstance(getattr(left, "value", None), str | bytes):
        return dataflow.derive(machine, site, "format", [right], Number, cut=Cut.DISCRETE)
    if op == "mod":
        # The same remainder twice is one value, so that tests of it can exclude each other.
        key, known = (key_of(left), key_of(right)), machine.memos.remainders
        if key not in known:
            remainder = dataflow.derive(machine, site, op, [left, right], saves=False)
            known[key] = dataflow.may_save(remainder)
        return known[key]
    return dataflow.derive(machine, site, op, [left, right])


def overloaded(
    machine: Machine, operator: ast.operator, left: Value, right: Value, site: Site
) -> Value | None:
    """The result of the project's own method for the operator, if either operand may have one."""
    if not (isinstance(left, Instance | Choice) or isinstance(right, Instance)):
        return None
    name = _METHODS.get(type(operator), "")
    names = [f"__i{name}__"] * isinstance(site.node, ast.AugAssign) + [f"__{name}__"]

    def method_of(value: Value, wanted: list[str]) -> str:
        lineage = value.of.lineage if isinstance(value, Instance) else ()
        return next((e for e in wanted if any(e in cls.members for cls in lineage)), "")

    def apply(each: Value) -> Value:
        if method := method_of(each, names):
            return calls.call_method(machine, each, method, Call(site, [right]))
        return binary(machine, operator, each, right, site)

    if any(method_of(each, names) for _, each in options_of(left)):
        return machine.fork(left, site, apply)
    if method := method_of(right, [f"__r{name}__"]):
        return calls.call_method(machine, right, method, Call(site, [left]))
    return None


def _joined(parts: list[Value]) -> Const | None:
    """Known pieces of text, which may make the name of an attribute or a key."""
    pieces = [each.value for each in parts if type(each) is Const and isinstance(each.value, str)]
    is_known = len(pieces) == len(parts) and sum(map(len, pieces)) <= limits.LONGEST_NAME
    return Const("".join(pieces)) if is_known else None


def _constant(machine: Machine, node: ast.Constant) -> Value:
    return Const(node.value)


def _attribute(machine: Machine, node: ast.Attribute) -> Value:
    owner = evaluate(machine, node.value)
    if type(owner) is External and node.attr != "__name__":
        machine.plain_reads.add(node)
        return machine.external(f"{owner.name}.{node.attr}")
    site = Site(machine.context.frame.file, node)
    return dataflow.used(machine, attributes.read(machine, owner, node.attr, site), site)


def _subscript(machine: Machine, node: ast.Subscript) -> Value:
    site = machine.site(node)
    whole, index = evaluate(machine, node.value), evaluate(machine, node.slice)
    item = machine.fork(whole, site, lambda each: containers.read(machine, each, index, site))
    return dataflow.used(machine, item, site)


def _slice(machine: Machine, node: ast.Slice) -> Value:
    bounds = (node.lower, node.upper, node.step)
    parts = [evaluate(machine, each) if each else NONE for each in bounds]
    return machine.items(machine.site(node), parts, "slice")


def _binary(machine: Machine, node: ast.BinOp) -> Value:
    left, right = evaluate(machine, node.left), evaluate(machine, node.right)
    return binary(machine, node.op, left, right, machine.site(node))


def _unary(machine: Machine, node: ast.UnaryOp) -> Value:
    site, operand = machine.site(node), evaluate(machine, node.operand)
    if isinstance(node.op, ast.Not):
        guard = machine.conditions.negate(truth.decide(machine, operand))
        return truth.boolean(machine, guard, site)
    is_minus = isinstance(node.op, ast.USub)
    if is_minus and isinstance(operand, Const) and isinstance(operand.value, (int, float)):
        return Const(-operand.value)
    return dataflow.derive(machine, site, "neg" if is_minus else "int", [operand])


def _boolean(machine: Machine, node: ast.BoolOp) -> Value:
    site, conditions = machine.site(node), machine.conditions
    start, going_on = machine.guard, ALWAYS
    options = []
    for operand in node.values:
        machine.guard = conditions.both(start, going_on)
        if machine.guard == NEVER:
            machine.run.skipped.append(site.at(operand))
            continue
        value = evaluate(machine, operand)
        stops = ALWAYS
        if operand is not node.values[-1]:
            stops = truth.decide(machine, value)
            stops = conditions.negate(stops) if isinstance(node.op, ast.And) else stops
        options.append((conditions.both(going_on, stops), value))
        going_on = conditions.without(going_on, stops)
    machine.guard = start
    return machine.choose(options, site)


def _compare(machine: Machine, node: ast.Compare) -> Value:
    if (answer := _test_of_type(machine, node)) is not None:
        return answer
    operands = [evaluate(machine, each) for each in (node.left, *node.comparators)]
    guard = ALWAYS
    for comparison, left, right in zip(node.ops, operands, operands[1:], strict=False):
        guard = machine.conditions.both(guard, truth.compare(machine, comparison, left, right))
    if isinstance(node.ops[0], (ast.Is, ast.IsNot, ast.In, ast.NotIn)):
        operands = []
    return truth.boolean(machine, guard, machine.site(node), *operands)


def _test_of_type(machine: Machine, node: ast.Compare) -> Value | None:
    """`type(x) == torch.Tensor` is a common way to spell `isinstance`."""
    match node:
        case ast.Compare(
            (ast.Call(ast.Name("type"), [subject]) | ast.Attribute(subject, "__class__")) as call,
            [op],
            [types],
        ):
            if not is_path(subject) or isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                return None
            value = evaluate(machine, subject)
            if any(isinstance(each, Node) for _, each in options_of(value)):
                site = machine.site(call)
                answer = builtin_calls.is_instance(machine, value, evaluate(machine, types), site)
                if isinstance(op, ast.Eq | ast.Is | ast.In):
                    return answer
                negated = machine.conditions.negate(truth.truth(machine, answer))
                return truth.boolean(machine, negated, site)
    return None


def _conditional(machine: Machine, node: ast.IfExp) -> Value:
    site = machine.site(node)
    test = truth.decide(machine, evaluate(machine, node.test))
    arms = [(test, node.body), (machine.conditions.negate(test), node.orelse)]
    arms = [(guard, _knowing_the_test(node, arm)) for guard, arm in arms]
    for guard, arm in arms:
        if not machine.conditions.compatible(guard, machine.guard):
            machine.run.skipped.append(site.at(arm))
    return machine.branch([(g, lambda e=e: evaluate(machine, e)) for g, e in arms], site)


def _knowing_the_test(node: ast.IfExp, arm: ast.expr) -> ast.expr:
    """The last `x` of `f(x) if x is not None else x` is that `None`."""
    match node.test, arm:
        case ast.Compare(ast.Name(tested), [op], [ast.Constant(None) as none]), ast.Name(name):
            is_none = isinstance(op, ast.Is if arm is node.body else ast.IsNot)
            return none if is_none and name == tested else arm
    return arm


def _sequence(machine: Machine, node: ast.List | ast.Tuple | ast.Set) -> Value:
    site = machine.site(node)
    result = machine.make(Items, site, type_name=type(node).__name__.lower())
    entries: list[Guarded] = []
    for element in node.elts:
        if isinstance(element, ast.Starred):
            inner = loops.collect(machine, evaluate(machine, element.value), site)
            entries.extend(inner.entries)
            result.exact &= inner.exact
        else:
            entries.append((ALWAYS, evaluate(machine, element)))
    result.entries = tuple(entries)
    return result


def _dict(machine: Machine, node: ast.Dict) -> Value:
    site = machine.site(node)
    table = containers.new_table(machine, site)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.update(machine, table, evaluate(machine, value), site)
        else:
            containers.put(machine, table, evaluate(machine, key), evaluate(machine, value), site)
    return table


def _formatted(machine: Machine, node: ast.JoinedStr) -> Value:
    fields = [each for each in node.values if isinstance(each, ast.FormattedValue)]
    pieces = (each.value if isinstance(each, ast.FormattedValue) else each for each in node.values)
    parts = [evaluate(machine, each) for each in pieces]
    is_plain = all(each.conversion < 0 and not each.format_spec for each in fields)
    if is_plain and (joined := _joined(parts)):
        return joined
    nodes = [option for part in parts for _, option in options_of(part) if isinstance(option, Node)]
    return dataflow.derive(machine, machine.site(node), "format", nodes, Number, cut=Cut.DISCRETE)


def _walrus(machine: Machine, node: ast.NamedExpr) -> Value:
    value = evaluate(machine, node.value)
    with machine.within(replace(machine.context, inner_scope=None)):
        names.write(machine, node.target.id, value, machine.site(node.target))
    return value


def _inner(machine: Machine, node: ast.Await | ast.Starred) -> Value:
    return evaluate(machine, node.value)


def _yield(machine: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    site = machine.site(node)
    value = evaluate(machine, node.value) if node.value else NONE
    if consumer := machine.context.frame.consumer:
        if isinstance(node, ast.Yield):
            consumer(value)
        else:
            loops.iterate(machine, value, site, consumer)
    return machine.unknown(site)


def _anything(machine: Machine, node: ast.expr) -> Value:
    return machine.unknown(machine.site(node))


_HANDLERS: dict[type, Callable[[Machine, Any], Value]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), _anything),
    ast.Constant: _constant,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.List: _sequence,
    ast.Tuple: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.JoinedStr: _formatted,
    ast.NamedExpr: _walrus,
    ast.Await: _inner,
    ast.Starred: _inner,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    # These modules import this one, so their functions are looked up at the call.
    ast.Lambda: lambda machine, node: definitions.function(machine, node),
    **dict.fromkeys(
        (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
        lambda machine, node: loops.comprehension(machine, node),
    ),
}
