"""Code as projects write it: with guards, helpers and set-up round its training step."""

import textwrap

import pytest

import autodiff_fix
from autodiff_fix.execution import limits
from command_line import run, save
from near_misses.pieces import IMPORTS, LOOP, NETS, STEP, each_of
from near_misses.twins import rules_in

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
    "a Dice term takes the likeliest class": (
        "cut-graph",
        "def dice_loss(y, x):\n    y = y.argmax(1)\n    return 1 - (y * x).sum() / y.sum()\n"
        f"{LOOP}    y = net(x)\n    loss = y.exp().mean() + 0.5 * dice_loss(y, x)\n{STEP}",
        "argmax",
        "softmax",
    ),
    "a term thresholds the prediction": (
        "cut-graph",
        f"{LOOP}    y = net(x)\n    area_loss = (y > 0.5).float().mean()\n"
        f"    loss = y.exp().mean() + area_loss\n{STEP}",
        "(y > 0.5)",
        "y.sigmoid()",
    ),
    "a perceptual term is computed without gradients": (
        "cut-graph",
        f"{LOOP}    y = net(x)\n    with torch.no_grad():\n        seen = other(y)\n"
        f"    loss = y.exp().mean() + nn.functional.l1_loss(seen, x)\n{STEP}",
        "no_grad",
        "enable_grad",
    ),
    "the project's optimizer takes a server's weights": (
        "cut-graph",
        "class Proximal(torch.optim.Optimizer):\n    def step(self, centre):\n"
        "        for p, c in zip(self.param_groups[0]['params'], centre):\n"
        "            p.data = p.data - 0.1 * (p.grad + p.data - c)\n"
        f"opt = Proximal(net.parameters())\n{LOOP}    net(x).mean().backward()\n"
        "    opt.step(server)\n",
        "opt.step(server)",
        "opt.step(server); opt.zero_grad()",
    ),
}


@each_of(IN_A_LOOP)
def test_a_fault_in_a_loop(rule, code, old, new):
    assert rules_in(NETS + textwrap.dedent(code)) == [rule]
    assert rules_in(NETS + textwrap.dedent(code.replace(old, new))) == []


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


@pytest.mark.parametrize("home", ["", "code/"])
def test_a_needless_init_file_does_not_hide_the_modules_beside_it(tmp_path, home):
    memory = f"""{IMPORTS}
class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = 0
    def note(self, loss):
        self.total += loss
"""
    step = f"{LOOP}    loss = net(x).exp().sum()\n{STEP}    memory.note(loss)\n"
    agent = f"{NETS}from common.memory import Memory\nmemory = Memory()\n{step}"
    files = {"common/memory.py": memory, "agents/agent.py": agent}
    files |= dict.fromkeys(["__init__.py", "agents/__init__.py"], "")
    files = {home + name: text for name, text in files.items()}
    report = run(save(tmp_path, {"pyproject.toml": "", **files}), "--format", "json").json
    assert [each["rule"] for each in report["findings"]] == ["graph-accumulation"]


@pytest.mark.parametrize(
    ("body", "rules"),
    [
        ("print(options.skip_zero_grad)", ["cut-graph"]),
        ("for each in weights: each.grad.data.zero_()", []),
        ("for each in weights: each.grad = None", []),
    ],
)
def test_only_a_skipped_function_that_zeroes_may_have_zeroed(monkeypatch, body, rules):
    monkeypatch.setattr(limits, "COLD_CALL_DEPTH", 0)
    step = "    net(x).mean().backward()\n    opt.step()\n    finish()\n"
    assert rules_in(f"{NETS}def finish():\n    {body}\n{LOOP}{step}") == rules


def test_a_helper_of_tests_is_not_presumed_to_be_called_again(tmp_path):
    code = f"""{IMPORTS}
def step(net, opt):
    net(torch.ones(2)).sum().backward()
    opt.step()
def test_one_step():
    net = nn.Linear(2, 2)
    step(net, torch.optim.SGD(net.parameters()))
"""
    adapting = code.replace("test_one_step()", "test_with(data)")
    project = save(tmp_path, {"test_steps.py": code, "test_time.py": adapting})
    findings = run(project, "--format", "json").json["findings"]
    assert [(each["path"], each["rule"]) for each in findings] == [("test_time.py", "cut-graph")]


def test_past_a_limit_only_the_tests_that_train_by_themselves_are_run(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS_PER_TEST_FILE", 0)
    library = f"{NETS}def learn():\n    net(x).sum().backward()\n"
    own = "def test_own():\n    y = net(x).exp().sum()\n    y.backward()\n    y.backward()\n"
    tests = f"from library import learn, net, x\ndef test_learn():\n    learn()\n{own}"
    project = save(tmp_path, {"library.py": library, "test_library.py": tests})
    (finding,) = autodiff_fix.check_paths([project]).findings
    assert finding.rule == "second-backward"
    project = save(tmp_path, {"test_library.py": tests.replace(own, "")})
    assert "test_library.py:2" in run(project, "--verbose", "--no-cache").err
    looping = tests.replace(own, "").replace("    learn()", "    for _ in x: learn()")
    project = save(tmp_path, {"test_library.py": looping})
    assert "test_library.py:2" not in run(project, "--verbose", "--no-cache").err
