"""Right repairs that differ from the reference in form, and code that is too large to run whole."""

from dataclasses import replace

import pytest

from autodiff_fix.findings import Reference
from verify.pairs import Pair, options
from verify.test_processes import doing

ACTOR_CRITIC = Pair(
    "stale-graph",
    """
    import torch
    from torch import nn
    actor = nn.Linear(3, 4)
    critic = nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 1))
    actor_opt = torch.optim.SGD(actor.parameters(), lr=0.1)
    critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
    def objective(x):
        mean, spread = actor(x).chunk(2, 1)
        return critic(torch.distributions.Normal(mean, spread.exp()).rsample()).mean()
    for _ in range(4):
        x = torch.randn(5, 3)
        loss = objective(x)  # first
        critic_opt.zero_grad(); critic(x[:, :2]).square().mean().backward(); critic_opt.step()
        actor_opt.zero_grad(); loss.backward()  # late
        actor_opt.step()
        print(loss.item())
    """,
    {"actor_opt.zero_grad(); loss": "loss = objective(x); actor_opt.zero_grad(); loss"},
    Reference.RECOMPUTED,
)
BACKWARD_FIRST = {
    "actor_opt.zero_grad(); loss.backward()  # late": "pass",
    "  # first": "; actor_opt.zero_grad(); loss.backward()",
}
OTHER_BATCH = {"loss.backward()  # late": "loss = objective(torch.randn(5, 3)); loss.backward()"}


@pytest.mark.parametrize(
    ("repair", "verdict", "reason"),
    [
        (ACTOR_CRITIC.repair, "match", "repeats the forward pass after the step"),
        (BACKWARD_FIRST, "match", "goes backward before the step"),
        (OTHER_BATCH, "mismatch", "`actor.weight`"),
    ],
    ids=["again with new noise", "backward first", "again with other data"],
)
def test_orders_of_a_stale_graph_repair(runner, tmp_path, repair, verdict, reason):
    result = ACTOR_CRITIC.repaired_by(repair).as_program(runner, tmp_path)
    assert result.verdict == verdict, result.reason
    assert reason in result.reason


OWN_BACKWARD_HALVES = """
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: -gradient)
    def slope(x):
        return torch.autograd.grad(critic(x).sum(), x, create_graph=True)[0].square()
    def first_row(x):
        with torch._C.DisableTorchFunction():  # As PyTorch 2.1 indexes.
            return x[0]
    from torch.utils.checkpoint import checkpoint
    def objective(x):
        action = actor(x)[:, :2]
        return SCORE.mean()
"""


@pytest.mark.parametrize(
    "score",
    [
        "Reversal.apply(critic(action)).sin()",
        "checkpoint(critic, action, use_reentrant=True)",
        "slope(action)",
        "first_row(critic(action))",
    ],
)
def test_what_no_plain_call_makes_is_computed_again(runner, tmp_path, score):
    objective = OWN_BACKWARD_HALVES.replace("SCORE", score)
    text = ACTOR_CRITIC.text.replace("    for _ in range(4)", f"{objective}    for _ in range(4)")
    pair = replace(ACTOR_CRITIC, text=text)
    result = pair.as_program(runner, tmp_path / "right")
    assert result.verdict == "match", result.reason
    assert "repeats the forward pass" in result.reason
    wrong = pair.repaired_by(OTHER_BATCH).as_program(runner, tmp_path / "wrong")
    assert wrong.verdict == "mismatch"


def test_zeroing_is_not_blamed_for_an_error_that_was_there(runner, tmp_path):
    text = ACTOR_CRITIC.text.replace("critic_opt.zero_grad(); ", "")
    repair = {"critic_opt.step()": "critic_opt.step(); critic_opt.zero_grad()"}
    result = Pair("cut-graph", text, repair, Reference.FRESH_GRADIENTS).as_snippet(runner, tmp_path)
    assert result.verdict == "inconclusive"
    assert "modified by an inplace operation" in result.reason


def test_network_that_runs_on_its_own_output_is_let_go_whole(runner, tmp_path):
    pair = Pair(
        "second-backward",
        """
        import torch
        gen, critic = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
        gen_opt, critic_opt = (torch.optim.SGD(it.parameters(), lr=0.1) for it in (gen, critic))
        for noise in torch.randn(3, 4, 2):
            draft = gen(noise).tanh()
            critic(gen(draft)).sin().mean().backward()
            critic_opt.step(); critic_opt.zero_grad()
            critic(draft).mean().backward()
            gen_opt.step(); gen_opt.zero_grad()
        """,
        {"gen(draft)": "gen(draft).detach()"},
        Reference.OWNERSHIP,
    )
    assert pair.as_snippet(runner, tmp_path).verdict == "match"
    leaks = pair.repaired_by({"gen(draft)": "gen(draft.detach())"})
    assert leaks.as_snippet(runner, tmp_path).verdict == "mismatch"


INFERENCE = Pair(
    "shared-function",
    """
    import tensorflow as tf
    class Scaler(tf.Module):
        gain = None
        def __init__(self, start):
            self.start = start
        def __call__(self, x):
            if self.gain is None:
                self.gain = tf.Variable(self.start)
            return self.gain * x
    def predict(model, x):
        return model(x)
    first, second = Scaler(2.0), Scaler(3.0)
    for_first = for_second = tf.function(predict)
    for x in tf.constant([1.0, 2.0, 3.0]):
        a, b = for_first(first, x), for_second(second, x)
    """,
    {"for_first = for_second = ": "for_first, for_second = tf.function(predict), "},
)


def test_program_without_gradients_is_judged_by_its_values(runner, tmp_path):
    result = INFERENCE.as_snippet(runner, tmp_path)
    assert (result.verdict, result.fault_shown) == ("match", True), result.reason
    wrong = INFERENCE.repaired_by({**INFERENCE.repair, "(second, x)": "(first, x)"})
    assert wrong.as_snippet(runner, tmp_path).verdict == "mismatch"


def test_assigned_variable_may_become_a_tensor(runner, tmp_path):
    pair = Pair(
        "variable-in-function",
        """
        import tensorflow as tf
        w = tf.Variable([0.5, -1.0])
        @tf.function
        def step(x):
            probe = tf.Variable(tf.zeros(2))
            probe.assign(x)
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sin(w * probe))
            by_weight, by_input = tape.gradient(loss, [w, probe])
            w.assign_sub(0.1 * (by_weight + by_input))
        for x in tf.random.normal([4, 2]):
            step(x)
        """,
        {
            "probe = tf.Variable(tf.zeros(2))": "probe = tf.identity(x)",
            "probe.assign(x)": "pass",
            "loss = tf": "tape.watch(probe); loss = tf",
        },
        Reference.BUILD_ONCE,
    )
    result = pair.as_snippet(runner, tmp_path)
    assert result.verdict == "match", result.reason


AGENT = Pair(
    "second-backward",
    """
    import numpy as np
    import torch
    from engine import Base, Runner, register

    @register("agent")
    class Agent(Base):
        def __init__(self, config):
            super().__init__(config)
            self.actor, self.critic = self.build(config)
            self.memory = np.zeros((1_000_000, config.width))

        def learn(self):
            rows = np.random.choice(self.capacity, self.batch_size)
            states = torch.from_numpy(self.memory[rows]).to(self.device)
            advantage = self.rewards - self.critic(states)
            self.critic_optimizer.zero_grad()
            advantage.pow(2).mean().backward()
            self.critic_optimizer.step()
            self.actor_optimizer.zero_grad()
            (self.actor(states).log() * advantage).mean().backward()
            self.actor_optimizer.step()

    Runner("agent").run()
    """,
    {"log() * advantage": "log() * advantage.detach()"},
    modules={
        "engine.py": """
            def register(name):
                return lambda cls: cls
            class Base:
                def __init__(self, config):
                    raise SystemExit("needs a simulator")
            class Runner:
                def __init__(self, name):
                    raise SystemExit("needs a simulator")
            """
    },
)


def test_step_is_checked_alone_where_nothing_leads_to_it(runner, tmp_path):
    result = AGENT.as_snippet(runner, tmp_path)
    assert (result.verdict, result.fault_shown) == ("match", True), result.reason
    wrong = AGENT.repaired_by({"advantage.pow(2)": "(advantage.detach() + 0 * advantage).pow(2)"})
    assert wrong.as_snippet(runner, tmp_path).verdict == "mismatch"


def test_long_warm_up_is_made_shorter(runner, tmp_path):
    text = doing("pass").text.replace(
        "for _ in range(3):",
        "warm_up_steps = 10_000_000_000\n"
        "    for _ in range(warm_up_steps): w.data += 1e-3\n"
        "    for _ in range(3):",
    )
    with options(runner, snippet_seconds=2):
        result = replace(doing("pass"), text=text).as_snippet(runner, tmp_path)
    assert (result.verdict, result.reason) == ("match", "counts were made smaller")


def test_timeout_gives_advice_that_works(runner, tmp_path):
    slow = doing("time.sleep(1)")
    with options(runner, program_seconds=1):
        assert "--verify-timeout" in slow.as_program(runner, tmp_path).advice
    with options(runner, program_seconds=60, steps=1):
        assert slow.as_program(runner, tmp_path).verdict == "match"


def test_removed_api_is_named(runner, tmp_path):
    pair = doing("loss = loss + torch.gesv(w, w)[0].sum()")
    result = pair.as_snippet(runner, tmp_path)
    assert result.verdict == "inconclusive"
    assert "an API that this release has removed" in result.reason
    assert "--python" in result.advice


def test_lightning_runs_for_real(runner, tmp_path):
    pytest.importorskip("lightning")
    pair = Pair(
        "second-backward",
        """
        import lightning as L
        import torch
        class Twice(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.net, self.automatic_optimization = torch.nn.Linear(3, 1), False
            def training_step(self, x):
                optimizer, out = self.optimizers(), self.net(x).sin()
                optimizer.zero_grad()
                self.manual_backward(out.mean())
                self.manual_backward(out.square().mean())
                optimizer.step()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)
        L.Trainer(max_epochs=1).fit(Twice(), torch.utils.data.DataLoader(torch.randn(8, 3), 2))
        """,
        {"(out.mean())": "(out.mean(), retain_graph=True)"},
    )
    result = pair.as_snippet(runner, tmp_path)
    assert (result.verdict, result.stand_ins, result.steps) == ("match", (), 4), result.reason
    assert [path.name for path in tmp_path.iterdir()] == ["main.py"]


def test_stand_in_takes_a_mask_and_is_the_same_when_called_again(runner, tmp_path):
    pair = Pair(
        "stale-graph",
        """
        mask = torch.full((4, 4), float("-inf")).triu(1)
        for _ in range(3):
            hidden = decoder(encoder(seed), mask)
            optimizer.zero_grad(); hidden.mean().backward(retain_graph=True); optimizer.step()
            loss = F.cross_entropy(discriminator(hidden), labels)
            optimizer.zero_grad(); loss.backward(); optimizer.step()
        """,
        {"loss = F": "hidden = decoder(encoder(seed), mask); loss = F"},
        Reference.RECOMPUTED,
    )
    result = pair.as_snippet(runner, tmp_path)
    assert (result.verdict, result.fault_shown) == ("match", True), result.reason


def test_a_name_that_is_changed_in_place_stands_for_a_tensor(runner, tmp_path):
    pair = Pair(
        "inplace-op",
        """
        for _ in range(3):
            out = model(skip)
            scaled = out * skip
            skip.index_add_(1, indices, out.detach())
            optimizer.zero_grad(); scaled.mean().backward(); optimizer.step()
        """,
        {"model(skip)": "model(skip.clone())", "out * skip": "out * skip.clone()"},
    )
    result = pair.as_snippet(runner, tmp_path)
    assert (result.verdict, result.fault_shown) == ("match", True), result.reason


@pytest.mark.parametrize(
    ("best", "verdict"), [("x * (losses >= worst)", "match"), ("x * worst", "inconclusive")]
)
def test_a_caller_does_not_train_through_a_comparison(runner, tmp_path, best, verdict):
    pair = Pair(
        "graph-accumulation",
        f"""
        import torch
        net = torch.nn.Linear(1, 1)
        def attack(x):
            worst = torch.zeros(4, 1)
            for _ in range(3):
                losses = net(x + torch.randn(4, 1)).square()
                worst = torch.max(worst, losses)
                best = {best}
            return best
        def train(x):
            raise SystemExit
            net(attack(x)).sum().backward()
        print(attack(torch.ones(4, 1)).sum().item())
        """,
        {"max(worst, losses)": "max(worst, losses.detach())"},
        Reference.AS_IS,
    )
    result = pair.as_snippet(runner, tmp_path)
    assert result.verdict == verdict, result.reason
