"""A repair keeps the layout of the code around it: comments, commas, indentation, semicolons."""

from textwrap import dedent

import pytest

from autodiff_fix import fix_code

STEP = "opt.zero_grad()\nloss = criterion(model(x), y)\n{}\nopt.step()\n"
TAPE = "with tf.GradientTape(persistent=True) as tape:\n    a, b = f(w), g(w)\n"
RNN = "import torch\nrnn = torch.nn.GRU(1, 1)\nh = None\nfor x in data:"

CASES = {
    "only argument": (
        STEP.format("loss.backward(retain_graph=True)  # keep me"),
        STEP.format("loss.backward()  # keep me"),
    ),
    "argument on a line of its own": (
        STEP.format("loss.backward(\n    seed,\n    retain_graph=True,\n)"),
        STEP.format("loss.backward(\n    seed,\n)"),
    ),
    "comment beside the argument": (
        STEP.format("loss.backward(\n    seed,\n    retain_graph=True,  # why?\n)"),
        STEP.format("loss.backward(\n    seed,  # why?\n)"),
    ),
    "non-ASCII text before the fix": (
        STEP.format("größe = 'é'; loss.backward(retain_graph=True)"),
        STEP.format("größe = 'é'; loss.backward()"),
    ),
    "new argument after a trailing comma": (
        "h = encoder(x)\nf(h).backward(\n    seed,\n)\ng(h).backward()\n",
        "h = encoder(x)\nf(h).backward(\n    seed,\n    retain_graph=True,\n)\ng(h).backward()\n",
    ),
    "statement between semicolons": (
        TAPE + "p = tape.gradient(a, w); q = tape.gradient(b, w); print(p)\n",
        TAPE + "p = tape.gradient(a, w); q = tape.gradient(b, w)\ndel tape\nprint(p)\n",
    ),
    "no final newline": (
        TAPE + "p = tape.gradient(a, w)\nq = tape.gradient(b, w)  # last",
        TAPE + "p = tape.gradient(a, w)\nq = tape.gradient(b, w)  # last\ndel tape",
    ),
    "one-line body": (
        RNN + " out, h = rnn(x, h); out.sum().backward()\n",
        RNN + "\n    out, h = rnn(x, h); out.sum().backward()\n    h = h.detach()\n",
    ),
    "tabs": (
        RNN + "\n\tout, h = rnn(x, h)\n\tout.sum().backward()\n",
        RNN + "\n\tout, h = rnn(x, h)\n\tout.sum().backward()\n\th = h.detach()\n",
    ),
    "moved with its comment and continuation, at two spaces": (
        """\
        with tf.GradientTape() as tape:
          y = model(x)
        # the error
        loss = tf.reduce_mean(
            y ** 2)
        g = tape.gradient(loss, model.trainable_variables)
        """,
        """\
        with tf.GradientTape() as tape:
          y = model(x)
          # the error
          loss = tf.reduce_mean(
              y ** 2)
        g = tape.gradient(loss, model.trainable_variables)
        """,
    ),
}


@pytest.mark.parametrize(("before", "after"), CASES.values(), ids=CASES)
def test_layout_survives(before, after):
    assert fix_code(dedent(before)).code == dedent(after)
