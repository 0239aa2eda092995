"""Which calls are not worth following. The numbers are in `analysis/limits.py`."""

from __future__ import annotations

from autodiff_fix.analysis import limits
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.values import Function, Kind, nodes_in

_IDLE = "its earlier calls had no bearing on autodiff"


def reason_not_to_follow(machine: Machine, function: Function, given: Call) -> str | None:
    machine.check_effort()
    frame = machine.context.frame
    if frame.depth >= limits.CALL_DEPTH:
        return "the calls are nested too deeply"
    is_cold = not machine.is_relevant(function.site)
    if machine.is_glance and (reason := _shortcut(machine, function, given, is_cold=is_cold)):
        machine.took_shortcut = True
        return reason
    if is_cold and machine.is_in_background and _is_idle(machine, function):
        return _IDLE
    repeats = sum(each.function.node is function.node for each in frame.stack() if each.function)
    if repeats >= (1 if machine.is_tired else limits.RECURSION_DEPTH):
        return "it calls itself"
    if is_cold and frame.cold_depth >= limits.COLD_CALL_DEPTH:
        return "it is too far from the training code"
    if machine.steps > machine.budget * (1 if is_cold else limits.NO_CALLS_FACTOR):
        return "the effort limit was reached"
    return None


def _shortcut(machine: Machine, function: Function, given: Call, *, is_cold: bool) -> str | None:
    if not machine.is_script and function.file is not machine.script:
        machine.calls_elsewhere += not is_cold
        if is_cold or machine.calls_elsewhere > limits.CALLS_ELSEWHERE_AT_A_GLANCE:
            return "it is in another file of a library"
    if not is_cold:
        is_spare = not machine.is_script and machine.is_tired and _is_idle(machine, function)
        return _IDLE if is_spare else None
    is_spent = machine.is_in_background and machine.background_calls > limits.BACKGROUND_CALLS
    is_spent |= machine.is_skimming and machine.steps > limits.STEPS_IN_LIBRARY
    if (is_spent or _is_idle(machine, function)) and not _has_tensors(given):
        return "the effort limit for a library's helpers was reached" if is_spent else _IDLE
    return None


def _is_idle(machine: Machine, function: Function) -> bool:
    return machine.idle_calls[function.node] >= limits.IDLE_CALLS


def _has_tensors(given: Call) -> bool:
    return any(node.kind is Kind.TENSOR for value in given.values for node in nodes_in(value))
