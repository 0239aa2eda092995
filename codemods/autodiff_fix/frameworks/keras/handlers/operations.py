"""Keras's functions, which mean what TensorFlow's do."""

from __future__ import annotations

from autodiff_fix.frameworks.common.handlers.tensors import (
    conversion,
    detached,
    operation,
    top_level_operation,
)
from autodiff_fix.frameworks.tensorflow.handlers.tensors import new_variable
from autodiff_fix.frameworks.tensorflow.handlers.tracing import cond, custom_gradient
from autodiff_fix.index.vocabulary import words
from autodiff_fix.interpreter.overlays import Overlay
from autodiff_fix.interpreter.standard_library import harmless

overlay = Overlay()
overlay.function("keras.[a-z]*")(top_level_operation)
overlay.function("""
    keras.ops.[a-z]* keras.backend.[a-z]* keras.losses.[a-z]* keras.activations.[a-z]*
    keras.layers.[a-z]*
""")(operation)
# These are functions, in spite of their capitals.
for _name in ("MSE", "MAE", "MAPE", "MSLE", "KLD"):
    overlay.function(f"keras.losses.{_name} keras.metrics.{_name}")(operation)
overlay.function("""
    keras.backend.clear_session keras.optimizers.schedules.[A-Z]* keras.initializers.[A-Z]*
    keras.regularizers.[A-Z]*
""")(harmless)
# These give plain Python values, even in a trace. So does `keras.ops.shape`, where it knows a size.
for _name in words("""
    ndim int_shape dtype floatx epsilon backend image_data_format count_params get_uid is_sparse
    is_keras_tensor standardize_dtype
"""):
    overlay.function(f"keras.backend.{_name}")(harmless)
overlay.function("keras.ops.ndim keras.ops.dtype keras.ops.shape")(harmless)
overlay.function("keras.Variable keras.backend.variable")(new_variable)
overlay.function("keras.ops.stop_gradient keras.backend.stop_gradient")(detached)
overlay.function("keras.ops.convert_to_tensor")(conversion)
overlay.function("keras.ops.custom_gradient")(custom_gradient)
overlay.function("keras.ops.cond")(cond)
