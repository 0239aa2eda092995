"""The job's log. A runner obeys commands in it, so text from the pull request is disarmed."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from autodiff_fix_cli.formats.github import disarmed, visible

_TOKEN_VARIABLES = ("GITHUB_TOKEN", "GITLAB_TOKEN")


def without_tokens(text: str) -> str:
    for name in _TOKEN_VARIABLES:
        if token := os.environ.get(name, "").strip():
            text = text.replace(token, "***")
    return text


@contextmanager
def tokens_withheld() -> Iterator[None]:
    """Keep the tokens from child processes, which could print them."""
    tokens = {name: os.environ.pop(name) for name in _TOKEN_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(tokens)


def say(message: str) -> None:
    line = disarmed(" ".join(without_tokens(message).split()))
    typer.echo(f"autodiff-fix: {line}", err=True)


def show(text: str) -> None:
    """Print text of many lines as it is, with the runner's commands switched off."""
    if "GITHUB_EVENT_PATH" in os.environ:
        resume = secrets.token_hex(16)
        text = f"::stop-commands::{resume}\n{text}\n::{resume}::"
    write(visible(text) + "\n")


def write(text: str) -> None:
    # As bytes: runners read UTF-8, whatever the locale says.
    typer.echo(without_tokens(text).encode(errors="backslashreplace"), nl=False)
