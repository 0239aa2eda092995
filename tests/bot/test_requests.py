"""Checkouts, kinds of changed file and events, as jobs really meet them."""

import json
from pathlib import Path

import pytest

from bot.jobs import WRONG, filler
from bot.repositories import git, write
from bot.standin import Mishap, Reply

FAULTY, FIXED = {"a.py": "a = wrong\n"}, {"a.py": "a = right\n"}


@pytest.fixture(autouse=True)
def faults(script):
    script.faults = [WRONG]


def on_a_merge_commit(start):
    job = start({"a.py": filler(12)}, {"a.py": filler(12) + "a = wrong\n"})
    merge = job.origin.merge_after({"a.py": filler(5, "upstream") + filler(12)})
    job.folder = job.origin.check_out(job.scratch / "merged", merge)
    job.environment = job.host.environment(job.scratch) | {
        "CI_COMMIT_SHA": merge,
        "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": job.origin.head,
    }
    return job, merge


def test_a_merge_checkout_fetches_the_head_and_stays_as_it_is(either):
    job, merge = on_a_merge_commit(either)
    job.suggest()
    assert job.host.with_suggestions_committed() == {"a.py": filler(12) + "a = right\n"}
    assert git(job.folder, "rev-parse", "HEAD").strip() == merge
    assert git(job.folder, "status", "--porcelain") == ""


def test_a_head_that_cannot_be_fetched_gets_the_ref_to_set(github):
    job, _ = on_a_merge_commit(github)
    git(job.folder, "remote", "remove", "origin")
    assert "ref: ${{ github.event.pull_request.head.sha }}" in job.suggest(status=2).err
    assert job.host.posts == []


def test_edits_of_an_earlier_step_do_not_move_the_comments(github):
    job = github({}, FAULTY)
    write(job.folder, {"a.py": filler(3) + "a = wrong\n"})
    job.suggest()
    assert job.host.with_suggestions_committed() == FIXED


def test_a_job_that_a_push_has_overtaken_posts_nothing(either):
    job = either({}, FAULTY)
    job.origin.push({"a.py": filler(1) + "a = wrong\n"})
    assert "moved on" in job.suggest(status=0).err
    assert job.host.posts == []


def test_a_push_during_the_analysis_posts_nothing(script, either):
    job = either({}, FAULTY)
    script.on_examine = lambda path: job.origin.push({"b.py": "b = 1\n"})
    job.suggest(status=0)
    assert job.host.posts == []


def test_a_job_in_a_subfolder_reviews_that_folder(github):
    job = github({}, {**FAULTY, "my models/b.py": "b = wrong\n"})
    job.suggest(folder="my models")
    assert job.host.with_suggestions_committed() == {"my models/b.py": "b = right\n"}


@pytest.mark.parametrize("can_fetch", [True, False])
def test_renamed_and_deleted_files(either, can_fetch):
    edited, moved = filler(20, "edited"), filler(20, "moved") + "m = wrong\n"
    job = either(
        {"old.py": edited, "here.py": moved, "gone.py": "g = wrong\n"},
        {"old.py": None, "nouveau é.py": edited + "a = wrong\n"}
        | {"here.py": None, "there.py": moved, "gone.py": None},
    )
    assert sorted(change.status for change in job.origin.changes) == ["D", "R", "R"]
    if not can_fetch:
        git(job.folder, "remote", "remove", "origin")
    job.suggest()
    assert job.host.with_suggestions_committed() == {"nouveau é.py": edited + "a = right\n"}
    assert job.text.count("it is wrong") == 1


def test_files_without_a_patch_are_compared_with_git(either):
    old = "old = wrong\n" + filler(9)
    job = either({"big.py": old}, {"big.py": old + "new = wrong\n", **FAULTY})
    job.host.without_patch = {"big.py", "a.py"}
    job.suggest()
    assert (job.comments, job.host.refusals) == ([], [])
    assert job.patched("big.py", "a.py") == {"big.py": old + "new = right\n", **FIXED}
    job.suggest()
    assert job.host.reviews == 1


def test_a_file_with_no_diff_to_be_had_is_reported_with_a_caveat(github):
    job = github({"a.py": "a = 1\n"}, FAULTY)
    job.host.without_patch = {"a.py"}
    git(job.folder, "remote", "remove", "origin")
    job.suggest()
    assert "may be an old one" in job.text


def test_every_list_is_read_to_its_last_page(either):
    files = {f"{name}.py": "a = wrong\n" for name in "abcde"}
    job = either({}, files)
    job.host.largest_page = 2
    job.suggest()
    job.suggest()
    assert sorted(comment.path for comment in job.comments) == sorted(files)


def test_a_list_of_files_that_github_cuts_short_is_mentioned(github):
    job = github({}, FAULTY)
    pull = {"head": {"sha": job.origin.head}, "changed_files": 3001}
    job.host.mishaps = [Mishap("GET", "pulls/3", Reply(200, pull))]
    assert "1 of the 3001" in job.suggest().err


def test_a_read_only_token_falls_back_to_annotations_and_the_summary(github):
    job = github({}, {"a.py": filler(12).replace("=", "= wrong +")})
    job.host.read_only = True
    done = job.suggest()
    for number in range(12):
        assert f"::warning file=a.py,line={number + 1}," in done.out
        assert f"+filler{number} = right + {number}\n" in job.summary


def test_a_read_only_token_on_gitlab_falls_back_to_the_log(gitlab):
    job = gitlab({}, FAULTY)
    job.host.read_only = True
    assert "+a = right\n" in job.suggest().out


def test_a_dry_run_prints_the_review_and_changes_nothing(either):
    job = either({}, FAULTY)
    printed = job.suggest("--dry-run").out
    assert {request.method for request in job.host.requests} == {"GET"}
    assert job.summary == ""
    job.suggest()
    assert [post.body in printed for post in job.host.posts] == [True, True]


@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
def test_jobs_with_secrets_may_review_but_not_verify(github, event):
    job = github({}, FAULTY)
    job.environment["GITHUB_EVENT_NAME"] = event
    if event == "workflow_run":
        run = {"head_sha": job.origin.head, "pull_requests": [{"number": 3}]}
        Path(job.environment["GITHUB_EVENT_PATH"]).write_text(json.dumps({event: run}))
    job.folder = job.origin.check_out(job.scratch / "base", job.origin.target)
    assert "--verify is refused" in job.suggest("--verify", status=2).err
    assert job.host.requests == []
    job.suggest()
    assert job.host.with_suggestions_committed() == FIXED


def test_verify_is_refused_for_a_fork_on_gitlab(gitlab):
    job = gitlab({}, FAULTY)
    job.environment["CI_MERGE_REQUEST_SOURCE_PROJECT_ID"] = "89"
    assert "--verify is refused" in job.suggest("--verify", status=2).err


def test_each_missing_variable_is_named(either):
    job = either({}, FAULTY)
    complete = job.environment
    optional = ("GITHUB_STEP_SUMMARY", "GITLAB_CI", "CI_MERGE_REQUEST_SOURCE")
    for name in (name for name in complete if not name.startswith(optional)):
        job.environment = {key: value for key, value in complete.items() if key != name}
        assert name in job.suggest(status=2).err
    assert job.host.requests == []


@pytest.mark.parametrize(
    ("payload", "complaint"),
    [("{", "cannot read the event"), ("[]", "names no pull"), ('{"ref": 1}', "names no pull")],
)
def test_an_event_without_a_pull_request_is_an_error(github, payload, complaint):
    job = github({}, FAULTY)
    Path(job.environment["GITHUB_EVENT_PATH"]).write_text(payload)
    assert complaint in job.suggest(status=2).err
