"""Markdown in which text from the pull request stays text."""

from __future__ import annotations

import re

from autodiff_fix_cli.formats.github import visible

_CODE_SPAN_OR_WORD = re.compile(r"`(?P<code>[^`]+)`|(?P<space> )|[^ `]+|`")
_PLAIN_WORD = re.compile(
    r"""(?!.*(?:www\.|GH-\d))["'(]*(?:[^\W_]+(?:[-'./_][^\W_]+)*)?["').,;:?!]*""", re.IGNORECASE
)


def code(text: str) -> str:
    """A code span: no mention, link, tag or quick action works in one."""
    text = visible(text).replace("\n", "\\n")
    ticks = _backticks(text, at_least=1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def prose(text: str) -> str:
    """A message on one line. Its code spans stay, and each word that could be markup becomes one.

    Backslashes would not do: hosts look for mentions and references after they have removed them.
    """
    parts: list[str] = []
    for found in _CODE_SPAN_OR_WORD.finditer(" ".join(text.split())):
        if found["space"] or _PLAIN_WORD.fullmatch(found[0]):
            parts.append(found[0])
            continue
        if parts and parts[-1].endswith("`"):
            parts.append(" ")  # Two delimiters in a row would read as a longer one.
        parts.append(code(found["code"] or found[0]))
    return "".join(parts)


def fenced(info: str, text: str) -> str:
    """A code block of `text`, which is empty or ends with a line break."""
    fence = _backticks(text, at_least=3)
    return f"{fence}{info}\n{text}{fence}"


def _backticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
