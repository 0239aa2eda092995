"""Turns a variable that need not outlive its call into a plain tensor."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.call_sites import is_called_only_in_sight
from autodiff_fix.analysis.events import Escape, Overwrite, Watch, Write
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.graph import is_uncut, is_unknown, upstream, wholes
from autodiff_fix.analysis.syntax import (
    argument,
    is_written,
)
from autodiff_fix.analysis.tensorflow.creation import MadeEachTrace, creations_like
from autodiff_fix.analysis.tensorflow.leaks import outlives_trace
from autodiff_fix.analysis.tensorflow.tapes import Life, lives_asking_for
from autodiff_fix.analysis.values import (
    NONE,
    Const,
    Kind,
    Node,
    contents,
    identity,
    nodes_in,
)
from autodiff_fix.changes import Change, Insert, RemoveArgument, Replace, Side
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks import hints, tensorflow
from autodiff_fix.rules.repairs.naming import Speller, assigned_name

_UPDATES = {"assign": "{value}", "assign_add": "{name} + {value}", "assign_sub": "{name} - {value}"}
_TENSOR_ATTRIBUTES = ("shape", "dtype")


def tensor_fix(facts: Facts, found: MadeEachTrace) -> Fix | None:
    variable, site, run = found.made, found.site, found.run
    call, initial = site.node, argument(site.node, 0, "initial_value")
    if not isinstance(variable, Node) or not isinstance(call, ast.Call) or initial is None:
        return None
    options = [each for each in call.keywords if each.arg not in ("initial_value", "trainable")]
    if len(call.args) > 1 or isinstance(initial, ast.Lambda):
        return None
    if not {each.arg for each in options} <= tensorflow.CONSTANT_ARGUMENTS:
        return None

    def is_applied(callee: str) -> bool:
        return hints.suggests_network(callee) or hints.suggests_loss(callee)

    if any(map(outlives_trace, run.holding(Write, variable))):
        return None
    if not all(is_applied(each.callee) for each in run.holding(Escape, variable)):
        return None
    if facts.mentions(tensorflow.LISTS_WATCHED_VARIABLES):
        return None
    if _goes_to_other_callers(facts, found):
        return None
    name = assigned_name(site)
    updates = _updates(found, name)
    asked = lives_asking_for(facts, variable)
    watches = _watches(found, name, asked)
    if updates is None or watches is None or _is_updated_on_tape(found, asked):
        return None
    if not (updates or asked) and _may_be_a_weight(variable, initial):
        return None
    inputs = nodes_in(variable.cells["initial_value"])
    # A variable cuts the gradient to its initial value, and a tensor would not.
    if any(_may_carry_gradient(node, variable, found) for node in inputs):
        return None
    # A conversion gives the very same tensor, whose other uses would then be watched too.
    is_copied = bool(asked) and any(node.kind in (Kind.TENSOR, Kind.UNKNOWN) for node in inputs)
    maker = "identity" if is_copied else "convert_to_tensor" if inputs else "constant"
    spell, closing = Speller(), ""
    function = spell(site.file, f"tensorflow.{maker}")
    if is_copied and any(each.arg == "dtype" for each in options):
        function, closing = f"{function}({spell(site.file, 'tensorflow.convert_to_tensor')}", ")"
    changes = spell.imports
    if call.args and not closing:
        changes.append(Replace(site.child("func").span, function))
        flags = (each.value for each in call.keywords if each.arg == "trainable")
        changes += [RemoveArgument(site.span, site.at(each).span) for each in flags]
    else:
        given = [site.at(initial).code, *(site.at(each).code for each in options)]
        changes.append(Replace(site.span, f"{function}({', '.join(given)}){closing}"))
    description = f"make `{name or site.text}` a plain tensor" + ", and watch it" * bool(watches)
    return Fix(description, Safety.SAFE, (*changes, *updates, *watches))


def _may_be_a_weight(variable: Node, initial: ast.expr) -> bool:
    """A layer makes a variable that it only reads so as to have it trained."""
    is_in_layer = getattr(variable.context.frame.receiver, "is_network", False)
    is_trainable = variable.cells.get("trainable", NONE) != Const(False)
    return is_in_layer and is_trainable and not isinstance(initial, ast.Name)


def _goes_to_other_callers(facts: Facts, found: MadeEachTrace) -> bool:
    """Whether a helper returns it, also to code that may need it as a variable."""
    frame = found.creation.context.frame
    is_returned = found.made in map(identity, contents(frame.result or NONE))
    if frame is found.trace.frame or not is_returned:
        return False
    is_eager = any(each.context.trace is None for each in creations_like(facts, found.creation))
    return is_eager or not is_called_only_in_sight(facts, found.site.scope)


def _may_carry_gradient(initial: Node, variable: Node, found: MadeEachTrace) -> bool:
    if initial.origin.is_leaf:
        return True
    if not (variable.context.tapes or initial.origin.context.tapes):
        return False
    tapes = (*variable.context.tapes, *initial.origin.context.tapes)
    watches = found.run.between(Watch, min(tape.time for tape in tapes), variable.time)
    watched = {node.origin for watch in watches for node in watch.watched}
    return any(
        node.holder or node in watched or is_unknown(node)
        for node in upstream([initial], is_uncut)
        if is_uncut(node)
    )


def _updates(found: MadeEachTrace, name: str) -> list[Change] | None:
    """Rebinds the name where the variable was assigned to. `None` if it is needed as a variable."""
    site = found.site
    changes: list[Change] = []
    handled = set()
    for use in site.scope.names(name):
        method = getattr(use.parent.node, "attr", None)
        if method is None or method in _TENSOR_ATTRIBUTES:
            continue
        call = use.parent.parent
        if method in ("read_value", "value") and isinstance(call.node, ast.Call):
            changes.append(Replace(call.span, name))
            continue
        value = argument(call.node, 0, "")
        if (
            method not in _UPDATES
            or value is None
            or not isinstance(call.parent.node, ast.Expr)
            or use.scope != site.scope
        ):
            return None
        code = use.at(value).code
        is_atom = isinstance(
            value, ast.Name | ast.Call | ast.Attribute | ast.Subscript
        ) or isinstance(getattr(value, "op", None), ast.Mult | ast.Div)
        if method == "assign" and not isinstance(value, ast.Call | ast.BinOp):
            return None
        changes.append(
            Replace(
                call.span,
                f"{name} = "
                + _UPDATES[method].format(
                    name=name, value=code if is_atom or method == "assign" else f"({code})"
                ),
            )
        )
        handled.add(call)
    during = found.run.during(Overwrite, found.trace.outermost)
    updates = [each for each in during if found.made in wholes(each.subject)]
    stores = found.run.holding(Write, found.made)
    is_aliased = any(each.context.trace and each.site.parent != site.parent for each in stores)
    return (
        changes
        if all(each.site in handled and not each.context.tapes for each in updates)
        and not (updates and is_aliased)
        else None
    )


def _is_updated_on_tape(found: MadeEachTrace, asked: list[Life]) -> bool:
    """Whether it is assigned between a recording and its query, and so names two tensors."""
    times = [each.time for each in found.run.about(Overwrite, found.made)]
    return any(life.tape.time < time < life.queries[-1].time for life in asked for time in times)


def _watches(found: MadeEachTrace, name: str, asked: list[Life]) -> list[Change] | None:
    variable, statement = found.made, found.site.statement
    changes: list[Change] = []
    for life in asked:
        if life.resets or len(life.enters) > 1:
            return None  # A tape that starts afresh forgets what it was told to watch.
        if any(node.origin is variable for watch in life.watches for node in watch.watched):
            continue
        block, store = life.block, life.variable
        if not (name and block and store) or life.tape.context.frame is not variable.context.frame:
            return None
        if variable.cells.get("trainable", NONE) == Const(False):
            return None
        if any(
            is_written(each.node) and each.parent != statement for each in block.scope.names(name)
        ):
            return None
        code = f"{store.name}.watch({name})"
        if statement.is_inside(block):
            changes.append(Insert(Side.AFTER, statement.span, code))
        else:
            changes.append(Insert(Side.BEFORE, block.child("body", 0).span, code))
    return changes
