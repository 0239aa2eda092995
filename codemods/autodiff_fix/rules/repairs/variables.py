"""Turns a number that a trace has baked in into a `tf.Variable`."""

from __future__ import annotations

import ast
import re

from autodiff_fix.analysis.events import Access, Read, Write
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.syntax import Site, is_written, last_name
from autodiff_fix.analysis.tensorflow.baking import Baked
from autodiff_fix.analysis.tensorflow.leaks import slot_key
from autodiff_fix.analysis.values import Const, Instance, Kind, Node, Op, Scope, options_of
from autodiff_fix.changes import Change, Replace, Span, Surround
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.frameworks import operations
from autodiff_fix.rules.repairs.naming import Speller

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_OTHER_PRECISION = re.compile(r"float64|float16|\bdouble\b|mixed_precision|floatx")
_HANDLES_ATTRIBUTES = re.compile(
    r"\b(vars|globals|copy|deepcopy|asdict|[gs]etattr)\(|__dict__|pickle"
)
_TAKE_SCALARS = (
    "multiply",
    "clip_by_norm",
    "clip_by_value",
    "clip_by_global_norm",
    "maximum",
    "minimum",
)


def variable_fix(facts: Facts, baked: Baked) -> Fix | None:
    owner, key = baked.change.owner, slot_key(baked.change)
    if not isinstance(baked.read, Read) or not isinstance(owner, Instance | Scope):
        return None
    everything: list[Access] = [
        a for run in facts.all_runs for a in (*run.all(Read), *run.all(Write))
    ]
    everything = [each for each in everything if each.name == baked.change.name]
    own = sorted((each for each in everything if slot_key(each) == key), key=lambda each: each.time)
    writes = [each for each in own if isinstance(each, Write)]
    traced = {each.site for each in own if isinstance(each, Read) and each.context.trace}
    mentions = _mentions(facts, baked, own, everything)
    definition = writes[0].site
    if (
        mentions is None
        or not _is_definition(writes, definition)
        or not all(map(_is_number, writes))
    ):
        return None
    traced = {site for site in traced if not is_written(site.node)}
    dtype = _dtype(facts, traced)
    if dtype is None:
        return None
    stores = [each for each in mentions if is_written(each.node) and each != definition]
    eager = [each for each in mentions if not is_written(each.node) and each not in traced]
    is_compared = any(isinstance(a.node, ast.Compare) for each in eager for a in each.ancestors())
    is_exact = is_compared and dtype != "float64"
    spell = Speller()
    variable = spell(definition.file, "tensorflow.Variable")
    precision = spell(definition.file, f"tensorflow.{'float64' if is_exact else dtype}")
    value = definition.statement.child("value")
    changes: list[Change] = [
        Surround(value.span, f"{variable}(", f", dtype={precision}, trainable=False)")
    ]
    for site in traced if is_exact else ():
        cast, to = (spell(site.file, f"tensorflow.{each}") for each in ("cast", dtype))
        changes.append(Surround(site.span, f"{cast}(", f", {to})"))
    changes += spell.imports
    changes += [Surround(each.span, "float(", ")") for each in eager]
    for site in stores:
        assignment = _assignment(site)
        if assignment is None:
            return None
        changes += assignment
    is_safe = not (eager and all(map(_is_whole_number, writes))) and not facts.unreadable_callers
    # Code that copies or lists an object's attributes would meet the variable, and not a number.
    is_safe &= not any(_HANDLES_ATTRIBUTES.search(file.source.text) for file in facts.files)
    description = f"keep `{definition.text}` in a `tf.Variable`, and assign to that"
    return Fix(description, Safety.SAFE if is_safe else Safety.UNSAFE, tuple(changes), True)


def _mentions(
    facts: Facts, baked: Baked, own: list[Access], everything: list[Access]
) -> list[Site] | None:
    """Every place that means this value, or `None` if some place may or may not."""
    owner, name = baked.change.owner, baked.change.name
    ours = {each.site for each in own}
    others = {each.site for each in set(everything) - set(own)}
    if ours & others or any(not isinstance(site.node, ast.Name | ast.Attribute) for site in ours):
        return None
    for site in set(facts.mentions(name)) - ours - others:
        if isinstance(owner, Instance) and isinstance(site.node, ast.Attribute):
            if site.code == f"self.{name}":
                ours |= {site} if _is_in_family(site, owner) else set()
            elif not facts.nodes_at.get(site.node) and site.node not in facts.plain_reads:
                return None
        elif (
            isinstance(owner, Scope)
            and isinstance(site.node, ast.Name)
            and site.is_inside(owner.site)
        ):
            scopes = (e for e in site.ancestors() if e != owner.site and e.is_inside(owner.site))
            if not any(each.binds(name) for each in scopes):
                ours.add(site)
    return sorted(ours, key=lambda site: site.span)


def _is_in_family(site: Site, owner: Instance) -> bool:
    """Whether the place is in one of the object's classes, or in a subclass of one."""
    holder = next((e.node for e in site.ancestors() if isinstance(e.node, ast.ClassDef)), None)
    bases = {last_name(base) for base in holder.bases} if holder else set()
    return any(cls.node is holder or cls.node.name in bases for cls in owner.of.lineage)


def _is_definition(writes: list[Write], site: Site) -> bool:
    """Whether every owner gets its first value at that one plain assignment, and only its first."""
    statement = site.statement.node
    if not (isinstance(statement, ast.Assign) and statement.targets == [site.node]) and not (
        isinstance(statement, ast.AnnAssign) and statement.value
    ):
        return False
    seen = set()
    for write in writes:
        if (write.owner not in seen) != (write.site == site) or (
            write.context.trace and write.site == site
        ):
            return False
        seen.add(write.owner)
    return True


def _is_number(write: Write) -> bool:
    for _, value in options_of(write.value):
        if isinstance(value, Const):
            if type(value.value) not in (int, float):
                return False
        elif (
            (
                not isinstance(value, Node)
                or value.kind is Kind.TENSOR
                or value.origin.op in ("compare", "format")
            )
            or (
                value.kind is Kind.ARRAY
                and not all(p.kind is Kind.NUMBER for _, p in value.origin.parents)
            )
            or (value.kind is Kind.ARRAY and not value.origin.parents)
        ):
            return False
    return True


def _is_whole_number(write: Write) -> bool:
    statement = write.site.statement
    has_fraction = any(
        isinstance(each.node, ast.Div) or isinstance(getattr(each.node, "value", None), float)
        for each in statement.walk()
    )
    return (
        not has_fraction
        and not isinstance(getattr(write.value, "value", None), float)
        and getattr(write.value, "op", "") != Op.ARGUMENT
    )


def _dtype(facts: Facts, reads: set[Site]) -> str | None:
    """The one floating type of the tensors that the value meets, if it is only computed with."""
    found = set()
    for read in reads:
        met = None
        for site in read.parent.ancestors():
            is_call = (
                isinstance(site.node, ast.Call)
                and getattr(site.node.func, "attr", "") in _TAKE_SCALARS
            )
            if not (is_call or isinstance(site.node, ast.BinOp | ast.UnaryOp | ast.AugAssign)):
                break
            if isinstance(site.node, ast.BinOp) and type(site.node.op) not in _OPERATORS:
                return None
            nodes = [
                n
                for n in facts.nodes_at.get(site.node, ())
                if n.kind in (Kind.TENSOR, Kind.UNKNOWN) and n.op != Op.USE
            ]
            met = nodes or met
            if any(n.kind is Kind.TENSOR for n in nodes):
                break
        if not met:
            return None
        found |= {node.dtype for node in met}
    is_mixed = any(_OTHER_PRECISION.search(file.source.text) for file in facts.files)
    if None in found and not is_mixed:
        found = {each or "float32" for each in found}
    return found.pop() if len(found) == 1 and operations.INTEGER not in found else None


def _assignment(target: Site) -> list[Change] | None:
    statement = target.statement
    node = statement.node
    if not isinstance(node, ast.Assign | ast.AugAssign) or target.parent != statement:
        return None
    value = statement.at(node.value)
    opening, closing = f"{target.code}.assign(", ")"
    if isinstance(node, ast.AugAssign):
        if type(node.op) not in _OPERATORS:
            return None
        opening += f"{target.code} {_OPERATORS[type(node.op)]} "
        if not isinstance(node.value, ast.Constant | ast.Name | ast.Attribute | ast.Call):
            opening, closing = opening + "(", "))"
    elif len(node.targets) != 1:
        return None
    # The value stays in place, so that the reads in it can be changed too.
    whole, inner = statement.span, value.span
    head = Span(whole.path, whole.line, whole.column, inner.line, inner.column)
    tail = Span(whole.path, inner.end_line, inner.end_column, whole.end_line, whole.end_column)
    return [Replace(head, opening), Replace(tail, closing)]
