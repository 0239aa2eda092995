"""TensorFlow's tapes and variables."""

from __future__ import annotations

from autodiff_fix.analysis.events import Creation, Escape, Overwrite, Query, Reset, Watch
from autodiff_fix.analysis.interpreter import tensors
from autodiff_fix.analysis.interpreter.machine import Call, Machine
from autodiff_fix.analysis.syntax import argument
from autodiff_fix.analysis.values import (
    NONE,
    Const,
    Cut,
    Kind,
    Mode,
    Node,
    Op,
    Tape,
    Value,
    flag,
    nodes_in,
)
from autodiff_fix.frameworks import tensorflow
from autodiff_fix.frameworks.meanings import Meaning


def new_tape(machine: Machine, given: Call) -> Tape:
    def option(name: str, default: bool) -> bool | None:
        value = given.named(tensorflow.TAPE_ARGUMENTS, name)
        return None if value is None and given.is_open else flag(value, default)

    return machine.emit(
        Tape,
        given.site,
        persistent=option("persistent", False),
        watches_variables=option("watch_accessed_variables", True),
    )


def method(machine: Machine, tape: Tape, name: str, given: Call) -> Value:
    site = given.site
    if name in tensorflow.TAPE_QUERIES:
        return query(machine, tape, name, given)
    if name == "watch":
        watched = [node for _, node in tensors.parents_in(machine, given.values, site)]
        machine.emit(Watch, site, tape=tape, watched=watched)
    elif name == "reset":
        machine.emit(Reset, site, tape=tape)
    elif name == "stop_recording":
        return Mode(Meaning.TAPE, tape)
    elif name == tensorflow.LISTS_WATCHED_VARIABLES:
        return machine.unknown(site)
    else:
        machine.lose_track(site, f"`{name}` does something to the tape that is not followed")
        machine.record(Escape, site, values=[tape], callee=name)
        return tape
    return NONE


def query(machine: Machine, tape: Tape, name: str, given: Call) -> Node:
    site = given.site
    keywords = ("target", "sources") if name in tensorflow.TAPE_QUERIES else ("loss", "var_list")
    target, sources = (given.get(i, keyword) or NONE for i, keyword in enumerate(keywords))
    if name == "batch_jacobian":
        sources = given.get(1, "source") or NONE
    spelled = [argument(site.node, i, keyword) for i, keyword in enumerate(keywords)]
    targets = tensors.parents_in(machine, [target], site)
    result = machine.node(site, Op.GRADIENT, Kind.TENSOR, parents=targets)
    result.dtype = next((node.dtype for node in nodes_in(sources) if node.dtype), None)
    machine.emit(
        Query,
        site,
        tape=tape,
        method=name,
        targets=list(targets),
        sources=[node for _, node in tensors.parents_in(machine, [sources], site)],
        target_site=site.at(spelled[0]) if spelled[0] else None,
        sources_site=site.at(spelled[1]) if spelled[1] else None,
        asks_repeatedly=_asks_repeatedly(machine, name, given),
        result=result,
    )
    return result


def _asks_repeatedly(machine: Machine, name: str, given: Call) -> bool | None:
    if "jacobian" not in name:
        return False
    vectorised = flag(given.named(tensorflow.JACOBIAN_ARGUMENTS, "experimental_use_pfor"), True)
    in_chunks = given.named(tensorflow.JACOBIAN_ARGUMENTS, "parallel_iterations")
    if vectorised and in_chunks in (None, NONE) and not given.is_open:
        return False
    is_chunked = isinstance(in_chunks, Const) and in_chunks != NONE
    is_sure = (vectorised is False or is_chunked) and machine.context.trace is None
    return True if is_sure else None


def new_variable(machine: Machine, given: Call) -> Node:
    sources = nodes_in(given.first)
    inherited = next((each.dtype for each in sources if each.dtype), None)
    dtype = tensors.dtype_argument(given) or inherited or tensors.literal_dtype(given.first)
    variable = tensors.leaf(machine, given.site, dtype=dtype)
    variable.cells["trainable"] = given.get(1, "trainable") or NONE
    variable.cells["initial_value"] = given.first
    if machine.context.tapes and sources:
        content = tensors.derive(machine, given.site, "assign", [given.first], cut=Cut.ASSIGN)
        variable.cells[tensors.CONTENT] = content
    machine.emit(Creation, given.site, made=variable)
    return variable


def assign(machine: Machine, variable: Node, given: Call) -> Value:
    subject, partial = tensors.subject_of(variable) or (variable.origin, False)
    machine.emit(Overwrite, given.site, subject=subject, partial=partial)
    if variable.origin.is_leaf:
        # Later reads get their value, and no gradient, from what is assigned.
        content = tensors.derive(machine, given.site, "assign", given.values, cut=Cut.ASSIGN)
        machine.store(variable.origin, tensors.CONTENT, content, given.site)
    return variable
