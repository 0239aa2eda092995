"""Code as projects write it: with its loop out of sight, behind guards, or a model alone."""

import textwrap

import pytest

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
