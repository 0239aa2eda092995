"""Code as projects write it: with its loop out of sight, behind guards, or a model alone."""

import textwrap

import pytest

import autodiff_fix
from autodiff_fix.execution import limits
from command_line import run, save
from near_misses.twins import rules_in

IMPORTS = "import torch\nfrom torch import nn\n"
NETS = f"""{IMPORTS}
net, other = nn.Linear(2, 2), nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
"""


def each_of(table):
    """A row has a fault's rule and code, and a piece of it with what makes the code right."""
    return pytest.mark.parametrize(("rule", "code", "old", "new"), table.values(), ids=table)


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
}
STEP = "    opt.zero_grad()\n    loss.backward()\n    opt.step()\n"
LOOP = "for x in batches:\n"
IN_A_LOOP = {
    "a term sees a detached output": (
        "cut-graph",
        f"{LOOP}    y = net(x)\n    loss = y.mean() + other(y.detach()).mean()\n{STEP}",
        "y.detach()",
        "y",
    ),
    "a term is detached where it is computed": (
        "cut-graph",
        f"{LOOP}    y = net(x)\n    near = nn.functional.mse_loss(y, x).detach() * 0.5\n"
        f"    loss = y.exp().mean() + near\n{STEP}",
        "(y, x).detach()",
        "(y, x.detach())",
    ),
    "another library's optimizer gets groups of parameters": (
        "cut-graph",
        "from transformers import AdamW\noptimizer_parameters = [{'params': net.parameters()}]\n"
        f"opt = AdamW(optimizer_parameters)\n{LOOP}    net(x).mean().backward()\n    opt.step()\n",
        "opt.step()",
        "opt.step(); opt.zero_grad()",
    ),
    "a term is sometimes added, as a number": (
        "cut-graph",
        f"{LOOP}    y = net(x)\n    loss = y.mean()\n    if decays:\n"
        f"        size_loss = y.pow(2).sum()\n        loss = loss + size_loss.item()\n{STEP}",
        "size_loss.item()",
        "size_loss",
    ),
    "a weighted term has two forms": (
        "cut-graph",
        f"{LOOP}    y = net(x)\n    rest = y.abs().sum() if sparse else y.pow(2).sum()\n"
        f"    loss = y.mean()\n    loss = loss + 0.1 * torch.sum(rest).item()\n{STEP}",
        ".item()",
        "",
    ),
    "settings are no graph that a flag could keep": (
        "retain-graph",
        "import argparse\nargs = argparse.ArgumentParser().parse_args()\n"
        f"{LOOP}    loss = net(x).mean() * args.scale\n    opt.zero_grad()\n"
        "    loss.backward(retain_graph=True)\n    opt.step()\n",
        "retain_graph=True",
        "",
    ),
    "a packed sequence keeps its graph": (
        "second-backward",
        "from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence\n"
        f"{LOOP}    y, sizes = pad_packed_sequence(pack_padded_sequence(net(x), n))\n"
        f"    other(y).sum().backward()\n    loss = other(y).mean()\n{STEP}",
        "sum().backward()",
        "sum().item()",
    ),
    "an optimizer has one more model under a setting": (
        "stale-graph",
        "third = nn.Linear(2, 2)\nweights = list(other.parameters())\nif both:\n"
        "    weights += list(third.parameters())\nlast = torch.optim.SGD(weights)\n"
        f"{LOOP}    loss = other(net(x)).mean()\n    last.zero_grad()\n"
        f"    other(x).mean().backward()\n    last.step()\n{STEP}",
        "other(net(x))",
        "net(x)",
    ),
    "a setting may freeze the only network": (
        "graph-accumulation",
        "if options.freeze:\n    net.requires_grad_(False)\ntotal = 0\n"
        f"{LOOP}    loss = net(x).square().mean() / 2\n{STEP}    total += loss * 2\n",
        "loss * 2",
        "loss.item() * 2",
    ),
    "only the pass shows that a loss has a graph": (
        "graph-accumulation",
        f"import zoo\ntotal = 0\n{LOOP}    fit = zoo.score(x).square().mean()\n"
        f"    loss = fit / 2\n{STEP}    total += fit\n",
        "+= fit",
        "+= fit.item()",
    ),
    "a history of totals is one fault": (
        "graph-accumulation",
        "history = []\nfor _ in range(epochs):\n    total = 0\n"
        + textwrap.indent(f"{LOOP}    loss = net(x).mean()\n{STEP}    total += loss\n", "    ")
        + "    history.append(total)\n",
        "+= loss",
        "+= loss.item()",
    ),
    "only one setting's branch zeroes": (
        "cut-graph",
        f"{LOOP}    if mixture:\n        net(-x).sum().backward()\n    else:\n"
        "        net.zero_grad()\n        net(x).sum().backward()\n    opt.step()\n",
        "if mixture:",
        "if x.is_labelled:",
    ),
    "optimizers from a factory": (
        "stale-graph",
        "first_optimizer, last_optimizer = make(net.parameters()), make(other.parameters())\n"
        f"{LOOP}    guess = other(net(x))\n    last_optimizer.zero_grad()\n"
        "    other(x).mean().backward()\n    last_optimizer.step()\n"
        "    first_optimizer.zero_grad()\n    guess.mean().backward()\n"
        "    first_optimizer.step()\n",
        "guess.mean()",
        "other(net(x)).mean()",
    ),
    "a loss goes to NumPy in a decorated program that a setting calls": (
        "missing-detach",
        f"def train():\n    for x in batches:\n        loss = net(x).mean()\n"
        f"{textwrap.indent(STEP, '    ')}        print(loss.numpy())\n"
        "@launcher.main()\ndef main():\n    if training:\n        train()\nmain()\n",
        "loss.numpy()",
        "loss.item()",
    ),
    "the flag is forced on the loss": (
        "cut-graph",
        f"net.requires_grad_(False)\n{LOOP}    loss = net(x).mean()\n"
        f"    loss.requires_grad = True\n{STEP}",
        "    loss.requires_grad = True\n",
        "",
    ),
    "a loss is never used": (
        "cut-graph",
        "opt.add_param_group({'params': other.parameters()})\n"
        f"{LOOP}    spare = nn.functional.mse_loss(other(x), x)\n    loss = net(x).mean()\n{STEP}",
        "net(x).mean()",
        "net(x).mean() + spare",
    ),
    "an optimizer picked by name": (
        "cut-graph",
        f"opt = getattr(torch.optim, name)(net.parameters())\n{LOOP}"
        "    net(x).mean().backward()\n    opt.step()\n",
        "opt.step()",
        "opt.step(); net.zero_grad()",
    ),
    "features outlive a step that waits for the buffer": (
        "stale-graph",
        f"seen, last = [], net(first)\n{LOOP}    loss = other(last).mean()\n"
        "    last = net(x.exp())\n"
        f"    seen.append(x)\n    if len(seen) > 32:\n{textwrap.indent(STEP, '    ')}",
        "last = net(x.exp())",
        "last = net(x.exp()).detach()",
    ),
    "predictions are collected in eval mode": (
        "graph-accumulation",
        f"net.eval()\nscores = []\n{LOOP}    scores.append(net(x))\n",
        "net.eval()",
        "net.eval().requires_grad_(False)",
    ),
    "a meter has a total for each of several losses": (
        "graph-accumulation",
        """
        class Meter:
            def __init__(self, names):
                self.sums = [0] * len(names)
            def update(self, values):
                if type(values).__name__ == "list":
                    for i, value in enumerate(values):
                        self.sums[i] += value
        meter = Meter(["near", "far"])
        for x in batches:
            near, far = net(x).exp().mean(), net(x).tanh().mean()
            opt.zero_grad(); (near + far).backward(); opt.step()
            meter.update([near, far])
        """,
        "[near, far]",
        "[near.item(), far.item()]",
    ),
    "a base class trains on what its subclasses compute": (
        "graph-accumulation",
        """
        class Base(nn.Module):
            def forward(self, x):
                raise NotImplementedError
            def fit(self, batches):
                optimizer, total = torch.optim.SGD(self.parameters()), 0
                for x in batches:
                    loss = -1 * torch.mean(self(*x))
                    loss += 0.0
                    optimizer.zero_grad(); loss.backward(); optimizer.step()
                    total += loss
        """,
        "total += loss",
        "total += loss.item()",
    ),
    "a forward pass takes its features through NumPy": (
        "cut-graph",
        """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.head = nn.Linear(2, 2), nn.Linear(2, 2)
            def forward(self, x):
                rows = [self.body(x), x]
                return self.head(torch.tensor([each.detach().numpy() for each in rows]))
        model = Model()
        optimizer = torch.optim.SGD(model.parameters())
        for x in batches:
            optimizer.zero_grad(); model(x).sum().backward(); optimizer.step()
        """,
        "torch.tensor([each.detach().numpy() for each in rows])",
        "torch.stack(rows)",
    ),
    "a total is kept at every n-th step": (
        "graph-accumulation",
        """
        total = 0
        for i, x in enumerate(batches):
            loss = net(x).mean()
            loss.backward()
            if (i + 1) % every == 0:
                opt.step(); opt.zero_grad()
                total += loss
        """,
        "total += loss",
        "total += loss.item()",
    ),
    "a loss is one of the results of unseen code": (
        "graph-accumulation",
        f"from scoring import performance\ntotal = 0\n{LOOP}    loss, hits = performance(net(x))\n"
        f"{STEP}    total += loss\n",
        "+= loss",
        "+= loss.item()",
    ),
    "only the name of a parameter shows an optimizer": (
        "cut-graph",
        """
        class Task:
            tuner = field()
        def update(optimizer, x):
            net(x).sum().backward()
            optimizer.step()
        for x in batches:
            update(Task().tuner, x)
        """,
        "optimizer.step()",
        "optimizer.step(); optimizer.zero_grad()",
    ),
    "some gradients are dropped before the step": (
        "cut-graph",
        """
        for x in batches:
            net(x).sum().backward()
            for name, each in net.named_parameters():
                if "bias" in name:
                    each.grad = None
            opt.step()
        """,
        "opt.step()",
        "opt.step(); opt.zero_grad()",
    ),
    "an optimizer goes backward itself in half precision": (
        "cut-graph",
        """
        for x in batches:
            loss = net(x).sum()
            if is_half:
                optimizer.backward(loss)
            else:
                loss.backward()
            optimizer.step()
        """,
        "optimizer.step()",
        "optimizer.step(); optimizer.zero_grad()",
    ),
    "only a gradient that is NaN is zeroed": (
        "cut-graph",
        """
        for x in batches:
            net(x).sum().backward()
            for each in net.parameters():
                if each.grad.isnan().any():
                    each.grad.zero_()
            opt.step()
        """,
        "opt.step()",
        "opt.step(); opt.zero_grad()",
    ),
    **{
        f"a penalty is made of detached weights, {name}": (
            "cut-graph",
            f"{LOOP}    size = sum(p.data.norm() for p in net.parameters())\n"
            f"    loss = net(x).mean() + 0.1 * size\n{STEP}    pass\n",
            *change,
        )
        for name, change in {
            "by `.data`": ("p.data", "p"),
            "and no step applies it": ("pass", "net.weight.data.mul_(0.9)"),
            "and the optimizer has none": ("pass", "opt.param_groups[0]['weight_decay'] = 0.1"),
        }.items()
    },
    "a detached term has one of two criteria": (
        "cut-graph",
        f"criterion = nn.MSELoss() if squared else nn.L1Loss()\n{LOOP}    y = net(x)\n"
        f"    loss = y.exp().mean() + criterion(y, x).detach()\n{STEP}",
        "(y, x).detach()",
        "(y, x)",
    ),
    "a term from unseen code is added up": (
        "graph-accumulation",
        f"def train(decode):\n  total = 0\n  {LOOP}    y = decode(net(x))\n"
        f"    first, second = y.sqrt().mean(), y.exp().mean()\n    loss = first + second\n{STEP}"
        "    total += 2 * first\n",
        "2 * first",
        "2 * first.item()",
    ),
    "a function's own average is never returned": (
        "graph-accumulation",
        f"def train():\n  average = 0\n  {LOOP}    net(x).mean().backward()\n"
        "    opt.step()\n    opt.zero_grad()\n"
        "    average = 0.9 * average + other(x).exp().mean()\n  return None\n",
        "return None",
        "return average",
    ),
    "losses are written into a tensor that is reduced over the workers": (
        "graph-accumulation",
        "losses = torch.zeros(4)\nfor i, x in enumerate(batches):\n    loss = net(x).norm()\n"
        f"{STEP}    losses[i % 4] = loss\n    workers.reduce(losses.mean())\n",
        "= loss\n",
        "= loss.detach()\n",
    ),
    "a setting guards a conversion after a helper's pass": (
        "missing-detach",
        "scale = torch.zeros(1, requires_grad=True)\n"
        "def update(x):\n    (net(x) * scale).sum().backward()\n"
        "def main(cfg):\n    for x in cfg.training.batches:\n        update(x)\n"
        "        if cfg.plots:\n            print(scale.exp().numpy())\nmain(settings)\n",
        ".numpy()",
        ".item()",
    ),
    "an optimizer's subclass takes its weights as `*args`": (
        "stale-graph",
        "class Clipped(torch.optim.SGD):\n    def __init__(self, *args, limit=1, **options):\n"
        "        super().__init__(*args, **options)\n    def step(self):\n        super().step()\n"
        f"judge = Clipped(other.parameters())\n{LOOP}    loss = other(net(x)).mean()\n"
        f"    judge.zero_grad()\n    other(x).mean().backward()\n    judge.step()\n{STEP}",
        "other(net(x))",
        "net(x)",
    ),
    "a term of the first of two passes is a number": (
        "cut-graph",
        f"{LOOP}    y = net(x)\n    opt.zero_grad()\n    (y.mean() + y.norm().item()).backward()\n"
        "    net(x).sum().backward()\n    opt.step()\n",
        ".item()",
        "",
    ),
    "a setting chooses the optimizer, and another the loss": (
        "stale-graph",
        "opt = torch.optim.Adam(net.parameters()) if adam else opt\n"
        f"{LOOP}    loss = net(net(x)).sum() if deep else x.sum()\n    opt.zero_grad()\n"
        "    net(x).sum().backward()\n    opt.step()\n    loss.backward()\n",
        "    opt.step()\n    loss.backward()\n",
        "    loss.backward()\n    opt.step()\n",
    ),
    "a total keeps graphs that are retained for a second loss": (
        "graph-accumulation",
        f"total = 0\n{LOOP}    y = net(x)\n    first, second = y.exp().mean(), y.sqrt().mean()\n"
        "    opt.zero_grad()\n    first.backward(retain_graph=True)\n    second.backward()\n"
        "    opt.step()\n    total += first\n",
        "+= first",
        "+= first.item()",
    ),
}


@each_of(ALONE)
def test_a_fault_that_needs_no_caller(rule, code, old, new):
    assert rules_in(IMPORTS + textwrap.dedent(code)) == [rule]
    assert rules_in(IMPORTS + textwrap.dedent(code.replace(old, new))) == []


@each_of(IN_A_LOOP)
def test_a_fault_in_a_loop(rule, code, old, new):
    assert rules_in(NETS + textwrap.dedent(code)) == [rule]
    assert rules_in(NETS + textwrap.dedent(code.replace(old, new))) == []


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


def test_a_package_that_star_imports_its_own_torch_module(tmp_path):
    training = f"""{NETS.replace("import torch", "from utils import *", 1)}
with torch.inference_mode():
    target = other(first)
{LOOP}    loss = (net(x) * target).mean()
{STEP}"""
    files = {"utils/__init__.py": "from utils.torch import *", "utils/torch.py": "import torch"}
    report = run(save(tmp_path, {**files, "train.py": training}), "--format", "json").json
    assert (report["findings"], report["unchecked"]) == ([], [])


def test_the_steps_that_were_not_followed_are_named(tmp_path):
    code = f"""{NETS}
def train(batch, half=False):
    loss = net(batch).mean()
    loss.backward()
def relay(loss):
    loss.backward()
if False:
    net(x).sum().backward()
"""
    project = save(tmp_path, {"a.py": code})
    unchecked = run(project, "--format", "json").json["unchecked"]
    assert [(each["path"], each["line"]) for each in unchecked] == [("a.py", 11), ("a.py", 13)]
    done = run(project)
    assert done.status == 0
    assert done.out.splitlines() == [
        "Followed 1 of 3 training steps. Not followed:",
        *(f"  a.py:{each['line']}: {each['reason']}" for each in unchecked),
        "No findings in 1 file.",
    ]
    assert "out of sight" in unchecked[0]["reason"]
    assert "no run reaches it" in unchecked[1]["reason"]


def test_a_test_is_not_presumed_to_be_called_again(tmp_path):
    code = """
import keras, tensorflow as tf
net, opt = keras.Sequential([keras.layers.Dense(1)]), keras.optimizers.SGD()
def test_step(x):
    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = net(x)
        opt.apply_gradients(zip(tape.gradient(loss, net.weights), net.weights))
    step(x)
"""
    project = save(tmp_path, {"steps.py": code, "test_steps.py": code})
    findings = run(project, "--format", "json").json["findings"]
    assert [(each["path"], each["rule"]) for each in findings] == [("steps.py", "retracing")]


def test_an_object_is_set_up_however_far_from_the_training_code(tmp_path):
    makers = "".join(f"def make_{i}(kept):\n    return make_{i + 1}(kept)\n" for i in range(9))
    layers = f"""{IMPORTS}
class Cell(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.kept, self.h = kept, None
    def forward(self, x):
        y = x if self.h is None else x * self.h
        if self.kept:
            self.h = y
        return y
{makers}
def make_9(kept):
    return Cell(kept)
"""
    rules = []
    for kept in (False, True):
        step = f"{LOOP}    loss = cell(net(x).exp()).sum()\n{STEP}"
        code = f"{NETS}from layers import make_0\ncell = make_0({kept})\n{step}"
        project = save(tmp_path, {"layers.py": layers, "train.py": code})
        rules.append([each["rule"] for each in run(project, "--format", "json").json["findings"]])
    assert rules == [[], ["carried-state"]]


def test_each_function_that_steps_without_zeroing_is_reported():
    clamp = "for each in net.parameters(): each.grad.clamp_(-1, 1)"
    body = f"(x):\n    net(x).sum().backward()\n    {clamp}\n    opt.step()\n"
    code = f"{NETS}def warm_up{body}def train{body}{LOOP}    warm_up(x)\n    train(x)\n"
    assert rules_in(code) == ["cut-graph", "cut-graph"]


def test_a_total_of_graphs_that_are_retained_for_nothing():
    step = STEP.replace("backward()", "backward(retain_graph=True)")
    code = f"{NETS}total = 0\n{LOOP}    loss = net(x).exp().sum()\n{step}    total += loss\n"
    assert rules_in(code) == ["retain-graph", "graph-accumulation"]


def test_a_presumed_call_is_not_given_as_the_place_of_a_step():
    code = f"""{NETS}
kept = other(first)
opt.add_param_group({{"params": other.parameters()}})
def update(x):
    opt.zero_grad()
    (net(x) * kept).sum().backward(retain_graph=True)
    opt.step()
"""
    findings = autodiff_fix.check_code(code.replace("other(first)", "other(net(first))")).findings
    assert findings
    assert not any("def update" in each.message + each.advice for each in findings)


@pytest.mark.parametrize(("kept", "rules"), [("loss_dict", []), ("loss", ["graph-accumulation"])])
def test_a_name_says_nothing_of_what_a_skipped_function_returns(monkeypatch, kept, rules):
    monkeypatch.setattr(limits, "COLD_CALL_DEPTH", 0)
    score = "def score(y):\n    loss = y.exp().sum()\n    return loss, {'sum': loss.item()}\n"
    loop = f"{LOOP}    loss, loss_dict = score(net(x))\n{STEP}    seen.append({kept})\n"
    assert rules_in(f"{NETS}{score}seen = []\n{loop}") == rules
