"""The standard library, and two packages that are as common: tqdm and pytest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from autodiff_fix.execution.context import Context
from autodiff_fix.execution.values import (
    NONE,
    Cut,
    External,
    Function,
    Items,
    Mode,
    Number,
    Partial,
    Unknown,
    Value,
    contents,
)
from autodiff_fix.interpreter import blocks, builtin_calls, calls, containers, dataflow, loops
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import Overlay
from autodiff_fix.sources.sites import Site

overlay = Overlay()

# A decorator that changes nothing, and the class that `namedtuple` makes.
IDENTITY = External("builtins.<identity>")
_RECORD = External("builtins.<record>")


@overlay.function("builtins.*")
def _builtin(machine: Machine, callee: External, given: Call) -> Value:
    return builtin_calls.call(machine, callee.name.removeprefix("builtins."), given)


@overlay.function(IDENTITY.name)
def _identity(machine: Machine, callee: External, given: Call) -> Value:
    return given.first


@overlay.function("functools.wraps")
def _wraps(machine: Machine, callee: External, given: Call) -> Value:
    return IDENTITY


@overlay.function(
    "json.* logging.* os.* sys.* time.* warnings.* pathlib.* re.* argparse.* typing.* gc.*"
)
def harmless(machine: Machine, callee: External, given: Call) -> Value:
    """It keeps none of its arguments, and its result has no graph."""
    dataflow.parents_in(machine, given.values, given.site)
    return machine.unknown(given.site)


@overlay.method(Unknown, "parse_args", "parse_known_args")
def _settings(machine: Machine, parser: Unknown, name: str, given: Call) -> Value:
    return machine.unknown(given.site)


@overlay.function("argparse.Namespace types.SimpleNamespace")
def _namespace(machine: Machine, callee: External, given: Call) -> Value:
    made = machine.unknown(given.site)
    made.cells.update(given.keywords)
    return made


def opaque(machine: Machine, callee: External, given: Call) -> None:
    """For a name that must not get the handler of its module."""


@overlay.function("math.* random.* statistics.*")
def _number(machine: Machine, callee: External, given: Call) -> Value | None:
    if callee.last in ("choice", "sample", "choices", "prod"):  # These keep a graph.
        return None
    return dataflow.derive(machine, given.site, callee.last, given.values, Number, cut=Cut.HOST)


@overlay.function("functools.partial")
def _partial(machine: Machine, callee: External, given: Call) -> Value | None:
    return Partial(given.first, given.positional[1:], given.keywords) if given.positional else None


@overlay.function("itertools.chain")
def _chain(machine: Machine, callee: External, given: Call) -> Value:
    parts = [loops.collect(machine, each, given.site) for each in given.positional]
    entries = tuple(entry for part in parts for entry in part.entries)
    return machine.make(Items, given.site, entries=entries, exact=all(p.exact for p in parts))


@overlay.function("contextlib.contextmanager")
def _context_manager(machine: Machine, callee: External, given: Call) -> Value | None:
    function = given.first
    return replace(function, is_context_manager=True) if isinstance(function, Function) else None


@overlay.function("contextlib.suppress pytest.raises")
def _expects_error(machine: Machine, callee: External, given: Call) -> Value:
    return mode(blocks.expecting_error, given)


def mode(enter: Callable[[Context, Site], Context], given: Call) -> Mode:
    """A block, or the function that it is given to decorate."""
    return Mode(enter, given.first if calls.is_function(given.first) else None)


@overlay.function("collections.defaultdict")
def _default_dict(machine: Machine, callee: External, given: Call) -> Value:
    return containers.new_table(machine, given.site, given.get(0))


@overlay.function("collections.OrderedDict")
def _ordered_dict(machine: Machine, callee: External, given: Call) -> Value:
    return builtin_calls.call(machine, "dict", given)


@overlay.function("collections.deque")
def _deque(machine: Machine, callee: External, given: Call) -> Value:
    queue = loops.collect(machine, given.get(0) or machine.items(given.site, []), given.site)
    queue.bounded = given.get(1, "maxlen") not in (None, NONE)
    return queue


@overlay.function("collections.namedtuple")
def _named_tuple(machine: Machine, callee: External, given: Call) -> Value | None:
    is_plain = len(given.positional) == 2 and not given.keywords
    return Partial(_RECORD, given.positional[1:], {}) if is_plain else None


@overlay.function(_RECORD.name)
def _record(machine: Machine, callee: External, given: Call) -> Value:
    names = " ".join(str(getattr(each, "value", "")) for each in contents(given.first))
    return containers.record(machine, names.replace(",", " ").split(), given.without_first())


@overlay.function("tqdm.tqdm tqdm.auto.tqdm tqdm.notebook.tqdm")
def _progress_bar(machine: Machine, callee: External, given: Call) -> Value | None:
    return given.get(0)
