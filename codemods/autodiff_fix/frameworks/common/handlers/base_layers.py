"""The project's classes that extend a framework's own layer, or a model of another package."""

from __future__ import annotations

import re
import sys

from autodiff_fix.execution.values import Class, External, Instance, Value
from autodiff_fix.frameworks.common.handlers.models import one_weight
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.interpreter import calls
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import Overlay
from autodiff_fix.sources.sites import Site

overlay = Overlay()

# The cell that has what an object inherits from one of a framework's own layers.
_BASE_LAYER = "<base layer>"


def take_base_layer(machine: Machine, made: Instance, bases: re.Pattern[str], home: str) -> None:
    """What the object inherits is one more layer in it. The pattern's group names that layer."""
    names = (each.name for each in made.of.foreign_bases if isinstance(each, External))
    if found := next(filter(None, map(bases.fullmatch, names)), None):
        layer = calls.call(machine, External(f"{home}.{found[1]}"), Call(made.site, is_open=True))
        if isinstance(layer, Layer):
            texts = (cls.file.lines_of(cls.node) for cls in made.of.lineage)
            layer.has_weights &= not any("affine=False" in each for each in texts)
            made.framework, made.is_network = layer.framework, True
            made.cells[_BASE_LAYER] = layer
            made.parts.append(layer)


def is_written_as_a_layer(cls: Class, method: str, parts: re.Pattern[str]) -> bool:
    """Its base is out of sight, but it has a layer's method, and makes that framework's layers."""
    packages = {e.name.partition(".")[0] for e in cls.foreign_bases if isinstance(e, External)}
    return (
        bool(packages - sys.stdlib_module_names - {"typing_extensions"})
        and any(method in each.members for each in cls.lineage)
        and not any("__call__" in each.members for each in cls.lineage)
        and any(parts.search(each.file.lines_of(each.node)) for each in cls.lineage)
    )


@overlay.method(Instance, "forward", "call")
def _inherited_call(machine: Machine, model: Instance, name: str, given: Call) -> Value | None:
    layer = model.cells.get(_BASE_LAYER)
    return layer and calls.call(machine, layer, given)


@overlay.read(Instance, "weight", "kernel", "embeddings")
def _inherited_weight(machine: Machine, model: Instance, name: str, site: Site) -> Value | None:
    layer = model.cells.get(_BASE_LAYER)
    if isinstance(layer, Layer) and layer.has_weights:
        return one_weight(machine, layer, name, site)
    return None
