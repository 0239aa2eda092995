"""A JSON API over HTTP: paging, rate limits and retries, with the token kept to one origin."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from autodiff_fix_cli.bot import log
from autodiff_fix_cli.bot.errors import BotError, Forbidden, Rejected

_ATTEMPTS = 5
_MOST_REDIRECTS = 5
_LONGEST_WAIT = 900.0
_TIMEOUT = 60.0


class Api:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        try:
            self._url = httpx.URL(url.rstrip("/"))
        except httpx.InvalidURL as error:
            raise BotError(f"{url} is no API address: {error}") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise BotError(f"{url} is no API address: it must start with https://")
        # httpx would quote a bad header in its error.
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise BotError("the token holds a line break or another character that no token has")
        self._client = httpx.Client(
            headers={"user-agent": "autodiff-fix", **headers}, timeout=_TIMEOUT
        )

    def close(self) -> None:
        self._client.close()

    def get(self, path: str) -> Any:
        return _content(self._request("GET", self._at(path)))

    def items(self, path: str, per_page: int = 100) -> Iterator[Any]:
        """The entries of every page of a list."""
        url = self._at(path).copy_set_param("per_page", per_page)
        seen = set()
        while url not in seen:
            seen.add(url)
            response = self._request("GET", url)
            yield from _content(response)
            # Behind a proxy GitLab's links may name another address; its page numbers hold.
            if page := response.headers.get("x-next-page"):
                url = url.copy_set_param("page", page)
            elif link := response.links.get("next"):
                url = self._followed(url, link["url"])
            else:
                return
        raise BotError(f"the pages of {url.path} run in a circle")

    def post(self, path: str, content: object, *, landed: Callable[[], bool]) -> None:
        """A request that fails may still have taken effect: `landed` is asked before a retry."""
        self._request("POST", self._at(path), content, landed)

    def delete(self, path: str, *, landed: Callable[[], bool]) -> None:
        self._request("DELETE", self._at(path), None, landed)

    def _at(self, path: str) -> httpx.URL:
        return httpx.URL(f"{self._url}/{path}")

    def _followed(self, url: httpx.URL, link: str) -> httpx.URL:
        target = url.join(link)
        if (target.scheme, target.netloc) != (self._url.scheme, self._url.netloc):
            raise BotError(
                f"{url.path} leads to {target.scheme}://{target.netloc.decode()}, "
                "and the token goes to the API's own address only"
            )
        return target

    def _request(
        self,
        method: str,
        url: httpx.URL,
        content: object = None,
        landed: Callable[[], bool] = lambda: False,
    ) -> httpx.Response:
        for attempt in range(_ATTEMPTS):
            wait = 2.0**attempt
            try:
                response = self._send(method, url, content)
            except httpx.RequestError as error:
                problem = f"{method} {url.path} failed: {error or type(error).__name__}"
            else:
                if response.is_success:
                    return response
                problem = f"{method} {url.path} got {response.status_code}: {_message(response)}"
                if _is_rate_limit(response):
                    wait = _wait_asked_for(response, default=60.0 * wait)
                elif response.is_server_error:
                    wait = _wait_asked_for(response, default=wait)
                else:
                    raise _refusal(response.status_code)(problem)
            if wait > _LONGEST_WAIT:
                raise BotError(f"{problem}. Run the job again in {wait / 60:.0f} minutes.")
            if attempt + 1 < _ATTEMPTS:
                log.say(f"{problem}. Waiting {wait:.0f} s.")
                time.sleep(wait)
            if landed():
                return httpx.Response(httpx.codes.NO_CONTENT)
        raise BotError(f"{problem}. Gave up after {_ATTEMPTS} attempts.")

    def _send(self, method: str, url: httpx.URL, content: object) -> httpx.Response:
        for _ in range(_MOST_REDIRECTS):
            response = self._client.request(method, url, json=content)
            if not response.has_redirect_location:
                return response
            url = self._followed(url, response.headers["location"])
        raise BotError(f"{url.path} redirects more than {_MOST_REDIRECTS} times")


@contextmanager
def reading_answers() -> Iterator[None]:
    """Take a missing field for the host's doing, as when a proxy answers in its place."""
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise BotError(f"the API's answer is not what its documentation says: {error!r}") from None


def _content(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise BotError(f"{response.url.path} did not answer with JSON") from None


def _message(response: httpx.Response) -> str:
    try:
        content = response.json()
        parts = [str(content[key]) for key in ("message", "error", "errors") if key in content]
    except (ValueError, TypeError):
        parts = []
    return log.without_tokens(" ".join(parts))[:500].rstrip(".") or response.reason_phrase


def _is_rate_limit(response: httpx.Response) -> bool:
    return response.status_code == 429 or (
        response.status_code == 403
        and (
            "retry-after" in response.headers
            or response.headers.get("x-ratelimit-remaining") == "0"
            or any(words in response.text.lower() for words in ("rate limit", "abuse detection"))
        )
    )


def _wait_asked_for(response: httpx.Response, default: float) -> float:
    headers = response.headers
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 1.0)
    return default


def _refusal(status: int) -> type[BotError]:
    # Hosts answer 404 for what a token may not know of.
    return {400: Rejected, 422: Rejected, 403: Forbidden, 404: Forbidden}.get(status, BotError)
