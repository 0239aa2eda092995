"""A graph tensor leaves `tf.function` by an attribute, a global or a list.

The body of a `tf.function` runs once, to build a graph. What it stores on `self`, in a global or in
a list is a symbolic tensor of that graph, not a value. Using it later raises "is out of scope and
cannot be used here", and a function that reads its own last result silently starts afresh each
time.

```diff
 @tf.function
 def measure(self, x):
-    self.gradients = tape.gradient(loss, self.weights)
+    return tape.gradient(loss, self.weights)

 @tf.function
-def apply(self):
-    self.optimizer.apply(self.gradients, self.weights)
+def apply(self, gradients):
+    self.optimizer.apply(gradients, self.weights)

-model.measure(x)
-model.apply()
+gradients = model.measure(x)
+model.apply(gradients)
```

Callers and overrides change in the same step. A method that only uses the attribute as scratch
space gets a local. Where other code reads the attribute, the callers store the result there. An
attribute that starts as a variable is updated with `assign`. A metric's `update_state` is traced
by `fit`, and must not keep a batch either.

Fix safety: safe when every caller is in sight. There is no fix where a consumer has an
`input_signature` or is exported, nor for a list that is filled in a loop over `tf.range` or over a
tensor's rows. `assign` is unsafe unless the value plainly has the variable's shape and dtype.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import partial

from autodiff_fix.execution.events import Append
from autodiff_fix.execution.facts import Facts
from autodiff_fix.findings import Concern, Note
from autodiff_fix.frameworks.tensorflow.facts.leaks import (
    loop_leaks_in,
    rebound_variables,
    slots_in,
    traced_setters,
)
from autodiff_fix.frameworks.tensorflow.names import TENSORFLOW
from autodiff_fix.rules.records import Fault, Rule
from autodiff_fix.rules.tensorflow.leaked_tensor.assign import assigning_fix, starts_as_variable
from autodiff_fix.rules.tensorflow.leaked_tensor.call_chain import related
from autodiff_fix.rules.tensorflow.leaked_tensor.fix import passing_fix
from autodiff_fix.sources.sites import Site


def _name(store: Site, is_append: bool) -> str:
    function = getattr(store.node, "func", None)
    return store.at(getattr(function, "value", store.node)).text if is_append else store.text


def _check(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    yield from _used_later(facts)
    yield from _never_usable(facts)
    yield from _never_updated(facts)


def _check_alone(facts: Facts, taken: Set[object]) -> Iterator[Fault]:
    yield from (replace(each, repairs=()) for each in _used_later(facts))
    yield from _never_updated(facts)


def _used_later(facts: Facts) -> Iterator[Fault]:
    for slots in related(slots_in(facts)):
        use, store = slots[0].misuses[0]
        name, trace = _name(store.site, isinstance(store, Append)), store.context.trace
        assert trace is not None
        is_own = use.context.trace is not None and use.context.trace.traced is trace.traced
        notes = [
            Note(
                use.site.span,
                "silently keeps its first value" if is_own else 'raises "is out of scope"',
            )
        ]
        notes += [Note(slot.misuses[0][1].site.span, "and so is this") for slot in slots[1:]]
        yield Fault(
            at=store.site.span,
            message=f"`{name}` takes a graph tensor out of its `tf.function`",
            why=(
                "the body runs once, to build a graph, "
                "so what it stores is a symbol and not a value."
            ),
            label="stored while tracing",
            notes=tuple(notes),
            advice=(
                "return the value and pass it on as an argument, "
                f"or make `{name}` a `tf.Variable` and assign to it"
            ),
            repairs=[
                partial(assigning_fix, slots)
                if all(map(starts_as_variable, slots))
                else partial(passing_fix, facts, slots)
            ],
        )


def _never_updated(facts: Facts) -> Iterator[Fault]:
    reported = {leak.site for slot in slots_in(facts) for leak in slot.leaks}
    for write in (each for each in rebound_variables(facts) if each.site not in reported):
        name = write.site.text
        yield Fault(
            at=write.site.span,
            message=f"`{name}` takes a graph tensor in the place of its variable",
            why="the body runs once, to build a graph, so the variable keeps its first value.",
            label="stored while tracing",
            advice=f"update it with `{name}.assign(...)`",
        )


def _never_usable(facts: Facts) -> Iterator[Fault]:
    reported = {leak.site.scope for slot in slots_in(facts) for leak in slot.leaks}
    for trace, target in traced_setters(facts):
        if target.scope not in reported:
            yield Fault(
                at=target.span,
                message=f"`{target.text}` takes an argument out of its `tf.function`",
                why="the body runs only while tracing, so it stores a symbol, and not each value.",
                label="stored while tracing",
                notes=(Note(trace.traced.site.span, "this traces it"),),
                advice="remove the decorator, since the method computes nothing in a graph",
            )
    for leak in loop_leaks_in(facts):
        site = leak.store.site
        name = (
            _name(site, True)
            if isinstance(leak.store, Append)
            else site.at(getattr(site.node, "value", site.node)).text
        )
        yield Fault(
            at=site.span,
            message=f"`{name}` takes a tensor out of a loop that runs in a graph of its own",
            why=(
                "AutoGraph carries variables out of such a loop, "
                "but not what is put into a Python list."
            ),
            label='its use after the loop raises "is out of scope"',
            notes=(Note(leak.loop.site.heading, "this loop is over a tensor"),),
            advice=(
                f"use a `tf.TensorArray` for `{name}`, assign `{name}` "
                "as a whole in each round, or loop over a Python range"
            ),
        )


RULE = Rule(
    "leaked-tensor",
    TENSORFLOW,
    page=__doc__,
    check=_check,
    check_alone=_check_alone,
    concern=Concern.TRACING,
    errors=(
        "is out of scope and cannot be used here",
        'is being passed a "Graph" tensor',
        "cannot be accessed from here, because it was defined in",
        "cannot be accessed here: it is defined in another function or code block",
        "Inputs to eager execution function cannot be Keras symbolic tensors",
        "'SymbolicTensor' object has no attribute 'numpy'",
    ),
)
