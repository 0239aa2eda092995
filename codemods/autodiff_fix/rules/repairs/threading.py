"""Turns a leaked attribute, global or list into return values and arguments."""

from __future__ import annotations

import ast
from dataclasses import replace

from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.syntax import (
    COMPREHENSIONS,
    Definition,
    Site,
    is_written,
    last_name,
    own_nodes,
    parameters,
)
from autodiff_fix.analysis.tensorflow.leaks import Slot
from autodiff_fix.analysis.values import Scope
from autodiff_fix.changes import (
    AddParameter,
    Change,
    Insert,
    Remove,
    Replace,
    SetArgument,
    Side,
    Surround,
)
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.rules.repairs.callers import (
    NoFix,
    is_shadowed,
    needs_keyword,
    receiver_of,
    require,
)
from autodiff_fix.rules.repairs.channels import (
    Channel,
    Party,
    can_be_local,
    channel_for,
    is_forwarding,
    parties_to,
    stored_by,
)
from autodiff_fix.rules.repairs.naming import listed, unused_name


def threading_fix(facts: Facts, slots: list[Slot]) -> Fix | None:
    try:
        # A list that is replaced by a new one is still filled at one place.
        channels = list({slot.leaks[0].site: channel_for(slot) for slot in slots}.values())
        functions = parties_to(facts, channels)
        for channel in channels:
            channel.is_local = can_be_local(facts, channel, functions)
        changes = [change for each in functions for change in _inside(each)]
        changes += _at_callers(functions)
    except NoFix:
        return None
    producers = listed([each.function.name for each in functions if each.gives])
    consumers = listed([each.function.name for each in functions if each.takes])
    description = f"return {listed([each.name for each in channels])} from {producers}"
    description += f", and pass it to {consumers}" if consumers else ", and store it at the call"
    is_silent = any(set(each.takes) & set(each.gives) for each in functions)
    return Fix(description, Safety.SAFE, tuple(changes), changes_results=is_silent)


def _inside(traced: Party) -> list[Change]:
    home = traced.function.site
    assert isinstance(home.node, Definition)
    changes: list[Change] = []
    for function in (traced.function, *traced.overrides):
        changes += [AddParameter(function.site.span, traced.locals[each]) for each in traced.takes]
    returns = [home.at(node) for node in own_nodes(home.node) if isinstance(node, ast.Return)]
    last = home.at(home.node.body[-1])
    direct = _direct_return(traced, last) if not returns else None
    own_name = parameters(home.node)[:1]
    results = [f"{own_name[0]}.{each.name}" for each in dict.fromkeys(traced.passes_on)]
    for channel, mentions in traced.mentions.items():
        local = traced.locals[channel]
        if channel.container:
            local, own = _instead_of_append(mentions[0], local)
            changes += own
        elif channel.is_attribute:
            changes += [Replace(each.span, local) for each in mentions if each != direct]
        else:
            changes += _without_global(home, channel.name)
        results += [local] * (channel in traced.gives)
    if direct:
        value = last.child("value").span
        return [*changes, Replace(replace(direct.span, end_column=value.column), "return ")]
    if results:
        changes += _returning(traced, returns, last, ", ".join(results))
    return changes


def _direct_return(traced: Party, last: Site) -> Site | None:
    """The store, if it is the last statement and can simply become the `return`."""
    if len(traced.gives) != 1 or traced.passes_on or not isinstance(last.node, ast.Assign):
        return None
    channel, target, value = traced.gives[0], last.child("targets", 0), last.child("value")
    is_store = channel.is_attribute and not channel.container and target in traced.mentions[channel]
    line = last.file.source.lines[last.line - 1]
    gap = line[target.span.end_column - 1 : value.span.column - 1]
    has_annotation = getattr(traced.function.node, "returns", None)
    return (
        target
        if is_store and value.line == last.line and gap.strip() == "=" and not has_annotation
        else None
    )


def _instead_of_append(call: Site, local: str) -> tuple[str, list[Change]]:
    value = stored_by(call)
    later = [
        each
        for each in call.scope.names(value.code)
        if each.scope == call.scope and each.line > call.line
    ]
    if isinstance(value.node, ast.Name) and not any(is_written(each.node) for each in later):
        return value.code, [Remove(call.statement.span)]
    return local, [Replace(call.statement.span, f"{local} = {value.code}")]


def _without_global(home: Site, name: str) -> list[Change]:
    changes: list[Change] = []
    for node in own_nodes(home.node):
        if isinstance(node, ast.Global | ast.Nonlocal) and name in node.names:
            rest = [each for each in node.names if each != name]
            span = home.at(node).span
            changes.append(
                Replace(span, f"{type(node).__name__.lower()} {', '.join(rest)}")
                if rest
                else Remove(span)
            )
    return changes


def _returning(traced: Party, returns: list[Site], last: Site, results: str) -> list[Change]:
    require(returns in ([], [last]))
    annotation = getattr(traced.function.node, "returns", None)
    changes: list[Change] = [Replace(last.at(annotation).span, "object")] if annotation else []
    value = getattr(last.node, "value", None)
    require(not isinstance(value, ast.Tuple) or len(value.elts) != 1)
    if not returns:
        return [*changes, Insert(Side.AFTER, last.span, f"return {results}")]
    if value is None:
        return [*changes, Replace(last.span, f"return {results}")]
    site = last.at(value)
    if _is_bare_tuple(site) and not _is_flattened(traced):
        return [*changes, Surround(site.span, "(", f"), {results}")]
    return [*changes, Surround(site.span, "", f", {results}")]


def _is_bare_tuple(value: Site) -> bool:
    """Whether it is written like `a, b`, so that one more item would lengthen it."""
    span = value.span
    lines = value.file.source.lines[span.line - 1 : span.end_line]
    lines[-1] = lines[-1][: span.end_column - 1]
    text = "\n".join(lines)[span.column - 1 :]
    require(not text.endswith(","))
    longer = ast.parse(f"[{text}, _]", mode="eval").body
    return isinstance(longer, ast.List) and len(longer.elts) > 2


def _is_flattened(traced: Party) -> bool:
    """Whether the new results can join a returned tuple, since every caller unpacks it."""
    last = traced.function.site.child("body", -1)
    value = getattr(last.node, "value", None)
    if not isinstance(value, ast.Tuple) or not _is_bare_tuple(last.at(value)):
        return False
    targets = [getattr(call.parent.node, "targets", [None])[0] for call in traced.calls]
    return all(
        isinstance(each, ast.Tuple) and len(each.elts) == len(value.elts) for each in targets
    )


def _at_callers(functions: list[Party]) -> list[Change]:
    changes: list[Change] = []
    for traced in functions:
        for call in traced.calls:
            for channel in traced.takes:
                name = traced.locals[channel]
                code = name if is_forwarding(traced, call) else _holder(traced, channel, call)
                is_named = needs_keyword([traced.function, *traced.overrides], call)
                changes.append(SetArgument(call.span, name if is_named else None, code))
            if traced.gives:
                changes += _receiving(traced, call)
    return changes


def _holder(traced: Party, channel: Channel, call: Site) -> str:
    """Where the caller keeps the value."""
    if channel.is_local:
        return unused_name(channel.name.strip("_"), call)
    if channel.is_attribute:
        return f"{receiver_of(call)}.{channel.container.partition('.')[2] or channel.name}"
    name = channel.container or channel.name
    if _is_called_through_its_module(traced, channel, call):
        return f"{receiver_of(call)}.{name}"
    is_beside = call.scope == traced.function.site.scope
    is_global = traced.function.closure.is_module and not call.scope.binds(name)
    require(call.file is traced.function.file and (is_beside or is_global))
    require(not is_shadowed(name, call))
    return name


def _is_called_through_its_module(traced: Party, channel: Channel, call: Site) -> bool:
    """As in `engine.step(x)` from another file, where the value is a global of `engine`."""
    function = traced.function
    module = getattr(call.child("func").node, "value", call.node)
    return (
        call.file is not function.file
        and function.closure.is_module
        and channel.slot.leaks[0].owner is function.closure
        and module is not call.node
        and last_name(module) == function.file.path.stem
    )


def _receiving(traced: Party, call: Site) -> list[Change]:
    statement = call.statement
    node = statement.node
    last = traced.function.site.child("body", -1).node
    value = last.value if isinstance(last, ast.Return) else None
    changes: list[Change] = []
    targets: list[str] = []
    after: list[str] = []
    for channel in traced.gives:
        holder = _holder(traced, channel, call)
        if channel.container:
            targets.append(unused_name(channel.name, call, targets))
            after.append(holder + channel.putting.replace("{}", targets[-1]))
            continue
        targets.append(holder)
        scope = call.scope
        owner = channel.slot.leaks[0].owner
        if isinstance(owner, Scope) and scope != owner.site and holder.isidentifier():
            require(owner.is_module)
            require(not any(each.line < call.line for each in scope.names(holder)))
            changes.append(Insert(Side.BEFORE, statement.span, f"global {holder}"))
    if after:
        changes.append(Insert(Side.AFTER, statement.span, "\n".join(after)))
    joined = ", ".join(targets)
    if call.parent != statement or not isinstance(node, ast.Expr | ast.Assign):
        require(value and not traced.takes and _is_evaluated_first(call))
        result = unused_name(value.id if isinstance(value, ast.Name) else "result", call, targets)
        line = "\n".join([f"{result}, {joined} = {call.code}", *after])
        changes = changes[: len(changes) - bool(after)]
        return [*changes, Insert(Side.BEFORE, statement.span, line), Replace(call.span, result)]
    if isinstance(node, ast.Expr):
        return [
            *changes,
            Surround(call.span, f"{unused_name('_', call) + ', ' if value else ''}{joined} = ", ""),
        ]
    require(value and isinstance(node, ast.Assign) and len(node.targets) == 1)
    assert isinstance(node, ast.Assign)
    target = statement.at(node.targets[0])
    is_flat = _is_flattened(traced)
    if isinstance(target.node, ast.Tuple):
        elements = ", ".join(target.at(each).code for each in target.node.elts)
        return [
            *changes,
            Replace(target.span, f"{elements if is_flat else f'({elements})'}, {joined}"),
        ]
    return [*changes, Surround(target.span, "", f", {joined}")]


def _is_evaluated_first(call: Site) -> bool:
    """Whether the call can be lifted out of its statement with nothing else changing."""
    statement = call.statement
    around = [each for each in call.ancestors() if each.is_inside(statement)]
    is_plain = isinstance(statement.node, ast.Expr | ast.Assign | ast.AugAssign | ast.Return)
    is_conditional = any(
        isinstance(e.node, (*COMPREHENSIONS, ast.IfExp, ast.BoolOp, ast.Lambda)) for e in around
    )
    others = [
        e
        for e in statement.walk()
        if isinstance(e.node, ast.Call) and e not in around and e.position < call.position
    ]
    return is_plain and not is_conditional and not others
