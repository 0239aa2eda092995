"""`with` blocks: tapes, gradient modes and the project's own context managers."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from autodiff_fix.analysis.context import Context
from autodiff_fix.analysis.events import Enter
from autodiff_fix.analysis.interpreter import assignments, calls, expressions, statements
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.syntax import Site, last_name
from autodiff_fix.analysis.values import NONE, Hook, Instance, Lazy, Mode, Tape, Value
from autodiff_fix.frameworks import hints
from autodiff_fix.frameworks.meanings import Meaning


def with_block(machine: Machine, node: ast.With | ast.AsyncWith, position: int = 0) -> None:
    if position == len(node.items):
        statements.execute_block(machine, node.body)
        return
    item = node.items[position]
    site = machine.site(item.context_expr)

    def body(entered: Value) -> None:
        if item.optional_vars:
            assignments.assign(machine, item.optional_vars, entered)
        with_block(machine, node, position + 1)

    manager = expressions.evaluate(machine, item.context_expr)
    machine.fork(manager, site, lambda each: _enter(machine, each, site, body))


def _enter(machine: Machine, manager: Value, site: Site, body: Callable[[Value], None]) -> Value:
    context = machine.context
    if isinstance(manager, Lazy) and manager.is_context_manager:
        manager.run(body)
    elif isinstance(manager, Instance):
        entered = calls.call_method(machine, manager, "__enter__", Call(site))
        body(entered)
        calls.call_method(machine, manager, "__exit__", Call(site, [NONE] * 3))
    else:
        if isinstance(manager, Tape):
            machine.emit(Enter, site, tape=manager)
            context = replace(context, tapes=(*context.tapes, manager))
        elif isinstance(manager, Mode):
            context = in_mode(context, manager, site)
        elif hints.suggests_expected_error(last_name(site.node)):
            context = replace(context, excuse=site)
        with machine.within(context):
            body(manager)
        if isinstance(manager, Hook):
            machine.change(manager, "is_removed", True)
    return NONE


def in_mode(context: Context, mode: Mode, site: Site) -> Context:
    match mode.meaning:
        case Meaning.NO_GRAD:
            return replace(context, no_grad=site)
        case Meaning.ENABLE_GRAD:
            return replace(context, no_grad=None, enables_grad=True)
        case Meaning.INIT_SCOPE:
            return replace(context, trace=None, tapes=())
        case Meaning.EXPECTS_ERROR:
            return replace(context, excuse=site)
        case Meaning.TAPE:  # `stop_recording`
            return replace(context, tapes=tuple(t for t in context.tapes if t is not mode.subject))
    return context
