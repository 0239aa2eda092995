"""Variables, imports and the top level of modules."""

from __future__ import annotations

import ast
import builtins
from functools import partial
from pathlib import Path

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.context import Context, Frame
from autodiff_fix.execution.events import Read, Write
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import (
    Choice,
    Class,
    Const,
    Deferred,
    External,
    Function,
    ModuleRef,
    Op,
    Scope,
    Value,
)
from autodiff_fix.interpreter import statements
from autodiff_fix.interpreter.machine import Machine
from autodiff_fix.sources.sites import File, Site

_UNRESOLVED = frozenset({Choice, Deferred})
_DEFINITIONS = frozenset({External, Function, Class, ModuleRef})
_BUILTINS = frozenset(dir(builtins))


def resolved(machine: Machine, value: Value, site: Site) -> Value:
    if isinstance(value, Choice):
        if Deferred in [type(option) for _, option in value.options]:
            options = [(g, resolved(machine, option, site)) for g, option in value.options]
            value = machine.choose(options, site)
        return machine.narrow(value)
    if not isinstance(value, Deferred):
        return value
    if value.value is None:
        if value.computing:
            return machine.unknown(site)
        guard, trail, value.computing = machine.guard, machine.trail, True
        machine.guard, machine.trail = ALWAYS, None
        value.value = value.compute()
        machine.guard, machine.trail = guard, trail
    return value.value


def read(machine: Machine, name: str, site: Site) -> Value:
    context = machine.context
    own = context.frame.scope
    scope = context.inner_scope or own
    if scope.outer_names:
        scope = scope.outer_names.get(name, scope)
    while name not in scope.cells and scope.parent:
        scope = scope.parent
    value = scope.cells.get(name)
    if value is None:
        scope.cells[name] = _unbound(machine, scope, name, site)
    elif type(value) is Deferred and type(value.value) is External:
        return value.value
    elif scope is own and not own.is_module and type(value) not in _UNRESOLVED:
        return value
    return read_from(machine, scope, name, site)


def read_from(machine: Machine, scope: Scope, name: str, site: Site) -> Value:
    value = resolved(machine, scope.cells[name], site)
    is_local = scope is machine.context.frame.scope and not scope.is_module
    if not (is_local or type(value) in _DEFINITIONS):
        machine.access(Read, site, scope, name, value)
    return value


def write(machine: Machine, name: str, value: Value, site: Site) -> None:
    scope = machine.context.scope
    write_to(machine, scope.outer_names.get(name, scope), name, value, site)


def write_to(machine: Machine, scope: Scope, name: str, value: Value, site: Site) -> None:
    machine.access(Write, site, scope, name, value)
    machine.store(scope, name, value, site)


def _unbound(machine: Machine, module: Scope, name: str, site: Site) -> Value:
    if found := _from_star_imports(machine, module, name, site):
        return found
    if name in _BUILTINS:
        return External(f"builtins.{name}")
    if usual := machine.vocabulary.usual_imports.get(name):
        return External(usual)
    with machine.within(module.context):
        node = machine.node(site, Op.UNDEFINED, name=name)
    node.time, node.guard = 0, ALWAYS
    return node


def _from_star_imports(machine: Machine, module: Scope, name: str, site: Site) -> Value | None:
    if (module, name) in machine.open_star_lookups:
        return None  # Modules that import each other.
    machine.open_star_lookups.add((module, name))
    try:
        for source in reversed(module.star_imports):
            if isinstance(source, External) and _is_star_export(machine, source.name, name):
                return machine.external(f"{source.name}.{name}")
            if isinstance(source, ModuleRef) and (found := member(machine, source, name, site)):
                return found
        for source in reversed(module.star_imports) if name not in _BUILTINS else ():
            if isinstance(source, External) and machine.overlay.may_be_star_export(
                source.name, name
            ):
                return machine.external(f"{source.name}.{name}")
        return None
    finally:
        machine.open_star_lookups.remove((module, name))


def member(machine: Machine, module: ModuleRef, name: str, site: Site) -> Value | None:
    """A name of a project's module or package."""
    submodule = machine.index.child(module.path, name)
    if not _is_worth_reading(machine, module, name):
        if submodule is None:
            machine.lose_track(site, f"`{name}` was not looked up: the effort limit was reached")
        return ModuleRef(submodule) if submodule else None
    scope = scope_of(machine, module, site)
    cell = scope.cells.get(name) if scope else None
    is_pending = isinstance(cell, Deferred) and cell.computing and cell.value is None
    if scope and cell is not None and not is_pending:
        value = read_from(machine, scope, name, site)
        return None if getattr(value, "op", "") == Op.UNDEFINED else value
    # A star import may bind the name of a submodule anew, as that of a `torch.py` in `utils`.
    is_shadowed = name in machine.vocabulary.packages
    if submodule and not is_shadowed:
        return ModuleRef(submodule)
    found = _from_star_imports(machine, scope, name, site) if scope else None
    return found or (ModuleRef(submodule) if submodule else None)


def scope_of(machine: Machine, module: ModuleRef, site: Site) -> Scope | None:
    path = machine.index.file_of(module.path)
    if path is None:
        return None
    if path not in machine.modules:
        file = load(machine, path)
        if file is None:
            machine.lose_track(site, f"`{path.name}` cannot be read or parsed")
            return None
        # What an import does is no part of the run that first needs it.
        state = machine.run, machine.guard, machine.trail, machine.activity
        machine.run, machine.guard, machine.trail = Execution(), ALWAYS, None
        with machine.budget.in_import(is_cold=not machine.index.passes_filter(path)):
            run_module(machine, file, path.stem)
        machine.imported[path] = machine.run
        machine.run, machine.guard, machine.trail, machine.activity = state
    return machine.modules[path]


def load(machine: Machine, path: Path) -> File | None:
    if path not in machine.files:
        machine.files[path] = machine.index.parse(path)
    return machine.files[path]


def run_module(machine: Machine, file: File, name: str) -> Scope:
    frame = Frame(file)
    with machine.within(Context(frame)):
        frame.scope = machine.make(Scope, Site(file, file.tree), is_module=True)
        frame.scope.cells["__name__"] = Const(name)
        frame.scope.cells["__file__"] = machine.unknown(frame.scope.site)
        machine.modules[file.path] = frame.scope
        machine.run.frames.append(frame)
        statements.execute_block(machine, file.tree.body)
    return frame.scope


def import_modules(machine: Machine, node: ast.Import) -> None:
    site = machine.site(node)
    for alias in node.names:
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        found = Deferred(partial(module_named, machine, dotted, 0, site))
        machine.context.scope.cells[alias.asname or dotted] = found


def import_names(machine: Machine, node: ast.ImportFrom) -> None:
    site, scope = machine.site(node), machine.context.scope

    def find(name: str) -> Value:
        module = module_named(machine, node.module or "", node.level, site)
        if isinstance(module, External):
            return machine.external(f"{module.name}.{name}")
        assert isinstance(module, ModuleRef)
        return member(machine, module, name, site) or machine.unknown(site, name)

    for alias in node.names:
        if alias.name == "*":
            scope.star_imports.append(module_named(machine, node.module or "", node.level, site))
        else:
            found = Deferred(partial(find, alias.name))
            scope.cells[alias.asname or alias.name] = found


def module_named(machine: Machine, dotted: str, level: int, site: Site) -> Value:
    path = machine.index.resolve(dotted, level, site.file.path, machine.script.path)
    return ModuleRef(path) if path else machine.external("." * level + dotted)


def _is_worth_reading(machine: Machine, module: ModuleRef, name: str) -> bool:
    path = machine.index.file_of(module.path)
    if path is None or path in machine.modules or not machine.budget.is_spent:
        return True
    # The training code's own classes, such as its meters, keep what it gives them.
    is_own_class = name[:1].isupper() and machine.budget.allows_helpers(machine.context.frame)
    return is_own_class or machine.index.exports_autodiff(path, name)


def _is_star_export(machine: Machine, module: str, name: str) -> bool:
    is_declared = name in machine.vocabulary.star_exports.get(module, ())
    return is_declared or machine.overlay.is_star_export(module, name)
