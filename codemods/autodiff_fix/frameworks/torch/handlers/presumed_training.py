"""The training that is out of sight: by a trainer, or by any user of a module or a loss."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from functools import partial

from autodiff_fix.execution.events import Escape
from autodiff_fix.execution.values import (
    NONE,
    Const,
    Function,
    HeapObject,
    Instance,
    Items,
    Node,
    Op,
    Table,
    Unknown,
    Value,
    function_in,
    nodes_in,
)
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.common.families import Families
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.events import Backward, Step, Zero
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.frameworks.torch.suspects import APPLIES_ITEMS, LOSS_FUNCTION
from autodiff_fix.interpreter import attributes, calls, dataflow, definitions, loops
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import PRESUME_TRAINING, Overlay
from autodiff_fix.sources.ast_queries import own_nodes, parameters
from autodiff_fix.sources.sites import Site

overlay = Overlay()

# Such a model has a learning rule of its own, and needs no backward pass.
_ADDS_TO_OWN_GRADIENT = re.compile(r"self\.[\w.]+\.grad(?:\.data)?\s*[-+]=")


@overlay.method(Instance, PRESUME_TRAINING)
def _train_module(machine: Machine, module: Instance, name: str, given: Call) -> Value | None:
    if module.framework != TORCH:
        return None
    if _ADDS_TO_OWN_GRADIENT.search(module.of.file.lines_of(module.of.node)):
        return NONE
    site = given.site
    for each in Families().members(module):
        if isinstance(each, Instance):
            machine.store(each, "training", Const(True), site)
    is_loss = hints.names_a_loss(module.of.node.name)
    forward = function_in(definitions.find(machine, module.of.lineage, "forward", site))
    # Beside a method that a trainer calls, `forward` may be for prediction alone.
    drivers = {
        each.word for each in machine.vocabulary.triggers if each.is_defined and not each.is_local
    }
    if forward and all(drivers.isdisjoint(cls.members) for cls in module.of.lineage):
        _train(machine, module, module, forward, takes_prediction=is_loss)
    entered = {frame.function for frame in machine.run.frames}
    for method in (each for each in module.of.members if re.fullmatch(LOSS_FUNCTION, each)):
        member = definitions.find(machine, module.of.lineage, method, site) or NONE
        if (function := function_in(member)) and function not in entered:
            bound = attributes.bound_to(member, module)
            _train(machine, module, bound, function, takes_prediction=is_loss)
    if not forward:
        _apply_listed_layers(machine, module, site)
    return NONE


def _apply_listed_layers(machine: Machine, module: Instance, site: Site) -> None:
    """Nothing says what such a module is trained on, so its methods are only called."""
    machine.emit(Optimizer, module.site, weights=[dataflow.weights_of(machine, module, site)])
    for method in (site.at(e) for e in module.of.node.body if isinstance(e, ast.FunctionDef)):
        name = getattr(method.node, "name", "")
        if not name.startswith("_") and re.search(APPLIES_ITEMS, method.code):
            calls.call_method(machine, module, name, Call(site, is_open=True))


@overlay.method(Function, PRESUME_TRAINING)
def _train_loss(machine: Machine, function: Function, name: str, given: Call) -> Value | None:
    if TORCH not in function.file.source.text or not re.fullmatch(LOSS_FUNCTION, function.name):
        return None
    _train(machine, None, function, function, takes_prediction=True)
    return NONE


def _train(
    machine: Machine,
    module: Instance | None,
    callee: Value,
    function: Function,
    *,
    takes_prediction: bool,
) -> None:
    site = function.site
    first = [each for each in parameters(function.node) if each != "self"][:1]
    takes_prediction &= all(map(hints.may_be_prediction, first))
    # A loss is given what some network has computed, which these weights stand for.
    network = dataflow.leaf(machine, site) if takes_prediction else None
    weights = [dataflow.weights_of(machine, module, site)] if module else []
    home = module.site if module else site
    optimizer = machine.emit(Optimizer, home, weights=[*weights, *filter(None, [network])])

    def go_backward(output: Value) -> Value:
        if isinstance(output, Items) and output.exact and output.entries:
            return machine.fork(output.entries[0][1], site, go_backward)
        if isinstance(output, Items | Table) and (nodes := nodes_in(output)):
            _step_on(machine, [optimizer], output, nodes[0].site)
        if isinstance(output, Unknown) and output.origin.op == Op.ARGUMENT:
            output = _with_entries(machine, output)
        if isinstance(output, Node):
            _step_on(machine, [optimizer], output, output.site)
        return NONE

    def step() -> None:
        inputs: list[Value] = [_prediction(machine, network, site)] if network else []
        output = calls.call(machine, callee, Call(site, inputs, is_open=True))
        machine.fork(output, site, go_backward)

    loops.twice(machine, site, step, is_presumed=True)


def _with_entries(machine: Machine, given: Unknown) -> Node:
    """A model may put its results into the dict that it is handed, and return that."""
    stores = machine.run.between(Escape, given.origin.time, math.inf)
    entries = [e.values[0] for e in stores if getattr(e.into, "origin", None) is given.origin]
    return dataflow.derive(machine, given.site, "set_item", [given, *entries]) if entries else given


def _prediction(machine: Machine, network: Node, site: Site) -> Node:
    weights = dataflow.used(machine, network, site)
    return dataflow.derive(machine, site, Op.ARGUMENT, [weights], Unknown, saves=False)


def step_on_result(
    machine: Machine, optimizers: list[Optimizer], step: Function, call: Callable[[], Value]
) -> None:
    """A trainer calls the user's function for a loss. Its pass counts as made by the `return`."""
    known = len(machine.run.frames)
    result = call()
    if frame := next((e for e in machine.run.frames[known:] if e.function is step), None):
        with machine.within(machine.context.moved_to(frame, None)):
            machine.fork(result, step.site, partial(_step_at_return, machine, optimizers, step))


def _step_at_return(
    machine: Machine, optimizers: list[Optimizer], step: Function, result: Value
) -> Value:
    loss = result.cells.get(repr("loss"), NONE) if isinstance(result, Table) else result
    returns = (e for e in own_nodes(step.node) if isinstance(e, ast.Return) and e.value)
    places = sorted((step.site.at(each) for each in returns), key=lambda each: each.position)
    if nodes_in(loss) and places:
        made_at = result.site if isinstance(result, HeapObject) else step.site
        site = next((e for e in places if made_at.is_inside(e)), places[-1]).child("value")
        _step_on(machine, optimizers, loss, site)
    return NONE


def _step_on(machine: Machine, optimizers: list[Optimizer], loss: Value, site: Site) -> None:
    """The zeroing, pass and step that someone else's code makes."""
    for each in optimizers:
        machine.emit(Zero, each.site, subject=each)
    machine.emit(
        Backward,
        site,
        roots=list(dataflow.parents_in(machine, [loss], site)),
        retains=False,
        retain_argument=None,
        creates_graph=False,
        inputs=None,
        returns_gradients=False,
        loss=site,
    )
    for each in optimizers:
        machine.emit(Step, each.site, optimizer=each)
