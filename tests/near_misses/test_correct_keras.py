"""Correct TensorFlow code that looks like a fault. Each row's change makes it one."""

import textwrap

import pytest

from near_misses.twins import assert_only_reported_when_changed, rules_in

KERAS = """\
import keras, tensorflow as tf
net, opt = keras.Sequential([keras.layers.Dense(1)]), keras.optimizers.SGD()
"""
ON_KERAS = {
    "a model notes the names of its inputs": (
        """
        class Noting(keras.Model):
            def __init__(self):
                super().__init__()
                self.seen = set()
            def call(self, inputs):
                self.seen |= set(inputs.keys())
                return net(inputs["x"])
        model = Noting()
        model.compile(loss="mse")
        model.fit(data)
        print(model.seen)
        """,
        "set(inputs.keys())",
        "{net(inputs['x'])}",
        "leaked-tensor",
    ),
    "each stage hands the model the same list": (
        """
        class Data:
            names, loaded = None, None
            def set_up(self):
                if not self.loaded:
                    self.names, self.loaded = ["u"], load()
        class Solver:
            @tf.function
            def errors(self, x):
                return {name: net(x) for name in self.names}
        data, solver = Data(), Solver()
        for stage in ("fit", "validate"):
            data.set_up()
            solver.names = data.names
            solver.errors(x)
        """,
        "= data.names",
        "= [stage]",
        "frozen-attribute",
    ),
    "variables are made in the first round of a graph's loop": (
        """
        totals = []
        @tf.function
        def step(x):
            for _ in tf.range(3):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(net(x))
                slopes = tape.gradient(loss, net.trainable_variables)
                if not totals:
                    totals.extend([tf.Variable(e * 0) if e is not None else e for e in slopes])
            return [tf.identity(each) for each in totals]
        step(x)
        """,
        "tf.Variable(e * 0)",
        "tf.square(e)",
        "leaked-tensor",
    ),
    "a helper makes variables only under a flag": (
        """
        class Coder:
            def __init__(self, stores):
                self.stores = bool(stores)
                if self.stores:
                    self.table = tf.Variable(1.0)
        @tf.function
        def encode(x):
            Coder(False)
            return x
        encode(x)
        """,
        "Coder(False)",
        "Coder(True)",
        "variable-in-function",
    ),
    "a traced step sets the flag that it needs": (
        """
        @tf.function
        def step(x):
            net.trainable = True
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(net(x))
            return tape.gradient(loss, net.trainable_variables)
        for x in batches:
            step(x)
            net.trainable = False
        """,
        "net.trainable = True",
        "pass",
        "frozen-attribute",
    ),
    "another kind of model predicts": (
        """
        def slope(model: GaussianProcess, x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = model.predict(x)
            return tape.gradient(y, x)
        """,
        "GaussianProcess",
        "keras.Model",
        "tape-scope",
    ),
    "MSE is a function": (
        """
        other = keras.Sequential([keras.layers.Dense(1)])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(keras.losses.MSE(y, net(x))) + tf.reduce_mean(other(x))
        slopes = tape.gradient(loss, net.trainable_variables)
        opt.apply_gradients(zip(slopes, net.trainable_variables))
        """,
        "net(x)",
        "other(x)",
        "tape-scope",
    ),
    "the model gives its own loss": (
        """
        with tf.GradientTape() as tape:
            scores = net(x)
            mean_loss = tf.reduce_mean(scores)
        slopes = tape.gradient(scores, net.trainable_variables)
        opt.apply_gradients(zip(slopes, net.trainable_variables))
        """,
        "reduce_mean(scores)",
        "reduce_mean(tf.square(scores - y))",
        "tape-scope",
    ),
    "a layer's class only wires other layers": (
        """
        class Block(keras.layers.Layer):
            def call(self, x):
                return keras.layers.Dense(2)(x)
        def build(inputs):
            return keras.Model(inputs, Block().call(inputs))
        """,
        "Block().call(inputs)",
        "Block()(inputs)",
        "variable-in-function",
    ),
    "layers and metrics are made on demand, once": (
        """
        import collections
        means = collections.defaultdict(keras.metrics.Mean)
        class Head(tf.Module):
            def layer(self, name):
                if not hasattr(self, "made"):
                    self.made = {}
                if name not in self.made:
                    self.made[name] = keras.layers.Dense(2)
                return self.made[name]
        head = Head()
        @tf.function
        def apply(x, noisy):
            for number in range(depth):
                x = head.layer(f"hidden {number}")(x)
            means["out"].update_state(head.layer("out")(x))
        for x, noisy in batches:
            apply(x, noisy > 0)
        """,
        "if name not in self.made:\n            ",
        "",
        "variable-in-function",
    ),
    "another model gets tensors for weights": (
        """
        other = keras.layers.Dense(1)
        with tf.GradientTape() as tape:
            other.kernel = adapted_kernel
            loss = tf.reduce_mean(other(x))
        slopes = tape.gradient(loss, net.trainable_variables)
        opt.apply_gradients(zip(slopes, net.trainable_variables))
        """,
        "other.kernel = adapted_kernel",
        "pass",
        "tape-scope",
    ),
    "a dataset maps a new function": (
        """
        def scaler():
            return tf.function(lambda x: x * tf.random.uniform([]))
        for part in parts:
            tf.data.Dataset.range(4).map(scaler())
        """,
        "tf.data.Dataset.range(4).map(scaler())",
        "scaler()(part)",
        "retracing",
    ),
    "a drawn seed ties two operations together": (
        """
        import random
        @tf.function
        def flip(image, mask):
            seed = random.randint(0, 99)
            return [tf.image.random_flip_left_right(each, seed) for each in (image, mask)]
        """,
        "tf.image.random_flip_left_right(each, seed)",
        "tf.image.stateless_random_flip_left_right(each, (seed, 0))",
        "frozen-random",
    ),
    "the mode is asked for twice": (
        """
        from tensorflow.python.eager import context
        for size in sizes:
            if context.executing_eagerly():
                x = tf.Variable(tf.ones(size))
                with tf.GradientTape() as tape:
                    y = shuffle(x)
            else:
                x = tf.ones(size)
                y = shuffle(x)
            if context.executing_eagerly():
                print(tape.gradient(y, x))
        """,
        "tape.gradient(y,",
        "tape.gradient(y * 2,",
        "tape-scope",
    ),
    "a weight starts from the first batch": (
        """
        scale = tf.Variable(0.0)
        with tf.GradientTape() as tape:
            y = net(x)
            if is_first:
                scale.assign(tf.reduce_mean(y))
            loss = tf.reduce_mean(y) + tf.reduce_sum(scale)
        tape.gradient(loss, net.trainable_variables)
        """,
        "if is_first:\n        ",
        "",
        "tape-scope",
    ),
    "a cache is filled before the trace": (
        """
        cache = {}
        def scale(kind):
            key = "scale of {}".format(kind)
            if cache.get(key) is None:
                cache[key] = tf.ones(2) * 2
            return cache[key]
        scale(kind)
        @tf.function
        def apply(x):
            return x * scale(kind)
        apply(x)
        print(cache[name] + 1)
        """,
        "\nscale(kind)\n",
        "\n",
        "leaked-tensor",
    ),
    "another method trains the weight that build has copied": (
        """
        class Anchored(keras.layers.Layer):
            def build(self, shape):
                self.w = self.add_weight(shape=(2,))
                self.first = tf.identity(self.w)
            def penalty(self):
                return tf.reduce_sum(self.w)
            def call(self, x):
                return x * self.first
        """,
        "tf.reduce_sum(self.w)",
        "0",
        "tape-scope",
    ),
    "a tangent is looked up after the block": (
        """
        x = tf.Variable(1.0)
        with tf.GradientTape() as tape:
            with tf.autodiff.ForwardAccumulator(x, tf.constant(1.0)) as forward:
                y = x * x * x
        tape.gradient(forward.jvp(y), x)
        """,
        "forward.jvp(y)",
        "tf.square(y)",
        "tape-scope",
    ),
    **{
        f"a layer counts {name}": (
            f"""
            class Warming(keras.layers.Layer):
                def __init__(self):
                    super().__init__()
                    self.calls = 0
                def call(self, x):
                    self.calls += 1
                    return {use}
            """,
            use,
            "x * tf.minimum(1.0, self.calls / 100)",
            "frozen-attribute",
        )
        for name, use in {
            "for a seed": "tf.nn.dropout(x, 0.5, seed=self.calls)",
            "to tell its first call": "tf.abs(x) if self.calls == 1 else x",
        }.items()
    },
    "a traced method counts in a variable": (
        """
        class Learner:
            def __init__(self):
                self.steps = tf.Variable(0)
            @tf.function
            def step(self, x):
                if tf.math.mod(self.steps, 100) == 0:
                    self.sync()
                self.steps.assign_add(1)
        """,
        "tf.Variable(0)\n    @tf.function\n    def step(self, x):\n",
        "0\n    @tf.function\n    def step(self, x):\n        self.steps += 1\n",
        "frozen-attribute",
    ),
    "a layer that draws with NumPy runs eagerly": (
        """
        import numpy as np
        class Noise(keras.layers.Layer):
            def call(self, x):
                return tf.abs(x.numpy()) + np.random.normal()
        """,
        "x.numpy()",
        "x",
        "frozen-random",
    ),
    "a method traces a whole loop for one call": (
        """
        class Predictor:
            def predict(self, x):
                @tf.function
                def run(x):
                    for _ in tf.range(1000): x = net(x)
                    return x
                return run(x).numpy()
        """,
        "for _ in tf.range(1000): ",
        "",
        "retracing",
    ),
    "a layer assigns to its moving mean": (
        """
        class Centre(keras.layers.Layer):
            def build(self, shape):
                self.mean = self.add_weight(shape=(2,), trainable=False)
            def call(self, x):
                self.mean.assign(0.9 * self.mean + 0.1 * tf.reduce_mean(x, 0))
                return x
        """,
        "self.mean.assign(",
        "self.mean = (",
        "leaked-tensor",
    ),
    "each fit has one epoch, and is compiled anew": (
        """
        class Scaled(keras.Model):
            beta = 1.0
            def call(self, x):
                return net(x) * self.beta
        class Anneal(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                self.model.beta = self.model.beta / 2
        model = Scaled()
        for _ in range(rounds):
            model.compile("sgd", "mse")
            model.fit(x, y, epochs=1, callbacks=[Anneal()])
        """,
        "epochs=1",
        "epochs=2",
        "frozen-attribute",
    ),
    "a metric that collects a list runs eagerly": (
        """
        class Boxes(keras.metrics.Metric):
            def __init__(self):
                super().__init__()
                self.count, self.scores = 0, []
            def update_state(self, truth, scores):
                self.scores.append(scores)
                self.count += tf.shape(truth)[0]
        """,
        "self.scores.append(scores)",
        "pass",
        "leaked-tensor",
    ),
    "a layer that Keras has built does not build itself again": (
        """
        class Scale(keras.layers.Layer):
            def build(self, shape):
                self.size = measure(shape)
            def call(self, x):
                if not self.built:
                    self.build(x.shape)
                return self.forward(x)
            @tf.function
            def forward(self, x):
                return x * self.size
        layer = Scale()
        for _ in range(2):
            layer(first)
        """,
        "not self.built",
        "True",
        "frozen-attribute",
    ),
    "a helper that is out of sight may compile the model again": (
        """
        from recipes import prepare
        class Scaled(keras.Model):
            beta = 1.0
            def call(self, x):
                return net(x) * self.beta
        model = Scaled()
        model.compile("sgd", "mse")
        for stage in range(stages):
            model.beta = stage
            prepare(model)
            model.fit(x, y)
        """,
        "prepare(model)",
        "pass",
        "frozen-attribute",
    ),
    "a layer's build only passes shapes on to layers that are built": (
        """
        class Chain(keras.layers.Layer):
            def __init__(self, parts):
                super().__init__()
                self.parts = parts
            def build(self, shape):
                self.parts[0].compute_output_shape(shape)
            def call(self, x):
                return self.parts[0](x)
        @tf.function
        def apply(layer, x):
            return layer(x)
        for _ in range(3):
            parts = [keras.layers.Dense(1)]
            chain = Chain(parts)
            keras.Sequential(parts).build([None, 2])
            apply(chain, tf.ones([1, 2]))
        """,
        "self.parts[0].compute_output_shape(shape)",
        "self.gain = self.add_weight(shape=())",
        "shared-function",
    ),
    "a compiled loss and metric read what the model's call has stored": (
        """
        class Coder(keras.Model):
            def call(self, x):
                self.mean = net(x)
                return self.mean + 1
        model = Coder()
        def penalty(labels, scores):
            return tf.square(model.mean)
        model.compile(loss=penalty, metrics=[penalty])
        model.fit(data, epochs=2)
        print("done")
        """,
        'print("done")',
        "print(model.mean.numpy())",
        "leaked-tensor",
    ),
    "a trace fills a dict and reads it, at some of the batches": (
        """
        ends = {}
        @tf.function
        def step(x):
            ends["last"] = net(x)
            return [ends[key] * 2 for key in ends]
        for x in data:
            if x.size:
                step(x)
        """,
        "step(x)\n",
        "step(x); print(ends)\n",
        "leaked-tensor",
    ),
    "a loop over the number of axes is a Python loop": (
        """
        @tf.function
        def sizes_of(x):
            sizes = []
            for axis in range(keras.backend.ndim(x)):
                sizes.append(tf.shape(x)[axis])
            return tf.stack(sizes)
        sizes_of(tf.ones([2, 3]))
        """,
        "keras.backend.ndim",
        "tf.rank",
        "leaked-tensor",
    ),
    "each agent's own loss is asked of one tape": (
        """
        losses = {}
        with tf.GradientTape(persistent=True) as tape:
            for agent in agents:
                losses[agent] = tf.reduce_mean(net(x[agent]))
        for agent in agents:
            grads = tape.gradient(losses[agent], net.trainable_variables)
            opt.apply_gradients(zip(grads, net.trainable_variables))
        del tape
        """,
        "gradient(losses[agent]",
        "gradient(losses[first]",
        "tape-reuse",
    ),
    "a traced function is given the same function in each round": (
        """
        @tf.function
        def apply(function, x):
            return function(x)
        def double(x):
            return 2 * x
        for x in data:
            apply(double, x)
        """,
        "apply(double, x)",
        "apply(lambda z: 2 * z, x)",
        "retracing",
    ),
    "a whole training keeps its data on the object": (
        """
        class Fitter:
            def fit(self, scale):
                self.scale = tf.constant(scale)
                for _ in range(100): self.objective(1.0)
            @tf.function
            def objective(self, x):
                return x * self.scale
        """,
        "for _ in range(100): self.objective(1.0)",
        "return self.objective(1.0)",
        "frozen-attribute",
    ),
    **{
        f"a forward pass on the tape, {case}": (
            f"""
            import tensorflow_probability as tfp
            class Agent(keras.Model):
                def __init__(self, actor, critic):
                    super().__init__()
                    self.actor, self.critic = actor, critic
                    self.head = keras.layers.Dense(1)
                def train_step(self, x):
                    with tf.GradientTape() as tape:
                        scores = {model}(x)
                        loss = {loss}
                    return tape.gradient(loss, {model}.trainable_variables)
            """,
            f"with tf.GradientTape() as tape:\n            scores = {model}(x)",
            f"scores = {model}(x)\n        with tf.GradientTape() as tape:",
            "tape-scope",
        )
        for case, (model, loss) in {
            "with penalties on its weights": ("net", "tf.add_n([scores**2] + net.losses)"),
            "for a compiled loss": ("self.head", "self.compiled_loss(x, scores)"),
            "for a distribution": ("net", "tfp.distributions.Categorical(scores).log_prob(x)"),
            "for a critic out of sight": ("self.actor", "-self.critic(x, scores)"),
        }.items()
    },
    "a target is made before the block, and unseen code may apply the model in it": (
        """
        def update(helper, x):
            target = net(x)
            with tf.GradientTape() as tape:
                loss = helper(x, target)
            return tape.gradient(loss, net.trainable_variables)
        """,
        "helper(x, target)",
        "tf.square(target)",
        "tape-scope",
    ),
    "a tape that watches nothing by itself is told what to watch": (
        """
        def slope(x):
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                y = net(x)
            return tape.gradient(y, x)
        """,
        "tape.watch(x)",
        "pass",
        "tape-scope",
    ),
    "a `try` shows the error, and is no last resort around a training loop": (
        """
        def step(x):
            with tf.GradientTape() as tape:
                scores = net(x)
            loss = tf.reduce_mean(scores)
            grads = tape.gradient(loss, net.trainable_variables)
            opt.apply_gradients(zip(grads, net.trainable_variables))
        try:
            step(data)
        except Exception as error:
            print(error)
        """,
        "step(data)",
        "for x in data: step(x)",
        "tape-scope",
    ),
    "a layer of the project's is built at its first eager call": (
        """
        class Scale(keras.layers.Layer):
            def build(self, shape):
                self.factor = self.add_weight(shape=(2,))
            def call(self, x):
                return x * self.factor
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.scale = None
            def call(self, x):
                if self.scale is None:
                    self.scale = Scale()
                return self.scale(x)
        model = Net()
        for x in data:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(x))
            grads = tape.gradient(loss, model.trainable_variables)
            opt.apply_gradients(zip(grads, model.trainable_variables))
        """,
        "return self.scale(x)",
        "return Scale()(self.scale(x))",
        "untracked-parameter",
    ),
    "kernels on a deferred tensor are multiplied before the tape": (
        """
        import tensorflow_probability as tfp
        raw = tf.Variable(1.0)
        scale = tfp.util.DeferredTensor(raw, tf.exp)
        rough = tfp.math.psd_kernels.MaternOneHalf(scale)
        kernel = rough * tfp.math.psd_kernels.Linear()
        with tf.GradientTape() as tape:
            loss = -tfp.distributions.GaussianProcess(kernel, x).log_prob(y)
        tape.gradient(loss, raw)
        """,
        "tfp.util.DeferredTensor(raw, tf.exp)",
        "tf.exp(raw)",
        "tape-scope",
    ),
    "a step waits for its warm-up, and has optional weights": (
        """
        class Agent:
            def __init__(self):
                self.log_alpha, self.alpha = tf.Variable(0.0), tf.Variable(1.0)
            def train(self, x, weights):
                self.step(x, weights)
                self.alpha.assign(tf.exp(self.log_alpha))
            @tf.function
            def step(self, x, weights):
                with tf.GradientTape() as tape:
                    loss = self.alpha * net(x)
                opt.apply(tape.gradient(loss, net.trainable_variables), net.trainable_variables)
        agent = Agent()
        for x in data:
            if len(x) > warm_up and is_ready():
                agent.train(x, x.weights if x.is_weighted else None)
        """,
        "self.alpha.assign(tf.exp(self.log_alpha))",
        "self.alpha = tf.exp(self.log_alpha)",
        "frozen-attribute",
    ),
    "a gradient penalty between two blocks of the tape": (
        """
        for x in data:
            with tf.GradientTape() as tape:
                score = tf.reduce_mean(net(x))
            with tape:
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    y = net(x)
                penalty = tf.reduce_mean(tf.square(inner.gradient(y, x)))
            with tape:  # Again.
                loss = tf.reduce_sum(tf.stack((score, penalty)))
            opt.apply(tape.gradient(loss, net.trainable_variables), net.trainable_variables)
        """,
        "with tape:\n",
        "if True:\n",
        "tape-scope",
    ),
}


@pytest.mark.parametrize(("code", "old", "new", "rule"), ON_KERAS.values(), ids=ON_KERAS)
def test_only_the_changed_code_is_reported(code, old, new, rule):
    assert_only_reported_when_changed(KERAS + textwrap.dedent(code), old, new, rule)


ANNEALED = f"""{KERAS}
class Anneal(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.get_layer("scale").beta = epoch / 10
class Scale(keras.layers.Layer):
    def build(self, shape):
        self.beta = 0.0
    def call(self, x):
        return x * self.beta
"""
SET = '        self.model.get_layer("scale").beta = epoch / 10\n'
TAKES_EFFECT = {
    "it runs eagerly": ("class Anneal", "net.compile(run_eagerly=True)\nclass Anneal"),
    "the step is traced anew": (SET, f"{SET}        self.model.make_train_function(True)\n"),
    "a loop calls the hooks": ("class Anneal", "def end(c): c.on_epoch_end(0)\nclass Anneal"),
    "it is a copy's": ("self.model.get", "keras.models.clone_model(self.model).get"),
    "it is a mode": ("epoch / 10", "True"),
    "it is a property": (
        "    def call",
        "    @Base.beta.setter\n    def beta(self, new): self.held.assign(new)\n    def call",
    ),
    "it is put back": (
        SET,
        "        self.model.beta, old = 0.0, self.model.beta\n"
        "        self.model(x)\n        self.model.beta = old\n",
    ),
}


@pytest.mark.parametrize(("old", "new"), TAKES_EFFECT.values(), ids=TAKES_EFFECT)
def test_what_a_callback_sets_without_a_fit_in_sight(old, new):
    assert rules_in(ANNEALED) == ["frozen-attribute"]
    assert ANNEALED.count(old) == 1
    assert rules_in(ANNEALED.replace(old, new)) == []
