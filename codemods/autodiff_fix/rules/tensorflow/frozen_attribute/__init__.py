"""A Python value is baked into a trace, and changed later.

`tf.function`, and Keras's `fit`, read a Python number once, while they build the graph. Assigning a
new learning rate or loss weight afterwards raises nothing and changes nothing. A counter that the
traced code itself advances counts the traces, and not the calls. A method that stores its argument
on `self` for a traced method to read is right only at its first call.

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

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import partial

from autodiff_fix.execution.events import Access
from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Concern, Note
from autodiff_fix.frameworks.tensorflow.facts.captured_values import (
    captured_values,
    counted_while_tracing,
)
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.tensorflow.frozen_attribute.callbacks import set_by_callbacks
from autodiff_fix.rules.tensorflow.frozen_attribute.value_to_argument import argument_fix
from autodiff_fix.rules.tensorflow.frozen_attribute.value_to_variable import variable_fix
from autodiff_fix.sources.sites import Site


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for captured in captured_values(facts):
        if captured.is_object:
            continue  # A replaced model is a matter for `shared-function`.
        tracer = "`fit`" if captured.trace.implicit else "`tf.function`"
        repairs = [partial(each, facts, captured) for each in (variable_fix, argument_fix)]
        yield replace(_fault(captured.change, captured.read.site, tracer), repairs=repairs)


def _check_alone(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    counts = {each.change.site.span for each in counted_while_tracing(facts)}
    yield from (replace(each, repairs=()) for each in _check(facts, taken) if each.at in counts)
    yield from (_fault(change, read, "`fit`") for change, read in set_by_callbacks(facts))


def _fault(change: Access, read: Site, tracer: str) -> Fault:
    name = change.site.text
    advice = f"make `{name}` a `tf.Variable` and assign to it, or pass it as an argument"
    if change.name == "trainable":
        advice = (
            f"make a new `tf.function` after changing `{name}`, "
            "with an optimizer that is built on all the weights"
        )
    return Fault(
        at=change.site.span,
        message=f"the new value of `{name}` never reaches the traced code",
        why=f"{tracer} read it once, when it built the graph, and runs that graph from then on.",
        label="silently ignored",
        notes=(Note(read.span, "baked into the graph here"),),
        advice=advice,
    )


RULE = Rule(
    "frozen-attribute",
    TENSORFLOW,
    page=__doc__,
    check=_check,
    check_alone=_check_alone,
    concern=Concern.TRACING,
)
