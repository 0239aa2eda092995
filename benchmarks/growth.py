"""Check that time grows in step with the number of findings in one file.

    python benchmarks/growth.py [--copies N] [PATTERN...]

Each faulty fixture of one file is repeated N times and 4N times, both in a row and as functions.
The table has the programs whose time grew most. Linear growth is 4, and quadratic is 16. Programs
whose copies do not each get a finding are left out.
"""

from __future__ import annotations

import argparse
import ast
import gc
import re
import statistics
import tempfile
import textwrap
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

from autodiff_fix import check_paths

FIXTURES = Path(__file__).parent.parent / "fixtures"
FACTOR = 4
SHOWN = 8
# The frameworks know these names, so the copies cannot have their own.
FIXED_NAMES = re.compile(
    r"__\w+|on_\w+|call|forward|backward|build|train_step|step|fit|apply|update|append|add"
)


def faulty_programs(patterns: list[str]) -> Iterator[Path]:
    for pattern in patterns:
        for case in sorted(FIXTURES.glob(f"{pattern}/case.toml")):
            files = list(case.parent.glob("before/**/*.py"))
            if len(files) == 1 and tomllib.loads(case.read_text("utf-8"))["expect"] != "clean":
                yield files[0]


def repeated(program: Path, copies: int, *, as_functions: bool) -> str:
    tree = ast.parse(program.read_text("utf-8"))
    imports = [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
    body = "".join(f"{ast.unparse(each)}\n" for each in tree.body if each not in imports)
    defined = {e.name for e in ast.walk(tree) if isinstance(e, ast.FunctionDef | ast.ClassDef)}
    own = "|".join(name for name in defined if not FIXED_NAMES.fullmatch(name)) or "(?!)"
    parts = [f"{ast.unparse(each)}\n" for each in imports]
    for number in range(copies):
        copy = re.sub(rf"\b({own})\b", rf"\1_{number}", body)
        parts.append(
            f"def copy{number}():\n{textwrap.indent(copy, '    ')}" if as_functions else copy
        )
    return "".join(parts)


def measure(code: str) -> tuple[float, int]:
    """The processor time of a check, and the number of its findings."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(code, "utf-8")
        gc.collect()
        started = time.process_time()
        result = check_paths(folder)
        seconds = time.process_time() - started
    if result.errors:
        raise SystemExit(f"the check failed: {result.errors}")
    return seconds, len(result.findings)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*/*"], metavar="PATTERN")
    parser.add_argument("--copies", type=int, default=100)
    options = parser.parse_args()

    rows = []
    for program in faulty_programs(options.patterns):
        for shape in ("in a row", "as functions"):
            _, (few, _), (many, findings) = (
                measure(repeated(program, copies, as_functions=shape == "as functions"))
                for copies in (1, options.copies, FACTOR * options.copies)
            )
            if findings >= FACTOR * options.copies:
                rows.append((many / few, many, f"{'/'.join(program.parts[-4:-2])}, {shape}"))
    print(f"| program | {FACTOR * options.copies} copies | growth |\n|---|---|---|")
    for growth, seconds, name in sorted(rows, reverse=True)[:SHOWN]:
        print(f"| {name} | {seconds:.1f} s | {growth:.1f} |")
    growths, times, _ = zip(*rows, strict=True)
    middle = f"{statistics.median(times):.1f} s | {statistics.median(growths):.1f}"
    print(f"| the median of {len(rows)} | {middle} |")


if __name__ == "__main__":
    main()
