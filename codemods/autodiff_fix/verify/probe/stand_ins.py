"""Small seeded substitutes for what a snippet does not define.

A snippet calls `stand_in("name")`. What it gets depends on the role that the name has in its table:
a model, an optimizer, a tensor, a number, or an `Unknown` that answers to nearly anything.
"""

from __future__ import annotations

import importlib
import inspect
import random
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from .patches import Patches
from .recording import Json
from .run import ProbeRun
from .unknown import DATA, SIZE, Unknown, flat

__all__ = ["SIZE", "StandIns", "Unknown", "draw", "tensors_among"]

_ROUNDS = 3
_IDLE_ROUNDS = 6


class StandIns:
    def __init__(self, framework: str, roles: dict[str, Json]) -> None:
        self.roles = roles
        self.run = ProbeRun.current
        self.maker = importlib.import_module(f".on_{framework}.stand_ins", __package__).Maker(self)
        self._framework = framework
        self.unmentioned: list[Any] = []
        self._made: Counter[str] = Counter()
        self._patches = self.run.patches if self.run else Patches()
        self._adapts = False
        self._most_idle_rounds = sys.maxsize
        self._set_ups: dict[type, Any] = {}

    def __call__(self, name: str, role: Json | None = None) -> Any:
        role = role or self.role(name)
        kind = role["kind"]
        if kind != "object" and not self._adapts:  # Until now every shape was the user's own.
            self._adapts = True
            self.maker.adapt_shapes(self._patches)
        if self.run:
            self.run.stand_ins.append(name)
        # A traced function runs once, so what it asks for must not change when it runs eagerly.
        self._made[name] += not (self.run and self.run.traced_depth)
        if kind == "done":  # An episode has to end.
            return self._made[name] % SIZE == 0
        if kind == "tuple":
            return self.like(role["parts"])
        if kind == "object":
            return Unknown(self, name)
        if kind in ("int", "float", "value"):
            return role["value"]
        if kind == "models":
            seeds = (random.Random(f"{name} {self._made[name]} {at}") for at in range(2))
            return self.maker.model_list([self.maker.model(name, role, it) for it in seeds])
        if kind == "list":
            return []
        value = getattr(self.maker, kind)(name, role, random.Random(f"{name} {self._made[name]}"))
        if role.get("unmentioned"):
            self.unmentioned.append(value)
        return value

    def role(self, name: str) -> Json:
        return self.roles.get(name) or {"kind": "tensor", "shape": [SIZE, SIZE]}

    def result_role(self, name: str) -> Json:
        """A variable may have the name of the method or layer that computes it."""
        found: Json = self.role(name).get("as_result", self.role(name))
        return found

    def like(self, pattern: Any) -> Any:
        """Stand-ins for the results of a name, or of nested lists of names."""
        if isinstance(pattern, str):
            return self(pattern, self.result_role(pattern))
        return tuple(map(self.like, pattern))

    def batches(self, pattern: Any) -> list[Any]:
        return [self.like(pattern) for _ in range(SIZE)]

    def attributes(self, instance: Any, *names: str) -> None:
        """Give an object the attributes that its class reads and nothing sets."""
        for name in names:
            if getattr(instance, name, None) is None:
                with suppress(AttributeError):
                    setattr(instance, name, self(name))

    def leave_bare(self, cls: Any) -> None:
        """Make objects of a class without its bases' set-up, and supply what they then lack."""
        self._set_ups[cls] = vars(cls).get("__init__")

        def initialize(instance: Any, *args: Any, **kwargs: Any) -> None:
            self.maker.initialize(instance)
            for base in reversed(type(instance).__mro__):
                if self._set_ups.get(base):
                    given = (args, kwargs) if base is cls else ((), {})
                    self._call_with_stand_ins(self._set_ups[base], instance, *given)

        cls.__init__, cls.__abstractmethods__ = initialize, frozenset()
        self.supply_attributes(cls)

    def supply_attributes(self, cls: Any) -> None:
        usual = getattr(cls, "__getattr__", None)

        def attribute(instance: Any, name: str) -> Any:
            with suppress(AttributeError, KeyError):
                if usual is not None:
                    return usual(instance, name)
            asker = sys._getframe(1).f_code.co_filename
            is_users = self.run.user.owns(asker) if self.run else name in self.roles
            if name.startswith("__") or not (is_users or "__autograph_generated" in asker):
                raise AttributeError(name)
            value = self(name)
            self.maker.attach(instance, name, value)
            return value

        self._patches.set(cls, "__getattr__", attribute)

    def _call_with_stand_ins(self, function: Any, instance: Any, args: Any, kwargs: Any) -> None:
        signature = inspect.signature(function)
        given = signature.bind_partial(instance, *args, **kwargs).arguments
        absent = {
            name: self(name)
            for name, parameter in signature.parameters.items()
            if name not in given
            and parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        function(instance, *args, **kwargs, **absent)

    def helper(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """What a function gives that cannot run: something that depends on all it was given."""
        if self.run:
            self.run.stand_ins.append(name)
        return Unknown(self, name)(*args, **kwargs)

    def result(self, label: str, value: Any) -> Any:
        """Have what a call returned compared."""
        value = list(value) if inspect.isgenerator(value) else value
        if self.run:
            self.run.outputs.note(label, value)
        return value

    def trainer(self, function: Any) -> Any:
        """The function or method, with a training step after each call."""
        module = importlib.import_module(f".on_{self._framework}.trainer", __package__)
        take_step = module.Trainer(function)

        def step(*args: Any, **kwargs: Any) -> Any:
            result, given = take_step(*args, **kwargs)
            self.result("the arguments", given)  # A caller may rely on a write to one of them.
            return result

        return step

    def rounds(self, items: Iterable[Any]) -> Iterable[Any]:
        """End a loop after a few rounds that took gradients, so that what follows it runs too."""
        run = self.run
        if run is None or run.traced_depth:
            return items

        def shortened() -> Iterator[Any]:
            trained = idle = 0
            for item in items:
                before = run.gradients_taken
                yield item
                trained += run.gradients_taken > before
                idle = 0 if run.gradients_taken > before else idle + 1
                is_list = isinstance(items, (list, tuple, zip, enumerate)) or inspect.isgenerator(
                    items
                )
                if trained >= _ROUNDS or (idle >= self._most_idle_rounds and not is_list):
                    return

        return shortened()

    def shorten_all_loops(self) -> None:
        """A step that is run alone has no buffer to fill, so no loop needs many rounds."""
        self._most_idle_rounds = _IDLE_ROUNDS

    def shorten_fit(self) -> None:
        self.maker.shorten_fit(self._patches, _ROUNDS)

    def compute(self, name: str, inputs: list[Any], weights: Any = None) -> Any:
        """A smooth, non-linear function of all inputs, in the form that its callers unpack."""
        role, maker = self.role(name), self.maker
        rows = maker.mixture(name, inputs)
        rows = rows if weights is None else maker.layer(rows, weights)

        def output(pattern: Any, is_first: bool) -> Any:
            if not isinstance(pattern, str):
                return tuple(output(it, is_first and not at) for at, it in enumerate(pattern))
            wanted = self.result_role(pattern)
            if wanted["kind"] == "tuple":
                return output(wanted["parts"], is_first)
            if wanted["kind"] not in DATA or wanted["kind"] == "indices":
                return self(pattern) if weights is None or not is_first else finish(pattern, True)
            return finish(pattern, is_first)

        def finish(part: str, is_first: bool) -> Any:
            form = role.get("form", "rows") if is_first else "rows"
            form = "scalar" if self.result_role(part).get("is_loss") else form
            return maker.output(f"{name} {part}", rows, form, inputs)

        return output(role.get("returns", name + " result"), True)


def tensors_among(stand_in: StandIns, arguments: Any) -> list[Any]:
    found = [value for value in flat(arguments) if stand_in.maker.is_tensor(value)]
    # The same each time, since a repair may call a model once more with the same arguments.
    return found or [stand_in.maker.tensor("input", {"shape": [SIZE, SIZE]}, random.Random(0))]


def draw(generator: random.Random, shape: list[int], low: float, high: float) -> Any:
    if not shape:
        return generator.uniform(low, high)
    return [draw(generator, shape[1:], low, high) for _ in range(shape[0])]
