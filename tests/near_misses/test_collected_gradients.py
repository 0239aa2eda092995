"""Loops that read `.grad` after each pass, and take no step."""

import pytest

from near_misses.pieces import LOOP, NETS
from near_misses.twins import rules_in

PASS = "    net(x).exp().sum().backward()\n"
EACH = "    for name, weight in net.named_parameters():\n        "
COLLECTED = {
    "a Fisher matrix": f"fisher = make()\n{LOOP}{PASS}{EACH}fisher[name] += weight.grad ** 2\n",
    "a sum written out": f"total = 0\n{LOOP}{PASS}{EACH}total = total + weight.grad.abs()\n",
    "a sum in place": f"total = make()\n{LOOP}{PASS}{EACH}total[name].add_(weight.grad.abs())\n",
    "a part of a model": f"kept = []\n{LOOP}{PASS}{EACH}kept.append(weight.grad + 0)\n".replace(
        "net.named", "wrapper.inner.named"
    ),
    "a list": f"kept = []\n{LOOP}{PASS}{EACH}kept.append(weight.grad.clone())\n",
    "from a helper": f"def slopes(x):\n{PASS}    return [p.grad + 0 for p in net.parameters()]\n"
    "kept = [slopes(x) for x in loader]\n",
}
JACOBIAN = """
x, rows = torch.ones(2, requires_grad=True), torch.zeros(size, 2)
y = net(x)
for k in range(size):
    y[k].backward(retain_graph=True)
    rows[k] = x.grad
"""
MEANT = {
    "only the last reading is kept": f"kept = {{}}\n{LOOP}{PASS}{EACH}kept[name] = weight.grad\n",
    "a list for each round": f"{LOOP}{PASS}    kept = []\n{EACH}kept.append(weight.grad.clone())\n",
    "a norm that is printed": f"{LOOP}{PASS}    size = 0\n{EACH}size += weight.grad.norm()\n",
    "the sum is watched, and then applied": f"{COLLECTED['a list']}opt.step()\n",
    "the last reading is taken off": "rows, last = [], torch.zeros(2)\n"
    + JACOBIAN.replace("rows[k] = x.grad", "now = x.grad + 0; rows[k] = now - last; last = now"),
    "a new leaf for each pass": f"kept = []\n{LOOP}    x = x.detach().requires_grad_()\n{PASS}"
    "    kept.append(x.grad)\n",
    "a tensor that unseen code replaces": f"kept = []\n{LOOP}    world.run(x).backward()\n"
    "    kept.append(world.state.grad)\n",
    "a helper that is out of sight zeroes": COLLECTED["a list"].replace(
        PASS, f"    zero_gradients(net)\n{PASS}"
    ),
}


@pytest.mark.parametrize("code", COLLECTED.values(), ids=COLLECTED)
def test_each_reading_holds_the_earlier_ones(code):
    assert rules_in(NETS + code) == ["cut-graph"]
    assert rules_in(NETS + code.replace(PASS, f"    net.zero_grad()\n{PASS}")) == []


def test_the_rows_of_a_jacobian():
    assert rules_in(NETS + JACOBIAN) == ["cut-graph"]
    assert rules_in(f"{NETS}{JACOBIAN}    x.grad = None\n") == []


@pytest.mark.parametrize("code", MEANT.values(), ids=MEANT)
def test_the_sum_is_meant_or_does_not_arise(code):
    assert rules_in(NETS + code) == []
