"""Which uses of autodiff in a library are worth a look, judged from one file's bytes.

A library is full of traces that can break no rule, and of callers that only pass work on.
Each test here may say yes too often. A wrong no would cost a finding.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from autodiff_fix.analysis.layout import Header, Layout, line_before

_WORD = re.compile(rb"[A-Za-z_\x80-\xff][\w\x80-\xff]*")
_NAME = re.compile(rb"\.?[A-Za-z_\x80-\xff][\w\x80-\xff]*")
_PARAMETER = re.compile(rb"[(,][\s*]*(\w+)")
_END_OF_SIGNATURE = re.compile(rb"\)\s*(?::|->)")
_KEY = re.compile(rb"""\[["'](\w+)["']\]""")
_PROSE = re.compile(rb'\n[ \t]*#[^\n]*|"""[^"]*(?:"(?!"")[^"]*)*"""')
_LOOP = re.compile(rb"\b(?:for|while)\b")
# What stands before the first `=` of a line, and before a later one.
_FIRST_TARGETS = re.compile(rb"\n([^\n=]*)=(?<![<>!]=)(?!=)")
_LATER_TARGETS = re.compile(rb"[=;:] ([^\s=;:(]+) ?[-+*/]?=(?<![<>!]=)(?!=)")
_TARGET = re.compile(rb"(\.?[\w\x80-\xff]+)(?![\w\x80-\xff.])(\[?)")
_BINDS = re.compile(rb"for ([^\n]*?) in\b|(?:global|nonlocal) ([^\n]*)")
_MUTATES = re.compile(rb"\.(?:append|appendleft|extend|insert|add|update|setdefault|pop)\(")
_SETS = re.compile(rb"setattr\(([^\n]*)")
_MAKES_VARIABLES = frozenset(b"Variable variable add_weight add_variable".split())
_ESCAPES = frozenset(b"global nonlocal setattr".split())
_KERAS_OBJECT = re.compile(
    rb"s\.(?:(?<=layers\.)|(?<=optimizers\.)|(?<=metrics\.)|(?<=models\.)|(?<=keras\.))"
    rb"(?:(?:\w+\.)?[A-Z]|clone_model)"
)
_FROM_KERAS = re.compile(rb"keras[\w.]* (?:import[ \t]*(\([^)]*|[^\n]*)|as (\w+))")
_ARGUMENT = re.compile(rb"\.?function\(\s*(?:func=)?(?:\w+\.)*(\w+)\s*[,)]")
_TAKES_ARGUMENTS = re.compile(rb"\s*def \w+\((?!\s*(?:self\s*,?\s*)?\))")
_RUN_UNNAMED = (b"call", b"__call__")


class _Reading(NamedTuple):
    """What the text of a definition shows."""

    # It may make variables, or let a tensor out.
    has_effects: bool
    # Attributes, each with its dot, and variables that may not be its own.
    outer_names: set[bytes]
    uses: list[Header]


class Screen:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._data = layout, layout.data
        self._texts: dict[int, bytes] = {}
        self._readings: dict[int, _Reading] = {}
        self._rebound: dict[int, set[bytes]] = {}

    def repeated(self, offsets: Iterable[int]) -> list[int]:
        """The places that are in a loop, or follow one like them in the same function."""
        found, seen = [], set()
        for offset in offsets:
            owners = self._layout.owners(offset)
            start = owners[-1].start if owners else 0
            name = self._data[offset : offset + 80].partition(b"(")[0]
            if (start, name) in seen or self._layout.is_in_loop(offset):
                found.append(offset)
            seen.add((start, name))
        return found

    def trace_matters(self, offset: int) -> bool:
        """Whether what `tf.function` or `fit` traces there has anything that a rule asks about."""
        functions = [each for each in self._layout.owners(offset) if not each.is_class]
        roots = self._traced_at(offset, functions)
        if roots is None:
            return True
        if not self._data.startswith(b".fit", offset) and any(map(self._may_get_models, roots)):
            return True
        read: set[bytes] = set()
        pending, seen = [*roots, *self._handed_to(roots), *self._named(_RUN_UNNAMED)], set()
        while pending:
            header = pending.pop()
            if header.start not in seen:
                seen.add(header.start)
                reading = self._read(header)
                if reading.has_effects:
                    return True
                read |= reading.outer_names
                pending += reading.uses
        scopes = {None, *(h for root in roots for h in (*root.around, root) if not h.is_class)}
        is_rebound = any(not read.isdisjoint(self._rebound_in(each)) for each in scopes)
        return is_rebound or not read.isdisjoint(self._changed)

    def _may_get_models(self, traced: Header) -> bool:
        """Whether it takes arguments, and the code that can call it makes Keras objects."""
        if not _TAKES_ARGUMENTS.match(self._text(traced)) or not self._has_models:
            return False
        outer = next((each for each in traced.around if not each.is_class), traced)
        if outer.name in _RUN_UNNAMED or len(self._layout.mentions(outer.name)) > 1:
            return True
        near = [outer, *self._read(outer).uses]
        return any(self._makes_models(self._text(each)) for each in near)

    def _traced_at(self, offset: int, functions: list[Header]) -> list[Header] | None:
        """Definitions that hold or name the traced code, or `None` if it could be anywhere."""
        if self._data.startswith(b".fit", offset):
            return self._named([b"train_step"])
        if line_before(self._data, offset).lstrip().startswith(b"@"):
            return functions[-1:]
        argument = _ARGUMENT.match(self._data, offset)
        named = self._named([argument[1]] if argument else [])
        if named := [each for each in named if _is_visible(each, self._layout.owners(offset))]:
            return named
        if not functions:
            return None
        # It may be given the function by its callers.
        users = [self._layout.owners(each) for each in self._layout.mentions(functions[0].name)]
        return [owners[-1] for owners in users] if all(users) else None

    def _handed_to(self, roots: list[Header]) -> list[Header]:
        """The functions that are named in the arguments of a call of one of these."""
        calls = (
            offset + len(root.name)
            for root in roots
            if _TAKES_ARGUMENTS.match(self._text(root))
            for offset in self._layout.mentions(root.name)
            if offset != root.name_at
        )
        given = b" ".join(self._data[each : each + 200].partition(b")\n")[0] for each in calls)
        return [each for each in self._named(set(_WORD.findall(given))) if not each.is_class]

    def _read(self, header: Header) -> _Reading:
        if header.start not in self._readings:
            text = self._text(header)
            names, targets = set(_NAME.findall(text)), _targets(text)
            words = {name.lstrip(b".") for name in names}
            own = {name for name, item in targets if not item and not name.startswith(b".")}
            changed = {name for name, item in targets if item or name.startswith(b".")}
            has_effects = bool(
                words & (_MAKES_VARIABLES | _ESCAPES)
                or changed
                or _MUTATES.search(text)
                or (self._has_models and self._makes_models(text))
            )
            if not (b"lambda" in words or self._children[header.start]):
                names -= own | _parameters(text)
            uses = self._named_from(header, words)
            self._readings[header.start] = _Reading(has_effects, names, uses)
        return self._readings[header.start]

    @cached_property
    def _has_models(self) -> bool:
        return self._makes_models(self._data)

    def _makes_models(self, text: bytes) -> bool:
        return _KERAS_OBJECT.search(text) is not None or any(
            pattern.search(text) for pattern in self._imported_classes
        )

    @cached_property
    def _imported_classes(self) -> list[re.Pattern[bytes]]:
        names = {
            word
            for found in _FROM_KERAS.findall(self._data)
            for word in _WORD.findall(b" ".join(found)) or [b"[A-Z]\\w*"]
        }
        return [
            re.compile(name + (rb"\(" if not name.islower() else rb"\.[A-Z]")) for name in names
        ]

    @cached_property
    def _changed(self) -> set[bytes]:
        """Attributes, containers and outer variables that are changed outside `__init__`."""
        text = _code(self._data)
        for header in self._named([b"__init__"]):
            text = text.replace(self._text(header), b"", 1)
        names = {name for name, item in _targets(text) if item or name.startswith(b".")}
        names.update(b"." + word for word in _WORD.findall(b" ".join(_SETS.findall(text))))
        names.update(_WORD.findall(b" ".join(each for _, each in _BINDS.findall(text))))
        for match in _MUTATES.finditer(text):
            names.update(_NAME.findall(line_before(text, match.start()))[-1:])
        return names

    def _rebound_in(self, scope: Header | None) -> set[bytes]:
        """The variables that a function, or the top level, may bind more than once."""
        key = scope.start if scope else -1
        if key not in self._rebound:
            text = self._text(scope) if scope else _code(b"\n" + self._data)
            for inner in self._children[key]:
                text = text.replace(self._text(inner), b"", 1)
            loop = _LOOP.search(text)
            repeated = text + (text[loop.start() :] if loop else b"")
            counts = Counter(name for name, _ in _targets(repeated) if name[:1] != b".")
            counts.update(_WORD.findall(b" ".join(each for each, _ in _BINDS.findall(repeated))))
            if scope:
                counts.update(_parameters(text))
            self._rebound[key] = {name for name, count in counts.items() if count > 1}
        return self._rebound[key]

    def _text(self, header: Header) -> bytes:
        if header.start not in self._texts:
            self._texts[header.start] = _code(self._layout.block(header.start))
        return self._texts[header.start]

    def _named(self, names: Iterable[bytes]) -> list[Header]:
        return [header for name in names for header in self._by_name.get(name, ())]

    def _named_from(self, user: Header, words: set[bytes]) -> list[Header]:
        around = (*user.around, user)
        return [e for e in self._named(words & self._by_name.keys()) if _is_visible(e, around)]

    @cached_property
    def _by_name(self) -> dict[bytes, list[Header]]:
        index: dict[bytes, list[Header]] = {}
        for header in self._layout.headers:
            index.setdefault(header.name, []).append(header)
        return index

    @cached_property
    def _children(self) -> dict[int, list[Header]]:
        index: dict[int, list[Header]] = defaultdict(list)
        for header in self._layout.headers:
            index[header.around[-1].start if header.around else -1].append(header)
        return index


def _is_visible(header: Header, around: Sequence[Header]) -> bool:
    """An inner function has its name only within the function that defines it."""
    outer = header.around[-1] if header.around else None
    return outer is None or outer.is_class or any(each is outer for each in around)


def _code(text: bytes) -> bytes:
    """The text without docstrings and lines of comment, and with keys written as attributes."""
    return _KEY.sub(rb"[0].\1", _PROSE.sub(b"", text))


def _parameters(function: bytes) -> set[bytes]:
    return set(_PARAMETER.findall(_END_OF_SIGNATURE.split(function, maxsplit=1)[0]))


def _targets(text: bytes) -> list[tuple[bytes, bytes]]:
    """Each name that is assigned, with its dot, and the `[` after it if there is one."""
    first = (each for each in _FIRST_TARGETS.findall(text) if each.count(b"(") == each.count(b")"))
    return _TARGET.findall(b" ".join([*first, *_LATER_TARGETS.findall(text)]))
