"""A training step for a layer that no program in the snippet trains."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .stand_ins import new_optimizer


class Trainer:
    """Steps on the first output, or on all of a dict. A call gives the result and the arguments."""

    def __init__(self, method: Any) -> None:
        self._layer = method.__self__
        self._optimizer = new_optimizer()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with tf.GradientTape() as tape:
            result = self._layer(*args, **kwargs)
            outputs = tf.nest.flatten(result)[: None if isinstance(result, dict) else 1]
            loss = tf.add_n([_score(each) for each in outputs])
        if weights := self._layer.trainable_variables:
            self._optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return result, args


def _score(output: Any) -> Any:
    """Each element counts differently, since the plain sum of a normalised tensor is constant."""
    values = tf.cast(tf.reshape(output, [-1]), tf.float32)
    return tf.reduce_mean(values * tf.cos(tf.cast(tf.range(tf.size(values)) + 1, tf.float32)))
