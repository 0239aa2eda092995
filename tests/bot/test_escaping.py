"""Code and names from a pull request stay text, in comments and in the job's log."""

import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from autodiff_fix_cli.bot.markdown import code, prose
from bot.jobs import WRONG, obeyed_commands
from pipeline.scripted import Fault

MARKUP = ["`", "``", "```", " ", "\n", "\r", "a", "@team", "#1", "!2", "<b>", "&#64;a", "\\", "*"]
MARKUP += ["_", "[a](b)", "www.a.b", "https://a.b", ":a:", "$a$", "/close", "~~", "-->", "(", "."]
ACTIVE = re.compile(r"@|#|!\d|<|&|www\.|://|:\w+:|\$|(?<!\w)/")

STRING = 'a = wrong, """\n```\n/close\n::add-mask::x\n##[error]x @team <b>\n````\n""", stale\n'


def outside_code(markdown: str) -> str:
    """The plain text of a body that has no tag, link or image of its own."""
    inline = [child for token in MarkdownIt().parse(markdown) for child in token.children or ()]
    kinds = {child.type for child in inline}
    assert kinds <= {"text", "code_inline", "strong_open", "strong_close", "softbreak"}
    return " ".join(child.content for child in inline if child.type == "text")


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=8).map("".join))
def test_no_text_becomes_markup(text):
    for rendered in prose(text), code(text):
        assert not {"\n", "\r"} & set(rendered)
        assert not ACTIVE.search(outside_code(f"Why: {rendered} and `@this`"))


def test_an_ordinary_message_stays_as_it_is():
    message = "`gen`'s output (see train.py) can't reach `tape.gradient(a, b)`, so: it's `None`."
    assert prose(message) == message


def test_code_in_a_suggestion_cannot_end_its_fence(script, github):
    script.faults = [Fault("wrong", {"": "right", "stale": "fresh"})]
    job = github({}, {"a.py": STRING})
    assert "::add-mask::x" in job.suggest("--dry-run").out
    job.suggest()
    assert job.host.with_suggestions_committed() == job.written("a.py")
    assert not ACTIVE.search(outside_code(job.comments[0].body))


def test_a_line_that_gitlab_could_take_for_a_quick_action_is_in_a_patch(script, gitlab):
    script.faults = [Fault("wrong", {"": "right", "stale": "fresh"})]
    job = gitlab({}, {"a.py": STRING.replace("::add-mask::x\n##[error]x ", "")})
    job.suggest()
    assert job.host.quick_actions == []
    assert job.patched("a.py") == job.written("a.py")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such file names")
def test_a_file_name_does_nothing(script, github):
    script.faults = [WRONG]
    name = "::error::`@team` <b>,%0A\n::add-mask::x ##[group].py"
    job = github({}, {name: "a = wrong\n", f"{name}.ipynb": "{"})
    job.host.read_only = True
    done = job.suggest(status=2)
    assert obeyed_commands(done.out + done.err) == ["warning"]
    assert "%3A%3Aerror%3A%3A`@team` <b>%2C%250A%0A%3A%3Aadd-mask" in done.out
    assert not ACTIVE.search(outside_code(job.summary))
