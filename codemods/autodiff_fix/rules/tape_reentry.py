"""A spent tape is entered again, and has silently forgotten the shared work.

Entering a tape again after `gradient()` or `reset()` raises nothing: it starts empty. A loop that
records an expensive set-up once, and then enters the tape for each sample, is right in its first
round and treats the set-up as a constant from then on. `persistent=True` gives the right numbers,
but the tape then grows with each round.

```diff
-with tf.GradientTape() as tape:
+with tf.GradientTape(persistent=True) as tape:
     curve = calibrate(rate)
 for path in range(paths):
-    with tape:
+    with tf.GradientTape() as path_tape:
+        path_tape.watch([curve])
         payoff = simulate(curve, rate)
-    delta = tape.gradient(payoff, rate)
+    direct, upstream = path_tape.gradient(payoff, (rate, [curve]))
+    indirect = tape.gradient([curve], rate, output_gradients=upstream)
+    delta = tf.nest.map_structure(
+        lambda a, b: b if a is None else a if b is None else tf.add(a, b), direct, indirect
+    )
+del tape
```

The set-up still runs once, and memory stays flat. Either part is `None` for a source that only the
other reads, hence the form of the sum.

Without a loop, the tape just becomes persistent.

Fix safety: safe, and it changes the gradients from the second round on. There is no fix where the
loop updates the weights, since the set-up is then out of date, nor after `reset()`.
"""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.analysis.events import Overwrite, Reset
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.tensorflow.forgetting import Forgotten, forgotten_in
from autodiff_fix.analysis.tensorflow.tapes import lives_by_site, lives_in
from autodiff_fix.findings import Finding, Fix, Note, Reference, Safety
from autodiff_fix.rules.repairs import tapes
from autodiff_fix.rules.repairs.chain_rule import chain_rule_fix

RULE = "tape-reentry"


def check(facts: Facts) -> Iterator[Finding]:
    for life in lives_in(facts):
        found = forgotten_in(facts, life)
        if found is None:
            continue
        work = found.intermediates[0].site
        is_reset = isinstance(found.since, Reset)
        at = (
            found.since.site
            if is_reset
            else next(e.site for e in life.enters if e.time > found.since.time)
        )
        notes = [
            Note(work.span, "recorded once, here"),
            Note(found.query.site.span, "silently takes that for a constant"),
        ]
        yield Finding(
            rule=RULE,
            at=at.span,
            message=f"`{life.name}` has forgotten `{work.text}`, which the next gradient needs",
            why="`reset()` empties the tape."
            if is_reset
            else "a tape that has been asked starts empty when it is entered again.",
            label="empties the tape" if is_reset else "empty from the second time on",
            notes=tuple(notes),
            advice=f"compute `{work.text}` again in each recording that depends on it",
            fix=chain_rule_fix(facts, found) or _persistent_fix(facts, found),
            reference=Reference.FORGIVING,
        )


def _persistent_fix(facts: Facts, found: Forgotten) -> Fix | None:
    life, since = found.life, found.since
    persistent = tapes.made_persistent(life.tape.site)
    is_updated = life.run.between(Overwrite, life.tape.time, found.query.time)
    if persistent is None or is_updated or isinstance(since, Reset) or life.escapes:
        return None
    # Over the rounds of a loop the numbers would be right, but the tape would grow.
    grows = any(each.context.rounds != life.tape.context.rounds for each in life.enters)
    changes = (persistent, *tapes.release(lives_by_site(facts)[life.tape.site]))
    description = (
        f"make `{life.name}` persistent" + ", though it then grows with each round" * grows
    )
    return Fix(description, Safety.UNSAFE if grows else Safety.SAFE, changes, changes_results=True)
