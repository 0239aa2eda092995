"""Which backend a program gives Keras 3."""

from __future__ import annotations

import re
from collections.abc import Iterable

from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.sources.source import Source

_CHOICE = re.compile(
    r"""^(?:[^#\n]*(?:KERAS_BACKEND["']\s*(?:\]\s*=(?!=)|,|:)|\bset_backend\()|"""
    r"""\s*%env\s+KERAS_BACKEND[=\s])\s*["']?([\w.]+)""",
    re.MULTILINE,
)
_IMPORT = re.compile(r"^\s*(?:import\s+([^\n#;]+)|from\s+(\w+))", re.MULTILINE)
_FRAMEWORKS = {TENSORFLOW, "tf_keras", "keras", "torch", "jax"}


def backend_of(sources: Iterable[Source]) -> str:
    """Its name, or that of the variable which holds it.

    Without a choice in the code, it is the one framework that is imported beside Keras.
    """
    texts = ["\n".join(each.written_lines) if each.cells else each.text for each in sources]
    chosen = [name for text in texts if "BACKEND" in text.upper() for name in _CHOICE.findall(text)]
    if not chosen:
        listed = ("".join(found) for text in texts for found in _IMPORT.findall(text))
        names = (name for each in listed for name in re.findall(r"(?:^|,)\s*(\w+)", each))
        imported = _FRAMEWORKS.intersection(names)
        if "keras" in imported and imported.isdisjoint((TENSORFLOW, "tf_keras")):
            chosen = sorted(imported - {"keras"})
    return next((each for each in chosen if each != TENSORFLOW), TENSORFLOW)
