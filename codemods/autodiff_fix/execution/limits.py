"""Bounds on the effort spent on one run. Steps are evaluated expressions and statements."""

from __future__ import annotations

# The budget. Past it, calls that cannot lead to autodiff are no longer followed.
STEPS_PER_RUN = 30_000
STEPS_PER_LINE = 10
# Up to this multiple of it, a model's methods are followed until they alone have used as much.
MODELS_FACTOR = 3
# For a model that is run alone. Each of its parts gets a run too, if it looks suspect.
STEPS_PER_PRESUMED_RUN = 4_000
# Of the budget, for the top level of an imported module that cannot lead to autodiff.
STEPS_PER_IMPORT = 4_000
# For applying a decorator to a function that cannot lead to autodiff.
STEPS_PER_DECORATOR = 500
# Past these multiples of it, loops over unknown items have one iteration, then no call is
# followed, and then every loop has one iteration.
ONE_ITERATION_FACTOR = 4
NO_CALLS_FACTOR = 8
NO_UNROLLING_FACTOR = 16

# A task keeps all its runs. Past this many objects and events, each further run gets a small
# budget, which bounds the memory.
OBJECTS_PER_TASK = 300_000
STEPS_PER_LATE_RUN = 500
# Past this many, a test that only calls other code is not run.
OBJECTS_PER_TEST_FILE = 20_000

LINES_OF_A_HELPER = 15
CALL_DEPTH = 200
COLD_CALL_DEPTH = 10
RECURSION_DEPTH = 3
LOOPS_RUN_TWICE = 5
UNROLLED_ITEMS = 6
# Of nested loops over constants, such as a grid of settings.
UNROLLED_IN_ALL = 36
LONGEST_NAME = 80
ALTERNATIVES = 8
ITEMS_TOLD_APART = 16
# In tests, as a condition is written out. A larger one that the code decides on is unknown.
CONDITION_SIZE = 24
# In new nodes of the diagram. Two conditions that take more to combine give an unknown one.
COMBINATION_SIZE = 2_000
