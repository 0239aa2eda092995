"""Whether code that the run did not follow may zero the gradients between two steps."""

from __future__ import annotations

import ast
import re

from autodiff_fix.execution.context import Loop
from autodiff_fix.execution.events import Escape, Overwrite
from autodiff_fix.execution.facts import Facts, derived
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import External, HeapObject, Instance, Node, Op
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.common.unseen_code import mentions_nearby
from autodiff_fix.frameworks.torch.events import Step
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.index.grouping import grouped
from autodiff_fix.sources.ast_queries import last_name
from autodiff_fix.sources.sites import Site

_ZEROES = re.compile(r"(?:zero|clear|reset)\w*grad|grad\w*(?:zero|clear|reset)")
_CODE_THAT_ZEROES = re.compile(
    rf"(?:{_ZEROES.pattern})\w*\(|[.\"']zero_grad\b|\.grad(?:\.data)?(?:\s*=[^=]|\.(?:zero|fill)_)"
)
_COMMENT_LINE = re.compile(r"(?m)^\s*#.*")
# What is given an optimizer or a model for these purposes leaves its gradients alone.
_LEAVES_GRADIENTS = re.compile(
    r"save|checkpoint|clip|norm|lr|rate|scale_loss|accumulate|sync|^backward$"
)


def stepped_by(step: Step | Overwrite) -> HeapObject:
    return step.optimizer if isinstance(step, Step) else step.subject


def may_be_zeroed_unseen(
    facts: Facts, run: Execution, last: HeapObject, step: Step | Overwrite, loop: Loop
) -> bool:
    subject, weights = stepped_by(step), weights_of(facts)
    if may_be_zeroed_in(facts, run, loop):
        return True
    # A wrapper that was made out of sight may zero the gradients in its own `step`.
    unknown = subject if isinstance(subject, Node) and isinstance(step, Step) else None
    if unknown and (_wraps_an_optimizer(unknown) or "step" in _zeroing(facts)):
        return True
    related = weights.families.members(subject) | weights.guessed.get(subject, set())
    for given in related:
        for escape in between(run.holding(Escape, given), last.time, step.time):
            # The project's own code was searched above, and a library leaves a model's gradients.
            is_optimizer = given is subject and isinstance(step, Step)
            is_unknown_code = is_optimizer or _is_undefined_statement(facts, escape.site)
            is_searched = escape.site in facts.blind_spots
            if is_unknown_code and not (is_searched or leaves_gradients(escape.callee)):
                return True
    return loop.is_presumed and _may_be_zeroed_by_caller(facts, run, loop)


def may_be_zeroed_in(facts: Facts, run: Execution, loop: Loop) -> bool:
    """By code that was skipped, or by a call that is named as a function that zeroes."""
    skipped = (each.file.lines_of(each.node) for each in set(run.skipped))
    if any(_CODE_THAT_ZEROES.search(_COMMENT_LINE.sub("", each)) for each in skipped):
        return True
    if any(_ZEROES.search(e.callee) for e in run.during(Escape, loop)):
        return True
    nodes = run.nodes_between(loop.started, loop.ended + 1)
    names = {last_name(e.site.node) for e in nodes if e.op == Op.CALL and not _is_foreign(facts, e)}
    return any(map(_ZEROES.search, names)) or not names.isdisjoint(_zeroing(facts))


def _is_foreign(facts: Facts, call: Node) -> bool:
    """Whether it is another package's function, or a method of what one has returned."""
    for callee in facts.callees(call.site):
        receiver = getattr(callee, "receiver", None)
        makers = facts.callees(receiver.origin.site) if isinstance(receiver, Node) else [callee]
        if not makers or not all(isinstance(each, External | Layer) for each in makers):
            return False
    return True


def _is_undefined_statement(facts: Facts, call: Site) -> bool:
    """As in a fragment, whose helpers were not pasted with it."""
    callees = (getattr(each, "receiver", each) for each in facts.callees(call))
    is_undefined = any(isinstance(e, Node) and e.origin.op == Op.UNDEFINED for e in callees)
    return is_undefined and isinstance(call.parent.node, ast.Expr)


def leaves_gradients(callee: str) -> bool:
    return hints.suggests_logging(callee) or bool(_LEAVES_GRADIENTS.search(callee.lower()))


def _wraps_an_optimizer(made: Node) -> bool:
    """What calls itself an optimizer is taken to step as PyTorch's own do."""
    if last_name(made.site.node).endswith("Optimizer"):
        return False
    given = (each for each in getattr(made.site.node, "args", ()) if made.op == Op.CALL)
    names = (name for name in map(last_name, given) if "param" not in name)
    return any(map(hints.suggests_optimizer, names))


@derived
def _zeroing(facts: Facts) -> dict[str, list[Site]]:
    """The functions of the project that zero gradients, by name."""
    scopes = {each.scope for each in mentions_nearby(facts, ("zero_grad",))}
    return grouped(scopes, lambda scope: [getattr(scope.node, "name", "")])


def _may_be_zeroed_by_caller(facts: Facts, run: Execution, loop: Loop) -> bool:
    """Whether other code that zeroes calls this step, or is a method that does nothing but zero."""
    entered = {frame.function.node for frame in run.frames if frame.function}
    receiver = run.frames[0].receiver
    classes = [cls.node for cls in receiver.of.lineage] if isinstance(receiver, Instance) else []
    methods = (each for cls in classes for each in cls.body if each not in entered)
    if any(_ZEROES.search(getattr(each, "name", "")) for each in methods):
        return True
    # A method `step` that takes a batch is not what `optimizer.step()` calls.
    signature = getattr(loop.site.node, "args", None)
    required = (
        len(signature.args) - len(signature.defaults) if isinstance(signature, ast.arguments) else 0
    )
    takes_data = required > 1
    called = re.compile(rf"(?<!def )\b{getattr(loop.site.node, 'name', '')}\({'[^)]' * takes_data}")
    for scope in (e for some in _zeroing(facts).values() for e in some if e.node not in entered):
        is_top = isinstance(scope.node, ast.Module)
        text = scope.file.source.text if is_top else scope.file.lines_of(scope.node)
        if called.search(text) or (scope.parent.node in classes and ".step(" not in text):
            return True
    return False
