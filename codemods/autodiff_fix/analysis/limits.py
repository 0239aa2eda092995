"""Bounds on the effort spent on one file. Steps are evaluated expressions and statements."""

from __future__ import annotations

# Past this many steps in one run, calls that cannot lead to autodiff are no longer followed.
STEPS_PER_RUN = 30_000
STEPS_PER_LINE = 60
# Past this multiple of that budget, the file is refused.
REFUSAL_FACTOR = 20

CALL_DEPTH = 200
COLD_CALL_DEPTH = 10
RECURSION_DEPTH = 3
LOOPS_RUN_TWICE = 5
UNROLLED_ITEMS = 6
ALTERNATIVES = 8
CONDITION_NODES = 2_000_000


class TooComplex(Exception):
    """The file needs more analysis than the limits allow."""
