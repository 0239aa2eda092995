"""Each kind of advice for PyTorch, followed to the letter, gives the gradients that were meant.

The expected numbers come from `autograd.grad`, with no `.grad`, no optimizer and no shared graph.
"""

import textwrap

import pytest

import autodiff_fix
from programs import run

HEAD = """\
import torch
from torch import nn
torch.manual_seed(0)
gen = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
disc = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
gen_opt = torch.optim.SGD(gen.parameters(), lr=0.5)
disc_opt = torch.optim.SGD(disc.parameters(), lr=0.5)
def slopes(loss, net):
    return net, torch.autograd.grad(loss, list(net.parameters()))
def descend(net, slopes):
    for weight, slope in zip(net.parameters(), slopes):
        weight.data -= 0.5 * slope
state, kept = torch.zeros(4, 2), []
for x in torch.randn(3, 4, 2):
"""
TAIL = 'print("RESULT", nn.utils.parameters_to_vector([*gen.parameters(), *disc.parameters()]).tolist())'  # noqa: E501

FORWARD = "loss = disc(gen(x)).sin().mean()"
DISC_STEP = "disc_opt.zero_grad(); disc(x).square().mean().backward(); disc_opt.step()"
GEN_PASS = "gen_opt.zero_grad(); loss.backward()"
GEN_SLOPES = "slopes(disc(gen(x)).sin().mean(), gen)"
DISC_SLOPES = "slopes(disc(x).square().mean(), disc)"
STALE = [FORWARD, DISC_STEP, GEN_PASS, "gen_opt.step()"]
SHARED = ["fake = gen(x)", "gen_opt.zero_grad(); fake.sin().mean().backward(); gen_opt.step()"]
SECOND = "gen_opt.zero_grad(); {}.cos().mean().backward(); gen_opt.step()"
CARRIED = ["state = gen(x + state)", "gen_opt.zero_grad(); state.mean().backward(); gen_opt.step()"]
LISTED = [
    "kept.append(gen(x).mean())",
    "gen_opt.zero_grad(); torch.stack(kept).sum().backward(); gen_opt.step()",
]
ONE_STEP = ["descend(*slopes(gen(x).mean(), gen))"]

# The fault, words of its advice, the code after following them, and what was meant.
KINDS = {
    "call it again after the step": (
        STALE,
        "call `disc` again for `loss`, after `disc_opt.step()`",
        [FORWARD, DISC_STEP, FORWARD, GEN_PASS, "gen_opt.step()"],
        [f"descend(*{DISC_SLOPES})", f"descend(*{GEN_SLOPES})"],
    ),
    "go backward first, into its own weights": (
        STALE,
        "with `inputs=` naming only the weights that it is to train",
        [
            FORWARD,
            "disc_opt.zero_grad(); disc(x).square().mean().backward()",
            "gen_opt.zero_grad(); loss.backward(inputs=list(gen.parameters()))",
            "disc_opt.step(); gen_opt.step()",
        ],
        [f"for each in {DISC_SLOPES}, {GEN_SLOPES}: descend(*each)"],
    ),
    "call it again for the second loss": (
        [*SHARED, SECOND.format("fake")],
        "call `gen` again for `fake.cos().mean()`, after `gen_opt.step()`",
        [*SHARED, SECOND.format("gen(x)")],
        [f"descend(*slopes(gen(x).{each}().mean(), gen))" for each in ("sin", "cos")],
    ),
    "detach the state": (
        CARRIED,
        "detach `state` after the backward pass",
        [*CARRIED, "state = state.detach()"],
        ["state = gen(x + state.data)", "descend(*slopes(state.mean(), gen))"],
    ),
    "empty the list": (LISTED, "empty `kept` after the backward", [*LISTED, "kept = []"], ONE_STEP),
    "store detached values": (
        LISTED,
        "or keep only this round's entry attached",
        [*LISTED, "kept[-1] = kept[-1].detach()"],
        ONE_STEP,
    ),
    "zero after the step": (
        ["gen(x).mean().backward()", "gen_opt.zero_grad()", "gen_opt.step()"],
        "call `gen_opt.zero_grad()` after the step",
        ["gen(x).mean().backward()", "gen_opt.step()", "gen_opt.zero_grad()"],
        ONE_STEP,
    ),
    "zero once for each step": (
        ["gen(x).mean().backward()", "gen_opt.step()"],
        "zero the gradients once for each step, right after it",
        ["gen(x).mean().backward()", "gen_opt.step()", "gen_opt.zero_grad()"],
        ONE_STEP,
    ),
    "give the loss the tensor": (
        [SECOND.format("gen(x).detach()")],
        "the tensor itself, not `gen(x).detach()`",
        [SECOND.format("gen(x)")],
        ["descend(*slopes(gen(x).cos().mean(), gen))"],
    ),
}


def program(lines, tail=TAIL):
    return HEAD + textwrap.indent("\n".join(lines), "    ") + "\n" + tail


def outcome(folder, lines, tail=TAIL):
    folder.mkdir()
    (folder / "main.py").write_text(program(lines, tail))
    return run(folder, "torch")


@pytest.mark.parametrize(("faulty", "words", "followed", "meant"), KINDS.values(), ids=KINDS)
def test_advice_followed(tmp_path, faulty, words, followed, meant):
    (finding,) = autodiff_fix.check_code(program(faulty)).findings
    assert words in finding.advice
    assert autodiff_fix.check_code(program(followed)).findings == ()
    right = outcome(tmp_path / "meant", meant)
    assert outcome(tmp_path / "followed", followed).matches(right)
    assert not outcome(tmp_path / "faulty", faulty).matches(right)


def test_going_backward_first_into_all_weights_poisons_the_other_step(tmp_path):
    _, _, followed, meant = KINDS["go backward first, into its own weights"]
    plain = [line.replace("inputs=list(gen.parameters())", "") for line in followed]
    poisoned = outcome(tmp_path / "plain", plain)
    assert poisoned.numbers
    assert not poisoned.matches(outcome(tmp_path / "meant", meant))


def test_zeroing_before_each_pass_gives_each_batch_its_own_gradient(tmp_path):
    faulty = ["gen(x).sin().mean().backward()", "kept.append(gen[0].bias.grad.clone())"]
    followed = ["gen.zero_grad()", *faulty]
    meant = ["kept.append(slopes(gen(x).sin().mean(), gen)[1][1])"]
    (finding,) = autodiff_fix.check_code(program(faulty)).findings
    assert "zero the gradients before each pass" in finding.advice
    tail = 'print("RESULT", torch.cat(kept).tolist())'
    right = outcome(tmp_path / "meant", meant, tail)
    assert outcome(tmp_path / "followed", followed, tail).matches(right)
    assert not outcome(tmp_path / "faulty", faulty, tail).matches(right)
