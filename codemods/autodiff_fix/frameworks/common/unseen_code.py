"""What the project's other code may do to an object, judged from its text."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Container, Iterator
from pathlib import Path

from autodiff_fix.execution.context import Loop
from autodiff_fix.execution.events import Access, Append, Delete, Escape, Read, Write
from autodiff_fix.execution.facts import Facts, derived_for
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Instance, Model, function_in, nodes_in
from autodiff_fix.index.vocabulary import words
from autodiff_fix.sources.ast_queries import Definition, is_written, last_name
from autodiff_fix.sources.sites import File, Site

_EMPTIES = words("clear detach_ pop popleft")
_RESETS = re.compile(r"(?:reset|detach|init)(?:_|$)")


@derived_for
def mentions_nearby(facts: Facts, question: tuple[str, ...]) -> list[Site]:
    """The first word as an attribute or a definition's name, in the files that have them all."""
    name, home = question[0], facts.files_run[0].path
    known = {file.path: file for file in facts.files}
    paths = [Path(each) for each in facts.index.files_with(home, *question)]
    files = [file for file in known.values() if all(e in file.source.text for e in question)]
    files += filter(None, (facts.index.parse(path) for path in paths if path not in known))
    return [site for file in files for site in (*file.attributes(name), *_definitions(file, name))]


def is_set_outside(facts: Facts, attribute: str, methods: Container[str]) -> bool:
    """Whether any code but functions with those names assigns the attribute."""
    writes = (each for each in mentions_nearby(facts, (attribute,)) if is_written(each.node))
    return any(getattr(each.scope.node, "name", "") not in methods for each in writes)


def _definitions(file: File, name: str) -> Iterator[Site]:
    nodes = ast.walk(file.tree) if f"def {name}" in file.source.text else ()
    return (Site(file, e) for e in nodes if isinstance(e, Definition) and e.name == name)


@derived_for
def may_be_reset_between(facts: Facts, question: tuple[Execution, Loop]) -> bool:
    """Whether, between presumed calls, other code may replace a graph that an object keeps."""
    run, loop = question
    if not loop.is_presumed:
        return False
    stores: list[Access] = [*run.during(Write, loop), *run.during(Append, loop)]
    read = {(e.owner, e.name) for e in run.during(Read, loop) if _is_from_before(e, loop)}
    names = {
        last_name(getattr(getattr(each.site.node, "func", None), "value", each.site.node))
        for each in stores
        if each.owner.time < loop.started
        and (isinstance(each, Append) or (each.owner, each.name) in read)
        and any(node.parents and not node.origin.cut for node in nodes_in(each.value))
    }
    # What a framework runs after its loop, as at an epoch's end, is seen not to run within it.
    changes = (e for kind in (Write, Delete) for e in run.between(kind, loop.started, math.inf))
    done = {each.site.statement for each in changes}
    return any(
        _changes(each) and each.statement not in done
        for name in sorted(names - {""})
        for each in mentions_nearby(facts, (name,))
    )


@derived_for
def has_unseen_reset(facts: Facts, question: tuple[Execution, Loop]) -> bool:
    """Whether a model that keeps a state has a hook, or a method, to reset it that may be run.

    A library runs such a method where it is given the model to reset, and `train()` runs its own.
    """
    run, loop = question
    stores: list[Access] = [*run.during(Write, loop), *run.during(Append, loop)]
    keepers = {e.owner for e in stores if isinstance(e.owner, Instance) and e.owner.is_network}
    if not keepers:
        return False
    resets = (each for each in run.during(Escape, loop) if _RESETS.match(each.callee))
    if any(isinstance(value, Model) for each in resets for value in each.values):
        return True
    entered = {frame.function.node for frame in run.frames if frame.function}
    modes = (function_in(c.members.get("train")) for each in keepers for c in each.of.lineage)
    is_left_out = any(each and each.node not in entered and _assigns(each.node) for each in modes)
    return is_left_out or any(each.callee.endswith("pre_hook") for each in run.all(Escape))


def _assigns(function: ast.AST) -> bool:
    return any(isinstance(each, ast.Attribute) and is_written(each) for each in ast.walk(function))


def _is_from_before(read: Read, loop: Loop) -> bool:
    now = read.context.iteration_of(loop)
    return any(node.context.iteration_of(loop) != now for node in nodes_in(read.value))


def _changes(mention: Site) -> bool:
    parent = mention.parent.node
    if getattr(mention.scope.node, "name", "") == "__init__":
        return False
    is_emptied = isinstance(parent, ast.Attribute) and parent.attr in _EMPTIES
    return is_written(mention.node) or is_written(parent) or is_emptied
