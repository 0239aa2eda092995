"""Renews a traced method wherever the model that it reads from `self` is replaced."""

from __future__ import annotations

import re

from autodiff_fix.analysis.bindings import stores_of_attribute
from autodiff_fix.analysis.call_sites import calls_of, relatives_of
from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.syntax import Site, parameters
from autodiff_fix.analysis.tensorflow.baking import baked_by
from autodiff_fix.analysis.values import Instance, function_in
from autodiff_fix.changes import Change, Insert, RemoveDecorator, Replace, Side, Span
from autodiff_fix.findings import Fix, Safety
from autodiff_fix.rules.repairs.naming import Speller


def renewing_fix(facts: Facts, trace: Trace) -> Fix | None:
    traced, owner = trace.traced, trace.receiver
    method = function_in(traced)
    if method is None or not isinstance(owner, Instance) or owner.is_network or traced.options:
        return None
    replaced = [each.change for each in baked_by(facts, traced)]
    is_plain = getattr(method.node, "decorator_list", None) == [traced.site.node]
    if (
        not is_plain
        or relatives_of(facts, method)
        or any(each.owner is not owner for each in replaced)
    ):
        return None
    plain, own = f"_{method.name}", parameters(method.node)[0]
    named = [stores_of_attribute(facts, each.name) for each in replaced]
    stores = (store for some in named for store in some)
    is_ours = all(s.code.startswith(f"{own}.") and s.is_inside(method.site.parent) for s in stores)
    if not is_ours or facts.mentions(plain) or calls_of(facts, [method]) is None:
        return None
    # The last store of each block.
    ordered = sorted((store for some in named for store in some), key=lambda each: each.span)
    last = {each.statement.parent: each.statement for each in ordered}
    spell = Speller()
    code = f"{own}.{method.name} = {spell(method.file, 'tensorflow.function')}({own}.{plain})"
    changes: list[Change] = [
        RemoveDecorator(traced.site.span),
        Replace(_name_of(method.site), plain),
    ]
    changes += [Insert(Side.AFTER, each.span, code) for each in last.values()]
    description = f"trace `{method.name}` anew wherever its model or optimizer is replaced"
    return Fix(description, Safety.SAFE, (*spell.imports, *changes), changes_results=True)


def _name_of(function: Site) -> Span:
    line = function.line
    found = re.search(r"def\s+(\w+)", function.file.source.lines[line - 1])
    assert found is not None
    return Span(function.file.path, line, found.start(1) + 1, line, found.end(1) + 1)
