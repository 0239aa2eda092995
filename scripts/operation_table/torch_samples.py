"""The calls by which PyTorch's operations are measured. A name may have several."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from operation_table.rows import Sample

IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn"
# All numbers lie between 0 and 1, where nearly every operation is defined.
FLOATS = {
    **dict.fromkeys("abc", (4, 3)),
    **dict.fromkeys("st", (3, 3)),
    **dict.fromkeys("uv", (3,)),
    **dict.fromkeys(("p", "q"), (2, 3, 3)),
    "image": (1, 3, 4, 4),
    "volume": (1, 3, 2, 2, 2),
    "grid": (1, 2, 2, 2),
    "kernel": (3, 3, 2, 2),
    "theta": (1, 2, 3),
}
INTEGERS = {
    "i": "torch.arange(12).reshape(4, 3) % 3",
    "j": "torch.tensor([0, 2, 1, 2])",
    "m": "torch.arange(12).reshape(4, 3) % 2 == 0",
}

_ACTIVATIONS = "relu relu6 elu selu celu leaky_relu hardtanh silu mish hardswish hardsigmoid"
_REDUCTIONS = """
    sum nansum mean nanmean prod norm std var max min amax amin median argmax argmin any all
    count_nonzero var_mean std_mean vector_norm
"""
_COMPARISONS = "eq ne lt le gt ge not_equal less less_equal greater greater_equal"
_LOSSES = """
    mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy kl_div poisson_nll_loss
    binary_cross_entropy_with_logits soft_margin_loss multilabel_soft_margin_loss
"""
# By their arguments. Each is tried in every namespace that has it, and in place.
_CALLS = {
    "a": f"""
        {_ACTIVATIONS} {_REDUCTIONS} abs absolute neg negative exp exp2 expm1 log log2 log10 log1p
        sqrt rsqrt square reciprocal sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh
        sinc erf erfc erfinv lgamma digamma sigmoid expit logit logsigmoid softplus
        softsign gelu tanhshrink hardshrink softshrink floor ceil round trunc frac sign sgn deg2rad
        rad2deg nan_to_num normalize clone contiguous flatten ravel squeeze t triu tril diag
        diagonal fliplr flipud float double half bfloat16 long int short byte bool detach isnan
        isneginf isposinf isreal signbit char histc matrix_rank
        isinf isfinite logical_not nonzero argwhere argsort sort bernoulli poisson dropout
        alpha_dropout gumbel_softmax zeros_like ones_like empty_like rand_like randn_like zero
        uniform normal exponential fft ifft rfft fft2 rfft2 fftshift pdist svd qr pinv cov real
    """,
    "a.t()": "contiguous flatten ravel",
    "a.double()": "float",
    "a, 0.5, False": "dropout",
    "a, 0.5, True": "alpha_dropout",
    "a, 1": f"""
        {_REDUCTIONS} softmax log_softmax softmin logsumexp cumsum cumprod cummax cummin
        logcumsumexp unsqueeze squeeze unbind sort argsort topk kthvalue mode multinomial roll diff
    """,
    "a, 2": "pow split chunk repeat_interleave full_like fill",
    "a, 2, 1": "norm",
    "torch.norm: a, 2": "norm",
    "Tensor.norm: a, 2": "norm",
    "a, 0.5": f"""
        {_COMPARISONS} add sub subtract mul multiply div divide true_divide pow remainder fmod
        clamp clip clamp_min clamp_max normal quantile
    """,
    "a, 0.3, 0.6": "clamp clip threshold",
    "a, b": f"""
        {_COMPARISONS} {_LOSSES} add sub subtract mul multiply div divide true_divide pow remainder
        fmod atan2 hypot maximum minimum max min logaddexp xlogy dist cdist cosine_similarity
        pairwise_distance linear logical_and logical_or logical_xor isclose view_as reshape_as
        expand_as type_as cross_entropy normal copy kron
    """,
    "a.t(), b": "reshape_as",
    "a, b.double()": "type_as",
    "a, torch.float32": "type",
    "a, torch.float64": "type",
    "a, b, c": "lerp addcmul addcdiv triplet_margin_loss gaussian_nll_loss",
    "a, b, 0.5": "lerp",
    "a, b, s": "addmm",
    "a, s": "matmul mm",
    "a, u": "matmul mv",
    "a, s, u": "linear",
    "a, (12,)": "view reshape new_zeros new_ones new_empty",
    "a.t(), (12,)": "reshape",
    "a, (2,), 1.0": "new_full",
    "a, [1.0]": "new_tensor",
    "a, (2, 4, 3)": "expand broadcast_to repeat tile",
    "a, (1, 0)": "permute flip",
    "a, 0, 1": "transpose swapaxes movedim select",
    "a, 0, 1, 2": "narrow",
    "a, 0, (2, 2)": "unflatten",
    "a, (3,)": "layer_norm rms_norm",
    "a, None, None, u, v, True": "batch_norm",
    "a, 1, i": "gather",
    "a, 1, i, b": "scatter scatter_add",
    "a, 1, i, 0.5": "scatter",
    "a, 0, j": "index_select",
    "a, 0, j, b": "index_add index_copy",
    "a, 0, j, 0.5": "index_fill",
    "a, j": "take nll_loss cross_entropy multi_margin_loss",
    "a, m": "masked_select",
    "a, m, 0.5": "masked_fill",
    "a, m, b": "masked_scatter",
    "a, 2, 0, 0.5": "renorm",
    "torch.where: m, a, b": "where",
    "Tensor.where: a, m, b": "where",
    "j, a": "embedding",
    "j": "one_hot bincount unique",
    "a, 2.0": "isin",
    "u, v": "dot inner outer cross searchsorted bucketize",
    "s": "trace inverse inv det matrix_exp eigh",
    "s + 3 * torch.eye(3)": "logdet",
    "s, t": "solve",
    "p, q": "bmm matmul conv1d",
    "s, q.permute(1, 2, 0)": "conv_transpose1d",
    "p, q, q * 2": "scaled_dot_product_attention",
    "p, 2": "max_pool1d avg_pool1d adaptive_avg_pool1d adaptive_max_pool1d",
    "[a, b]": "cat concat concatenate stack hstack vstack",
    "'ij,jk->ik', a, s": "einsum",
    "'ij->ji', a": "einsum",
    "image": "instance_norm dropout2d",
    "image, 0.5, False": "dropout2d",
    "image, 3": "group_norm",
    "image, 2": """
        max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d pixel_unshuffle glu
    """,
    "image, 1": "adaptive_avg_pool2d pixel_shuffle",
    "image, kernel": "conv2d conv_transpose2d",
    "image, grid, align_corners=False": "grid_sample",
    "theta, (1, 1, 2, 2), False": "affine_grid",
    "image, (1, 1, 1, 1)": "pad",
    "image, (1, 1, 1, 1), 'reflect'": "pad",
    "image, (1, 1, 1, 1), 'replicate'": "pad",
    "image, scale_factor=2": "interpolate",
    "image, scale_factor=2, mode='bilinear'": "interpolate",
    "image, scale_factor=2, mode='bicubic'": "interpolate",
    "image, size=3, mode='area'": "interpolate",
}
_NAMESPACES = {
    "torch": torch,
    "F": torch.nn.functional,
    "torch.linalg": torch.linalg,
    "torch.special": torch.special,
    "torch.fft": torch.fft,
}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "mod": "%"}
_SPELLED_OUT = {
    "slice": ("a[1:3]", "a[:, 0]", "a[0]", "a[..., None]"),
    "index": ("a[j]", "a[m]", "a[:, [0, 2]]", "a[torch.tensor(1)]"),
    "fill_diagonal_": ("s.fill_diagonal_(0.5)",),
    "index_put_": ("a.index_put_((j,), b)",),
    "T": ("a.T",),
    "mT": ("a.mT",),
}
_DISTRIBUTIONS = {
    "sample": ("Normal(a, b).sample()", "Categorical(logits=a).sample()"),
    "rsample": ("Normal(a, b).rsample()",),
    "log_prob": ("Normal(a, b).log_prob(c)", "Categorical(logits=a).log_prob(j)"),
    "entropy": ("Normal(a, b).entropy()", "Categorical(logits=a).entropy()"),
    "kl_divergence": ("kl_divergence(torch.distributions.Normal(a, b), standard)",),
}
_LAYERS = {
    "a": """
        Identity() Flatten() Unflatten(0,(2,2)) Linear(3,3) ReLU() ReLU6() ELU() SELU() CELU()
        LeakyReLU() PReLU() Hardtanh() SiLU() Mish() Hardswish() Hardsigmoid() GELU() Sigmoid()
        LogSigmoid() Tanh() Softplus() Softsign() Softmax(1) LogSoftmax(1) Dropout() LayerNorm(3)
        RMSNorm(3) BatchNorm1d(3) GRUCell(3,3) RNNCell(3,3)
    """,
    "a.t()": "Flatten(0)",
    "a, b": """
        MSELoss() L1Loss() SmoothL1Loss() HuberLoss() BCELoss() BCEWithLogitsLoss() KLDivLoss()
        CrossEntropyLoss() CosineSimilarity() PairwiseDistance() Bilinear(3,3,3)
    """,
    "a, b, c": "TripletMarginLoss()",
    "a, j": "CrossEntropyLoss() NLLLoss()",
    "j": "Embedding(3,3)",
    "p": "Conv1d(3,3,2) ConvTranspose1d(3,3,2) MaxPool1d(2) AvgPool1d(2) InstanceNorm1d(3)",
    "image": """
        Conv2d(3,3,2) ConvTranspose2d(3,3,2) BatchNorm2d(3) InstanceNorm2d(3) GroupNorm(1,3)
        MaxPool2d(2) AvgPool2d(2) AdaptiveAvgPool2d(1) AdaptiveAvgPool2d(2) AdaptiveMaxPool2d(2)
        Upsample(scale_factor=2) Upsample(scale_factor=2,mode='bilinear') PixelUnshuffle(2)
        ZeroPad2d(1) ReflectionPad2d(1) ReplicationPad2d(1) Dropout2d()
        Conv2d(3,3,3,padding=1,padding_mode='zeros')
    """,
    "volume": "Conv3d(3,3,2) BatchNorm3d(3) MaxPool3d(2)",
}
_WITH_INPLACE_OPTION = f"{_ACTIVATIONS} dropout dropout2d".split()


def samples() -> Iterator[Sample]:
    """Some spellings do not take these arguments. They raise `TypeError`, and do not count."""
    for arguments, names in _CALLS.items():
        for name in names.split():
            yield from _spellings(name, arguments)
    for name, sign in _OPERATORS.items():
        for left, right in (("a", "b"), ("a", "2.0"), ("2.0", "a")):
            yield Sample(name, f"{left} {sign} {right}")
    for name, codes in _SPELLED_OUT.items():
        yield from (Sample(name, code) for code in codes)
    for name, calls in _DISTRIBUTIONS.items():
        yield from (Sample(name, f"torch.distributions.{call}") for call in calls)
    for arguments, layers in _LAYERS.items():
        for layer in layers.split():
            name = layer.partition("(")[0]
            yield Sample(name, f"layer({arguments})", f"nn.{layer}")
            if name.startswith(("Dropout", "BatchNorm")):
                yield Sample(name, f"layer({arguments})", f"nn.{layer}.eval()")
            if name.lower() in (each.replace("_", "") for each in _WITH_INPLACE_OPTION):
                yield Sample(f"{name}_", f"layer({arguments})", f"nn.{name}(inplace=True)")


def _spellings(name: str, arguments: str) -> Iterator[Sample]:
    only, _, arguments = arguments.rpartition(": ")
    for prefix, namespace in _NAMESPACES.items():
        if callable(getattr(namespace, name, None)) and only in ("", f"{prefix}.{name}"):
            yield Sample(name, f"{prefix}.{name}({arguments})")
    receiver, _, rest = arguments.partition(", ")
    if only in ("", f"Tensor.{name}") and receiver[0].isalpha() and " " not in receiver:
        for method in (name, f"{name}_") if name != "detach" and "." not in receiver else (name,):
            if callable(getattr(torch.Tensor, method, None)):
                yield Sample(method, f"{receiver}.{method}({rest})")
    if name in _WITH_INPLACE_OPTION and not rest:
        yield Sample(f"{name}_", f"F.{name}({arguments}, inplace=True)")
