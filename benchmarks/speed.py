"""Time autodiff-fix beside ruff, TorchFix and a bare `import typer`, with no cache on any side.

    python benchmarks/speed.py CORPUS [--torchfix EXE] [--package NAME]

CORPUS is a directory with one folder for each package. TorchFix pins its own LibCST, so give it a
virtual environment of its own. Commands take turns, and each figure is the median of the rounds.
"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

Command = Sequence[str | Path]
Row = tuple[str, str, str, str, bool]  # work, ours, theirs, ratio and bar, whether the bar holds

SCRIPTS = Path(sys.executable).parent
TOOL = shutil.which("autodiff-fix", path=SCRIPTS) or "autodiff-fix"
RUFF = shutil.which("ruff", path=SCRIPTS) or "ruff"
ROWS = ("ruff", "torchfix", "startup", "scaling")
COPIES = 10

# A file that the byte filter passes over, and one that takes the whole analysis.
CLEAN_FILES = {
    "a model": "import torch\n\nmodel = torch.nn.Linear(2, 1)\n",
    "a training step": """\
import torch


def step(model, optimizer, x, y):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
""",
}


def measure(command: Command, *, watch_memory: bool = False) -> tuple[float, int]:
    """The wall time of one run, and the most memory that any one of its processes was seen with."""
    peak = 0
    finished = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.1):
            with suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                peak = max([peak, *(process.memory_info().rss for process in family)])

    if watch_memory:
        threading.Thread(target=watch, daemon=True).start()
    # An installed program has its bytecode, so none of the commands should go without.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    done = subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment
    )
    seconds = time.perf_counter() - started
    finished.set()
    if done.returncode not in (0, 1) or b"Traceback" in done.stderr:
        complaint = done.stderr.decode(errors="replace")[-2000:]
        sys.exit(f"{command[0]} failed with status {done.returncode}:\n{complaint}")
    return seconds, peak


def medians(commands: Sequence[Command], rounds: int) -> list[float]:
    times = [[measure(command)[0] for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def against_ruff(options: argparse.Namespace) -> Iterator[Row]:
    ruff = [RUFF, "check", "--no-cache", "--isolated", options.corpus]
    ours, theirs = medians([[TOOL, options.corpus], ruff], options.rounds)
    ratio = f"{ours / theirs:.2f}x its time (at most 1.5x)"
    yield "the corpus", f"{ours:.2f} s", f"ruff {theirs:.2f} s", ratio, ours <= 1.5 * theirs


def against_torchfix(options: argparse.Namespace) -> Iterator[Row]:
    package = options.corpus / options.package
    (ours,) = medians([[TOOL, package]], options.rounds)
    theirs, _ = measure([options.torchfix, package])  # Once is enough at its pace.
    ratio = f"{theirs / ours:.0f}x faster (at least 50x)"
    yield options.package, f"{ours:.2f} s", f"TorchFix {theirs:.1f} s", ratio, theirs >= 50 * ours


def startup(options: argparse.Namespace) -> Iterator[Row]:
    for name, code in CLEAN_FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "clean.py")
            file.write_text(code)
            commands = [[TOOL, file], [sys.executable, "-c", "import typer"]]
            ours, theirs = medians(commands, 10 * options.rounds)
        times = f"{ours * 1000:.0f} ms", f"`import typer` {theirs * 1000:.0f} ms"
        ratio = f"{ours / theirs:.2f}x its time (at most 2x)"
        yield f"one clean file: {name}", *times, ratio, ours <= 2 * theirs


def scaling(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(COPIES):
            shutil.copytree(options.corpus, Path(folder, f"copy{number}"), copy_function=_link)
        (one,) = medians([[TOOL, Path(folder, "copy0")]], options.rounds)
        ten, peak = measure([TOOL, folder], watch_memory=True)
    ours = f"{ten:.1f} s, {peak / 1e6:.0f} MB a process"
    ratio = f"{ten / one:.1f}x its time (at most 11x, under 500 MB)"
    holds = ten <= 11 * one and peak < 500e6
    yield "ten copies of the corpus", ours, f"one copy {one:.2f} s", ratio, holds


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--torchfix", help="the torchfix executable; without it, no such row")
    parser.add_argument("--package", default="timm", help="the folder that TorchFix is timed on")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    options = parser.parse_args()

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| work | autodiff-fix | beside | ratio (bar) | holds |\n|---|---|---|---|---|")
    all_hold = True
    for name, rows in zip(ROWS, (against_ruff, against_torchfix, startup, scaling), strict=True):
        if name in options.only and (name != "torchfix" or options.torchfix):
            for *cells, holds in rows(options):
                print(f"| {' | '.join(cells)} | {'yes' if holds else 'NO'} |", flush=True)
                all_hold &= holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
