"""The probe's TensorFlow half, for Keras 2 and 3."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
from tensorflow.python.autograph.core import config as autograph

from .. import guard
from ..patches import Patches
from . import draws, functions, placement, references
from .observer import Observer, as_variable, flat_values
from .packages import keras_packages

if TYPE_CHECKING:
    from ..run import Run

# AutoGraph would otherwise rewrite the hooks along with the code that calls them.
autograph.CONVERSION_RULES = (
    autograph.DoNotConvert(__name__.partition(".")[0]),
    *autograph.CONVERSION_RULES,
)

_USES_FILES = {
    "io": "read_file write_file write_graph TFRecordWriter",
    "io.gfile": "GFile copy makedirs mkdir remove rename rmtree",
    "summary": "create_file_writer",
    "saved_model": "save load",
    "train.Checkpoint": "save write restore read",
    "train.CheckpointManager": "save",
    "data": "TFRecordDataset TextLineDataset FixedLengthRecordDataset",
    "data.Dataset": "save load list_files snapshot",
    "data.experimental": "make_csv_dataset CsvDataset save load",
    "compat.v1.train.Saver": "save restore",
    "compat.v1.summary": "FileWriter",
    "profiler.experimental": "start",
}
_KERAS_USES_FILES = {
    "Model": "save save_weights load_weights export",
    "models": "load_model save_model",
    "saving": "load_model save_model",
    "utils": "get_file plot_model image_dataset_from_directory text_dataset_from_directory",
}
_CALLBACKS_THAT_WRITE = ("ModelCheckpoint", "TensorBoard", "CSVLogger", "BackupAndRestore")


def warm_up() -> None:
    """Load what each run would load. No operation may run here: its threads would not fork."""
    keras_packages()
    for module in ("tensorflow.python.ops.parallel_for.control_flow_ops", "numpy.random"):
        with suppress(Exception):
            importlib.import_module(module)


def install(run: Run) -> None:
    placement.install(run)
    draws.install(run)
    functions.install(run)
    observer = Observer(run)
    references.impose(run, observer)
    observer.watch_tapes()  # Last, so that it sees the gradients that the references give.


def numbers(value: Any) -> list[float]:
    variable = as_variable(value)
    if variable is not None or isinstance(value, (tf.Tensor, tf.IndexedSlices)):
        if not tf.executing_eagerly():
            return []
        try:
            value = tf.convert_to_tensor(value if variable is None else variable).numpy()
        except (AttributeError, TypeError, ValueError):  # A tensor that leaked from a graph.
            return []
    is_numeric = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "fiubc"
    return flat_values(value) if is_numeric else []


def forbid_files(patches: Patches) -> None:
    for package, table in [
        (tf, _USES_FILES),
        *((it, _KERAS_USES_FILES) for it in keras_packages()),
    ]:
        for path, names in table.items():
            owner = package
            for part in path.split("."):
                owner = getattr(owner, part, None)
            for name in names.split():
                target = getattr(owner, name, None)
                if isinstance(target, type):
                    patches.wrap(target, "__init__", guard.refuse)
                else:
                    patches.wrap(owner, name, guard.refuse)
    patches.wrap(tf.data.Dataset, "cache", lambda original, dataset, *args, **kwargs: dataset)
    for keras in keras_packages():
        patches.wrap(keras.Model, "fit", _fit_without_files)


def _fit_without_files(original: Any, *args: Any, **kwargs: Any) -> Any:
    kwargs["callbacks"] = [
        callback
        for callback in kwargs.get("callbacks") or ()
        if hasattr(type(callback), "on_epoch_end")
        and not any(base.__name__ in _CALLBACKS_THAT_WRITE for base in type(callback).__mro__)
    ]
    return original(*args, **kwargs)
