"""Loops that collect each pass's gradient from `.grad`, which holds the sum of all so far."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from autodiff_fix.execution.certainty import happen_together
from autodiff_fix.execution.context import Loop, call_path, loop_between
from autodiff_fix.execution.events import Overwrite, TreatedAsModel
from autodiff_fix.execution.facts import Facts, derived_for
from autodiff_fix.execution.graph import leading_to
from autodiff_fix.execution.runs import Execution
from autodiff_fix.execution.values import Model, Node, Op
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.torch.events import GradientRead, Step, Zero
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.passes import passes_between, passes_by_run
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.cut_graph.never_zeroed import is_changed_by_hand, takes_the_difference
from autodiff_fix.rules.torch.cut_graph.unseen_zeroing import may_be_zeroed_in
from autodiff_fix.rules.torch.shared.passes import round_of
from autodiff_fix.sources.ast_queries import names_read, names_written
from autodiff_fix.sources.sites import Site

_WRITES_A_GRADIENT = re.compile(r"[^=(]*\.grad\b")


def summed_readings_in(facts: Facts) -> Iterator[Fault]:
    """One for each loop, such as that of a Fisher matrix, a Jacobian or saliency maps."""
    reported = set()
    for run in passes_by_run(facts):
        latest: dict[object, GradientRead] = {}
        for read in run.all(GradientRead):
            last = latest.get((read.subject, call_path(read)))
            latest[read.subject, call_path(read)] = read
            loop = loop_between(last, read) if last else None
            if not (last and loop) or loop.site in reported or _may_be_cleared(facts, (run, loop)):
                continue
            adding = _pass_that_adds(facts, run, last, read)
            if not adding or not _are_collected(run, last, read, loop):
                continue
            if not may_be_zeroed_in(facts, run, loop):
                reported.add(loop.site)
                yield _fault(read, adding, loop)


@derived_for
def _may_be_cleared(facts: Facts, place: tuple[Execution, Loop]) -> bool:
    """A loop that steps is judged by its step, and so is one that adds up for a later step."""
    run, loop = place
    if any(run.during(kind, loop) for kind in (Zero, Step, Overwrite)):
        return True
    reads = run.during(GradientRead, loop)
    used = (each for each in reads if not _collects(each.site.statement, loop))
    if any(map(is_changed_by_hand, used)) or any(map(takes_the_difference, reads)):
        return True
    later = (run.between(kind, loop.ended, float("inf"))[:1] for kind in (Zero, Step, Overwrite))
    following = min((e for some in later for e in some), key=lambda e: e.time, default=None)
    return isinstance(following, Step | Overwrite)


def _pass_that_adds(
    facts: Facts, run: Execution, last: GradientRead, read: GradientRead
) -> Pass | None:
    """Nobody reads a model's gradients after a pass that misses it, so that need not be traced."""
    subject = read.subject
    is_model = isinstance(subject, Model) or run.about(TreatedAsModel, subject)

    def adds(this: Pass) -> bool:
        is_reached = is_model or any(node.origin is subject for node in this.reach)
        return bool(is_reached) and not this.event.returns_gradients

    found = next(filter(adds, passes_between(facts, run, last.time, read.time)), None)
    return found if found and happen_together(facts.conditions, last.guard, read.guard) else None


def _are_collected(run: Execution, last: GradientRead, read: GradientRead, loop: Loop) -> bool:
    """Both readings are kept, or added up. One that replaces the other is meant as the sum."""
    nodes = run.nodes_between(loop.started, loop.ended + 1)
    first, second = (_computed_from(nodes, each) for each in (last, read))
    if any(node.op == "sub" for node in first & second):
        return False
    if isinstance(loop.site.node, ast.ListComp | ast.comprehension):
        return bool(second)
    return any(_collects(each, loop) for each in {node.site.statement for node in second})


def _collects(statement: Site, loop: Loop) -> bool:
    """It adds to a total or a list that outlives the iteration, or fills that iteration's row."""
    match statement.node:
        case ast.AugAssign(op=ast.Add()):
            pass
        case ast.Expr(ast.Call(ast.Attribute(attr="append" | "add_" | "addcmul_"))):
            pass
        case ast.Assign([target], ast.BinOp(left, ast.Add())) if _is_same(target, left):
            pass
        case ast.Assign([ast.Subscript(slice=index)]) if _is_counted_by(index, loop):
            pass
        case _:
            return False
    if _WRITES_A_GRADIENT.match(statement.code):
        return False
    assigned = (e for e in ast.walk(loop.site.node) if isinstance(e, ast.Assign))
    renewed = {ast.unparse(t) for e in assigned if e is not statement.node for t in e.targets}
    is_renewed = any(re.match(rf"{re.escape(each)}(?!\w)", statement.code) for each in renewed)
    return statement.is_inside(loop.site) and not is_renewed


def _is_same(target: ast.expr, value: ast.expr) -> bool:
    return ast.unparse(target) == ast.unparse(value)


def _is_counted_by(index: ast.expr, loop: Loop) -> bool:
    counters = names_written(loop.site.node.target) if isinstance(loop.site.node, ast.For) else ()
    return not names_read(index).isdisjoint(counters)


def _computed_from(nodes: Sequence[Node], read: GradientRead) -> set[Node]:
    def is_reading(node: Node) -> bool:
        is_here = node.op == Op.GRADIENT and node.site == read.site
        return is_here and node.context.iterations == read.context.iterations

    return leading_to(nodes, is_reading, lambda node: not node.op.endswith("_like"))


def _fault(read: GradientRead, adding: Pass, loop: Loop) -> Fault:
    return Fault(
        at=read.site.span,
        message=f"`{read.site.text}` also holds the gradients of all earlier rounds",
        why="a backward pass adds to `.grad`, and nothing clears it between the readings.",
        label="reads the growing sum",
        notes=(
            Note(adding.event.site.span, "adds to the gradients"),
            Note(loop.site.heading, f"no {round_of(loop)} zeroes them"),
        ),
        advice="zero the gradients before each pass, or get them from `torch.autograd.grad`",
        reference=Reference.AS_IS,
    )
