"""A term that is called a loss, and is computed from the prediction without a gradient."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff_fix.execution import operations
from autodiff_fix.execution.context import Frame, call_path
from autodiff_fix.execution.facts import Facts
from autodiff_fix.execution.graph import is_linear, is_uncut, upstream, wholes
from autodiff_fix.execution.values import Cut, Instance, Node, Number, Op
from autodiff_fix.findings import Note, Reference
from autodiff_fix.frameworks.common import hints
from autodiff_fix.frameworks.torch.facts.backward_paths import Pass
from autodiff_fix.frameworks.torch.facts.escapes import has_unfollowed_pass
from autodiff_fix.frameworks.torch.facts.optimizers import weights_of
from autodiff_fix.frameworks.torch.facts.passes import passes_of, passes_through
from autodiff_fix.frameworks.torch.facts.scalars import is_reduced
from autodiff_fix.index.grouping import grouped
from autodiff_fix.rules.records import Fault
from autodiff_fix.rules.torch.shared.passes import loss_name

_WEIGHTED_SUM = (Op.USE, Op.MERGE, "add", "mul", "div", "mean", "sum", "float", "tensor")
_REMEDIES = {
    Cut.DISCRETE: "compute it from the scores themselves, as a soft Dice loss does",
    Cut.NO_GRAD: "compute it with gradients on, and freeze the weights that are not to train",
}


def constant_terms_in(facts: Facts) -> Iterator[Fault]:
    plain = (
        each
        for each in passes_of(facts)
        if each.roots and each.is_for_training and not has_unfollowed_pass(facts, each.run)
    )
    for this, *_ in grouped(plain, lambda e: [(call_path(e.event), e.roots[0].site)]).values():
        loss = "this loss" if is_in_a_loss(this.roots[0].context.frame) else f"`{loss_name(this)}`"
        note = Note(this.event.site.span, "so this pass gets no gradient from it")
        for term in _constants_added(facts, this):
            cut = _mistaken_cut(facts, this, term)
            if cut and not _has_estimator(facts, this, cut):
                yield constant_fault(cut, f"a term of {loss}", note)


def constant_fault(cut: Node, subject: str, *notes: Note) -> Fault:
    assert cut.cut is not None
    return Fault(
        at=cut.site.span,
        message=f"{subject} trains nothing, since `{cut.site.text}` has no gradient",
        why="that is its only way to the weights, so it changes the value and no gradient.",
        label="the graph ends here",
        notes=notes,
        advice=_REMEDIES.get(
            cut.cut, "compute it from the tensor itself, with PyTorch's operations"
        ),
        reference=Reference.CONNECTED,
    )


def is_in_a_loss(frame: Frame) -> bool:
    makers = frame.receiver.of if isinstance(frame.receiver, Instance) else None, frame.function
    return any(each and hints.names_a_loss(getattr(each.node, "name", "")) for each in makers)


def _constants_added(facts: Facts, this: Pass) -> Iterator[Node]:
    """Not what is subtracted, which may be a baseline."""
    is_live = weights_of(facts).is_live

    def is_sum(node: Node) -> bool:
        return is_live(node) and is_linear(node, is_live) and node in this.sure

    for total in filter(is_sum, upstream(this.roots, is_sum)):
        parts = [each for _, each in total.parents] if total.op == "add" else []
        # Of the values that an operand may have, one with a graph shows that it is an option.
        options = {each.site for each in parts if is_live(each)}
        yield from (e for e in parts if e.site not in options and _is_called_a_loss(e, total))


def _is_called_a_loss(term: Node, total: Node) -> bool:
    callers = set(total.context.frame.stack())
    return any(
        hints.has_loss_in_name(each.site.code if each.op in (Op.USE, "tensor") else each.op)
        or (each.context.frame not in callers and is_in_a_loss(each.context.frame))
        for each in upstream([term], lambda node: node.op in _WEIGHTED_SUM)
    )


def _mistaken_cut(facts: Facts, this: Pass, term: Node) -> Node | None:
    """The first step without a gradient, on the way from what this pass trains to the term."""
    weights, rounds = weights_of(facts), this.event.context.iterations

    def is_new(node: Node) -> bool:
        return node.context.iterations[: len(rounds)] == rounds

    uncut = filter(is_uncut, upstream([term], lambda node: is_uncut(node) and is_new(node)))
    if any(_may_have_a_graph(each, is_new=is_new(each)) for each in uncut):
        return None
    behind = upstream([term], lambda node: is_new(node) and not weights.is_live(node))
    cuts = [each for each in reversed(behind) if each.cut and each.parents and is_new(each)]
    for cut in cuts:
        sources = [each for _, each in cut.parents if weights.is_live(each)]
        owners = {weights.owner_of(each) for each in upstream(sources, is_uncut)}
        if not owners.isdisjoint(this.weight_owners):
            is_finished = all(is_reduced(facts, each) for each in sources)
            if all(each.cut is Cut.DETACH for each in cuts):
                is_mistake = not (is_finished or _is_for_the_other_side(this, cut))
            else:
                is_mistake = _is_mistake(cuts, is_finished=is_finished)
            return cut if is_mistake and not _is_trained_apart(facts, this, sources) else None
    return None


def _may_have_a_graph(node: Node, *, is_new: bool) -> bool:
    if node.weight_owner or (node.op == Op.CALL and is_new):
        return True
    is_given = node.op in (Op.ARGUMENT, Op.UNDEFINED) or (node.op == Op.PART and not node.parents)
    names = (each.name for each in wholes(node) if isinstance(each, Node))
    return is_given and not any(map(hints.suggests_constant, names))


def _is_mistake(cuts: list[Node], *, is_finished: bool) -> bool:
    """A finished loss under `no_grad` is written on purpose."""
    first, kinds = cuts[0], {each.cut for each in cuts}
    if first.cut is Cut.DISCRETE:
        return first.op in operations.PICKS or first.op in operations.THRESHOLDS
    if first.cut is Cut.NO_GRAD:
        return not is_finished and any(each.weight_owner for each in cuts)
    return not kinds.isdisjoint((Cut.HOST, Cut.REWRAP)) and Cut.DISCRETE not in kinds


def _is_for_the_other_side(this: Pass, detach: Node) -> bool:
    """`mse(code.detach(), z)` is there to train what makes `z`, wherever that has a graph."""
    return any(
        each.cut is not Cut.DETACH and not isinstance(each, Number)
        for user in this.run.users_of(detach)
        if not hints.suggests_label(user.site.code.replace(detach.site.code, ""))
        for _, each in user.parents
        if each.origin is not detach
    )


def _is_trained_apart(facts: Facts, this: Pass, sources: list[Node]) -> bool:
    """Another pass starts there, or this one has the same loss with its graph."""
    is_live, through = weights_of(facts).is_live, passes_through(facts)
    parts = filter(is_live, upstream(sources, lambda node: is_linear(node, is_live)))
    return any(
        other.event.site != this.event.site or is_reduced(facts, part)
        for part in parts
        for other in through.get(part.origin, ())
    )


def _has_estimator(facts: Facts, this: Pass, cut: Node) -> bool:
    """The term gives the value, and another the gradient: by its score, or as a surrogate."""
    is_live = weights_of(facts).is_live
    live = list(filter(is_live, this.reach))
    products = (each for each in live if each.op in operations.PRODUCTS)
    factors = (each for node in products for _, each in node.parents if not is_live(each))
    taken = (each.parents[-1][1].origin for each in live if each.op == "sub")
    copies = (each for each in taken if each.cut in (Cut.DETACH, Cut.HOST) and each.parents)
    return cut in upstream(factors, lambda node: not is_live(node)) or any(
        each.parents[0][1].origin in this.reach for each in copies
    )
