"""The laboratory of one command, and what a terminal shows while it works."""

from __future__ import annotations

import atexit
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TextIO

from autodiff_fix.verify.laboratory import Laboratory
from autodiff_fix.verify.options import DEFAULT_STEPS, VerifyOptions
from autodiff_fix_cli.verifying import VerifyFlags


@cache
def laboratory_for(flags: VerifyFlags) -> Laboratory:
    """Kept until exit: each round of the fix loop asks, and a framework's import takes seconds."""
    options = VerifyOptions(
        python=flags.python or sys.executable,
        names_python=flags.python is not None,
        device=flags.device,
        steps=flags.steps or DEFAULT_STEPS,
        keep_snippets=flags.keep_snippets,
    )
    laboratory = Laboratory(options)
    atexit.register(laboratory.close)
    return laboratory


@contextmanager
def working(flags: VerifyFlags) -> Iterator[Laboratory]:
    """On an error, on Ctrl-C and on a request to terminate, nothing is left running or lying."""
    laboratory = laboratory_for(flags)
    is_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, _leave) if is_main else None
    try:
        yield laboratory
    except BaseException:
        laboratory_for.cache_clear()
        laboratory.close()
        raise
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)


def _leave(number: int, frame: object) -> None:
    sys.exit(128 + number)


@contextmanager
def status_line(stream: TextIO, first: str) -> Iterator[Callable[[str], None]]:
    """On a terminal, one line that is overwritten, and gone at the end."""
    width = 0

    def show(text: str) -> None:
        nonlocal width
        if stream.isatty():
            print(f"\r{text:{width}}", end="" if text else "\r", file=stream, flush=True)
            width = len(text)

    show(first)
    try:
        yield show
    finally:
        show("")
