"""Fixes of every shape against diffs of every shape: a fix is suggested whole, or not at all."""

import random
from dataclasses import replace

import pytest

from autodiff_fix.findings import Safety, Verdict, Verification
from autodiff_fix_cli.bot import run
from autodiff_fix_cli.bot.review import MOST_COMMENTS
from bot.jobs import WRONG, filler
from bot.repositories import git
from pipeline.scripted import Fault

TWO_PLACES = Fault("wrong", {"": "right", "stale": "fresh"})


def test_near_edits_are_one_suggestion_and_far_ones_go_together(script, either):
    script.faults = [TWO_PLACES]
    files = {f"gap{gap}.py": f"a = wrong\n{filler(gap)}b = stale\n" for gap in (3, 20)}
    job = either({}, files)
    job.suggest()
    assert job.host.with_suggestions_committed() == job.written(*files)
    together = [(each.path, "They go together" in each.body) for each in job.comments]
    assert sorted(together) == [("gap20.py", True), ("gap20.py", True), ("gap3.py", False)]


def test_fixes_on_one_line_share_a_suggestion(script, either):
    script.faults = [WRONG]
    job = either({}, {"a.py": "a = wrong + wrong\n"})
    job.suggest()
    assert job.host.with_suggestions_committed() == {"a.py": "a = right + right\n"}
    assert job.comments[0].body.count("it is wrong") == 2
    job.suggest()
    assert job.host.reviews == 1


def test_of_two_fixes_of_the_same_code_the_second_is_a_patch(script, github):
    script.faults = [WRONG, Fault("wrong", {"": "other"}, rule="tape-scope")]
    job = github({}, {"a.py": "a = wrong\n"})
    job.suggest()
    assert job.host.with_suggestions_committed() == {"a.py": "a = right\n"}
    assert "+a = other\n" in job.comments[1].blocks("diff")[0]


def test_a_suggestion_swallows_no_line_of_another_fix(script, github):
    script.faults = [TWO_PLACES, Fault("bad", {"": "good"})]
    job = github({}, {"a.py": "a = wrong\nb = bad\nc = stale\n"})
    job.suggest()
    assert job.host.with_suggestions_committed() == {"a.py": "a = right\nb = good\nc = fresh\n"}


@pytest.mark.parametrize("helper_is_changed", [True, False])
def test_a_fix_across_files(script, either, helper_is_changed):
    script.faults = [Fault("wrong", {"": "right"}, {"helper.py": ("stale", "fresh")})]
    helper = {"helper.py": "b = stale\n"}
    base, head = ({}, helper) if helper_is_changed else (helper, {})
    job = either(base, {**head, "a.py": "a = wrong\n"})
    job.suggest()
    wanted = {"a.py": "a = right\n", "helper.py": "b = fresh\n"}
    got = job.host.with_suggestions_committed() if helper_is_changed else job.patched(*wanted)
    assert got == wanted


def test_a_fault_in_an_untouched_file_is_told_where_the_request_causes_it(script, github):
    script.faults = [Fault("wrong", {"": "right"}, {"helper.py": ("stale", "fresh")})]
    job = github({"a.py": "a = wrong\n"}, {"helper.py": "b = stale\n"})
    job.host.read_only = True
    assert "::warning file=helper.py,line=1," in job.suggest().out
    job.host.read_only = False
    job.suggest()
    assert [comment.path for comment in job.comments] == ["helper.py"]


def test_a_deleted_line_that_the_fix_puts_back_counts_as_a_change(script, either):
    script.faults = [Fault("wrong", {"^(?=step)": "zero()\n"})]
    rest = f"step()\n{filler(9)}a = wrong\n"
    job = either({"a.py": f"start()\nzero()\n{rest}"}, {"a.py": f"start()\n{rest}"})
    job.suggest()
    assert job.host.with_suggestions_committed() == {"a.py": f"start()\nzero()\n{rest}"}


@pytest.mark.parametrize(
    "content",
    [
        b"a = wrong\r\nb = 1\r\n",
        b"b = 1\na = wrong",
        b"\xef\xbb\xbfa = wrong\n",
        b"# coding: latin-1\na = wrong  # caf\xe9\n",
        b"b = 1\rc = 2\na = 3\rd = wrong\n",
    ],
    ids=["crlf", "no-final-newline", "byte-order-mark", "latin-1", "lone-cr"],
)
def test_bytes_that_a_suggestion_might_change_get_a_patch(script, github, content):
    script.faults = [WRONG]
    job = github({}, {"a.py": content})
    job.suggest()
    (comment,) = job.comments
    assert b"wrong" in content.split(b"\n")[comment.last - 1]
    assert not comment.blocks("suggestion")
    assert "right" in comment.blocks("diff")[0]


def test_line_ends_that_only_the_checkout_has_do_not_matter(script, github):
    script.faults = [WRONG]
    job = github({".gitattributes": "*.py text eol=crlf\n"}, {"a.py": "a = wrong\n"})
    assert git(job.folder, "ls-files", "--eol", "a.py").split()[:2] == ["i/lf", "w/crlf"]
    job.suggest()
    assert job.host.with_suggestions_committed() == {"a.py": "a = right\n"}


def test_an_unsafe_fix_is_suggested_only_on_request(script, github):
    script.faults = [replace(WRONG, safety=Safety.UNSAFE)]
    job = github({}, {"a.py": "a = wrong\n"})
    assert "```suggestion" in job.suggest("--dry-run", "--unsafe-fixes").out
    assert job.host.posts == []
    job.suggest()
    assert job.patched("a.py") == {"a.py": "a = right\n"}


@pytest.mark.parametrize(("verdict", "patches"), [("mismatch", 0), ("inconclusive", 1)])
def test_a_fix_that_verify_does_not_confirm_has_no_button(
    script, github, monkeypatch, verdict, patches
):
    def verify_report(report, accept, flags):
        check = Verification(Verdict(verdict), "snippet", "forgiving", "cpu", 0.5)
        return replace(report, findings=[replace(f, verification=check) for f in report.findings])

    monkeypatch.setattr(run, "verify_report", verify_report)
    script.faults = [WRONG]
    job = github({}, {"a.py": "a = wrong\n"})
    job.suggest("--verify")
    (comment,) = job.comments
    assert verdict in comment.body
    assert (len(comment.blocks("diff")), comment.blocks("suggestion")) == (patches, [])


def test_a_long_fix_is_cut_into_suggestions_that_gitlab_takes(script, gitlab):
    script.faults = [TWO_PLACES]
    job = gitlab({}, {"a.py": "a = wrong\n" + filler(150, "stale")})
    job.suggest()
    assert job.host.with_suggestions_committed() == job.written("a.py")


def test_findings_past_the_limits_of_a_review_are_not_lost(script, github):
    script.faults = [WRONG]
    job = github({}, {"a.py": "".join(f"a{n} = wrong  # {'x' * 300}\n" for n in range(70))})
    done = job.suggest()
    assert (len(job.comments), job.host.refusals) == (MOST_COMMENTS, [])
    assert "There is no room here" in job.text
    for number in range(70):
        assert f"a{number} = right" in job.text + done.out
        assert f"a{number} = right" in job.summary
    job.suggest()
    assert job.text.count("it is wrong") == 70


def test_a_line_too_long_for_a_comment_gets_the_explanation(script, github):
    script.faults = [WRONG]
    job = github({}, {"a.py": f"a = wrong  # {'x' * 70_000}\n"})
    job.suggest()
    assert "too long to show" in job.comments[0].body


def test_random_fixes_of_random_diffs_are_whole_or_absent(script, either):
    fix = {"": "right", "stale": "fresh", "^(?=grow)": "added = 1\n\n", "^gone.*": ""}
    script.faults = [Fault("wrong", fix)]
    chance = random.Random(5)
    base, head = {}, {}
    for name in (f"file{number}.py" for number in range(16)):
        kinds = chance.choices(["same", "stale", "grow", "gone", ""], [12, 1, 1, 1, 2], k=14)
        lines = [f"{kind}{number} = 0\n" if kind else "\n" for number, kind in enumerate(kinds)]
        old = [
            chance.choices([line, "", "old\n", f"old\n{line}"], [9, 1, 1, 1])[0] for line in lines
        ]
        lines.insert(chance.randrange(14), "a = wrong\n")
        base[name], head[name] = "".join(old), "".join(lines)
    job = either(base, head)
    job.suggest()

    committed, written = job.host.with_suggestions_committed(), job.written(*head)
    assert job.host.refusals == []
    assert 4 < len(committed) < len(head)
    for name in head:
        if name in committed:
            assert committed[name] == written[name]
        else:
            assert f"+++ b/{name}\n" in job.text
