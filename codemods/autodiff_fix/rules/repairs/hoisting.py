"""Gets a variable out of a trace: by making it a tensor, or by making it once."""

from __future__ import annotations

import ast

from autodiff_fix.analysis.events import Creation, Escape, Overwrite, Watch, Write
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.graph import is_uncut, is_unknown, upstream, wholes
from autodiff_fix.analysis.syntax import (
    LOOPS,
    Definition,
    Site,
    argument,
    is_written,
    last_name,
    names_read,
)
from autodiff_fix.analysis.tensorflow.creation import MadeEachTrace
from autodiff_fix.analysis.tensorflow.leaks import outlives_trace
from autodiff_fix.analysis.tensorflow.tapes import Life, lives_in
from autodiff_fix.analysis.values import (
    NONE,
    Const,
    Instance,
    Kind,
    Layer,
    Model,
    Node,
    Value,
    nodes_in,
)
from autodiff_fix.changes import Change, Insert, Move, Remove, RemoveArgument, Replace, Side
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks import hints, tensorflow
from autodiff_fix.rules.repairs.naming import Speller, snake_case, unused_name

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

    def holds(*values: Value) -> bool:
        return any(node.origin is variable for value in values for node in nodes_in(value))

    def is_applied(callee: str) -> bool:
        return hints.suggests_network(callee) or hints.suggests_loss(callee)

    if any(outlives_trace(write) and holds(write.value) for write in run.all(Write)):
        return None
    if any(holds(*each.values) and not is_applied(each.callee) for each in run.all(Escape)):
        return None
    name = _name_of(site)
    updates = _updates(found, name)
    asked = [life for life in lives_in(facts) if any(holds(*q.sources) for q in life.queries)]
    watches = _watches(found, name, asked)
    if updates is None or watches is None or _is_updated_on_tape(found, asked):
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


def _may_carry_gradient(initial: Node, variable: Node, found: MadeEachTrace) -> bool:
    if initial.origin.is_leaf:
        return True
    if not (variable.context.tapes or initial.origin.context.tapes):
        return False
    watched = {node.origin for watch in found.run.all(Watch) for node in watch.watched}
    return any(
        node.holder or node in watched or is_unknown(node)
        for node in upstream([initial], is_uncut)
        if is_uncut(node)
    )


def _name_of(site: Site) -> str:
    statement = site.parent.node
    is_plain = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    return last_name(statement.targets[0]) if is_plain and isinstance(statement, ast.Assign) else ""


def _updates(found: MadeEachTrace, name: str) -> list[Change] | None:
    """Rebinds the name where the variable was assigned to. `None` if it is needed as a variable."""
    site = found.site
    changes: list[Change] = []
    handled = set()
    for use in site.file.names(name):
        method = getattr(use.parent.node, "attr", None)
        if not use.is_inside(site.scope) or method is None or method in _TENSOR_ATTRIBUTES:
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
    updates = [each for each in found.run.all(Overwrite) if found.made in wholes(each.subject)]
    is_aliased = any(
        w.context.trace
        and w.site.parent != site.parent
        and any(n.origin is found.made for n in nodes_in(w.value))
        for w in found.run.all(Write)
    )
    return (
        changes
        if all(each.site in handled and not each.context.tapes for each in updates)
        and not (updates and is_aliased)
        else None
    )


def _is_updated_on_tape(found: MadeEachTrace, asked: list[Life]) -> bool:
    """Whether it is assigned between a recording and its query, and so names two tensors."""
    times = [each.time for each in found.run.all(Overwrite) if each.subject is found.made]
    return any(life.tape.time < time < life.queries[-1].time for life in asked for time in times)


def _watches(found: MadeEachTrace, name: str, asked: list[Life]) -> list[Change] | None:
    variable, statement = found.made, found.site.statement
    changes: list[Change] = []
    for life in asked:
        if any(node.origin is variable for watch in life.watches for node in watch.watched):
            continue
        block, store = life.block, life.variable
        if not (name and block and store) or life.tape.context.frame is not variable.context.frame:
            return None
        if variable.cells.get("trainable", NONE) == Const(False):
            return None
        if any(
            is_written(each.node) and each.parent != statement
            for each in block.file.names(name)
            if each.is_inside(block.scope)
        ):
            return None
        code = f"{store.name}.watch({name})"
        if statement.is_inside(block):
            changes.append(Insert(Side.AFTER, statement.span, code))
        else:
            changes.append(Insert(Side.BEFORE, block.child("body", 0).span, code))
    return changes


def hoisting_fix(facts: Facts, found: MadeEachTrace) -> Fix | None:
    site, made, context = found.site, found.made, found.made.context
    frame, scope = context.frame, found.site.scope
    repeats = (*LOOPS, ast.comprehension, ast.ListComp, ast.GeneratorExp)
    if not isinstance(scope.node, Definition) or any(
        isinstance(e.node, repeats) for e in site.ancestors() if e.is_inside(scope)
    ):
        return None
    receiver = frame.receiver
    own = next(iter(frame.arguments), "") if receiver else ""
    if any(scope.binds(name) for name in names_read(site.node) - {own}):
        return None
    is_layer = isinstance(made, Model) and not getattr(made, "is_metric", False)
    is_stateless = isinstance(made, Layer) and is_layer and not made.has_weights
    # A helper that is called twice makes two layers, which must not become one.
    same_trace = [
        c
        for c in found.run.all(Creation)
        if c.site == found.creation.site and c.context.trace is found.creation.context.trace
    ]
    is_call = scope.node.name in ("call", "__call__")
    is_once = is_call or len(same_trace) == 1
    if isinstance(receiver, Instance):
        changes = _to_initialiser(facts, found, receiver, own)
        is_called_once = (
            frame.function is not None and len(facts.calls_of([frame.function]) or ()) == 1
        )
        is_single = is_called_once and context.rounds == found.trace.caller.rounds
        is_safe = is_layer and (is_call or is_stateless or is_single or frame is found.trace.frame)
    else:
        changes = _above_function(found, scope)
        is_safe = is_stateless
    if changes is None or not is_once:
        return None
    description = f"make `{site.text}` once" + (
        "" if is_safe else ", so that it keeps its state from call to call"
    )
    return Fix(
        description, Safety.SAFE if is_safe else Safety.UNSAFE, tuple(changes), changes_results=True
    )


def _to_initialiser(
    facts: Facts, found: MadeEachTrace, receiver: Instance, own: str
) -> list[Change] | None:
    site = found.site
    holder = site.scope.parent
    initialiser = next(
        (n for n in getattr(holder.node, "body", ()) if getattr(n, "name", "") == "__init__"), None
    )
    if not isinstance(initialiser, Definition) or initialiser.args.args[0].arg != own:
        return None
    if any(isinstance(node, ast.Return) for node in ast.walk(initialiser)):
        return None
    for each in site.walk():
        if isinstance(each.node, ast.Name) and each.node.id == own:
            stores = [
                m
                for m in facts.mentions(getattr(each.parent.node, "attr", ""))
                if isinstance(m.node, ast.Attribute) and is_written(m.node)
            ]
            if not stores or not all(m.scope.node is initialiser for m in stores):
                return None
        elif isinstance(each.node, ast.Name) and holder.at(initialiser).binds(each.node.id):
            return None
    statement, last = site.statement, holder.at(initialiser.body[-1])
    target = getattr(statement.node, "targets", [None])[0]
    if site.parent == statement and isinstance(target, ast.Attribute):
        return [Move(statement.span, Side.AFTER, last.span)]
    name = _name_of(site) or snake_case(last_name(site.node))
    while (
        site.file.attributes(name)
        or name in receiver.cells
        or any(name in c.members for c in receiver.of.lineage)
    ):
        name += "_layer" if not name.endswith("_layer") else "_"
    return [
        Insert(Side.AFTER, last.span, f"{own}.{name} = {site.code}"),
        Replace(site.span, f"{own}.{name}"),
    ]


def _above_function(found: MadeEachTrace, scope: Site) -> list[Change] | None:
    site, statement = found.site, found.site.statement
    if not isinstance(scope.parent.node, ast.Module | Definition):
        return None
    # What it is made from must exist above the function already.
    later = (each for name in names_read(site.node) for each in site.file.names(name))
    if any(
        is_written(each.node) and each.line > scope.line and each.scope == scope.scope
        for each in later
    ):
        return None
    name = _name_of(site)
    writes = [
        each for each in site.file.names(name) if is_written(each.node) and each.is_inside(scope)
    ]
    if (
        name
        and len(writes) == 1
        and name not in site.file.defined_names
        and not any(not e.is_inside(scope) for e in site.file.names(name))
    ):
        return [Insert(Side.BEFORE, scope.span, f"{statement.code}\n\n"), Remove(statement.span)]
    name = unused_name(snake_case(last_name(site.node)), scope.scope)
    return [Insert(Side.BEFORE, scope.span, f"{name} = {site.code}\n\n"), Replace(site.span, name)]
