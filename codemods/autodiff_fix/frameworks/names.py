"""From a dotted name, in any of its spellings, to its meaning."""

from __future__ import annotations

import re
import sys
from functools import cache

from autodiff_fix.frameworks import tensorflow, torch
from autodiff_fix.frameworks.meanings import Meaning, table, words

FRAMEWORKS = words("torch tensorflow keras tf_keras")
# Never looked for among the project's files.
WELL_KNOWN = FRAMEWORKS | words("numpy scipy pandas sklearn matplotlib")

# What a fragment means by the names that it does not import.
USUAL_IMPORTS = {
    "tf": "tensorflow",
    "tensorflow": "tensorflow",
    "keras": "keras",
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "np": "numpy",
    "autograd": "torch.autograd",
    "functools": "functools",
    "itertools": "itertools",
}

RECORD_BASES = words("NamedTuple")

_PYTHON = table(
    {
        Meaning.PARTIAL: "functools.partial",
        Meaning.CHAIN: "itertools.chain",
        Meaning.COPY: "copy.deepcopy keras.models.clone_model",
        Meaning.CONTEXT_MANAGER: "contextlib.contextmanager",
        Meaning.DEFAULT_DICT: "collections.defaultdict collections.OrderedDict",
        Meaning.NAMED_TUPLE: "collections.namedtuple",
        Meaning.DEQUE: "collections.deque",
        Meaning.PROGRESS: "tqdm.tqdm tqdm.auto.tqdm tqdm.notebook.tqdm",
        Meaning.EXPECTS_ERROR: "pytest.raises contextlib.suppress",
        Meaning.KEEPS_FUNCTION: "functools.wraps",
    }
)
_CALLS = _PYTHON | torch.CALLS | tensorflow.CALLS
_CLASSES = (*torch.CLASSES, *tensorflow.CLASSES)
_FUNCTIONS = (*torch.FUNCTIONS, *tensorflow.FUNCTIONS)
_ALIASES = (
    (re.compile(r"^tensorflow\.compat\.v[12]\b"), "tensorflow"),
    (re.compile(r"^(tensorflow(\.python)?\.keras|tf_keras)\b"), "keras"),
    (re.compile(r"^tensorflow\.(optimizers|losses|metrics|initializers)\b"), r"keras.\1"),
    (re.compile(r"^keras\.src\b"), "keras"),
)
_QUIET_MODULES = words("json logging os sys time warnings pathlib re argparse typing gc")
_STAR_EXPORTS = {
    "tensorflow": words("keras nn math random linalg data reduce_mean reduce_sum square matmul"),
    "torch": words("nn optim autograd cat stack"),
    "keras": words("layers optimizers losses metrics"),
}


@cache
def canonical(name: str) -> str:
    for pattern, replacement in _ALIASES:
        name = pattern.sub(replacement, name)
    return name


@cache
def meaning_of(name: str) -> Meaning:
    if name in _CALLS:
        return _CALLS[name]
    package, _, rest = name.partition(".")
    is_class = name.rpartition(".")[2][:1].isupper()
    if package in FRAMEWORKS:
        for prefix, meaning in _CLASSES if is_class else _FUNCTIONS:
            if name.startswith(prefix):
                return meaning
        return Meaning.FOREIGN if is_class or "." in rest else Meaning.OPERATION
    if package in ("numpy", "scipy"):
        return Meaning.HOST_ARRAY
    if package in ("math", "random", "statistics"):
        return Meaning.HOST_NUMBER
    return Meaning.HARMLESS if package in _QUIET_MODULES else Meaning.FOREIGN


def is_outside_project(package: str) -> bool:
    return package in WELL_KNOWN or package in sys.builtin_module_names


def star_exports(module: str, name: str) -> bool:
    """Whether `from module import *` is known to bind `name`."""
    if name in _STAR_EXPORTS.get(module, ()) or f"{module}.{name}" in _CALLS:
        return True
    meaning = meaning_of(f"{module}.{name}")
    return len(name) > 2 and meaning in (Meaning.LAYER, Meaning.OPTIMIZER, Meaning.METRIC)
