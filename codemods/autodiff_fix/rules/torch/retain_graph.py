"""`retain_graph=True` is needless, or hides a missing detach.

PyTorch's error message suggests the flag, so it is often added to silence a second backward pass.
The graph then stays in memory and is walked again. Worse, one loss may now train the other's
network, or a recurrent state may be differentiated through weights that have since changed.

```diff
-disc_loss = bce(disc(fake), zeros)
-disc_loss.backward(retain_graph=True)
+disc_loss = bce(disc(fake.detach()), zeros)
+disc_loss.backward()
```

The flag is left alone where a later pass needs the graph, where `create_graph` is set, where the
graph goes to code that is out of sight, and where two passes may share one that comes from there.

Fix safety: safe, unless a caller that is out of sight gives the loss an input. The flag goes
together with the repair that `second-backward` or `carried-state` would make, and the fix says so
if that changes what the program computes.
"""

from __future__ import annotations

from collections.abc import Iterator, Set

from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import by_time
from autodiff_fix.findings import Concern, Fix, Reference, Safety
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.conflicts import Conflict, Remedy
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.shared.flags import switched_off
from autodiff_fix.rules.torch.shared import passes
from autodiff_fix.rules.torch.shared.avoidable_flags import avoidable_flags, unseen_inputs_of
from autodiff_fix.rules.torch.shared.doubts import fix_unless
from autodiff_fix.sources.sites import Site


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for flag in avoidable_flags(facts):
        if flag.conflicts:
            yield _hidden(facts, flag.site, flag.conflicts)
        else:
            yield _needless(facts, flag.site, flag.passes)


def _needless(facts: Facts, flag: Site, alike: list[Pass]) -> Fault:
    this, given = alike[0], [node for each in alike for node in unseen_inputs_of(facts, each)]
    names = [node.name or node.site.text for node in sorted(given, key=by_time)]
    doubt = f"`{names[0]}` may bring a graph that is used again" if names else ""
    fix = fix_unless(doubt, "remove `retain_graph=True`", [switched_off(this.event.site, flag)])
    return Fault(
        at=flag.span,
        message=f"the graph of `{passes.loss_name(this)}` is retained, but no later pass uses it",
        why="its saved tensors stay in memory while the next forward pass makes its own.",
        label="keeps the graph for nothing",
        repairs=[lambda: fix],
        fully_seen=this.roots,
        reference=Reference.AS_IS,
    )


def _hidden(facts: Facts, flag: Site, conflicts: list[Conflict]) -> Fault:
    conflict = conflicts[0]
    network = passes.callee_name(passes.forward_call(facts, conflict.shared, conflict.second))
    changes_results = any(each.remedy is not Remedy.DETACH or each.leaks for each in conflicts)
    if conflict.remedy is not Remedy.DETACH:
        why = f"each pass goes back through `{network}` as it was before the weights changed."
    elif changes_results:
        why = (
            f"`{passes.loss_name(conflict.parted[-1])}` now "
            f"adds its gradient to the update of `{network}`."
        )
    else:
        why = f"a pass through `{network}` is computed and then thrown away."

    def repair() -> Fix:
        cuts = [passes.cutting_fix(facts, each) for each in conflicts]
        changes = dict.fromkeys(change for each in cuts for change in each.changes)
        return Fix(
            f"remove the flag, and {cuts[0].description}",
            Safety.SAFE if all(each.safety is Safety.SAFE for each in cuts) else Safety.UNSAFE,
            (*changes, switched_off(conflict.first.event.site, flag)),
            changes_results,
        )

    notes = passes.sharing_notes(facts, conflict, "", "this pass goes through it again")
    return Fault(
        at=flag.span,
        message=f"`retain_graph=True` hides a missing detach of what `{network}` gives",
        why=why + passes.eval_remark(facts, conflict),
        label="silences the error",
        notes=tuple(note for note in notes if note.text),
        advice=f"detach what `{network}` gives before it is used again, and remove the flag",
        repairs=[repair],
        covers=[visit for each in conflicts for visit in each.visits],
        reference=passes.reference_of(conflict),
    )


RULE = Rule("retain-graph", TORCH, page=__doc__, check=_check, concern=Concern.WASTE)
