"""A module that is handed several layers, keeps them in a list of its own and applies them."""

from __future__ import annotations

import ast
import re

from autodiff_fix.execution.events import Write
from autodiff_fix.execution.graph import wholes
from autodiff_fix.execution.values import Items, Node, Op, nodes_in
from autodiff_fix.sources.ast_queries import names_written
from autodiff_fix.sources.sites import Site

_DECLARES_MODULES = re.compile(r"\bModule\b")
_MAY_BE_FUNCTIONS = re.compile(r"Callable|\bAny\b")
_REGISTERS = re.compile(r"(?:_module|setattr|ModuleList|ModuleDict|Sequential)\(|\._modules")
# These have no weights, or are kept apart so that theirs stay as they are.
_NOT_TRAINED = re.compile(r"(?i)transform|augment|loss|criteri|metric|teacher|frozen|process|hook")


def holds_handed_layers(write: Write) -> bool:
    """Only an annotation can show that they are modules."""
    frame, container = write.context.frame, write.value
    if not (frame.function and frame.function.name == "__init__" and isinstance(container, Items)):
        return False
    sources = (whole for each in nodes_in(container) for whole in wholes(each.origin))
    given = [e.site.node for e in sources if isinstance(e, Node) and e.op == Op.ARGUMENT]
    rest = frame.function.node.args.vararg
    if rest and frame.arguments.get(rest.arg) is container:
        given.append(rest)
    is_one = len(container.entries) == 1 and container.exact
    owner = write.site.scope.parent
    is_kept_apart = _NOT_TRAINED.search(f"{getattr(owner.node, 'name', '')} {write.name}")
    if is_one or is_kept_apart or _REGISTERS.search(write.site.scope.code):
        return False
    return any(map(_is_declared_as_modules, given)) and any(
        map(_is_applied_in_forward, owner.attributes(write.name))
    )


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
    return getattr(site.parent.node, "func", None) is site.node
