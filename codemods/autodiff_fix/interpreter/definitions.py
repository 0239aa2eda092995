"""Functions and classes: defining them, decorating them and making their objects."""

from __future__ import annotations

import ast
from collections.abc import Set
from dataclasses import replace

from autodiff_fix.execution import limits
from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.values import (
    Bound,
    Class,
    Deferred,
    External,
    Function,
    Instance,
    Node,
    Scope,
    Value,
)
from autodiff_fix.interpreter import calls, containers, expressions, names
from autodiff_fix.interpreter.budget import Budget
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.sources.ast_queries import AnyFunction, Definition, last_name
from autodiff_fix.sources.sites import Site

_BINDINGS = {
    "staticmethod": "static",
    "classmethod": "class",
    "property": "property",
    "setter": "instance",
    "cached_property": "cached",
}


def define(machine: Machine, node: Definition | ast.ClassDef, owner: Class | None = None) -> Value:
    """Classes and decorators are worked out on first use, which spares most imports."""
    context = machine.context

    def compute() -> Value:
        with machine.within(context):
            if isinstance(node, ast.ClassDef):
                return _class(machine, node)
            return _decorated(machine, node, function(machine, node, owner))

    if not isinstance(node, ast.ClassDef) and not node.decorator_list:
        return function(machine, node, owner)
    if owner is None and (context.frame.function or _may_register(machine, node)):
        return compute()
    return Deferred(compute)


def _may_register(machine: Machine, node: Definition | ast.ClassDef) -> bool:
    """A file's own decorator may file the function where it is later found without its name."""
    cells = machine.context.scope.cells
    is_own = any(isinstance(cells.get(last_name(each)), Function) for each in node.decorator_list)
    return is_own and machine.is_relevant(machine.site(node))


def function(machine: Machine, node: AnyFunction, owner: Class | None = None) -> Function:
    closure = machine.context.scope
    if owner is not None and closure.parent:
        closure = closure.parent
    made = Function(node, machine.context.frame.file, closure, owner)
    machine.functions.setdefault(node, made)
    return made


def _decorated(machine: Machine, node: Definition, plain: Function) -> Value:
    result: Value = plain
    for decorator in reversed(node.decorator_list):
        if last_name(decorator) in _BINDINGS:
            plain.binding = _BINDINGS[last_name(decorator)]
            continue
        # The result is kept for all runs, so it must not depend on what this one has spent.
        is_cold = not machine.is_relevant(plain.site)
        own = Budget(limits.STEPS_PER_DECORATOR) if is_cold else Budget()
        budget, machine.budget = machine.budget, own
        applied = expressions.evaluate(machine, decorator)
        wrapped = calls.call(machine, applied, Call(machine.site(decorator), [result]))
        budget.steps += machine.budget.steps
        machine.budget = budget
        if isinstance(wrapped, Node):
            plain.wrapped = True
        elif isinstance(wrapped, Function) and wrapped.owner is None and wrapped is not plain:
            result = replace(wrapped, owner=plain.owner)
        else:
            result = wrapped
    return result


def _class(machine: Machine, node: ast.ClassDef) -> Class:
    site = machine.site(node)
    scope = machine.make(Scope, site, parent=machine.context.scope)
    made = Class(node, site.file, scope.cells)
    made.lineage.append(made)
    for expression in node.bases:
        if isinstance(expression, ast.Subscript):
            expression = expression.value
        base = expressions.evaluate(machine, expression)
        if isinstance(base, Class):
            # A shared base comes after all that derive from it.
            made.lineage = [
                each for each in made.lineage if each not in base.lineage
            ] + base.lineage
            made.foreign_bases += base.foreign_bases
        else:
            made.foreign_bases.append(base)
    with machine.within(replace(machine.context, inner_scope=scope)):
        for statement in node.body:
            _member(machine, made, statement)
    return made


def _member(machine: Machine, owner: Class, statement: ast.stmt) -> None:
    context = machine.context
    if isinstance(statement, (Definition, ast.ClassDef)):
        accessors = {last_name(each) for each in statement.decorator_list} & {"setter", "deleter"}
        name = ".".join([statement.name, *accessors])
        owner.members[name] = define(machine, statement, owner)
    elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and (value := statement.value):

        def compute() -> Value:
            with machine.within(context):
                return expressions.evaluate(machine, value)

        for target in getattr(statement, "targets", None) or [getattr(statement, "target", None)]:
            if isinstance(target, ast.Name):
                owner.members[target.id] = Deferred(compute)


def find(machine: Machine, lineage: list[Class], name: str, site: Site) -> Value | None:
    for each in lineage:
        if name in each.members:
            return names.resolved(machine, each.members[name], site)
    return None


def derives_from(cls: Class, bases: Set[str], package: str = "") -> bool:
    return any(
        isinstance(base, External) and base.last in bases and base.name.startswith(package)
        for base in cls.foreign_bases
    )


def construct(machine: Machine, cls: Class, call: Call) -> Value:
    """A named tuple with no methods is the same as one that `collections` makes."""
    has_methods = any(isinstance(each, Definition) for each in cls.node.body)
    fields = _fields_of(cls)
    is_complete = len(call.values) == len(fields) and not call.is_open
    if (
        derives_from(cls, {"NamedTuple"})
        and is_complete
        and not has_methods
        and not cls.lineage[1:]
    ):
        return containers.record(machine, fields, call)
    return instantiate(machine, cls, call)


def instantiate(machine: Machine, cls: Class, call: Call, *, imagined: bool = False) -> Instance:
    made = machine.make(Instance, call.site, of=cls, imagined=imagined)
    for handler in machine.overlay.on_instance:
        handler(machine, made, call)
    if not machine.run.is_open and machine.guard == ALWAYS:
        machine.instances.setdefault(cls, made)
    initialiser = find(machine, cls.lineage, "__init__", call.site)
    if initialiser is None:
        _fill_fields(made, call)
        initialiser, call = find(machine, cls.lineage, "__post_init__", call.site), Call(call.site)
    if initialiser is not None:
        calls.call(machine, Bound(initialiser, made), call)
    return made


def _fill_fields(made: Instance, call: Call) -> None:
    """The constructor of a dataclass or a named tuple."""
    made.cells.update(zip(_fields_of(made.of), call.positional, strict=False))
    made.cells.update(call.keywords)
    made.parts.extend(call.values)


def _fields_of(cls: Class) -> list[str]:
    return [
        statement.target.id
        for each in reversed(cls.lineage)
        for statement in each.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]
