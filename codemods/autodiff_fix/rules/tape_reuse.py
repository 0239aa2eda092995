"""A tape that is not persistent is asked for two gradients.

A `tf.GradientTape` gives up what it recorded at its first `gradient`, `jacobian` or
`batch_jacobian`. The next raises "A non-persistent GradientTape can only be used to compute one set
of gradients". Under `tf.function`, both arms of an `if` on a tensor are traced, so they count as
two.

```diff
-with tf.GradientTape() as tape:
+with tf.GradientTape() as gen_tape, tf.GradientTape() as disc_tape:
     ...
-gen_grads = tape.gradient(gen_loss, gen.trainable_variables)
-disc_grads = tape.gradient(disc_loss, disc.trainable_variables)
+gen_grads = gen_tape.gradient(gen_loss, gen.trainable_variables)
+disc_grads = disc_tape.gradient(disc_loss, disc.trainable_variables)
```

The forward pass still runs once. Where a split cannot work, as in a loop over losses or with a tape
that is passed on, the tape becomes persistent and is deleted after its last use.
`--tape-strategy persistent` always does that, and `split` never does.

Fix safety: safe. It is unsafe where the tape goes to code that is out of sight. There is no fix
where the sources change between the queries, since persistence would repeat a stale
gradient.
"""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.analysis.context import seen_from
from autodiff_fix.analysis.events import Escape, Overwrite, Query
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.syntax import Site
from autodiff_fix.analysis.tensorflow.coverage import gaps_in
from autodiff_fix.analysis.tensorflow.tapes import (
    Life,
    has_late_source,
    lives_by_site,
    outdated,
    update_between,
)
from autodiff_fix.findings import Finding, Fix, Note, Reference, Safety
from autodiff_fix.rules.repairs import tapes
from autodiff_fix.rules.repairs.naming import listed

RULE = "tape-reuse"
_ERROR = 'raises "A non-persistent GradientTape can only be used to compute one set of gradients"'


def check(facts: Facts) -> Iterator[Finding]:
    for site, lives in lives_by_site(facts).items():
        life = next((each for each in lives if each.tape.persistent is False and each.reuse), None)
        if life:
            yield _finding(facts, site, life, lives)
        elif found := next(filter(None, (outdated(facts, each) for each in lives)), None):
            yield _outdated(lives[0], *found)


def _outdated(life: Life, query: Query, update: Overwrite) -> Finding:
    return Finding(
        rule=RULE,
        at=query.site.span,
        message=f"`{life.name}` is asked again about weights that have changed",
        why="it was recorded once, so it silently gives the gradient at the old weights.",
        label="the same gradient each time",
        notes=(Note(update.site.span, "the weights change, and the recording does not"),),
        advice=f"record the forward pass again after `{update.site.text}`",
    )


def _finding(facts: Facts, site: Site, life: Life, lives: list[Life]) -> Finding:
    assert life.reuse is not None
    first, second = life.reuse
    at, earlier = seen_from(second, first), seen_from(first, second)
    notes = [Note(site.span, "this tape is not persistent")]
    if earlier != at:
        notes.append(Note(earlier.span, "this uses it up"))
    why = "a tape lets go of what it recorded when it is first asked."
    if first is second:
        why = "without pfor, or in chunks, a Jacobian asks the tape many times."
    elif not facts.conditions.compatible(first.guard, second.guard):
        why = "the condition is a tensor, so `tf.function` traces both arms against the one tape."
    advice = f"record on a tape for each gradient, or make `{life.name}` persistent"
    fix = None
    if update := update_between(facts, life, first, second):
        notes.append(Note(update.site.span, "the weights change, and the recording does not"))
        why += " `persistent=True` would give the gradient at the old weights again."
        advice = f"record the forward pass again after `{update.site.text}`"
    elif any(map(has_late_source, lives)):
        why += " `persistent=True` would give `None`, since the source is newer than the recording."
        advice = f"record the forward pass again for each new source of `{life.name}`"
    elif any(query in gaps_in(facts) for each in lives for query in each.queries):
        advice = f"first get the whole target onto `{life.name}`; then {advice}"
    else:
        fix = _fix(facts, site, lives)
    return Finding(
        rule=RULE,
        at=at.span,
        message=f"`{life.name}` is asked again after it is used up",
        why=why,
        label=_ERROR if first is not second else 'raises "must be created with persistent=True"',
        notes=tuple(notes),
        advice=advice,
        fix=fix,
        reference=Reference.FORGIVING,
    )


def _fix(facts: Facts, site: Site, lives: list[Life]) -> Fix | None:
    strategy = facts.settings.tape_strategy
    if strategy != "persistent" and (found := tapes.split(lives)):
        return Fix(
            f"record the one forward pass on {listed(found[0])}", Safety.SAFE, tuple(found[1])
        )
    persistent = tapes.made_persistent(site)
    if strategy == "split" or persistent is None:
        return None
    release = tapes.release(lives)
    description = f"make `{lives[0].name}` persistent" + (
        ", and delete it after its last use" if release else ""
    )
    is_unseen = any(life.run.holding(Escape, life.tape) for life in lives)
    # Entered again, a persistent tape would keep every round.
    grows = any(
        e.time > life.queries[0].time for life in lives if life.queries for e in life.enters
    )
    return Fix(
        description, Safety.UNSAFE if is_unseen or grows else Safety.SAFE, (persistent, *release)
    )
