"""A tensor carries the last round's graph into the next backward pass.

A recurrent state, or any value that one round of a training loop hands to the next, still refers
to the graph that made it. That graph was freed by its own round's pass, so the next pass raises
"Trying to backward through the graph a second time".

```diff
 loss.backward()
 optimizer.step()
+hidden = hidden.detach()
```

The cut goes after the backward pass, so that a learned initial state keeps its gradient. Tuples,
lists and state that a module keeps on `self` are cut as a whole.

Fix safety: safe, since state carried past a backward pass is truncated there. It is unsafe where
the cut would leave some weights, a term or the prediction without any gradient, and for a sum of
losses that is never started afresh, since restarting it changes the reported value. A list that is
never emptied gets no fix, nor does a trained tensor whose name is bound to its own result.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.events import Access, Append
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import nodes_in
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.facts.carried_graphs import carried_by
from autodiff_fix.frameworks.torch.facts.conflicts import Remedy, conflicts_in
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.torch.shared import passes
from autodiff_fix.rules.torch.shared.truncation import truncating_fix
from autodiff_fix.sources.ast_queries import is_path, last_name


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for conflict in conflicts_in(facts):
        if not conflict.crashes or conflict.remedy is not Remedy.TRUNCATE:
            continue
        if all(visit in taken for visit in conflict.visits):
            continue
        carried = carried_by(facts, conflict)
        store = carried.stores[0] if carried.stores else None
        at = store.site if store else passes.forward_call(facts, conflict.shared, conflict.second)
        name = (
            passes.callee_name(at).removesuffix(".append") if isinstance(store, Append) else at.text
        )
        if isinstance(store, Append):
            advice = (
                f"empty `{name}` after the backward pass, or keep only this round's entry attached"
            )
        elif carried.is_sum:
            advice = f"start `{name}` afresh in each round"
        else:
            advice = f"detach `{name}` after the backward pass, inside the loop"
        yield Fault(
            at=at.span,
            message=f"`{name}` carries a freed graph into the next round",
            why=(
                "it is still attached to the round that made it, "
                f"whose graph `{passes.loss_name(conflict.first)}` has freed."
            ),
            label="kept for the next round, with its graph",
            notes=(
                Note(carried.loop.site.heading, f"after each {passes.round_of(carried.loop)}"),
                Note(
                    conflict.second.event.site.span, f"the second time round, {passes.SECOND_TIME}"
                ),
            ),
            advice=advice,
            repairs=[partial(truncating_fix, facts, conflict, carried)],
            reference=Reference.TRUNCATION,
            covers=conflict.visits,
            fully_seen=[node for each in carried.stores for node in nodes_in(each.value)],
        )


def _check_alone(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    """An option such as `cached=True` is there for those whose inputs stay the same."""
    truncated = (e for e in conflicts_in(facts) if e.crashes and e.remedy is Remedy.TRUNCATE)
    optional = (e for e in truncated if any(map(_is_optional, carried_by(facts, e).stores)))
    return _check(facts, {visit for each in optional for visit in each.visits})


def _is_optional(store: Access) -> bool:
    branch = store.site.statement.parent.node
    test = branch.test if isinstance(branch, ast.If) else None
    return test is not None and is_path(test) and last_name(test) != "training"


RULE = Rule(
    "carried-state",
    TORCH,
    page=__doc__,
    check=_check,
    errors=("Trying to backward through the graph a second time",),
    yields_to=("lost-leaf",),
    check_alone=_check_alone,
)
