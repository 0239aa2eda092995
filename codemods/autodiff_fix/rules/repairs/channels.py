"""Which traced functions give and take a leaked value, and who calls them."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from autodiff_fix.analysis.call_sites import relatives_of
from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.events import Access, Append, Read
from autodiff_fix.analysis.facts import Facts, derived, derived_for
from autodiff_fix.analysis.runs import grouped
from autodiff_fix.analysis.syntax import (
    Definition,
    Site,
    has_unpacking,
    is_path,
    is_written,
    last_name,
    parameters,
)
from autodiff_fix.analysis.tensorflow.leaks import Slot
from autodiff_fix.analysis.tensorflow.traces import traces_by_site
from autodiff_fix.analysis.values import (
    NONE,
    Function,
    Instance,
    Items,
    Kind,
    Node,
    Op,
    Scope,
    Table,
    Value,
    contents,
    nodes_in,
    options_of,
)
from autodiff_fix.rules.repairs.callers import calls_of_traced, receiver_of, require
from autodiff_fix.rules.repairs.naming import unused_name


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
class Channel:
    """One slot, as the rewritten code passes it around."""

    slot: Slot
    name: str
    is_attribute: bool
    # For a list or a dict: the container, and how the callers put a value into it.
    container: str = ""
    putting: str = ""
    # The callers keep it in a local, since nothing else reads it.
    is_local: bool = False


@dataclass(eq=False)
class Party:
    """A traced function that gives or takes some of the channels."""

    function: Function
    trace: Trace
    takes: list[Channel] = field(default_factory=list)
    gives: list[Channel] = field(default_factory=list)
    mentions: dict[Channel, list[Site]] = field(default_factory=dict)
    locals: dict[Channel, str] = field(default_factory=dict)
    # Those that a helper stores on `self`, where it can read them for its `return`.
    passes_on: list[Channel] = field(default_factory=list)
    overrides: list[Function] = field(default_factory=list)
    calls: list[Site] = field(default_factory=list)


def channel_for(slot: Slot) -> Channel:
    leak = slot.leaks[0]
    require(all(_comes_back_unchanged(each.value) for each in slot.leaks))
    require(not any(node.origin.is_leaf for each in slot.writes for node in nodes_in(each.value)))
    if isinstance(leak.owner, Instance | Scope):
        return Channel(slot, leak.name, isinstance(leak.owner, Instance))
    site, statement = leak.site, leak.site.statement.node
    require(
        len({each.site for each in slot.leaks}) == 1
        and not any(r.context.trace for r in slot.reads)
    )
    if isinstance(leak, Append):
        require(isinstance(statement, ast.Expr) and last_name(site.node) == "append")
        container, putting = site.child("func").child("value"), ".append({})"
    else:
        require(
            isinstance(statement, ast.Assign)
            and statement.targets == [site.node]
            and is_path(site.node)
        )
        container, putting = site.child("value"), f"[{site.child('slice').code}] = {{}}"
    require(is_path(container.node))
    value = stored_by(site).node
    name = value.id if isinstance(value, ast.Name) else "entry"
    return Channel(slot, name, "." in container.code, container.code, putting)


def _comes_back_unchanged(value: Value) -> bool:
    """A traced function returns the variables, numbers and strings in a container as tensors."""
    containers = (each for _, each in options_of(value) if isinstance(each, Items | Table))
    return all(
        item.kind is not Kind.NUMBER and item.origin.op not in (Op.WEIGHT, Op.WEIGHTS)
        if isinstance(item, Node)
        else item == NONE
        for container in containers
        for item in contents(container)
    )


def stored_by(put: Site) -> Site:
    return put.child("args", 0) if isinstance(put.node, ast.Call) else put.statement.child("value")


def parties_to(facts: Facts, channels: list[Channel]) -> list[Party]:
    found: dict[ast.AST, Party] = {}
    for channel in channels:
        slot = channel.slot
        require(not channel.container or not _is_read_while_tracing(facts, slot.leaks[0]))
        accesses: list[Access] = [*slot.leaks] if channel.container else [*slot.writes, *slot.reads]
        for access in accesses:
            trace = access.context.trace
            if trace and trace.frame and trace.frame is not access.context.frame:
                function = trace.frame.function
                require(function and _is_left_by_helper(channel, trace))
                assert function is not None
                party = found.setdefault(function.node, Party(function, trace))
                party.passes_on.append(channel)
            elif trace:
                function = access.context.frame.function
                # It stands in the traced function itself, which only eager code calls.
                require(
                    function
                    and trace.frame is access.context.frame
                    and not trace.implicit
                    and trace.caller.trace is None
                )
                assert function is not None
                require(isinstance(function.node, Definition) and not function.wrapped)
                require(
                    not channel.is_attribute
                    or channel.container
                    or access.owner is access.context.frame.receiver
                )
                found.setdefault(function.node, Party(function, trace)).mentions.setdefault(
                    channel, []
                )
    for traced in found.values():
        for channel in dict.fromkeys(traced.passes_on):
            traced.mentions.pop(channel, None)
            traced.gives.append(channel)
        for channel in traced.mentions:
            _take_part(traced, channel)
    for channel in channels:
        _drop_scratch(facts, channel, list(found.values()))
    for traced in found.values():
        if traced.takes or traced.gives:
            _find_callers(facts, traced)
    return sorted(found.values(), key=lambda each: each.function.site.span)


def _take_part(traced: Party, channel: Channel) -> None:
    home = traced.function.site
    if channel.container:
        call = channel.slot.leaks[0].site
        require(call.parent == call.statement and _always_runs(call.statement, home))
        traced.mentions[channel] = [call]
        traced.gives.append(channel)
        traced.locals[channel] = unused_name(channel.name, home, traced.locals.values())
        return
    mentions = home.attributes(channel.name) if channel.is_attribute else home.names(channel.name)
    require(mentions and all(each.scope == home for each in mentions))
    if channel.is_attribute:
        own = parameters(traced.function.node)[0]
        require(all(each.code == f"{own}.{channel.name}" for each in mentions))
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
        require(channel not in traced.takes or has_initial_value)


def _always_runs(statement: Site, home: Site) -> bool:
    around = (
        each for each in statement.parent.ancestors() if each != home and each.is_inside(home)
    )
    return all(isinstance(each.node, ast.With) for each in around)


def _drop_scratch(facts: Facts, channel: Channel, functions: list[Party]) -> None:
    """A function whose stored value nothing else uses needs only a local."""
    slot = channel.slot
    used = {store.site.scope for _, store in slot.misuses}
    is_driven = any(not getattr(store.owner, "imagined", False) for _, store in slot.misuses)
    givers = [each for each in functions if channel in each.gives and channel in each.mentions]
    pure = [each for each in givers if all(is_written(m.node) for m in each.mentions[channel])]
    for traced in givers if pure and not channel.container else ():
        is_unused = traced.function.site not in used or not is_driven
        if (
            traced not in pure
            and channel not in traced.takes
            and is_unused
            and not _has_eager_readers(facts, channel, functions)
        ):
            traced.gives.remove(channel)


def _has_eager_readers(facts: Facts, channel: Channel, functions: list[Party]) -> bool:
    inside = {site for each in functions for site in each.mentions.get(channel, ())}
    return any(
        each not in inside and isinstance(each.node, ast.Attribute) == channel.is_attribute
        for each in _reads_of(facts, channel.name)
    )


@derived_for
def _reads_of(facts: Facts, name: str) -> list[Site]:
    return [each for each in facts.mentions(name) if not is_written(each.node)]


def _find_callers(facts: Facts, traced: Party) -> None:
    require(not (traced.takes and "input_signature" in traced.trace.traced.options))
    for channel in traced.takes:
        # A call that comes before the first store has nothing to pass.
        stored = min(each.time for each in channel.slot.writes)
        calls = traces_by_site(facts)[traced.trace.traced.site]
        require(all(run.is_open or trace.ended > stored for run, trace in calls))
    traced.overrides = relatives_of(facts, traced.function)
    require(not (traced.overrides and traced.gives))
    traced.calls = calls_of_traced(facts, traced.trace, [traced.function, *traced.overrides])
    require(not any(has_unpacking(call.node) for call in traced.calls if traced.takes))


def can_be_local(facts: Facts, channel: Channel, functions: list[Party]) -> bool:
    """Whether each call that takes the value directly follows one that gives it."""
    if (
        not channel.is_attribute
        or channel.container
        or _has_eager_readers(facts, channel, functions)
    ):
        return False
    if any(channel in each.passes_on for each in functions):
        return False
    gives = [call for each in functions if channel in each.gives for call in each.calls]
    takes = [
        call
        for each in functions
        if channel in each.takes
        for call in each.calls
        if not is_forwarding(each, call)
    ]
    if any(channel in each.takes and channel in each.gives for each in functions):
        return False
    if len({receiver_of(call) for call in (*gives, *takes)}) > len(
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
                receiver_of(source) == receiver_of(call)
                and (at := call.beside(source.statement))
                and at.line > source.line
                for source in gives
            )
            for call in takes
        )
        and all(any(call.scope == source.scope for call in takes) for source in gives)
    )


def is_forwarding(traced: Party, call: Site) -> bool:
    return any(call.scope == each.site for each in (traced.function, *traced.overrides))


def _is_left_by_helper(channel: Channel, trace: Trace) -> bool:
    """Whether the traced method always ends with the attribute set, before any use of it."""
    slot = channel.slot
    own = sorted(
        (a for a in (*slot.writes, *slot.reads) if a.context.trace is trace), key=lambda a: a.time
    )
    is_plain = not trace.implicit and trace.caller.trace is None and not channel.container
    is_own = trace.frame is not None and own[0].owner is trace.frame.receiver
    return is_plain and is_own and own[0] in slot.leaks and own[0].guard == trace.guard


def _is_read_while_tracing(facts: Facts, put: Access) -> bool:
    """Whether traced code does more with the container than put the value in."""
    return not all(_is_receiver(read, put.site) for read in _traced_reads(facts).get(put.owner, ()))


@derived
def _traced_reads(facts: Facts) -> dict[Value, set[Site]]:
    reads = (read for run in facts.runs for read in run.all(Read) if read.context.trace)
    by_value = grouped(reads, lambda read: [read.value])
    return {value: {read.site for read in some} for value, some in by_value.items()}


def _is_receiver(read: Site, put: Site) -> bool:
    return read.is_inside(put) and not read.is_inside(stored_by(put))
