"""What is optimized, or read for `.grad`, is a result and not a leaf.

PyTorch collects gradients for leaves alone. Scaling or reshaping a tensor that requires a gradient,
or moving it to a device, gives a new tensor, and the leaf stays behind.

- An optimizer raises "can't optimize a non-leaf Tensor".
- `.grad` is `None`, with the warning "The .grad attribute of a Tensor that is not a leaf Tensor is
  being accessed". The same follows an update such as `w = w - rate * w.grad`.
- A module does not register `nn.Parameter(...).to(device)`, and silently never trains it.

```diff
-codes = 0.1 * torch.randn(8, 2, requires_grad=True)
+codes = (0.1 * torch.randn(8, 2)).requires_grad_()
```

A move is reported where the leaf is plainly made on the CPU and the device may be another. Code
that tests `.grad` for `None`, or only prints that of a result whose leaf has a name, is not
reported.

Fix safety: making the leaf last is safe, since what is done to a tensor as it is created only sets
its starting value. It is unsafe where a later statement applies a function such as `softmax`, which
may be meant for each step, and where a module gains a parameter in a program that loads
checkpoints. If the leaf has other uses, a result that is read gets `retain_grad()`, which is safe,
and one that is optimized gets no fix.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.facts.conflicts import Remedy, conflicts_in
from autodiff_fix.frameworks.torch.facts.passes import passes_through
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.rules.records import Fault, Repair, Rule
from autodiff_fix.rules.torch.lost_leaf.fix import (
    is_only_a_start,
    leaf_last_fix,
    new_leaf_fix,
    retaining_fix,
)
from autodiff_fix.rules.torch.lost_leaf.uses import LostLeaf, Use, lost_leaves_in

_SYMPTOMS = {
    Use.OPTIMIZED: ("the optimizer refuses it", 'raises "can\'t optimize a non-leaf Tensor"'),
    Use.REGISTERED: ("the module does not register it", "is never trained"),
    Use.READ: ("its `.grad` stays `None`", "is `None`"),
    Use.UPDATED: ("its `.grad` stays `None`", "is `None` after the first update"),
}


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for lost in lost_leaves_in(facts):
        if lost.use is Use.READ and not is_only_a_start(facts, lost.result):
            yield _not_retained(facts, lost)
        else:
            yield _not_a_leaf(facts, lost)


def _not_a_leaf(facts: Facts, lost: LostLeaf) -> Fault:
    result, site = lost.result, lost.result.node.site
    consequence, remark = _SYMPTOMS[lost.use]
    nodes = set(result.chain)
    if lost.use is Use.UPDATED:
        nodes.update(facts.nodes_at[site.node])
    # The passes that share these nodes are a symptom, and detaching there would train nothing.
    conflicts = [
        each
        for each in conflicts_in(facts)
        if not nodes.isdisjoint(each.shared)
        or (lost.use is Use.UPDATED and all(n.site.is_inside(site) for n in each.shared))
    ]
    visits = [(each, node) for node in nodes for each in passes_through(facts).get(node, ())]
    crashing = [each for each in conflicts if each.crashes]
    former = {
        "carried-state" if e.remedy is Remedy.TRUNCATE else "second-backward" for e in crashing
    }
    notes = [Note(lost.event.site.span, remark)]
    for each in crashing[:1]:
        notes += [Note(cut.span, "this is no leaf") for cut in each.cuts if cut != site]
        notes.append(Note(each.first.event.site.span, "goes on to the tensor behind it"))
    repair: Repair = partial(leaf_last_fix, facts, lost)
    advice = (
        "call `.detach().requires_grad_()` on it to train it from this value, "
        "or train what it comes from and compute it again in each step"
    )
    if lost.use is Use.UPDATED:
        repair = partial(new_leaf_fix, lost)
        advice = "update the leaf in place under `torch.no_grad()`, and then zero its gradient"
    elif lost.use is Use.REGISTERED:
        advice = "put the whole expression inside `Parameter(...)`"
    where = " on an accelerator" if result.needs_accelerator else ""
    return Fault(
        at=site.span,
        message=f"`{site.text}` is no leaf{where}, so {consequence}",
        why="it is a new tensor, and gradients are collected only for the one that it comes from.",
        label="the leaf is left behind here",
        notes=tuple(notes),
        advice=advice,
        repairs=[repair],
        reference=Reference.LEAF,
        covers=[*visits, *(visit for each in conflicts for visit in each.visits)],
        formerly=tuple(sorted(former)),
    )


def _not_retained(facts: Facts, lost: LostLeaf) -> Fault:
    read = lost.event.site
    name = read.child("value").text
    return Fault(
        at=read.span,
        message=f"`{name}` is no leaf, so its `.grad` stays `None`",
        why="a backward pass keeps the gradient of a result only if it is asked to.",
        label="is `None`",
        notes=(Note(lost.result.node.site.span, "it is computed here"),),
        advice=f"call `{name}.retain_grad()` before the backward pass",
        repairs=[partial(retaining_fix, facts, lost)],
        reference=Reference.LEAF,
    )


RULE = Rule(
    "lost-leaf",
    TORCH,
    page=__doc__,
    check=_check,
    check_alone=_check,
    errors=(
        "can't optimize a non-leaf Tensor",
        "can't optimize a non-leaf Variable",
        "you can only change requires_grad flags of leaf variables",
        "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed",
    ),
)
