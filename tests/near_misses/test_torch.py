import itertools

import pytest

import autodiff_fix
from autodiff_fix.interpreter.budget import Budget
from command_line import save
from near_misses.twins import NO_SAFE_FIX, changed, each_of, safeties

TORCH = """\
import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
"""
TERM_AS_NUMBER = f"""{TORCH}
for x, y in loader:
    opt.zero_grad()
    out = model(x)
    reg = out.pow(2).mean()
    loss = F.mse_loss(out, y)
    loss += 0.1 * reg.item()
    loss.backward()
    opt.step()
"""
METER = f"""{TORCH}
class Meter:
    total = 0
    def note(self, value):
        self.total += value * 2
losses, others = Meter(), Meter()
for x, y in loader:
    out = model(x)
    loss = F.mse_loss(out, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    losses.note(loss)
    others.note(loss - 1)
"""
NEVER_ZEROED = f"""{TORCH}
for x, y in loader:
    F.mse_loss(model(x), y).backward()
    opt.step()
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
REWRAPPED = f"""{TORCH}
for x, y in loader:
    fit = F.mse_loss(model(x), y)
    size = model(x).pow(2).mean()
    parts = [fit, size]
    loss = torch.tensor(parts, requires_grad=True)
    opt.zero_grad()
    loss.sum().backward()
    opt.step()
"""
TOTAL = f"""{TORCH}
total = 0
for x, y in loader:
    hinge = model(x).mean()
    opt.zero_grad()
    (F.mse_loss(model(x), y) + hinge).backward()
    opt.step()
    total += hinge
"""
STATE = f"""{TORCH}
start = nn.Parameter(torch.zeros(5, 1))
opt.add_param_group({{"params": [start]}})

def update(loss, step):
    opt.zero_grad()
    loss.backward()
    opt.step()

state = torch.zeros(5, 1)
for step, (x, y) in enumerate(loader):
    state = model(x + state)
    loss = F.mse_loss(state, y)
    update(loss, step)
"""
TRUNK_AND_HEAD = f"""{TORCH}
head = nn.Linear(1, 1)
head_opt = torch.optim.SGD(head.parameters(), lr=0.1)
for x, y in loader:
    features = model(x)
    head_opt.zero_grad()
    F.mse_loss(head(features), y).backward()
    opt.zero_grad()
    features.pow(2).mean().backward()
    opt.step()
    head_opt.step()
"""
RETAINED = f"""{TORCH}
x = torch.ones(5, 3, requires_grad=True)
out = model(x)

def slope(row):
    return torch.autograd.grad(out[row].sum(), x, retain_graph=True)[0].norm().item()

slope(0)
"""
WINDOW = f"""{TORCH}
state = torch.zeros(5, 1)
for t, (x, y) in enumerate(loader):
    state = model(x + state)
    if t % 3 == 2:
        opt.zero_grad()
        F.mse_loss(state, y).backward()
        opt.step()
"""
TWO_PASSES = f"""{TORCH}
for t, (x, y) in enumerate(loader):
    opt.zero_grad()
    out = model(x.requires_grad_())
    (slope,) = torch.autograd.grad(out.sum(), x)
    (F.mse_loss(out, y) + F.mse_loss(model(x + slope.sign()), y)).backward()
    opt.step()
"""
SHARED_OUTPUT = f"""{TORCH}
for t, (x, y) in enumerate(loader):
    opt.zero_grad()
    out = model(x)
    if t % 6 < 5: F.mse_loss(out, y).backward()
    if t % 6 == 4: out.abs().mean().backward()
    opt.step()
"""
BOTH_TRAIN = f"""{TORCH}
for x, y in loader:
    opt.zero_grad()
    out = model(x.requires_grad_())
    F.mse_loss(out, y).backward()
    F.l1_loss(out, 2 * y).backward()
    opt.step()
"""

ADDED = "    loss = F.mse_loss(out, y)\n"
CORRECT = {
    "the term's input is detached elsewhere": (
        TERM_AS_NUMBER,
        "(out, y)",
        "(model(-x), out.detach())",
    ),
    "another round starts the state": (
        WINDOW,
        "    state = model",
        "    if t % 3 == 0:\n        state = model(y)\n    state = model",
    ),
    "a baseline is subtracted": (TERM_AS_NUMBER, "loss += 0.1 *", "loss -= 0.1 *"),
    "a number scales the loss": (TERM_AS_NUMBER, "loss += 0.1 *", "loss = loss *"),
    "the gradients decay": (
        NEVER_ZEROED,
        "step()",
        "step()\n    for p in model.parameters(): p.grad.mul_(0.9)",
    ),
    "another round cuts the state": (
        WINDOW,
        "    state = model",
        "    if t % 3 == 0:\n        state = state.detach()\n    state = model",
    ),
    "map cuts the state": (
        STATE,
        "    update(loss, step)\n",
        "    update(loss, step)\n    list(map(torch.Tensor.detach_, [state]))\n",
    ),
    "the remainders exclude each other": (SHARED_OUTPUT, "== 4", "== 5"),
    "a stable log-sum-exp": (
        TERM_AS_NUMBER,
        "F.mse_loss(out, y)",
        "(out - reg.item()).exp().sum().log()",
    ),
    "a straight-through value": (TERM_AS_NUMBER, "0.1 * reg.item()", "reg.item() - loss.item()"),
    "a hook zeroes": (
        NEVER_ZEROED,
        "for x",
        "opt.register_step_post_hook(lambda each, *_: each.zero_grad())\nfor x",
    ),
    "apply zeroes": (NEVER_ZEROED, "step()", "step()\n    model.apply(lambda m: m.zero_grad())"),
    "del zeroes": (NEVER_ZEROED, "step()", "step()\n    for p in model.parameters(): del p.grad"),
    "a sort key repeats the pass": (RETAINED, "slope(0)", "sorted(range(5), key=slope)"),
    "unseen code repeats the pass": (RETAINED, "slope(0)", "pool.map(slope, range(5))"),
    "a key follows a plain call": (RETAINED, "slope(0)", "slope(0)\nmax(range(5), key=slope)"),
}
UNCERTAIN = {
    "the first pass probes an input": (BOTH_TRAIN, "    F.l1", "    print(x.grad)\n    F.l1"),
    "the shared output is a target": (BOTH_TRAIN, "(out, 2 * y)", "(model(x / 2), out)"),
    "a mask mixes the start in": (
        STATE,
        "    update(loss, step)\n",
        "    update(loss, step)\n    state = torch.where(y > 0, start, state)\n",
    ),
    "the carried value is the prediction": (
        STATE,
        "state = model(x + state)\n    loss = F.mse_loss(state, y)",
        "old, state = state, model(x)\n    loss = F.mse_loss(old, y + 0.9 * state)",
    ),
    "the term's input changes in place": (TERM_AS_NUMBER, ADDED, "    out += y\n" + ADDED),
    "an activation works in place": (
        TERM_AS_NUMBER,
        ADDED,
        "    out = nn.ReLU(inplace=True)(out)\n" + ADDED,
    ),
    "its input changes just before the pass": (
        TERM_AS_NUMBER,
        "(out, y)\n    loss += 0.1 * reg.item()\n",
        "(out + 1, y)\n    loss += 0.1 * reg.item()\n    out *= 5\n",
    ),
    "the term's weights change": (
        TERM_AS_NUMBER,
        "    out = model(x)\n    reg = out.pow(2).mean()\n",
        "    reg = model[0].weight.pow(2).sum()\n"
        "    with torch.no_grad():\n        model[0].weight.clamp_(-1, 1)\n"
        "    out = model(x)\n",
    ),
    "the term has axes": (TERM_AS_NUMBER, ".mean()", ".mean(0, keepdim=True)"),
    "the term starts with an axis": (TERM_AS_NUMBER, "reg = ", "reg = torch.zeros(1) + "),
    "the gradients are read after the step": (
        NEVER_ZEROED,
        "opt.step()",
        "opt.step()\n    print(nn.utils.clip_grad_norm_(model.parameters(), 1e9))",
    ),
    "one pass serves two steps": (NEVER_ZEROED, "opt.step()", "for _ in range(2): opt.step()"),
    "another optimizer has a layer": (
        NEVER_ZEROED,
        "opt.step()",
        "opt.step()\n    torch.optim.SGD(model[2].parameters(), lr=0.1).step()",
    ),
    "the list holds a number": (REWRAPPED, "[fit, size]", "[fit, 0.0]"),
    "the list mixes shapes": (REWRAPPED, "size = ", "size = torch.zeros(1) + "),
    "the list may be empty": (REWRAPPED, "[fit, size]", "[e for e in (fit, size) if e > 1]"),
    "the value may be a number": (REWRAPPED, "[fit, size]", "max(0.0, fit - size)"),
    "the copy's gradient is read": (REWRAPPED, "step()", "step()\n    print(loss.grad)"),
    "a hinge may be a number": (TOTAL, "model(x).mean()", "max(0, model(x).mean())"),
    "a sum may be empty": (TOTAL, "model(x).mean()", "sum(model(a) for a in x if a[0] > 1)"),
    "the state restarts from weights": (
        STATE,
        "    update(",
        "    if done(y):\n        state = start\n    update(",
    ),
    "the helper skips passes": (
        STATE,
        "    opt.zero",
        "    if step % 2:\n        return\n    opt.zero",
    ),
    "the head's optimizer has a layer of the trunk": (
        TRUNK_AND_HEAD,
        "head_opt = torch.optim.SGD(head.parameters(),",
        "opt = torch.optim.SGD(model[0].parameters(), lr=0.1)\n"
        "head_opt = torch.optim.SGD([*head.parameters(), *model[2].parameters()],",
    ),
}
NEEDS_GRAPH = {
    "its gradient is kept": (GAN, "+ 0.1\n", "+ 0.1\n    noisy.retain_grad()\n"),
    "a reentrant checkpoint takes it": (GAN, "model(noisy)", "checkpoint(model, noisy)"),
}


@each_of(CORRECT)
def test_a_correct_twin_gets_no_finding(twin):
    assert safeties(changed(*twin)) == []


@each_of(UNCERTAIN)
def test_an_uncertain_twin_is_reported_without_a_safe_fix(twin):
    assert safeties(changed(*twin)) in NO_SAFE_FIX


@each_of(NEEDS_GRAPH)
def test_a_tensor_that_must_require_a_gradient_is_not_detached(twin):
    assert ".detach()" in autodiff_fix.fix_code(GAN).code
    code = changed(*twin)
    assert safeties(code)
    assert ".detach()" not in autodiff_fix.fix_code(code).code


@pytest.mark.parametrize("other", ["time.time() - start", "accuracy(out, y)", "options.rate"])
def test_what_another_caller_may_give_as_a_number_is_not_detached(other):
    assert "value.detach()" in autodiff_fix.fix_code(METER).code
    fixed = autodiff_fix.fix_code(changed(METER, "loss - 1", other)).code
    assert "losses.note(loss.detach())" in fixed
    assert fixed.count("detach") == 1


def test_a_round_that_the_budget_skips_does_not_cost_the_fix(monkeypatch):
    code = f"""{TORCH}
def measure(x, y):
    out = model(x)
    return F.mse_loss(out, y), out.abs().mean()
total = 0
for epoch in range(epochs):
    for x, y in loader:
        loss, size = measure(x, y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        total += size
"""
    calls = itertools.count()
    monkeypatch.setattr(
        Budget, "reason_not_to_follow", lambda *_, **__: "spent" * (next(calls) >= 2)
    )
    assert "total += size.detach()" in autodiff_fix.fix_code(code).code
    assert next(calls) > 2


def test_a_judges_loss_is_not_let_through_to_a_network_with_two_heads():
    code = f"""{TORCH}
heads = torch.nn.ModuleList([torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)])
judge = torch.nn.Linear(1, 1)
opt = torch.optim.SGD([*model.parameters(), *heads.parameters()], lr=0.1)
judge_opt = torch.optim.SGD(judge.parameters(), lr=0.1)
for x, y in loader:
    opt.zero_grad()
    judge_opt.zero_grad()
    hidden = model(x).tanh()
    first, second = heads[0](hidden), heads[1](hidden)
    F.mse_loss(first + second, y).backward()
    judge(second).mean().backward()
    opt.step()
    judge_opt.step()
"""
    assert safeties(code) == ["unsafe"]
    assert safeties(code.replace("judge(second)", "second")) == ["safe"]


def test_a_meter_is_followed_though_the_budget_is_spent(monkeypatch, tmp_path):
    meter = """
class Meter:
    def __init__(self):
        self.reset()
    def reset(self):
        self.sum = 0
    def update(self, value):
        self.sum += value
"""
    code = f"""{TORCH}
from meters import Meter
{"ready = True; " * 120}
losses = Meter()
for x, y in loader:
    loss = F.mse_loss(model(x), y)
    opt.zero_grad(); loss.backward(); opt.step()
    losses.update(loss)
"""
    monkeypatch.setattr(Budget, "allow_for", lambda budget, _: setattr(budget, "allowed", 100))
    save(tmp_path, {"pyproject.toml": "", "meters.py": meter, "train.py": code})
    [finding] = autodiff_fix.check_paths(tmp_path).findings
    assert finding.rule == "graph-accumulation"


def test_a_model_is_not_built_again_to_repeat_what_it_computed():
    code = f"""{TORCH}
class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Linear(3, 3)
        self.scale = self.inner(torch.ones(3)).exp()
net = Scaled()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x, y in loader:
    opt.zero_grad()
    (net.scale * x).sum().backward()
    opt.step()
"""
    assert safeties(code) == [None]


def test_a_graph_is_not_safely_kept_across_the_step_of_an_unseen_optimizer():
    code = f"""{TORCH}
class Fair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.estimator = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
        self.G = torch.nn.Linear(3, 3)
        self.adv = torch.nn.Linear(3, 1)
    def optimize(self, x):
        self.optimizer_G.zero_grad()
        score, h = self.estimator(x), self.G(x)
        (score * h).mean().backward()
        self.optimizer_G.step()
        self.optimizer_A.zero_grad()
        (self.adv(h.detach()) * score).mean().backward()
        self.optimizer_A.step()
fair = Fair()
elsewhere = torch.optim.SGD(fair.estimator.parameters(), lr=0.1)
for x, y in loader:
    fair.optimize(x)
"""
    assert safeties(code) == ["unsafe"]


@pytest.mark.parametrize(
    ("term", "safety"),
    [
        ("penalty = model(x).exp().sum()", "safe"),
        ("penalty = sum(model(x * i).exp().sum() for i in range(count))", "safe"),
        ("penalty = sum(model(each).exp().sum() for each in extras)", "unsafe"),
        ("penalty = 0\n    for each in extras: penalty += model(each).exp().sum()", "unsafe"),
        ("_, penalty = encoder(x)", "unsafe"),
        ("_, penalty = encoder(x); print(penalty.item())", "safe"),
    ],
)
def test_what_may_be_a_plain_number_is_not_safely_detached(term, safety):
    code = f"""{TORCH}
total = 0
for x, y in loader:
    {term}
    opt.zero_grad(); (F.mse_loss(model(x), y) + penalty).backward(); opt.step()
    total += penalty
"""
    assert safeties(code) == [safety]


@pytest.mark.parametrize(("caller", "safety"), [("", "unsafe"), ("update(torch.ones(3))", "safe")])
def test_a_callers_input_may_need_the_retained_graph(caller, safety):
    code = f"""{TORCH}
def update(context):
    opt.zero_grad()
    model(context).sum().backward(retain_graph=True)
    opt.step()
{caller}
"""
    assert safeties(code) == [safety]


def test_two_networks_that_teach_each_other_keep_no_graph_safely():
    code = f"""{TORCH}
peer = nn.Sequential(nn.Linear(3, 1), nn.Tanh())
peer_opt = torch.optim.SGD(peer.parameters(), lr=0.1)
for x, y in loader:
    opt.zero_grad(); peer_opt.zero_grad()
    own, other = model(x), peer(x)
    ((own - y) ** 2 + (own - other) ** 2).mean().backward()
    ((other - y) ** 2 + (other - own) ** 2).mean().backward()
    opt.step(); peer_opt.step()
"""
    assert safeties(code) == ["unsafe"]
    joint = "opt.add_param_group({'params': peer.parameters()})\nfor x, y in loader"
    code = code.replace("for x, y in loader", joint).replace("; peer_opt.", "#")
    assert safeties(code) == ["safe"]


def test_no_graph_is_safely_kept_for_a_judge_that_may_need_none():
    code = f"""{TORCH}
near, far = nn.Linear(1, 1), nn.Linear(1, 1)
others = [torch.optim.SGD(near.parameters()), torch.optim.SGD(far.parameters())]
for x, y in loader:
    for each in [opt, *others]: each.zero_grad()
    out = model(x)
    F.mse_loss(out, y).backward()
    near(out).mean().backward()
    far(out).mean().backward()
    for each in [opt, *others]: each.step()
"""
    assert set(safeties(code)) == {"unsafe"}


@pytest.mark.parametrize("joined", ["np.array([-e for e in terms]).sum()", "np.mean(terms)"])
def test_terms_that_numpy_makes_a_loss_of_are_not_detached(joined):
    code = f"""{TORCH}
import numpy as np
for episode in loader:
    terms = [model(x).sum() for x in episode]
    loss = {joined}
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
    [finding] = autodiff_fix.check_code(code).findings
    assert (finding.rule, finding.fix) == ("missing-detach", None)


@pytest.mark.parametrize(
    "write",
    [
        "grid[i].add_(shared)",
        "grid[i][:] = shared",
        "grid.view(-1).index_add_(0, places, shared)",
        "grid.T[i] = shared",
        "torch.narrow(grid, 0, i, 1).copy_(shared)",
        "row = grid[i]; row.add_(shared)",
        "fill(grid)",
        "grid.flatten()[:] = shared",
        "torch._foreach_add_([grid], [shared])",
        "grid = functools.reduce(lambda total, _: total + shared, places, grid)",
        "grid = math.prod([grid, shared])",
        "grid = grid.new(shared)",
        "grid = next(iter(map(lambda row: row + shared, [grid])))",
        "parts = {'grid': grid}; parts |= {'grid': shared}; grid = parts['grid']",
        "grid = eval('shared') * 2",
        "exec('grid[0] = shared')",
        "grid = locals().get(name, grid) * 2",
    ],
)
def test_a_graph_that_two_passes_share_indirectly_stays_retained(write):
    code = f"""{TORCH}
import functools, math
shared = model(torch.ones(3)).exp()
def fill(rows):
    rows[1:] = shared
def filled():
    grid = torch.zeros(3, 3)
    for i in range(count):
        {write}
    return grid
model(filled()).sum().backward(retain_graph=True)
filled().sum().backward()
"""
    assert safeties(code) == []
    assert safeties(code.replace(write, "pass")) == ["safe"]


def test_a_memory_that_is_written_in_two_statements_is_one_fault():
    code = f"""{TORCH}
memory = torch.ones(1)
for x in loader:
    out = model(x)
    memory = memory * (1 - out.sigmoid())
    memory = memory + out
    opt.zero_grad()
    (out * memory.detach()).sum().backward()
    opt.step()
"""
    assert safeties(code) == ["safe"]


def test_a_skipped_call_replaces_what_the_last_one_kept(monkeypatch):
    code = f"""{TORCH}
class Router(nn.Module):
    def forward(self, x):
        self.spread = model(x).exp().sum()
router = Router()
for x in loader:
    router(x)
    opt.zero_grad()
    (model(x).sum() + router.spread).backward()
    opt.step()
"""
    calls = itertools.count()
    monkeypatch.setattr(
        Budget, "reason_not_to_follow", lambda *_, **__: "spent" * (next(calls) >= 1)
    )
    assert safeties(code) == []
    assert next(calls) > 1


@pytest.mark.parametrize("call", ["render()", "render(step)"])
def test_a_callers_closure_may_need_the_retained_graph(call):
    code = f"""
import torch
def optimize(loss_func, render, optimizer):
    for step in range(300):
        loss = loss_func({call})
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()
"""
    assert safeties(code) == []
    own = "weights = torch.ones(2, requires_grad=True)\n    for step"
    assert safeties(code.replace("for step", own).replace(f"loss_func({call})", "weights.sin()"))


EPOCH = f"""{TORCH}
def train(learns):
    total = 0
    for x in loader:
        loss = model(x).exp().sum()
        opt.zero_grad(); loss.backward(); opt.step()
        total += loss
    return total
train(True)
def resume(job):
    return job.train(False)
"""


def test_a_total_of_spent_graphs_is_of_no_use_to_an_unseen_caller():
    assert safeties(EPOCH) == ["safe"]
    assert safeties(EPOCH.replace("opt.zero_grad();", "if learns: opt.zero_grad();")) == ["unsafe"]
    assert safeties(EPOCH.replace("backward()", "backward(retain_graph=not learns)")) == ["unsafe"]


def test_what_is_sent_backward_is_no_number():
    terms = "loss = 0\n        if learns: loss = model(x).exp().sum()"
    code = EPOCH.replace("loss = model(x).exp().sum()", terms).replace("train(True)", "train(a)")
    assert safeties(code) == ["safe"]
    assert safeties(code.replace("opt.zero_grad();", "if learns: opt.zero_grad();")) == [None]
