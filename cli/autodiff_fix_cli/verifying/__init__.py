"""The command line's side of the execution check. Importing it loads none of the check."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from autodiff_fix.findings import Finding, Verification
    from autodiff_fix.pipeline import Report


@dataclass(frozen=True)
class VerifyFlags:
    python: str | None = None
    device: str = "auto"
    command: str | None = None
    steps: int | None = None
    keep_snippets: Path | None = None


def verify_report(report: Report, accept: Callable[[Finding], bool], flags: VerifyFlags) -> Report:
    """The same report, with `verification` set on each finding whose fix is accepted."""
    raise NotImplementedError


def describe(verification: Verification) -> list[str]:
    """The lines of the text report for one verification."""
    raise NotImplementedError


def verify_command(
    before: Annotated[Path, typer.Argument()], after: Annotated[Path, typer.Argument()]
) -> None:
    """Run two versions of a program and compare their gradients."""
    raise NotImplementedError
