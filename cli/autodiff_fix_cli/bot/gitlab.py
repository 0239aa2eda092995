"""A GitLab merge request, seen from a merge request pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from autodiff_fix_cli.bot.api import Api, reading_answers
from autodiff_fix_cli.bot.diffs import ChangedFile, parse_patch
from autodiff_fix_cli.bot.errors import BotError, Superseded
from autodiff_fix_cli.bot.host import Comment, Review, fingerprints_in, is_marked, variable

_IN_A_PIPELINE = 'Give the job the rule `if: $CI_PIPELINE_SOURCE == "merge_request_event"`.'
_MAKE_A_TOKEN = (
    "It takes an access token with the `api` scope, since the job token cannot post. "
    "Where there is none, as in a fork's pipeline, use `--format gitlab`."
)
_DIFFS_PER_PAGE = 30  # Some releases answer 500 to more.


class GitLab:
    checkout_advice = "Run `git checkout $CI_MERGE_REQUEST_SOURCE_BRANCH_SHA` before this command."
    longest_body = 1_000_000

    def __init__(self, environment: Mapping[str, str]) -> None:
        number = variable(environment, "CI_MERGE_REQUEST_IID", _IN_A_PIPELINE)
        project = variable(environment, "CI_MERGE_REQUEST_PROJECT_ID", _IN_A_PIPELINE)
        self._request = f"projects/{project}/merge_requests/{number}"
        self._drafts = f"{self._request}/draft_notes"
        # Only merged results pipelines fill the first; in the others the checkout is the head.
        self.head = environment.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or variable(
            environment, "CI_COMMIT_SHA", _IN_A_PIPELINE
        )
        from_fork = environment.get("CI_MERGE_REQUEST_SOURCE_PROJECT_ID", project) != project
        self.privileged = "this job has a token, and the code is a fork's" if from_fork else None
        self._api = Api(
            variable(environment, "CI_API_V4_URL", _IN_A_PIPELINE),
            {"private-token": variable(environment, "GITLAB_TOKEN", _MAKE_A_TOKEN)},
        )

    def close(self) -> None:
        self._api.close()

    @reading_answers()
    def changed_files(self) -> list[ChangedFile]:
        entries = list(self._api.items(f"{self._request}/diffs", _DIFFS_PER_PAGE))
        self._version()
        return [
            ChangedFile(
                path=entry["new_path"],
                old_path=entry["old_path"],
                is_new=entry["new_file"],
                patch=parse_patch(entry["diff"]) if entry.get("diff") else None,
                seems_only_moved=entry["old_path"] != entry["new_path"]
                and not (entry.get("too_large") or entry.get("collapsed")),
            )
            for entry in entries
            if not entry["deleted_file"]
        ]

    @reading_answers()
    def merge_base(self) -> str:
        return str(self._version()["base_commit_sha"])

    @reading_answers()
    def posted(self) -> set[str]:
        return fingerprints_in(self._published())

    def suggestion_info(self, replaced: int, lines: Sequence[str]) -> str | None:
        # Some releases find quick actions and quotes by patterns that mistake where a long fence
        # ends, and put a blank line for an empty suggestion.
        if not lines or any(line.startswith(("/", ">>>")) for line in lines):
            return None
        return f"suggestion:-{replaced - 1}+0"

    @reading_answers()
    def publish(self, review: Review) -> None:
        version = self._version()
        if not all(is_marked(draft["note"]) for draft in self._own_drafts()):
            raise BotError(
                "the owner of GITLAB_TOKEN has a review of their own pending here, which would be "
                "published too. Submit or discard it, or use the token of a bot account."
            )
        self._discard(self._own_drafts())  # Those of a run that was cut short.
        try:
            for comment in review.comments:
                self._draft({"note": comment.body, "position": _position(comment, version)})
            self._draft({"note": review.body})
            self._api.post(f"{self._drafts}/bulk_publish", None, landed=self._all_published)
        except BotError:
            with suppress(BotError):
                self._discard(self._own_drafts())
            raise

    def _version(self) -> Any:
        version = self._api.get(f"{self._request}/versions")[0]
        if version["head_commit_sha"] != self.head:
            raise Superseded(f"the merge request has moved on to {version['head_commit_sha']}")
        return version

    def _published(self) -> set[str]:
        threads = self._api.items(f"{self._request}/discussions")
        return {note["body"] for thread in threads for note in thread["notes"]}

    def _own_drafts(self) -> list[Any]:
        return list(self._api.items(self._drafts))

    def _draft(self, content: Mapping[str, object]) -> None:
        def landed() -> bool:
            return any(draft["note"] == content["note"] for draft in self._own_drafts())

        self._api.post(self._drafts, content, landed=landed)

    def _all_published(self) -> bool:
        """Publishing can stop halfway and keep every draft, so drop those that got through."""
        published = self._published()
        self._discard([draft for draft in self._own_drafts() if draft["note"] in published])
        return not self._own_drafts()

    def _discard(self, drafts: Sequence[Any]) -> None:
        for draft in drafts:

            def landed(draft: Any = draft) -> bool:
                return draft not in self._own_drafts()

            self._api.delete(f"{self._drafts}/{draft['id']}", landed=landed)


def _position(comment: Comment, version: Any) -> dict[str, object]:
    assert comment.file.patch is not None
    position = {
        "position_type": "text",
        "base_sha": version["base_commit_sha"],
        "start_sha": version["start_commit_sha"],
        "head_sha": version["head_commit_sha"],
        "old_path": comment.file.old_path,
        "new_path": comment.file.path,
        "new_line": comment.last,
    }
    if (old_line := comment.file.patch.rows[comment.last].old_line) is not None:
        position["old_line"] = old_line
    return position
