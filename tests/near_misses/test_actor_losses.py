"""The critic's value of a new action must keep its graph, unless it only weighs a score."""

import pytest

from near_misses.pieces import IMPORTS, NETS, STEP
from near_misses.twins import rules_in

SAC = f"""{IMPORTS}
actor, critic = nn.Linear(2, 2), nn.Linear(4, 1)
opt = torch.optim.Adam(actor.parameters())
for state in batches:
    choices = torch.distributions.Normal(actor(state), 1.0)
    action = choices.rsample()
    log_prob = choices.log_prob(action).sum(1)
    value = critic(torch.cat([state, action], 1))
    actor_loss = (0.2 * log_prob - value).mean()
    opt.zero_grad()
    actor_loss.backward()
    opt.step()
"""
CUTS = [
    ("- value)", "- value.detach())"),
    ("[state, action]", "[state, action.detach()]"),
    ("    value = critic", "    with torch.no_grad(): value = critic"),
]


@pytest.mark.parametrize(("old", "new"), CUTS)
def test_a_value_without_a_graph_is_a_useless_term(old, new):
    assert rules_in(SAC) == []
    assert rules_in(SAC.replace(old, new)) == ["cut-graph"]


@pytest.mark.parametrize(
    "loss",
    [
        "log_prob * (log_prob - value).detach()",
        "-log_prob * value.detach() - value.detach()",
        "0.2 * log_prob - value / value.abs().mean().detach()",
        "0.2 * log_prob - (value - value.detach())",
        "0.2 * log_prob - value + critic(state).detach()",
    ],
)
def test_it_may_weigh_a_score_or_be_a_baseline(loss):
    assert rules_in(SAC.replace("0.2 * log_prob - value", loss)) == []


def test_actions_that_are_cut_off_by_mistake_keep_their_graph():
    code = f"""{NETS}for x in batches:
    actions = torch.zeros(4, 2 * agents)
    for i in range(agents):
        actions[:, i] = net(x[:, i])
    loss = -other(actions).mean().detach()
{STEP}"""
    assert rules_in(code) == ["cut-graph"]
