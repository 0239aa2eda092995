"""A tensor keeps its graph where NumPy, a plot, `deepcopy` or a policy gradient needs its value.

`.numpy()` raises "Can't call numpy() on Tensor that requires grad". So does all that calls it for
you: `np.array`, `np.mean` of a list, Matplotlib and scikit-learn's metrics. `copy.deepcopy` raises
"Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol".
`eval()` does not help: it stops no gradient.

```diff
-plt.plot(model(x).cpu().numpy())
+plt.plot(model(x).detach().cpu().numpy())
```

It is reported only where the tensor is sure to have a graph. A function that nothing in sight calls
may run under `no_grad`, so there a backward pass must show it.

In `log_prob * (returns - value)` a missing detach raises nothing. The policy's term then trains the
critic too, in a direction that has nothing to do with the returns. That is reported without a fix,
where the critic is stepped with this gradient.

Fix safety: safe, since no value or gradient changes. If the result goes on to a loss there is no
fix: a detach would end the error, and silently stop the training through it. Compute that part with
PyTorch instead. The fix is unsafe where the result may reach a loss through code out of sight.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.events import DeepCopy
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.torch.missing_detach.baselines import trained_baselines_in
from autodiff_fix.rules.torch.missing_detach.conversions import Conversion, conversions_in
from autodiff_fix.rules.torch.missing_detach.fix import detaching_fix, loss_fed_by
from autodiff_fix.rules.torch.shared.passes import loss_name

_TO_NUMPY = "Can't call numpy() on Tensor that requires grad"
_COPY = "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol"


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for alike in grouped(conversions_in(facts), lambda each: [each.event.site]).values():
        yield _fault(facts, alike)
    yield from trained_baselines_in(facts)


def _fault(facts: Facts, alike: list[Conversion]) -> Fault:
    event, made = alike[0].event, alike[0].tensors[0].origin.site
    site, fed = event.site, loss_fed_by(facts, alike[0])
    notes = [] if made.is_inside(site) else [Note(made.span, "this requires a gradient")]
    why = "an array cannot keep the graph, and PyTorch does not drop it unasked."
    advice = "call `.detach()` on the tensor first"
    if isinstance(event, DeepCopy):
        why = "only a leaf can be copied."
    elif fed:
        notes.append(Note(fed.event.site.span, "the result goes on to this pass"))
        why = (
            f"the result goes on to `{loss_name(fed)}`, so a detach is the wrong repair: "
            "it would silently stop the gradient."
        )
        advice = "compute this with PyTorch, or under `no_grad` if it is meant to be a constant"
    return Fault(
        at=site.span,
        message=f"`{site.text}` is given a tensor that requires a gradient",
        why=why,
        label="raises a RuntimeError",
        notes=tuple(notes),
        advice=advice,
        repairs=[] if fed else [partial(detaching_fix, facts, alike)],
        covers=[site],
        reference=Reference.DETACHED,
    )


RULE = Rule(
    "missing-detach",
    TORCH,
    page=__doc__,
    check=_check,
    errors=(_TO_NUMPY, "Can't call numpy() on Variable that requires grad", _COPY),
)
