"""A tensor that the backward pass needs, or a trained leaf, is changed in place.

Many operations save an input or their result for the backward pass: a product its factors, a
linear layer its input, `relu` and `sigmoid` their result. If that tensor or any view of it is then
written, the pass raises "one of the variables needed for gradient computation has been modified by
an inplace operation". The write may be `+=`, an assignment to an item, a method such as `fill_`,
`out=`, or `inplace=True`. After `detach_()` the error is "a saved tensor that has been detached
in-place".

```diff
 hidden = torch.relu(self.first(x))
-hidden += self.second(hidden)
+hidden = hidden + self.second(hidden)
```

Most in-place code is correct, so only a write to what a pending pass has saved is reported. What
each operation saves is [measured](../operations.md).

A leaf that requires a gradient may not be written at all while a graph is recorded: "a leaf
Variable that requires grad is being used in an in-place operation". Nor may a result of `split`,
`chunk` or `unbind`, which is reported without a fix.

| the write changes | repair |
|---|---|
| a saved tensor that nothing else refers to | the out-of-place form, or no `inplace=True` |
| a saved tensor whose other names or views must see the write | `.clone()` where it is saved |
| a trained leaf | `with torch.no_grad():`, since a new tensor would be lost to the optimizer |
| a leaf that only starts a sum | the out-of-place form |

A write through `.data` is never a repair: it ends the error, and the pass then uses the new values.

Fix safety: safe for a saved tensor. For a leaf, `no_grad` is safe in an update after a pass, or
before training begins. It is unsafe in a forward pass, and where what is written has a graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.context import seen_from
from autodiff_fix.execution.events import InPlace
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_unknown
from autodiff_fix.execution.values import Node
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.facts.changed_leaves import ChangedLeaf, changed_leaves
from autodiff_fix.frameworks.torch.facts.overwritten import Overwritten, overwritten_in
from autodiff_fix.frameworks.torch.facts.split_views import written_splits_in
from autodiff_fix.frameworks.torch.names import TORCH
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.torch.inplace_op import leaves
from autodiff_fix.rules.torch.inplace_op.cloning import cloning_fix
from autodiff_fix.rules.torch.inplace_op.out_of_place import out_of_place_fix, place_of
from autodiff_fix.rules.torch.shared import passes

_MODIFIED = "has been modified by an inplace operation"
_DETACHED = "has been detached in-place"
_VIEW = "is a view and is being modified inplace"
_LEAF = "leaf Variable that requires grad is being used in an in-place operation"


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for write, split in written_splits_in(facts):
        yield _split_view(write, split)
    left = [each for each in overwritten_in(facts) if (each.this, each.saver) not in taken]
    for alike in grouped(left, lambda each: [place_of(each.write)]).values():
        yield _saved_tensor(facts, alike)
    for changes in grouped(changed_leaves(facts), lambda each: [place_of(each.write)]).values():
        yield _leaf(facts, changes)


def _check_alone(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    """A module that only works on what it is handed, weights included, may never be trained."""
    spared = {
        (each.this, each.saver)
        for each in overwritten_in(facts)
        if all(map(is_unknown, each.this.weight_owners))
    }
    return _check(facts, spared)


def _saved_tensor(facts: Facts, alike: list[Overwritten]) -> Fault:
    first = min(alike, key=lambda each: (each.write.time, each.saver.time))
    write, saver, place = first.write, first.saver, place_of(first.write)
    is_stage = saver.site == write.site and saver.operation is not None
    who = saver.operation.name.rstrip("_") if saver.operation and is_stage else saver.site.text
    what = "result" if first.saved is saver else "input"
    error = _DETACHED if write.detaches else _MODIFIED
    return Fault(
        at=place.span,
        message=f"`{place.text}` changes a tensor that `{who}` has saved for the backward pass",
        why=f"the gradient of `{passes.loss_name(first.this)}` needs that {what} as it was.",
        label="detaches it in place" if write.detaches else "overwrites it",
        notes=(
            Note(saver.site.span, f"this saves its {what}"),
            Note(seen_from(first.this.event, write).span, f'raises "{error}"'),
        ),
        advice=f"make the change on a `.clone()`, or give `{who}` one; never go through `.data`",
        repairs=[partial(out_of_place_fix, facts, write), partial(cloning_fix, facts, alike)],
    )


def _split_view(write: InPlace, split: Node) -> Fault:
    place = place_of(write)
    return Fault(
        at=place.span,
        message=f"`{place.text}` changes one of the views that `{split.op}` returns",
        why="PyTorch cannot record a write to a view that shares its operation with others.",
        label=f'raises "{_VIEW}"',
        notes=(Note(split.site.span, "this makes the views"),),
        advice="use the out-of-place form, or take the part as a slice if the whole must change",
    )


def _leaf(facts: Facts, changes: list[ChangedLeaf]) -> Fault:
    first, place = changes[0], place_of(changes[0].write)
    if leaves.starts_a_sum(facts, first):
        why = "nothing trains it, so it needs no `requires_grad`: a sum gets that from its terms."
        advice = "create it without `requires_grad=True`"
        repair, reference = partial(out_of_place_fix, facts, first.write), Reference.LEAF_COPY
    else:
        why = "a leaf collects the gradient for its present value, so no graph may overwrite it."
        advice = (
            "change it under `torch.no_grad()` if this is an update, "
            "or work on a `.clone()` if it belongs to the forward pass"
        )
        repair, reference = partial(leaves.no_grad_fix, facts, changes), Reference.LEAF_UPDATE
    return Fault(
        at=place.span,
        message=f"`{place.text}` changes a leaf that requires a gradient in place",
        why=why,
        label=f'raises "a {_LEAF}"',
        notes=(Note(first.owner.site.span, "this requires a gradient"),),
        advice=advice,
        repairs=[repair],
        reference=reference,
        covers=[each.write.site for each in changes],
    )


RULE = Rule(
    "inplace-op",
    TORCH,
    page=__doc__,
    check=_check,
    errors=(
        _MODIFIED,
        _DETACHED,
        _LEAF,
        "a leaf Variable that requires grad has been used in an in-place operation",
        _VIEW,
        "leaf variable has been moved into the graph interior",
    ),
    check_alone=_check_alone,
    yields_to=("second-backward", "carried-state", "retain-graph"),
)
