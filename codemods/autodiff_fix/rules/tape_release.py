"""A persistent tape is kept alive, grows, or need not be persistent.

A persistent tape holds every activation that it recorded for as long as it lives. That is for ever
at the top level of a script or notebook, and until the function returns in a function that goes on
to train. Entered again and again, it keeps every round.

```diff
 fit_grads = tape.gradient(fit, weights)
 smooth_grads = tape.gradient(smooth, weights)
+del tape
```

A tape that is asked once loses its `persistent=True`. One that serves a set-up and many rounds is
rewritten as `tape-reentry` does. A list that collects the tape of every round is reported. A local
tape that dies when its function returns is not.

Fix safety: safe, since no number changes. A tape that a closure, a generator or another module may
still use is left alone.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import combinations, pairwise

from autodiff_fix.analysis.bindings import stores_of_attribute
from autodiff_fix.analysis.context import Loop, loop_between
from autodiff_fix.analysis.events import Append, Delete, Enter, Overwrite
from autodiff_fix.analysis.facts import Facts
from autodiff_fix.analysis.syntax import Site, argument, is_true
from autodiff_fix.analysis.tensorflow.coverage import gaps_in
from autodiff_fix.analysis.tensorflow.forgetting import forgotten_by
from autodiff_fix.analysis.tensorflow.tapes import Life, lives_by_site, outdated
from autodiff_fix.changes import Insert, Side
from autodiff_fix.findings import Finding, Fix, Note, Reference, Safety
from autodiff_fix.rules.repairs import tapes
from autodiff_fix.rules.repairs.chain_rule import chain_rule_fix
from autodiff_fix.rules.repairs.flags import switched_off

RULE = "tape-release"


def check(facts: Facts) -> Iterator[Finding]:
    for site, lives in lives_by_site(facts).items():
        flag = argument(site.node, 0, "persistent")
        if flag is None or not is_true(flag) or not any(life.queries for life in lives):
            continue
        if any(
            outdated(facts, life) or not gaps_in(facts).keys().isdisjoint(life.queries)
            for life in lives
        ):
            continue  # Its gradients are wrong, and that comes first.
        finding = _growing(facts, lives) or _collected(site, lives)
        if not any(life.escapes for life in lives) and not _is_imported(facts, lives[0]):
            finding = finding or _needless(site, site.at(flag), lives) or _kept(facts, site, lives)
        if finding:
            yield finding


def _is_imported(facts: Facts, life: Life) -> bool:
    """Whether another module names this module's tape."""
    home = life.tape.site.file
    if life.tape.context.frame.function:
        return False
    importers = (
        file for file in facts.files if file is not home and home.path.stem in file.source.text
    )
    return any(life.name in file.defined_names or file.attributes(life.name) for file in importers)


def _growing(facts: Facts, lives: list[Life]) -> Finding | None:
    for life in lives:
        found = None if life.resets or life.tape.context.trace else _second_round(life)
        if found is None:
            continue
        enter, loop = found
        query = next((each for each in life.queries if each.time > enter.time), None)
        shared = forgotten_by(facts, life, query, enter) if query else None
        return Finding(
            rule=RULE,
            at=enter.site.span,
            message=f"`{life.name}` is persistent and grows with every round",
            why="a persistent tape keeps what each round records, until the tape itself goes.",
            label="adds to the same tape",
            notes=(
                Note(life.tape.site.span, "made once"),
                Note(loop.site.heading, "for all rounds of this loop"),
            ),
            advice="make a new tape in each round",
            fix=chain_rule_fix(facts, shared) if shared else None,
            reference=Reference.AS_IS,
        )
    return None


def _second_round(life: Life) -> tuple[Enter, Loop] | None:
    for before, after in zip(life.enters, life.enters[1:], strict=False):
        loop = loop_between(before, after)
        asks = loop and any(query.context.round_of(loop) is not None for query in life.queries)
        if loop and asks and not loop.unrolled and life.both_run(before, after):
            return after, loop
    # A whole training loop may also stand inside the one block.
    recent = life.run.between(Overwrite, life.tape.time, _end_of_last_round(life))
    for first, second in pairwise(each for each in recent if life.tape in each.context.tapes):
        loop = loop_between(first, second)
        asks = loop and any(query.context.round_of(loop) for query in life.queries)
        if loop and asks and not loop.unrolled and loop.started > life.enters[-1].time:
            return life.enters[-1], loop
    return None


def _end_of_last_round(life: Life) -> int:
    return max(
        (r.loop.ended + 1 for query in life.queries for r in query.context.rounds), default=0
    )


def _collected(site: Site, lives: list[Life]) -> Finding | None:
    """A list that takes each round's tape, though the older ones are never asked again."""
    for earlier, later in pairwise(lives):
        loop = loop_between(earlier.tape, later.tape)
        store = next((each for each in earlier.stores if isinstance(each, Append)), None)
        if not loop or loop.unrolled or not store or earlier.escapes or not earlier.queries:
            continue
        is_kept = (
            any(each.owner is store.owner for each in later.stores)
            and not getattr(store.owner, "bounded", False)
            and not earlier.run.at(Delete, store.owner, store.name)
        )
        if is_kept and earlier.queries[-1].time < later.tape.time:
            return Finding(
                rule=RULE,
                at=store.site.span,
                message=f"`{store.site.text}` keeps the persistent tape of every round alive",
                why="each holds all that it recorded, and only the newest can still be of use.",
                label="grows with each round",
                notes=(Note(site.span, "made anew in each round"),),
                advice="keep the gradients, or only the latest tape",
                reference=Reference.AS_IS,
            )
    return None


def _needless(site: Site, flag: Site, lives: list[Life]) -> Finding | None:
    life, uses = lives[0], lives[0].uses
    if uses is None or not all(_is_asked_once(each) for each in lives):
        return None
    seen = {event.site.node for each in lives for event in (*each.queries, *each.watches)}
    if not all(
        use.parent.parent.node in seen or isinstance(use.parent.node, ast.Delete) for use in uses
    ):
        return None
    query = life.queries[0].site
    if query.scope != site.scope or any(
        isinstance(e.node, ast.GeneratorExp) for e in query.ancestors()
    ):
        return None
    return Finding(
        rule=RULE,
        at=site.span,
        message=f"`{life.name}` is persistent, but is asked only once",
        why="its activations outlive the backward pass for nothing.",
        label="need not be persistent",
        notes=(Note(query.span, "its only use"),),
        fix=Fix("remove `persistent=True`", Safety.SAFE, (switched_off(site, flag),)),
        reference=Reference.AS_IS,
    )


def _is_asked_once(life: Life) -> bool:
    if not life.queries or len(life.enters) != 1:
        return False
    conditions = life.conditions
    guards = [conditions.forget(query.guard, conditions.on_tensors) for query in life.queries]
    # An error can come after the first query, and a branch in a trace may be on a tensor.
    is_plain = len(guards) == 1 or not (
        life.tape.context.trace
        or any(isinstance(e.node, ast.Try) for q in life.queries for e in q.site.ancestors())
    )
    return (
        is_plain
        and not any(conditions.compatible(*pair) for pair in combinations(guards, 2))
        and all(
            life.tape not in query.context.tapes
            and query.asks_repeatedly is False
            and query.context.rounds == life.tape.context.rounds
            and query.site.scope == life.tape.site.scope
            for query in life.queries
        )
    )


def _kept(facts: Facts, site: Site, lives: list[Life]) -> Finding | None:
    life, last = lives[0], tapes.last_use(lives) or _last_use_of_attribute(facts, lives)
    if last is None or life.tape.context.trace or not life.queries:
        return None
    frame, done = life.tape.context.frame, life.queries[-1].time
    # In a function, only a training loop makes the wait for its return matter.
    rounds = life.tape.context.rounds
    updates = life.run.between(Overwrite, done, frame.ended) if frame.function else ()
    goes_on = any(
        done < loop.started < frame.ended
        and update.context.rounds[: len(rounds)] == rounds
        and not loop.unrolled
        for update in updates
        for loop, _ in update.context.rounds[len(rounds) : len(rounds) + 1]
        if life.run.during(Enter, loop)
    )
    if frame.function and life.variable and not goes_on:
        return None
    return Finding(
        rule=RULE,
        at=site.span,
        message=f"`{life.name}` is persistent and stays alive after its last use",
        why="it holds all that it recorded until it is deleted.",
        label="never released",
        notes=(Note(life.queries[-1].site.span, "its last use"),),
        fix=Fix(
            f"delete `{life.name}` after its last use",
            Safety.SAFE,
            (Insert(Side.AFTER, last.span, f"del {life.name}"),),
        ),
        reference=Reference.AS_IS,
    )


def _last_use_of_attribute(facts: Facts, lives: list[Life]) -> Site | None:
    """For a tape on `self` that only the function which makes it ever mentions."""
    stores = {store.site for life in lives for store in life.stores}
    store = stores.pop() if len(stores) == 1 else None
    if (
        store is None
        or not isinstance(store.node, ast.Attribute)
        or any(each.is_deleted for each in lives)
    ):
        return None
    if any(each.scope != store.scope for each in stores_of_attribute(facts, store.node.attr)):
        return None
    mentions = [
        each for each in facts.mentions(store.node.attr) if isinstance(each.node, ast.Attribute)
    ]
    statements = [each.beside(store.statement) for each in mentions]
    if None in statements or any(
        each.scope != store.scope or each.line < store.line for each in mentions
    ):
        return None
    last = max(filter(None, statements), key=lambda each: each.position)
    return None if isinstance(last.node, ast.Return) else last
