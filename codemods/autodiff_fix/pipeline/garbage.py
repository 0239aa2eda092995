"""When garbage is collected.

An analysis leaves many small objects in cycles, and collecting them takes a third as long as
making them. So a short run never collects, and a worker that is full makes way for a new one.
"""

from __future__ import annotations

import gc

# In objects, of about 120 bytes each. The interpreter itself steps in only within a huge file.
_WORKER_IS_FULL = 1_800_000
_COLLECT_BETWEEN_FILES = 2_600_000
THRESHOLDS = (3_000_000, 10, 10)


def collect_if_needed() -> None:
    """Call this between files. What is still in use then is not looked at again."""
    objects, collections, _ = gc.get_count()
    if collections or objects > _COLLECT_BETWEEN_FILES:
        gc.collect(1)


def start_afresh() -> None:
    """Call this in a new process, so that what it inherits is neither counted nor collected."""
    gc.freeze()
    gc.set_threshold(*THRESHOLDS)
    gc.collect()


def is_worker_full() -> bool:
    objects, *collections = gc.get_count()
    return objects > _WORKER_IS_FULL or any(collections)
