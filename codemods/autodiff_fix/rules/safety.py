"""The one place that decides whether a fix which calls itself safe is.

A detach, a dropped `retain_graph` and a changed signature each claim that something does not
happen: no other pass, no other caller. Not having seen it is no proof. So each check here looks
at what a fix changes, whichever rule made it, and names what was out of sight.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from autodiff_fix.changes import AddParameter, Detach, Span
from autodiff_fix.execution.context import Frame, site_in
from autodiff_fix.execution.events import Escape
from autodiff_fix.execution.facts import Facts, derived, derived_for
from autodiff_fix.execution.graph import (
    comes_from_skipped_call,
    is_uncut,
    is_unknown,
    upstream,
    wholes,
)
from autodiff_fix.execution.values import (
    NONE,
    Class,
    HeapObject,
    Instance,
    Node,
    Number,
    Op,
    nodes_in,
)
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks.common.call_sites import is_called_only_in_sight
from autodiff_fix.frameworks.keras.backend import backend_of
from autodiff_fix.frameworks.keras.names import KERAS, KERAS_BASES
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.frameworks.torch.facts.escapes import hidden_pass_in
from autodiff_fix.frameworks.torch.facts.optimizers import given_to_optimizers, weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.frameworks.torch.facts.scalars import (
    is_used_as_tensor,
    may_be_empty_sum,
    python_operands,
)
from autodiff_fix.frameworks.torch.facts.skipped_uses import (
    skipped_choice_of_weights,
    skipped_step_on,
    skipped_training_on,
)
from autodiff_fix.frameworks.torch.facts.unused_losses import left_untrained_by
from autodiff_fix.index.grouping import grouped
from autodiff_fix.interpreter.definitions import derives_from
from autodiff_fix.rules.records import Declined, Fault
from autodiff_fix.rules.torch.shared.avoidable_flags import avoidable_flags
from autodiff_fix.sources.sites import Site

_OF_TENSORFLOW = re.compile(r"\b(tf|tensorflow)\b")


def vetted(facts: Facts, fault: Fault, fix: Fix) -> Fix:
    """The fix, unsafe if it rests on what was not seen. Raises `Declined` if it cannot work."""
    _require_backend(facts, fix)
    doubt = next(_doubts(facts, fault, fix), "") if fix.safety is Safety.SAFE else ""
    if not doubt:
        return fix
    return replace(
        fix, description=f"{fix.description}. Check first: {doubt}", safety=Safety.UNSAFE
    )


def _doubts(facts: Facts, fault: Fault, fix: Fix) -> Iterator[str]:
    detached = [
        node
        for change in fix.changes
        if isinstance(change, Detach)
        for node in _nodes_at(facts, change.at)
    ]
    if values := [*detached, *fault.fully_seen]:
        yield from _hidden_code(facts)
        yield from _unfollowed_uses(facts, values)
    yield from _other_callers(facts, detached)
    yield from _other_settings(facts, detached)
    yield from _untrained_weights(facts, detached)
    yield from _idle_passes(facts, detached)
    yield from _optimized(facts, detached)
    yield from _plain_numbers(facts, detached)
    yield from _inherited_code(facts, fault.at)
    for change in fix.changes:
        if isinstance(change, AddParameter):
            yield from _calls_by_name(facts, change.function)


def _require_backend(facts: Facts, fix: Fix) -> None:
    fields = (value for change in fix.changes for value in vars(change).values())
    if any(isinstance(each, str) and _OF_TENSORFLOW.search(each) for each in fields):
        backend = backend_of(file.source for file in facts.files)
        if backend != TENSORFLOW:
            raise Declined(f"it needs TensorFlow, and Keras's backend here is `{backend}`")


def _nodes_at(facts: Facts, span: Span) -> list[Node]:
    return [node for node in _nodes_by_line(facts).get(span.line, ()) if node.site.span == span]


@derived
def _nodes_by_line(facts: Facts) -> dict[int, list[Node]]:
    nodes = (node for run in facts.all_runs for node in run.nodes)
    return grouped(nodes, lambda node: [getattr(node.site.node, "lineno", 0)])


def _hidden_code(facts: Facts) -> Iterator[str]:
    if place := hidden_pass_in(facts):
        yield f"{place} is not analysed, and may go backward too"


def _unfollowed_uses(facts: Facts, values: list[HeapObject]) -> Iterator[str]:
    for value in values:
        if escape := _left_to_unfollowed_calls(facts).get(getattr(value, "origin", value)):
            yield f"it goes to `{escape.callee}`, which was not followed"


@derived
def _left_to_unfollowed_calls(facts: Facts) -> dict[HeapObject, Escape]:
    """What the project's own functions were given, where they could use its graph unseen."""
    found: dict[HeapObject, Escape] = {}
    for run in facts.runs:
        skipped = {
            getattr(each.node, "name", "") for each in run.skipped if _may_train(facts, each)
        }
        for escape in (each for each in run.all(Escape) if each.callee in skipped):
            if escape.site in facts.blind_spots:
                given = (node for value in escape.values for node in nodes_in(value))
                found.update(dict.fromkeys(upstream(given, is_uncut), escape))
    return found


def _may_train(facts: Facts, skipped: Site) -> bool:
    return isinstance(skipped.node, ast.FunctionDef) and facts.index.is_relevant(skipped)


def _other_callers(facts: Facts, detached: list[Node]) -> Iterator[str]:
    """What a function returns belongs to all its callers, also those that are not in sight."""
    for node in detached:
        frame = node.context.frame
        if frame.function is None or frame.result is None or _is_spent_by_its_maker(facts, node):
            continue
        if node in _behind_result(facts, frame):
            name, site = frame.function.name, frame.function.site
            is_named = any(name in file.source.text for file in facts.bystanders)
            is_method = getattr(frame.receiver, "is_network", False)
            if is_named or is_method or not is_called_only_in_sight(facts, site):
                yield f"`{name}` returns it, and another caller may train on it"


@derived_for
def _behind_result(facts: Facts, frame: Frame) -> set[Node]:
    return set(upstream(nodes_in(frame.result or NONE), is_uncut))


def _is_spent_by_its_maker(facts: Facts, node: Node) -> bool:
    """After a pass in the same call has freed the graph, no caller can use it."""
    passes = {
        each.event
        for behind in upstream([node], is_uncut)
        if behind.saves
        for each in passes_through(facts).get(behind, ())
    }
    needless = _needless_flags(facts)
    freeing = (e for e in passes if "_graph" not in e.site.code or e.retain_argument in needless)
    places = filter(None, (site_in(each, node.context.frame) for each in freeing))
    return any(not _is_optional(each, node.site) for each in places)


@derived
def _needless_flags(facts: Facts) -> set[Site]:
    return {each.site for each in avoidable_flags(facts)}


def _is_optional(backward: Site, use: Site) -> bool:
    """As under `if train:`, which another caller may turn off and still come to the use."""
    return any(
        isinstance(branch.node, ast.If)
        and not use.is_inside(branch)
        and not all(
            any("backward" in ast.unparse(each) for each in arm)
            for arm in (branch.node.body, branch.node.orelse)
        )
        for branch in backward.ancestors()
    )


def _other_settings(facts: Facts, detached: list[Node]) -> Iterator[str]:
    """A branch that is switched off today must not lose its gradient when it is switched on."""
    for find in (skipped_training_on, skipped_choice_of_weights, skipped_step_on):
        if detached and (use := find(facts, detached)):
            yield f"line {use.line} of {use.file.path.name} may need its graph in another set-up"


def _untrained_weights(facts: Facts, detached: list[Node]) -> Iterator[str]:
    """A loss that no pass uses may have been left out by mistake. A detach would hide that."""
    for node in detached:
        if owner := left_untrained_by(facts, node):
            yield f"it comes from `{weights_of(facts).name_of(owner)}`, which no pass trains"


def _idle_passes(facts: Facts, detached: list[Node]) -> Iterator[str]:
    """Nobody goes backward for nothing, so what such a pass is for has been misread."""
    for each in (each for node in detached for each in passes_through(facts).get(node, ())):
        if not each.needed:
            yield f"it is not clear what the pass of `{each.event.loss.text}` trains"


def _optimized(facts: Facts, detached: list[Node]) -> Iterator[str]:
    if not given_to_optimizers(facts).isdisjoint(detached):
        yield "an optimizer is given it, and would not train the original"


def _plain_numbers(facts: Facts, detached: list[Node]) -> Iterator[str]:
    """A number has no `detach`."""
    for node in detached:
        origin = node.origin
        alike = facts.nodes_at[node.site.node]
        if comes_from_skipped_call(node) and not all(map(comes_from_skipped_call, alike)):
            continue  # The rounds that followed this call have shown what it gives.
        operands = [e.origin for e in python_operands(node) if not isinstance(e, Number)]
        if operands and all(_may_be_an_unseen_number(facts, each) for each in operands):
            cause = "since it comes from code that is out of sight"
        else:
            cause = "if nothing is added to it" * may_be_empty_sum(node)
        if cause and not is_used_as_tensor(facts, origin):
            yield f"`{node.site.text}` may be a plain number, {cause}"


def _may_be_an_unseen_number(facts: Facts, value: Node) -> bool:
    is_batch = any(isinstance(each.site.node, ast.For) for each in wholes(value))
    is_part = is_unknown(value) and value.op in (Op.ELEMENT, Op.PART)
    return is_part and not (is_batch or is_used_as_tensor(facts, value))


def _inherited_code(facts: Facts, fault: Span) -> Iterator[str]:
    """The fixes of a Keras layer add attributes to it, or change their types."""
    for cls in _extensions_of_keras_layers(facts):
        is_inside = cls.node.lineno <= fault.line <= (cls.node.end_lineno or 0)
        if is_inside and cls.file.path == fault.path:
            yield f"the base of `{cls.node.name}` is out of sight, and may use the same attributes"


@derived
def _extensions_of_keras_layers(facts: Facts) -> set[Class]:
    runs = (*facts.all_runs, *facts.presumed_runs)
    receivers = {frame.receiver for run in runs for frame in run.frames}
    classes = {e.of for e in receivers if isinstance(e, Instance) and e.framework == KERAS}
    extensions = (each for each in classes if not derives_from(each, KERAS_BASES, KERAS))
    return {cls for each in extensions for cls in each.lineage}


def _calls_by_name(facts: Facts, function: Span) -> Iterator[str]:
    for each in facts.functions:
        if each.file.path == function.path and each.site.span == function:
            quoted = re.compile(rf"""["']{re.escape(each.name)}["']""")
            for file in facts.files:
                if quoted.search(file.source.text):
                    yield f"{file.path.name} has its name in a string, and may call it by that"
