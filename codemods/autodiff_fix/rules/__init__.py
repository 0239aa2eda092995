"""The rules, in a folder for each framework. They are found by listing those folders.

A rule is a module or package with a `RULE`, and is named after it. Those of one name in several
folders are the parts of one rule. `shared` is no rule. A folder may have an `applies_to(facts)`,
so that its rules are neither loaded nor asked for another framework's code.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autodiff_fix.execution.facts import Facts
    from autodiff_fix.rules.records import Rule


@cache
def rule_modules() -> dict[str, list[str]]:
    """The modules of each rule, by the rule's name. None is imported for this."""
    found: dict[str, list[str]] = {}
    for framework in _listed(__path__[0]):
        for module in _listed(os.path.join(__path__[0], framework)):
            found.setdefault(module.replace("_", "-"), []).append(
                f"{__name__}.{framework}.{module}"
            )
    return dict(sorted(found.items()))


@cache
def catalogue(without: tuple[str, ...] = ()) -> dict[str, Rule]:
    """`without` names the packages whose rules are left out."""
    from autodiff_fix.rules.joining import joined

    parts = {
        name: [importlib.import_module(e).RULE for e in modules if not e.startswith(without)]
        for name, modules in rule_modules().items()
    }
    return {name: joined(rules) for name, rules in parts.items() if rules}


def rules_for(facts: Facts) -> dict[str, Rule]:
    idle = (e for e in _folders() if hasattr(e, "applies_to") and not e.applies_to(facts))
    return catalogue(tuple(f"{each.__name__}." for each in idle))


@cache
def _folders() -> list[ModuleType]:
    names = {each.rpartition(".")[0] for modules in rule_modules().values() for each in modules}
    return [importlib.import_module(each) for each in sorted(names)]


def _listed(folder: str) -> list[str]:
    return [each.name for each in pkgutil.iter_modules([folder]) if each.name != "shared"]
