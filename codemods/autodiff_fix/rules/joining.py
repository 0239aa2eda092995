"""Makes one rule of the parts that several frameworks have under one name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from autodiff_fix.execution.facts import Facts
from autodiff_fix.rules.records import Check, Fault, Rule


def _in_turn(checks: Mapping[str, Check]) -> Check:
    def check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
        for framework, own in checks.items():
            yield from (replace(each, framework=framework) for each in own(facts, taken))

    return check


def joined(parts: Sequence[Rule]) -> Rule:
    """The pages share their line of summary, and each goes on under a heading of its own."""
    first, *others = parts
    if not others:
        return first
    alone = {each.framework: each.check_alone for each in parts if each.check_alone}
    return replace(
        first,
        framework="",
        page="\n".join([first.doc, *(each.doc.partition("\n")[2] for each in others)]),
        check=_in_turn({each.framework: each.check for each in parts}),
        check_alone=_in_turn(alone) if alone else None,
        errors=tuple(dict.fromkeys(error for each in parts for error in each.errors)),
        yields_to=tuple(dict.fromkeys(name for each in parts for name in each.yields_to)),
    )
