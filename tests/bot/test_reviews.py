"""From a faulty pull request to a program that trains, with the real rules and frameworks."""

import os
import re
import sys
import textwrap
from pathlib import Path

import pytest

import programs
from bot.jobs import filler
from bot.repositories import write
from command_line import GAN, GAN_FIXED, TAPE, TAPE_FIXED, notebook

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("host", "case", "framework"),
    [
        ("github", "second-backward/gan-concatenated-batch", "torch"),
        ("gitlab", "tape-reuse/gan-one-tape", "tensorflow"),
        ("github", "leaked-tensor/gradients-on-self", "tensorflow"),
    ],
)
def test_committed_suggestions_are_what_write_does_and_train_correctly(
    request, host, case, framework
):
    fixture = ROOT / "fixtures" / case
    job = request.getfixturevalue(host)({}, programs.contents(fixture / "before"))
    job.suggest()

    committed = job.host.with_suggestions_committed()
    assert committed == job.written("main.py")
    assert (job.host.reviews, job.host.refusals) == (1, [])
    assert "Why: " in job.text
    write(repaired := job.copy_of_head("repaired"), {**committed, "README.md": None})
    assert programs.run(repaired, framework).matches(programs.run(fixture / "after", framework))

    job.push(committed)
    job.suggest(status=0)
    assert job.host.reviews == 1


def test_the_example_in_the_docs_gets_one_suggestion(github):
    page = (ROOT / "docs" / "pull-requests.md").read_text("utf-8")
    example = textwrap.dedent(re.search(r"```python\n(.*?) *```", page, re.DOTALL)[1])
    job = github({}, {"first.py": example})
    job.suggest()
    assert len(job.comments) == 1
    assert job.host.with_suggestions_committed() == job.written("first.py")


def test_a_later_run_posts_only_what_is_new_though_lines_have_moved(either):
    job = either({}, {"gan.py": GAN})
    job.suggest()
    job.suggest()
    job.push({"gan.py": filler(5) + GAN})
    job.suggest()
    assert job.host.reviews == 1

    twin = GAN.replace("def step", "def earlier_step")
    job.push({"gan.py": twin + GAN})
    job.suggest()
    assert job.host.reviews == 2
    assert [comment.last for comment in job.comments] == [11, 11]


def test_old_faults_get_nothing(either):
    job = either({"old.py": GAN, "near.py": TAPE}, {"near.py": "# A title.\n" + TAPE})
    job.suggest(status=0)
    assert job.host.posts == []
    assert job.summary == ""


def test_a_new_cause_of_a_fault_on_an_old_line_is_reported(either):
    job = either({"gan.py": GAN.replace("    gen_loss.backward()\n", "")}, {"gan.py": GAN})
    job.suggest()
    assert job.host.with_suggestions_committed() == {"gan.py": GAN_FIXED}


def test_a_fix_that_leaves_the_diff_is_a_patch(either):
    def spread(program):
        return program.replace("    grads =", "    # A remark.\n" * 9 + "    grads =")

    head = spread(TAPE)
    job = either({"tape.py": head.replace("in losses]", "in losses[:1]]")}, {"tape.py": head})
    job.suggest()
    assert job.patched("tape.py") == {"tape.py": spread(TAPE_FIXED)}
    assert "outside the diff" in job.comments[0].body


def test_a_fix_in_a_notebook_is_a_patch_on_the_line_of_its_json(either):
    job = either({}, {"gan.ipynb": notebook("%time x = 1", GAN)})
    job.suggest()
    (comment,) = job.comments
    assert "torch.cat" in job.origin.text("gan.ipynb").split("\n")[comment.last - 1]
    assert "gan.ipynb:cell 2:11" in comment.body
    assert job.patched("gan.ipynb") == {"gan.ipynb": notebook("%time x = 1", GAN_FIXED).decode()}


def test_a_changed_file_that_does_not_parse_is_an_error_and_the_rest_is_reviewed(github):
    job = github({"old.py": TAPE + "print 'old'\n"}, {"gan.py": GAN, "new.py": TAPE + "def (\n"})
    done = job.suggest(status=2)
    assert "new.py: line 10" in done.err
    assert "old.py" not in done.err
    assert job.host.with_suggestions_committed() == {"gan.py": GAN_FIXED}


def test_verify_posts_the_verdict_and_withholds_the_token(github, monkeypatch):
    from autodiff_fix_cli.bot import run

    tokens, verify_report = [], run.verify_report

    def watched(*arguments):
        tokens.append(os.environ.get("GITHUB_TOKEN"))
        return verify_report(*arguments)

    monkeypatch.setattr(run, "verify_report", watched)
    job = github({}, {"gan.py": GAN})
    job.suggest("--verify", "--python", sys.executable)
    assert re.search(r"\bmatch\b", job.comments[0].body)
    assert job.host.with_suggestions_committed() == {"gan.py": GAN_FIXED}
    assert tokens == [None]
