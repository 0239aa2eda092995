"""Tensor operations, by the last part of their name. The frameworks agree on most of these."""

from __future__ import annotations

from autodiff_fix.frameworks.meanings import words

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

# A second backward pass through these raises nothing, since they keep no tensor for it.
SAVES_NOTHING = SUMS | REARRANGEMENTS

# These keep their result, and not their input.
SAVES_RESULT = words("exp sigmoid tanh relu sqrt softmax log_softmax")

NOT_DIFFERENTIABLE = words("""
    argmax argmin argsort argwhere nonzero long int bool byte short eq ne lt le gt ge equal
    not_equal less less_equal greater greater_equal isnan isinf isfinite is_nan is_finite any all
    reduce_any reduce_all logical_and logical_or logical_not one_hot multinomial bernoulli
    categorical sample bincount unique count_nonzero allclose isclose searchsorted bucketize
    new_zeros new_ones new_empty new_full new indices shape size rank sequence_mask
""")

# TensorFlow operations that take a scalar tensor wherever they take a float.
TAKE_SCALAR_TENSORS = words("""
    multiply divide add subtract pow maximum minimum clip_by_norm clip_by_value
    clip_by_global_norm dropout normal
""")
PICKS = words("argmax argmin argsort")
RETURNS_SEVERAL = words("split chunk unbind unstack sort svd qr eig eigh moments var_mean std_mean")
RETURNS_INDICES = words("topk top_k mode kthvalue")
RETURNS_INDICES_ALONG_AXIS = words("max min median sort")

TENSOR_METHODS = (
    SAVES_NOTHING
    | SCALINGS
    | NOT_DIFFERENTIABLE
    | RETURNS_SEVERAL
    | RETURNS_INDICES_ALONG_AXIS
    | words("topk")
    | LOG_PROBABILITIES
    | words("""
        abs pow square sqrt rsqrt exp log1p log2 log10 sin cos tanh sigmoid relu softmax clamp clip
        clamp_min clamp_max norm std var prod matmul mm bmm dot gather masked_fill masked_select
        index_select logsumexp amax amin lerp where reciprocal repeat_interleave scatter entropy
        rsample sign round floor ceil
    """)
) - words("values indices new select")

# Methods and attributes that give the same tensor, or the same model.
KEEPS_IDENTITY = words("to cuda cpu xpu pin_memory share_memory read_value")
KEEPS_MODEL = words("float double half bfloat16 apply")

TO_HOST_NUMBER = words("item tolist")
TO_HOST_ARRAY = words("numpy")
METADATA = words("""
    shape dtype device ndim is_cuda is_leaf grad_fn name size dim numel nelement get_shape
    element_size is_floating_point
""")

INTEGER = "integer"
DTYPES = {
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "bool"), INTEGER),
    "float16": "float16",
    "half": "float16",
    "bfloat16": "bfloat16",
    "float32": "float32",
    "float64": "float64",
    "double": "float64",
}
