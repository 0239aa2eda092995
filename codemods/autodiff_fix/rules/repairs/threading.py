"""Turns a leaked attribute, global or list into return values and arguments."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.events import Access, Append, Escape
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.syntax import (
    COMPREHENSIONS,
    Definition,
    Site,
    has_unpacking,
    is_path,
    is_written,
    own_nodes,
)
from autodiff_fix.analysis.tensorflow.leaks import Slot
from autodiff_fix.analysis.values import Function, Instance, Scope, contents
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
from autodiff_fix.rules.repairs.naming import listed, unused_name


class _NoFix(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoFix


def related(slots: list[Slot]) -> list[list[Slot]]:
    """Slots that one function touches are repaired together."""
    groups: list[tuple[set[Site], list[Slot]]] = []
    for slot in slots:
        scopes = {each.site.scope for each in (*slot.leaks, *slot.reads) if each.context.trace}
        joined = [group for group in groups if group[0] & scopes]
        groups = [group for group in groups if group not in joined]
        groups.append(
            (scopes.union(*(g[0] for g in joined)), [*(s for g in joined for s in g[1]), slot])
        )
    return [members for _, members in groups]


@dataclass(eq=False)
class _Channel:
    """One slot, as the rewritten code passes it around."""

    slot: Slot
    name: str
    is_attribute: bool
    # For a list: the expression that the callers append to.
    appended_to: str = ""
    # The callers keep it in a local, since nothing else reads it.
    is_local: bool = False


@dataclass(eq=False)
class _Traced:
    function: Function
    trace: Trace
    takes: list[_Channel] = field(default_factory=list)
    gives: list[_Channel] = field(default_factory=list)
    mentions: dict[_Channel, list[Site]] = field(default_factory=dict)
    locals: dict[_Channel, str] = field(default_factory=dict)
    overrides: list[Function] = field(default_factory=list)
    calls: list[Site] = field(default_factory=list)


def threading_fix(facts: Facts, slots: list[Slot]) -> Fix | None:
    try:
        channels = [_channel(slot) for slot in slots]
        functions = _roles(facts, channels)
        for channel in channels:
            channel.is_local = _can_be_local(facts, channel, functions)
        changes = [change for each in functions for change in _inside(each)]
        changes += _at_callers(functions)
    except _NoFix:
        return None
    producers = listed([each.function.name for each in functions if each.gives])
    consumers = listed([each.function.name for each in functions if each.takes])
    description = f"return {listed([each.name for each in channels])} from {producers}"
    description += f", and pass it to {consumers}" if consumers else ", and store it at the call"
    is_silent = any(set(each.takes) & set(each.gives) for each in functions)
    return Fix(description, Safety.SAFE, tuple(changes), changes_results=is_silent)


def _channel(slot: Slot) -> _Channel:
    leak = slot.leaks[0]
    if isinstance(leak, Append):
        call = leak.site.node
        _require(
            isinstance(call, ast.Call)
            and isinstance(call.func, ast.Attribute)
            and call.func.attr == "append"
        )
        assert isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
        name = call.args[0].id if isinstance(call.args[0], ast.Name) else "entry"
        target = leak.site.at(call.func.value)
        _require(len({each.site for each in slot.leaks}) == 1 and is_path(target.node))
        return _Channel(slot, name, isinstance(target.node, ast.Attribute), target.code)
    _require(
        isinstance(leak.owner, Instance) or (isinstance(leak.owner, Scope) and leak.owner.is_module)
    )
    return _Channel(slot, leak.name, isinstance(leak.owner, Instance))


def _roles(facts: Facts, channels: list[_Channel]) -> list[_Traced]:
    found: dict[ast.AST, _Traced] = {}
    for channel in channels:
        slot = channel.slot
        accesses: list[Access] = (
            [*slot.leaks] if channel.appended_to else [*slot.writes, *slot.reads]
        )
        for access in accesses:
            if trace := access.context.trace:
                function = access.context.frame.function
                # It stands in the traced function itself, which only eager code calls.
                _require(
                    function
                    and trace.frame is access.context.frame
                    and not trace.implicit
                    and trace.caller.trace is None
                )
                assert function is not None
                _require(isinstance(function.node, Definition) and not function.wrapped)
                _require(
                    not channel.is_attribute
                    or channel.appended_to
                    or access.owner is access.context.frame.receiver
                )
                found.setdefault(function.node, _Traced(function, trace)).mentions.setdefault(
                    channel, []
                )
    for traced in found.values():
        for channel in traced.mentions:
            _take_part(traced, channel)
    for channel in channels:
        _drop_scratch(facts, channel, list(found.values()))
    for traced in found.values():
        if traced.takes or traced.gives:
            _find_callers(facts, traced)
    return sorted(found.values(), key=lambda each: each.function.site.span)


def _take_part(traced: _Traced, channel: _Channel) -> None:
    home = traced.function.site
    if channel.appended_to:
        call = channel.slot.leaks[0].site
        _require(call.parent == call.statement and _always_runs(call.statement, home))
        traced.mentions[channel] = [call]
        traced.gives.append(channel)
        traced.locals[channel] = unused_name(channel.name, home, traced.locals.values())
        return
    everywhere = (
        home.file.attributes(channel.name)
        if channel.is_attribute
        else home.file.names(channel.name)
    )
    mentions = sorted(
        (each for each in everywhere if each.is_inside(home)), key=lambda each: each.position
    )
    _require(all(each.scope == home for each in mentions))
    if channel.is_attribute:
        own = home.node.args.args[0].arg  # type: ignore[attr-defined]
        _require(all(each.code == f"{own}.{channel.name}" for each in mentions))
    traced.mentions[channel] = mentions
    taken = traced.locals.values()
    traced.locals[channel] = (
        unused_name(channel.name.strip("_"), home, taken) if channel.is_attribute else channel.name
    )
    writes = [each for each in mentions if is_written(each.node)]
    first = min(mentions, key=lambda each: (each.statement.position, is_written(each.node)))
    is_overwritten = first in writes and isinstance(
        first.statement.node, ast.Assign | ast.AnnAssign
    )
    if not (is_overwritten and _always_runs(first.statement, home)):
        traced.takes.append(channel)
    if writes:
        traced.gives.append(channel)
        has_initial_value = any(each.context.trace is None for each in channel.slot.writes)
        _require(channel not in traced.takes or has_initial_value)


def _always_runs(statement: Site, home: Site) -> bool:
    around = (
        each for each in statement.parent.ancestors() if each != home and each.is_inside(home)
    )
    return all(isinstance(each.node, ast.With) for each in around)


def _drop_scratch(facts: Facts, channel: _Channel, functions: list[_Traced]) -> None:
    """A function whose stored value nothing else uses needs only a local."""
    slot = channel.slot
    used = {store.site.scope for _, store in slot.misuses}
    is_driven = any(not getattr(store.owner, "imagined", False) for _, store in slot.misuses)
    givers = [each for each in functions if channel in each.gives]
    pure = [each for each in givers if all(is_written(m.node) for m in each.mentions[channel])]
    for traced in givers if pure and not channel.appended_to else ():
        is_unused = traced.function.site not in used or not is_driven
        if (
            traced not in pure
            and channel not in traced.takes
            and is_unused
            and not _has_eager_readers(facts, channel, functions)
        ):
            traced.gives.remove(channel)


def _has_eager_readers(facts: Facts, channel: _Channel, functions: list[_Traced]) -> bool:
    inside = {site for each in functions for site in each.mentions.get(channel, ())}
    mentions = facts.mentions(channel.name)
    others = [
        m
        for m in mentions
        if m not in inside and isinstance(m.node, ast.Attribute) == channel.is_attribute
    ]
    return any(not is_written(each.node) for each in others)


def _find_callers(facts: Facts, traced: _Traced) -> None:
    function, wrapper = traced.function, traced.trace.traced
    _require(
        not facts.unreadable_callers and not (traced.takes and "input_signature" in wrapper.options)
    )
    escapes = (v for run in facts.runs for each in run.all(Escape) for v in each.values)
    _require(not any(wrapper in contents(value) for value in escapes))
    traced.overrides = facts.relatives_of(function)
    _require(not (traced.overrides and traced.gives))
    binding = wrapper.site.statement.node
    aliases = [
        getattr(each, "id", None) or getattr(each, "attr", "")
        for each in getattr(binding, "targets", ())
    ]
    calls = facts.calls_of([function, *traced.overrides], aliases)
    _require(calls is not None)
    traced.calls = calls or []
    _require(not any(has_unpacking(call.node) for call in traced.calls if traced.takes))


def _can_be_local(facts: Facts, channel: _Channel, functions: list[_Traced]) -> bool:
    """Whether each call that takes the value directly follows one that gives it."""
    if (
        not channel.is_attribute
        or channel.appended_to
        or _has_eager_readers(facts, channel, functions)
    ):
        return False
    gives = [call for each in functions if channel in each.gives for call in each.calls]
    takes = [
        call
        for each in functions
        if channel in each.takes
        for call in each.calls
        if not _is_forwarding(each, call)
    ]
    if any(channel in each.takes and channel in each.gives for each in functions):
        return False
    if len({_receiver(call) for call in (*gives, *takes)}) > len(
        {call.scope for call in (*gives, *takes)}
    ):
        return False
    is_rebound = any(
        w.context.trace is None and w.site.scope.node.name != "__init__"
        for w in channel.slot.writes
        if isinstance(w.site.scope.node, Definition)
    )
    return (
        not is_rebound
        and all(
            any(
                _receiver(source) == _receiver(call)
                and (at := call.beside(source.statement))
                and at.line > source.line
                for source in gives
            )
            for call in takes
        )
        and all(any(call.scope == source.scope for call in takes) for source in gives)
    )


def _is_forwarding(traced: _Traced, call: Site) -> bool:
    return any(call.scope == each.site for each in (traced.function, *traced.overrides))


def _receiver(call: Site) -> str:
    function = call.node.func  # type: ignore[attr-defined]
    _require(isinstance(function, ast.Attribute))
    receiver = call.at(function.value)
    _require(is_path(receiver.node) or receiver.code == "super()")
    return "self" if receiver.code == "super()" else receiver.code


def _inside(traced: _Traced) -> list[Change]:
    home = traced.function.site
    assert isinstance(home.node, Definition)
    changes: list[Change] = []
    for function in (traced.function, *traced.overrides):
        changes += [AddParameter(function.site.span, traced.locals[each]) for each in traced.takes]
    returns = [home.at(node) for node in own_nodes(home.node) if isinstance(node, ast.Return)]
    last = home.at(home.node.body[-1])
    direct = _direct_return(traced, last) if not returns else None
    results = []
    for channel, mentions in traced.mentions.items():
        local = traced.locals[channel]
        if channel.appended_to:
            local, own = _instead_of_append(mentions[0], local)
            changes += own
        elif channel.is_attribute:
            changes += [Replace(each.span, local) for each in mentions if each != direct]
        else:
            changes += _without_global(home, channel.name)
        results += [local] * (channel in traced.gives)
    if direct and isinstance(last.node, ast.Assign):
        value = last.at(last.node.value).span
        opening = direct.span
        if opening.line == value.line and last.code.startswith(
            f"{direct.code} = {last.at(last.node.value).code[:1]}"
        ):
            changes.append(
                Replace(
                    type(opening)(
                        opening.path, opening.line, opening.column, value.line, value.column
                    ),
                    "return ",
                )
            )
            return changes
        changes.append(Replace(direct.span, results[0]))
    if results:
        changes += _returning(traced, returns, last, ", ".join(results))
    return changes


def _direct_return(traced: _Traced, last: Site) -> Site | None:
    """The store, if it is the last statement and can simply become the `return`."""
    if (
        len(traced.gives) != 1
        or not isinstance(last.node, ast.Assign)
        or len(last.node.targets) != 1
    ):
        return None
    channel, target = traced.gives[0], last.at(last.node.targets[0])
    return (
        target
        if channel.is_attribute and not channel.appended_to and target in traced.mentions[channel]
        else None
    )


def _instead_of_append(call: Site, local: str) -> tuple[str, list[Change]]:
    value = call.at(call.node.args[0])  # type: ignore[attr-defined]
    later = [
        each
        for each in call.file.names(value.code)
        if each.scope == call.scope and each.line > call.line
    ]
    if isinstance(value.node, ast.Name) and not any(is_written(each.node) for each in later):
        return value.code, [Remove(call.statement.span)]
    return local, [Replace(call.span, f"{local} = {value.code}")]


def _without_global(home: Site, name: str) -> list[Change]:
    changes: list[Change] = []
    for node in own_nodes(home.node):
        if isinstance(node, ast.Global) and name in node.names:
            rest = [each for each in node.names if each != name]
            span = home.at(node).span
            changes.append(Replace(span, f"global {', '.join(rest)}") if rest else Remove(span))
    return changes


def _returning(traced: _Traced, returns: list[Site], last: Site, results: str) -> list[Change]:
    _require(returns in ([], [last]))
    annotation = getattr(traced.function.node, "returns", None)
    changes: list[Change] = [Replace(last.at(annotation).span, "object")] if annotation else []
    value = getattr(last.node, "value", None)
    if not returns:
        return [*changes, Insert(Side.AFTER, last.span, f"return {results}")]
    if value is None:
        return [*changes, Replace(last.span, f"return {results}")]
    site = last.at(value)
    if isinstance(value, ast.Tuple) and (
        site.code.startswith("(") or not _is_unpacked_everywhere(traced, value)
    ):
        opening, closing = (
            ("", "")
            if site.code.startswith("(") and site.code.endswith(")") and _is_parenthesised(site)
            else ("(", ")")
        )
        return [*changes, Surround(site.span, opening, f"{closing}, {results}")]
    return [*changes, Surround(site.span, "", f", {results}")]


def _is_parenthesised(value: Site) -> bool:
    assert isinstance(value.node, ast.Tuple)
    return not value.node.elts or (
        value.at(value.node.elts[-1]).span.end_column != value.span.end_column
        and value.at(value.node.elts[0]).position != value.position
    )


def _is_unpacked_everywhere(traced: _Traced, value: ast.Tuple) -> bool:
    targets = [getattr(call.statement.node, "targets", [None])[0] for call in traced.calls]
    return all(
        isinstance(each, ast.Tuple) and len(each.elts) == len(value.elts) for each in targets
    )


def _at_callers(functions: list[_Traced]) -> list[Change]:
    changes: list[Change] = []
    for traced in functions:
        for call in traced.calls:
            for channel in traced.takes:
                name = traced.locals[channel]
                code = name if _is_forwarding(traced, call) else _holder(traced, channel, call)
                changes.append(
                    SetArgument(call.span, name if _needs_keyword(traced, call) else None, code)
                )
            if traced.gives:
                changes += _receiving(traced, call)
    return changes


def _needs_keyword(traced: _Traced, call: Site) -> bool:
    signatures = [each.node.args for each in (traced.function, *traced.overrides)]
    has_optional = any(s.defaults or s.vararg or s.kwonlyargs for s in signatures)
    return has_optional or bool(getattr(call.node, "keywords", ()))


def _holder(traced: _Traced, channel: _Channel, call: Site) -> str:
    """Where the caller keeps the value."""
    if channel.is_local:
        return unused_name(channel.name.strip("_"), call)
    if channel.is_attribute:
        return f"{_receiver(call)}.{channel.appended_to.partition('.')[2] or channel.name}"
    name = channel.appended_to or channel.name
    _require(call.file is traced.function.file and not call.scope.binds(name))
    return name


def _receiving(traced: _Traced, call: Site) -> list[Change]:
    statement = call.statement
    node = statement.node
    last = traced.function.node.body[-1]  # type: ignore[index]
    value = last.value if isinstance(last, ast.Return) else None
    changes: list[Change] = []
    targets: list[str] = []
    after: list[str] = []
    for channel in traced.gives:
        holder = _holder(traced, channel, call)
        if channel.appended_to:
            targets.append(unused_name(channel.name, call, targets))
            after.append(f"{holder}.append({targets[-1]})")
            continue
        targets.append(holder)
        scope = call.scope
        if not channel.is_attribute and isinstance(scope.node, Definition):
            _require(
                not any(
                    each.is_inside(scope) and each.line < call.line
                    for each in call.file.names(holder)
                )
            )
            changes.append(Insert(Side.BEFORE, statement.span, f"global {holder}"))
    if after:
        changes.append(Insert(Side.AFTER, statement.span, "\n".join(after)))
    joined = ", ".join(targets)
    if call.parent != statement or not isinstance(node, ast.Expr | ast.Assign):
        _require(value and not traced.takes and _is_evaluated_first(call))
        _require(not isinstance(value, ast.Tuple) or not _is_unpacked_everywhere(traced, value))
        result = unused_name(value.id if isinstance(value, ast.Name) else "result", call, targets)
        line = "\n".join([f"{result}, {joined} = {call.code}", *after])
        changes = changes[: len(changes) - bool(after)]
        return [*changes, Insert(Side.BEFORE, statement.span, line), Replace(call.span, result)]
    if isinstance(node, ast.Expr):
        return [
            *changes,
            Surround(call.span, f"{unused_name('_', call) + ', ' if value else ''}{joined} = ", ""),
        ]
    _require(value and isinstance(node, ast.Assign) and len(node.targets) == 1)
    assert isinstance(node, ast.Assign)
    target = statement.at(node.targets[0])
    is_flat = (
        isinstance(value, ast.Tuple)
        and _is_unpacked_everywhere(traced, value)
        and not traced.function.site.at(value).code.startswith("(")
    )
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
