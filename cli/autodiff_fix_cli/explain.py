"""`autodiff-fix explain [RULE]`."""

import sys
from typing import Annotated

import typer

from autodiff_fix.sources.errors import unknown
from autodiff_fix_cli.terminal.console import Console


def explain_command(
    rule: Annotated[str | None, typer.Argument(metavar="RULE", help="A rule's name.")] = None,
) -> None:
    """Describe a rule: the fault, its repair, and when that is safe. Without one, list them all."""
    from autodiff_fix import rules

    catalogue, out = rules.catalogue(), Console(sys.stdout)
    if rule is None:
        width = max(map(len, catalogue))
        out.lines(f"{name:{width}}  {catalogue[name].summary}" for name in sorted(catalogue))
    elif rule in catalogue:
        out.lines([f"# {rule}", "", *catalogue[rule].doc.splitlines()])
    else:
        Console(sys.stderr).complain("error", unknown("rule", rule, catalogue))
        raise typer.Exit(2)
