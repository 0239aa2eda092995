"""A policy-gradient loss whose advantage keeps the graph of its baseline."""

from __future__ import annotations

import re
from collections.abc import Iterator

from autodiff_fix.execution import operations
from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, is_view, upstream
from autodiff_fix.execution.values import Node, Op
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.events import Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of, passes_through
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.shared.passes import loss_name
from autodiff_fix.sources.ast_queries import last_name

_BASELINE = re.compile(r"(?i)value|critic|baseline|(?<![a-z])(?:vals?|vs?)(?![a-z])")
_LOG_PROBABILITY = re.compile(r"(?i)log_?(?:prob|pi?s?(?![a-z]))")
_DIFFERENCES = ("sub", "subtract")
_ARITHMETIC = {*operations.SUMS, *operations.SCALINGS, Op.MERGE, "gather", "clamp"}


def trained_baselines_in(facts: Facts) -> Iterator[Fault]:
    for this in (each for each in passes_of(facts) if each.is_for_training):
        if not any(map(_is_log_probability, this.sure)):
            continue
        # The earliest comes first. Its twin with a clipped ratio is the same fault.
        products = (node for node in reversed(this.sure) if node.op in operations.PRODUCTS)
        for product in products:
            if (baseline := _trained_baseline(facts, this, product)) is None:
                continue
            yield Fault(
                at=product.site.span,
                message=f"the advantage in `{loss_name(this)}` also trains its baseline",
                why=(
                    "the policy's term then pushes the baseline away from the returns, "
                    "whatever they are."
                ),
                label="the advantage has a graph here",
                notes=(Note(baseline.site.span, "this gets the policy's gradient"),),
                advice="detach the advantage in this product, and keep it whole for the value loss",
                reference=Reference.AS_IS,
            )
            break


def _trained_baseline(facts: Facts, this: Pass, product: Node) -> Node | None:
    """What is subtracted in one factor, where the other is a log-probability or their ratio."""
    factors = [parent for _, parent in product.parents if parent in this.sure]
    scores = [each for each in factors if _is_score(each)]
    if not scores or not happen_together(facts.conditions, product.guard, this.event.guard):
        return None
    policy = set(upstream(scores, is_uncut))
    parts = upstream((each for each in factors if each not in scores), _is_arithmetic)
    for difference in (each for each in parts if each.op in _DIFFERENCES and each in this.sure):
        baseline = difference.parents[-1][1] if difference.parents else difference
        if (
            baseline.origin not in policy
            and _BASELINE.search(baseline.site.code)
            and _is_stepped_by(facts, this, baseline)
        ):
            return baseline
    return None


def _is_arithmetic(node: Node) -> bool:
    return is_uncut(node) and (is_view(node) or node.op in _ARITHMETIC)


def _is_score(factor: Node) -> bool:
    near = upstream([factor], lambda e: _is_arithmetic(e) or (is_uncut(e) and e.op == "exp"))
    return any(map(_is_log_probability, near))


def _is_log_probability(node: Node) -> bool:
    is_named = node.op == Op.USE and _LOG_PROBABILITY.search(last_name(node.site.node))
    return is_uncut(node) and (node.op in operations.LOG_PROBABILITIES or bool(is_named))


def _is_stepped_by(facts: Facts, this: Pass, baseline: Node) -> bool:
    """Where another pass needs its graph too, the rules about shared graphs say more."""
    weights = weights_of(facts)
    if baseline not in this.sure or passes_through(facts)[baseline.origin] != [this]:
        return False
    sources = upstream([baseline], lambda each: is_uncut(each) and not weights.is_source(each))
    owners = (weights.owner_of(e) for e in sources if e in this.sure and weights.is_source(e))
    for owner in (this.owned - this.unsure).intersection(owners):
        touches = this.timeline.after(owner, this.event.time)
        if isinstance(next((e for e in touches if isinstance(e, Step | Zero)), None), Step):
            return True
    return False
