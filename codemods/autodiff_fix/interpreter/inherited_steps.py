"""A base class has the training loop, and a subclass fills in the methods that the loop calls."""

from __future__ import annotations

import re

from autodiff_fix.execution.values import Class
from autodiff_fix.interpreter.machine import Machine
from autodiff_fix.sources.ast_queries import Definition
from autodiff_fix.sources.sites import Site

_OWN_ATTRIBUTE = re.compile(r"self\.(\w+)")
_ALIAS = re.compile(r"self\.(\w+) ?= ?self\.(\w+)\n")


def inherited_loop(machine: Machine, cls: Class) -> Site | None:
    """The outermost inherited method that leads to autodiff, and to a method that was never run."""
    methods = {
        each.name: Site(owner.file, each)
        for owner in reversed(cls.lineage)
        for each in owner.node.body
        if isinstance(each, Definition) and each.name != "__init__"
    }
    own = {each.name: each for each in cls.node.body if isinstance(each, Definition)}
    hooks = {name for name, node in own.items() if node not in machine.entered}
    hooks |= {alias for alias, name in _ALIAS.findall(cls.file.lines_of(cls.node)) if name in hooks}
    loops = [name for name in methods if name not in own and machine.is_relevant(methods[name])]
    reached = {name: _called_from(name, methods) for name in loops}
    best = max(loops, key=lambda e: (len(reached[e] & hooks), len(reached[e])), default=None)
    return methods[best] if best and reached[best] & hooks else None


def _called_from(start: str, methods: dict[str, Site]) -> set[str]:
    found, pending = {start}, [start]
    while pending:
        method = methods[pending.pop()]
        named = set(_OWN_ATTRIBUTE.findall(method.file.lines_of(method.node)))
        new = methods.keys() & named - found
        found |= new
        pending += new
    return found
