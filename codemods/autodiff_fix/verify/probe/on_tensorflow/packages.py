"""The Keras packages in use."""

from __future__ import annotations

import importlib
import sys
from contextlib import suppress
from typing import Any

import tensorflow as tf


def keras_packages() -> list[Any]:
    """`tf.keras` first. With `tf_keras` installed, Keras 2 and 3 may both be loaded."""
    found = [tf.keras]
    with suppress(ImportError):
        found.append(importlib.import_module("keras"))
    found += [sys.modules["tf_keras"]] if "tf_keras" in sys.modules else []
    distinct: dict[Any, Any] = {}
    for package in found:
        distinct.setdefault(package.Model, package)
    return list(distinct.values())
