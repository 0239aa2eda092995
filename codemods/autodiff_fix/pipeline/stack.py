"""Runs recursive work where deep recursion is an exception and never a crash."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from autodiff_fix.pipeline import garbage

_T = TypeVar("_T")

# Only the pages in use take memory. Windows allows less than 256 MiB.
_STACK_BYTES = 240 * 2**20
_RECURSION_LIMIT = 20_000
_THREAD = "autodiff-fix analysis"
_LIMITS_IN_USE = threading.Lock()


def _with_room_for_frames(work: Callable[[], _T]) -> _T:
    return work()


# CPython keeps frames in blocks of 16 kB, and asks the system for one each time that a recursion
# crosses an edge. A frame of just over 4 MB gets a block of 8 MB, whose rest holds those after it.
_with_room_for_frames.__code__ = _with_room_for_frames.__code__.replace(co_stacksize=2**19)


def on_large_stack(work: Callable[[], _T]) -> _T:
    if threading.current_thread().name == _THREAD:
        return work()
    results: list[_T] = []
    failures: list[BaseException] = []
    finished = threading.Event()

    def run() -> None:
        with _LIMITS_IN_USE:
            limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
            sys.setrecursionlimit(_RECURSION_LIMIT)
            gc.set_threshold(*garbage.THRESHOLDS)
            try:
                results.append(_with_room_for_frames(work))
            except BaseException as failure:
                failures.append(failure)
            finally:
                sys.setrecursionlimit(limit)
                gc.set_threshold(*thresholds)
                finished.set()

    thread = threading.Thread(target=run, name=_THREAD, daemon=True)
    previous = threading.stack_size(_STACK_BYTES)
    try:
        thread.start()
    except RuntimeError:
        return work()  # No room for the stack: the ordinary recursion limit guards the usual one.
    finally:
        threading.stack_size(previous)
    while not finished.wait(0.2):
        pass  # On Windows only a wait with a time limit lets Ctrl-C through.
    thread.join()
    if failures:
        raise failures[0]
    return results[0]
