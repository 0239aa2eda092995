"""`vars(obj)` and `obj.__dict__`, through which an object's attributes are read and written."""

from __future__ import annotations

from dataclasses import dataclass

from autodiff_fix.execution.values import NONE, Const, External, HeapObject, Instance, Table, Value
from autodiff_fix.interpreter import builtin_calls, containers
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ANY, GET_ITEM, ITERATE, SET_ITEM, Overlay
from autodiff_fix.sources.sites import Site

overlay = Overlay()


@dataclass(eq=False, slots=True)
class _Attributes(HeapObject):
    owner: Value = NONE


@overlay.read(Instance, "__dict__")
def _attributes_of(machine: Machine, owner: Instance, name: str, site: Site) -> Value:
    return machine.make(_Attributes, site, owner=owner)


@overlay.function("builtins.vars")
def _vars(machine: Machine, callee: External, given: Call) -> Value | None:
    owner = given.first
    return _attributes_of(machine, owner, "", given.site) if isinstance(owner, Instance) else None


@overlay.method(_Attributes, SET_ITEM)
def _set(machine: Machine, view: _Attributes, name: str, given: Call) -> Value:
    return builtin_calls.call(machine, "setattr", given.with_first(view.owner))


@overlay.method(_Attributes, "update")
def _update(machine: Machine, view: _Attributes, name: str, given: Call) -> Value:
    site, new = given.site, containers.new_table(machine, given.site)
    containers.table_method(machine, new, name, given)
    pairs = [(key, new.cells[cell]) for cell, key in new.keys.items()]
    for pair in (*pairs, *((machine.unknown(site), value) for _, value in new.others)):
        _set(machine, view, name, Call(site, [*pair]))
    return NONE


@overlay.method(_Attributes, ANY, GET_ITEM, ITERATE)
def _read(machine: Machine, view: _Attributes, name: str, given: Call) -> Value:
    table = _copy_of(machine, view, given.site)
    if name == GET_ITEM:
        return containers.read(machine, table, given.first, given.site)
    return table if name == ITERATE else containers.table_method(machine, table, name, given)


def _copy_of(machine: Machine, view: _Attributes, site: Site) -> Table:
    table = containers.new_table(machine, site)
    for name, value in getattr(view.owner, "cells", {}).items():
        if name.isidentifier():
            containers.put(machine, table, Const(name), value, site)
    containers.put(machine, table, machine.unknown(site), machine.unknown(site), site)
    return table
