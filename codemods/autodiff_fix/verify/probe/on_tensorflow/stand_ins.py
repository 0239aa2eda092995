"""TensorFlow's stand-ins: tensors, models and optimizers."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import tensorflow as tf

from ..patches import Patches
from ..recording import Json
from ..stand_ins import SIZE, StandIns, draw, tensors_among
from .packages import as_variable
from .shapes import adapt_shapes, fit

keras = tf.keras


class Maker:
    def __init__(self, stand_in: StandIns) -> None:
        self._stand_in = stand_in

    def adapt_shapes(self, patches: Patches) -> None:
        adapt_shapes(patches, self, self._stand_in.roles)

    def initialize(self, instance: Any) -> None:
        for base in type(instance).__mro__:
            if base in (keras.Model, keras.layers.Layer, tf.Module):
                base.__init__(instance)  # type: ignore[misc]
                return

    def attach(self, instance: Any, name: str, value: Any) -> None:
        try:
            setattr(instance, name, value)
        except (AttributeError, ValueError):  # Keras 3 takes no new state once it is built.
            vars(instance)[name] = value

    def shorten_fit(self, patches: Patches, rounds: int) -> None:
        def fit_briefly(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            kwargs["epochs"] = min(kwargs.get("epochs", 1), kwargs.get("initial_epoch", 0) + rounds)
            data = [it.take(rounds) if isinstance(it, tf.data.Dataset) else it for it in args]
            size = rounds * (kwargs.get("batch_size") or 32)
            data = [it[:size] if isinstance(it, (np.ndarray, tf.Tensor)) else it for it in data]
            if kwargs.get("steps_per_epoch"):
                data, kwargs["steps_per_epoch"] = list(args), min(kwargs["steps_per_epoch"], rounds)
            return original(model, *data, **kwargs)

        patches.wrap(keras.Model, "fit", fit_briefly)

    def array(self, name: str, role: Json, generator: random.Random) -> Any:
        return np.array(draw(generator, role["shape"], 0.05, 0.95), role.get("dtype", "float32"))

    def tensor(self, name: str, role: Json, generator: random.Random) -> Any:
        with tf.init_scope():
            return tf.constant(self.array(name, role, generator))

    def indices(self, name: str, role: Json, generator: random.Random) -> Any:
        with tf.init_scope():
            return tf.constant(np.array(draw(generator, role["shape"], 0, 2)).astype("int32"))

    def variable(self, name: str, role: Json, generator: random.Random) -> Any:
        with tf.init_scope():
            return tf.Variable(self.array(name, role, generator))

    def variables(self, name: str, role: Json, generator: random.Random) -> Any:
        return [self.variable(name, role, generator) for _ in range(2)]

    def device(self, name: str, role: Json, generator: random.Random) -> Any:
        return ""

    def model(self, name: str, role: Json, generator: random.Random) -> Any:
        with tf.init_scope():
            return _Model(_Context(self._stand_in, name), generator)

    def model_list(self, models: list[Any]) -> Any:
        return models

    def optimizer(self, name: str, role: Json, generator: random.Random) -> Any:
        with tf.init_scope():
            return _PerModel() if role.get("form") == "shared" else new_optimizer()

    def base_class(self, name: str) -> type:
        def initialize(instance: Any, *args: Any, **kwargs: Any) -> None:
            parent.__init__(instance)

        parent = keras.Model if "Model" in name or "Layer" in name else tf.Module
        return type(name, (parent,), {"__init__": initialize})

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, (tf.Tensor, np.ndarray)) or as_variable(value) is not None

    def has_weights(self, value: Any) -> bool:
        if isinstance(value, list):
            return any(map(self.has_weights, value))
        return isinstance(value, (keras.layers.Layer, tf.Module, tf.Variable))

    def influence(self, holder: Any, data: Any) -> Any:
        """Something that depends on all the weights that a function was given, or may know of."""
        weights = getattr(holder, "trainable_variables", holder)
        return self.mixture("weights", [data, *tf.nest.flatten(weights)])

    def mixture(self, name: str, inputs: list[Any]) -> Any:
        total = None
        for at, value in enumerate(inputs):
            tensor = tf.cast(tf.convert_to_tensor(value), tf.float32)
            tensor = tf.where(tf.math.is_finite(tensor), tensor, -1.0)  # As for a mask.
            width = tensor.shape[1:].num_elements()
            rows = tf.reshape(tensor, [-1, width])
            angles = np.arange(width * SIZE).reshape(width, SIZE) ** 2 % 97 * 0.7 + at + len(name)
            part = tf.tanh(tf.matmul(rows, np.cos(angles).astype("float32")) / width**0.5)
            if total is not None and total.shape[0] not in (1, None) and part.shape[0] is not None:
                part = fit(part, total.shape)
            total = part if total is None else total + part + total * part / 2
        return total

    def layer(self, rows: Any, model: Any) -> Any:
        return tf.tanh(tf.matmul(rows, model.kernel) + model.bias)

    def output(self, seed: str, rows: Any, form: str, inputs: list[Any]) -> Any:
        mixing = np.array(draw(random.Random(seed), [SIZE, SIZE], -1.5, 1.5), "float32")
        result = tf.sigmoid(tf.matmul(rows, mixing))
        if form == "scalar":
            result = tf.reduce_mean(result * result)
        elif form == "same":
            first = tf.cast(tf.convert_to_tensor(inputs[0]), tf.float32)
            result = fit(result, first.shape) * tf.sigmoid(first)
        elif form != "rows":
            result = tf.reduce_mean(result, 1, keepdims=form == "column")
        is_double = inputs[0].dtype == tf.float64
        return tf.cast(result, tf.float64) if is_double else result


class _Context:
    """Keeps Keras from tracking what a model holds only to do its job."""

    def __init__(self, stand_in: StandIns, name: str) -> None:
        self.stand_in = stand_in
        self.name = name


class _Model(keras.Model):  # type: ignore[misc, name-defined]
    def __init__(self, context: _Context, generator: random.Random) -> None:
        super().__init__()
        self._context = context
        self.kernel = self._weight("kernel", [SIZE, SIZE], generator)
        self.bias = self._weight("bias", [SIZE], generator)
        for part in context.stand_in.role(context.name).get("parts", ()):
            setattr(self, part, _Model(_Context(context.stand_in, part), generator))
        self.built = True

    def _weight(self, name: str, shape: list[int], generator: random.Random) -> Any:
        weight = self.add_weight(name=name, shape=shape, initializer="zeros", dtype="float32")
        weight.assign(draw(generator, shape, -1, 1))
        return weight

    def __getattr__(self, name: str) -> Any:
        context = vars(self).get("_context")
        role = context.stand_in.roles.get(name) if context else None
        if (
            context is None
            or role is None
            or name not in context.stand_in.role(context.name).get("uses", ())
        ):
            raise AttributeError(name)
        if role["kind"] == "object" and "form" in role:  # A method such as `encode`.
            return lambda *args, **kwargs: self._compute(name, (args, kwargs))
        value = context.stand_in(name)
        object.__setattr__(self, name, value)
        return value

    def _compute(self, name: str, arguments: Any) -> Any:
        stand_in = self._context.stand_in
        return stand_in.compute(name, tensors_among(stand_in, arguments), self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compute(self._context.name, (args, kwargs))

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs)

    @property
    def losses(self) -> list[Any]:
        return [0.01 * tf.reduce_sum(tf.square(self.kernel))]


def new_optimizer() -> Any:
    return keras.optimizers.SGD(0.5, momentum=0.5)


class _PerModel:
    """One optimizer for several models, as older releases of Keras allowed."""

    def __init__(self) -> None:
        self._optimizers: dict[tuple[int, ...], Any] = {}

    def apply_gradients(self, grads_and_vars: Any) -> Any:
        pairs = list(grads_and_vars)
        key = tuple(id(variable) for _, variable in pairs)
        if key not in self._optimizers:
            with tf.init_scope():
                self._optimizers[key] = new_optimizer()
        return self._optimizers[key].apply_gradients(pairs)
