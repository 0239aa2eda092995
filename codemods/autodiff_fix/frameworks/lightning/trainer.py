"""The loop that Lightning runs for the user, with its own zeroing, backward pass and step."""

from __future__ import annotations

from functools import partial
from typing import TypeGuard

from autodiff_fix.execution.values import (
    NONE,
    Const,
    Instance,
    Value,
    contents,
    flag,
    function_in,
)
from autodiff_fix.frameworks.common.objects import Optimizer
from autodiff_fix.frameworks.lightning.names import (
    EPOCH_END_HOOKS,
    EPOCH_START_HOOKS,
    LIGHTNING_BASES,
    REPLACES_STEP,
    SET_UP_HOOKS,
    STEP_METHOD,
)
from autodiff_fix.frameworks.torch.events import Freeze
from autodiff_fix.frameworks.torch.handlers.presumed_training import step_on_result
from autodiff_fix.interpreter import attributes, calls, definitions, loops
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.sources.ast_queries import parameters
from autodiff_fix.sources.sites import Site

# The cell that has what `configure_optimizers` gave.
_OPTIMIZERS = "<optimizers>"


def is_lightning_module(value: Value) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and definitions.derives_from(value.of, LIGHTNING_BASES)


def optimizers_of(machine: Machine, module: Instance, site: Site) -> list[Optimizer]:
    if _OPTIMIZERS not in module.cells:
        configured = _hook(machine, module, "configure_optimizers", site)
        machine.store(module, _OPTIMIZERS, configured, site)
    found = (each for each in contents(module.cells[_OPTIMIZERS]) if isinstance(each, Optimizer))
    return list(dict.fromkeys(found))


def train(machine: Machine, module: Instance, site: Site) -> Value:
    for name in SET_UP_HOOKS:
        _hook(machine, module, name, site)
    optimizers = optimizers_of(machine, module, site)

    def batch() -> None:
        _hook(machine, module, "on_train_batch_start", site)
        if _is_manual(machine, module, site):
            _hook(machine, module, STEP_METHOD, site, machine.unknown(site))
        else:
            _optimize(machine, module, optimizers, site)
        _hook(machine, module, "on_train_batch_end", site)

    # One epoch is enough, since the loop over its batches goes round twice.
    for name in EPOCH_START_HOOKS:
        _hook(machine, module, name, site)
    loops.twice(machine, site, batch, is_presumed=True)
    for name in EPOCH_END_HOOKS:
        _hook(machine, module, name, site)
    return NONE


def _hook(machine: Machine, module: Instance, name: str, site: Site, *given: Value) -> Value:
    hook = attributes.defined(machine, module, name, site)
    return calls.call(machine, hook, Call(site, [*given], is_open=True)) if hook else NONE


def _is_manual(machine: Machine, module: Instance, site: Site) -> bool:
    is_automatic = attributes.defined(machine, module, "automatic_optimization", site)
    takes_over = any(name in cls.members for cls in module.of.lineage for name in REPLACES_STEP)
    # Early versions took the switch as an argument of the trainer.
    goes_backward = any("manual_backward" in e.file.lines_of(e.node) for e in module.of.lineage)
    return takes_over or goes_backward or flag(is_automatic, True) is not True


def _optimize(machine: Machine, module: Instance, optimizers: list[Optimizer], site: Site) -> None:
    step = function_in(attributes.defined(machine, module, STEP_METHOD, site))
    if step is None:
        return
    # Before version 2, the step was called for each optimizer, with the others' weights frozen.
    takes_turns = len(optimizers) > 1 and "optimizer_idx" in parameters(step.node)
    for number, group in enumerate([[e] for e in optimizers] if takes_turns else [optimizers]):
        given = [
            machine.unknown(site),
            loops.counter(machine, site),
            *[Const(number)] * takes_turns,
        ]
        if takes_turns:
            machine.emit(Freeze, site, subject=group[0], frozen=True, all_others=True)
        step_on_result(
            machine, group, step, partial(_hook, machine, module, STEP_METHOD, site, *given)
        )
        if takes_turns:
            machine.emit(Freeze, site, subject=group[0], frozen=False, all_others=True)
