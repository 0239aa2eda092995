"""Lays findings out as one review, within the host's limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autodiff_fix.findings import Finding, Verdict
from autodiff_fix_cli.bot.diffs import ChangedFile
from autodiff_fix_cli.bot.host import Comment, Host, Review, marked
from autodiff_fix_cli.bot.markdown import code, fenced
from autodiff_fix_cli.bot.scope import Touched
from autodiff_fix_cli.bot.suggestions import Planner, Suggestion, Unsuggestible
from autodiff_fix_cli.bot.wording import RUN_IT_YOURSELF, Wording
from autodiff_fix_cli.terminal.console import counted

MOST_COMMENTS = 30  # More in one request can trip GitHub's abuse limit.
_ROOM_FOR_FRAME = 400
_ROOM_FOR_ENTRY = 50  # A rule between two entries, and a fingerprint.


@dataclass(frozen=True)
class Reviewer:
    host: Host
    wording: Wording
    files: Mapping[Path, ChangedFile]

    def review(self, findings: Sequence[Touched], most_comments: int = MOST_COMMENTS) -> Review:
        """What has no place in a comment goes in the review's body."""
        planner = Planner(self.wording.report.sources, self.files)
        plain: list[tuple[Touched, str]] = []
        for touched in findings:
            try:
                self._require_fix_to_write(touched.finding)
                planner.add(touched)
            except Unsuggestible as reason:
                plain.append((touched, str(reason)))

        comments: list[Comment] = []
        for members, suggestions in planner.suggestions():
            try:
                batch = list(self._suggesting(members, suggestions))
                if len(comments) + len(batch) > most_comments:
                    raise Unsuggestible("the review has no room for its suggestions")
                comments += batch
            except Unsuggestible as reason:
                plain += [(member, str(reason)) for member in members]

        listed = []
        for touched, why_not in plain:
            if len(comments) < most_comments and (comment := self._explaining(touched, why_not)):
                comments.append(comment)
            else:
                listed.append(touched)
        body, shown = listing(listed, self.wording, self.host.longest_body, total=len(findings))
        return Review(marked(body, (each.fingerprint for each in shown)), tuple(comments))

    def _require_fix_to_write(self, finding: Finding) -> None:
        """Only what `--write` would apply gets a button."""
        if finding.fix is None:
            raise Unsuggestible("there is no fix")
        if self.wording.report.out_of_reach(finding):
            raise Unsuggestible("the fix changes a file that the job does not check")
        if not self.wording.report.can_apply(finding):
            raise Unsuggestible("the fix is unsafe: other repairs would give other numbers")
        if finding.verification and finding.verification.verdict is not Verdict.MATCH:
            raise Unsuggestible("the execution check did not confirm the fix")

    def _suggesting(
        self, members: Sequence[Touched], parts: Sequence[Suggestion]
    ) -> Iterator[Comment]:
        if not parts:
            raise Unsuggestible("the fix changes no line")
        places = ", ".join(code(f"{part.file.path}:{part.first}") for part in parts)
        names = " and ".join(self.wording.name(member.finding) for member in members)
        for number, part in enumerate(parts, 1):
            info = self.host.suggestion_info(part.last - part.first + 1, part.lines)
            if info is None:
                raise Unsuggestible("a suggestion cannot carry these lines")
            paragraphs = [self.wording.explanation(member) for member in members if number == 1]
            if len(parts) > 1:
                paragraphs.append(
                    f"Suggestion {number} of {len(parts)} for {names}. They go together: add all "
                    f"of them ({places}) to one batch, and commit that."
                )
            paragraphs.append(fenced(info, "".join(f"{line}\n" for line in part.lines)))
            body = marked("\n\n".join(paragraphs), (member.fingerprint for member in members))
            if _size(body) > self.host.longest_body:
                raise Unsuggestible("the fix is too long for a comment")
            yield Comment(part.file, part.first, part.last, body)

    def _explaining(self, touched: Touched, why_not: str) -> Comment | None:
        file = touched.file
        if file.patch is None or touched.line not in file.patch.rows:
            return None
        explanation, patch = self.wording.explanation(touched), self.wording.patch(touched.finding)
        whole = f"There is no suggestion to commit, since {why_not}. The whole patch:\n\n{patch}"
        for ending in (whole, RUN_IT_YOURSELF) if patch else ("",):
            body = marked(f"{explanation}\n\n{ending}".rstrip(), [touched.fingerprint])
            if _size(body) <= self.host.longest_body:
                return Comment(file, touched.line, touched.line, body)
        return None


def listing(
    findings: Sequence[Touched], wording: Wording, longest: int, total: int | None = None
) -> tuple[str, list[Touched]]:
    """A page of findings with their patches, and those that it had room for."""
    heading = (
        f"**autodiff-fix** has {counted(total or len(findings), 'finding')} on the changed lines."
    )
    room = longest - _size(heading) - _ROOM_FOR_FRAME
    entries = [heading]
    shown = []
    for touched in findings:
        explanation, patch = wording.explanation(touched), wording.patch(touched.finding)
        if _size(explanation + patch) > longest - 2 * _ROOM_FOR_FRAME and patch:
            patch = RUN_IT_YOURSELF
        entry = f"{explanation}\n\n{patch}".rstrip()
        if _size(entry) + _ROOM_FOR_ENTRY <= room:
            room -= _size(entry) + _ROOM_FOR_ENTRY
            entries.append(entry)
            shown.append(touched)
    if left := len(findings) - len(shown):
        entries.append(f"There is no room here for {left} more. The job's log has them all.")
    return "\n\n---\n\n".join(entries), shown


def _size(text: str) -> int:
    """In bytes, which no host's way of counting exceeds."""
    return len(text.encode())
