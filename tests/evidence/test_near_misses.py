"""A small change to a fault can make its usual repair wrong, or make it no fault at all."""

import pytest

import autodiff_fix

TORCH = """\
import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
"""
TENSORFLOW = """\
import keras
import tensorflow as tf

model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), keras.layers.Dense(1)])
opt = keras.optimizers.SGD(0.1)
x, y = tf.ones((5, 3)), tf.ones((5, 1))
"""
TERM_AS_NUMBER = f"""{TORCH}
for x, y in loader:
    opt.zero_grad()
    out = model(x)
    reg = out.pow(2).mean().sqrt()
    loss = F.mse_loss(out, y)
    loss += 0.1 * reg.item()
    loss.backward()
    opt.step()
"""
NEVER_ZEROED = f"""{TORCH}
for x, y in loader:
    F.mse_loss(model(x), y).backward()
    opt.step()
"""
FROZEN_FLAG = f"""{TENSORFLOW}
mode = "mse"

@tf.function
def step(x):
    weights = model.trainable_variables
    with tf.GradientTape() as tape:
        loss = tf.square(model(x)) if mode == "mse" else tf.abs(model(x))
    opt.apply_gradients(zip(tape.gradient(loss, weights), weights))

step(x)
mode = "mae"
step(x)
"""
VARIABLE_AS_INPUT = f"""{TENSORFLOW}
@tf.function
def saliency(x):
    v = tf.Variable(x)
    with tf.GradientTape() as tape:
        out = model(v)
    return tape.gradient(out, v)

saliency(x)
"""
FORWARD_BEFORE_BLOCK = f"""{TENSORFLOW}
q = model(x)
with tf.GradientTape() as tape:
    loss = tf.reduce_mean((q - y) ** 2)
tape.gradient(loss, model.trainable_variables)
"""
PENALTY_BEFORE_BLOCK = f"""{TENSORFLOW}
w = tf.Variable([1.0, 2.0, 3.0])
reg = tf.reduce_sum(tf.abs(w))
with tf.GradientTape() as tape:
    loss = tf.reduce_mean((x * w - y) ** 2) + reg
tape.gradient(loss, [w])
"""
SECOND_TARGET = f"""{TENSORFLOW}
with tf.GradientTape() as tape:
    out = model(x)
    fit = tf.reduce_mean((out - y) ** 2)
size = tf.reduce_mean(out**2)
tape.gradient([fit, size], model.trainable_variables)
"""
GAN = f"""{TORCH}
from torch.utils.checkpoint import checkpoint

gen = nn.Linear(2, 3)
gen_opt = torch.optim.SGD(gen.parameters(), lr=0.1)
for real, noise in loader:
    fake = gen(noise)
    opt.zero_grad()
    noisy = fake + 0.1
    (F.softplus(model(noisy)).mean() + F.softplus(-model(real)).mean()).backward()
    opt.step()
    gen_opt.zero_grad()
    F.softplus(-model(fake)).mean().backward()
    gen_opt.step()
"""

ADDED = "    loss = F.mse_loss(out, y)\n"
CORRECT = {
    "a stable log-sum-exp": (
        TERM_AS_NUMBER,
        "F.mse_loss(out, y)",
        "(out - reg.item()).exp().sum().log()",
    ),
    "a straight-through value": (TERM_AS_NUMBER, "0.1 * reg.item()", "reg.item() - loss.item()"),
    "a hook that zeroes": (
        NEVER_ZEROED,
        "for x",
        "opt.register_step_post_hook(lambda each, *_: each.zero_grad())\nfor x",
    ),
}
UNCERTAIN = {
    "the term's input changes in place": (TERM_AS_NUMBER, ADDED, "    out += y\n" + ADDED),
    "an activation works in place": (
        TERM_AS_NUMBER,
        ADDED,
        "    out = nn.ReLU(inplace=True)(out)\n" + ADDED,
    ),
    "the term changes in place": (TERM_AS_NUMBER, "    loss.back", "    reg *= 5\n    loss.back"),
    "the term's weights change": (
        TERM_AS_NUMBER,
        "    out = model(x)\n    reg = out.pow(2).mean().sqrt()\n",
        "    reg = model[0].weight.pow(2).sum()\n"
        "    with torch.no_grad():\n        model[0].weight.clamp_(-1, 1)\n"
        "    out = model(x)\n",
    ),
    "the term has axes": (TERM_AS_NUMBER, ".mean()", ".mean(0, keepdim=True)"),
    "the gradients are read after the step": (
        NEVER_ZEROED,
        "opt.step()",
        "opt.step()\n    print(nn.utils.clip_grad_norm_(model.parameters(), 1e9))",
    ),
    "one pass serves two steps": (NEVER_ZEROED, "opt.step()", "for _ in range(2): opt.step()"),
    "the flag picks the weights": (
        FROZEN_FLAG,
        "    with tf",
        "    if mode == 'mse':\n        weights = weights[2:]\n    with tf",
    ),
    "a comprehension hides the flag": (
        FROZEN_FLAG,
        'e"\nstep(x)',
        'e"\n[step(x) for mode in "ab"]',
    ),
    "the tape is reset": (
        VARIABLE_AS_INPUT,
        "        out =",
        "        tape.reset()\n        out =",
    ),
    "the tape lists its variables": (
        VARIABLE_AS_INPUT,
        "out, v)",
        "out, tape.watched_variables())",
    ),
    "the same network makes the target": (FORWARD_BEFORE_BLOCK, "q =", "y = model(x + 1)\nq ="),
    "the penalty is reweighted": (
        PENALTY_BEFORE_BLOCK,
        "reg = tf.reduce_sum(",
        "scale = 1 / (tf.abs(w) + 0.01)\nreg = tf.reduce_sum(scale * ",
    ),
    "the late target applies the network": (SECOND_TARGET, "out**2", "(out - model(x + 1)) ** 2"),
}
NEEDS_GRAPH = {
    "its gradient is kept": (GAN, "+ 0.1\n", "+ 0.1\n    noisy.retain_grad()\n"),
    "a reentrant checkpoint takes it": (GAN, "model(noisy)", "checkpoint(model, noisy)"),
}


def safeties(code):
    result = autodiff_fix.check_code(code)
    assert not result.errors
    return [finding.fix and finding.fix.safety for finding in result.findings]


def changed(fault, old, new):
    assert safeties(fault) == ["safe"]
    assert fault.count(old) == 1
    return fault.replace(old, new)


@pytest.mark.parametrize("kind", CORRECT)
def test_a_correct_twin_gets_no_finding(kind):
    assert safeties(changed(*CORRECT[kind])) == []


@pytest.mark.parametrize("kind", UNCERTAIN)
def test_an_uncertain_twin_is_reported_without_a_safe_fix(kind):
    assert safeties(changed(*UNCERTAIN[kind])) in (["unsafe"], [None])


@pytest.mark.parametrize("kind", NEEDS_GRAPH)
def test_a_tensor_that_must_require_a_gradient_is_not_detached(kind):
    assert ".detach()" in autodiff_fix.fix_code(GAN).code
    code = changed(*NEEDS_GRAPH[kind])
    assert safeties(code)
    assert ".detach()" not in autodiff_fix.fix_code(code).code


def test_a_leaked_global_that_another_module_traces_is_reported(tmp_path):
    (tmp_path / "engine.py").write_text(
        "import tensorflow as tf\n\n"
        "@tf.function\ndef measure(x):\n    global size\n    size = tf.norm(x)\n"
    )
    (tmp_path / "main.py").write_text(
        "import tensorflow as tf\nimport engine\n\n"
        "@tf.function\ndef doubled():\n    return 2 * engine.size\n\n"
        "engine.measure(tf.ones(2))\ndoubled()\n"
    )
    result = autodiff_fix.check_paths(tmp_path)
    assert [(each.rule, each.fix) for each in result.findings] == [("leaked-tensor", None)]
    assert not result.errors
