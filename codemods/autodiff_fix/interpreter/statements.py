"""Executes statements. After a `return`, `break` or `raise` the guard is `NEVER`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from autodiff_fix.execution.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.execution.values import NONE, Const, Value
from autodiff_fix.interpreter import (
    assignments,
    blocks,
    definitions,
    expressions,
    hinted_calls,
    loops,
    names,
    truth,
)
from autodiff_fix.interpreter.machine import Machine
from autodiff_fix.sources.sites import Site

_CATCH_ALL = frozenset({"Exception", "BaseException", "RuntimeError", "ValueError", "TypeError"})


def execute_block(machine: Machine, statements: Sequence[ast.stmt]) -> None:
    for statement in statements:
        if machine.guard == NEVER:
            machine.run.skipped.append(machine.site(statement))
            continue
        machine.budget.steps += 1
        if handler := _HANDLERS.get(type(statement)):
            handler(machine, statement)


def _arms(machine: Machine, arms: Sequence[tuple[Guard, Sequence[ast.stmt]]]) -> None:
    start, ends, has_exit = machine.guard, [], False
    for condition, body in arms:
        machine.guard = entered = machine.conditions.both(start, condition)
        execute_block(machine, body)
        ends.append(machine.guard)
        has_exit |= machine.guard != entered
    # If no arm leaves early, together they cover what went before them.
    machine.rejoin(start, reduce(machine.conditions.either, ends) if has_exit else start)


def _if(machine: Machine, node: ast.If) -> None:
    is_check = isinstance(node.body[0], ast.Raise) and not node.orelse
    test = truth.decide(machine, expressions.evaluate(machine, node.test))
    test = hinted_calls.decided(machine, test, node.test)
    if not is_check:
        test = _given_earlier_checks(machine, test)
    start = machine.guard
    _arms(machine, [(test, node.body), (machine.conditions.negate(test), node.orelse)])
    if is_check and machine.guard != NEVER:
        machine.guard = start  # Like an assertion, it is taken to pass.


def _given_earlier_checks(machine: Machine, test: Guard) -> Guard:
    """An arm is dead if the function has already raised for each way into it."""
    conditions, raised = machine.conditions, machine.context.frame.raised
    if raised == NEVER or conditions.is_intricate(raised):
        return test
    left = conditions.without(machine.guard, raised)
    may_hold, may_fail = conditions.compatible(left, test), not conditions.implies(left, test)
    return test if may_hold == may_fail else ALWAYS if may_hold else NEVER


def _match(machine: Machine, node: ast.Match) -> None:
    subject, conditions = expressions.evaluate(machine, node.subject), machine.conditions
    arms: list[tuple[Guard, Sequence[ast.stmt]]] = []
    rest = ALWAYS
    for case in node.cases:
        fits = _fits(machine, case.pattern, subject)
        if case.guard:
            fits = conditions.both(fits, conditions.fresh())
        arms.append((conditions.both(rest, fits), case.body))
        rest = conditions.without(rest, fits)
    _arms(machine, [*arms, (rest, ())])


def _fits(machine: Machine, pattern: ast.pattern, subject: Value) -> Guard:
    if isinstance(pattern, ast.MatchValue):
        return truth.compare(
            machine, ast.Eq(), subject, expressions.evaluate(machine, pattern.value)
        )
    if isinstance(pattern, ast.MatchSingleton):
        return truth.compare(machine, ast.Is(), subject, Const(pattern.value))
    for inner in ast.walk(pattern):
        if name := getattr(inner, "name", None):
            site = machine.site(inner)
            names.write(machine, name, subject if inner is pattern else machine.unknown(site), site)
    is_wildcard = isinstance(pattern, ast.MatchAs) and pattern.pattern is None
    return ALWAYS if is_wildcard else machine.conditions.fresh()


def _try(machine: Machine, node: ast.Try) -> None:
    """A handler runs instead of the body, as if the error came before the body did anything."""
    site, conditions = machine.site(node), machine.conditions
    start, end, succeeds = machine.guard, NEVER, ALWAYS
    failures = []
    if not all(isinstance(each, (ast.Import, ast.ImportFrom)) for each in node.body):
        for handler in node.handlers:
            fails = conditions.both(succeeds, conditions.fresh(conditions.failures))
            failures.append((fails, handler))
            succeeds = conditions.without(succeeds, fails)
    machine.guard = conditions.both(start, succeeds)
    expected_error = (
        site if any(map(_swallows_errors, node.handlers)) else machine.context.expected_error
    )
    with machine.within(replace(machine.context, expected_error=expected_error)):
        execute_block(machine, node.body)
    execute_block(machine, node.orelse)
    end = machine.guard
    for fails, handler in failures:
        machine.guard = conditions.both(start, fails)
        if handler.name:
            names.write(machine, handler.name, machine.unknown(site), site)
        execute_block(machine, handler.body)
        end = conditions.either(end, machine.guard)
    if node.finalbody:
        machine.guard = start
        execute_block(machine, node.finalbody)
        end = conditions.both(end, machine.guard)
    machine.guard = end


def _swallows_errors(handler: ast.ExceptHandler) -> bool:
    if isinstance(handler.body[-1], ast.Raise):
        return False
    caught = ast.walk(handler.type) if handler.type else None
    return caught is None or any(getattr(each, "id", "") in _CATCH_ALL for each in caught)


def _return(machine: Machine, node: ast.Return) -> None:
    value = expressions.evaluate(machine, node.value) if node.value else NONE
    machine.context.frame.returns.append((machine.guard, value))
    machine.guard = NEVER


def _leave_iteration(machine: Machine, node: ast.Break | ast.Continue) -> None:
    if exits := machine.context.frame.exits:
        which = isinstance(node, ast.Continue)
        exits[-1][which] = machine.conditions.either(exits[-1][which], machine.guard)
    machine.guard = NEVER


def _raise(machine: Machine, node: ast.Raise) -> None:
    frame = machine.context.frame
    frame.raised = machine.conditions.either(frame.raised, machine.guard)
    machine.guard = NEVER


def _declare(machine: Machine, node: ast.Global | ast.Nonlocal) -> None:
    scope = machine.context.scope
    for name in node.names:
        outer = scope.parent or scope
        while outer.parent and (isinstance(node, ast.Global) or name not in outer.cells):
            outer = outer.parent
        scope.outer_names[name] = outer


def _expression(machine: Machine, node: ast.Expr | ast.Assert) -> None:
    expressions.evaluate(machine, node.value if isinstance(node, ast.Expr) else node.test)


def _define(machine: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
    site: Site = machine.site(node)
    machine.store(machine.context.scope, node.name, definitions.define(machine, node), site)


# The other modules import this one, so their functions are looked up at the call.
_HANDLERS: dict[type, Callable[[Machine, Any], object]] = {
    ast.Expr: _expression,
    ast.Assert: _expression,
    ast.If: _if,
    ast.Match: _match,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.Return: _return,
    ast.Break: _leave_iteration,
    ast.Continue: _leave_iteration,
    ast.Raise: _raise,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
    ast.FunctionDef: _define,
    ast.AsyncFunctionDef: _define,
    ast.ClassDef: _define,
    ast.Assign: lambda machine, node: assignments.plain(machine, node),
    ast.AnnAssign: lambda machine, node: assignments.plain(machine, node),
    ast.AugAssign: lambda machine, node: assignments.augmented(machine, node),
    ast.Delete: lambda machine, node: assignments.delete(machine, node),
    ast.For: lambda machine, node: loops.for_loop(machine, node),
    ast.AsyncFor: lambda machine, node: loops.for_loop(machine, node),
    ast.While: lambda machine, node: loops.while_loop(machine, node),
    ast.With: lambda machine, node: blocks.with_block(machine, node),
    ast.AsyncWith: lambda machine, node: blocks.with_block(machine, node),
    ast.Import: lambda machine, node: names.import_modules(machine, node),
    ast.ImportFrom: lambda machine, node: names.import_names(machine, node),
}
