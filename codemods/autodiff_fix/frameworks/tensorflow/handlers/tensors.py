"""TensorFlow's operations, variables, modules and datasets."""

from __future__ import annotations

from autodiff_fix.execution.events import Overwrite, TreatedAsModel
from autodiff_fix.execution.values import (
    CONTENT,
    NONE,
    Const,
    Cut,
    External,
    Instance,
    Model,
    Node,
    Unknown,
    Value,
    nodes_in,
)
from autodiff_fix.frameworks.common.handlers.tensors import (
    constant,
    conversion,
    detached,
    draw,
    dtype_argument,
    host_array,
    is_tensor,
    literal_dtype,
    operation,
    top_level_operation,
)
from autodiff_fix.frameworks.tensorflow.events import Creation
from autodiff_fix.frameworks.tensorflow.names import (
    ALL_WEIGHTS,
    CONSTRUCTOR,
    LEAVES_DATASET,
    MODULE_BASES,
)
from autodiff_fix.interpreter import dataflow, definitions, opaque_calls
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ANY, Overlay
from autodiff_fix.interpreter.standard_library import harmless, opaque
from autodiff_fix.sources.sites import Site

overlay = Overlay()
overlay.function("tensorflow.[a-z]*")(top_level_operation)
overlay.function("""
    tensorflow.math.[a-z]* tensorflow.nn.[a-z]* tensorflow.linalg.[a-z]* tensorflow.image.[a-z]*
    tensorflow.signal.[a-z]* tensorflow.random.[a-z]*
""")(operation)
overlay.function("""
    tensorflow.zeros tensorflow.ones tensorflow.eye tensorflow.range tensorflow.linspace
    tensorflow.zeros_like tensorflow.ones_like tensorflow.random.uniform
""")(constant)
overlay.function("tensorflow.random.normal tensorflow.random.truncated_normal")(draw)
overlay.function("""
    tensorflow.print tensorflow.device tensorflow.name_scope tensorflow.TensorSpec
    tensorflow.control_dependencies tensorflow.random.set_seed
    tensorflow.summary.[a-z]* tensorflow.debugging.[a-z]*
    tensorflow.load_op_library tensorflow.load_library tensorflow.get_logger tensorflow.as_dtype
    tensorflow.get_static_value tensorflow.get_current_name_scope
""")(harmless)
overlay.function("""
    tensorflow.while_loop tensorflow.map_fn tensorflow.scan tensorflow.vectorized_map
    tensorflow.py_function tensorflow.numpy_function tensorflow.recompute_grad
    tensorflow.gradients tensorflow.case tensorflow.switch_case
    tensorflow.random.get_global_generator tensorflow.random.Generator.[a-z]*
    tensorflow.random.experimental.Generator.[a-z]*
""")(opaque)
overlay.function("tensorflow.convert_to_tensor tensorflow.constant")(conversion)
overlay.function("tensorflow.stop_gradient")(detached)
overlay.function("tensorflow.get_static_value")(host_array)
overlay.function("tensorflow.is_tensor")(is_tensor)


@overlay.function("""
    tensorflow.executing_eagerly tensorflow.python.eager.context.executing_eagerly
    tensorflow.inside_function
""")
def _mode(machine: Machine, callee: External, given: Call) -> Value | None:
    """Outside a trace it stays unknown, since a caller that is out of sight may be traced."""
    if machine.context.trace is None:
        return harmless(machine, callee, given)
    return Const(callee.last == "inside_function")


class Dataset(Unknown):
    __slots__ = ()
    is_stream = True


@overlay.function("tensorflow.data.*")
def _new_dataset(machine: Machine, callee: External, given: Call) -> Value:
    return opaque_calls.call(machine, callee.last, given, kind=Dataset)


@overlay.method(Dataset, ANY)
def _transform(machine: Machine, dataset: Node, name: str, given: Call) -> Value:
    kind = Unknown if name in LEAVES_DATASET else Dataset
    return opaque_calls.call(machine, name, given.with_first(dataset), kind=kind)


@overlay.function("tensorflow.Variable")
def new_variable(machine: Machine, callee: External, given: Call) -> Node:
    sources = nodes_in(given.first)
    inherited = next((each.dtype for each in sources if each.dtype), None)
    dtype = dtype_argument(given) or inherited or literal_dtype(given.first)
    variable = dataflow.leaf(machine, given.site, dtype=dtype)
    variable.cells["trainable"] = given.get(1, "trainable") or NONE
    variable.cells["initial_value"] = given.get(0, "initial_value") or given.first
    variable.cells[CONSTRUCTOR] = callee
    if machine.context.tapes and sources:
        content = dataflow.derive(machine, given.site, "assign", [given.first], cut=Cut.ASSIGN)
        variable.cells[CONTENT] = content
    machine.emit(Creation, given.site, made=variable)
    return variable


@overlay.method(Node, "assign", "assign_add", "assign_sub")
def _assign(machine: Machine, variable: Node, name: str, given: Call) -> Value:
    subject, partial = dataflow.subject_of(variable) or (variable.origin, False)
    machine.emit(Overwrite, given.site, subject=subject, partial=partial)
    if variable.origin.is_leaf:
        # Later reads get their value, and no gradient, from what is assigned.
        content = dataflow.derive(machine, given.site, "assign", given.values, cut=Cut.ASSIGN)
        machine.store(variable.origin, CONTENT, content, given.site)
    return variable


@overlay.on_instance.append
def _recognise(machine: Machine, made: Instance, given: Call) -> None:
    made.is_network |= definitions.derives_from(made.of, MODULE_BASES)


@overlay.read(Model, *ALL_WEIGHTS)
def _variables(machine: Machine, model: Model, name: str, site: Site) -> Value | None:
    return dataflow.weights_of(machine, model, site) if model.is_network else None


@overlay.read(Unknown, *ALL_WEIGHTS - {"weights"})
def _variables_of_unknown(machine: Machine, model: Node, name: str, site: Site) -> Value:
    machine.emit(TreatedAsModel, site, subject=model.origin)
    return dataflow.weights_of(machine, model.origin, site)
