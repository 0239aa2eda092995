"""Asks every rule for its faults, and tries their repairs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from graphlib import TopologicalSorter

from autodiff_fix.execution.facts import Facts, with_presumed_runs
from autodiff_fix.findings import Finding
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.records import Declined, Fault, Rule
from autodiff_fix.rules.safety import vetted


def faults_in(facts: Facts, rules: Mapping[str, Rule]) -> list[tuple[Rule, Fault]]:
    """One for each rule and place."""
    found: dict[str, list[Fault]] = {}
    for name in TopologicalSorter({k: each.yields_to for k, each in rules.items()}).static_order():
        earlier = (fault for other in rules[name].yields_to for fault in found[other])
        taken = {each for fault in earlier for each in (fault.at, *fault.covers)}
        found[name] = list(rules[name].check(facts, taken))
    for name, rule in rules.items() if facts.presumed_runs else ():
        if rule.check_alone:
            places = {fault.at for faults in found.values() for fault in faults}
            alone = rule.check_alone(with_presumed_runs(facts), set())
            found[name] += (replace(e, is_presumed=True) for e in alone if e.at not in places)
    return [
        (rule, alike[0])
        for name, rule in rules.items()
        for alike in grouped(found[name], lambda fault: [fault.at]).values()
    ]


def finding_of(facts: Facts, rule: Rule, fault: Fault) -> Finding:
    """Every repair of every rule passes through here."""
    texts = fault.message, fault.why, fault.label, fault.notes, fault.advice
    finding = Finding(
        rule.name,
        fault.at,
        *texts,
        reference=fault.reference,
        framework=fault.framework or rule.framework,
        concern=rule.concern,
        formerly=fault.formerly,
        is_presumed=fault.is_presumed,
    )
    reasons = []
    for repair in fault.repairs:
        try:
            return replace(finding, fix=vetted(facts, fault, repair()))
        except Declined as declined:
            reasons.append(str(declined))
    return finding.without_fix("; ".join(dict.fromkeys(reasons)))
