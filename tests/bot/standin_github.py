"""A stand-in for GitHub Enterprise Server that enforces the documented rules of reviews."""

import json
from pathlib import Path

from bot.repositories import Change
from bot.standin import TOKEN, Post, Refusal, Reply, Request, StandIn, fences

_STATUSES = {"A": "added", "M": "modified", "D": "removed", "R": "renamed"}
_BY_NAME, _BY_ID = "/api/v3/repos/lab/models/", "/api/v3/repositories/88/"


class GitHub(StandIn):
    reviews = 0

    def environment(self, scratch: Path) -> dict[str, str]:
        event = scratch / "event.json"
        event.write_text(json.dumps({"pull_request": self._pull()}))
        return {
            "GITHUB_API_URL": f"{self.address}/api/v3",
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_REPOSITORY": "lab/models",
            "GITHUB_STEP_SUMMARY": str(scratch / "summary.md"),
            "GITHUB_TOKEN": TOKEN,
        }

    def route(self, request: Request) -> Reply:
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            raise Refusal(401, "Bad credentials")
        if self.read_only and request.method != "GET":
            raise Refusal(403, "Resource not accessible by integration")
        path = request.path.removeprefix(_BY_NAME).removeprefix(_BY_ID)
        lists = {
            "pulls/3/files": [self._file(change) for change in self.origin.changes],
            "pulls/3/reviews": [{"body": post.body} for post in self.posts if not post.path],
            "pulls/3/comments": [{"body": post.body} for post in self.posts if post.path],
        }
        if request.method == "GET" and path in lists:
            items, following = self.page(request, lists[path], 30)
            size = request.query.get("per_page", 30)
            link = f'<{self.address}{_BY_ID}{path}?per_page={size}&page={following}>; rel="next"'
            return Reply(200, items, {"link": link} if following else {})
        if (request.method, path) == ("GET", "pulls/3"):
            return Reply(200, self._pull())
        if (request.method, path) == ("GET", f"compare/{self.origin.target}...{self.origin.head}"):
            return Reply(200, {"merge_base_commit": {"sha": self.origin.merge_base}})
        if (request.method, path) == ("POST", "pulls/3/reviews"):
            return self._review(request.content)
        raise Refusal(404, "Not Found")

    def _pull(self) -> dict:
        return {
            "number": 3,
            "head": {"sha": self.origin.head},
            "base": {"sha": self.origin.target},
            "changed_files": len(self.origin.changes),
        }

    def _file(self, change: Change) -> dict:
        entry = {"filename": change.path, "status": _STATUSES[change.status]}
        if change.status == "R":
            entry["previous_filename"] = change.old_path
        if change.patch and change.path not in self.without_patch:
            entry["patch"] = change.patch
        return entry

    def _review(self, review: dict) -> Reply:
        if review.get("event") != "COMMENT" or review.get("commit_id") != self.origin.head:
            raise Refusal(422, "not a submitted review of the head")
        posts = [Post(review.get("body", "")), *map(self._comment, review.get("comments", []))]
        if not all(0 < len(post.body) <= 65_536 for post in posts):
            raise Refusal(422, "Body is empty or too long (maximum is 65536 characters)")
        self.posts += posts
        self.reviews += 1
        return Reply(200, {"id": self.reviews})

    def _comment(self, comment: dict) -> Post:
        path, last = comment["path"], comment["line"]
        first = comment.get("start_line", last)
        change = next((each for each in self.origin.changes if each.path == path), None)
        rows = change.rows() if change and path not in self.without_patch else []
        new_lines = [new for _, _, new in rows]
        if comment["side"] != "RIGHT" or first not in new_lines or last not in new_lines:
            raise Refusal(422, "Pull request review thread line must be part of the diff")
        if "start_line" in comment and (first >= last or comment["start_side"] != "RIGHT"):
            raise Refusal(422, "Pull request review thread start line must precede the end line")
        covered = rows[new_lines.index(first) : new_lines.index(last) + 1]
        if len({hunk for hunk, _, _ in covered}) > 1:
            raise Refusal(422, "Pull request review thread start line must be in the same hunk")
        # GitHub accepts such a comment, and then refuses to apply it.
        if any(fences(comment["body"], "suggestion")) and len(covered) > last - first + 1:
            raise Refusal(422, "Applying suggestions on deleted lines is not supported")
        return Post(comment["body"], path, first, last)
