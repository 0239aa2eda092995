"""A stand-in for GitLab that enforces the documented rules of draft notes."""

import re
from pathlib import Path

from bot.repositories import Change, Origin
from bot.standin import TOKEN, Post, Refusal, Reply, Request, StandIn, fences

# The cruder way in which GitLab has told code from quick actions: only three backticks end a block.
_CODE_OR_QUICK_ACTION = re.compile(r"^```.+?\n```$|^(/\w+)", re.MULTILINE | re.DOTALL)


class GitLab(StandIn):
    def __init__(self, origin: Origin) -> None:
        self.drafts: dict[int, Post] = {}
        self.quick_actions: list[str] = []
        self.reviews = 0
        self.publishing_stops_after: int | None = None
        super().__init__(origin)

    def environment(self, scratch: Path) -> dict[str, str]:
        return {
            "GITLAB_CI": "true",
            "CI_API_V4_URL": f"{self.address}/api/v4",
            "CI_COMMIT_SHA": self.origin.head,
            "CI_MERGE_REQUEST_IID": "3",
            "CI_MERGE_REQUEST_PROJECT_ID": "88",
            "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": "",
            "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "88",
            "GITLAB_TOKEN": TOKEN,
        }

    def route(self, request: Request) -> Reply:
        if request.headers.get("private-token") != TOKEN:
            raise Refusal(401, "401 Unauthorized")
        if self.read_only and request.method != "GET":
            raise Refusal(403, "insufficient_scope")
        match request.method, *request.path.split("/projects/88/merge_requests/3/")[1].split("/"):
            case "GET", "versions":
                return Reply(200, [{f"{k}_commit_sha": sha for k, sha in self._shas().items()}])
            case "GET", "diffs":
                return self._paged(request, [self._diff(change) for change in self.origin.changes])
            case "GET", "discussions":
                return self._paged(request, [{"notes": [{"body": p.body}]} for p in self.posts])
            case "GET", "draft_notes":
                return Reply(200, [{"id": n, "note": post.body} for n, post in self.drafts.items()])
            case "POST", "draft_notes":
                self.drafts[len(self.requests)] = self._note(request.content)
                return Reply(201, {"id": len(self.requests)})
            case "DELETE", "draft_notes", number if int(number) in self.drafts:
                del self.drafts[int(number)]
                return Reply(204)
            case "POST", "draft_notes", "bulk_publish":
                return self._publish()
        raise Refusal(404, "404 Not found")

    def _shas(self) -> dict[str, str]:
        origin = self.origin
        return {"base": origin.merge_base, "start": origin.target, "head": origin.head}

    def _paged(self, request: Request, items: list) -> Reply:
        page, following = self.page(request, items, 20)
        return Reply(200, page, {"x-next-page": str(following or "")})

    def _diff(self, change: Change) -> dict:
        is_shown = change.patch and change.path not in self.without_patch
        return {
            "old_path": change.old_path,
            "new_path": change.path,
            "new_file": change.status == "A",
            "deleted_file": change.status == "D",
            "diff": f"{change.patch}\n" if is_shown else "",
        }

    def _note(self, draft: dict) -> Post:
        body, position = draft["note"], draft.get("position")
        if position is None:
            return Post(body)
        places = [
            (change.old_path, change.path, old, new)
            for change in self.origin.changes
            for _, old, new in change.rows()
        ]
        place = tuple(map(position.get, ("old_path", "new_path", "old_line", "new_line")))
        shas = {name: position[f"{name}_sha"] for name in self._shas()}
        if place not in places or shas != self._shas() or position["position_type"] != "text":
            raise Refusal(400, "line_code must be a valid line code")
        above = below = 0
        for info, _ in fences(body, "suggestion"):
            above, below = (min(int(number), 100) for number in re.findall(r"\d+", info))
        line = position["new_line"]
        return Post(body, position["new_path"], line - above, line + below)

    def _publish(self) -> Reply:
        limit, self.publishing_stops_after = self.publishing_stops_after, None
        for post in list(self.drafts.values())[:limit]:
            self.quick_actions += filter(None, _CODE_OR_QUICK_ACTION.findall(post.body))
            self.posts.append(post)
        if limit is not None:
            return Reply(500)
        self.drafts.clear()
        self.reviews += 1
        return Reply(204)
