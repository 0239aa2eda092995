"""Reads from a file's bytes which of its lines, functions and methods can lead to autodiff."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from autodiff_fix.index.layout import Layout, imports_in, line_before
from autodiff_fix.index.vocabulary import Trigger

_ASSIGNMENT = re.compile(rb"[ \t]*(?:self\.)?(\w+)[ \t]*=")
_CALLED_BY_THE_OBJECT = frozenset({b"__call__", b"forward", b"call", b"train_step"})
_IN_EVERY_CLASS = frozenset({b"__init__", b"__call__", b"forward", b"call"})
# The way to autodiff through a function, or an object that is called.
_BY_NAME = b""

# For each name: what a user must write beside it to reach autodiff, as in `.step`.
Ways = dict[str, frozenset[bytes]]


class Outline(NamedTuple):
    # The lines that use autodiff, or name something that does.
    lines: tuple[int, ...]
    exports: Ways


def has_trigger(data: bytes, trigger: Trigger) -> bool:
    beside = trigger.beside or ("",)
    is_there = trigger.word.encode() in data and any(each.encode() in data for each in beside)
    return is_there and not any(each.encode() in data for each in trigger.unless)


def outline_of(data: bytes, triggers: Iterable[Trigger], imported: Ways) -> Outline:
    """Spreads from the triggers to the functions around them, and on to whatever names these."""
    layout = Layout(data)
    pending: list[int] = []
    wrappers: set[int] = set()
    for trigger in triggers:
        found = _uses_of_trigger(layout, trigger)
        pending += found
        wrappers.update(found if trigger.wraps else ())
    for name, ways in imported.items():
        if uses := [o for o in layout.mentions(name.encode()) if not layout.is_in_import(o)]:
            pending += (o for way in ways if way for o in layout.mentions(way))
            pending += filter(layout.may_be_used, uses if _BY_NAME in ways else ())

    declared = {each.name_at for each in layout.headers} if pending else set()
    hot: set[int] = set()
    followed: set[bytes] = set()
    own: dict[bytes, set[bytes]] = defaultdict(set)
    while pending:
        offset = pending.pop()
        if offset in hot or offset in declared:
            continue
        hot.add(offset)
        owners = layout.owners(offset)
        names = [each.name for each in owners if not each.is_class]
        if offset in wrappers and (target := _ASSIGNMENT.match(line_before(data, offset))):
            names.append(target[1])
        if owners and owners[0].is_class:
            is_implicit = not _CALLED_BY_THE_OBJECT.isdisjoint(names)
            methods = (b"." + name for name in {*names[:1], *names[-1:]} - _IN_EVERY_CLASS)
            own[owners[0].name].update([_BY_NAME] if is_implicit else methods)
            names += [owners[0].name] * is_implicit
        elif names:
            own[names[0]].add(_BY_NAME)
        # A method is reached as an attribute, and the names that every class has tell nothing.
        members = {each.name for each in owners if each.around and each.around[-1].is_class}
        words = {
            b"." * (name in members) + name
            for name in names
            if name not in members & _IN_EVERY_CLASS
        }
        for word in words - followed:
            pending += filter(layout.may_be_used, layout.mentions(word))
            followed.add(word)

    # What a module imports can be imported from it.
    exports = {name: ways for name, ways in imported.items() if not name.startswith(".")}
    for word, methods_of_word in own.items():
        add_ways(exports, word.decode("utf-8", "replace"), frozenset(methods_of_word))
    return Outline(tuple(layout.line_numbers(hot)), exports)


def add_ways(known: Ways, name: str, ways: frozenset[bytes]) -> None:
    known[name] = known[name] | ways if name in known else ways


def _uses_of_trigger(layout: Layout, trigger: Trigger) -> list[int]:
    word = trigger.word.encode()
    if trigger.is_defined:
        return [each.name_at + 1 for each in layout.headers if each.name == word and each.around]
    mentions = layout.mentions(word)
    found = [
        each
        for each in layout.mentions(b"." + word)
        if not trigger.is_called or layout.is_called(each + len(word))
    ]
    is_bare = not all(map(layout.is_attribute, mentions))
    for statement in imports_in(layout.data) if is_bare else ():
        is_its_home = any(each in statement.module for each in trigger.beside)
        for name, alias in statement.names:
            if name == trigger.word or (name == "*" and is_its_home):
                found += layout.mentions(word if name == "*" else alias.encode())
    return found
