"""Making PyTorch's tensors, and their gradients, data and flags."""

from __future__ import annotations

from autodiff_fix.execution.events import OnWeights, Overwrite, TreatedAsModel
from autodiff_fix.execution.graph import is_uncut, upstream
from autodiff_fix.execution.values import (
    NONE,
    WRAPPED,
    Const,
    Cut,
    External,
    Items,
    Node,
    Op,
    Tensor,
    Unknown,
    Value,
    flag,
    options_of,
)
from autodiff_fix.frameworks.common.handlers.tensors import (
    constant,
    conversion,
    detached,
    has_history,
    is_tensor,
    operate,
)
from autodiff_fix.frameworks.torch.events import Freeze, GradientRead, NeedsGraph, Zero
from autodiff_fix.interpreter import calls, dataflow, opaque_calls, truth
from autodiff_fix.interpreter.machine import Call, Machine
from autodiff_fix.interpreter.overlays import ANY, CHANGE_IN_PLACE, Overlay
from autodiff_fix.interpreter.standard_library import harmless, opaque
from autodiff_fix.sources.sites import Site

overlay = Overlay()

# The cell that has the place at which a tensor was told to require a gradient.
_MADE_LEAF_AT = "<made a leaf at>"
# And the one that has the time.
_MADE_LEAF_WHEN = "<made a leaf when>"

overlay.function("""
    torch.device torch.manual_seed torch.save torch.autocast torch.nn.utils.clip_grad_norm_
    torch.nn.utils.clip_grad_value_ torch.nn.utils.clip_grad_norm
    torch.autograd.set_detect_anomaly torch.autograd.detect_anomaly torch.nn.init.[a-z]*
    torch.cuda.[a-z]* torch.amp.[a-z]* torch.backends.[a-z]*
""")(harmless)
overlay.function("torch.vmap")(opaque)
overlay.function("torch.detach torch.Tensor.detach")(detached)
overlay.function("torch.is_tensor")(is_tensor)


class Distribution(Unknown):
    __slots__ = ()


@overlay.function("""
    torch.zeros torch.ones torch.empty torch.full torch.eye torch.arange torch.linspace
    torch.rand torch.randn torch.randint torch.randperm torch.LongTensor
    torch.zeros_like torch.ones_like torch.empty_like torch.full_like torch.rand_like
    torch.randn_like torch.randint_like
""")
def _constant(machine: Machine, callee: External, given: Call) -> Value:
    return _collecting_gradients(constant(machine, callee, given), given)


@overlay.function("torch.load")
def _load(machine: Machine, callee: External, given: Call) -> Value:
    loaded = opaque_calls.call(machine, callee.last, given)
    loaded.saves = False  # A file holds no graph.
    return loaded


@overlay.function("torch.normal")
def _normal(machine: Machine, callee: External, given: Call) -> Value | None:
    """The draw passes back a zero gradient, and so stays in the graph of its mean."""
    moments = [given.get(0, "mean") or NONE, given.get(1, "std") or NONE]
    if "requires_grad" in given.keywords or not any(map(_may_be_tensor, moments)):
        return _constant(machine, callee, given)
    return operate(machine, callee.last, Call(given.site, moments))


@overlay.function("torch.Tensor torch.FloatTensor torch.DoubleTensor torch.cuda.FloatTensor")
def _legacy_constructor(machine: Machine, callee: External, given: Call) -> Value | None:
    """Of a tensor it makes an alias, which keeps the graph. Anything else is copied."""
    if len(given.values) != 1 or not _may_be_tensor(given.first):
        return _rewrap(machine, callee, given)
    alias = dataflow.derive(machine, given.site, "identity", [given.first], Tensor)
    alias.doubtful = not isinstance(given.first, Tensor)
    return alias


def _may_be_tensor(value: Value) -> bool:
    """As far as it matters here: an unknown object with no history has no graph to keep."""
    return any(
        isinstance(each, Tensor) or (isinstance(each, Unknown) and has_history(each))
        for _, each in options_of(value)
    )


@overlay.function("""
    torch.tensor torch.autograd.Variable torch.autograd.variable.Variable torch.from_numpy
""")
def _rewrap(machine: Machine, callee: External, given: Call) -> Value:
    wrapped = given.first
    copy = dataflow.derive(machine, given.site, callee.last, [wrapped], Tensor, cut=Cut.REWRAP)
    if isinstance(wrapped, Items):  # As it is now, since a list may be emptied later.
        wrapped = machine.make(Items, given.site, entries=wrapped.entries)
    copy.cells[WRAPPED] = wrapped
    return _collecting_gradients(copy, given)


@overlay.function("torch.as_tensor")
def _as_tensor(machine: Machine, callee: External, given: Call) -> Value | None:
    handler = _rewrap if isinstance(given.first, Items) else conversion
    return handler(machine, callee, given)


def _collecting_gradients(node: Node, given: Call) -> Node:
    if flag(given.keywords.get("requires_grad"), False) is not False:
        node.weight_owner = node
    return node


@overlay.function("torch.nn.Parameter torch.nn.parameter.Parameter")
def _parameter(machine: Machine, callee: External, given: Call) -> Value:
    if flag(given.get(1, "requires_grad"), True) is False:
        return machine.node(given.site, Op.PLAIN, Tensor)
    leaf = dataflow.leaf(machine, given.site)
    leaf.cells[WRAPPED] = given.first
    return leaf


@overlay.function("torch.distributions.[A-Z]*")
def _distribution(machine: Machine, callee: External, given: Call) -> Value:
    made = dataflow.derive(machine, given.site, Op.DISTRIBUTION, given.values, Distribution)
    # Logits and probabilities are normalised at once. A mean and a scale are only held.
    made.saves, made.may_save_nothing = True, "Categorical" not in callee.last
    return made


@overlay.method(Distribution, ANY)
def _draw(machine: Machine, distribution: Node, name: str, given: Call) -> Value:
    return operate(machine, name, given.with_first(distribution))


@overlay.method(Node, "detach")
def _detach(machine: Machine, node: Node, name: str, given: Call) -> Value:
    return dataflow.derive(machine, given.site, name, [node], Tensor, cut=Cut.DETACH)


@overlay.method(Node, "detach_")
def _detach_in_place(machine: Machine, node: Node, name: str, given: Call) -> Value:
    if node.origin.op == Op.WEIGHT:
        _emit_about(machine, Freeze, node, given.site, frozen=True)
    for write in dataflow.write_in_place(machine, given.site, node, []):
        write.detaches = True
    # Not `machine.change`: the facts read it after the run, and so after the trail is undone.
    node.origin.detached_at = node.origin.detached_at or machine.clock
    return node


@overlay.function("torch.Tensor.detach_ torch.detach_")
def _unbound_method(machine: Machine, callee: External, given: Call) -> Value:
    return calls.call_method(machine, given.first, callee.last, given.without_first())


@overlay.read(Node, "data")
def _data(machine: Machine, node: Node, name: str, site: Site) -> Value | None:
    if not has_history(node):
        return None
    if node.origin.op.startswith("<pack_"):  # A packed sequence's field, with its graph.
        return dataflow.derive(machine, site, "identity", [node], Tensor)
    data = dataflow.derive(machine, site, Op.DATA, [node], Tensor, cut=Cut.DETACH)
    data.whole = node.origin
    return data


@overlay.write(Node, "data")
def _set_data(machine: Machine, node: Node, name: str, value: Value, site: Site) -> Value | None:
    if (found := dataflow.subject_of(node)) is None:
        return NONE if isinstance(node, Tensor) else None  # It takes the values, and no graph.
    machine.emit(Overwrite, site, subject=found[0], partial=found[1], noticed=False)
    return NONE


@overlay.read(Node, "grad", "_grad")
def _gradient(machine: Machine, node: Node, name: str, site: Site) -> Value:
    _emit_about(machine, GradientRead, node, site)
    return machine.node(site, Op.GRADIENT, Tensor, whole=node.origin)


@overlay.write(Node, "grad", "_grad")
def _set_gradient(machine: Machine, node: Node, name: str, value: Value, site: Site) -> Value:
    _emit_about(machine, Zero, node, site)
    return NONE


@overlay.method(Node, CHANGE_IN_PLACE)
def _change_gradient(machine: Machine, node: Node, name: str, given: Call) -> Value | None:
    origin = node.origin
    while origin.op in (Op.DATA, "detach") and origin.parents:  # These share their storage.
        origin = origin.parents[0][1].origin
    if origin.op != Op.GRADIENT or origin.whole is None:
        return None
    if given.first == Const(0):
        _emit_about(machine, Zero, origin.whole, given.site)
    return node


@overlay.method(Node, "retain_grad", "register_hook", "register_post_accumulate_grad_hook")
def _keep_gradient(machine: Machine, node: Node, name: str, given: Call) -> Value:
    _emit_about(machine, GradientRead, node, given.site)
    machine.record(NeedsGraph, given.site, subject=node.origin)
    return machine.unknown(given.site)


def _emit_about(
    machine: Machine, kind: type[OnWeights], node: Node, site: Site, **fields: object
) -> None:
    subject, partial = dataflow.subject_of(node) or (node.origin, False)
    machine.emit(kind, site, subject=subject, partial=partial, **fields)


@overlay.read(Node, "requires_grad")
def _requires_grad(machine: Machine, node: Node, name: str, site: Site) -> Value:
    if dataflow.subject_of(node):
        return Const(True)
    return truth.boolean(machine, truth.unknown_test(machine, name, node.origin), site)


@overlay.write(Node, "requires_grad")
def _set_requires_grad(machine: Machine, node: Node, name: str, value: Value, site: Site) -> Value:
    _require_grad(machine, node, flag(value, False), site)
    return NONE


@overlay.method(Node, "requires_grad_")
def _requires_grad_method(machine: Machine, node: Node, name: str, given: Call) -> Value:
    _require_grad(machine, node, flag(given.get(0, "requires_grad"), True), given.site)
    return node


def _require_grad(machine: Machine, node: Node, wanted: bool | None, site: Site) -> None:
    origin = node.origin
    _emit_about(machine, Freeze, node, site, frozen=None if wanted is None else not wanted)
    if dataflow.subject_of(node) is None and origin.weight_owner is None and wanted is not False:
        if isinstance(origin, Tensor) or origin.cut:
            _make_leaf(origin, site, machine.clock)
        else:
            machine.emit(TreatedAsModel, site, subject=origin)


def _make_leaf(node: Node, site: Site, time: int) -> None:
    """If nothing behind it required a gradient, its history was never recorded."""
    here = Const(site)
    weights = (
        each
        for each in upstream([node], is_uncut)
        if each.weight_owner and getattr(each.cells.get(_MADE_LEAF_WHEN), "value", 0) < node.time
    )
    if not node.cut and all(each.cells.get(_MADE_LEAF_AT) == here for each in weights):
        node.cut = Cut.DISCRETE
    node.weight_owner, node.cells[_MADE_LEAF_AT] = node, here
    node.cells[_MADE_LEAF_WHEN] = Const(time)
