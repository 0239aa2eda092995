"""Each package here plugs one framework in, and is found by listing this folder.

Its `names` module has a `VOCABULARY`. Its `handlers`, one module or a package of them, each have
an `overlay`. Its `facts`, if it has any, are for the rules to import.
"""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache, reduce
from typing import TYPE_CHECKING

from autodiff_fix.index.vocabulary import Vocabulary

if TYPE_CHECKING:
    from autodiff_fix.interpreter.overlays import Overlay


@cache
def known_vocabulary() -> Vocabulary:
    modules = (importlib.import_module(f"{each}.names") for each in _below(__name__))
    return reduce(Vocabulary.__or__, (module.VOCABULARY for module in modules), Vocabulary())


@cache
def known_overlay() -> Overlay:
    """That of the standard library and of every framework."""
    from autodiff_fix.interpreter import object_dicts, reflection, standard_library
    from autodiff_fix.interpreter.overlays import Overlay

    homes = [f"{each}.handlers" for each in _below(__name__)]
    modules = (importlib.import_module(each) for home in homes for each in _below(home) or [home])
    of_python = standard_library, reflection, object_dicts
    return Overlay(*(each.overlay for each in (*of_python, *modules)))


def _below(package: str) -> list[str]:
    folders = getattr(importlib.import_module(package), "__path__", [])
    return [f"{package}.{each.name}" for each in pkgutil.iter_modules(folders)]
