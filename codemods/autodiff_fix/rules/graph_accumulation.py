"""A running total or a history keeps the graph of every step alive.

A loss refers to the graph that made it. Storing it for a log stores that graph too, so memory
grows with each batch. It is worst in validation, where no backward pass frees the activations.

```diff
-total += loss
+total += loss.detach()
```

The repair is `.detach()`, not `.item()`, which would change the type and wait for the GPU.

Fix safety: safe, since no value or gradient changes. A store that a backward pass may reach, here
or in code out of sight, is not reported.
"""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.analysis.events import Append
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.torch.accumulation import hoards_in
from autodiff_fix.changes import Detach
from autodiff_fix.findings import Finding, Fix, Note, Reference, Safety
from autodiff_fix.rules.repairs.naming import listed
from autodiff_fix.rules.repairs.passes import callee_name

RULE = "graph-accumulation"


def check(facts: Facts) -> Iterator[Finding]:
    for hoard in hoards_in(facts):
        store = hoard.store.site
        name = (
            callee_name(store).rpartition(".")[0] if isinstance(hoard.store, Append) else store.text
        )
        fix = None
        if hoard.cuts:
            description = f"store {listed([site.text for site in hoard.cuts])} without its graph"
            fix = Fix(description, Safety.SAFE, tuple(Detach(site.span) for site in hoard.cuts))
        yield Finding(
            rule=RULE,
            at=store.span,
            message=f"`{name or store.text}` keeps the graph of every round alive",
            why=(
                "what is stored is still attached to its graph, "
                "and no backward pass uses the store."
            ),
            label="grows with each round",
            notes=(Note(hoard.loop.site.heading, "one more graph in each round of this loop"),),
            advice=f"detach the tensors before they go into `{name or store.text}`",
            fix=fix,
            reference=Reference.AS_IS,
        )
