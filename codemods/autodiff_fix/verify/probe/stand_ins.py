"""Small seeded substitutes for what a snippet does not define.

A snippet calls `stand_in("name")`. What it gets depends on the role that the name has in its table:
a model, an optimizer, a tensor, a number, or an `Unknown` that answers to nearly anything.
"""

from __future__ import annotations

import dis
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
from .run import Run

SIZE = 4
"""Batches, features and classes all have this size, so that most shapes agree by themselves."""

_ROUNDS = 3
_DATA = ("tensor", "indices", "array", "float", "tuple")
_HANDS_BACK = {"tqdm", "prepare", "scale", "unwrap_model", "wraps", "track", "progress_bar"}


class StandIns:
    def __init__(self, framework: str, roles: dict[str, Json]) -> None:
        self.roles = roles
        self.run = Run.current
        self.maker = importlib.import_module(f".on_{framework}.stand_ins", __package__).Maker(self)
        self.unmentioned: list[Any] = []
        self._made: Counter[str] = Counter()
        self._patches = self.run.patches if self.run else Patches()

    def __call__(self, name: str) -> Any:
        if not self._made:
            self.maker.bend_shapes(self._patches)
        if self.run:
            self.run.stand_ins.append(name)
        # A traced function runs once, so what it asks for must not change when it runs eagerly.
        self._made[name] += not (self.run and self.run.traced_depth)
        role = self.role(name)
        kind = role["kind"]
        if kind == "tuple":
            return self.like(role["parts"])
        if kind == "object":
            return Unknown(self, name)
        if kind in ("int", "float", "value"):
            return role["value"]
        if kind == "list":
            return []
        value = getattr(self.maker, kind)(name, role, random.Random(f"{name} {self._made[name]}"))
        if role.get("unmentioned"):
            self.unmentioned.append(value)
        return value

    def role(self, name: str) -> Json:
        return self.roles.get(name) or {"kind": "tensor", "shape": [SIZE, SIZE]}

    def like(self, pattern: Any) -> Any:
        """Stand-ins for a name, or for nested lists of names."""
        return self(pattern) if isinstance(pattern, str) else tuple(map(self.like, pattern))

    def batches(self, pattern: Any) -> list[Any]:
        return [self.like(pattern) for _ in range(SIZE)]

    def attributes(self, instance: Any, *names: str) -> None:
        """Give an object the attributes that its class reads and nothing sets."""
        for name in names:
            if getattr(instance, name, None) is None:
                with suppress(AttributeError):
                    setattr(instance, name, self(name))

    def result(self, label: str, value: Any) -> Any:
        """Have what a call returned compared."""
        value = list(value) if inspect.isgenerator(value) else value
        if self.run:
            self.run.outputs.note(label, value)
        return value

    def rounds(self, items: Iterable[Any]) -> Iterable[Any]:
        """End a loop after a few rounds that took gradients, so that what follows it runs too."""
        run = self.run
        if run is None or run.traced_depth:
            return items

        def shortened() -> Iterator[Any]:
            trained = 0
            for item in items:
                before = run.gradients_taken
                yield item
                trained += run.gradients_taken > before
                if trained >= _ROUNDS:
                    return

        return shortened()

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
            wanted = self.role(pattern)
            if wanted["kind"] == "tuple":
                return output(wanted["parts"], is_first)
            if wanted["kind"] not in _DATA or wanted["kind"] == "indices":
                return self(pattern) if weights is None or not is_first else finish(pattern, True)
            return finish(pattern, is_first)

        def finish(part: str, is_first: bool) -> Any:
            form = role.get("form", "rows") if is_first else "rows"
            form = "scalar" if self.role(part).get("is_loss") else form
            return maker.output(f"{name} {part}", rows, form, inputs)

        return output(role.get("returns", name + " result"), True)


class Unknown:
    """An object of which only the uses are known: a module, config, logger, loader or loss."""

    def __init__(self, stand_in: StandIns, name: str) -> None:
        vars(self).update(_stand_in=stand_in, _name=name, _items={}, _made_from=[])

    _stand_in: StandIns
    _name: str
    _items: dict[str, Any]
    _made_from: list[Any]

    def __repr__(self) -> str:
        return f"<stand-in for {self._name}>"

    def __format__(self, specification: str) -> str:
        return self._name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._stand_in.roles:
            raise AttributeError(name)
        value = vars(self)[name] = _made_from(self._stand_in(name), self._made_from)
        return value

    def __getitem__(self, key: Any) -> Any:
        name = key if isinstance(key, str) else f"{self._name} item"
        slot = repr(key) if isinstance(key, (str, int)) else name
        if slot not in self._items:
            self._items[slot] = self._stand_in(name)
        return self._items[slot]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._items[repr(key)] = value

    def __contains__(self, item: object) -> bool:
        return False

    def __len__(self) -> int:
        return SIZE

    def __iter__(self) -> Iterator[Any]:
        count = _number_being_unpacked()
        if count:
            return iter([self[at] for at in range(count)])
        return iter([next(self) for _ in range(SIZE)])

    def __next__(self) -> Any:
        return self._stand_in.like(self._stand_in.role(self._name).get("yields", "batch item"))

    def __enter__(self) -> Unknown:
        return self

    def __exit__(self, *error: object) -> None:
        return None

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return (self._stand_in.maker.base_class(self._name),)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        stand_in, name = self._stand_in, self._name
        role, maker = stand_in.role(name), stand_in.maker
        if args and (name in _HANDS_BACK or inspect.isroutine(args[0]) or inspect.isclass(args[0])):
            if name == "prepare" and len(args) > 1:
                return args
            if role.get("decorates") or name in _HANDS_BACK:
                return args[0]
        if name in ("backward", "manual_backward") and args:
            return args[0].backward(**kwargs)
        if name == "step" and args and hasattr(type(args[0]), "zero_grad"):
            return args[0].step()
        if role.get("decorates"):
            return lambda decorated: decorated
        if name == "run" and args and inspect.isroutine(args[0]):  # A distribution strategy.
            return args[0](*kwargs.get("args", ()))
        given = [*self._made_from, *_flat((args, kwargs))]
        inputs = [value for value in given if maker.is_tensor(value)]
        if role.get("is_sink"):
            stand_in.result(f"the arguments of `{name}`", inputs)
            return Unknown(stand_in, name + " result")
        returns = role.get("returns", name + " result")
        makes_data = not isinstance(returns, str) or stand_in.role(returns)["kind"] in _DATA
        is_loss = isinstance(returns, str) and stand_in.role(returns).get("is_loss")
        extra = (
            [*given, *stand_in.unmentioned]
            if inputs or is_loss or role.get("form") == "scalar"
            else []
        )
        if not makes_data or not (inputs or any(map(maker.has_weights, extra))):
            return _made_from(stand_in.like(returns), inputs)
        inputs = inputs or [stand_in(name + " input")]
        inputs += [maker.influence(value, inputs[0]) for value in extra if maker.has_weights(value)]
        return stand_in.compute(name, inputs)


def _made_from(value: Any, inputs: list[Any]) -> Any:
    """The methods of `Categorical(logits)` compute from those logits."""
    if isinstance(value, Unknown):
        value._made_from = inputs
    return value


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flat(item)
    else:
        yield value


def tensors_among(stand_in: StandIns, arguments: Any) -> list[Any]:
    found = [value for value in _flat(arguments) if stand_in.maker.is_tensor(value)]
    return found or [stand_in("input")]


def _number_being_unpacked() -> int:
    frame = sys._getframe(2)
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset == frame.f_lasti and instruction.opname == "UNPACK_SEQUENCE":
            return int(instruction.argval)
    return 0


def draw(generator: random.Random, shape: list[int], low: float, high: float) -> Any:
    if not shape:
        return generator.uniform(low, high)
    return [draw(generator, shape[1:], low, high) for _ in range(shape[0])]
