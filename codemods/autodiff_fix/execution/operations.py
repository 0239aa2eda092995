"""The operations that label the graph's nodes, by what they do to a gradient."""

from __future__ import annotations

from autodiff_fix.execution.measured import RESULT, TENSORFLOW, TORCH, Operation
from autodiff_fix.index.vocabulary import words

SUMS = words("add add_n sub subtract sum mean reduce_sum reduce_mean neg negative stack")
REDUCTIONS = words("sum mean norm")
SCALINGS = words("mul multiply div divide")
PRODUCTS = words("mul multiply")
LOG_PROBABILITIES = words("log_prob log_softmax log")

REARRANGEMENTS = words("""
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as
    expand_dims permute transpose t T mT contiguous clone narrow select slice split chunk unbind
    unstack cat concat concatenate hstack vstack repeat tile roll flip movedim swapaxes diag
    diagonal identity cast type type_as float double half bfloat16 pad cumsum ravel item_of
    broadcast_to triu tril real imag values set_item
""")

# What is known of a name alone. PyTorch's meaning wins, since only its tensors have methods.
KNOWN: dict[str, Operation] = {
    **TENSORFLOW,
    **TORCH,
    # These give no tensor, or are the analysis's own names.
    **{e: Operation(e, "integer", False, False, False) for e in words("allclose equal indices")},
    **{e: Operation(e, "yes", False, None, False) for e in words("identity values")},
    "set_item": Operation("set_item", "yes", False, True, False),
    "new": TORCH["new_empty"],
}

# These keep their result, and not their input.
SAVES_RESULT = frozenset(name for name, each in TORCH.items() if each.may_need == {RESULT})

PICKS = words("argmax argmin argsort")
THRESHOLDS = words("compare gt ge lt le greater less")
RETURNS_SEVERAL = words("split chunk unbind unstack sort svd qr eig eigh moments var_mean std_mean")


INTEGER = "integer"

# These give one tensor, never a list of them.
ONE_TENSOR = words("""
    range linspace zeros ones eye fill normal uniform stack concat reshape transpose matmul cast
    gather expand_dims squeeze
""")
COMPARISONS = words("compare equal not_equal less less_equal greater greater_equal")
