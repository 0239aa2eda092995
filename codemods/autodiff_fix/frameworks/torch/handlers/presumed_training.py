"""A module that no program in sight uses is trained on its first output, as any user would."""

from __future__ import annotations

from autodiff_fix.execution.values import (
    NONE,
    Const,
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
from autodiff_fix.interpreter import calls, dataflow, definitions, loops
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import PRESUME_TRAINING, Overlay
from autodiff_fix.sources.ast_queries import parameters
from autodiff_fix.sources.sites import Site

overlay = Overlay()


@overlay.method(Instance, PRESUME_TRAINING)
def _train(machine: Machine, module: Instance, name: str, given: Call) -> Value | None:
    site = given.site
    forward = function_in(definitions.find(machine, module.of.lineage, "forward", site))
    if module.framework != TORCH or forward is None:
        return None
    # A loss is given what some network has computed, which these weights stand for.
    is_loss = hints.words_of(module.of.node.name)[-1:] == ("loss",)
    is_loss &= not any(map(hints.suggests_label, parameters(forward.node)[1:2]))
    network = dataflow.leaf(machine, site) if is_loss else None
    weights = [dataflow.weights_of(machine, module, site), *filter(None, [network])]
    optimizer = machine.emit(Optimizer, site, weights=weights)

    for each in Families().members(module):
        if isinstance(each, Instance):
            machine.store(each, "training", Const(True), site)

    def go_backward(output: Value) -> Value:
        if isinstance(output, Items) and output.exact and output.entries:
            return machine.fork(output.entries[0][1], site, go_backward)
        if isinstance(output, Items | Table) and (nodes := nodes_in(output)):
            step_on(machine, [optimizer], output, nodes[0].site)
        if isinstance(output, Node):
            step_on(machine, [optimizer], output, output.site)
        return NONE

    def step() -> None:
        inputs: list[Value] = [_prediction(machine, network, forward.site)] if network else []
        output = calls.call(machine, module, Call(forward.site, inputs, is_open=True))
        machine.fork(output, site, go_backward)

    loops.twice(machine, forward.site, step, is_presumed=True)
    return NONE


def _prediction(machine: Machine, network: Node, site: Site) -> Node:
    return dataflow.derive(machine, site, Op.ARGUMENT, [network], Unknown, saves=False)


def step_on(machine: Machine, optimizers: list[Optimizer], loss: Value, site: Site) -> None:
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
