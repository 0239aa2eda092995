"""A Python value is baked into a trace, and changed later.

`tf.function`, and Keras's `fit`, read a Python number once, while they build the graph. Assigning a
new learning rate or loss weight afterwards raises nothing and changes nothing.

```diff
 def __init__(self, lr):
-    self.lr = lr
+    self.lr = tf.Variable(lr, dtype=tf.float32, trainable=False)

 def decay(self):
-    self.lr *= 0.5
+    self.lr.assign(self.lr * 0.5)
```

An entry of a dict or a dataclass is converted right after its owner is made. The variable takes the
type of the tensors that it is combined with. Eager code that prints or keeps the value gets
`float(...)`. Where it is a count, or eager code compares it, the variable is `float64` and is cast
in the trace, so that it counts past 2**24 and no threshold moves.

A flag, a name or a count that the traced function itself reads becomes its argument, so that each
value gets a graph of its own.

Fix safety: safe, since a value assigned after tracing was meant to take effect. It changes the
results, and may add a variable to a checkpoint. It is unsafe where code copies or lists the owner's
attributes or variables. There is no fix for a tensor, a layer's `trainable`, a flag whose other
branch would make variables, or under mixed precision.
"""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.tensorflow.baking import baked_in
from autodiff_fix.findings import Finding, Note
from autodiff_fix.rules.repairs.arguments import argument_fix
from autodiff_fix.rules.repairs.variables import variable_fix

RULE = "frozen-attribute"


def check(facts: Facts) -> Iterator[Finding]:
    for baked in baked_in(facts):
        if baked.is_object:
            continue  # A replaced model is a matter for `shared-function`.
        name = baked.change.site.text
        advice = f"make `{name}` a `tf.Variable` and assign to it, or pass it as an argument"
        if baked.change.name == "trainable":
            advice = (
                f"make a new `tf.function` after changing `{name}`, "
                "with an optimizer that is built on all the weights"
            )
        tracer = "`fit`" if baked.trace.implicit else "`tf.function`"
        yield Finding(
            rule=RULE,
            at=baked.change.site.span,
            message=f"the new value of `{name}` never reaches the traced code",
            why=(
                f"{tracer} read it once, when it built the graph, and runs that graph from then on."
            ),
            label="silently ignored",
            notes=(Note(baked.read.site.span, "baked into the graph here"),),
            advice=advice,
            fix=variable_fix(facts, baked) or argument_fix(facts, baked),
        )
