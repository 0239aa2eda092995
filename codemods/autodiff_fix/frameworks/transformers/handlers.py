"""The loop of a `Trainer`, which goes backward from what `compute_loss` returns."""

from __future__ import annotations

from functools import partial

from autodiff_fix.execution.values import NONE, Const, External, Instance, Op, Value, function_in
from autodiff_fix.frameworks.common.handlers.unknowns import as_object
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.torch.handlers.presumed_training import step_on_result
from autodiff_fix.frameworks.transformers.names import LOSS_METHOD
from autodiff_fix.interpreter import attributes, calls, dataflow, loops
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import RUN_BY_FRAMEWORK, Overlay

overlay = Overlay()

# A trainer with one of these decides for itself what happens to the loss.
_REPLACES_STEP = ("training_step", "_inner_training_loop", "train", "create_optimizer")


@overlay.method(Instance, RUN_BY_FRAMEWORK)
def _presume_train(machine: Machine, trainer: Instance, name: str, given: Call) -> Value | None:
    site = given.site
    if given.first != Const(LOSS_METHOD) or not _has_the_usual_step(trainer):
        return None
    method = attributes.defined(machine, trainer, LOSS_METHOD, site)
    if method is None or (function := function_in(method)) is None:
        return None
    model = machine.node(site, Op.ARGUMENT, name="model")
    as_object(model)
    machine.store(trainer, "model", model, site)
    optimizer = machine.emit(Optimizer, site, weights=[dataflow.weights_of(machine, model, site)])

    def step() -> None:
        batch = Call(site, [model, machine.unknown(site, "inputs")])
        step_on_result(machine, [optimizer], function, partial(calls.call, machine, method, batch))

    loops.twice(machine, site, step, is_presumed=True)
    return NONE


def _has_the_usual_step(trainer: Instance) -> bool:
    bases = (each for each in trainer.of.foreign_bases if isinstance(each, External))
    is_trainer = any(
        e.name.startswith("transformers.") and e.last.endswith("Trainer") for e in bases
    )
    return is_trainer and not any(
        e in cls.members for cls in trainer.of.lineage for e in _REPLACES_STEP
    )
