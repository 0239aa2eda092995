"""What faulty PyTorch code means, imposed on it while it runs."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from ..run import ProbeRun
from . import derivatives, detached, tracked
from .graph import Mode, inputs_of, is_view_of_leaf, leaf_of, leaves, node_of, tensors_in
from .leaf_writes import LeafWrites
from .leaves import impose as impose_leaves
from .observer import Listener, Observer, Pass, unobserved
from .replay import Replay
from .sharing import Blocking, SharingRecorder


def impose(run: ProbeRun, observer: Observer) -> None:
    wanted = run.references
    if not wanted:
        return
    listeners = observer.listeners
    if wanted & {"recomputed", "connected"}:
        listeners.append(Replay(run))  # First: it replaces the graph that the others look at.
    listeners.append(Forgiving(run))
    if wanted & {"ownership", "label", "truncation"}:
        run.patches.enter_context(NodeOrigins(run))
    if wanted & {"ownership", "label"}:
        blocks = run.job["blocks"]
        listeners.append(SharingRecorder(run) if blocks is None else Blocking(blocks))
    if wanted & {"leaf-update", "leaf-copy"}:
        run.patches.enter_context(LeafWrites(wanted))
    if "truncation" in wanted:
        listeners.append(Truncation(run))
    if "fresh-gradients" in wanted:
        listeners.append(FreshGradients())
    if "accumulated" in wanted:
        listeners.append(Accumulated())
    if "leaf" in wanted:
        listeners.append(impose_leaves(run))
    if "detached" in wanted:
        detached.impose(run)
    if "derivative" in wanted:
        derivatives.impose(run)
    if "tracked" in wanted:
        tracked.impose(run)


class Forgiving(Listener):
    """No pass frees a graph, and no step spoils what a forward pass saved."""

    def __init__(self, run: ProbeRun) -> None:
        run.patches.enter_context(torch.autograd.graph.saved_tensors_hooks(_copy, lambda it: it))

    def before_pass(self, backward: Pass) -> None:
        backward.retain = True


def _copy(tensor: Any) -> Any:
    with unobserved():
        return tensor.detach().clone()


class NodeOrigins(Mode):
    """Writes on each node where it was made, and after how many passes."""

    def __init__(self, run: ProbeRun) -> None:
        super().__init__()
        self._run = run
        self._serials = itertools.count()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        with unobserved():
            pending = list(filter(None, map(node_of, tensors_in(result))))
        site = None
        while pending:
            node = pending.pop()
            if leaf_of(node) is None and "site" not in node.metadata:
                site = site or self._run.user.site()
                born = self._run.gradients_taken
                node.metadata.update(site=site, born=born, serial=next(self._serials))
                pending += inputs_of(node)
        return result


class Truncation(Listener):
    """What was computed before the last pass of an earlier round is a constant now.

    A round ends when a pass comes from a place that has already had one in that round.
    """

    def __init__(self, run: ProbeRun) -> None:
        self._run = run
        self._sites: set[int] = set()
        self._round_began = 0

    def before_pass(self, backward: Pass) -> None:
        number = self._run.gradients_taken
        if backward.site in self._sites:
            self._sites.clear()
            self._round_began = number
        self._sites.add(backward.site)
        backward.blocked += [
            node
            for node in backward.nodes
            if node.metadata.get("born", number) < self._round_began - 1
            and not is_view_of_leaf(node)
        ]


class Accumulated(Listener):
    """Zeroing is undone for the gradients that no step has applied yet."""

    def __init__(self) -> None:
        self._unapplied: set[int] = set()
        self._wiped: list[tuple[Any, Any]] = []

    def before_zeroing(self, parameters: list[Any]) -> None:
        waiting = (each for each in parameters if id(each) in self._unapplied)
        self._wiped += ((each, each.grad.clone()) for each in waiting if each.grad is not None)

    def before_pass(self, backward: Pass) -> None:
        self._restore()
        self._unapplied.update(map(id, leaves(backward.nodes)))

    def before_step(self, parameters: list[Any]) -> None:
        self._restore()
        self._unapplied.difference_update(map(id, parameters))

    def _restore(self) -> None:
        while self._wiped:
            parameter, gradient = self._wiped.pop()
            parameter.grad = gradient


class FreshGradients(Listener):
    """The first pass after a step starts from nothing, and zeroing just before a step is undone."""

    def __init__(self) -> None:
        self._stepped: list[Any] = []
        self._wiped: dict[int, Any] = {}

    def before_pass(self, backward: Pass) -> None:
        reached = leaves(backward.nodes)
        for parameter in reached:
            self._wiped.pop(id(parameter), None)
        if self._stepped:
            for parameter in self._stepped + reached:
                parameter.grad = None
        self._stepped = []

    def before_zeroing(self, parameters: list[Any]) -> None:
        used = set(map(id, self._stepped))
        for parameter in parameters:
            if parameter.grad is not None and id(parameter) not in used:
                self._wiped[id(parameter)] = parameter.grad.clone()

    def before_step(self, parameters: list[Any]) -> None:
        for parameter in parameters:
            if id(parameter) in self._wiped:
                parameter.grad = self._wiped.pop(id(parameter))

    def before_reevaluation(self, parameters: list[Any]) -> None:
        self._stepped += parameters

    def after_step(self, parameters: list[Any]) -> None:
        self._stepped += parameters
