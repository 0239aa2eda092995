"""Which statements a stand-in may replace. Those that carry gradients it may not: a snippet
without them would agree with any repair."""

from __future__ import annotations

import ast
from pathlib import Path

from autodiff_fix.changes import Side
from autodiff_fix.verify.faults import statements_around
from autodiff_fix.verify.snippets import syntax
from autodiff_fix.verify.snippets.cutting import Cut
from autodiff_fix.verify.snippets.drafting import StatementKey, statement_key

_DIFFERENTIATES = {"backward", "manual_backward", "gradient", "jacobian", "batch_jacobian", "grad"}
_TRAINS = {
    *_DIFFERENTIATES,
    *("zero_grad", "apply_gradients", "watch", "assign", "assign_sub", "assign_add", "fit"),
    *("GradientTape", "detach_", "clip_grad_norm_", "minimize"),
}


class Essentials:
    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self._carrying: set[ast.stmt] = set()
        self._in_both: set[StatementKey] = set()
        for path, module in cut.modules.items():
            tree = module.sources[Side.BEFORE].parse()
            after = syntax.statements_in(module.sources[Side.AFTER].parse())
            self._in_both.update(statement_key(path, each) for each in after)
            for statement in syntax.statements_in(tree):
                if _trains(statement):
                    self._follow_back(tree, statement)
            for line in cut.places.get(path, ()):
                self._carrying.update(statements_around(tree, line)[-1:])

    def carries_gradients(self, statement: ast.stmt) -> bool:
        """Whether the statement computes a value on the way to a gradient or an update."""
        return statement in self._carrying and not self._leads(statement)

    def may_replace(self, path: Path, statement: ast.stmt, needs_files: bool) -> bool:
        if statement_key(path, statement) not in self._in_both or self._leads(statement):
            return False
        if isinstance(statement, ast.Return | ast.Try | ast.Match) or _trains(statement):
            return False
        if isinstance(statement, ast.If | ast.While):
            return not any(each in self._carrying for each in syntax.statements_in(statement))
        return needs_files or isinstance(statement, ast.For) or statement not in self._carrying

    def _leads(self, statement: ast.stmt) -> bool:
        is_import = isinstance(statement, syntax.Import)
        names = {alias.name for alias in getattr(statement, "names", ())} if is_import else set()
        return bool(names & self._cut.leading) or any(
            map(self._cut.leads_to_places, syntax.head(statement))
        )

    def _follow_back(self, tree: ast.Module, training: ast.stmt) -> None:
        """Within the loop or function around a training statement, mark what feeds it."""
        around = statements_around(tree, training.lineno)[:-1]
        scopes = [
            each for each in around if isinstance(each, ast.For | ast.While | syntax.Function)
        ]
        self._carrying.add(training)
        if not scopes and not isinstance(training, ast.With):
            candidates = [each for each in tree.body if _computes(each)]
        else:
            candidates = list(syntax.statements_in(scopes[-1] if scopes else training))
        wanted = {name for part in syntax.head(training) for name in syntax.mentions(part)}
        for statement in sorted(candidates, key=lambda each: -each.lineno):
            changed = _changed_names(statement)
            if statement.lineno <= (training.end_lineno or 0) and changed & (wanted - {"self"}):
                self._carrying.add(statement)
                wanted.update(
                    name for part in syntax.head(statement) for name in syntax.mentions(part)
                )


def _trains(statement: ast.stmt) -> bool:
    if isinstance(statement, syntax.Definition):
        return False
    calls = [
        it for part in syntax.head(statement) for it in ast.walk(part) if isinstance(it, ast.Call)
    ]
    for call in calls:
        name = syntax.key(call.func)
        receiver = syntax.key(getattr(call.func, "value", None)).lower()
        if name == "fit" and any(word in receiver for word in ("scale", "encoder", "token", "pca")):
            continue
        if name in _TRAINS or (name == "step" and "opt" in receiver):
            return True
    return False


def _changed_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        function = statement.value.func
        is_collecting = syntax.key(function) in ("append", "extend")
        return {syntax.key(getattr(function, "value", None))} if is_collecting else set()
    return {name for target in syntax.targets(statement) for name in syntax.mentions(target)}


def _computes(statement: ast.stmt) -> bool:
    """In a bare block, tells computing (`fake = gen(z)`) from setting up (`gen = Net()`)."""
    called = syntax.called_names(statement)
    return not any(name[:1].isupper() or "load" in name or "parse" in name for name in called)
