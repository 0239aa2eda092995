"""A module that is handed several layers, keeps them in a list of its own and applies them."""

from __future__ import annotations

import ast
import re

from autodiff_fix.execution.events import Overwrite, TreatedAsModel, Write
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import wholes
from autodiff_fix.execution.values import (
    HeapObject,
    Instance,
    Items,
    Model,
    Node,
    Op,
    Table,
    Value,
    nodes_in,
)
from autodiff_fix.frameworks.torch.events import Eval
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.sources.ast_queries import names_written
from autodiff_fix.sources.sites import Site

_DECLARES_MODULES = re.compile(r"\bModule\b")
_PLAIN_LIST = re.compile(r"(?:\w+\.)?(?:[Ll]ist|[Tt]uple)\[[\w., ]*\]")
_MAY_BE_FUNCTIONS = re.compile(r"Callable|\bAny\b")
_REGISTERS = re.compile(r"(?:_module|setattr|ModuleList|ModuleDict|Sequential)\(|\._modules")
_HAS_TRAINED_WEIGHTS = re.compile(r"(?i)load|pretrained|weights ?=|requires_grad|\.eval\(")
# These have no weights, or are kept apart so that theirs stay as they are.
_NOT_TRAINED = re.compile(r"(?i)transform|augment|loss|criteri|metric|teacher|frozen|process|hook")


def is_declared_list(given: Node) -> bool:
    """A parameter whose annotation says so. One that is only a sequence may be a `ModuleList`."""
    annotation = getattr(given.site.node, "annotation", None) if given.op == Op.ARGUMENT else None
    return annotation is not None and bool(_PLAIN_LIST.fullmatch(ast.unparse(annotation)))


def holds_handed_layers(write: Write) -> bool:
    """Only an annotation can show that they are modules."""
    frame, container = write.context.frame, write.value
    if not frame.function or frame.function.name != "__init__" or isinstance(container, Table):
        return False
    sources = (whole for each in nodes_in(container) for whole in wholes(each.origin))
    given = [e.site.node for e in sources if isinstance(e, Node) and e.op == Op.ARGUMENT]
    rest = frame.function.node.args.vararg
    if rest and frame.arguments.get(rest.arg) is container:
        given.append(rest)
    if _is_kept_apart(write):
        return False
    return any(map(_is_declared_as_modules, given)) and any(
        map(_is_applied_in_forward, write.site.scope.parent.attributes(write.name))
    )


def new_layers_handed_in(facts: Facts, write: Write, held: list[Value]) -> list[HeapObject]:
    """Those that a program makes for the module, if they can only have their random weights."""
    function = write.context.frame.function
    if not function or function.name != "__init__" or _is_kept_apart(write):
        return []
    layers: list[HeapObject] = [each for each in held if isinstance(each, Model)]
    members = {e for each in layers for e in weights_of(facts).families.members(each)}
    return layers if all(_is_untouched(facts, each) for each in members) else []


def _is_untouched(facts: Facts, member: HeapObject) -> bool:
    if isinstance(member, Instance):
        texts = (cls.file.lines_of(cls.node) for cls in member.of.lineage)
        if member.imagined or any(map(_HAS_TRAINED_WEIGHTS.search, texts)):
            return False
    events = (Overwrite, Eval, TreatedAsModel)
    uses = (each for run in facts.all_runs for kind in events for each in run.about(kind, member))
    return getattr(member, "copy_of", None) is None and all(
        any(frame.function and frame.function.name == "__init__" for frame in stack)
        for stack in (each.context.frame.stack() for each in uses)
    )


def _is_kept_apart(write: Write) -> bool:
    container = write.value
    if isinstance(container, Items) and container.exact and len(container.entries) == 1:
        return True
    name = f"{getattr(write.site.scope.parent.node, 'name', '')} {write.name}"
    return bool(_NOT_TRAINED.search(name) or _REGISTERS.search(write.site.scope.code))


def _is_declared_as_modules(parameter: ast.AST) -> bool:
    annotation = getattr(parameter, "annotation", None)
    text = ast.unparse(annotation) if annotation else ""
    return bool(_DECLARES_MODULES.search(text)) and not _MAY_BE_FUNCTIONS.search(text)


def _is_applied_in_forward(mention: Site) -> bool:
    """As in `self.layers[0](x)`, or in a loop that calls its item. Not with gradients off."""
    scope = mention.scope
    if getattr(scope.node, "name", "") != "forward" or "no_grad" in scope.file.lines_of(scope.node):
        return False
    item = mention.parent
    if isinstance(item.node, ast.Subscript) and _is_called(item):
        return True
    header = next(
        (e for e in mention.ancestors() if isinstance(e.node, ast.For | ast.comprehension)), None
    )
    if header is None or not mention.is_inside(header.child("iter")):
        return False
    items = names_written(header.child("target").node)
    return any(_is_called(each) for name in items for each in scope.names(name))


def _is_called(site: Site) -> bool:
    callee = site.parent if getattr(site.parent.node, "attr", "") == "forward" else site
    return getattr(callee.parent.node, "func", None) is callee.node
