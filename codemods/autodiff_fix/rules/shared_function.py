"""One `tf.function` serves several models or optimizers.

A `tf.function` may make variables on its first call only. A second model that builds its weights
there, or a second optimizer that makes its slots, raises "tf.function only supports singleton
tf.Variables created on the first call". If the function closes over a model whose name is bound
again, nothing is raised: it goes on training the old one.

```diff
-@tf.function
 def train_step(model, optimizer, batch):
     ...

 for fold in folds:
     model, optimizer = make_model(), Adam()
+    traced_train_step = tf.function(train_step)
     for batch in fold:
-        train_step(model, optimizer, batch)
+        traced_train_step(model, optimizer, batch)
```

Each model gets one instance, made where the model is. Where the call cannot see that place, a
cached factory gives the instance for each model and optimizer. A method whose model is replaced on
`self` is traced anew there. Traced helpers that make the variables lose their decorator too, and
are traced as part of their caller.

Fix safety: safe when every call is in sight. There is no fix where new models share one optimizer,
since giving each its own changes what is computed. Built models with plain SGD may share a
function.
"""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.analysis.context import Trace
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.tensorflow.baking import baked_in
from autodiff_fix.analysis.tensorflow.creation import late_builds, shared_optimizers
from autodiff_fix.analysis.values import Optimizer, function_in
from autodiff_fix.findings import Finding, Note
from autodiff_fix.rules.repairs.instances import instances_fix
from autodiff_fix.rules.repairs.renewal import renewing_fix

RULE = "shared-function"
_ADVICE = (
    "take `tf.function` off `{name}`, and make one "
    "`tf.function({name})` for each model and optimizer"
)


def _name(trace: Trace) -> str:
    function = function_in(trace.traced)
    return function.name if function else trace.traced.site.text


def check(facts: Facts) -> Iterator[Finding]:
    reported = set()
    for shared in shared_optimizers(facts):
        name = _name(shared.late)
        reported.add(shared.late.traced.site)
        yield Finding(
            rule=RULE,
            at=shared.late.traced.site.span,
            message=f"`{name}` trains a new model with the first model's optimizer",
            why="a Keras optimizer knows only the variables of its first step.",
            label="shared by all the models",
            notes=(
                Note(shared.optimizer.site.span, "made once"),
                Note(shared.late.site.span, 'raises "Unknown variable"'),
            ),
            advice="make an optimizer for each model; then " + _ADVICE.format(name=name),
        )
    builds = list(late_builds(facts))
    for build in builds:
        site, name = build.late.traced.site, _name(build.late)
        if site not in reported:
            reported.add(site)
            kind = "optimizer" if isinstance(build.subject, Optimizer) else "model"
            notes = {
                build.first.site.span: "only the first call may make variables",
                build.late.site.span: 'raises "only supports singleton tf.Variables"',
            }
            yield Finding(
                rule=RULE,
                at=site.span,
                message=f"`{name}` is one `tf.function` for more than one {kind}",
                why=f"the next {kind} makes its variables on a call that is not the first.",
                label="one instance for all",
                notes=tuple(Note(*each) for each in notes.items()),
                advice=_ADVICE.format(name=name),
                fix=instances_fix(facts, build.late),
            )
    for baked in baked_in(facts):
        trace = baked.trace.outermost
        if baked.is_object and trace.traced.site not in reported and not trace.implicit:
            reported.add(trace.traced.site)
            yield Finding(
                rule=RULE,
                at=trace.traced.site.span,
                message=f"`{_name(trace)}` goes on using the first `{baked.change.site.text}`",
                why="its graph holds the variables that it saw when it was traced.",
                label="traced once",
                notes=(
                    Note(baked.read.site.span, "baked into the graph here"),
                    Note(baked.change.site.span, "silently ignored"),
                ),
                advice=_ADVICE.format(name=_name(trace)),
                fix=instances_fix(facts, trace) or renewing_fix(facts, trace),
            )
