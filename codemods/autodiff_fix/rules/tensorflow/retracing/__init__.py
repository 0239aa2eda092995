"""A `tf.function` builds a new graph on every call.

A graph is kept for one function object, one set of Python values and one set of shapes. Building
it takes far longer than running it, and the old ones stay in memory. TensorFlow only warns that
"5 out of the last 5 calls ... triggered tf.function retracing".

| in each round of a loop | repair |
|---|---|
| the function is defined or wrapped anew | move that above the loop |
| a Python number is another, such as the step or a decayed rate | pass a tensor |
| an argument is longer or shorter | `reduce_retracing=True` |
| an argument is a new function, such as a lambda | reported |

```diff
 for step, batch in enumerate(batches):
-    train_step(batch, step)
+    train_step(batch, tf.constant(step, tf.int64))
```

A method with no caller in sight is reported, without a fix, if it defines a small function only to
call it once with its own argument.

A flag or a remainder has few values, and is not reported. Nor is a loop of up to four rounds, nor
a new function for a new model, nor a number that picks a layer from a list.

Fix safety: safe, since no number changes. A function is moved only if nothing that it reads changes
in the loop. A tensor is unsafe unless the number is only cast, logged or used in float32
arithmetic. Relaxed shapes are unsafe where the function reads a static shape.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import function_in
from autodiff_fix.findings import Concern, Note
from autodiff_fix.frameworks.tensorflow.facts.retraces import (
    Cause,
    parameter_of,
    retraces,
    traced_for_one_call,
)
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.tensorflow.retracing.arguments import relaxing_fix, tensor_fix
from autodiff_fix.rules.tensorflow.retracing.hoist import hoisting_fix
from autodiff_fix.sources.ast_queries import last_name

# For each cause: the reason, the label, the advice and the repair.
_KINDS = {
    Cause.DEFINED_ANEW: (
        "each round makes a new `tf.function`, which has no graph yet.",
        "made anew in each round",
        "make the `tf.function` once, outside the loop, and pass it what changes as tensors",
        hoisting_fix,
    ),
    Cause.NUMBER: (
        "{argument} is a Python number, and each value gets a graph of its own.",
        "another number in each round",
        "pass {argument} as a tensor",
        tensor_fix,
    ),
    Cause.SHAPE: (
        "an argument has another shape in each round, and each shape gets a graph of its own.",
        "another shape in each round",
        "give the function an `input_signature` with `None` for that size, or pad the argument",
        relaxing_fix,
    ),
    Cause.FUNCTION: (
        "each round passes it a new function, and each function gets a graph of its own.",
        "another function in each round",
        "define that function once, outside the loop, and pass what it reads as tensors",
        None,
    ),
}


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for found in retraces(facts):
        trace, (why, label, advice, repair) = found.trace, _KINDS[found.cause]
        function = function_in(trace.traced)
        parameter = found.argument and parameter_of(trace, found.argument)
        argument = f"`{parameter}`" if parameter else "an argument"
        is_anew = found.cause is Cause.DEFINED_ANEW
        other = (
            Note(trace.site.span, "builds a graph")
            if is_anew
            else Note(trace.traced.site.span, "this traces it")
        )
        yield Fault(
            at=(trace.traced.site if is_anew else trace.site).span,
            message=f"`{function.name if function else trace.site.text}` is traced on every call",
            why=why.format(argument=argument),
            label=label,
            notes=(other, Note(found.loop.site.heading, "in this loop")),
            advice=advice.format(argument=argument),
            repairs=[partial(repair, facts, found)] if repair else [],
        )
    for trace in traced_for_one_call(facts):
        yield Fault(
            at=trace.traced.site.span,
            message=f"`{last_name(trace.site.node)}` is traced on every call",
            why="each call of the method makes a new `tf.function`, which has no graph yet.",
            label="made anew in each call",
            notes=(Note(trace.site.span, "builds a graph, and runs it once"),),
            advice="make it a method of its own, under `@tf.function`",
        )


RULE = Rule(
    "retracing",
    TENSORFLOW,
    page=__doc__,
    check=_check,
    concern=Concern.RETRACING,
    errors=("triggered tf.function retracing",),
)
