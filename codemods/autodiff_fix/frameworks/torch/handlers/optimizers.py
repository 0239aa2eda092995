"""`torch.optim`, and the gradient scaler."""

from __future__ import annotations

import ast
import re

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.values import (
    NONE,
    Class,
    External,
    Function,
    HeapObject,
    Node,
    Number,
    Unknown,
    Value,
    function_in,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.handlers.models import bookkeeping, new_helper, wrapper
from autodiff_fix.frameworks.common.handlers.unknowns import as_object
from autodiff_fix.frameworks.common.objects import Helper, Optimizer, may_be_helper, object_behind
from autodiff_fix.frameworks.torch.events import Held, Step, Zero
from autodiff_fix.frameworks.torch.names import REPEATS_CLOSURE
from autodiff_fix.interpreter import calls, dataflow, definitions, loops
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import CALL, GET_ANY_ATTRIBUTE, Overlay
from autodiff_fix.interpreter.standard_library import harmless, opaque
from autodiff_fix.sources.ast_queries import argument, last_name, parameters
from autodiff_fix.sources.sites import Site

overlay = Overlay()
overlay.function("torch.optim.lr_scheduler.[A-Z]*")(harmless)
overlay.function("horovod.torch.DistributedOptimizer")(wrapper)
overlay.function("torch.optim.swa_utils.[A-Z]*")(opaque)
overlay.function(
    "torch.amp.GradScaler torch.cuda.amp.GradScaler torch.GradScaler torch.cpu.amp.GradScaler"
)(new_helper)
overlay.method((Helper, Unknown), "update", "unscale_")(bookkeeping)

# The cell that marks an unknown object whose `zero_grad` has been called.
_ZEROED = "<zeroed>"
# The cell that marks an optimizer of the project's, whose `step` takes only data.
_CALLS_NO_CLOSURE = "<calls no closure>"
_ADDS_TO_GROUPS = re.compile(r"(?:\[.*\]\[.params.\])?(?:\.(?:append|extend)\(|\s*\+?=[^=])")
# An optimizer with such code may take passes, or clear gradients, by itself.
_DOES_MORE = re.compile(r"zero_grad|backward|autograd|\.grad\s*=[^=]|grad[\w.]*\.(?:zero|fill)_")


@overlay.method((Helper, Unknown), "scale")
def _scale(machine: Machine, scaler: Helper | Unknown, name: str, given: Call) -> Value | None:
    if not may_be_helper(scaler):
        return None
    return dataflow.derive(machine, given.site, "mul", [given.first], saves=False)


@overlay.method((Helper, Unknown), "step")
def _scaled_step(
    machine: Machine, scaler: Helper | Unknown, name: str, given: Call
) -> Value | None:
    if not (may_be_helper(scaler) and given.values):
        return None
    return calls.call_method(machine, given.first, "step", Call(given.site))


@overlay.function("torch.optim.[A-Z]*")
def _new_optimizer(machine: Machine, callee: External, given: Call) -> Value:
    optimizer = machine.emit(Optimizer, given.site)
    _hold(machine, optimizer, given.get(0, "params") or NONE, given.site)
    return optimizer


@overlay.method(Class, CALL)
def _new_own_optimizer(machine: Machine, cls: Class, name: str, given: Call) -> Value | None:
    """A subclass that only has its own formula for the update is an optimizer like the others."""
    bases = (getattr(each, "name", "") for each in cls.foreign_bases)
    if not any(e.startswith("torch.optim.") and ".lr_scheduler." not in e for e in bases):
        return None
    text = "".join(each.file.lines_of(each.node) for each in cls.lineage)
    initialiser = function_in(definitions.find(machine, cls.lineage, "__init__", given.site))
    signature = initialiser.node.args if initialiser else None
    first = [e.arg for e in (*signature.args, signature.vararg) if e][1:2] if signature else []
    if _DOES_MORE.search(text) or first not in ([], ["params"], ["args"]):
        return None
    optimizer = machine.emit(Optimizer, given.site)
    _hold(machine, optimizer, given.get(0, "params") or NONE, given.site)
    step = function_in(definitions.find(machine, cls.lineage, "step", given.site))
    if step and not _calls_its_argument(step):
        optimizer.cells[_CALLS_NO_CLOSURE] = NONE
    if ".data" in text:  # PyTorch does not notice such an update.
        optimizer.exact, optimizer.models = False, []
    return optimizer


def _calls_its_argument(step: Function) -> bool:
    """It may take other things, such as the weights of a server."""
    own = {*parameters(step.node), "step"}
    return any(last_name(e) in own for e in ast.walk(step.node) if isinstance(e, ast.Call))


@overlay.method(External, GET_ANY_ATTRIBUTE)
def _any_optimizer(machine: Machine, module: External, name: str, given: Call) -> Value | None:
    return External("torch.optim.Optimizer") if module.name == "torch.optim" else None


@overlay.method(Optimizer, "add_param_group")
def _add_group(machine: Machine, optimizer: Optimizer, name: str, given: Call) -> Value:
    _hold(machine, optimizer, given.first, given.site)
    return NONE


@overlay.read(Optimizer, "param_groups")
def _groups(machine: Machine, optimizer: Optimizer, name: str, site: Site) -> None:
    """Weights that are put there directly are not followed."""
    if _ADDS_TO_GROUPS.match(site.file.lines_of(site.node).partition(name)[2]):
        _hold(machine, optimizer, machine.unknown(site), site)


def _hold(machine: Machine, optimizer: Optimizer, weights: Value, site: Site) -> None:
    for guard, node in dataflow.parents_in(machine, [weights], site):
        if isinstance(node, Number):
            continue
        optimizer.weights.append(node)
        machine.record(Held, site, tensor=node, condition=guard)
        found = dataflow.subject_of(node)
        is_whole = not found[1] if found else node.origin.is_leaf
        if found and is_whole:
            optimizer.models.append((guard, found[0]))
        # Of several models that a setting chooses among, it holds whichever was made.
        exists = machine.conditions.both(machine.guard, found[0].guard if found else ALWAYS)
        if not (is_whole and machine.conditions.implies(exists, guard)):
            optimizer.exact = False


@overlay.method((Optimizer, Unknown), "step")
def _step(machine: Machine, receiver: HeapObject, name: str, given: Call) -> Value | None:
    site, optimizer, closure = given.site, object_behind(receiver), given.get(0, "closure")
    if _CALLS_NO_CLOSURE in optimizer.cells and not any(map(calls.is_function, given.values)):
        closure = None
    elif given.values and not (closure and calls.is_function(closure)):
        return None
    if isinstance(optimizer, Node) and _ZEROED not in optimizer.cells:
        called = getattr(getattr(site.node, "func", None), "value", None)
        names = optimizer.name, getattr(called, "id", "")
        if not any(map(hints.suggests_optimizer, names)):
            return None

    def step() -> None:
        if closure is not None:
            calls.call(machine, closure, Call(site))
        machine.emit(Step, site, optimizer=optimizer)

    as_object(optimizer)
    if closure is not None and _repeats_closure(optimizer.site.node):
        loops.twice(machine, site, step)
    else:
        step()
    return machine.unknown(site)


def _repeats_closure(making: ast.AST) -> bool:
    """With one iteration for each step, and no line search, L-BFGS calls it once."""
    if last_name(making) not in REPEATS_CLOSURE:
        return False
    iterations = getattr(argument(making, 2, "max_iter"), "value", None)
    return iterations != 1 or argument(making, 7, "line_search_fn") is not None


@overlay.method((Optimizer, Unknown), "zero_grad")
def _zero_grad(machine: Machine, receiver: HeapObject, name: str, given: Call) -> Value:
    optimizer = object_behind(receiver)
    optimizer.cells[_ZEROED] = NONE
    as_object(optimizer)
    machine.emit(Zero, given.site, subject=optimizer)
    return NONE
