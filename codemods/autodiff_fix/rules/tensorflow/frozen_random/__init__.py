"""Python's or NumPy's randomness is drawn once, while a function is traced.

The body of a `tf.function` runs once, to build a graph. What `random` or `np.random` gives there
becomes a constant, so every call has the same noise, the same mask or the same branch. Nothing is
raised. `fit` traces a model's `call` and `train_step` in the same way, and `Dataset.map` its
function.

```diff
 @tf.function
 def train_step(real):
-    noise = np.random.normal(size=(64, 100))
+    noise = tf.random.normal((64, 100))
     fake = generator(noise)
```

A table from a generator that is seeded on the spot is not reported, nor is a variable's first
value, nor a draw in a function that is called once.

Fix safety: unsafe, since TensorFlow draws other numbers, follows another seed and gives float32.
There is a fix for normal and uniform draws that go on to TensorFlow or to arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import partial

from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Concern, Note, Reference
from autodiff_fix.frameworks.tensorflow.facts.frozen_draws import frozen_draws
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.tensorflow.frozen_random.fix import redrawing_fix


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    for found in frozen_draws(facts):
        site = found.draw.site
        yield Fault(
            at=site.span,
            message=f"`{site.text}` is drawn once, while the function is traced",
            why="the graph holds the result as a constant, so every call uses the same.",
            label="the same in every call",
            notes=(Note(found.trace.traced.site.span, "this traces it"),),
            advice="draw with `tf.random`, or draw outside and pass the result as a tensor",
            repairs=[partial(redrawing_fix, facts, found)],
            reference=Reference.REDRAWN,
        )


RULE = Rule(
    "frozen-random",
    TENSORFLOW,
    page=__doc__,
    check=_check,
    check_alone=_check,
    concern=Concern.TRACING,
)
