"""PyTorch's backward passes, and the modes in which no graph is recorded."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.context import Context
from autodiff_fix.execution.graph import upstream
from autodiff_fix.execution.values import (
    NONE,
    Array,
    Class,
    Const,
    Cut,
    External,
    Function,
    Mode,
    Model,
    Node,
    Op,
    Tensor,
    Unknown,
    Value,
    flag,
    function_in,
    nodes_in,
    options_of,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.objects import Helper, may_be_helper
from autodiff_fix.frameworks.torch.events import Backward, NeedsGraph
from autodiff_fix.frameworks.torch.names import (
    BACKWARD_ARGUMENTS,
    CUSTOM_OPERATION_BASES,
    GRAD_ARGUMENTS,
    OTHER_AUTODIFF,
)
from autodiff_fix.interpreter import calls, dataflow, definitions, opaque_calls, truth
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ENTER, Overlay
from autodiff_fix.interpreter.standard_library import mode
from autodiff_fix.sources.ast_queries import argument, last_name
from autodiff_fix.sources.sites import Site

overlay = Overlay()


@overlay.function("torch.autograd.backward torch.Tensor.backward")
def _backward(machine: Machine, callee: External, given: Call) -> Value:
    _record(machine, given, BACKWARD_ARGUMENTS, 0, returns_gradients=False)
    return NONE


@overlay.method(Node, "backward")
def _backward_method(machine: Machine, loss: Node, name: str, given: Call) -> Value:
    given = given.with_first(loss)
    if not (_may_be_tensor(given) or _is_made_of_tensors(loss)):
        return opaque_calls.call(machine, name, given)
    _record(machine, given, BACKWARD_ARGUMENTS, 1, returns_gradients=False)
    return NONE


def backward_for_user(machine: Machine, given: Call) -> Value | None:
    """Another library's method that takes the loss, and passes its keywords on."""
    if not given.values:
        return None
    _record(machine, given, BACKWARD_ARGUMENTS[:1], 0, returns_gradients=False)
    return NONE


@overlay.method((Helper, Unknown), "backward")
def _backward_by_helper(
    machine: Machine, helper: Helper | Unknown, name: str, given: Call
) -> Value | None:
    """Accelerate, Fabric and DeepSpeed all spell it so."""
    return backward_for_user(machine, given) if may_be_helper(helper) else None


@overlay.function("torch.no_grad torch.autograd.no_grad")
def _no_grad(machine: Machine, callee: External, given: Call) -> Value:
    return mode(_without_grad, given)


@overlay.function("torch.enable_grad torch.autograd.enable_grad")
def _enable_grad(machine: Machine, callee: External, given: Call) -> Value:
    return mode(_with_grad, given)


@overlay.function("torch.set_grad_enabled torch.autograd.set_grad_enabled torch.inference_mode")
def _switch_grad(machine: Machine, callee: External, given: Call) -> Value:
    if calls.is_function(given.first):
        return mode(_without_grad, given)
    enabled = truth.truth(machine, given.first) if given.values else ALWAYS
    if callee.last == "inference_mode":
        enabled = machine.conditions.negate(enabled)
    elif isinstance(given.site.parent.node, ast.Expr):
        machine.change(machine, "grad_is_off", enabled != ALWAYS)
    disabled = machine.conditions.negate(enabled)
    modes = [(enabled, Mode(_with_grad)), (disabled, Mode(_without_grad))]
    return machine.choose(modes, given.site)


@overlay.method(Unknown, ENTER)
def _unknown_block(machine: Machine, manager: Node, name: str, given: Call) -> Value | None:
    """Such as `accelerator.no_grad()`, or PyTorch's own under a name that was not resolved."""
    is_off = last_name(given.site.node).lstrip("_") in ("no_grad", "inference_mode")
    return Mode(_without_grad) if is_off else None


def _without_grad(context: Context, site: Site) -> Context:
    return replace(context, no_grad=site)


def _with_grad(context: Context, site: Site) -> Context:
    return replace(context, no_grad=None, enables_grad=True)


@overlay.function("torch.utils.checkpoint.checkpoint")
def _checkpoint(machine: Machine, callee: External, given: Call) -> Value:
    inputs = given.positional[1:]
    if flag(given.keywords.get("use_reentrant"), True) is not False:
        for node in (node for value in inputs for node in nodes_in(value)):
            machine.record(NeedsGraph, given.site, subject=node)
    return calls.call(machine, given.first, Call(given.site, inputs))


@overlay.method(Class, "apply")
def _custom_operation(machine: Machine, cls: Class, name: str, given: Call) -> Value | None:
    if not definitions.derives_from(cls, CUSTOM_OPERATION_BASES):
        return None
    return dataflow.derive(machine, given.site, name, given.values, Unknown)


@overlay.function("torch.autograd.grad")
def _grad(machine: Machine, callee: External, given: Call) -> Value:
    event = _record(machine, given, GRAD_ARGUMENTS, 0, returns_gradients=True)
    cut = Cut.DISCRETE if event.creates_graph is False else None
    inputs = [root for _, root in event.roots]
    result = dataflow.derive(machine, given.site, Op.GRADIENT, inputs, Tensor, cut=cut, saves=True)
    result.doubtful = event.creates_graph is None
    return result


@overlay.function("""
    torch.autograd.functional.jacobian torch.autograd.functional.hessian
    torch.autograd.functional.vjp
""")
def _functional(machine: Machine, callee: External, given: Call) -> Value | None:
    """It calls the function on leaves of its own, and goes backward to them."""
    function, inputs = given.get(0, "func"), given.get(1, "inputs")
    if not (function and calls.is_function(function) and isinstance(inputs, Tensor)):
        return None
    leaf = dataflow.leaf(machine, given.site)
    with machine.within(_with_grad(machine.context, given.site)):
        output = calls.call(machine, function, Call(given.site, [leaf]))
    asked = Call(given.site, [output, leaf], {"retain_graph": Const(True)})
    _record(machine, asked, GRAD_ARGUMENTS, 0, returns_gradients=True)
    return opaque_calls.call(machine, callee.last, Call(given.site, [inputs, output]))


def _may_be_tensor(given: Call) -> bool:
    """Turtles and cursors go backward too."""
    receiver = given.first
    assert isinstance(receiver, Node)
    if not isinstance(receiver, Unknown):
        return isinstance(receiver, Tensor)
    text = given.site.file.source.text
    if OTHER_AUTODIFF.search(text) and "torch" not in text:
        return False
    if isinstance(given.get(1), Const) and given.get(1) != NONE:
        return False
    origin = receiver.origin
    if origin.op == Op.CALL and origin.weight_owner is None and not origin.parents:
        return hints.suggests_loss(origin.name)
    return bool(origin.parents) or hints.suggests_loss(origin.name)


def _is_made_of_tensors(array: Node) -> bool:
    """NumPy once kept tensors in an array as objects, and their sum was a loss with its graph."""
    behind = upstream([array], lambda node: isinstance(node, Array))
    given = (each for each in behind if each is not array)
    return any(isinstance(each, Tensor) or each.origin.weight_owner for each in given)


def _record(
    machine: Machine,
    given: Call,
    signature: tuple[str, ...],
    spelled_from: int,
    *,
    returns_gradients: bool,
) -> Backward:
    """`spelled_from` is 1 for the method, whose first argument is not in the parentheses."""
    site = given.site
    creates = flag(given.named(signature, "create_graph"), False)
    retain = given.named(signature, "retain_graph")
    retains = creates if retain in (None, NONE) else flag(retain, False)
    if given.is_open and retain is None:
        retains = creates = None
    position = signature.index("retain_graph") - spelled_from if len(signature) > 1 else None
    spelled = argument(site.node, position, "retain_graph")
    inputs = given.named(signature, "inputs")
    function = getattr(site.node, "func", None)
    loss = function.value if spelled_from and isinstance(function, ast.Attribute) else None
    roots = given.get(0, signature[0]) or given.first
    event = machine.emit(
        Backward,
        site,
        roots=list(dataflow.parents_in(machine, [roots], site)),
        retains=retains,
        retain_argument=site.at(spelled) if spelled else None,
        creates_graph=creates,
        inputs=None if inputs in (None, NONE) else _nodes(machine, inputs, given),
        sole_input={e.origin: g for g, e in options_of(inputs or NONE) if isinstance(e, Node)},
        returns_gradients=returns_gradients,
        loss=site.at(loss or argument(site.node, 0, signature[0]) or site.node),
    )
    _run_backward_hooks(machine, site)
    return event


@overlay.method(Model, "register_backward_hook", "register_full_backward_hook")
def _add_backward_hook(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    """Otherwise the call stays out of sight, since the hook may change the gradients."""
    if (function := function_in(given.first)) and _assigns_attribute(function):
        hook = machine.guard, given.first, model
        machine.change(machine, "backward_hooks", (*machine.backward_hooks, hook))
    return None


def _assigns_attribute(function: Function) -> bool:
    return any(
        isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
        for each in ast.walk(function.node)
    )


def _run_backward_hooks(machine: Machine, site: Site) -> None:
    """A hook may tell its module that what it has cached is spent."""
    hooks = machine.backward_hooks
    machine.backward_hooks = ()  # One may go backward itself.
    for guard, function, model in hooks:
        given = Call(site, [model, machine.unknown(site), machine.unknown(site)])
        machine.branch([(guard, partial(calls.call, machine, function, given))], site)
    machine.backward_hooks = hooks


def _nodes(machine: Machine, value: Value | None, given: Call) -> list[Node]:
    return [node for _, node in dataflow.parents_in(machine, [value or NONE], given.site)]
