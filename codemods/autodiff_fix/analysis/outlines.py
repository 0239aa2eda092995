"""Reads from a file's bytes, without parsing them, where it uses autodiff and what it imports."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from autodiff_fix.analysis.layout import (
    Header,
    Layout,
    is_code,
    line_before,
    line_numbers,
    mentions,
)
from autodiff_fix.frameworks.names import is_outside_project

_ASSIGNMENT = re.compile(rb"[ \t]*(?:self\.)?(\w+)[ \t]*=")
_ALIAS = re.compile(rb"[ \t]+as[ \t]+(\w+)")
_IMPORT = re.compile(rb"import(?:[ \t]*\(([^)]*)|([ \t*][^\n;#]*))")
_FROM = re.compile(rb"(?:^|[;:\xbf])[ \t\f]*from[ \t]*(\.*)[ \t]*([\w.\x80-\xff]*)[ \t]+$")
_COMMENT = re.compile(rb"#[^\n]*")
_CALLED_BY_THE_OBJECT = frozenset({b"__call__", b"forward", b"call", b"train_step"})
_IN_EVERY_CLASS = frozenset({b"__init__", b"__call__", b"forward", b"call"})

# Every fault needs one of these, in its own file or in a function that it calls. Each comes with
# the text that it starts with, which is far quicker to search for than a pattern.
_BACKWARD = b"backward", re.compile(rb"backward(?:(?<=\.backward)|(?<=manual_backward))\s*\(")
_GRAD = b".grad", re.compile(rb"\.grad\s*\(")
_GRADIENT = b".gradient", re.compile(rb"\.gradient\s*\(")
_JACOBIAN = b"jacobian", re.compile(rb"(?:(?<=\.)|(?<=\.batch_))jacobian\s*\(")
_FUNCTION = b".function", re.compile(rb"\.function\b(?!\.)")
_NAMES_OF_TENSORFLOW = frozenset({b"tf", b"tensorflow", b"v1", b"v2", b"def_function"})
_IMPORTED_AS_TF = re.compile(rb"\n((?:from|import) [^\n]*) as tf\b")
_OTHER_BACKEND = re.compile(rb"\b(?:jax|numpy)\b")
_ALIASED = re.compile(rb"import\b.*\bas\s+$")
_FIT = b".fit(", re.compile(b"")
_COMPILE = b".compile(", re.compile(b"")
_FROM_AUTOGRAD = re.compile(rb"autograd[ \t]+import")
_IMPORTS_FUNCTION = (
    b"tensorflow",
    re.compile(rb"tensorflow[\w.]*[ \t]+import[ \t]*(\*|(\([^)]*|[^\n]*)\bfunction\b)"),
)


class Import(NamedTuple):
    level: int
    module: str
    # What a `from` import takes, with the name that it gives each. Empty for a plain import.
    names: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Outline:
    # The lines that use autodiff, or name something that does.
    lines: tuple[int, ...] = ()
    # For each such name of the top level: what a user must write to get there, as in `.step`.
    exports: dict[str, tuple[bytes, ...]] = field(default_factory=dict)

    def has_any_between(self, first: int, last: int) -> bool:
        return bisect_right(self.lines, first - 1) < bisect_right(self.lines, last)


NOTHING = Outline()


def autodiff_in(data: bytes) -> list[int]:
    """The offsets at which the code itself uses autodiff."""
    found = [o for each in (_BACKWARD, _JACOBIAN) for o in _matches(data, *each)]
    words = []
    if b"radient" in data:
        found += _matches(data, *_GRADIENT)
        words += [b"GradientTape"] if b"GradientTape" in data else []
    if b"autograd" in data:
        found += _matches(data, *_GRAD)
        words += [b"grad", b"backward"] if _FROM_AUTOGRAD.search(data) else []
    if b"tensorflow" in data or b"tf.function" in data:
        found += (o for o in _matches(data, *_FUNCTION) if _may_follow_tensorflow(data, o))
        words += [b"function"] if _matches(data, *_IMPORTS_FUNCTION) else []
    if (fits := _matches(data, *_FIT)) and _matches(data, *_COMPILE):
        found += fits
    words += [
        alias[1]
        for word in words
        for offset in mentions(data, word)
        if (alias := _ALIAS.match(data, offset + len(word)))
    ]
    found += (offset for word in words for offset in mentions(data, word))
    if found and _has_other_tf(data):
        return [each for each in found if data.startswith((b"backward", b".grad("), each)]
    return found


def _has_other_tf(data: bytes) -> bool:
    """Whether `tf` is a look-alike, such as a port of TensorFlow's interface to NumPy."""
    sources = _IMPORTED_AS_TF.findall(data)
    return bool(sources) and all(map(_OTHER_BACKEND.search, sources))


def _matches(data: bytes, start: bytes, pattern: re.Pattern[bytes]) -> list[int]:
    found, offset = [], data.find(start)
    while offset >= 0:
        if pattern.match(data, offset) and is_code(data, offset):
            found.append(offset)
        offset = data.find(start, offset + 1)
    return found


def _may_follow_tensorflow(data: bytes, offset: int) -> bool:
    """Whether what stands before the dot can be that module, unlike the `op` of `op.function`."""
    receiver = Layout(data).receiver_at(offset)
    return bool(receiver) and (
        receiver in _NAMES_OF_TENSORFLOW
        or any(_ALIASED.search(line_before(data, each)) for each in mentions(data, receiver))
        or any(data.find(receiver + each) >= 0 for each in (b" = tf", b" = tensorflow"))
    )


def is_trace(data: bytes, offset: int) -> bool:
    """Whether what `autodiff_in` found there is `tf.function` or `fit`, and no gradient."""
    return data.startswith((b".function", b"function", b".fit"), offset)


def outline_of(layout: Layout, offsets: list[int]) -> Outline:
    """Spreads from those offsets to the functions around them, and on to whatever names these."""
    if not offsets:
        return NOTHING
    data, declared = layout.data, {each.name_at for each in layout.headers}
    hot: set[int] = set()
    followed: set[bytes] = set()
    exports: dict[bytes, set[bytes]] = {}
    pending = list(offsets)
    while pending:
        offset = pending.pop()
        if offset in hot or offset in declared:
            continue
        hot.add(offset)
        owners = layout.owners(offset)
        names = [each.name for each in owners if not each.is_class]
        # `step = tf.function(work)` makes `step` such a function.
        if data.startswith((b".function", b"function"), offset) and (
            target := _ASSIGNMENT.match(line_before(data, offset))
        ):
            names.append(target[1])
        if owners and owners[0].is_class:
            is_implicit = not _CALLED_BY_THE_OBJECT.isdisjoint(names)
            ways = exports.setdefault(owners[0].name, set())
            ways.update([b""] if is_implicit else (b"." + name for name in names[:1] + names[-1:]))
            names += [owners[0].name] * is_implicit
        elif names:
            exports[names[0]] = {b""}
        is_method = any(each.is_class for each in owners)
        for name in set(names) - followed - (_IN_EVERY_CLASS if is_method else set()):
            pending += _uses(layout, name, owners)
            followed.add(name)
    return Outline(
        tuple(line_numbers(data, sorted(hot))),
        {name.decode("utf-8", "replace"): tuple(sorted(ways)) for name, ways in exports.items()},
    )


def _uses(layout: Layout, name: bytes, owners: list[Header]) -> list[int]:
    """Where a name that is defined among the owners may be used."""
    own = next((each for each in owners if each.name == name), None)
    if not layout.is_screened or own is None:
        return layout.mentions(name)
    if own.around and own.around[-1].is_class:
        return layout.uses_of_method(own.around[-1].name, b"." + name)
    return [each for each in layout.mentions(name) if layout.data[each - 1 : each] != b"."]


def import_statements(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Whatever looks like an import: the text before the keyword on its line, and after it."""
    for match in _IMPORT.finditer(data):
        start = match.start()
        yield data[data.rfind(b"\n", 0, start) + 1 : start], match[1] or match[2] or b""


@lru_cache(maxsize=20_000)
def origin_of_import(text: tuple[bytes, bytes]) -> tuple[int, tuple[str, ...]]:
    """Its level, and the folders or files of the project that an absolute one may start at."""
    parsed = parse_import(*text)
    if parsed and parsed[0].level:
        return parsed[0].level, ()
    firsts = (each.module.partition(".")[0] for each in parsed)
    return 0, tuple(e for f in firsts if not is_outside_project(f) for e in (f, f"{f}.py"))


@lru_cache(maxsize=20_000)
def parse_import(before: bytes, after: bytes) -> Sequence[Import]:
    text = _COMMENT.sub(b"", after).decode("utf-8", "replace")
    names = tuple((words[0], words[-1]) for part in text.split(",") if (words := part.split()))
    if not before.strip(b" \t\f\xef\xbb\xbf"):
        return [Import(0, name, ()) for name, _ in names if not name.startswith(".")]
    source = _FROM.search(before)
    if source is None or not (source[1] or source[2]):
        return []
    return [Import(len(source[1]), source[2].decode("utf-8", "replace"), names)]
