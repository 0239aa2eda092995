"""A second backward pass goes through a graph that the first has freed.

`backward()` and `torch.autograd.grad` free the tensors that the forward pass saved. A later pass
through the same operations raises "Trying to backward through the graph a second time". In a GAN
this is the generator's output, which goes into both losses. `eval()` does not help: it stops no
gradient.

```diff
-disc_loss = bce(disc(torch.cat([real, fake])), labels)
+disc_loss = bce(disc(torch.cat([real, fake.detach()])), labels)
```

A pass *owns* the weights whose optimizer steps after it, with no zeroing in between. The repair
depends on who owns the weights behind the shared tensor:

| owners | repair |
|---|---|
| one pass | detach at the uses in the other pass |
| neither | detach where the tensor is made |
| both | `retain_graph=True` on the first pass |

A discriminator's loss never owns the generator. A target that is computed once and fitted over
several steps is a label, and is detached where it is made. What a model computes from its weights
in `__init__` fails in the second step, and is reported even where no program trains that model.

Fix safety: safe in these cases, unless a detach would make a whole loss term constant. Retaining is
unsafe where it would count a loss twice, let one loss train the other's network, or hide a missing
`create_graph=True`. Where the weights change between the passes, running the forward pass again is
offered as an unsafe fix.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.changes import Replace, SetArgument
from autodiff_fix.execution.context import seen_from
from autodiff_fix.execution.events import Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import Instance, by_time, nodes_in
from autodiff_fix.findings import Fix, Note, Safety
from autodiff_fix.frameworks.common.unseen_code import is_set_outside
from autodiff_fix.frameworks.torch.facts.conflicts import Conflict, Remedy, conflicts_in
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.records import Declined, Fault, Repair, Rule
from autodiff_fix.rules.torch.shared import passes
from autodiff_fix.rules.torch.shared.recomputation import recomputing_fix
from autodiff_fix.sources.ast_queries import argument, has_unpacking


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for conflict in conflicts_in(facts):
        if all(visit in taken for visit in conflict.visits):
            continue
        if conflict.crashes and conflict.remedy is not Remedy.TRUNCATE:
            yield _finding(facts, conflict)


def _check_alone(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    """What a model computes from its weights in `__init__` fails under any training."""
    for conflict in conflicts_in(facts):
        if conflict.crashes and _is_computed_once(facts, conflict):
            made = conflict.shared[0].site
            yield Fault(
                at=made.span,
                message=f"`{made.text}` is computed from the weights once, as the model is made",
                why="the first step frees its graph, and its value does not follow the weights.",
                label=f"in the second step, {passes.SECOND_TIME}",
                advice=f"compute `{made.text}` in `forward`",
            )


def _is_computed_once(facts: Facts, conflict: Conflict) -> bool:
    """No other method computes it again, and no setting may freeze the weights."""
    loop, newest = conflict.loop, conflict.shared[0]
    if loop is None or newest.time > loop.started:
        return False
    stores = conflict.first.run.between(Write, newest.time, loop.started)
    kept = (e for e in stores if any(n in conflict.second.reach for n in nodes_in(e.value)))
    names = {each.name for each in kept if isinstance(each.owner, Instance)}
    if any(is_set_outside(facts, name, ("__init__",)) for name in names):
        return False
    leaves = (each for each in upstream([newest], is_uncut) if each.is_leaf)
    return not any(argument(each.site.node, 1, "requires_grad") for each in leaves)


def _finding(facts: Facts, conflict: Conflict) -> Fault:
    first, second = conflict.first, conflict.second
    forward = passes.forward_call(facts, conflict.shared, second)
    network, loss = passes.callee_name(forward), passes.loss_name(second)
    notes = passes.sharing_notes(facts, conflict, "this pass frees its graph", passes.SECOND_TIME)
    at, label = seen_from(second.event, first.event), ""
    # Not "add the losses up": each would then train all that the other reaches.
    advice = f"call `{network}` again for `{loss}`"
    repair: Repair
    if conflict.remedy is Remedy.RETAIN:
        at, repair = first.event.site, partial(_retaining_fix, conflict)
        why = (
            f"both passes need the gradient through `{network}`, so the first must keep its graph."
        )
    elif conflict.remedy is Remedy.RECOMPUTE:
        change = max((each.change for each in conflict.stale), key=by_time)
        notes += (Note(seen_from(change, second.event).span, "the weights change here"),)
        repair = partial(recomputing_fix, second, set(conflict.shared), change.time)
        why = (
            f"`{loss}` needs that gradient, and the weights have changed since, "
            "so neither a detach nor `retain_graph=True` is right."
        )
        advice += f", after `{seen_from(change, second.event).text}`"
    else:
        at, label = conflict.cuts[0], f"still attached to `{network}`"
        repair, why = partial(passes.detaching_fix, conflict), _why_detach(conflict, network)
    return Fault(
        at=at.span,
        message=f"`{loss}` reaches `{network}` through a graph that is already freed",
        why=why + passes.eval_remark(facts, conflict),
        label=label or next((note.text for note in notes if note.at == at.span), ""),
        notes=tuple(note for note in notes if note.at != at.span),
        advice=advice,
        repairs=[repair],
        covers=conflict.visits,
        fully_seen=conflict.shared if conflict.cuts else (),
        reference=passes.reference_of(conflict),
    )


def _why_detach(conflict: Conflict, network: str) -> str:
    if conflict.remedy is Remedy.LABEL:
        return "a value that is computed once and fitted over several steps is a label."
    loss = passes.loss_name(conflict.parted[-1])
    return f"`{loss}` is not there to train `{network}`, so it needs no gradient for it."


def _retaining_fix(conflict: Conflict) -> Fix:
    event = conflict.first.event
    spelled = event.retain_argument
    if not isinstance(event.site.node, ast.Call) or has_unpacking(event.site.node):
        raise Declined("the first pass takes arguments that are not written out")
    if spelled and not isinstance(spelled.node, ast.Constant):
        raise Declined("`retain_graph` is decided at run time")
    change = (
        Replace(spelled.span, "True")
        if spelled
        else SetArgument(event.site.span, "retain_graph", "True")
    )
    description = f"keep the graph of `{passes.loss_name(conflict.first)}` for the next pass"
    if conflict.doubt:
        return Fix(f"{description}. Check first: {conflict.doubt}", Safety.UNSAFE, (change,))
    return Fix(description, Safety.SAFE, (change,))


RULE = Rule(
    "second-backward",
    TORCH,
    page=__doc__,
    check=_check,
    check_alone=_check_alone,
    errors=("Trying to backward through the graph a second time",),
    yields_to=("lost-leaf", "cut-graph"),
)
