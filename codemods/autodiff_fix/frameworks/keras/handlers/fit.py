"""`compile` and `fit`: the training loop that Keras runs, and traces, for the user."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from autodiff_fix.execution.conditions import ALWAYS
from autodiff_fix.execution.values import (
    NONE,
    Class,
    Const,
    HeapObject,
    Instance,
    Items,
    Model,
    Node,
    Op,
    Tensor,
    Traced,
    Value,
    contents,
    flag,
    nodes_in,
)
from autodiff_fix.frameworks.keras.backend import backend_of
from autodiff_fix.frameworks.keras.events import Compile, Fit, LossCall, Update
from autodiff_fix.frameworks.keras.names import CALLBACK_HOOKS, KERAS
from autodiff_fix.frameworks.tensorflow.events import Build
from autodiff_fix.frameworks.tensorflow.handlers.tracing import call_traced
from autodiff_fix.interpreter import attributes, calls, definitions, loops
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import PRESUME_TRAINING, RUN_BY_FRAMEWORK, Overlay
from autodiff_fix.sources.ast_queries import has_unpacking, parameters
from autodiff_fix.sources.sites import Site

overlay = Overlay()

# The cells of a model that have what `compile` was given.
_LOSS, _METRICS = "<loss>", "<metrics>"
# The cell that has the graphs of its step. They last from one `fit` to the next.
_GRAPHS = "train_function"
_SIGNS_OF_EAGER_STEPS = ("eagerly", "dynamic=True", ".train_step(")
_TRACES_ANEW = re.compile(r"compile|train_function|stop_training")


@overlay.method(Model, "compile")
def _compile(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    if model.framework != KERAS:
        return None
    site = given.site
    optimizer = given.get(0, "optimizer") or machine.unknown(site, "optimizer")
    machine.store(model, "optimizer", optimizer, site)
    machine.store(model, _LOSS, given.get(1, "loss") or NONE, site)
    machine.store(model, _METRICS, given.keywords.get("metrics", NONE), site)
    machine.store(model, _GRAPHS, NONE, site)
    machine.record(Compile, site, subject=model)
    machine.store(model, "run_eagerly", given.keywords.get("run_eagerly", NONE), site)
    return NONE


@overlay.on_opaque_call.append
def _may_compile(machine: Machine, result: Node, given: Call) -> None:
    """Unseen code that is given a model may compile it again."""
    for model in given.values:
        if isinstance(model, Model) and _GRAPHS in model.cells:
            machine.store(model, _GRAPHS, NONE, given.site)


@overlay.method(Model, "make_train_function")
def _forget_graphs(machine: Machine, model: Model, name: str, given: Call) -> Value:
    machine.store(model, _GRAPHS, NONE, given.site)
    return NONE


@overlay.method(Instance, PRESUME_TRAINING)
def _presume_hooks(machine: Machine, callback: Instance, name: str, given: Call) -> Value | None:
    """Some `fit` runs a callback. One that has the step traced anew is left alone."""
    cls = callback.of
    if not definitions.derives_from(cls, {"Callback"}, KERAS):
        return None
    if not _TRACES_ANEW.search(cls.file.lines_of(cls.node)):
        _run_hooks(machine, callback, "", given.site)
    return NONE


@overlay.method(Instance, RUN_BY_FRAMEWORK)
def _presume_fit(machine: Machine, model: Instance, name: str, given: Call) -> Value | None:
    """A model's own `train_step` is there for `fit`, unless the project may run it eagerly."""
    site, cls = given.site, model.of
    if given.first != Const("train_step") or not definitions.derives_from(cls, {"Model"}, KERAS):
        return None
    step = site.node
    if not isinstance(step, ast.FunctionDef) or step.decorator_list or len(parameters(step)) != 2:
        return None
    if _may_run_eagerly(machine, cls) or not _backend_traces(machine):
        return None
    loops.twice(machine, site, _Fit(machine, model, site, [], True).batch, is_presumed=True)
    return NONE


def _may_run_eagerly(machine: Machine, cls: Class) -> bool:
    if any(".numpy(" in each.file.lines_of(each.node) for each in cls.lineage):
        return True
    return any(machine.index.files_with(cls.file.path, each) for each in _SIGNS_OF_EAGER_STEPS)


def _backend_traces(machine: Machine) -> bool:
    """JAX compiles the step as TensorFlow does. On any other backend it runs as it is written."""
    backend = backend_of(file.source for file in machine.files.values() if file)
    return backend in ("tensorflow", "jax")


def _run_hooks(machine: Machine, callback: Instance, suffix: str, site: Site) -> None:
    for name in (each for each in CALLBACK_HOOKS if each.endswith(suffix)):
        if hook := attributes.defined(machine, callback, name, site):
            calls.call(machine, hook, Call(site, [machine.number(site)], is_open=True))


def _graph_of(machine: Machine, model: Model, target: Value, site: Site) -> Traced:
    graphs = machine.narrow(model.cells.get(_GRAPHS, NONE))
    if not isinstance(graphs, Items):
        graphs = machine.items(site, [])
        machine.store(model, _GRAPHS, graphs, site)
    for each in contents(graphs):
        if isinstance(each, Traced) and each.target == target:
            return each
    traced = machine.make(Traced, site, target=target)
    machine.change(graphs, "entries", (*graphs.entries, (ALWAYS, traced)))
    return traced


@overlay.method(Model, "train_on_batch")
def _train_on_batch(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    optimizer = model.cells.get("optimizer")
    if model.framework != KERAS or not isinstance(optimizer, HeapObject):
        return None
    machine.record(Build, given.site, subject=model)
    machine.record(Build, given.site, subject=optimizer)
    _note_update(machine, model, given.site)
    return machine.unknown(given.site)


def _note_update(machine: Machine, model: Model, site: Site) -> None:
    """Keras's own step applies the compiled optimizer to all of the model's weights."""
    optimizer = machine.narrow(model.cells.get("optimizer", NONE))
    if isinstance(optimizer, HeapObject) and not attributes.defined(
        machine, model, "train_step", site
    ):
        machine.emit(Update, site, optimizer=optimizer, weights=[(ALWAYS, model, False)])


def _own_functions(machine: Machine, given: Value, method: str, site: Site) -> list[Value]:
    """The project's functions among the losses or metrics, and that method of its objects."""
    found = (
        attributes.defined(machine, each, method, site) if isinstance(each, Instance) else each
        for each in contents(given)
    )
    return [each for each in found if each and calls.is_function(each)]


@dataclass
class _Fit:
    machine: Machine
    model: Model
    site: Site
    callbacks: list[Instance]
    is_traced: bool

    def epoch(self, *, is_only_one: bool = False) -> None:
        """Where there are several, one batch of each shows all that two would."""
        self._hooks("epoch_begin")
        if is_only_one:
            loops.twice(self.machine, self.site, self.batch)
        else:
            self.batch()
        self._hooks("epoch_end")

    def batch(self) -> None:
        machine, model, site = self.machine, self.model, self.site
        self._hooks("batch_begin")
        if step := attributes.defined(machine, model, "train_step", site):
            self._run_step(step, then=lambda: None)
        else:
            self._run_step(model, then=self._score)
            machine.record(Fit, site)
            self._read_results()
        self._hooks("batch_end")

    def _run_step(self, function: Value, then: Callable[[], None]) -> None:
        machine, given = self.machine, replace(self._tensors(1), is_open=True)
        if self.is_traced and not machine.runs_eagerly:
            traced = _graph_of(machine, self.model, function, self.site)
            call_traced(machine, traced, given, None, implicit=True, then=then)
        else:
            calls.call(machine, function, given)
            then()

    def _score(self) -> None:
        """Losses and metrics are in the model's graph, and may read what its `call` has stored."""
        machine, site = self.machine, self.site
        losses = _own_functions(machine, self.model.cells.get(_LOSS, NONE), "call", site)
        for each in (*losses, *_own_functions(machine, self._metrics, "update_state", site)):
            calls.call(machine, each, self._tensors(2))

    def _read_results(self) -> None:
        """A metric's result is also read outside the graph."""
        for each in (each for each in contents(self._metrics) if isinstance(each, Instance)):
            if result := attributes.defined(self.machine, each, "result", self.site):
                calls.call(self.machine, result, Call(self.site))

    @property
    def _metrics(self) -> Value:
        return self.model.cells.get(_METRICS, NONE) if self.is_traced else NONE

    def _tensors(self, count: int) -> Call:
        site = self.site
        return Call(site, [self.machine.node(site, Op.ELEMENT, Tensor) for _ in range(count)])

    def _hooks(self, suffix: str) -> None:
        for callback in self.callbacks:
            _run_hooks(self.machine, callback, suffix, self.site)


def _note_losses(machine: Machine, model: Model, site: Site) -> None:
    for loss in _own_functions(machine, model.cells.get(_LOSS, NONE), "call", site):
        labels, scores = (machine.node(site, Op.ELEMENT, Tensor) for _ in range(2))
        with machine.undone_afterwards():
            result = calls.call(machine, loss, Call(site, [labels, scores]))
        machine.record(LossCall, site, scores=scores, loss=nodes_in(result))


@overlay.method(Model, "fit", "fit_generator")
def _fit(machine: Machine, model: Model, name: str, given: Call) -> Value | None:
    if model.framework != KERAS:
        return None
    site = given.site
    callbacks = [
        c for c in contents(given.keywords.get("callbacks", NONE)) if isinstance(c, Instance)
    ]
    for callback in callbacks:
        callback.cells["model"] = model
    _note_update(machine, model, site)
    if not attributes.defined(machine, model, "train_step", site):
        _note_losses(machine, model, site)
    is_traced = _backend_traces(machine) and flag(model.cells.get("run_eagerly"), False) is False
    fit = _Fit(machine, model, site, callbacks, is_traced)
    may_have_epochs = has_unpacking(site.node) or len(given.positional) > 2
    if may_have_epochs or given.keywords.get("epochs", Const(1)) != Const(1):
        loops.twice(machine, site, fit.epoch)
    else:
        fit.epoch(is_only_one=True)
    return machine.unknown(site)
