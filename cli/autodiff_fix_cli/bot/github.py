"""A GitHub pull request, seen from an Actions job."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from autodiff_fix_cli.bot import log
from autodiff_fix_cli.bot.api import Api, reading_answers
from autodiff_fix_cli.bot.diffs import ChangedFile, parse_patch
from autodiff_fix_cli.bot.errors import BotError, Superseded
from autodiff_fix_cli.bot.host import Comment, Review, fingerprints_in, variable

_PRIVILEGED_EVENTS = ("pull_request_target", "workflow_run")
_IN_A_JOB = "GitHub Actions sets it in every job."
_PASS_THE_TOKEN = "Give the step `env: GITHUB_TOKEN: ${{ github.token }}`."


class GitHub:
    checkout_advice = "Give actions/checkout `ref: ${{ github.event.pull_request.head.sha }}`."
    longest_body = 65_536

    def __init__(self, environment: Mapping[str, str]) -> None:
        event = variable(environment, "GITHUB_EVENT_NAME", _IN_A_JOB)
        self.privileged = f"a `{event}` job has secrets" if event in _PRIVILEGED_EVENTS else None
        payload = Path(variable(environment, "GITHUB_EVENT_PATH", _IN_A_JOB))
        number, self.head = _pull_request_in(payload, event)
        self._repository = f"repos/{variable(environment, 'GITHUB_REPOSITORY', _IN_A_JOB)}"
        self._pull = f"{self._repository}/pulls/{number}"
        self._api = Api(
            variable(environment, "GITHUB_API_URL", _IN_A_JOB),
            {
                "accept": "application/vnd.github+json",
                "authorization": f"Bearer {variable(environment, 'GITHUB_TOKEN', _PASS_THE_TOKEN)}",
            },
        )

    def close(self) -> None:
        self._api.close()

    @reading_answers()
    def changed_files(self) -> list[ChangedFile]:
        entries = list(self._api.items(f"{self._pull}/files"))
        # Asked afterwards, so that a push between two pages shows too.
        total = self._current().get("changed_files", 0)
        if total > len(entries):
            log.say(
                f"GitHub lists {len(entries)} of the {total} changed files; "
                "the others are not reviewed."
            )
        return [
            ChangedFile(
                path=entry["filename"],
                old_path=entry.get("previous_filename") or entry["filename"],
                is_new=entry["status"] in ("added", "copied"),
                patch=parse_patch(entry["patch"]) if entry.get("patch") else None,
                seems_only_moved=entry["status"] == "renamed" and not entry.get("changes"),
            )
            for entry in entries
            if entry["status"] != "removed"
        ]

    @reading_answers()
    def merge_base(self) -> str:
        base = self._current()["base"]["sha"]
        comparison = self._api.get(f"{self._repository}/compare/{base}...{self.head}?per_page=1")
        return str(comparison["merge_base_commit"]["sha"])

    @reading_answers()
    def posted(self) -> set[str]:
        return fingerprints_in(
            post.get("body")
            for kind in ("reviews", "comments")
            for post in self._api.items(f"{self._pull}/{kind}")
        )

    def suggestion_info(self, replaced: int, lines: Sequence[str]) -> str | None:
        return "suggestion"

    @reading_answers()
    def publish(self, review: Review) -> None:
        content = {
            "commit_id": self.head,
            "event": "COMMENT",
            "body": review.body,
            "comments": [_placed(comment) for comment in review.comments],
        }
        self._current()
        self._api.post(
            f"{self._pull}/reviews", content, landed=lambda: review.fingerprints <= self.posted()
        )

    def _current(self) -> Any:
        pull = self._api.get(self._pull)
        if pull["head"]["sha"] != self.head:
            raise Superseded(f"the pull request has moved on to {pull['head']['sha']}")
        return pull


def _pull_request_in(payload: Path, event: str) -> tuple[int, str]:
    """The number and the head of the pull request that started the job."""
    try:
        content = json.loads(payload.read_bytes())
    except (OSError, ValueError) as error:
        raise BotError(f"cannot read the event in {payload}: {error}") from None
    try:
        if event == "workflow_run":
            run = content["workflow_run"]
            return int(run["pull_requests"][0]["number"]), str(run["head_sha"])
        pull = content["pull_request"]
        return int(pull["number"]), str(pull["head"]["sha"])
    except (LookupError, TypeError, ValueError):
        raise BotError(
            f"this `{event}` event names no pull request. Run the job `on: pull_request`."
        ) from None


def _placed(comment: Comment) -> dict[str, object]:
    place = {"path": comment.file.path, "line": comment.last, "side": "RIGHT"}
    if comment.first < comment.last:
        place |= {"start_line": comment.first, "start_side": "RIGHT"}
    return {**place, "body": comment.body}
