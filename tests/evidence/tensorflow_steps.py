"""Random TensorFlow steps, each with the program that says what it means.

In the reference every tape is persistent and every loss is computed on its tape. A step is called
with all values of its two flags, so a fault on any path shows.
"""

import random
from dataclasses import dataclass

from evidence.torch_steps import indented

SET_UP = """\
import tensorflow as tf
x = tf.constant([0.5, -1.0])
w1, w2 = tf.Variable([0.3, 0.7]), tf.Variable([-0.4, 0.9])
"""
CALLS = """\
RESULT = []
for first in (True, False):
    for second in (True, False):
        for gradient in step(x, first, second):
            RESULT += [99.0] if gradient is None else tf.reshape(gradient, [-1]).numpy().tolist()
"""
LOSSES = (
    "tf.reduce_sum(out * out)",
    "tf.reduce_mean(tf.sin(out) + hidden)",
    "tf.reduce_sum(tf.square(out - 1.0))",
)
QUESTIONS = (
    ["grads.append({0})"],
    ["grads.append({0})"],
    ["g = {0}", "grads.append(g)"],
    ["grads += [{0}, {1}]"],
    ["if first:", "    grads.append({0})"],
    ["if not first:", "    grads.append({0})"],
    ["if second:", "    grads.append({0})"],
    ["if first:", "    grads.append({0})", "else:", "    grads.append({1})"],
    ["if second:", "    return [*grads, {0}]"],
    ["for w in (w1, w2):", "    grads.append(tape.gradient(loss1, w))"],
    ["grads += [tape.gradient(each, w1) for each in (loss1, loss2)]"],
    ["for _ in range(3):", "    grads.append({0})", "    break"],
    ["grads.append({0} if first else {1})"],
    ["grads.append(tape.jacobian(out, w2))"],
    ["def ask():", "    return {0}", "grads.append(ask())"],
)


@dataclass(frozen=True)
class Step:
    seed: int

    def text(self, reference: bool = False) -> str:
        rng = random.Random(self.seed)

        def tape(name: str) -> str:
            persistent = rng.random() < 0.2 or reference
            return f"tf.GradientTape({'persistent=True' * persistent}) as {name}"

        watches = rng.random() < 0.3
        sources = ("w1", "w2", "x") if watches else ("w1", "w2")
        block = ["tape.watch(x)"] * watches
        block += ["hidden = tf.tanh(x * w1)", "out = hidden * w2"]
        if rng.random() < 0.15:
            block += ["with tape.stop_recording():", "    scale = tf.reduce_sum(hidden)"]
            block += ["out = out * scale"]
        formulas = rng.sample(LOSSES, 2)
        if rng.random() < 0.25:
            block += [f"with {tape('inner')}:", "    energy = tf.reduce_sum(tf.sin(w1 * w2))"]
            for source in ("w1", "w2")[: rng.randint(1, 2)]:
                block.append(f"slope_{source} = inner.gradient(energy, {source})")
                formulas[0] += f" + tf.reduce_sum(slope_{source} ** 2)"
        block.append(f"loss1 = {formulas[0]}")
        late = rng.random() < 0.2 and not reference
        body = [f"with {tape('tape')}:", *indented(block)]
        body.append(f"{'' if late else '    '}loss2 = {formulas[1]}")
        body.append("grads = []")
        for _ in range(rng.choice((1, 1, 2, 2, 3))):
            asks = [f"tape.gradient(loss{rng.randint(1, 2)}, {rng.choice(sources)})" for _ in "ab"]
            body += [line.format(*asks) for line in rng.choice(QUESTIONS)]
        traced = ["@tf.function"] * (rng.random() < 0.1 and not reference)
        lines = [*traced, "def step(x, first, second):", *indented([*body, "return grads"])]
        return SET_UP + "\n".join(lines) + "\n" + CALLS

    def references(self):
        yield self.text(reference=True)


draw = Step
