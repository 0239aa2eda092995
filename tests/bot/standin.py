"""What the stand-ins for GitHub and GitLab share: a loopback server that can be told to fail."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from markdown_it import MarkdownIt

from bot.repositories import Origin

TOKEN = "token-for-the-stand-in-31415926"


@dataclass
class Reply:
    status: int
    content: Any = None
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.reply = Reply(status, {"message": message})


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    content: Any


@dataclass(frozen=True)
class Mishap:
    """Happens once, to the next such request. Without a reply the connection is dropped."""

    method: str
    path_end: str
    reply: Reply | None
    after_effect: bool = False


@dataclass(frozen=True)
class Post:
    """A comment that the author of the request can see; `path` is None for the review's body."""

    body: str
    path: str | None = None
    first: int = 0
    last: int = 0

    def blocks(self, language: str) -> list[str]:
        return [code for _, code in fences(self.body, language)]


def fences(body: str, language: str) -> Iterator[tuple[str, str]]:
    for token in MarkdownIt().parse(body):
        if token.type == "fence" and token.info.split(":")[0] == language:
            yield token.info, token.content


class StandIn(HTTPServer):
    def __init__(self, origin: Origin) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.origin = origin
        self.posts: list[Post] = []
        self.requests: list[Request] = []
        self.refusals: list[Reply] = []
        self.mishaps: list[Mishap] = []
        self.without_patch: set[str] = set()
        self.read_only = False
        self.largest_page = 100
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details: object) -> None:
        self.shutdown()
        self.server_close()

    def route(self, request: Request) -> Reply:
        raise NotImplementedError

    def answer(self, request: Request) -> Reply | None:
        self.requests.append(request)
        for mishap in self.mishaps:
            if mishap.method == request.method and request.path.endswith(mishap.path_end):
                self.mishaps.remove(mishap)
                if mishap.after_effect:
                    self.route(request)
                return mishap.reply
        try:
            return self.route(request)
        except Refusal as refusal:
            self.refusals.append(refusal.reply)
            return refusal.reply

    def page(self, request: Request, items: list, default_size: int) -> tuple[list, int | None]:
        """The items that a request asks for, and the number of the next page."""
        size = min(int(request.query.get("per_page", default_size)), self.largest_page)
        number = int(request.query.get("page", 1))
        has_more = number * size < len(items)
        return items[(number - 1) * size : number * size], number + 1 if has_more else None

    def with_suggestions_committed(self) -> dict[str, str]:
        """The files that change when every suggestion is committed in one batch."""
        files: dict[str, list[str]] = {}
        used: set[tuple[str, int]] = set()
        for post in self.posts:
            for code in post.blocks("suggestion"):
                lines = files.setdefault(post.path, self.origin.text(post.path).splitlines(True))
                for line in range(post.first, post.last + 1):
                    assert (post.path, line) not in used, "a batch takes one suggestion per line"
                    used.add((post.path, line))
                    lines[line - 1] = code if line == post.first else ""
        return {path: "".join(lines) for path, lines in files.items()}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        query, content = dict(parse_qsl(url.query)), json.loads(body) if body else None
        reply = self.server.answer(Request(self.command, url.path, query, headers, content))
        if reply is None:
            return
        data = b"" if reply.content is None else json.dumps(reply.content).encode()
        self.send_response(reply.status)
        for name, value in {**reply.headers, "content-length": str(len(data))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = _serve

    def log_message(self, *arguments: object) -> None:
        pass
