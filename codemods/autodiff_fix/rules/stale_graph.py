"""Weights change between a forward pass and its backward pass.

The forward pass saves the weights that it used. If an optimizer steps, or `load_state_dict` or a
soft update overwrites them, before the backward pass, PyTorch raises "one of the variables needed
for gradient computation has been modified by an inplace operation". The error does not always
come, and then the gradient is silently wrong. Actor-critic code meets this when it computes both
losses, steps the critic, and then goes backward through the actor's loss.

```diff
-actor_loss = -critic(state, actor(state)).mean()
 critic_loss.backward()
 critic_optimizer.step()
+actor_loss = -critic(state, actor(state)).mean()
 actor_loss.backward()
```

Two orders are right: every backward pass before any step, or the forward call after the step.

Fix safety: a detach is safe where the pass trains nothing behind the changed weights. Otherwise
the forward call is moved or repeated, which is unsafe, since the two orders give different numbers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from autodiff_fix.analysis.context import call_path, seen_from
from autodiff_fix.analysis.events import Step
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.torch.conflicts import Conflict, Remedy, conflicts_in
from autodiff_fix.analysis.torch.cuts import cut_at_uses, not_needed
from autodiff_fix.analysis.torch.passes import Pass
from autodiff_fix.analysis.torch.retention import avoidable_flags
from autodiff_fix.analysis.torch.staleness import Stale, stale_in
from autodiff_fix.analysis.values import Node
from autodiff_fix.changes import Detach
from autodiff_fix.findings import Finding, Fix, Note, Reference, Safety
from autodiff_fix.rules.repairs import passes
from autodiff_fix.rules.repairs.naming import listed
from autodiff_fix.rules.repairs.recomputation import recomputing_fix

RULE = "stale-graph"


def check(facts: Facts) -> Iterator[Finding]:
    # What another rule repairs is that rule's finding.
    repaired = {conflict for flag in avoidable_flags(facts) for conflict in flag.conflicts}
    explained: dict[Pass, set[Node]] = defaultdict(set)
    carried: dict[Pass, Conflict] = {}
    for conflict in conflicts_in(facts):
        if conflict.crashes or conflict in repaired:
            explained[conflict.second].update(conflict.shared)
        elif conflict.stale and conflict.remedy in (Remedy.LABEL, Remedy.TRUNCATE):
            carried.setdefault(conflict.second, conflict)
    seen = set()
    for this, stale in stale_in(facts).items():
        left = [each for each in stale if each.node not in explained[this]]
        if any(each.certain for each in left) and call_path(this.event) not in seen:
            seen.add(call_path(this.event))
            yield _finding(facts, this, left, carried.get(this))


def _finding(facts: Facts, this: Pass, stale: list[Stale], carried: Conflict | None) -> Finding:
    first = min((each for each in stale if each.certain), key=lambda each: each.change.time)
    nodes = {each.node for each in stale}
    forward = passes.forward_call(facts, [first.node], this)
    change = seen_from(first.change, this.event)
    network, loss = passes.callee_name(forward), passes.loss_name(this)
    cuts = None if nodes & this.needed else cut_at_uses(facts, this, nodes, (), not_needed(facts))
    fix: Fix | None
    if cuts:
        description = (
            f"detach {listed([site.text for site in cuts])}, "
            f"since `{loss}` is not there to train `{network}`"
        )
        fix = Fix(
            description,
            Safety.SAFE,
            tuple(Detach(site.span) for site in cuts),
            bool(this.leaks_into),
        )
        reference = Reference.OWNERSHIP if this.leaks_into else Reference.FORGIVING
    elif carried and nodes <= set(carried.shared):
        # A `retain_graph=True` that another tensor needs has kept this one from an earlier round.
        fix, reference = passes.cutting_fix(facts, carried), passes.reference_of(carried)
        fix = fix and replace(fix, changes_results=True)
    else:
        fix = recomputing_fix(this, nodes, max(each.change.time for each in stale))
        reference = Reference.RECOMPUTED
    is_noticed = isinstance(first.change, Step) or first.change.noticed
    return Finding(
        rule=RULE,
        at=seen_from(this.event, first.change).span,
        message=(
            f"`{change.text}` changes the weights of `{network}` "
            f"between its forward call and the backward pass of `{loss}`"
        ),
        why="the gradient would mix the new weights with activations from the old ones.",
        label='raises "modified by an inplace operation", or is silently wrong'
        if is_noticed
        else "silently gives a wrong gradient",
        notes=(
            Note(forward.span, "this call saves the weights"),
            Note(change.span, "they change here"),
        ),
        advice=(
            f"go backward through `{loss}` before `{change.text}`, "
            f"or call `{network}` again after it"
        ),
        fix=fix,
        reference=reference,
    )
