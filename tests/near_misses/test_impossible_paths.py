"""Ways through the code that no run takes. Each row's change opens one."""

import pytest

from near_misses.pieces import NETS, STEP
from near_misses.twins import assert_only_reported_when_changed

IMPOSSIBLE = {
    "a line search ends after it has computed its result": (
        f"""{NETS}
def update(x):
    loss = net(net(x)).exp().mean()
    while True:
        net.load_state_dict(proposal())
        if net(x).sum() > 1: continue
        loss = net(net(x)).exp().mean()
        if is_good(): break
{STEP}""",
        "while True",
        "while has_time()",
        "stale-graph",
    ),
    "a loss that one of two settings gives is reduced": (
        f"""{NETS}for x in batches:
    if config["model"] == "a": loss, shown = net(x).sin(), net(x).exp()
    elif config["model"] == "b": loss, shown = net(x).cos(), net(x).exp()
    shown = shown.sum()
    loss = loss.sum()
{STEP}""",
        "shown = shown.sum()",
        "shown = shown.sum() + net(x).exp().sum()",
        "graph-accumulation",
    ),
    "a tensor has the method that is asked for": (
        f"""{NETS}import numpy as np
y = net(first)
y.sum().backward()
if not hasattr(torch.zeros(2), "cpu"): print(np.concatenate([y, y]))
""",
        "if not",
        "if",
        "missing-detach",
    ),
    **{
        f"a trace stores nothing under {test}": (
            f"""import tensorflow as tf
seen = []
@tf.function
def double(x):
    if {test}: seen.append(x * 2)
    return x * 2
double(tf.ones(2))
print(tf.add_n(seen))
""",
            f"if {test}",
            f"if not {test}",
            "leaked-tensor",
        )
        for test in ("tf.executing_eagerly()", "not tf.inside_function()")
    },
}


@pytest.mark.parametrize(("code", "old", "new", "rule"), IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_only_the_changed_code_is_reported(code, old, new, rule):
    assert_only_reported_when_changed(code, old, new, rule)
