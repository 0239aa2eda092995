"""PyTorch's names, and what is known of them besides their handlers."""

from __future__ import annotations

import re

from autodiff_fix.frameworks.torch.suspects import HOOKS, SUSPECTS
from autodiff_fix.index.vocabulary import Trigger, Vocabulary, words

TORCH = "torch"
VOCABULARY = Vocabulary(
    triggers=(
        Trigger("backward", is_step=True),
        # A step whose pass may have been left out.
        Trigger("zero_grad", beside=(".step()",), is_called=True, is_local=True),
        # The trainer that it loads has the rest.
        Trigger("import_module", beside=("torch.optim",), is_called=True, is_local=True),
        Trigger("grad", beside=("autograd",), is_called=True),
        # Inference that takes `eval()` for a way to switch gradients off.
        Trigger(
            "eval",
            beside=("torch",),
            is_called=True,
            unless=("_grad(", "inference_mode"),
            is_local=True,
        ),
    ),
    packages=words("torch"),
    usual_imports={
        "torch": "torch",
        "nn": "torch.nn",
        "F": "torch.nn.functional",
        "autograd": "torch.autograd",
    },
    star_exports={"torch": words("nn optim autograd cat stack")},
    tensor_types=words("torch.Tensor torch.autograd.Variable torch.nn.Parameter"),
    tensor_methods=words("detach backward item cpu cuda"),
    cutting_methods=words("detach item data"),
    updates=(".step()",),
    fixed_answers=words("is_available"),
    suspects=SUSPECTS,
    hooks=HOOKS,
)
# With these, `backward` is their own or the project's, and keeps its graph by other rules.
OTHER_AUTODIFF = re.compile(
    r"^\s*(?:import|from)\s+(?:mxnet|chainer|paddle|mindspore|jittor|megengine|oneflow|tinygrad|"
    r"nnabla|dynet|micrograd|caffe|cntk|singa|tensorflow)\b",
    re.MULTILINE,
)
FORWARD_METHODS = words("forward __call__")
MODEL_BASES = words("Module Sequential ModuleList ModuleDict ScriptModule")
MAKES_LAYERS = re.compile(r"super\([\s\S]*?self\.\w+ = [^\n]*\b(?:nn\.[A-Z]|Parameter\(|Linear\()")
LAYER_BASES = re.compile(
    r"torch\.nn\.(?:modules\.(?:\w+\.)?)?_?(?!Parameter|Module|Buffer|\w*Parallel)([A-Z]\w*)"
)

LAYERS_WITH_WEIGHTS = (
    "Linear",
    "Bilinear",
    "Lazy",
    "Conv",
    "Embedding",
    "RNN",
    "GRU",
    "LSTM",
    "BatchNorm",
    "SyncBatchNorm",
    "LayerNorm",
    "GroupNorm",
    "RMSNorm",
    "PReLU",
    "MultiheadAttention",
    "Transformer",
    "Module",
)
# What a layer returns, with one `0` for each tensor.
LAYER_RESULTS: dict[str, object] = {
    "LSTM": (0, (0, 0)),
    "GRU": (0, 0),
    "RNN": (0, 0),
    "LSTMCell": (0, 0),
    "MultiheadAttention": (0, 0),
}

# Positions of the arguments, for a call that passes them without their keywords.
BACKWARD_ARGUMENTS = ("tensors", "gradient", "retain_graph", "create_graph", "inputs")
GRAD_ARGUMENTS = ("outputs", "inputs", "grad_outputs", "retain_graph", "create_graph")

IN_PLACE_OPTION = "inplace"


REPEATS_CLOSURE = words("LBFGS")
WEIGHT_SWITCHES = words("affine elementwise_affine")
CUSTOM_OPERATION_BASES = words("Function")
# Losses and operations that compare embeddings, none of which is a label.
COMPARES_EMBEDDINGS = ("triplet", "cosine", "contrastive", "pairwise", "margin", "cdist", "matmul")
