"""The rules about TensorFlow and Keras."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autodiff_fix.execution.facts import Facts

_PACKAGES = ("tensorflow", "keras")


def applies_to(facts: Facts) -> bool:
    """A fragment may name neither package, and then its events show them."""
    runs = (*facts.all_runs, *facts.presumed_runs)
    homes = (kind.__module__ for run in runs for kind in run.events)
    texts = (*homes, *(file.source.text for file in facts.files_run))
    return any(run.traces for run in runs) or any(e in text for text in texts for e in _PACKAGES)
