"""A variable, a layer or an optimizer is made inside a trace.

`tf.function` traces more than once, and each trace would make new variables. It raises "tf.function
only supports singleton tf.Variables created on the first call". Keras's `fit` traces `call` and
`train_step` in the same way. Metrics, optimizers and, in Keras 3, `Dropout` hold variables too.

```diff
 @tf.function
 def saliency(image):
-    image = tf.Variable(image)
+    image = tf.identity(image)
     with tf.GradientTape() as tape:
+        tape.watch(image)
         score = model(image)
```

A variable that need not outlive the call becomes a tensor. A layer that `call` makes from what
`__init__` knows moves to `__init__`. Variables made once, behind a guard or in `build`, are right.

Fix safety: safe for those two; a moved layer is added to what a checkpoint holds. Moving an
optimizer, a metric or a trained variable out is unsafe, since it then keeps state that used to
start afresh.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.context import Trace
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.values import Node
from autodiff_fix.findings import Concern, Note, Reference
from autodiff_fix.frameworks.keras.facts.variable_creation import made_each_trace
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.rules.records import Fault, Rule, succeeds
from autodiff_fix.rules.tensorflow.shared.hoist import hoisting_fix
from autodiff_fix.rules.tensorflow.variable_in_function.variable_to_tensor import tensor_fix


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    seen = set()
    for found in made_each_trace(facts):
        if found.site in seen:
            continue
        seen.add(found.site)
        trace = found.trace
        as_tensor = [partial(tensor_fix, facts, found)] * isinstance(found.made, Node)
        yield Fault(
            at=found.site.span,
            message=f"`{found.site.text}` makes variables each time that the function is traced",
            why="a traced function may make variables once only.",
            label='raises "only supports singleton tf.Variables"',
            notes=(Note(trace.traced.site.heading, _how_traced(trace)),),
            advice=f"make `{found.site.text}` once, outside the traced function",
            repairs=[*as_tensor, partial(hoisting_fix, facts, found)],
            reference=Reference.FORGIVING
            if any(map(succeeds, as_tensor))
            else Reference.BUILD_ONCE,
        )


def _how_traced(trace: Trace) -> str:
    is_presumed = isinstance(trace.traced.site.node, ast.ClassDef)
    return "`fit` or a `tf.function` traces such a layer" if is_presumed else "this traces it"


RULE = Rule(
    "variable-in-function",
    TENSORFLOW,
    page=__doc__,
    check=_check,
    check_alone=_check,
    concern=Concern.TRACING,
    errors=(
        "only supports singleton tf.Variables",
        "Creating variables on a non-first call",
        "tried to create variables on non-first call",
        "You cannot add new elements of state",
    ),
)
