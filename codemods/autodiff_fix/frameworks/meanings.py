"""The vocabulary of the tables: what a call can mean for automatic differentiation."""

from __future__ import annotations

from enum import auto

from autodiff_fix.frameworks.symbols import Symbol


class Meaning(Symbol):
    # Values
    OPERATION = auto()
    CONSTANT = auto()
    CONVERT = auto()
    REWRAP = auto()
    DETACH = auto()
    HOST_ARRAY = auto()
    HOST_NUMBER = auto()
    IS_TENSOR = auto()
    DISTRIBUTION = auto()
    HARMLESS = auto()
    FOREIGN = auto()
    # Things that are trained, and what trains them
    LAYER = auto()
    LAYER_LIST = auto()
    INPUT = auto()
    PARAMETER = auto()
    VARIABLE = auto()
    METRIC = auto()
    OPTIMIZER = auto()
    WRAPPER = auto()
    HELPER = auto()
    # PyTorch's autograd
    BACKWARD = auto()
    GRAD = auto()
    NO_GRAD = auto()
    ENABLE_GRAD = auto()
    SET_GRAD = auto()
    CHECKPOINT = auto()
    # TensorFlow's tapes and traces
    TAPE = auto()
    FUNCTION = auto()
    INIT_SCOPE = auto()
    RUN_EAGERLY = auto()
    COND = auto()
    CUSTOM_GRADIENT = auto()
    # The standard library
    PARTIAL = auto()
    CHAIN = auto()
    COPY = auto()
    CONTEXT_MANAGER = auto()
    DEFAULT_DICT = auto()
    DEQUE = auto()
    NAMED_TUPLE = auto()
    PROGRESS = auto()
    EXPECTS_ERROR = auto()
    KEEPS_FUNCTION = auto()


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def table(entries: dict[Meaning, str]) -> dict[str, Meaning]:
    return {name: meaning for meaning, names in entries.items() for name in names.split()}
