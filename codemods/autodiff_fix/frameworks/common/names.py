"""Names on which the frameworks agree."""

from __future__ import annotations

from autodiff_fix.execution.operations import (
    INTEGER,
    LOG_PROBABILITIES,
    REARRANGEMENTS,
    RETURNS_SEVERAL,
    SCALINGS,
    SUMS,
)
from autodiff_fix.index.vocabulary import Vocabulary, words

# TensorFlow operations that take a scalar tensor wherever they take a float.
TAKE_SCALAR_TENSORS = words("""
    multiply divide add subtract pow maximum minimum clip_by_norm clip_by_value
    clip_by_global_norm dropout normal
""")
RETURNS_INDICES = words("topk top_k mode kthvalue")
RETURNS_INDICES_ALONG_AXIS = words("max min median sort")
# The methods that give an unknown object away as a tensor.
TENSOR_METHODS = (
    SUMS
    | REARRANGEMENTS
    | SCALINGS
    | RETURNS_SEVERAL
    | RETURNS_INDICES_ALONG_AXIS
    | words("topk")
    | LOG_PROBABILITIES
    | words("""
        abs pow square sqrt rsqrt exp log1p log2 log10 sin cos tanh sigmoid relu softmax clamp clip
        clamp_min clamp_max norm std var prod matmul mm bmm dot gather masked_fill masked_select
        index_select logsumexp amax amin lerp where reciprocal repeat_interleave scatter entropy
        rsample sign round floor ceil argmax argmin argsort argwhere nonzero long int bool byte
        short eq ne lt le gt ge equal not_equal less less_equal greater greater_equal isnan isinf
        isfinite any all logical_and logical_or logical_not one_hot multinomial bernoulli
        acos addcdiv addcmul addmm asin atan atan2 cosh cumprod erf erfc erfinv exp2 expm1 fmod
        fliplr flipud index_add index_fill lgamma logaddexp logcumsumexp logical_xor maximum
        minimum mv nan_to_num nanmean nansum remainder scatter_add sinh tan true_divide
        categorical sample bincount unique count_nonzero allclose isclose new_zeros new_ones
        new_empty new_full new_tensor shape size rank
    """)
) - words("values indices new select")
# Methods and attributes that give the same tensor, or the same model.
KEEPS_IDENTITY = words("to cuda cpu xpu pin_memory share_memory read_value")
KEEPS_MODEL = words("float double half bfloat16 type")
TO_HOST_NUMBER = words("item tolist")
TO_HOST_ARRAY = words("numpy")
METADATA = words("""
    shape dtype device ndim is_cuda is_leaf grad_fn name size dim numel nelement get_shape
    element_size is_floating_point
""")
DTYPES = {
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "bool"), INTEGER),
    "float16": "float16",
    "half": "float16",
    "bfloat16": "bfloat16",
    "float32": "float32",
    "float64": "float64",
    "double": "float64",
}


OPTIMIZER_APPLIES = words("apply_gradients apply")


VOCABULARY = Vocabulary(usual_imports={"functools": "functools", "itertools": "itertools"})
# How the name of a function or class ends that gives what is trained on.
LOSS_ENDING = r"(?:loss|penalty|objective|elbo)(?:_fn|_func\w*)?"
