"""An advantage that weights a log-probability must not train its baseline."""

import pytest

from near_misses.pieces import IMPORTS, STEP
from near_misses.twins import rules_in, safeties

AGENT = f"""{IMPORTS}
torch.manual_seed(0)
actor, critic = nn.Linear(4, 2), nn.Linear(4, 1)
opt = torch.optim.SGD([*actor.parameters(), *critic.parameters()], lr=0.0)
for _ in range(2):
    state, returns = torch.ones(3, 4), torch.ones(3)
    dist, value = torch.distributions.Categorical(logits=actor(state)), critic(state).squeeze()
    log_prob = dist.log_prob(torch.zeros(3))
    advantage = returns - value
    loss = -(log_prob * advantage).mean() + advantage.square().mean()
{STEP}"""
TERM = "(log_prob * advantage)"
TERMS = [
    TERM,
    "((log_prob - log_prob.detach()).exp().clamp(0.8, 1.2) * advantage)",
    "(actor(state).log_softmax(1)[:, 0] * ((advantage - 1) / 2))",
]


@pytest.mark.parametrize("term", TERMS)
def test_the_critic_gets_more_than_its_own_gradient_until_the_advice_is_taken(term):
    def has_only_its_own_gradient(code):
        exec(code, names := {})
        return names["critic"].bias.grad.allclose(-2 * names["advantage"].mean())

    faulty = AGENT.replace(TERM, term)
    advised = AGENT.replace(TERM, term.replace("advantage", "advantage.detach()"))
    assert (rules_in(faulty), safeties(faulty)) == (["missing-detach"], [None])
    assert not has_only_its_own_gradient(faulty)
    assert rules_in(advised) == []
    assert has_only_its_own_gradient(advised)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("returns - value", "returns - value.detach()"),
        (", *critic.parameters()", ""),
        (TERM, "(log_prob.exp() * (log_prob - returns))"),
        (TERM, "(log_prob + advantage)"),
        ("    opt.step()", "    critic.zero_grad(); opt.step()"),
    ],
)
def test_no_baseline_is_stepped_with_the_policy_s_gradient(old, new):
    assert old in AGENT
    assert "missing-detach" not in rules_in(AGENT.replace(old, new))


def test_an_unseen_model_gives_what_is_called_a_log_probability():
    code = f"""{IMPORTS}
def update(model, opt, states, actions, returns):
    values, log_probs = model.evaluate(states, actions)
    loss = -(log_probs * (returns - values)).mean() + (returns - values).square().mean()
{STEP}"""
    assert rules_in(code) == ["missing-detach"]
    assert rules_in(code.replace("log_probs", "weights")) == []
