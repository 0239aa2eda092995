"""Variables that come into being in a trace, where only the very first call may make any."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.conditions import ALWAYS, NEVER, Guard
from autodiff_fix.execution.context import Trace, site_in
from autodiff_fix.execution.events import Access, Append, Escape, Overwrite, Write
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import is_unknown
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import (
    Function,
    HeapObject,
    Instance,
    Model,
    Node,
    Op,
    contents,
    function_in,
    identity,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Layer, Optimizer
from autodiff_fix.frameworks.keras.facts.version import keras_version
from autodiff_fix.frameworks.keras.names import LAYERS_WITH_SEED_STATE
from autodiff_fix.frameworks.tensorflow.events import Build, Creation
from autodiff_fix.frameworks.tensorflow.facts.leaks import outlives_trace
from autodiff_fix.frameworks.tensorflow.facts.tapes import families_of
from autodiff_fix.index.grouping import grouped
from autodiff_fix.sources.ast_queries import last_name, own_nodes
from autodiff_fix.sources.sites import Site

_CONDITIONALS = (ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.Match)


@dataclass(frozen=True)
class MadeEachTrace:
    run: Execution
    made: HeapObject
    # The constructor call, outside any `__init__`.
    site: Site
    creation: Creation
    trace: Trace


@dataclass(frozen=True)
class LateBuild:
    """A model or optimizer makes its variables when the function has been called before."""

    run: Execution
    subject: HeapObject
    first: Trace
    late: Trace


@dataclass(frozen=True)
class SharedOptimizer:
    """A Keras optimizer only knows the variables of its first step."""

    run: Execution
    optimizer: HeapObject
    first: Trace
    late: Trace


def made_each_trace(facts: Facts) -> Iterator[MadeEachTrace]:
    for run in facts.runs:
        for creation in run.all(Creation) if run.traces else ():
            trace, context = creation.context.trace, creation.context
            if (
                trace is None
                or context.once
                or context.expected_error
                or not _has_variables(facts, run, creation.made)
            ):
                continue
            frames = [frame for frame in context.frame.stack() if frame.started > trace.started]
            if any(frame.function and _has_own_decorator(frame.function) for frame in frames):
                continue  # It may run the function only once.
            site, made = creation.site, creation.made
            for frame in frames:
                if (
                    frame.function
                    and frame.function.name == "__init__"
                    and frame.call
                    and isinstance(frame.receiver, HeapObject)
                ):
                    site, made = frame.call, frame.receiver
            if not facts.conditions.implies(made.guard, creation.guard):
                continue  # Only some settings of that class make a variable.
            is_guarded = any(is_conditional(site_in(creation, frame)) for frame in frames)
            if not (is_guarded and _is_kept(facts, run, made, trace)):
                yield MadeEachTrace(run, made, site, creation, trace)


def creations_like(facts: Facts, creation: Creation) -> list[Creation]:
    """All that the same call makes, in and out of traces."""
    return _creations_by_site(facts)[creation.site]


@derived
def _creations_by_site(facts: Facts) -> dict[Site, list[Creation]]:
    creations = (each for run in facts.all_runs for each in run.all(Creation))
    return grouped(creations, lambda each: [each.site])


def _has_variables(facts: Facts, run: Execution, made: HeapObject) -> bool:
    if isinstance(made, Optimizer):
        return keras_version(facts) == 3 or bool(run.about(Build, made))
    if not isinstance(made, Layer):
        return True
    if made.is_metric or (
        made.type_name.startswith(LAYERS_WITH_SEED_STATE) and keras_version(facts) == 3
    ):
        return True
    return made.has_weights and made in _ever_built(facts, run) and not made.parts


@derived_for
def _ever_built(facts: Facts, run: Execution) -> set[HeapObject]:
    subjects = {build.subject for build in run.all(Build)}
    return {member for each in subjects for member in families_of(facts).members(each)}


def is_conditional(site: Site | None) -> bool:
    if site is None:
        return False
    scope = site.scope
    if any(
        isinstance(each.node, _CONDITIONALS) for each in site.ancestors() if each.is_inside(scope)
    ):
        return True
    return any(
        isinstance(n, ast.Return) and n.end_lineno is not None and n.end_lineno < site.line
        for n in own_nodes(scope.node)
    )


def _is_kept(facts: Facts, run: Execution, made: HeapObject, trace: Trace) -> bool:
    stores: list[Access] = [*run.during(Write, trace), *run.during(Append, trace)]
    values = [s.value for s in stores if outlives_trace(s) and s.context.is_within(trace)]
    values += [s.value for s in stores if s.owner in values]  # Such as a dict that is made there.
    values += (v for e in run.during(Escape, trace) if e.context.is_within(trace) for v in e.values)
    kept = (identity(each) for value in values for each in contents(value))
    return any(
        isinstance(each, HeapObject) and families_of(facts).covers(each, made) for each in kept
    )


def late_builds(facts: Facts) -> Iterator[LateBuild]:
    built: dict[HeapObject, Guard] = {}
    for run in facts.all_runs if any(run.traces for run in facts.runs) else ():
        calls: dict[object, list[Trace]] = defaultdict(list)
        for trace in run.traces:
            calls[trace.traced, trace.receiver].append(trace)
        for subject, use, guard in _first_uses(facts, run, built):
            nesting = list(use.context.trace.nesting()) if use.context.trace else []
            for trace in reversed(nesting) if not use.context.expected_error else ():
                earlier = (
                    each
                    for each in calls[trace.traced, trace.receiver]
                    if each.started < trace.started
                )
                first = next(
                    (each for each in earlier if _comes_first(facts, each, trace, guard)), None
                )
                # What a trace makes on demand is built there and then.
                is_older = subject.time < trace.started and not subject.context.trace
                if first and is_older and not trace.implicit:
                    yield LateBuild(run, subject, first, trace)
                    break


@derived
def builds_after_first_call(facts: Facts) -> set[Site]:
    """The traced functions that would make variables, or step others, if traced at each call."""
    built: dict[HeapObject, Guard] = {}
    first_calls: dict[object, Trace] = {}
    found = set()
    for run in facts.all_runs:
        for trace in run.traces:
            first_calls.setdefault((trace.traced, trace.receiver), trace)
        uses = [use for _, use, _ in _first_uses(facts, run, built)]
        stepped: dict[tuple[HeapObject, HeapObject], HeapObject] = {}
        for update in (each for each in run.all(Overwrite) if each.by):
            stepped.setdefault((update.by or update, update.subject), update)
        for use in (*uses, *stepped.values(), *run.all(Creation)):
            for trace in use.context.trace.nesting() if use.context.trace else ():
                is_first = first_calls.get((trace.traced, trace.receiver)) is trace
                if not is_first or not facts.conditions.implies(trace.guard, use.guard):
                    found.add(trace.traced.site)
    return found


def _comes_first(facts: Facts, earlier: Trace, late: Trace, guard: Guard) -> bool:
    conditions = facts.conditions
    if earlier.key == late.key or not conditions.compatible(earlier.guard, guard):
        return False
    # An instance that an unknown index picks may well be the late one's own.
    is_same_instance = NEVER not in map(conditions.whichever_item, (earlier.guard, late.guard))
    is_repeat = earlier.site == late.site and is_same_instance
    return is_repeat or happen_together(conditions, earlier.guard, guard)


def _first_uses(
    facts: Facts, run: Execution, built: dict[HeapObject, Guard]
) -> Iterator[tuple[HeapObject, HeapObject, Guard]]:
    """Each use at which a model or optimizer makes its variables, and when it does."""
    families, conditions = families_of(facts), facts.conditions
    events: list[tuple[HeapObject, HeapObject]] = [
        (build.subject, build) for build in run.all(Build)
    ]
    events += [
        (n.weight_owner, n)
        for n in run.nodes
        if n.op == Op.CALL and n.weight_owner and _is_undefined_model(n.weight_owner)
    ]
    events += [(c.made, c) for c in run.all(Creation) if getattr(c.made, "declares_input", False)]
    for escape in (each for each in run.all(Escape) if not each.context.trace):
        given = (each for value in escape.values for each in contents(value))
        events += [(each, escape) for each in given if isinstance(each, Model | Optimizer)]
    for subject, event in sorted(events, key=lambda each: each[1].time):
        guard = conditions.without(event.guard, built.get(subject, NEVER))
        if guard == NEVER:
            continue
        # A call of the project's own class builds only the layers that it goes on to call.
        is_followed = (
            isinstance(subject, Instance) and isinstance(event, Build) and event.context.trace
        )
        members = {subject} if is_followed else families.members(subject)
        unbuilt = (
            each for each in members if not conditions.implies(guard, built.get(each, NEVER))
        )
        if any(map(_makes_variables, unbuilt)) and not getattr(subject, "declares_input", False):
            yield subject, event, guard
        for each in members:
            built[each] = (
                conditions.either(built.get(each, NEVER), event.guard)
                if event.context.trace
                else ALWAYS
            )


def _is_undefined_model(owner: HeapObject) -> bool:
    return _is_undefined(owner) and hints.suggests_network(getattr(owner, "name", ""))


def _is_undefined(obj: HeapObject) -> bool:
    """In a fragment: a name that is never defined, or what such a name returns."""
    if not isinstance(obj, Node) or not is_unknown(obj):
        return False
    factory = last_name(obj.site.node) if obj.op == Op.CALL else None
    return obj.op == Op.UNDEFINED or any(
        p.op == Op.UNDEFINED and p.name == factory for _, p in obj.parents
    )


def _does_own_work(build: ast.AST) -> bool:
    """A `build` that only passes shapes on to its layers has no variables of its own."""
    calls = (each for each in ast.walk(build) if isinstance(each, ast.Call))
    return any(last_name(e) not in ("build", "compute_output_shape", "super") for e in calls)


def _makes_variables(obj: HeapObject) -> bool:
    if isinstance(obj, Optimizer):
        return obj.has_slots is True
    if isinstance(obj, Instance):
        builds = (function_in(cls.members.get("build")) for cls in obj.of.lineage)
        return any(each and _does_own_work(each.node) for each in builds)
    if isinstance(obj, Layer):
        return obj.has_weights and not obj.parts and not obj.declares_input
    return _is_undefined(obj)


def shared_optimizers(facts: Facts) -> Iterator[SharedOptimizer]:
    families = families_of(facts)
    for run in facts.runs:
        if not (run.traces and any(e.by for e in run.all(Overwrite))) or keras_version(facts) != 3:
            continue
        prebuilt = {build.subject for build in run.all(Build) if "build" in build.site.code}
        steps: dict[HeapObject, dict[Trace, list[HeapObject]]] = defaultdict(dict)
        for update in run.all(Overwrite):
            if (
                isinstance(update.by, Optimizer)
                and update.by not in prebuilt
                and (trace := update.context.trace)
            ):
                steps[update.by].setdefault(trace.outermost, []).append(update.subject)
        for optimizer, by_trace in steps.items():
            (first, known), *later = by_trace.items()
            for trace, subjects in later:
                is_new = all(
                    isinstance(s, Model) and families.members(s).isdisjoint(families.members(k))
                    for s in subjects
                    for k in known
                )
                if (
                    is_new
                    and trace.traced is first.traced
                    and trace.key != first.key
                    and not trace.caller.expected_error
                ):
                    yield SharedOptimizer(run, optimizer, first, trace)
                    break


def _has_own_decorator(function: Function) -> bool:
    names = {last_name(each) for each in getattr(function.node, "decorator_list", ())}
    return function.wrapped or bool(
        names - {"function", "partial", "staticmethod", "classmethod", "property"}
    )
