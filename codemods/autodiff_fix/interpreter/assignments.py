"""Assignment in all its forms, and `del`."""

from __future__ import annotations

import ast
from functools import partial

from autodiff_fix.execution import operations
from autodiff_fix.execution.events import Delete, Write
from autodiff_fix.execution.values import (
    NONE,
    Array,
    Choice,
    Cut,
    HeapObject,
    Items,
    Lazy,
    Node,
    Op,
    Table,
    Tensor,
    Unknown,
    Value,
    identity,
)
from autodiff_fix.interpreter import attributes, containers, dataflow, expressions, loops, names
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import CHANGE_IN_PLACE
from autodiff_fix.sources.ast_queries import is_path, last_name
from autodiff_fix.sources.sites import Site


def plain(machine: Machine, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is not None and not _replaces_a_module(node):
        value = expressions.evaluate(machine, node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(machine, target, value)


def _replaces_a_module(node: ast.Assign | ast.AnnAssign) -> bool:
    """As a package that imports lazily does. That is costly to run, and no import here sees it."""
    match node:
        case ast.Assign(targets=[ast.Subscript(ast.Attribute(ast.Name("sys"), "modules"))]):
            return True
    return False


def assign(machine: Machine, target: ast.expr, value: Value) -> None:
    site = Site(machine.context.frame.file, target)
    if isinstance(target, (ast.Tuple, ast.List)):
        _unpack(machine, target, value, site)
        return
    if isinstance(value, Node) and not (origin := value.alias_of or value).is_named:
        origin.is_named = True
        if origin.op in (Op.CALL, Op.ELEMENT, Op.PLAIN, Op.MERGE):
            origin.name = last_name(target)  # An unknown goes by the first name that it is given.
    if isinstance(target, ast.Name):
        names.write(machine, target.id, value, site)
    elif isinstance(target, ast.Attribute):
        owner = expressions.evaluate(machine, target.value)
        machine.fork(
            owner, site, lambda each: attributes.write(machine, each, target.attr, value, site)
        )
    elif isinstance(target, ast.Subscript):
        whole = expressions.evaluate(machine, target.value)
        index = expressions.evaluate(machine, target.slice)
        if isinstance(whole, Tensor) and isinstance(getattr(index, "value", None), str):
            whole = machine.unknown(site)  # No tensor takes a key, so `.data` was some other field.
        dataflow.write_in_place(machine, site, whole, [value])
        # An argument that takes a tensor, as in `x[:, i] = tensor`, is one too.
        is_block = isinstance(value, Tensor) and _is_block_of_argument(whole, index)
        if not isinstance(whole, (Tensor, Array)) and not is_block:
            machine.fork(
                whole, site, lambda each: containers.write(machine, each, index, value, site)
            )
        elif machine.dispatch(whole, CHANGE_IN_PLACE, Call(site)) is None:
            assert isinstance(whole, Node)
            # An array takes the numbers, and stays an array.
            kind, cut = (Array, Cut.HOST) if isinstance(whole, Array) else (None, None)
            result = dataflow.derive(machine, site, "set_item", [whole, value], kind, cut=cut)
            if not dataflow.is_basic_index(index):
                dataflow.may_save(result)
            write_back(machine, target.value, whole, result)


def _is_block_of_argument(whole: Value, index: Value) -> bool:
    """A slice among several axes, which no list or dict would take."""
    return (
        isinstance(whole, Unknown)
        and whole.origin.op == Op.ARGUMENT
        and isinstance(index, Items)
        and index.type_name == "tuple"
        and any(getattr(axis, "type_name", "") == "slice" for _, axis in index.entries)
    )


def write_back(machine: Machine, expression: ast.expr, old: Node, new: Node) -> None:
    """A write to a view, as in `x[i].add_(y)`, puts its graph into the tensor that is viewed."""
    while not machine.context.no_grad and (viewed := _viewed_by(expression, old.origin)):
        expression, old = viewed
        new = dataflow.derive(machine, new.site, "set_item", [old, new])
    rebind(machine, expression, new, is_noted=True)


def _viewed_by(expression: ast.expr, view: Node) -> tuple[ast.expr, Node] | None:
    if view.site.node is not expression or not (view.operation and view.operation.is_view):
        return None
    base = next(iter(view.operands), None)
    if not isinstance(base, Node):
        return None
    is_tensor = isinstance(base, Tensor) or _is_block_of_argument(base, view.operands[-1])
    if not is_tensor or base.origin.op == Op.DATA or dataflow.subject_of(base):
        return None  # A weight stays the leaf that it is.
    if isinstance(expression, ast.Call):
        if len(view.operands) == len(expression.args) + len(expression.keywords):  # A function.
            return (expression.args[0], base) if expression.args else None
        expression = expression.func
    if view.cut or not isinstance(expression, ast.Attribute | ast.Subscript):
        return None
    return expression.value, base


def rebind(machine: Machine, expression: ast.expr, value: Value, *, is_noted: bool = False) -> None:
    """After an in-place change, the expression stands for a new vertex of the graph."""
    if isinstance(expression, ast.Name):
        scope = machine.context.scope
        while expression.id not in scope.cells and scope.parent:
            scope = scope.parent
        if is_noted:
            machine.access(Write, machine.site(expression), scope, expression.id, value)
        machine.store(scope, expression.id, value, machine.site(expression))
    elif is_path(expression):
        assign(machine, expression, value)


def _unpack(machine: Machine, target: ast.Tuple | ast.List, value: Value, site: Site) -> None:
    star = next((i for i, e in enumerate(target.elts) if isinstance(e, ast.Starred)), None)
    count = len(target.elts)
    if isinstance(value, Lazy):
        value = loops.collect(machine, value, site)
    for position, element in enumerate(target.elts):
        at = site.at(element)
        if isinstance(element, ast.Starred):
            bounds = slice(position, position - count + 1 or None)
            rest = machine.fork(value, at, partial(containers.cut, machine, bounds=bounds, site=at))
            assign(machine, element.value, rest)
        else:
            index = position if star is None or position < star else position - count
            part = machine.fork(
                value, at, partial(containers.nth, machine, position=index, site=at)
            )
            assign(machine, element, part)


def augmented(machine: Machine, node: ast.AugAssign) -> None:
    site = machine.site(node)
    old, operand = (expressions.evaluate(machine, each) for each in (node.target, node.value))
    if isinstance(old, Node) and old.origin.op == Op.WEIGHTS:  # A list of them is extended.
        assign(machine, node.target, expressions.binary(machine, node.op, old, operand, site))
        return
    if (own := expressions.overloaded(machine, node.op, old, operand, site)) is not None:
        assign(machine, node.target, own)
        return
    # Assigning the item is the write, where it is a part of a tensor.
    if not (isinstance(old, Node) and old.origin.site.node is node.target and old.origin.operation):
        dataflow.write_in_place(machine, site, old, [operand])
    if machine.dispatch(old, CHANGE_IN_PLACE, Call(site, [operand])) is not None:
        return
    if isinstance(old, Items) and old.type_name == "list" and isinstance(node.op, ast.Add):
        containers.extend(machine, old, operand, site)
        return
    if isinstance(old, Table) and isinstance(node.op, ast.BitOr):
        containers.update(machine, old, operand, site)
        return
    result = expressions.binary(machine, node.op, old, operand, site)
    if (
        isinstance(old, Tensor | Unknown | Choice)
        and isinstance(result, Node)
        and result.site is site
    ):
        result.operation = operations.KNOWN.get(f"{result.op}_")
    assign(machine, node.target, result)


def delete(machine: Machine, node: ast.Delete) -> None:
    pending = list(node.targets)
    while pending:
        target = pending.pop()
        site = machine.site(target)
        if isinstance(target, (ast.Tuple, ast.List)):
            pending.extend(target.elts)
        elif isinstance(target, (ast.Subscript, ast.Attribute)):
            owner = expressions.evaluate(machine, target.value)
            machine.fork(owner, site, partial(_delete_from, machine, target))
        else:
            _delete_from(machine, target, machine.context.scope)


def _delete_from(machine: Machine, target: ast.expr, owner: Value) -> Value:
    site, name = machine.site(target), last_name(target)
    if isinstance(target, ast.Subscript):
        if isinstance(owner, Items):
            is_all = ast.unparse(target.slice) in (":", "0:")
            containers.remove(machine, owner, site, everything=is_all)
        elif isinstance(owner, Table):
            containers.forget(machine, owner, expressions.evaluate(machine, target.slice), site)
        return NONE
    owner = identity(owner)
    if isinstance(target, ast.Attribute) and attributes.write_by_overlay(
        machine, owner, name, NONE, site
    ):
        return NONE
    value = expressions.evaluate(machine, target)
    if isinstance(owner, HeapObject):
        machine.access(Delete, site, owner, name, value)
        machine.store(owner, name, NONE, site)
    return NONE
