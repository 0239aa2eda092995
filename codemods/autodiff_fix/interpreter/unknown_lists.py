"""Lists and dicts that were made out of sight, and that the code in sight adds to."""

from __future__ import annotations

import ast

from autodiff_fix.execution.events import AppendToUnknown
from autodiff_fix.execution.values import NONE, Node, Op
from autodiff_fix.interpreter.machine import Call, Machine

# The cell of an argument that is added to, and so outlives the call.
COLLECTS = "<collects>"


def note_append(machine: Machine, receiver: Node, given: Call) -> None:
    """Besides the unknown call, since the receiver may be something other than a list."""
    match given.site.node:
        case ast.Call(ast.Attribute(expression, "append"), [_], []) if not given.is_open:
            if holder := _holder(receiver):
                note_collecting(holder)
                code = ast.unparse(expression)
                machine.access(AppendToUnknown, given.site, holder, code, given.first)


def note_collecting(receiver: Node) -> None:
    if holder := _holder(receiver):
        holder.cells[COLLECTS] = NONE


def _holder(receiver: Node) -> Node | None:
    """The argument, or an object's attribute, that it is or that has it under names and keys."""
    node = receiver.origin
    while node.whole and (node.op == Op.PART or isinstance(node.site.node, ast.Subscript)):
        node = node.whole
    return node if node.op in (Op.ARGUMENT, Op.PART) and not node.parents else None
