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

from collections.abc import Iterator

from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.tensorflow.creation import made_each_trace
from autodiff_fix.findings import Finding, Note, Reference
from autodiff_fix.rules.repairs.demotion import tensor_fix
from autodiff_fix.rules.repairs.hoisting import hoisting_fix

RULE = "variable-in-function"


def check(facts: Facts) -> Iterator[Finding]:
    seen = set()
    for found in made_each_trace(facts):
        if found.site in seen:
            continue
        seen.add(found.site)
        trace = found.trace
        as_tensor = tensor_fix(facts, found)
        yield Finding(
            rule=RULE,
            at=found.site.span,
            message=f"`{found.site.text}` makes variables each time that the function is traced",
            why="a traced function may make variables once only.",
            label='raises "only supports singleton tf.Variables"',
            notes=(Note(trace.traced.site.span, "this traces it"),),
            advice=f"make `{found.site.text}` once, outside the traced function",
            fix=as_tensor or hoisting_fix(facts, found),
            reference=Reference.FORGIVING if as_tensor else Reference.BUILD_ONCE,
        )
