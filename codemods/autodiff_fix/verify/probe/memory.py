"""The most memory that a run had in use, above what it started with."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable


class _HeapCounts(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


_MAPPED, _IN_USE = 4, 7


def _host_bytes() -> int:
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS; the peak is second.
        ctypes.windll.psapi.GetProcessMemoryInfo(
            ctypes.c_void_p(-1), counters, ctypes.sizeof(counters)
        )
        return int(counters[1])
    heap = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if heap is not None:
        heap.restype = _HeapCounts
        counts = heap().counts
        return int(counts[_MAPPED] + counts[_IN_USE])
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class Peak:
    def __init__(self) -> None:
        self.gauge: Callable[[], int] = _host_bytes
        self.bytes = 0
        self._at_start = 0

    def start(self) -> None:
        self._at_start = self.gauge()

    def look(self) -> None:
        self.bytes = max(self.bytes, self.gauge() - self._at_start)
