"""Tensors that are changed in place after an operation saved them, and before its backward pass."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from autodiff_fix.execution.certainty import (
    expects_error,
    happen_under_some_settings,
    is_tested_within,
)
from autodiff_fix.execution.conditions import Guard
from autodiff_fix.execution.context import Frame
from autodiff_fix.execution.events import InPlace
from autodiff_fix.execution.facts import Facts, count_in_files, derived
from autodiff_fix.execution.runs import Execution, between
from autodiff_fix.execution.values import Instance, Node, Op, Tensor, Value, options_of
from autodiff_fix.frameworks.common.objects import Layer
from autodiff_fix.frameworks.torch.events import Eval
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_by_run
from autodiff_fix.frameworks.torch.facts.periodic_passes import may_be_cut_in_between
from autodiff_fix.frameworks.torch.facts.saved_tensors import saved_by
from autodiff_fix.frameworks.torch.facts.storage import Storages, last_move
from autodiff_fix.sources.ast_queries import last_name

# Under these, what is saved is a copy, or its version is not checked.
_SAVES_COPIES = re.compile(r"saved_tensors_hooks|save_on_cpu|allow_mutation_on_saved_tensors")
_CASTS_INPUTS = re.compile(r"autocast")
_CAST_BY_AUTOCAST = ("linear", "conv", "matmul", "mm", "bmm", "addmm", "einsum", "sequential")
_SETS_OPTION = re.compile(r"\.inplace\s*=[^=]")


class Overwritten(NamedTuple):
    write: InPlace
    saver: Node
    # One of the saver's operands, or the saver itself for its result.
    saved: Node
    this: Pass


@derived
def overwritten_in(facts: Facts) -> list[Overwritten]:
    found = [each for run in passes_by_run(facts) for each in _overwritten(facts, run)]
    return [] if found and count_in_files(facts, _SAVES_COPIES) else found


@derived
def storages_in(facts: Facts) -> Storages:
    return Storages()


def _overwritten(facts: Facts, run: Execution) -> Iterator[Overwritten]:
    storages, writes = storages_in(facts), defaultdict(list)
    for write in run.all(InPlace):
        storage = storages.of(write.target)
        if not (storage.is_leaf or storage.op == Op.WEIGHT):  # Weights are another matter.
            writes[storage].append(write)
    for this in passes_by_run(facts)[run] if writes else ():
        for saver in this.sure:
            if not (saver.operation and saver.operation.needs):
                continue
            for guard, saved in _saved_among(facts, saver, writes.keys()):
                for write in between(writes[storages.of(saved)], saver.time, this.event.time):
                    found = Overwritten(write, saver, saved, this)
                    if _is_noticed(facts, found) and _happens(facts, found, guard):
                        yield found


def _saved_among(facts: Facts, saver: Node, written: Container[Node]) -> list[tuple[Guard, Node]]:
    def among(values: Iterable[Value]) -> list[tuple[Guard, Node]]:
        return [
            (guard, node)
            for value in values
            for guard, node in options_of(value)
            if isinstance(node, Node) and storages_in(facts).of(node) in written
        ]

    # The first question is far cheaper than the second.
    return among([saver, *saver.operands]) and among(saved_by(facts, saver))


def _is_noticed(facts: Facts, found: Overwritten) -> bool:
    write, saver, saved = found.write, found.saver, found.saved
    if not _is_tensor(saved, saver) or last_move(saved) is not last_move(write.target):
        return False
    if saved is not saver and _may_be_cast(facts, saver):
        return False
    if _is_recomputed(saver, write):
        return False
    if write.detaches:
        return _loses_its_history(facts, found)
    if isinstance(layer := write.layer, Layer):
        is_idle = layer.type_name.startswith("Dropout") and any(
            each.time < write.time and weights_of(facts).families.covers(each.subject, layer)
            for each in found.this.run.all(Eval)
        )
        return not is_idle and not count_in_files(facts, _SETS_OPTION)
    return True


def _is_recomputed(saver: Node, write: InPlace) -> bool:
    """A checkpointed function saves nothing until the pass runs it again."""
    frames = _left_before(saver, write)
    return any(each.call and last_name(each.call.node) == "checkpoint" for each in frames)


def _left_before(saver: Node, write: InPlace) -> set[Frame]:
    """The calls around the saver that have returned by the time of the write."""
    return set(saver.context.frame.stack()) - set(write.context.frame.stack())


def _is_tensor(saved: Node, saver: Node) -> bool:
    """`scale *= 2` changes nothing in place, if `scale` is a Python number."""
    if isinstance(saved, Tensor) and not saved.origin.doubtful:
        return True
    return isinstance(saver.site.node, ast.Call) and saved in saver.operands[:1]


def _may_be_cast(facts: Facts, saver: Node) -> bool:
    name = saver.operation.name.lower() if saver.operation else ""
    return name.startswith(_CAST_BY_AUTOCAST) and bool(count_in_files(facts, _CASTS_INPUTS))


def _loses_its_history(facts: Facts, found: Overwritten) -> bool:
    """Only an input that is the very tensor. A layer saves a view of an input with three axes."""
    origin = found.saved.origin
    if found.saved is found.saver or origin is not found.write.target.origin:
        return False
    maker = origin.whole.weight_owner if origin.op == Op.ELEMENT and origin.whole else None
    is_sequence = isinstance(maker, Layer) and not maker.type_name.endswith("Cell")
    return not is_sequence and weights_of(facts).has_graph(origin)


def _happens(facts: Facts, found: Overwritten, guard: Guard) -> bool:
    write, this, conditions = found.write, found.this, facts.conditions
    # What some iterations do, such as an activation between layers, the last may leave out.
    saver = found.saver
    ended = (each.loop for each in saver.context.iterations if each.loop.ended < write.time)
    if any(is_tested_within(saver.site, saver.context.frame, each) for each in ended):
        return False
    blocks = (each.receiver for each in _left_before(saver, write))
    if any(_depends_on_its_place(each) for each in blocks if isinstance(each, Instance)):
        return False
    is_saved = conditions.both(guard, this.sure[saver])
    return (
        happen_under_some_settings(conditions, write.guard, is_saved)
        and not expects_error(write, this.event)
        and not may_be_cut_in_between(facts, found.saver, this)
    )


def _depends_on_its_place(block: Instance) -> bool:
    """A loop makes it under a test, or with one. So the last block may be of another kind."""
    loops = [each.loop for each in block.context.iterations if not each.loop.unrolled]
    has_test = bool(loops) and any(isinstance(e, ast.Compare) for e in ast.walk(block.site.node))
    return has_test or any(is_tested_within(block.site, block.context.frame, e) for e in loops)
