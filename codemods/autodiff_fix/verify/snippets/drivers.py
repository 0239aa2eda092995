"""Writes the calls for a function that nobody calls, or a class that nobody instantiates."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.sources.source import Source
from autodiff_fix.verify.faults import Lines, statements_around
from autodiff_fix.verify.observation import Json
from autodiff_fix.verify.snippets import ast_queries
from autodiff_fix.verify.snippets.ast_queries import Function
from autodiff_fix.verify.snippets.imports import Files

ROUNDS = 3

_SETS_UP = ("__init__", "build", "compile", "setup")
_FORWARD_PASSES = ("forward", "call")
_NEW_EACH_ROUND = ("tensor", "indices", "array", "tuple")

Callee = tuple[str, str]
"""The name of a class, or "", and that of a function."""


@dataclass(frozen=True)
class Driver:
    path: Path
    callees: tuple[Callee, ...]
    # It also takes a step on what its one callee returns.
    trains: bool = False

    @property
    def names(self) -> set[str]:
        return {owner or function for owner, function in self.callees}


def drivers_for(files: Files, places: Lines) -> list[Driver]:
    """Ways to reach the places: through the outermost affected functions, then their callers."""
    near, far = [], []
    for path, functions, affected in _functions_around(files, places):
        callers = list(affected)
        for owner, name in callers:
            callers += [
                other
                for other, function in functions.items()
                if other not in callers and _calls(function, (owner, name))
            ]
        near.append(Driver(path, _outermost(affected, functions)))
        far.append(Driver(path, _outermost(callers, functions)))
    return [driver for driver in dict.fromkeys(near + far) if driver.callees]


def trainers_for(files: Files, places: Lines) -> Iterator[Driver]:
    """Ways to train the model or the loss that has the places, as the analysis presumes."""
    for path, functions, affected in _functions_around(files, places):
        passes = [(owner, name) for owner, _ in affected for name in _FORWARD_PASSES]
        callees = [each for each in passes if each in functions] or _outermost(affected, functions)
        yield from (Driver(path, (each,), trains=True) for each in callees[:1])


def _functions_around(
    files: Files, places: Lines
) -> Iterator[tuple[Path, dict[Callee, Function], list[Callee]]]:
    """Each file, with all its functions and the names of those that hold a place."""
    for path, lines in places.items():
        if source := files.source(path):
            functions = dict(_functions(source))
            around = {id(it) for line in lines for it in statements_around(source.parse(), line)}
            yield path, functions, [name for name, it in functions.items() if id(it) in around]


def _functions(source: Source) -> Iterator[tuple[Callee, Function]]:
    for statement in source.parse().body:
        owner = statement.name if isinstance(statement, ast.ClassDef) else ""
        for each in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            if isinstance(each, ast.FunctionDef):
                yield (owner, each.name), each


def _calls(function: Function, callee: Callee) -> bool:
    owner, name = callee
    mentioned = ast_queries.mentions(function)
    is_implicit = name in ("forward", "call", "__call__", "__init__")
    calls_itself = is_implicit and "self" in ast_queries.called_names(function)
    return owner in mentioned or calls_itself if is_implicit else name in mentioned


def _outermost(names: list[Callee], functions: Mapping[Callee, Function]) -> tuple[Callee, ...]:
    names = [name for name in functions if name in names and name[1] not in _SETS_UP]
    return tuple(
        name
        for name in names
        if not any(other != name and _calls(functions[other], name) for other in names)
    )


def driver_text(
    driver: Driver, sources: Mapping[Side, Source], side: Side, roles: Mapping[str, Json]
) -> str:
    """Both sides make the same calls with the same stand-ins. Where the repair added a parameter,
    it is given the value that the repair added to a result."""
    old, new = dict(_functions(sources[Side.BEFORE])), dict(_functions(sources[Side.AFTER]))
    added = {
        callee: [
            it for it in _required(new[callee]) if it not in ast_queries.parameters(old[callee])
        ]
        for callee in driver.callees
        if callee in new
    }
    stored = {name for callee in driver.callees for name in _attributes(old[callee], ast.Store)}

    def consumes(callee: Callee) -> bool:
        read, own = _attributes(old[callee], ast.Load), _attributes(old[callee], ast.Store)
        return bool(added.get(callee) or read & (stored - own))

    order = sorted(driver.callees, key=consumes)
    handed_on = list(dict.fromkeys(name for names in added.values() for name in names))
    set_up: dict[str, None] = {}

    def arguments(callee: Callee, is_set_up: bool = False) -> list[str]:
        texts = []
        names = _required(old[callee])
        is_static = any(ast_queries.key(it) == "staticmethod" for it in old[callee].decorator_list)
        positional = [each.arg for each in (*old[callee].args.posonlyargs, *old[callee].args.args)]
        for name in names[bool(callee[0]) and not is_static :]:
            value = f'stand_in("{name}")'
            if not is_set_up and roles.get(name, {}).get("kind") not in _NEW_EACH_ROUND:
                set_up[f"the_{name} = {value}"] = None
                value = f"the_{name}"
            texts.append(value if name in positional else f"{name}={value}")
        # Without these, nothing would be trained.
        for name in () if driver.trains else _none_by_default(old[callee]):
            if roles.get(name, {}).get("kind") in ("model", "optimizer"):
                set_up[f'the_{name} = stand_in("{name}")'] = None
                texts.append(f"{name}=the_{name}")
        return texts

    for owner in dict.fromkeys(owner for owner, _ in order if owner):
        instance = _instance(owner)
        given = arguments((owner, "__init__"), True) if (owner, "__init__") in old else []
        set_up[f"{instance} = {owner}({', '.join(given)})"] = None
        if (owner, "compile") in old:
            set_up[f"{instance}.compile({', '.join(arguments((owner, 'compile'), True))})"] = None
        if unset := _unset_attributes(sources[Side.BEFORE], owner):
            set_up[f"stand_in.attributes({instance}, {', '.join(map(repr, unset))})"] = None
    body = []
    for callee in order:
        owner, name = callee
        given = arguments(callee)
        if side is Side.AFTER:
            given += [f"{each}=the_{each}" for each in added.get(callee, ())]
            holder = _instance(owner) if owner else "None"
            for each in added.get(callee, ()):
                set_up[f"the_{each} = getattr({holder}, {each!r}, None)"] = None
        function = f"{_instance(owner)}.{name}" if owner else name
        if driver.trains:
            set_up[f"the_step = stand_in.trainer({function})"] = None
        call = f"{'the_step' if driver.trains else function}({', '.join(given)})"
        body.append(f'result = stand_in.result("the result of `{name}`", {call})')
        if side is Side.AFTER and callee in new:
            body += _results_handed_on(old[callee], new[callee], handed_on)
    return "\n".join([*set_up, f"for _ in range({ROUNDS}):", *(f"    {line}" for line in body)])


def _attributes(function: Function, context: type[ast.expr_context]) -> set[str]:
    nodes = (each for each in ast.walk(function) if isinstance(each, ast.Attribute))
    return {each.attr for each in nodes if isinstance(each.ctx, context)}


def _instance(owner: str) -> str:
    return f"the_{owner.lower()}_object"


def _required(function: Function) -> list[str]:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    required = positional[: len(positional) - len(arguments.defaults)]
    return [each.arg for each in (*required, *(it for it, default in keywords if default is None))]


def _none_by_default(function: Function) -> list[str]:
    arguments = function.args
    pairs = [
        *zip(arguments.args[::-1], arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return [each.arg for each, default in pairs if getattr(default, "value", 0) is None]


def _returned(function: Function) -> list[ast.expr]:
    last = function.body[-1]
    if not isinstance(last, ast.Return) or last.value is None:
        return []
    return last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]


def _results_handed_on(old: Function, new: Function, names: list[str]) -> list[str]:
    before, after = _returned(old), _returned(new)
    keys = [ast_queries.key(each).strip("_") for each in after]
    is_changed = list(map(ast.dump, before)) != list(map(ast.dump, after))
    spare = list(range(len(before), len(after)))
    lines = []
    for name in names if is_changed else ():
        if name.strip("_") in keys or spare:
            at = keys.index(name.strip("_")) if name.strip("_") in keys else spare.pop(0)
            lines.append(f"the_{name} = result" + (f"[{at}]" if len(after) > 1 else ""))
    return lines


def _unset_attributes(source: Source, owner: str) -> list[str]:
    """What the methods read from `self` and only the missing rest of the program would set."""
    (definition,) = [
        each
        for each in source.parse().body
        if isinstance(each, ast.ClassDef) and each.name == owner
    ][-1:]
    read: dict[str, None] = {}
    stored = set()
    nones = {
        id(target)
        for each in ast.walk(definition)
        if isinstance(each, ast.Assign) and getattr(each.value, "value", 0) is None
        for target in each.targets
    }
    updated = {id(each.target) for each in ast.walk(definition) if isinstance(each, ast.AugAssign)}
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and ast_queries.key(node.value) == "self":
            if isinstance(node.ctx, ast.Load) or id(node) in updated:
                read[node.attr] = None
            elif id(node) not in nones:
                stored.add(node.attr)
    return [name for name in read if name not in stored]
