"""Puts one of PyTorch's containers in the place of a plain one."""

from __future__ import annotations

import ast

from autodiff_fix.changes import Surround
from autodiff_fix.execution.events import Append, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import Instance, Items, Table
from autodiff_fix.findings import Fix
from autodiff_fix.index.vocabulary import words
from autodiff_fix.interpreter.dataflow import entries_of
from autodiff_fix.rules.records import Declined, require
from autodiff_fix.rules.shared.naming import Speller
from autodiff_fix.rules.torch.shared.checkpoints import doubt_about_checkpoints
from autodiff_fix.rules.torch.shared.doubts import fix_unless
from autodiff_fix.rules.torch.untracked_parameter.containers import (
    PlainContainer,
    is_module,
    is_parameter,
)
from autodiff_fix.sources.ast_queries import is_written, last_name
from autodiff_fix.sources.sites import Site

_SHARED_METHODS = words("append extend items keys values")
_ITERATES = words("len enumerate zip reversed list")
_HANDED_IN = "another caller may hand in functions, or layers that are to stay as they are"
# `ModuleDict` refuses a key that is one of its own attributes.
_TAKEN_KEYS = words("""
    train eval training to type float double half cpu cuda apply forward children modules buffers
    parameters compile items keys values update pop clear
""")


def container_fix(facts: Facts, found: PlainContainer) -> Fix:
    write, container = found.write, found.container
    statement, spell = write.site.statement, Speller()
    require(
        isinstance(statement.node, ast.Assign) and statement.node.targets == [write.site.node],
        "it is not set by a plain assignment",
    )
    if not isinstance(container, Items | Table):
        raise Declined("its caller may hand in layers that are to stay as they are")
    entries = [entry for _, entry in entries_of(container)]
    are_modules = all(map(is_module, entries))
    is_alike = bool(entries) and (are_modules or all(map(is_parameter, entries)))
    require(is_alike, "it may hold more than layers")
    require(not isinstance(container, Table) or _has_plain_keys(container), "its keys are no names")
    require(_follows_base_initialiser(statement), "it is set before `super().__init__()`")
    require(
        all(_works_alike(each, write) for each in _uses(facts, write)),
        "it is used in a way that only a plain list or dict allows",
    )
    value = statement.child("value")
    require(not _is_filled_by_another_name(facts, found), "it is filled under another name")
    is_bare_tuple = isinstance(value.node, ast.Tuple)
    kind = ("Module" if are_modules else "Parameter") + (
        "List" if isinstance(container, Items) else "Dict"
    )
    name = f"{_package(write, spell)}.{kind}"
    around = (f"{name}([*(", ")])") if is_bare_tuple and value.code[0] != "(" else (f"{name}(", ")")
    return fix_unless(
        _HANDED_IN if found.is_handed_in else doubt_about_checkpoints(facts),
        f"keep them in `{name}`, which the module registers",
        [*spell.imports, Surround(value.span, *around)],
        changes_results=True,
    )


def _has_plain_keys(table: Table) -> bool:
    keys = [getattr(each, "value", None) for each in table.keys.values()]
    is_known = not table.others and table.factory is None
    return is_known and all(
        isinstance(key, str) and key.isidentifier() and key not in _TAKEN_KEYS for key in keys
    )


def _follows_base_initialiser(statement: Site) -> bool:
    return all(each.line < statement.line for each in statement.scope.attributes("__init__"))


def _uses(facts: Facts, write: Write) -> list[Site]:
    """An attribute of that name on the `self` of an unrelated class is another one."""
    assert isinstance(write.owner, Instance)
    own = {cls.node for cls in write.owner.of.lineage}

    def is_unrelated(mention: Site) -> bool:
        cls = next((e.node for e in mention.ancestors() if isinstance(e.node, ast.ClassDef)), None)
        if not isinstance(cls, ast.ClassDef) or mention.child("value").code != "self":
            return False
        return cls not in own and all(last_name(base) == "Module" for base in cls.bases)

    attributes = (e for e in facts.mentions(write.name) if isinstance(e.node, ast.Attribute))
    return [each for each in attributes if not is_unrelated(each)]


def _works_alike(mention: Site, write: Write) -> bool:
    parent = mention.parent.node
    if is_written(mention.node):
        is_extended = isinstance(parent, ast.AugAssign) and isinstance(parent.op, ast.Add)
        return is_extended or mention == write.site
    if isinstance(parent, ast.Subscript):
        is_slice = isinstance(parent.slice, ast.Slice)
        is_iterated = getattr(mention.parent.parent.node, "iter", None) is parent
        return parent.value is mention.node and (not is_slice or is_iterated)
    if isinstance(parent, ast.Attribute):
        return parent.attr in _SHARED_METHODS
    if isinstance(parent, ast.Call):
        return last_name(parent) in _ITERATES
    return getattr(parent, "iter", None) is mention.node


def _is_filled_by_another_name(facts: Facts, found: PlainContainer) -> bool:
    return any(
        each.owner is found.container
        and each.time > found.write.time
        and f".{found.write.name}" not in each.site.code
        for run in facts.all_runs
        for each in (*run.all(Append), *run.all(Write))
    )


def _package(write: Write, spell: Speller) -> str:
    """`torch.nn`, as the class's own base spells it."""
    site = write.site
    for around in site.ancestors():
        for base in getattr(around.node, "bases", ()):
            if isinstance(base, ast.Attribute) and base.attr == "Module":
                return site.at(base.value).code
    return spell(site.file, "torch.nn")
