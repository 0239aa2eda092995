"""What the bot needs of a code host, and the review that it hands over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from autodiff_fix_cli.bot.diffs import ChangedFile
from autodiff_fix_cli.bot.errors import BotError

_MARKER = re.compile(r"^<!-- autodiff-fix:([0-9a-f ]*) -->\s*\Z", re.MULTILINE)


@dataclass(frozen=True)
class Comment:
    """A comment on the lines `first` to `last` of the head, which are rows of the file's patch."""

    file: ChangedFile
    first: int
    last: int
    body: str


@dataclass(frozen=True)
class Review:
    body: str
    comments: tuple[Comment, ...]

    @property
    def fingerprints(self) -> set[str]:
        return fingerprints_in([self.body, *(comment.body for comment in self.comments)])


class Host(Protocol):
    """One pull or merge request, as the job's environment names it."""

    head: str
    """The commit that the job is about."""
    checkout_advice: str
    """How to make the job check that commit out."""
    longest_body: int
    privileged: str | None
    """Why this job must not run the request's code, if it must not."""

    def close(self) -> None: ...

    def changed_files(self) -> list[ChangedFile]:
        """All but the deleted files. Raises `Superseded` if they are not those of `head`."""

    def merge_base(self) -> str:
        """The commit that the diff starts from."""

    def posted(self) -> set[str]:
        """The fingerprints of the findings that are on the request already."""

    def suggestion_info(self, replaced: int, lines: Sequence[str]) -> str | None:
        """The info string of a block that puts `lines` for `replaced` lines; None if none can."""

    def publish(self, review: Review) -> None:
        """Post all of the review, once, or none of it."""


def marked(body: str, fingerprints: Iterable[str]) -> str:
    """End a body with a hidden line by which later runs know it."""
    return f"{body}\n\n<!-- {' '.join(['autodiff-fix:', *fingerprints])} -->"


def is_marked(body: str) -> bool:
    return _MARKER.search(body) is not None


def fingerprints_in(bodies: Iterable[str | None]) -> set[str]:
    markers = (_MARKER.search(body or "") for body in bodies)
    return {fingerprint for marker in markers if marker for fingerprint in marker[1].split()}


def variable(environment: Mapping[str, str], name: str, advice: str) -> str:
    if value := environment.get(name, "").strip():
        return value
    raise BotError(f"{name} is not set. {advice}")
