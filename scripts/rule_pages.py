"""Writes each rule's page, and the README's table of rules, from the rules' docstrings."""

from __future__ import annotations

import re
from pathlib import Path

from autodiff_fix.rules import catalogue

ROOT = Path(__file__).parent.parent
TABLE = re.compile(r"(?<=\| rule \| the fault \|\n\|---\|---\|\n)(\|.*\n)*")


def pages() -> dict[Path, str]:
    rules = catalogue().values()
    found = {
        ROOT / "docs/rules" / f"{rule.name}.md": f"# {rule.name}\n\n{rule.doc}\n" for rule in rules
    }
    rows = "".join(
        f"| [{rule.name}](docs/rules/{rule.name}.md) | {rule.summary} |\n" for rule in rules
    )
    readme = ROOT / "README.md"
    return found | {readme: TABLE.sub(lambda _: rows, readme.read_text("utf-8"))}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
