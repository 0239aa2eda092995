"""A running total or a history keeps the graph of every step alive.

A loss refers to the graph that made it. Storing it for a log stores that graph too, so memory
grows with each batch. It is worst in validation, where no backward pass frees the activations.

```diff
-total += loss
+total += loss.detach()
```

The repair is `.detach()`, not `.item()`, which would change the type and wait for the GPU.
A layer's running mean, or any buffer that takes in each batch, is such a total. If no program in
sight trains the layer, it is reported without a fix. A running product or maximum in a training
loop is one too, as is a memory that is only read detached.

Fix safety: safe, since no value or gradient changes. It is unsafe where a function returns the
store to callers that are not all in sight. A store that a backward pass may reach is not reported,
nor is a penalty or a list that one forward pass builds, nor a loss whose weights no pass trains.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.changes import Detach
from autodiff_fix.execution.events import Append
from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Concern, Fix, Note, Reference, Safety
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.records import Declined, Fault, Rule
from autodiff_fix.rules.shared.naming import listed
from autodiff_fix.rules.torch.graph_accumulation.retained_graphs import retained_graphs_in
from autodiff_fix.rules.torch.graph_accumulation.running_statistics import running_statistics_in
from autodiff_fix.rules.torch.shared.passes import callee_name, round_of
from autodiff_fix.sources.sites import Site


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for retained in retained_graphs_in(facts, taken):
        store = retained.store.site
        name = (
            callee_name(store).rpartition(".")[0]
            if isinstance(retained.store, Append)
            else store.text
        )
        yield Fault(
            at=store.span,
            message=f"`{name or store.text}` keeps the graph of every round alive",
            why=(
                "what is stored is still attached to its graph, "
                "and no backward pass uses the store."
            ),
            label="grows with each round",
            notes=(
                Note(
                    retained.loop.site.heading, f"one more graph in each {round_of(retained.loop)}"
                ),
            ),
            advice=f"detach the tensors before they go into `{name or store.text}`",
            repairs=[partial(_detaching_fix, retained.cuts)],
            reference=Reference.AS_IS,
        )


def _check_alone(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for store in running_statistics_in(facts):
        yield Fault(
            at=store.site.span,
            message=f"`{store.site.text}` keeps the graph of every batch alive",
            why="a statistic of the layer's input has that input's graph, and joins the last one.",
            label="grows with each batch",
            advice=f"update `{store.site.text}` under `torch.no_grad()`",
            reference=Reference.AS_IS,
        )


def _detaching_fix(cuts: list[Site] | None) -> Fix:
    if not cuts:
        raise Declined("no expression on the way to the store can be detached for it alone")
    names = list(dict.fromkeys(site.text for site in cuts))
    description = f"store {listed(names)} without {'their graphs' if names[1:] else 'its graph'}"
    return Fix(description, Safety.SAFE, tuple(Detach(site.span) for site in cuts))


RULE = Rule(
    "graph-accumulation",
    TORCH,
    page=__doc__,
    check=_check,
    check_alone=_check_alone,
    yields_to=("cut-graph",),
    concern=Concern.WASTE,
    errors=(
        "CUDA out of memory",
        "CUDA error: out of memory",
        "MPS backend out of memory",
        "DefaultCPUAllocator: can't allocate memory",
        "DefaultCPUAllocator: not enough memory",
    ),
)
