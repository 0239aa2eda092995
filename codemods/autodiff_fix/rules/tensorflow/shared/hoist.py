"""Gets a variable, a layer or an optimizer out of a trace or a `call`, by making it once."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from autodiff_fix.changes import Change, Insert, Move, Remove, Replace, Side
from autodiff_fix.execution.bindings import stores_of_attribute, variable_in
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import HeapObject, Instance, Model
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks.common.call_sites import calls_of
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.keras.facts.variable_creation import MadeEachTrace, creations_like
from autodiff_fix.frameworks.tensorflow.events import Creation
from autodiff_fix.rules.records import Declined
from autodiff_fix.rules.shared.naming import assigned_name, numbered, snake_case, unused_name
from autodiff_fix.sources.ast_queries import LOOPS, Definition, is_written, last_name, names_read
from autodiff_fix.sources.sites import Site


def hoisting_fix(facts: Facts, found: MadeEachTrace) -> Fix:
    site, made, context = found.site, found.made, found.made.context
    frame, scope, receiver = context.frame, site.scope, context.frame.receiver
    own = _require_movable(site, made)
    is_layer = isinstance(made, Model) and not getattr(made, "is_metric", False)
    is_layer |= last_name(site.node) == "add_weight"
    is_stateless = isinstance(made, Layer) and is_layer and not made.has_weights
    # A helper that is called twice makes two layers, which must not become one.
    same_trace = [
        c
        for c in found.run.during(Creation, found.trace)
        if c.site == found.creation.site and c.context.trace is found.creation.context.trace
    ]
    is_call = _is_call(scope)
    is_once = is_call or len(same_trace) == 1
    if isinstance(receiver, Instance):
        changes = _to_initialiser(facts, site, found.creation, receiver, own)
        is_called_once = (
            frame.function is not None and len(calls_of(facts, [frame.function]) or ()) == 1
        )
        is_single = is_called_once and context.iterations == found.trace.caller.iterations
        is_safe = is_layer and (is_call or is_stateless or is_single or frame is found.trace.frame)
    else:
        changes = _above_function(found, scope)
        # No optimizer can reach what a compiled loss makes, so it only ever has its first weights.
        is_compiled = found.trace.implicit and frame.caller is found.trace.caller.frame
        is_safe = is_stateless or (is_layer and is_compiled)
    if not is_once:
        raise Declined("one trace makes several, which must not become one")
    description = f"make `{site.text}` once" + (
        "" if is_safe else ", so that it keeps its state from call to call"
    )
    return Fix(
        description, Safety.SAFE if is_safe else Safety.UNSAFE, tuple(changes), changes_results=True
    )


def initialiser_fix(facts: Facts, site: Site, made: HeapObject, creation: Creation) -> Fix:
    """For a layer that an eager forward pass makes."""
    own, receiver = _require_movable(site, made), made.context.frame.receiver
    if not isinstance(receiver, Instance) or not _is_call(site.scope):
        raise Declined("a helper may make several layers, which must not become one")
    changes = _to_initialiser(facts, site, creation, receiver, own)
    return Fix(f"make `{site.text}` once", Safety.SAFE, tuple(changes), changes_results=True)


def _is_call(scope: Site) -> bool:
    return getattr(scope.node, "name", "") in ("call", "__call__")


def _require_movable(site: Site, made: HeapObject) -> str:
    """Gives the name of `self`, if there is one."""
    frame, scope = made.context.frame, site.scope
    repeats = (*LOOPS, ast.comprehension, ast.ListComp, ast.GeneratorExp)
    if not isinstance(scope.node, Definition) or any(
        isinstance(e.node, repeats) for e in site.ancestors() if e.is_inside(scope)
    ):
        raise Declined("it is made in a loop or a lambda")
    own = next(iter(frame.arguments), "") if frame.receiver else ""
    if any(scope.binds(name) for name in names_read(site.node) - {own}):
        raise Declined("it is made from values that only the call knows")
    if _is_guarded_by_its_arguments(site):
        raise Declined("it is made only under a test of its own arguments")
    return own


def _is_guarded_by_its_arguments(made: Site) -> bool:
    """As under `if self.rate:`, outside which `Dropout(self.rate)` would fail."""
    given = {each.code for each in made.walk() if _is_whole_path(each)}
    around = (each for each in made.ancestors() if each.is_inside(made.scope))
    tests = (each.child("test") for each in around if isinstance(each.node, ast.If | ast.IfExp))
    return any(
        _is_whole_path(each) and each.code in given for test in tests for each in test.walk()
    )


def _is_whole_path(site: Site) -> bool:
    is_name = isinstance(site.node, ast.Name | ast.Attribute)
    return is_name and not isinstance(site.parent.node, ast.Attribute)


def _may_run_itself(facts: Facts, initialiser: Definition, own: str, creation: Creation) -> bool:
    """Whether `__init__` needs the object before its own end, as for a warm-up call."""
    callees = (each.func for each in ast.walk(initialiser) if isinstance(each, ast.Call))
    frames = (f for each in creations_like(facts, creation) for f in each.context.frame.stack())
    return any(ast.unparse(each) in (own, f"{own}.build") for each in callees) or any(
        frame.function and frame.function.node is initialiser for frame in frames
    )


def _to_initialiser(
    facts: Facts, site: Site, creation: Creation, receiver: Instance, own: str
) -> list[Change]:
    home_class = site.scope.parent
    initialiser = next(
        (n for n in getattr(home_class.node, "body", ()) if getattr(n, "name", "") == "__init__"),
        None,
    )
    is_bare = initialiser is None and len(receiver.of.lineage) == 1 and receiver.is_network
    uses = [e for e in site.names(own) if last_name(e.parent.node) != "add_weight"]
    if is_bare and not uses and not _is_stored_on_self(site):
        name = _free_attribute(site, receiver)
        code = (
            f"def __init__({own}, *args, **kwargs):\n"
            f"    super().__init__(*args, **kwargs)\n    {own}.{name} = {site.code}\n\n"
        )
        first = next(e for e in receiver.of.node.body if isinstance(e, Definition))
        return [Insert(Side.BEFORE, site.at(first).span, code), Replace(site.span, f"{own}.{name}")]
    if not isinstance(initialiser, Definition) or initialiser.args.args[0].arg != own:
        raise Declined("the class has no `__init__` of its own to move it to")
    if any(isinstance(node, ast.Return) for node in ast.walk(initialiser)):
        raise Declined("`__init__` may return early")
    if _may_run_itself(facts, initialiser, own, creation):
        raise Declined("`__init__` may use the object before its own end")
    for each in site.walk():
        if each in uses:
            stores = stores_of_attribute(facts, getattr(each.parent.node, "attr", ""))
            if not stores or not all(m.scope.node is initialiser for m in stores):
                raise Declined("it is made from an attribute that is not set in `__init__` alone")
        elif (name := getattr(each.node, "id", own)) != own and home_class.at(initialiser).binds(
            name
        ):
            raise Declined(f"`{name}` means something else in `__init__`")
    last = home_class.at(initialiser.body[-1])
    if _is_stored_on_self(site):
        return [Move(site.statement.span, Side.AFTER, last.span)]
    name = _free_attribute(site, receiver)
    return [
        Insert(Side.AFTER, last.span, f"{own}.{name} = {site.code}"),
        Replace(site.span, f"{own}.{name}"),
    ]


def _is_stored_on_self(made: Site) -> bool:
    target = getattr(made.statement.node, "targets", [None])[0]
    return made.parent == made.statement and isinstance(target, ast.Attribute)


def _free_attribute(made: Site, receiver: Instance) -> str:
    name = assigned_name(made) or snake_case(last_name(made.node)).removeprefix("add_")
    taken = {*receiver.cells, *(each for cls in receiver.of.lineage for each in cls.members)}
    free = (e for e in numbered(name) if e not in taken and not made.file.attributes(e))
    return _its_own(free, made, made.scope)


def _its_own(free: Iterator[str], made: Site, within: Site) -> str:
    """So that fixes which are taken one by one, as in a review, give each object its own name."""
    calls = (each for each in within.walk() if isinstance(each.node, ast.Call))
    earlier = [
        each
        for each in calls
        if last_name(each.node) == last_name(made.node)
        and assigned_name(each) == assigned_name(made)
        and isinstance(each.scope.node, Definition)
        and each.span < made.span
    ]
    return next(islice(free, len(earlier), None))


def _above_function(found: MadeEachTrace, scope: Site) -> list[Change]:
    site, statement = found.site, found.site.statement
    if not isinstance(scope.parent.node, ast.Module | Definition):
        raise Declined("the function is not defined at a place above which it could go")
    # What it is made from must exist above the function already.
    variables = (variable_in(scope.scope, name) for name in names_read(site.node))
    if any(each.is_bound_below(scope.line) for each in variables):
        raise Declined("it is made from a name that is bound only further down")
    name = assigned_name(site)
    own = scope.names(name)
    is_only_here = len(own) == len(site.file.names(name)) and name not in site.file.defined_names
    if name and is_only_here and sum(is_written(each.node) for each in own) == 1:
        return [Insert(Side.BEFORE, scope.span, f"{statement.code}\n\n"), Remove(statement.span)]
    names = numbered(snake_case(last_name(site.node)))
    name = _its_own((e for e in names if unused_name(e, scope.scope) == e), site, scope.parent)
    return [Insert(Side.BEFORE, scope.span, f"{name} = {site.code}\n\n"), Replace(site.span, name)]
