"""Rate limits, server errors and strange answers: nothing is posted twice, and the token stays."""

import pytest

from bot.jobs import WRONG
from bot.standin import TOKEN, Mishap, Post, Reply
from bot.standin_github import GitHub

FAULTY = {"a.py": "a = wrong\n", "b.py": "b = wrong\n"}
FIXED = {"a.py": "a = right\n", "b.py": "b = right\n"}


@pytest.fixture(autouse=True)
def faults(script, waits):
    script.faults = [WRONG]


def assert_posted_once(job):
    assert job.host.with_suggestions_committed() == FIXED
    assert len(job.host.posts) == 3


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (Reply(429, {}, {"retry-after": "7"}), [7, 7]),
        (Reply(403, {}, {"retry-after": "7"}), [7, 7]),
        (Reply(403, {}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1042"}), [42, 42]),
        (Reply(403, {"message": "You have exceeded a secondary rate limit."}), [60, 120]),
    ],
)
def test_a_rate_limit_is_waited_out(github, waits, reply, seconds):
    job = github({}, FAULTY)
    job.host.mishaps = [Mishap("POST", "reviews", reply)] * 2
    job.suggest()
    assert waits == seconds
    assert_posted_once(job)


def test_a_rate_limit_of_an_hour_is_an_error(github, waits):
    job = github({}, FAULTY)
    job.host.mishaps = [Mishap("GET", "files", Reply(429, {}, {"retry-after": "3600"}))]
    assert "again in 60 minutes" in job.suggest(status=2).err
    assert waits == []


@pytest.mark.parametrize("after_effect", [False, True], ids=["lost", "landed"])
@pytest.mark.parametrize("reply", [Reply(502), None], ids=["502", "dropped"])
def test_a_failed_post_is_repeated_only_if_it_was_lost(either, reply, after_effect):
    job = either({}, FAULTY)
    job.host.mishaps = [
        Mishap("POST", end, reply, after_effect)
        for end in ("reviews", "draft_notes", "bulk_publish")
    ]
    job.suggest()
    assert len(job.host.mishaps) < 3
    assert_posted_once(job)


def test_a_server_that_stays_down_is_an_error_that_hides_the_token(either, waits):
    job = either({}, FAULTY)
    job.host.mishaps = [Mishap("GET", "", Reply(503, {"message": f"no {TOKEN}"}))] * 5
    assert "503: no ***. Gave up" in job.suggest(status=2).err
    assert waits == [1, 2, 4, 8]


def test_comments_that_the_host_rejects_go_in_the_body(either):
    job = either({}, FAULTY)
    job.host.mishaps = [Mishap("POST", "", Reply(422, {"message": "diff too large"}))]
    job.suggest()
    assert job.patched(*FIXED) == FIXED
    assert job.host.reviews == 1


def test_a_renamed_repository_is_followed(github):
    job = github({}, FAULTY)
    moved = Reply(307, {}, {"location": "/api/v3/repositories/88/pulls/3/reviews"})
    job.host.mishaps = [Mishap("POST", "reviews", moved)]
    job.suggest()
    assert_posted_once(job)


@pytest.mark.parametrize("header", ["location", "link"])
def test_the_token_follows_no_lead_to_another_address(github, header):
    job = github({}, FAULTY)
    with GitHub(job.origin) as other:
        target = f"{other.address}/api/v3/repositories/88/pulls/3/files"
        reply = {
            "location": Reply(302, {}, {"location": target}),
            "link": Reply(200, [], {"link": f'<{target}>; rel="next"'}),
        }[header]
        job.host.mishaps = [Mishap("GET", "files", reply)]
        assert "own address only" in job.suggest(status=2).err
        assert other.requests == []


@pytest.mark.parametrize(
    ("token", "complaint"), [("expired", "got 401"), (f"{TOKEN}\nx", "holds a line break")]
)
def test_a_bad_token_is_an_error(github, token, complaint):
    job = github({}, FAULTY)
    job.environment["GITHUB_TOKEN"] = token
    assert complaint in job.suggest(status=2).err


@pytest.mark.parametrize("content", [None, {"sign": "in"}, [{}]])
def test_an_answer_of_another_shape_is_an_error(either, content):
    job = either({}, FAULTY)
    job.host.mishaps = [Mishap("GET", "", Reply(200, content))]
    assert "error: " in job.suggest(status=2).err


def test_gitlab_shows_no_half_of_a_review_and_the_next_run_starts_afresh(gitlab):
    job = gitlab({}, FAULTY)
    job.host.mishaps = [Mishap("POST", "bulk_publish", Reply(500))] * 5
    job.host.mishaps += [Mishap("DELETE", "", Reply(500))] * 5
    job.suggest(status=2)
    assert (job.host.posts, len(job.host.drafts)) == ([], 3)
    job.suggest()
    assert_posted_once(job)


def test_gitlab_publishing_that_stops_halfway_is_completed(gitlab):
    job = gitlab({}, FAULTY)
    job.host.publishing_stops_after = 1
    job.suggest()
    assert_posted_once(job)


def test_gitlab_drafts_of_the_tokens_owner_are_left_alone(gitlab):
    job = gitlab({}, FAULTY)
    job.host.drafts[0] = mine = Post("Not sure about this yet")
    assert "review of their own" in job.suggest(status=2).err
    assert (job.host.posts, job.host.drafts) == ([], {0: mine})
