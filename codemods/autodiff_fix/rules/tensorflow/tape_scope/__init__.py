"""Part of the target is computed off the tape, or a source is not watched.

A tape knows only the TensorFlow operations that ran inside its block, on trainable variables and
watched tensors. For everything else `gradient` returns `None`, or silently leaves a part out.

| what happened | repair |
|---|---|
| the loss is finished after the block, or in the `gradient` call | move it in |
| the source is a plain tensor | `tape.watch` it |
| `model.predict` gives a NumPy array | call the model |
| Keras 3 weights are passed to `watch`, which raises | drop the call; they are watched anyway |
| a penalty on the weights or on a gradient is computed before the block | move it in |
| a forward call comes before the block | move it in |
| the only forward call comes before the training loop | repeat it in the block |
| a Keras metric is the loss | use the loss of the same name |
| the source is a fresh slice, as in `gradient(u, x[:, 0])` | slice the gradient |
| a value goes through NumPy, `argmax`, a threshold or `Variable.assign` | reported |
| the loss that `fit` is given has such a step | reported |
| the loss comes from another model, or from a copy made by `set_weights` | reported |
| the target is the model's output, and the loss goes unused | reported |
| `minimize` is given a finished loss and no tape | reported |
| a Keras layer computes with a weight only in `build` or `__init__` | reported |

```diff
 with tf.GradientTape() as tape:
     logits = model(x)
-loss = cross_entropy(y, logits)
+    loss = cross_entropy(y, logits)
 grads = tape.gradient(loss, model.trainable_variables)
```

Fix safety: safe, since what the target visibly depends on was meant to be on the tape. Moving a
forward call in is unsafe where other sources do get a gradient, since it may have been meant to
stay frozen, and where a second use of the same weights may be a target or a baseline. Any fix is
unsafe if other work on the sources stays before the block. Targets that are computed outside on
purpose, and `tf.stop_gradient`, are not reported.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.changes import Remove
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import Model, Op
from autodiff_fix.findings import Fix, Note, Reference, Safety
from autodiff_fix.frameworks.keras.events import MinimizeWithoutTape
from autodiff_fix.frameworks.keras.facts.disconnections import disconnections, steps_in_losses
from autodiff_fix.frameworks.keras.facts.untracked import bare_variables
from autodiff_fix.frameworks.keras.facts.version import keras_version
from autodiff_fix.frameworks.keras.names import KERAS
from autodiff_fix.frameworks.tensorflow.events import Watch
from autodiff_fix.frameworks.tensorflow.facts.coverage import Cause, Gap, gaps_in
from autodiff_fix.frameworks.tensorflow.facts.tapes import (
    TapeHistory,
    families_of,
    source_subject,
    tape_histories,
)
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.rules.records import Fault, Rule, require
from autodiff_fix.rules.tensorflow.tape_scope.computed_once import computed_once_in
from autodiff_fix.rules.tensorflow.tape_scope.fix import place_of, recording_fix
from autodiff_fix.rules.tensorflow.tape_scope.wrong_target import outputs_as_targets
from autodiff_fix.sources.ast_queries import last_name

# For each cause: the message, the reason and the advice.
_WORDS = {
    Cause.AFTER_BLOCK: (
        "`{code}` is computed after `{tape}` has stopped recording",
        "the tape never saw it, so no gradient goes through it.",
        "compute `{code}` inside the `with` block",
    ),
    Cause.BEFORE_BLOCK: (
        "`{code}` is computed before `{tape}` starts recording",
        "its weights are among the sources, and get no gradient.",
        "move `{code}` into the `with` block, or take its weights out of the sources",
    ),
    Cause.HOST: (
        "`{code}` leaves TensorFlow, so `{tape}` loses what follows from it",
        "the value counts in the target, but not in its gradient.",
        "compute what follows from `{code}` with TensorFlow operations",
    ),
    Cause.PREDICT: (
        "`{code}` gives a NumPy array, which `{tape}` cannot differentiate",
        "the target has no path to that model's weights.",
        "call the model itself",
    ),
    Cause.ASSIGN: (
        "`{tape}` does not record `{code}`",
        "what is read back from the variable has no path to what was assigned.",
        "go on with the assigned value itself, not with the variable",
    ),
    Cause.DISCRETE: (
        "`{code}` has no gradient",
        "it is on the only path from the sources to the target, so every gradient is `None`.",
        "compute the target from the scores themselves, not from `{code}`",
    ),
    Cause.METRIC: (
        "`{code}` is a metric's result, which has no gradient",
        "a metric reads it from its own variables, so every gradient is `None`.",
        "compute the target with a loss from `keras.losses`",
    ),
    Cause.SLICED: (
        "the target is not computed from `{code}`",
        "a slice is a new tensor, so the gradient for it is `None`.",
        "ask for the gradient of the whole tensor, and slice that",
    ),
    Cause.OTHER_MODEL: (
        "the target is not computed from `{code}`",
        "it comes from another model, so every gradient is `None`.",
        "ask for the weights of the model that the block calls, or call the other one",
    ),
    Cause.COPIED: (
        "`{tape}` does not record `{code}`",
        "the copy's weights have no path to the sources, so every gradient is `None`.",
        "compute with the new values as tensors, or take the gradient for the copy's weights",
    ),
    Cause.UNWATCHED: (
        "`{tape}` does not watch `{code}`",
        (
            "a tape watches trainable variables by itself, "
            "and nothing else, so the gradient is `None`."
        ),
        "call `{tape}.watch({code})` before `{code}` is used in the block",
    ),
}


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    yield from _in_keras(facts)
    yield from outputs_as_targets(facts)
    yield from computed_once_in(facts)
    for gap in (*gaps_in(facts).values(), *disconnections(facts)):
        if gap.query.site not in taken:
            yield _finding(facts, gap)
    for history in tape_histories(facts):
        for watch in history.watches:
            if (
                _has_keras_weights(watch)
                and not watch.context.expected_error
                and keras_version(facts) == 3
            ):
                yield _keras_watch(facts, history, watch)


def _in_keras(facts: Facts) -> Iterator[Fault]:
    for call, step in steps_in_losses(facts):
        message, why, advice = (e.format(code=step.site.text) for e in _WORDS[Cause.DISCRETE])
        notes = (Note(call.site.span, 'raises "No gradients provided"'),)
        yield Fault(step.site.span, message, why, "in the loss", notes, advice)
    for run in facts.runs:
        for event in run.all(MinimizeWithoutTape):
            yield Fault(
                at=event.site.span,
                message="`minimize` is given a loss that is computed already, and no tape",
                why="nothing has recorded how it depends on the weights.",
                label="raises",
                advice=(
                    "compute the loss under a `tf.GradientTape`, and give its gradients to "
                    "`apply_gradients`; Keras 3 has no `minimize`"
                ),
            )


def _finding(facts: Facts, gap: Gap) -> Fault:
    at = place_of(gap)
    message, why, advice = (
        each.format(code=at.text, tape=gap.history.name) for each in _WORDS[gap.cause]
    )
    asked = gap.query.site
    notes = [Note(gap.history.enters[0].site.span, "records only its own block")]
    if not at.is_inside(asked):
        notes.append(Note(asked.span, "gives `None`" if gap.is_total else "silently misses a part"))
    return Fault(
        at=at.span,
        message=message,
        why=why,
        label="not on the tape",
        notes=tuple(notes),
        advice=advice,
        repairs=[partial(recording_fix, facts, gap)],
        covers=[gap.query],
        reference=Reference.CONNECTED,
    )


def _has_keras_weights(watch: Watch) -> bool:
    origins = [n.origin for n in watch.watched if last_name(n.origin.site.node) != "value"]
    return any(
        o.op in (Op.WEIGHTS, Op.WEIGHT)
        and isinstance(o.weight_owner, Model)
        and o.weight_owner.framework == KERAS
        for o in origins
    )


def _dropping_fix(facts: Facts, history: TapeHistory, watch: Watch) -> Fix:
    statement = watch.site.statement
    models = {source_subject(each) for each in watch.watched}
    for bare in bare_variables(facts):
        require(
            not any(families_of(facts).covers(each, bare.variable) for each in models),
            f"the program would run and leave `{bare.name}` untrained, so that comes first",
        )
    is_redundant = history.tape.watches_variables is True and all(
        "trainable_" in node.origin.site.code and "non_" not in node.origin.site.code
        for node in watch.watched
    )
    require(is_redundant, "the tape may not watch all these weights by itself")
    is_alone = isinstance(statement.node, ast.Expr) and watch.site.parent == statement
    require(is_alone, "the call is a part of a longer statement")
    description = "drop the call, since trainable weights are watched anyway"
    return Fix(description, Safety.SAFE, (Remove(statement.span),))


def _keras_watch(facts: Facts, history: TapeHistory, watch: Watch) -> Fault:
    return Fault(
        at=watch.site.span,
        message=f"`{history.name}.watch` is given Keras 3 weights",
        why="they are not `tf.Variable` objects, as they were in Keras 2.",
        label='raises "not tf.Tensor or tf.Variable"',
        advice="watch each weight's `.value`, or set `keras-version = 2` if that is what runs",
        repairs=[partial(_dropping_fix, facts, history, watch)],
        reference=Reference.CONNECTED,
    )


RULE = Rule(
    "tape-scope",
    TENSORFLOW,
    page=__doc__,
    check=_check,
    check_alone=lambda facts, taken: computed_once_in(facts),
    errors=(
        "No gradients provided for any variable",
        "Gradients do not exist for variables",
        "Attempt to convert a value (None) with an unsupported type",
        "not tf.Tensor or tf.Variable",
        "`tape` is required when a `Tensor` loss is passed",
    ),
    yields_to=("untracked-parameter",),
)
