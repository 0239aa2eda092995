"""The training steps in a file's text, and which of them a run has followed."""

from __future__ import annotations

import ast
from typing import cast

from autodiff_fix.execution.events import Differentiation, WeightUpdate
from autodiff_fix.execution.runs import Execution
from autodiff_fix.index.vocabulary import Vocabulary
from autodiff_fix.sources.sites import File, Site

# Their methods of these names take no gradient, or lead to a call that does.
_OTHER_RECEIVERS = ("self.backward", "super().", "np.", "numpy.", "torch.gradient")


def steps_in(file: File, vocabulary: Vocabulary) -> list[Site]:
    """The calls that look like one."""
    if steps_in not in file.derived:
        words = (each.word for each in vocabulary.triggers if each.is_step)
        named = (e for word in words if word in file.source.text for e in file.attributes(word))
        file.derived[steps_in] = [
            each.parent
            for each in named
            if getattr(each.parent.node, "func", None) is each.node
            and not each.code.startswith(_OTHER_RECEIVERS)
        ]
    return cast(list[Site], file.derived[steps_in])


class Coverage:
    """How much the runs so far have shown of each step."""

    def __init__(self) -> None:
        self.run_alone: set[ast.AST] = set()
        self._reached: set[ast.AST] = set()
        # Seen to repeat, or taken once only by a whole program.
        self._settled: set[ast.AST] = set()
        # The functions during which weights have changed.
        self._updating: set[ast.AST] = set()

    def note(self, run: Execution) -> None:
        for each in run.marked(Differentiation):
            self._reached.add(each.site.node)
            repeating = [it for it in each.context.iterations if not it.loop.unrolled]
            if any(it.number for it in repeating) or not (repeating or run.is_open):
                self._settled.add(each.site.node)
        for frame in {each.context.frame for each in run.marked(WeightUpdate)}:
            self._updating.update(each.function.node for each in frame.stack() if each.function)

    def is_enough(self, function: ast.AST, steps: list[ast.AST]) -> bool:
        """Whether a function that has been called would show no more if it were run alone."""
        if not steps or function in self.run_alone or not self._settled.isdisjoint(steps):
            return True
        return function not in self._updating and not self._reached.isdisjoint(steps)
