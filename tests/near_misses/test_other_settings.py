"""A fix must hold for a branch that a setting switches off today."""

import pytest

import autodiff_fix
from near_misses.pieces import IMPORTS, LOOP, NETS, STEP
from near_misses.twins import safeties

# Only where it is made can `extra` be detached, since it may be a number.
PENALTY = f"""{NETS}total = 0
def joined(loss):
    if False: pass  # in a helper
    return loss
{LOOP}    y, extra = net(x), 0
    if late: extra = y.exp().mean()
    terms = [y.sin().mean()]
    if False: pass  # before the sum
    loss = joined(sum(terms))
    if False: pass  # before the pass
{STEP}    total += extra
"""
HISTORY = PENALTY.replace("total = 0", "total = []").replace("total += ", "total += [y.cos()]  # ")
TWO_MODELS = f"""{IMPORTS}
first, second = nn.Linear(2, 2), nn.Linear(2, 2)
first_opt, weights = torch.optim.SGD(first.parameters()), list(second.parameters())
if False: pass  # before the optimizer
opt = torch.optim.SGD(weights)
if False: pass  # after the optimizer
{LOOP}    y = first(x)
    first_opt.zero_grad(); y.exp().sum().backward()
    if False: pass  # between the passes
    first_opt.step()
    loss = second(y).sum()
{STEP}    if False: pass  # after the step
"""
RETAINED = f"""{NETS}state, prior = torch.zeros(2), other(first).exp()
if False: pass  # before the loop
{LOOP}    y = net(x + state).exp()
    loss = y.sum()
    if False: pass  # before the pass
    opt.zero_grad(); loss.backward(retain_graph=True)
    again = net(x).sum()
    if False: pass  # between the passes
    again.backward()
"""
NEVER_ZEROED = f"""{NETS}{LOOP}    net(x).sum().backward()
    opt.step()
    if False: pass  # after the step
"""


def switched_off(code, place, statement):
    assert f"pass  # {place}" in code
    return code.replace(f"pass  # {place}", statement)


@pytest.mark.parametrize(
    ("code", "place", "statement"),
    [
        (PENALTY, "before the pass", "loss = loss + extra"),
        (PENALTY, "before the pass", "scaled = 2 * extra; loss += scaled"),
        (PENALTY, "before the pass", "extra.backward(retain_graph=True)"),
        (PENALTY, "before the sum", "terms.append(extra)"),
        (PENALTY, "in a helper", "return loss + extra"),
        (HISTORY, "before the pass", "loss = loss + total[-1].sum()"),
        (TWO_MODELS, "before the optimizer", "weights += first.parameters()"),
        (TWO_MODELS, "after the optimizer", "opt.add_param_group({'params': first.parameters()})"),
        (TWO_MODELS, "after the step", "first_opt.step()"),
        (RETAINED, "before the pass", "loss = loss + prior.sum()"),
        (RETAINED, "before the pass", "state = y"),
        (RETAINED, "before the loop", "state = prior"),
        (RETAINED, "between the passes", "again = again + y.sum()"),
        (NEVER_ZEROED, "after the step", "print(net.weight.grad.norm())"),
    ],
    ids=lambda value: value[:40] * ("\n" not in value),
)
def test_a_branch_that_needs_what_the_fix_takes_away(code, place, statement):
    assert safeties(code) == ["safe"]
    assert "safe" not in safeties(switched_off(code, place, statement))


@pytest.mark.parametrize(
    ("code", "place", "statement"),
    [
        (PENALTY, "before the pass", "print(extra, total)"),
        (PENALTY, "before the pass", "loss = loss + y.abs().sum()"),
        (TWO_MODELS, "before the optimizer", "first_opt = torch.optim.Adam(first.parameters())"),
        (TWO_MODELS, "between the passes", "first_opt.step()"),
        (RETAINED, "before the pass", "loss = loss + y.sin().sum()"),
    ],
    ids=lambda value: value[:40] * ("\n" not in value),
)
def test_a_branch_that_does_not(code, place, statement):
    assert safeties(switched_off(code, place, statement)) == ["safe"]


def test_a_total_is_detached_where_it_is_added_up():
    code = f"""{NETS}
def train(whole):
    total = 0
    for x in loader:
        y = net(x)
        errors = y.square().mean(0)
        opt.zero_grad()
        if whole:
            errors.mean().backward()
        else:
            y.sin().mean().backward()
        opt.step()
        total += errors
    return total.item()
train(False)
unknown.train()
"""
    assert autodiff_fix.fix_code(code).code == code.replace("+= errors", "+= errors.detach()")


TRAINER = f"""{NETS}
class Trainer:
    def score(self, y, parts):
        return y.sin().mean()
    def fit(self):
        total = 0
        for x in loader:
            y, extra = net(x), 0
            if late: extra = y.exp().mean()
            loss = self.score(y, None)
            opt.zero_grad(); loss.backward(); opt.step()
            total += extra
class Penalized(Trainer):
    def score(self, y, parts):
        return y.sin().mean() + self.extra
Trainer().fit()
"""


@pytest.mark.parametrize(
    "use",
    [
        "loss = self.score(y, extra)",
        "self.extra = extra; loss = self.score(y, None)",
        "key, parts = 'a', {'a': y.sin().mean(), 'b': extra}; loss = parts[key]",
    ],
)
def test_another_subclass_or_key_may_train_on_it(use):
    assert safeties(TRAINER) == ["safe"]
    assert safeties(TRAINER.replace("loss = self.score(y, None)", use)) == ["unsafe"]
