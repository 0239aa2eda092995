"""A weight that the model uses is not among those that are trained.

## TensorFlow

| what happened | what shows | repair |
|---|---|---|
| a Keras 3 layer holds a bare `tf.Variable` | it keeps its first value | `add_weight` |
| an eager `call` makes a layer | it has new weights each time | make it in `__init__` |
| `w = w - step` binds the name to a tensor | the next gradient is `None` | `assign_sub` |
| the same, in a loop over weights | nothing is learned | `assign_sub` |
| `w -= step` | "with `tf.Variable`s is not supported" | `assign_sub` |

```diff
 def __init__(self):
     super().__init__()
-    self.gain = tf.Variable(0.5)
+    self.gain = self.add_weight(shape=(), initializer=keras.initializers.Constant(0.5))
```

```diff
-w = w - 0.1 * tape.gradient(loss, w)
+w.assign_sub(0.1 * tape.gradient(loss, w))
```

A bare variable that is assigned, is not trainable, or is put on a list of its own is not reported.
Nor is a tensor that is watched anew in each step, unless a checkpoint holds the variable.

Fix safety: safe, since a weight that a model holds and uses was meant to be trained. The new weight
is added to what a checkpoint holds. `add_weight` is unsafe where weights are picked by position,
under another dtype policy, and where the code uses what only a `tf.Variable` has. `assign_sub` is
unsafe where an earlier value is kept under another name, or the variable is a caller's.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.keras.facts.untracked import bare_variables, made_each_call
from autodiff_fix.frameworks.tensorflow.facts.variables import Loss, Rebinding, rebindings
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.tensorflow.shared.hoist import initialiser_fix
from autodiff_fix.rules.tensorflow.untracked_parameter.add_weight import weight_fix
from autodiff_fix.rules.tensorflow.untracked_parameter.assign import assigning_fix

# For each way that it shows: the reason, the label and the note.
_WORDS = {
    Loss.UNWATCHED: (
        "the variable keeps its first value, and no tape watches the tensor.",
        "a tensor from here on",
        "gives `None` in the next step",
    ),
    Loss.NOT_SAVED: (
        "the variable keeps its first value, and that is what is saved.",
        "a tensor from here on",
        "holds the variable",
    ),
    Loss.DROPPED: (
        "only the loop's name changes, so the weight keeps its first value.",
        "the new value is dropped",
        "",
    ),
    Loss.RAISES: (
        "a `tf.Variable` refuses augmented assignment.",
        'raises "is not supported"',
        "",
    ),
}


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for bare in bare_variables(facts):
        if bare.training:
            yield Fault(
                at=bare.variable.site.span,
                message=f"`{bare.name}` is a bare `tf.Variable` on a Keras 3 layer",
                why="Keras 3 does not count it among the layer's weights, so it is never trained.",
                label="keeps its first value",
                notes=(Note(bare.training.site.span, "silently leaves it out"),),
                advice="make it with `add_weight`, or set `keras-version = 2` if that is what runs",
                repairs=[partial(weight_fix, facts, bare)],
                reference=Reference.TRACKED,
            )
    for made in made_each_call(facts):
        yield Fault(
            at=made.site.span,
            message=f"`{made.site.text}` makes new weights in each forward pass",
            why="they start at random each time, so nothing that they learn is kept.",
            label="never trained",
            notes=(Note(made.training.site.span, "trains only what the model keeps"),),
            advice=f"make `{made.site.text}` once, in `__init__`",
            repairs=[partial(initialiser_fix, facts, made.site, made.made, made.creation)],
            reference=Reference.BUILD_ONCE,
        )
    for rebinding in rebindings(facts):
        yield _rebound(facts, rebinding)


def _rebound(facts: Facts, found: Rebinding) -> Fault:
    target, (why, label, note) = found.targets[0], _WORDS[found.loss]
    notes = [Note(each.span, "and here") for each in found.targets[1:]]
    notes += [Note(found.shows_at.site.span, note)] if found.shows_at else []
    return Fault(
        at=target.span,
        message=f"`{target.text}` is bound to a new value, and its variable is not assigned",
        why=why,
        label=label,
        notes=tuple(notes),
        advice=f"update it with `{target.text}.assign_sub(...)` or `{target.text}.assign(...)`",
        repairs=[partial(assigning_fix, facts, found)],
        formerly=("tape-scope",) if found.loss is Loss.UNWATCHED else (),
        covers=[found.shows_at.site] if found.shows_at else [],
        reference=Reference.TRACKED,
    )


RULE = Rule(
    "untracked-parameter",
    TENSORFLOW,
    page=__doc__,
    check=_check,
    check_alone=_check,
    errors=(
        "with `tf.Variable`s is not supported",
        "unsupported operand type(s) for *: 'float' and 'NoneType'",
    ),
)
