"""`--verify`, `--verify-command` and `verify`, as a user types them."""

import os
import shlex
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from autodiff_fix_cli.verifying import session
from command_line import COMMAND, GAN, GAN_FIXED, notebook, run, save
from verify.pairs import options

SCRIPT = textwrap.dedent(
    """\
    import sys
    import torch
    gen, disc = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
    gen_opt = torch.optim.SGD(gen.parameters(), lr=0.1)
    disc_opt = torch.optim.SGD(disc.parameters(), lr=0.1)
    open("log.txt", "w").close()
    for step in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        fake = gen(torch.randn(4, 2)).tanh()
        gen_opt.zero_grad()
        disc(fake).mean().backward()
        gen_opt.step()
        disc_opt.zero_grad()
        disc(-fake).square().mean().backward()
        disc_opt.step()
    """
)
REPAIRED = SCRIPT.replace("disc(-fake)", "disc(-fake.detach())")
PYTHON = (
    subprocess.list2cmdline([sys.executable]) if os.name == "nt" else shlex.quote(sys.executable)
)


@pytest.fixture(autouse=True)
def shared_imports(runner, monkeypatch):
    """Commands get the session's interpreters, with their own options."""
    session.runner_for.cache_clear()
    with options(runner):

        class Borrowed:
            def __init__(self, chosen):
                runner.options = chosen

            def __getattr__(self, name):
                return getattr(runner, name)

            def close(self):
                pass

        monkeypatch.setattr(session, "Runner", Borrowed)
        yield
    session.runner_for.cache_clear()


def test_report_tells_what_was_checked(tmp_path):
    done = run(save(tmp_path, {"gan.py": GAN}), "--verify", "--device", "cpu", terminal=True)
    assert done.status == 1
    assert "check (snippet on cpu): match: 24 tensors compared over 6 steps" in done.out
    assert "reference (forgiving): no tape or graph is used up" in done.out
    assert "original: shows the fault: gan.py:12: RuntimeError: Trying to backward" in done.out
    assert "stand-ins: gen, disc" in done.out
    assert "Checked 0 of 1 fixes" in done.err


def test_verdicts_go_to_stderr_as_they_come(tmp_path):
    done = run(save(tmp_path, {"a.py": GAN, "b.py": SCRIPT}), "--verify", "--format", "json")
    assert len(done.json["findings"]) == 2
    assert [line[:5] for line in done.err.splitlines()] == ["[1/2]", "[2/2]"]
    assert done.err.count("second-backward: match") == 2


def test_timeout_ends_a_run(tmp_path):
    save(tmp_path, {"train.py": SCRIPT.replace("for step", "while True: pass\nfor step")})
    done = run(tmp_path, "verify", "train.py", "train.py", "--verify-timeout", "1")
    assert done.status == 2
    assert "stopped after 1 seconds" in done.out


def test_write_holds_back_what_is_not_a_match(tmp_path):
    slip = GAN.replace("[real, fake]", "real, fake")
    save(tmp_path, {"good.py": GAN, "slip.py": slip, "cells.ipynb": notebook("%time 1", GAN)})
    done = run(tmp_path, "--write", "--verify", "--format", "json")
    assert done.status == 1
    assert (tmp_path / "good.py").read_text() == GAN_FIXED
    assert (tmp_path / "slip.py").read_text() == slip
    assert [each["verification"]["verdict"] for each in done.json["fixed"]] == ["match", "match"]
    (held,) = done.json["findings"]
    assert held["verification"]["verdict"] == "inconclusive"
    assert "slip.py:11: TypeError: cat()" in held["verification"]["reason"]


def test_faults_of_one_function_are_judged_together(tmp_path):
    set_up = "cell = torch.nn.RNNCell(2, 2)\nopt = torch.optim.SGD(cell.parameters(), lr=0.1)\n"
    text = SCRIPT.replace("for step", set_up + "state = torch.ones(2)\nfor step")
    text += "    state = cell(torch.randn(2), state)\n    opt.zero_grad()\n"
    text += "    state.sum().backward()\n    opt.step()\n"
    findings = run(save(tmp_path, {"a.py": text}), "--verify", "--format", "json").json["findings"]
    assert len(findings) == 2
    assert {each["verification"]["verdict"] for each in findings} == {"match"}
    assert {each["verification"]["reference"] for each in findings} == {"forgiving+truncation"}


def test_command_runs_on_copies_and_is_stopped(tmp_path):
    save(tmp_path, {"train.py": SCRIPT, "unused.py": GAN})
    command = f"{PYTHON} {tmp_path.as_posix()}/train.py 1000000000"
    done = run(tmp_path, "--verify-command", command, "--verify-steps", "6", "--format", "json")
    train, unused = (each["verification"] for each in done.json["findings"])
    assert (train["verdict"], train["mode"]) == ("match", "program")
    assert unused["verdict"] == "inconclusive"
    assert "did not run in the first 6 steps" in unused["reason"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["train.py", "unused.py"]


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ("no-such-program", 2, "cannot run no-such-program"),
        (f"{PYTHON} -c pass", 1, "the command ended without importing PyTorch"),
        (f"{PYTHON} absent.py", 1, "absent.py"),
        (" ", 2, "--verify-command is empty"),
    ],
)
def test_command_that_does_not_train(tmp_path, command, status, text):
    done = run(save(tmp_path, {"train.py": SCRIPT}), "--verify-command", command)
    assert done.status == status
    assert text in done.out + done.err


@pytest.mark.parametrize(
    ("before", "after", "flags", "status", "text"),
    [
        (SCRIPT, REPAIRED, (), 0, "check (program on cpu): match"),
        (
            SCRIPT,
            SCRIPT.replace(".tanh()", ".tanh().detach()"),
            (),
            1,
            "`gen.weight` is None at step 1",
        ),
        (SCRIPT, SCRIPT, (), 1, "the repaired code fails: b.py:13"),
        (SCRIPT, REPAIRED, ("--reference", "as-is"), 2, "the original cannot run: a.py:13"),
        (REPAIRED, REPAIRED + "# the same\n", (), 0, "reference (as-is)"),
        (SCRIPT, "def (", (), 2, "b.py:1"),
        ("print(1)", "print(1)", (), 2, "imports neither TensorFlow nor PyTorch"),
        (SCRIPT, None, (), 2, "b.py: cannot be read"),
    ],
    ids=[
        "right",
        "wrong",
        "unrepaired",
        "override",
        "no finding",
        "syntax",
        "no framework",
        "absent",
    ],
)
def test_verify_command(tmp_path, before, after, flags, status, text):
    save(tmp_path, {"a.py": before} | ({"b.py": after} if after else {}))
    done = run(tmp_path, "verify", "a.py", "b.py", "--device", "cpu", *flags)
    assert done.status == status
    assert text in done.out + done.err
    assert not (tmp_path / "log.txt").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    ("name", "flags"),
    [("SIGINT", ["--verify"]), ("SIGHUP", ["--verify-command", f"{PYTHON} train.py"])],
)
def test_signal_leaves_no_process_and_no_file(tmp_path, name, flags):
    endless = SCRIPT.replace(
        "for step", "while gen.bias.sum() < 1e9:\n    gen.zero_grad()\nfor step"
    )
    save(tmp_path, {"project/train.py": endless})
    (tmp_path / "tmp").mkdir()
    tool = subprocess.Popen(
        [*COMMAND, *flags],
        cwd=tmp_path / "project",
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(getattr(signal, name), signal.SIG_DFL),
    )
    while not list(tmp_path.glob("tmp/*/run-*")):
        assert tool.poll() is None
        time.sleep(0.1)
    time.sleep(0.5)
    children = psutil.Process(tool.pid).children(recursive=True)
    tool.send_signal(getattr(signal, name))
    assert b"Traceback" not in tool.communicate(timeout=30)[1]
    assert children
    alive = psutil.wait_procs(children, timeout=1)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert list((tmp_path / "tmp").iterdir()) == []


def test_the_compiler_is_imported_before_a_command_is_observed(tmp_path):
    """PyTorch 2.11's reads `Tensor.grad.__objclass__`, which the observer's property lacks."""
    program = """\
import sys
import torch
assert "torch._dynamo" in sys.modules
net, total = torch.nn.Linear(2, 1), 0
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 2):
    loss = net(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss
"""
    save(tmp_path, {"pyproject.toml": "", "main.py": program})
    command = shlex.join([sys.executable, "main.py"])
    assert "): match" in run(tmp_path, "--verify-command", command, "--device", "cpu").out
