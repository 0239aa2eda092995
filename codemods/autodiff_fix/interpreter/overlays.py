"""How a library tells the interpreter what its functions and objects do.

A handler that gives `None` leaves the matter to the next, and in the end to the interpreter.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from autodiff_fix.execution.values import Node
from autodiff_fix.index.grouping import grouped

if TYPE_CHECKING:
    from autodiff_fix.execution.values import External, Instance, Value
    from autodiff_fix.interpreter.machine import Call, Machine
    from autodiff_fix.sources.sites import Site

FunctionHandler = Callable[["Machine", "External", "Call"], "Value | None"]
# These three take the receiver and the name of the method or attribute.
MethodHandler = Callable[["Machine", Any, str, "Call"], "Value | None"]
ReadHandler = Callable[["Machine", Any, str, "Site"], "Value | None"]
WriteHandler = Callable[["Machine", Any, str, "Value", "Site"], "Value | None"]
H = TypeVar("H")
Receivers = type | tuple[type, ...]

# The protocols, as names of methods. `ENTER` gives a `Mode`, and `ITERATE` a list or a dict.
CALL, ENTER, EXIT, ITERATE = "<call>", "<enter>", "<exit>", "<iterate>"
GET_ITEM, SET_ITEM = "<get item>", "<set item>"
# An item is assigned, or `+=` and the like are given their operand.
CHANGE_IN_PLACE = "<change in place>"
# An attribute that nothing in sight has set is called. The attribute is the first argument.
CALL_PART = "<call part>"
# `isinstance` is given a class of another package. The handler gives a constant.
IS_INSTANCE = "<is instance>"
# `getattr` is given a name that is not known.
GET_ANY_ATTRIBUTE = "<get any attribute>"
# Nothing in sight calls the method, whose name is the argument. A framework may be there to.
RUN_BY_FRAMEWORK = "<run by framework>"
# No program in sight uses the object's class. The handler does what its users would.
PRESUME_TRAINING = "<presume training>"
# Any name that is no protocol. It is tried after the handlers of the name itself.
ANY = "*"


class Members(Generic[H]):
    """Handlers by the class of the receiver and a name. Used as a decorator, it adds one."""

    def __init__(self) -> None:
        self.entries: list[tuple[Receivers, str, H]] = []
        self._found: dict[tuple[type, str], list[H]] = {}

    def __call__(self, receivers: Receivers, *names: str) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self.entries += ((receivers, name, handler) for name in names)
            return handler

        return register

    def of(self, receiver: Value, name: str) -> list[H]:
        """Those of the most specific class come first."""
        key = type(receiver.alias_of or receiver if isinstance(receiver, Node) else receiver), name
        if key not in self._found:
            names = [name] if name.startswith("<") else [name, ANY]
            self._found[key] = [
                handler
                for cls in key[0].__mro__
                for wanted in names
                for receivers, own, handler in self._by_name.get(wanted, ())
                if cls in (receivers if isinstance(receivers, tuple) else [receivers])
            ]
        return self._found[key]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Receivers, str, H]]]:
        return grouped(self.entries, lambda entry: [entry[1]])


class Overlay:
    """A table of handlers. Its methods and `Members` are the decorators that fill it."""

    def __init__(self, *parts: Overlay) -> None:
        self.method: Members[MethodHandler] = Members()
        self.read: Members[ReadHandler] = Members()
        self.write: Members[WriteHandler] = Members()
        # Told of each new object of the project's classes, before its `__init__` runs.
        self.on_instance: list[Callable[[Machine, Instance, Call], None]] = []
        # Told of each call into code that is out of sight, with the node for its result.
        self.on_opaque_call: list[Callable[[Machine, Node, Call], None]] = []
        self._exact: dict[str, FunctionHandler] = {}
        # By the module, and by whether the name in it is capitalised as a class's is.
        self._inside: dict[tuple[str, bool], FunctionHandler] = {}
        self._star_modules: dict[str, str] = {}
        self._found: dict[str, FunctionHandler | None] = {}
        for part in parts:
            self.method.entries += part.method.entries
            self.read.entries += part.read.entries
            self.write.entries += part.write.entries
            self.on_instance += part.on_instance
            self.on_opaque_call += part.on_opaque_call
            self._exact |= part._exact
            self._inside |= part._inside
            self._star_modules |= part._star_modules

    def function(self, names: str) -> Callable[[FunctionHandler], FunctionHandler]:
        """For the qualified names, which spaces separate.

        `module.*` stands for all else under a module, `module.[A-Z]*` for its classes and
        `module.[a-z]*` for its functions. The nearest module decides.
        """

        def register(handler: FunctionHandler) -> FunctionHandler:
            for name in names.split():
                module, _, last = name.rpartition(".")
                cases = {"*": (True, False), "[A-Z]*": (True,), "[a-z]*": (False,)}.get(last, ())
                self._inside |= {(module, is_class): handler for is_class in cases}
                if not cases:
                    self._exact[name] = handler
            return handler

        return register

    def exports_classes(self, module: str, pattern: str = "") -> None:
        """A star import from the module, or from below it, binds the classes that match.

        Without a pattern it is taken to bind any class that nothing else does.
        """
        self._star_modules[module] = pattern

    def handler_of(self, name: str) -> FunctionHandler | None:
        if name not in self._found:
            is_class = name.rpartition(".")[2][:1].isupper()
            inside = (self._inside.get((module, is_class)) for module in _modules_around(name))
            self._found[name] = self._exact.get(name) or next(filter(None, inside), None)
        return self._found[name]

    def is_star_export(self, module: str, name: str) -> bool:
        dotted = f"{module}.{name}"
        patterns = filter(None, map(self._star_modules.get, _modules_around(dotted)))
        return dotted in self._exact or any(re.fullmatch(each, name) for each in patterns)

    def may_be_star_export(self, module: str, name: str) -> bool:
        is_class = len(name) > 2 and name[0].isupper()
        return is_class and "" in map(self._star_modules.get, _modules_around(f"{module}.{name}"))


def _modules_around(name: str) -> Iterator[str]:
    while name := name.rpartition(".")[0]:
        yield name
