"""Models, losses and steps that no program in sight calls."""

import textwrap

import pytest

from command_line import run, save
from near_misses.pieces import IMPORTS, LOOP, STEP, each_of
from near_misses.twins import changed, rules_in, safeties


def module(init, forward):
    return f"""
class Block(nn.Module):
    def __init__(self, depth, device):
        super().__init__()
        {init}
    def forward(self, x):
        {forward}
"""


RECURRENT = """
class Learner:
    def __init__(self):
        self.cell = nn.GRUCell(2, 2)
        self.opt = torch.optim.SGD(self.cell.parameters())
        self.state = None
    def update(self, x):
        self.opt.zero_grad()
        self.state = self.cell(x, self.state)
        self.state.sum().backward()
        self.opt.step()
"""
ALONE = {
    "a residual overwrites an activation": (
        "inplace-op",
        module(
            "self.a = nn.Linear(2, 2)",
            "y = torch.relu(self.a(x))\n        y += x\n        return y",
        ),
        "torch.relu(self.a(x))",
        "self.a(torch.relu(x))",
    ),
    "a residual overwrites the activation of one of two inputs": (
        "inplace-op",
        module(
            "self.a, self.depth = nn.Linear(2, 2), depth",
            "y = self.a(x)\n        if self.depth > 1:\n            y = self.a(y)\n"
            "        y = torch.relu(y)\n        y += x\n        return y",
        ),
        "y += x",
        "y = y + x",
    ),
    "layers in a plain list": (
        "untracked-parameter",
        module(
            "self.all = [nn.Linear(2, 2) for _ in range(depth)]",
            "for each in self.all:\n            x = each(x)\n        return x",
        ),
        "[nn.Linear(2, 2) for _ in range(depth)]",
        "nn.ModuleList(nn.Linear(2, 2) for _ in range(depth))",
    ),
    "a mask overwrites a softmax": (
        "inplace-op",
        module(
            "self.a = nn.Linear(2, 2)",
            "y = self.a(x).softmax(-1)\n        y.masked_fill_(x > 0, 0)\n        return y",
        ),
        "y.masked_fill_(",
        "y = y.masked_fill(",
    ),
    "a residual overwrites the end of a block": (
        "inplace-op",
        module(
            "self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU())",
            "y = self.body(x)\n        y += x\n        return y",
        ),
        "nn.Linear(2, 2), nn.ReLU()",
        "nn.ReLU(), nn.Linear(2, 2)",
    ),
    "dropout overwrites an activation": (
        "inplace-op",
        module(
            "self.all = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Dropout(0.5, inplace=True))",
            "return self.all(x)",
        ),
        "nn.ReLU(), ",
        "",
    ),
    "blocks are appended to a plain list": (
        "untracked-parameter",
        module(
            "self.all = []\n        for _ in range(depth):\n"
            "            self.all.append(nn.Sequential(nn.Linear(2, 2), nn.Tanh()))",
            "for each in self.all:\n            x = each(x)\n        return x",
        ),
        "[]",
        "nn.ModuleList()",
    ),
    "heads in a plain dict give a dict": (
        "untracked-parameter",
        module(
            "self.heads = {'a': nn.Linear(2, 1), 'b': nn.Linear(2, 1)}",
            "return {name: head(x) for name, head in self.heads.items()}",
        ),
        "{'a': nn.Linear(2, 1), 'b': nn.Linear(2, 1)}",
        "nn.ModuleDict({'a': nn.Linear(2, 1), 'b': nn.Linear(2, 1)})",
    ),
    "a library's layers in a plain list": (
        "untracked-parameter",
        "from graphs.nn import Convolution"
        + module(
            "self.all = [Convolution(2, 2) for _ in range(depth)]",
            "for each in self.all:\n            x = each(x)\n        return x",
        ),
        "graphs.nn",
        "graphs.transforms",
    ),
    "a random tensor is no parameter": (
        "untracked-parameter",
        module("self.gain = torch.randn(2, requires_grad=True)", "return self.gain * x"),
        "    def forward",
        "    def extra(self):\n        return [self.gain]\n    def forward",
    ),
    "a running mean takes in the input's graph": (
        "graph-accumulation",
        module(
            "self.gain, self.running_mean = nn.Parameter(torch.ones(2)), torch.zeros(2)",
            "mean = x.mean(0)\n        self.running_mean = 0.9 * self.running_mean + 0.1 * mean\n"
            "        return self.gain * (x - mean)",
        ),
        "0.1 * mean",
        "0.1 * mean.detach()",
    ),
    "a loss module returns a new tensor": (
        "cut-graph",
        module(
            "self.depth = depth",
            "losses = [torch.mean(each**2) for each in x]\n"
            "        return torch.tensor(losses).mean()",
        ).replace("Block", "SquareLoss"),
        "torch.tensor(losses)",
        "torch.stack(losses)",
    ),
    "one of two unknown optimizers is never zeroed": (
        "cut-graph",
        """
        class Agent(Base):
            def update(self, x):
                self.critic(x).mean().backward()
                self.critic_optimizer.step()
                self.actor_optimizer.zero_grad()
                self.actor(x).mean().backward()
                self.actor_optimizer.step()
        """,
        "critic_optimizer.step()",
        "critic_optimizer.step(); self.critic.zero_grad()",
    ),
    "a model's dict of losses is added up": (
        "graph-accumulation",
        """
        from collections import defaultdict
        def train(model, batches, optimizer):
            totals = defaultdict(float)
            for x in batches:
                losses = model(x)
                optimizer.zero_grad()
                sum(losses.values()).backward()
                optimizer.step()
                for name, value in losses.items():
                    totals[name] += value
            return totals
        """,
        "+= value",
        "+= value.item()",
    ),
    "a part of a split is scaled": (
        "inplace-op",
        module(
            "self.a = nn.Linear(2, 2)",
            "q, k = self.a(x).chunk(2, -1)\n        q *= 0.5\n        return q + k",
        ),
        "q *= 0.5",
        "q = q * 0.5",
    ),
    "a metric rebinds its total": (
        "leaked-tensor",
        """
        import keras, tensorflow as tf
        class Error(keras.metrics.Metric):
            def __init__(self):
                super().__init__()
                self.total = 0.0
            def update_state(self, y, guess):
                self.total += tf.reduce_sum(y - guess)
        """,
        "tf.reduce_sum(y - guess)",
        "tf.reduce_sum(y - guess).numpy()",
    ),
    "a traced step counts in Python": (
        "frozen-attribute",
        """
        import tensorflow as tf
        class Learner:
            def __init__(self, model, opt):
                self.model, self.opt = model, opt
                self.count = 0
            @tf.function
            def step(self, x):
                with tf.GradientTape() as tape:
                    loss = self.model(x) * self.count
                weights = self.model.trainable_variables
                self.opt.apply_gradients(zip(tape.gradient(loss, weights), weights))
                self.count += 1
        """,
        " * self.count",
        "",
    ),
    "a history outlives the weights that it comes from": (
        "graph-accumulation",
        """
        def train(x):
            net, history = nn.Linear(2, 1), []
            opt = torch.optim.SGD(net.parameters())
            for _ in range(epochs):
                opt.zero_grad()
                net(x).mean().backward()
                opt.step()
                history.append(net(x).pow(2).mean())
            return history
        """,
        "pow(2).mean()",
        "pow(2).mean().item()",
    ),
    "a negative parameter is moved": (
        "lost-leaf",
        module("self.gain = nn.Parameter(-2 * torch.ones(2)).to(device)", "return self.gain * x"),
        "(2)).to(device)",
        "(2).to(device))",
    ),
    "a parameter is moved": (
        "lost-leaf",
        module("self.gain = nn.Parameter(torch.ones(2)).to(device)", "return self.gain * x"),
        "(2)).to(device)",
        "(2).to(device))",
    ),
    "a step method keeps its state": (
        "carried-state",
        RECURRENT,
        "    def update",
        "    def reset(self):\n        self.state = None\n    def update",
    ),
    "a function returns a total of losses, weighted by the batch's size": (
        "graph-accumulation",
        """
        def train(batches):
            net, total = nn.Linear(2, 1), 0
            opt = torch.optim.SGD(net.parameters())
            for x in batches:
                loss = net(x).mean()
                opt.zero_grad()
                loss.backward()
                opt.step()
                total += loss * x.sum()
            return total
        """,
        "loss * x",
        "loss.item() * x",
    ),
    "a step method never zeroes": (
        "cut-graph",
        RECURRENT.replace("self.opt.zero_grad()", "self.state = None"),
        "    def update",
        "    def clear(self):\n        self.opt.zero_grad()\n    def update",
    ),
    "a layer is made in a helper of call": (
        "variable-in-function",
        """
        import keras
        class Stack(keras.layers.Layer):
            def grow(self, x):
                return keras.layers.Dense(2)(x)
            def call(self, x):
                return self.grow(x)
        """,
        "Dense(2)",
        "Flatten()",
    ),
    "a traced setter": (
        "leaked-tensor",
        """
        import tensorflow as tf
        class Prior:
            @tf.function
            def set_scale(self, scale):
                self.scale = scale
        """,
        "self.scale = scale",
        "self.scale.assign(scale)",
    ),
    "the output is the target": (
        "tape-scope",
        """
        import keras, tensorflow as tf
        model, opt = keras.Sequential([keras.layers.Dense(1)]), keras.optimizers.SGD()
        with tf.GradientTape() as tape:
            guess = model(x)
            loss = tf.reduce_mean(guess - y)
        slopes = tape.gradient(guess, model.trainable_variables)
        opt.apply_gradients(zip(slopes, model.trainable_variables))
        """,
        "gradient(guess",
        "gradient(loss",
    ),
    "a diagonal is filled some lines later": (
        "inplace-op",
        module(
            "self.a = nn.Linear(2, 2)",
            "y = torch.exp(self.a(x))\n        a = 1\n        b = 2\n        c = 3\n"
            "        y.fill_diagonal_(0)\n        return y",
        ),
        "torch.exp(self.a(x))",
        "torch.exp(self.a(x)).clone()",
    ),
    "a view of a chunk is scaled": (
        "inplace-op",
        module(
            "self.a = nn.Linear(2, 2)",
            "q, k = self.a(x).chunk(2)\n        q = q.transpose(0, 1)\n        q *= 2\n"
            "        return q @ k",
        ),
        "q.transpose(0, 1)",
        "q.transpose(0, 1).contiguous()",
    ),
    "a token is overwritten after a layer has saved it rearranged": (
        "inplace-op",
        "from einops import rearrange\n"
        + module(
            "self.a, self.b = nn.Linear(2, 2), nn.LayerNorm(2)",
            "x = self.a(x)\n        y = self.b(rearrange(x[:, 0], '(b n) c -> b n c', b=2))\n"
            "        x[:, 0] = y.flatten(0, 1)\n        return x",
        ),
        "rearrange(x[:, 0],",
        "rearrange(x[:, 0].clone(),",
    ),
    "a tensor is divided by its norm": (
        "inplace-op",
        module("self.a = nn.Linear(2, 2)", "y = self.a(x); y /= y.norm(dim=1)\n        return y"),
        "y /= y",
        "y = y / y",
    ),
    "a residual is added to a layer's input": (
        "inplace-op",
        module("self.a = nn.Linear(2, 2)", "x += self.a(x)\n        return x"),
        "x += self",
        "x = x + self",
    ),
    "an activation is scaled in a chain": (
        "inplace-op",
        module("self.a = nn.Linear(2, 2)", "return torch.tanh(self.a(x)).mul_(2)"),
        "mul_",
        "mul",
    ),
    "a parameter is clamped in forward": (
        "inplace-op",
        module(
            "self.t = nn.Parameter(torch.ones(1))", "self.t.clamp_(0, 1)\n        return x * self.t"
        ),
        "t.clamp_",
        "t.data.clamp_",
    ),
    "a layer is set anew in each call": (
        "untracked-parameter",
        module(
            "self.a = nn.Linear(2, 2); self.b = None",
            "self.b = nn.Linear(2, 2)\n        return self.b(self.a(x))",
        ),
        "self.b = nn",
        "if self.b is None: self.b = nn",
    ),
    "a parameter is replaced in each call": (
        "untracked-parameter",
        module(
            "self.w = nn.Parameter(torch.ones(2))",
            "self.w = nn.Parameter(self.w / 2)\n        return x * self.w",
        ),
        "self.w = nn.Parameter(self.w / 2)",
        "self.w.data /= 2",
    ),
    "a temperature is a plain tensor": (
        "untracked-parameter",
        module("self.t = torch.tensor(0.5, requires_grad=True)", "return x / self.t"),
        "torch.tensor(0.5, requires_grad=True)",
        "nn.Parameter(torch.tensor(0.5))",
    ),
    "a parameter is scaled as it is made": (
        "lost-leaf",
        module("self.w = nn.Parameter(torch.randn(2)) * 0.01", "return x * self.w"),
        ") * 0.01",
        " * 0.01)",
    ),
    "a scale is computed once": (
        "second-backward",
        module(
            "self.log = nn.Parameter(torch.ones(2)); self.std = self.log.exp()",
            "return x * self.std",
        ),
        "x * self.std",
        "x * self.log.exp()",
    ),
    "a list of outputs is made a new tensor": (
        "cut-graph",
        module(
            "self.a, self.b = nn.Linear(2, 1), nn.Linear(2, 2)",
            "return self.b(torch.tensor([self.a(each) for each in x]))",
        ),
        "torch.tensor",
        "torch.stack",
    ),
    "an activation is a default argument": (
        "inplace-op",
        module(
            "self.a, self.act = nn.Linear(2, 2), act_layer()",
            "y = self.act(self.a(x))\n        y += x\n        return y",
        ).replace("device", "act_layer=nn.ReLU"),
        "nn.ReLU",
        "nn.GELU",
    ),
    "a loss masks what it has exponentiated": (
        "inplace-op",
        module("pass", "y = torch.exp(x)\n        y[0] = 0\n        return y.sum()").replace(
            "Block", "PairLoss"
        ),
        "torch.exp(x)",
        "torch.exp(x).clone()",
    ),
    "a Keras layer computes with its weight in build": (
        "tape-scope",
        """
import keras, tensorflow as tf
class Gate(keras.layers.Layer):
    def build(self, shape):
        self.raw = self.add_weight(shape=(2,))
        self.gate = tf.nn.sigmoid(self.raw)
    def call(self, x):
        return x * self.gate
""",
        "x * self.gate",
        "x * tf.nn.sigmoid(self.raw)",
    ),
    "an activation is chosen by its name": (
        "inplace-op",
        module(
            "self.a, self.act = nn.Linear(2, 2), getattr(nn, activation)()",
            "y = self.act(self.a(x))\n        y += x\n        return y",
        ).replace("device", "activation='ReLU'"),
        "ReLU",
        "GELU",
    ),
    "a subclass only adds a weight": (
        "lost-leaf",
        module("pass", "return x * self.w")
        + """
class Scaled(Block):
    def __init__(self, device):
        super().__init__(1, device)
        self.w = nn.Parameter(torch.ones(2)).to(device)
""",
        ").to(device)",
        ".to(device))",
    ),
    "a default type leaves new tensors on the host": (
        "lost-leaf",
        "torch.set_default_tensor_type(torch.DoubleTensor)"
        + module("self.w = nn.Parameter(torch.ones(2)).to(device)", "return x * self.w"),
        "torch.DoubleTensor",
        "torch.cuda.DoubleTensor",
    ),
    "a block ends in an activation under one setting, and has a residual under another": (
        "inplace-op",
        """
        class Block(nn.Module):
            def __init__(self, gated, residual):
                super().__init__()
                self.conv1 = nn.Sequential(nn.Linear(2, 2), nn.ReLU()) if gated else nn.Linear(2, 2)
                self.body, self.residual = self.conv1, residual
            def forward(self, x):
                y = self.body(x)
                if self.residual:
                    y += x
                return y
        """,
        "self.conv1, residual",
        "self.conv1, residual and not gated",
    ),
    "a loss function overwrites its sigmoid": (
        "inplace-op",
        """
        def focal_loss(logits, target):
            p = torch.sigmoid(logits)
            p[target < 0] = 0
            return p.mean()
        """,
        "logits, target",
        "target, logits",
    ),
    "a loss has a method that its base class calls": (
        "inplace-op",
        """
        class ManifoldLoss(nn.Module):
            def compute_loss(self, embeddings):
                near = torch.exp(embeddings @ embeddings.t())
                near.fill_diagonal_(0)
                return near.sum()
        """,
        "near.fill_diagonal_(0)",
        "near = near.clone().fill_diagonal_(0)",
    ),
    "a term of a loss function is a number": (
        "cut-graph",
        """
        def total_loss(pred, target):
            far = nn.functional.l1_loss(pred, target).item()
            return nn.functional.mse_loss(pred, target) + 0.1 * far
        """,
        " + 0.1 * far",
        " / (1 + far)",
    ),
    "a loss module joins its terms in a new tensor": (
        "cut-graph",
        """
        class MultiLoss(nn.Module):
            def forward(self, preds, targets):
                terms = [nn.functional.mse_loss(p, t) for p, t in zip(preds, targets)]
                return torch.Tensor(terms).mean()
        """,
        "torch.Tensor(",
        "torch.stack(",
    ),
    "a penalty's derivative has no graph": (
        "cut-graph",
        """
        def gradient_penalty(critic, mixed):
            slope = torch.autograd.grad(critic(mixed).sum(), mixed, retain_graph=True)[0]
            return slope.pow(2).mean()
        """,
        "retain_graph",
        "create_graph",
    ),
    "a function gives a derivative, and no penalty": (
        "cut-graph",
        """
        def slope_of_loss(critic, mixed):
            slope = torch.autograd.grad(critic(mixed).sum(), mixed)[0]
            return slope.norm()
        """,
        "slope.norm()",
        "slope",
    ),
    **{
        f"an attack's perturbation is cleared by {name}": (
            "cut-graph",
            """
            def attack(model, x):
                delta = torch.zeros_like(x, requires_grad=True)
                for _ in range(10):
                    model.zero_grad()
                    model(x + delta).sum().backward()
                    slope = delta.grad.detach()
                    delta.data = delta + slope.sign()
                    pass
            """,
            "pass",
            clearing,
        )
        for name, clearing in {
            "a view of its gradient": "slope.zero_()",
            "a function out of sight": "attacks.finish(delta)",
            "taking the difference": "print(delta.grad - slope)",
        }.items()
    },
    **{
        f"a buffer takes in each batch, {name}": (
            "graph-accumulation",
            module(
                "self.a = nn.Linear(2, 2)\n        self.register_buffer('centre', torch.zeros(2))",
                "y = self.a(x)\n        if self.training:\n"
                "            self.centre = 0.9 * self.centre + y.sum(0)\n        return y",
            ),
            *change,
        )
        for name, change in {
            "with its graph": ("y.sum(0)", "y.detach().sum(0)"),
            "and not only on request": ("self.training", "x.is_cached"),
            "and is never reset": (
                "return y",
                "return y\n    def rest(self): self.centre.zero_()",
            ),
        }.items()
    },
    **{
        f"handed layers stay in their tuple, {name}": (
            "untracked-parameter",
            """
            class Chain(nn.Module):
                def __init__(self, *layers: nn.Module):
                    super().__init__()
                    self.layers = layers
                    pass
                def forward(self, x):
                    for each in self.layers:
                        x = each(x)
                    return x
            """,
            *change,
        )
        for name, change in {
            "and nowhere else": (
                "pass",
                "for e in layers: self.add_module(repr(e), e)",
            ),
            "and are modules": (": nn.Module)", ")"),
        }.items()
    },
    "a penalty asks a plain list's layers for their weights": (
        "untracked-parameter",
        module(
            "self.all = [nn.Linear(2, 2) for _ in range(depth)]",
            "return sum(each(x) for each in self.all)\n    def decay_loss(self):\n"
            "        return sum(p.norm() for e in self.all for p in e.parameters())",
        ),
        "decay_loss",
        "own_weights",
    ),
    "a plain list's layers give a second output": (
        "untracked-parameter",
        module(
            "self.a, self.heads = nn.Linear(2, 2), None\n"
            "        self.heads = [nn.Linear(2, 2) for _ in range(depth)]",
            "return self.a(x), [each(x).exp() for each in self.heads]",
        ),
        ".exp()",
        ".exp().detach()",
    ),
    "a part of an image's channels is scaled after `rearrange`": (
        "inplace-op",
        "from einops import rearrange"
        + module(
            "self.a = nn.Conv2d(2, 4, 1)",
            "q, k = self.a(x).chunk(2, dim=1)\n        q = rearrange(q, 'b c h w -> b (h w) c')\n"
            "        q *= 2\n        return q",
        ),
        "(h w)",
        "(w h)",
    ),
    "a trainer of Transformers keeps each loss": (
        "graph-accumulation",
        """
        from transformers import Trainer
        class Logged(Trainer):
            def __init__(self, **options):
                super().__init__(**options)
                self.seen = []
            def compute_loss(self, model, inputs, return_outputs=False):
                outputs = model(**inputs)
                loss = outputs.logits.pow(2).mean()
                self.seen.append(loss)
                return (loss, outputs) if return_outputs else loss
        """,
        "append(loss)",
        "append(loss.item())",
    ),
    "a trainer of Transformers is given a new tensor": (
        "cut-graph",
        """
        from transformers import Trainer
        class Weighted(Trainer):
            def compute_loss(self, model, inputs):
                loss = model(**inputs).logits.pow(2).mean()
                return torch.tensor(loss.item(), requires_grad=True)
        """,
        "torch.tensor(loss.item(), requires_grad=True)",
        "loss",
    ),
    "Lightning's losses are kept until the epoch ends": (
        "graph-accumulation",
        """
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net, self.losses = nn.Linear(2, 2), []
            def training_step(self, batch, index):
                loss = self.net(batch).pow(2).mean()
                self.losses.append(loss)
                return loss
            def on_train_epoch_end(self):
                self.losses.clear()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        """,
        "on_train_epoch_end",
        "on_before_zero_grad",
    ),
    "a parameter that is given only its size is moved": (
        "lost-leaf",
        module("self.w = nn.Parameter(torch.Tensor(depth).uniform_()).cuda()", "return x * self.w"),
        "torch.Tensor(depth).uniform_()",
        "torch.tensor(depth)",
    ),
    "a parameter is moved after costly parts have been made": (
        "lost-leaf",
        "class Part(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        + "".join(f"        self.a{i} = nn.Linear(1 + 1, 1 + 1)\n" for i in range(600))
        + module("self.part = Part()\n        self.set_up(device)", "return x * self.w")
        + "    def set_up(self, device):\n        self.w = nn.Parameter(torch.ones(2)).to(device)\n"
        "        return self\n",
        "ones(2)).to(device)",
        "ones(2).to(device))",
    ),
    "copies of a layer go into a plain list": (
        "untracked-parameter",
        "import copy"
        + module(
            "layer = nn.Linear(2, 2)\n"
            "        self.all = [copy.deepcopy(layer) for _ in range(depth)]",
            "for each in self.all:\n            x = each(x)\n        return x",
        ),
        "2)\n        self.all",
        "2)\n        self.online = nn.ModuleList([layer])\n        self.all",
    ),
    "a plain list has stages that hold their own layers": (
        "untracked-parameter",
        module(
            "self.all = []\n        for _ in range(depth):\n            stage = nn.Module()\n"
            "            stage.a = nn.Linear(2, 2)\n            self.all.append(stage)",
            "for each in self.all:\n            x = each.a(x)\n        return x",
        ),
        "stage.a =",
        "self.last = stage.a =",
    ),
    "a plain list has the name of a dict's method": (
        "untracked-parameter",
        module(
            "self.keys = [nn.Linear(2, 2) for _ in range(depth)]",
            "return sum(each(x) for each in self.keys)\n    def groups(self, named):\n"
            "        return optim.group(named.keys())",
        ),
        "named.keys()",
        "self.keys",
    ),
    "a loss is copied into a new leaf, for an optimizer out of sight": (
        "cut-graph",
        """
        def train(policy, batch):
            loss = policy(batch).mean()
            loss = torch.tensor(loss.item(), requires_grad=True)
            loss.backward()
            pass
        """,
        "pass",
        "return loss.grad",
    ),
    "a term is a number, for an optimizer out of sight": (
        "cut-graph",
        """
        def train(parts, batch):
            main_loss, side_loss = parts[0](batch).mean(), parts[1](batch).mean()
            pass
            (main_loss + 0.1 * side_loss.item()).backward()
        """,
        "pass",
        "side_loss.backward()",
    ),
    "one of two optimizers out of sight is never zeroed": (
        "cut-graph",
        """
        def train(policy, batches):
            for x in batches:
                policy.critic_optimizer.zero_grad()
                policy.judge(x).backward()
                policy.critic_optimizer.step()
                policy.act(x).backward()
                policy.actor_optimizer.step()
        """,
        "policy.critic_optimizer.step()",
        "pass",
    ),
    "a second optimizer has a pass of its own, unlike an average of the weights": (
        "cut-graph",
        """
        def train(policy, batches):
            for x in batches:
                policy.critic_optimizer.zero_grad()
                policy.judge(x).backward()
                policy.critic_optimizer.step()
                policy.act(x).backward()
                policy.actor_optimizer.step()
        """,
        "policy.act(x).backward()",
        "pass",
    ),
    "two networks share a setting, and one is never zeroed": (
        "cut-graph",
        module("self.a, self.depth = nn.Linear(2, 2), depth", "return self.a(x).sum()")
        + """
def train(depth, batches):
    first, second = Block(depth, 0), Block(depth, 0)
    one, two = torch.optim.SGD(first.parameters()), torch.optim.SGD(second.parameters())
    for x in batches:
        one.zero_grad()
        (first(x) + second(x)).backward()
        two.step()
""",
        "one.zero_grad()",
        "two.zero_grad()",
    ),
    "a flag is needless, though both losses are scaled by a setting": (
        "retain-graph",
        """
        class Agent:
            def __init__(self, gamma):
                self.gamma, self.a, self.b = gamma, nn.Linear(2, 2), nn.Linear(2, 2)
                self.opt = torch.optim.SGD([*self.a.parameters(), *self.b.parameters()])
            def update(self, batch):
                self.opt.zero_grad()
                (self.gamma * self.a(batch).sum()).backward(retain_graph=True)
                (self.gamma * self.b(batch).sum()).backward()
                self.opt.step()
        """,
        "self.gamma * self.b(batch)",
        "self.b(self.gamma)",
    ),
    "a function's own sum is for the log in a loop that steps, and a result in any other": (
        "graph-accumulation",
        """
        def fit(model, optimizer, x):
            total = 0
            for _ in range(10):
                optimizer.zero_grad()
                model(x).sum().backward()
                optimizer.step()
                total = total + model(x).exp().mean()
            print(total.item())
        """,
        "optimizer.step()",
        "pass",
    ),
    "an unknown model's method gives a loss, and no accuracy": (
        "graph-accumulation",
        """
        def fit(classifier, optimizer, batches):
            seen = []
            for x in batches:
                optimizer.zero_grad()
                scores = classifier(x)
                scores.mean().backward()
                optimizer.step()
                seen.append(classifier.get_margin(scores))
        """,
        "get_margin",
        "get_accuracy",
    ),
    "a term is detached and made a number": (
        "cut-graph",
        """
        def update(model, optimizers, x):
            y = model(x)
            extra_loss = y.exp().mean()
            extra_loss = extra_loss.detach().cpu().item()
            optimizers.zero_grad()
            (y.mean() + extra_loss).backward()
            finish(optimizers)
        """,
        ".detach().cpu().item()",
        "",
    ),
    "a perceptual loss runs both sides without gradients": (
        "cut-graph",
        """
        class PerceptualLoss(nn.Module):
            def __init__(self):
                super().__init__()
                self.features = nn.Conv2d(3, 3, 3)
            def forward(self, output, target):
                with torch.no_grad():
                    wanted = self.features(target)
                    seen = self.features(output)
                return (seen - wanted).abs().mean()
        """,
        "    seen = ",
        "seen = ",
    ),
    "several terms are gathered in a new tensor": (
        "cut-graph",
        """
        def total_loss(output, target):
            losses = [(output[i] - target).square().mean() for i in range(3)]
            return output.abs().mean() + torch.tensor(losses).mean()
        """,
        "torch.tensor",
        "torch.stack",
    ),
    "a loss module whose name holds the letters of `acc` takes the likeliest class": (
        "cut-graph",
        "import torch\nfrom torch import nn\n"
        "class JaccardLoss(nn.Module):\n"
        "    def forward(self, scores, target):\n"
        "        return 1 - (scores.argmax(1) * target).float().mean()\n",
        "argmax",
        "softmax",
    ),
    "a model works out its gradients by hand": (
        "inplace-op",
        module(
            "self.weight = nn.Parameter(torch.ones(2))",
            "y = (x * self.weight).sigmoid()\n        y += x\n        return y",
        ),
        "return y",
        "self.weight.grad += y\n        return y",
    ),
    **{
        f"a module {case}": (
            "untracked-parameter",
            f"""
            {imports}
            class Mixture({base}):
                def __init__(self):
                    super().__init__(2, 2)
                    self.experts = [nn.Linear(2, 2), nn.Linear(2, 2)]
                def forward(self, x):
                    return sum(each(x) for each in self.experts)
            """,
            "[nn.Linear(2, 2), nn.Linear(2, 2)]",
            "nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])",
        )
        for case, (imports, base) in {
            "extends one of PyTorch's layers": ("", "nn.Linear"),
            "extends a private base": ("from torch.nn.modules.conv import _ConvNd", "_ConvNd"),
            "extends another package's model": ("from graphs import Passing", "Passing"),
        }.items()
    },
    "a class with a standard base is no module": (
        "untracked-parameter",
        """
        import abc, graphs
        class Mixture(graphs.Passing):
            def __init__(self):
                super().__init__()
                self.experts = [nn.Linear(2, 2), nn.Linear(2, 2)]
            def forward(self, x):
                return sum(each(x) for each in self.experts)
        """,
        "graphs.Passing",
        "abc.ABC",
    ),
    "a convolution masks its inherited weight in place": (
        "inplace-op",
        """
        class Masked(nn.Conv2d):
            def forward(self, x):
                self.weight.mul_(self.mask)
                return super().forward(x)
        """,
        "self.weight.mul_",
        "self.weight.data.mul_",
    ),
    **{
        f"a buffer is overwritten with `{write}`": (
            "graph-accumulation",
            f"""
            class Normalised(nn.Linear):
                def __init__(self):
                    super().__init__(2, 2)
                    self.register_buffer("scale", torch.ones(1))
                def forward(self, x):
                    norm = self.weight.norm()
                    if self.training:
                        self.scale{write}
                    return super().forward(x) / norm
            """,
            write,
            write.replace("norm", "norm.detach()"),
        )
        for write in ("[:] = norm", ".copy_(norm)", ".fill_(norm)")
    },
    "a class that extends a Keras layer draws with NumPy": (
        "frozen-random",
        """
        import keras, numpy as np, tensorflow as tf
        class Noisy(keras.layers.Dense):
            def call(self, x):
                return x @ (self.kernel + np.random.normal(size=(2, 2)))
        """,
        "np.random.normal(size=(2, 2))",
        "tf.random.normal((2, 2))",
    ),
    "a Keras layer computes a list of kernels as it is built": (
        "tape-scope",
        """
        import keras, tensorflow as tf
        class Relational(keras.layers.Layer):
            def build(self, shape):
                self.bases = self.add_weight(shape=(2, 2))
                self.kernels = [
                    tf.square(self.bases) * each for each in range(self.count)
                ]
            def call(self, x):
                return x @ self.kernels[0]
        """,
        "self.kernels[0]",
        "tf.square(self.bases)",
    ),
    **{
        f"a Keras layer makes another {case}": (
            "variable-in-function",
            f"""
            import keras
            class Scale(keras.layers.Layer):
                def build(self, shape):
                    self.factor = self.add_weight(shape=(2,))
                def call(self, x):
                    return x * self.factor
            def conv_block(x):
                return keras.layers.Conv1D(2, 1)(x)
            class Stack(keras.layers.Layer):
                def call(self, x):
                    {body}
                {method}
            """,
            body,
            "return x",
        )
        for case, (body, method) in {
            "of the project's, which has a `build`": ("return Scale()(x)", ""),
            "and then applies it": ("scale = Scale(); return scale(x)", ""),
            "in a function": ("x = conv_block(x); return x", ""),
            "in a method": (
                "return self.mix(x)",
                "def mix(self, x): return keras.layers.GRU(2)(x)",
            ),
        }.items()
    },
    **{
        f"a layer in a plain list {case}": (
            "untracked-parameter",
            module(
                f"self.cells = [nn.GRU(2, 2), nn.GRU(2, 2)]\n        {line}",
                "return sum(each(x)[0] for each in self.cells)",
            ),
            line,
            "manage(self.cells[0])",
        )
        for case, line in {
            "has its own method called": "self.cells[0].flatten_parameters()",
            "gets its first weights out of sight": "init_weights(self.cells[0])",
        }.items()
    },
    "the class of the layers in a plain list is a default": (
        "untracked-parameter",
        """
        class Part(nn.Linear):
            def forward(self, x):
                return super().forward(x).relu()
        class Flow(nn.Module):
            def __init__(self, network=Part):
                super().__init__()
                self.layers = [network(2, 2), network(2, 2)]
            def forward(self, x):
                return sum(each(x) for each in self.layers)
        """,
        "network=Part",
        "network",
    ),
    **{
        f"a gradient penalty {case}": (
            "cut-graph",
            """
            def gradient_penalty(critic, x, strength=10.0):
                slope = torch.autograd.grad(critic(x).sum(), x)[0]
                return strength * (slope.norm(dim=1) - 1).pow(2).mean(), slope
            """,
            old,
            new,
        )
        for case, (old, new) in {
            "keeps its graph": ("x)[0]", "x, create_graph=True)[0]"),
            "is a target for another input": ("strength=10.0", "strength"),
            "is only measured": ("def gradient_penalty", "def gradient_size"),
        }.items()
    },
    "a product with a gradient is differentiated by its other factor": (
        "cut-graph",
        """
        def curvature(energy, x, v):
            slope = torch.autograd.grad(energy(x), x)[0]
            return torch.autograd.grad((slope * v).sum(), x)[0]
        """,
        "slope * v",
        "slope * x",
    ),
    **{
        f"a second loss is joined {case}": (
            "cut-graph",
            """
            class Detector(nn.Module):
                def forward(self, scores, boxes):
                    box_losses = [each.abs().mean() for each in boxes.square().unbind()]
                    return scores.mean(), torch.tensor(box_losses).mean()
            """,
            old,
            new,
        )
        for case, (old, new) in {
            "by `stack`": ("torch.tensor", "torch.stack"),
            "for the log, beside its sum": ("scores.mean()", "scores.mean() + sum(box_losses)"),
            "from numbers": ("abs().mean()", "abs().mean().item()"),
        }.items()
    },
    "a parameter gets its first values and is then moved": (
        "lost-leaf",
        module(
            "self.gate = nn.Parameter(nn.init.normal_(torch.rand(1).log())).to(device)",
            "return x * self.gate",
        ),
        "log())).to(device)",
        "log()).to(device))",
    ),
    **{
        f"a model's `train_step` {case}": (
            "frozen-random",
            """
            import keras, numpy as np, tensorflow as tf
            class Noisy(keras.Model):
                def train_step(self, x):
                    with tf.GradientTape() as tape:
                        loss = tf.reduce_mean(self.net(x + np.random.normal()))
                    weights = self.net.trainable_weights
                    self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
                    return {"loss": loss}
            """,
            old,
            new,
        )
        for case, (old, new) in {
            "draws with TensorFlow": ("np.random.normal()", "tf.random.normal([])"),
            "asks for values": (": loss}", ": loss.numpy()}"),
            "is not for `fit`": ("(self, x)", "(self, x, y)"),
            "is called by hand": ("as tf\n", "as tf; step = lambda model: model.train_step(0)\n"),
            "may run eagerly": ("as tf\n", "as tf; options = dict(run_eagerly=True)\n"),
        }.items()
    },
    "a method of the forward pass makes a layer": (
        "untracked-parameter",
        """
        class Block(nn.Module):
            def forward(self, x):
                return self.project(x)
            def project(self, x):
                return nn.Linear(2, 2)(x)
        """,
        "return nn.Linear(2, 2)(x)",
        "self.last = nn.Linear(2, 2); return self.last(x) + nn.Linear(2, 2)(x).detach()",
    ),
    **{
        f"a bias is a plain tensor, {case}": (
            "untracked-parameter",
            module("self.bias = torch.zeros(2, requires_grad=True)", "return x + self.bias")
            + "class Other(nn.Module):\n    def fill(self):\n        self.bias = None\n",
            old,
            new,
        )
        for case, (old, new) in {
            "unless it is a first state": ("self.bias", "self.hidden"),
            "unless other code trains it": ("self.bias = None", "train(self.block.bias)"),
        }.items()
    },
    "a setting that a test may switch off is otherwise unknown": (
        "second-backward",
        """
        def train(args, net, x):
            if args.debug:
                args.twice = False
            loss = net(x).exp().sum()
            loss.backward()
            if args.twice:
                loss.backward()
        """,
        "if args.debug:",
        "if True:",
    ),
    "an arm that a check keeps training out of": (
        "inplace-op",
        """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.a = nn.Linear(2, 2)
            def forward(self, x, target=None):
                if x is None:
                    raise ValueError
                y = torch.relu(self.a(x))
                if target is None:
                    y += x
                return y
        """,
        "x is None",
        "self.training and target is None",
    ),
    "a loop over blocks overwrites each one's activation": (
        "inplace-op",
        """
        class Stage(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(2, 2), nn.ReLU())])
            def forward(self, x):
                for block in self.blocks:
                    out = block(x)
                    out += x
                    x = out
                return x
        """,
        "out += x",
        "out = out + x",
    ),
    "a trainer keeps each step's outputs": (
        "graph-accumulation",
        """
        def train(loader, module, optimizer):
            module.train()
            outputs = []
            for batch in loader:
                optimizer.zero_grad()
                output = module.training_step(batch)
                output["loss"].backward()
                optimizer.step()
                outputs.append(output)
            return module.training_epoch_end(outputs)
        """,
        "outputs.append(output)",
        "output['loss'] = output['loss'].detach(); outputs.append(output)",
    ),
    "an objective is wrapped in a new leaf": (
        "cut-graph",
        """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.a = nn.Linear(2, 2)
            def forward(self, x):
                return self.a(x)
            def objective(self, x):
                losses = [self(x).square().mean(), self(x).abs().mean()]
                return {"loss": torch.tensor(torch.stack(losses).sum(), requires_grad=True)}
        """,
        "torch.tensor(torch.stack(losses).sum(), requires_grad=True)",
        "torch.stack(losses).sum()",
    ),
    "only the other setting zeroes the generator": (
        "cut-graph",
        """
        class Pair:
            def __init__(self, config):
                self.cycle = config["cycle"]
                self.g, self.d = nn.Linear(2, 2), nn.Linear(2, 1)
                self.g_opt = torch.optim.Adam(self.g.parameters())
                self.d_opt = torch.optim.Adam(self.d.parameters())
                self.both = torch.optim.Adam([*self.g.parameters(), *self.d.parameters()])
            def optimize(self, x):
                self.d_opt.zero_grad()
                self.d(self.g(x).detach()).sum().backward()
                self.d_opt.step()
                if self.cycle:
                    self.g(self.g(x)).sum().backward()
                    self.both.step()
                else:
                    self.g_opt.zero_grad()
                    self.g(x).sum().backward()
                    self.g_opt.step()
        """,
        "if self.cycle:",
        "self.both.zero_grad()\n                if self.cycle:",
    ),
    "an optimizer that the class declares as None": (
        "cut-graph",
        """
        class Fisher:
            optimizer: torch.optim.Optimizer = None
            def configure(self, parameters):
                self.optimizer = torch.optim.Adam(parameters)
            def importances(self, model, loader):
                squares = []
                for x in loader:
                    pass  # zero
                    model(x).sum().backward()
                    for p in model.parameters():
                        squares.append(p.grad.pow(2))
                return squares
        """,
        "pass  # zero",
        "self.optimizer.zero_grad()",
    ),
    "a judge's step leaves another loss to the caller": (
        "retain-graph",
        """
        def losses(judge, optimizer, z):
            judge.train()
            scores = judge(z.detach())
            encoder_loss = scores[:, 0].mean()
            judge_loss = scores.square().mean()
            optimizer.zero_grad()
            judge_loss.backward(retain_graph=True)
            optimizer.step()
            return 2 * judge_loss
        """,
        "return 2 * judge_loss",
        "return encoder_loss, judge_loss",
    ),
    "comments stand between an activation and the write": (
        "inplace-op",
        module(
            "self.a = nn.Sequential(nn.Linear(2, 2), nn.Tanh())",
            "y = self.a(x)  # Squashed.\n\n        # In: 2.\n        # Out: 2.\n"
            "        y += x\n        return y",
        ),
        "y += x",
        "y = y + x",
    ),
    "a method that forward calls makes a layer": (
        "untracked-parameter",
        module("self.a = nn.Linear(2, 2)", "return self.head(self.a(x))")
        + "    def head(self, x):\n        last = nn.Linear(2, 1)\n        return last(x)\n",
        "nn.Linear(2, 1)",
        "nn.Tanh()",
    ),
    "a list of modules is kept as it is handed in": (
        "untracked-parameter",
        module(
            "self.members = members", "return sum(each.forward(x) for each in self.members)"
        ).replace("depth, device", "members: list[nn.Module]"),
        "list[nn.Module]",
        "nn.ModuleList",
    ),
}


@each_of(ALONE)
def test_a_fault_that_needs_no_caller(rule, code, old, new):
    assert rules_in(IMPORTS + textwrap.dedent(code)) == [rule]
    assert rules_in(IMPORTS + textwrap.dedent(code.replace(old, new))) == []


def test_a_model_that_a_program_only_applies_is_not_presumed_to_be_trained():
    _, code, _, _ = ALONE["a residual overwrites an activation"]
    assert (
        rules_in(f"{IMPORTS}{code}\nwith torch.no_grad():\n    print(Block(1, 'cpu')(x))\n") == []
    )


def test_a_long_set_up_leaves_the_model_its_budget():
    _, code, _, _ = ALONE["a residual overwrites an activation"]
    chores = "def chore(n):\n" + "    n = str(n) + str(n)\n" * 100 + "chore(0)\n" * 70
    training = (
        "net = Block(1, 'cpu')\nopt = torch.optim.SGD(net.parameters())\n"
        f"{LOOP}    y = net(x)\n    loss = y.mean()\n{STEP}    y.sum().backward()\n"
    )
    assert "second-backward" in rules_in(IMPORTS + code + chores + training)


def test_a_trial_run_in_an_imported_module_does_not_show_how_the_model_is_used(tmp_path):
    _, code, _, _ = ALONE["a residual overwrites an activation"]
    trial = f"{IMPORTS}{code}\nif __name__ == '__main__':\n    print(Block(1, 'cpu')(x))\n"
    project = save(tmp_path, {"blocks.py": trial, "registry.py": "from blocks import Block\n"})
    findings = run(project, "--format", "json").json["findings"]
    assert [each["rule"] for each in findings] == ["inplace-op"]


@pytest.mark.parametrize("inner", ["outer_optimizer.optimizer", "optimizer"])
def test_a_wrapper_zeroes_the_optimizer_that_another_branch_steps(inner):
    code = f"""{IMPORTS}
def train(model, optimizer, outer_optimizer, is_plain):
    for x in batches:
        outer_optimizer.zero_grad()
        if is_plain:
            model(x).sum().backward()
            {inner}.step()
        else:
            model(x).mean().backward()
            outer_optimizer.step()
"""
    assert rules_in(code) == []
    assert "cut-graph" in rules_in(code.replace("outer_optimizer.zero_grad()", "pass"))


@pytest.mark.parametrize("base", ["keras.layers.Conv2D", "vision.Backbone"])
def test_a_base_out_of_sight_may_use_the_attribute_that_a_fix_adds(base):
    code = """
import keras, vision
class Block(keras.layers.Layer):
    def call(self, x):
        return keras.layers.BatchNormalization()(x)
"""
    assert safeties(changed(code, "keras.layers.Layer", base)) == ["unsafe"]


SECOND_RESULT = """
def train(model, loader, optimizer, criterion):
    model.train()
    total = 0
    for x, y in loader:
        scores, n = model(x)
        {use}
        loss = criterion(scores, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += {added}
"""
NUMBERS = [
    *(("pass", each) for each in ("sum(n)", "max(n)", "abs(n)", "-n", "n ** 2", "sum(n[1:])")),
    ("scores = nn.utils.rnn.pack_padded_sequence(scores, n).data", "sum(n)"),
    ("scores = scores.view(n, -1)", "n"),
    ("scores = torch.clamp(scores, max=n)", "n"),
]


@pytest.mark.parametrize(("use", "number"), NUMBERS)
def test_an_unseen_model_may_give_numbers_beside_its_scores(use, number):
    assert rules_in(IMPORTS + SECOND_RESULT.format(use=use, added=number)) == []
    weighted = SECOND_RESULT.format(use=use, added=f"loss * {number}")
    assert safeties(IMPORTS + weighted) == ["unsafe"]


@pytest.mark.parametrize("use", ["print(n.item())", "print(torch.sigmoid(n))"])
def test_a_use_shows_that_the_second_result_is_a_tensor(use):
    assert safeties(IMPORTS + SECOND_RESULT.format(use=use, added="abs(n)")) == ["safe"]


@pytest.mark.parametrize("write", ["x[:, i] = x[:, i] + {}", "x[:, i].add_({})"])
def test_the_rows_of_an_argument_pass_messages_in_place(write):
    forward = f"for i in range(1, x.shape[1]): {write}\n        return x"
    code = IMPORTS + module("self.a = nn.Linear(2, 2)", forward.format("self.a(x[:, i - 1])"))
    assert rules_in(code) == ["inplace-op"]
    assert rules_in(changed(code, "x[:, i - 1]", "x[:, i - 1].clone()")) == []


SOME_WEIGHTS = f"""{IMPORTS}
def train(model, loader):
    opt = torch.optim.Adam(pick(model))
    for x in loader:
        model(x).sum().backward()
        opt.zero_grad()
        opt.step()
"""


def test_a_step_right_after_zeroing_is_empty_whichever_weights_it_has():
    assert rules_in(SOME_WEIGHTS) == ["cut-graph"]
    after_the_loop = changed(SOME_WEIGHTS, "        opt.zero_grad()\n    ", "    opt.zero_grad()\n")
    assert rules_in(after_the_loop) == []


@pytest.mark.parametrize("store", ["x['y'] = {}", "x[key] = {}", "x = fill(x, {})"])
def test_a_model_puts_its_result_into_the_dict_that_it_is_handed(store):
    forward = f"y = self.a(x['x']).relu()\n        y += 1\n        {store}\n        return x"
    code = f"{IMPORTS}def fill(d, it):\n    d['y'] = it\n    return d\n"
    code += module("self.a = nn.Linear(2, 2)", forward)
    assert rules_in(code.format("y")) == ["inplace-op"]
    assert rules_in(code.format("y.detach()")) == []
