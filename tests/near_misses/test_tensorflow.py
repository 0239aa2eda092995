import autodiff_fix
from near_misses.twins import NO_SAFE_FIX, changed, each_of, safeties

TENSORFLOW = """\
import keras
import tensorflow as tf

model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), keras.layers.Dense(1)])
opt = keras.optimizers.SGD(0.1)
x, y = tf.ones((5, 3)), tf.ones((5, 1))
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
REENTERED = f"""{TENSORFLOW}
with tf.GradientTape() as tape:
    hidden = model(x)
    scaled = hidden * 2
for row in range(5):
    with tape:
        loss = tf.reduce_sum(hidden * row + scaled)
    print(tape.gradient(loss, model.trainable_variables))
"""
FROZEN_NUMBER = f"""{TENSORFLOW}
import numpy as np

class Scaler(tf.Module):
    def __init__(self):
        self.rate = 1.0

    @tf.function
    def apply(self, batch):
        return batch * self.rate

scaler = Scaler()
for batch in x:
    print(scaler.apply(batch))
    scaler.rate *= 0.5
"""
LEAKED = f"""{TENSORFLOW}
class Meter:
    def __init__(self):
        self.w = tf.Variable(1.0)

    @tf.function
    def measure(self):
        self.last = [tf.reduce_sum(x * self.w)]

    @tf.function
    def apply(self, is_measured):
        self.w.assign_sub(self.last[0] if is_measured else 0.1)

meter = Meter()
meter.measure()
meter.apply(True)
"""
LAYER_IN_CALL = f"""{TENSORFLOW}
class Net(keras.Model):
    def __init__(self, units=None):
        super().__init__()
        self.units = units

    def call(self, x):
        x = keras.layers.Dense(self.units)(x)
        return x

tf.function(Net(2))(x)
"""
VARIABLE_FROM_HELPER = f"""{TENSORFLOW}
def as_input(x):
    v = tf.Variable(x)
    return v

@tf.function
def predict(x):
    return model(as_input(x))

predict(x)
"""
REPLACED_STATE = f"""{TENSORFLOW}
class State:
    def __init__(self):
        self.net = keras.layers.Dense(1)

@tf.function
def predict(x):
    return state.net(x)

def epoch():
    predict(x)

for trial in range(5):
    state = State()
    epoch()
"""
UNWATCHED = f"""{TENSORFLOW}
with tf.GradientTape() as tape:
    u = model(x) * y
tape.gradient(u, x)
"""
ASKED_TWICE = f"""{TENSORFLOW}
with tf.GradientTape() as tape:
    first = tf.reduce_mean(model(x))
    second = tf.reduce_max(model(x))
tape.gradient(first, model.trainable_variables)
tape.gradient(second, model.trainable_variables)
"""
ENTERED_TWICE = f"""{TENSORFLOW}
head = keras.layers.Dense(1)
with tf.GradientTape() as tape:
    hidden = model(x)
    first = tf.reduce_mean(hidden**2)
tape.gradient(first, model.trainable_variables)
with tape:
    second = tf.reduce_mean(head(x + hidden))
tape.gradient(second, model.trainable_variables)
"""
LOSS_AFTER_BLOCK = f"""{TENSORFLOW}
total = 0.0
for batch in batches:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(batch) ** 2)
    total = 2 * loss
    tape.gradient(total, model.trainable_variables)
"""

CORRECT = {
    "the forgotten output is a state": (ENTERED_TWICE, "head(x +", "model(x +"),
    "a dropout has no random state": (LAYER_IN_CALL, "Dense(self.units)", "Dropout(0.0)"),
    "a static value is stored": (LEAKED, "tf.reduce_sum(x * self.w)", "tf.get_static_value(x)"),
}
UNCERTAIN = {
    "the total spans several tapes": (LOSS_AFTER_BLOCK, "total = 2 *", "total +="),
    "work on the source precedes the block": (UNWATCHED, "with tf", "y = x * (1 - x)\nwith tf"),
    "an item is picked between the blocks": (
        REENTERED,
        "    with tape:",
        "    row = hidden[row]\n    with tape:",
    ),
    "a list keeps the set-up's rounds": (
        REENTERED,
        "    scaled = hidden * 2\nfor row in range(5):\n",
        "    kept = []\n    for k in range(9):\n"
        "        hidden = hidden * 2\n        kept.append(hidden)\n"
        "for row in range(5):\n    scaled = kept[row]\n",
    ),
    "the layer's variable is a weight": (
        LAYER_IN_CALL,
        "keras.layers.Dense(self.units)(x)",
        "x * tf.Variable(tf.ones(3))",
    ),
    "a custom gradient reads the value": (
        FROZEN_NUMBER,
        "        return batch *",
        "        @tf.custom_gradient\n        def reverse(z):\n"
        "            return z, lambda slope: -self.rate * slope\n\n        return reverse(batch) *",
    ),
    "the flag picks the weights": (
        FROZEN_FLAG,
        "    with tf",
        "    if mode == 'mse':\n        weights = weights[2:]\n    with tf",
    ),
    "a comprehension hides the flag": (
        FROZEN_FLAG,
        'ae"\nstep(x)',
        'ae"\n[step(x) for mode in "ab"]',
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
    "a cast may return its input": (REENTERED, "hidden * 2", "tf.cast(hidden, tf.float32)"),
    "a dropout may return its input": (
        REENTERED,
        "hidden * 2",
        "keras.layers.Dropout(0.5)(hidden)",
    ),
    "a round reads the model's losses": (REENTERED, "+ scaled)", "+ scaled) + sum(model.losses)"),
    "the module's variables are listed": (FROZEN_NUMBER, "0.5\n", "0.5\nprint(scaler.variables)\n"),
    "a template reads the value": (
        FROZEN_NUMBER,
        "0.5\n",
        '0.5\nprint("{0.rate:.2f}".format(scaler))\n',
    ),
    "a local copy is changed in place": (
        FROZEN_NUMBER,
        "return batch * self.rate",
        "rate = self.rate\n        rate *= 2\n        return batch * rate",
    ),
    "the batches are NumPy's doubles": (
        FROZEN_NUMBER,
        "in x:",
        "in tf.data.Dataset.from_tensor_slices(np.linspace(0, 1, 5)):",
    ),
    "the precision is mixed": (
        FROZEN_NUMBER,
        "scaler = ",
        'keras.config.set_dtype_policy("mixed_float16")\nscaler = ',
    ),
    "a variable leaks with the tensor": (LEAKED, "self.w)]", "self.w), self.w]"),
    "a string leaks with the tensor": (LEAKED, "self.w)]", 'self.w), "train"]'),
    "the consumer runs first": (LEAKED, "meter.measure()", "meter.apply(False)\nmeter.measure()"),
    "the layer is optional": (
        LAYER_IN_CALL,
        "        x = k",
        "        if self.units:\n            x = k",
    ),
    "the constructor warms the model up": (
        LAYER_IN_CALL,
        "= units\n",
        "= units\n        self(x)\n",
    ),
    "eager code gets the variable too": (
        VARIABLE_FROM_HELPER,
        "\npredict(x)",
        "\npredict(x)\nas_input(x).assign_add(x)",
    ),
    "the state cannot be hashed": (
        REPLACED_STATE,
        "class State",
        "@dataclasses.dataclass\nclass State",
    ),
}


@each_of(CORRECT)
def test_a_correct_twin_gets_no_finding(twin):
    assert safeties(changed(*twin)) == []


def test_a_tape_is_not_split_for_a_target_that_it_never_saw():
    code = changed(ASKED_TWICE, "tape.gradient(second", "second = model(x)\ntape.gradient(second")
    assert "safe" not in safeties(code)


@each_of(UNCERTAIN)
def test_an_uncertain_twin_is_reported_without_a_safe_fix(twin):
    assert safeties(changed(*twin)) in NO_SAFE_FIX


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
