"""Bounds on the effort spent on one file. Steps are evaluated expressions and statements."""

from __future__ import annotations

# Past this many steps in one run, calls that cannot lead to autodiff are no longer followed.
# A library's functions are run on unknown arguments, so less is to be learnt from their helpers.
STEPS_PER_RUN = 30_000
STEPS_IN_LIBRARY = 600
STEPS_PER_LINE = 10
# Past these multiples of that budget, loops go round once, and then no call is followed.
ONE_ROUND_FACTOR = 4
NO_CALLS_FACTOR = 8
# Past this, the file is refused.
REFUSAL_STEPS = 500_000
REFUSAL_STEPS_PER_LINE = 200
# A package with more modules than this is a library.
MODULES_IN_A_PROGRAM = 40
# A library's helper that touched no model or gradient this many times is not followed again.
IDLE_CALLS = 6
# Calls from one such helper to another, in one run.
BACKGROUND_CALLS = 100
# A library's file gets a glance first, and a full analysis only if that finds something.
CALLS_ELSEWHERE_AT_A_GLANCE = 8
# How much of modules that use no autodiff is read for one file.
BACKGROUND_BYTES = 1_000_000
BACKGROUND_BYTES_IN_LIBRARY = 12_000

CALL_DEPTH = 200
COLD_CALL_DEPTH = 10
RECURSION_DEPTH = 3
LOOPS_RUN_TWICE = 5
UNROLLED_ITEMS = 6
ALTERNATIVES = 8
ITEMS_TOLD_APART = 16
CONDITION_SIZE = 24
CONDITION_STEPS = 1_000_000


class TooComplex(Exception):
    """The file needs more analysis than the limits allow."""
