"""PyTorch's names, and what is known of them besides their handlers."""

from __future__ import annotations

import re

from autodiff_fix.index.vocabulary import Suspect, Trigger, Vocabulary, words

TORCH = "torch"
_SAVES_RESULT = r"(?:relu|sigmoid|tanh|softmax|act|\.exp|\.sqrt)"
_KEEPS_NO_RESULT = r"\w*(?:bn|norm|conv\d|linear|fc|proj|drop|emb)"
_IS_WRITTEN = r"(?:(?:\[[^\n]*\] [-+*/]?| [-+*/])= |\.\w+[a-z]_\()"
# Further down, an item of the attribute in the first group is called, or a loop goes over it.
_ITEMS_ARE_CALLED = r"[\s\S]{0,8000}?(?:self\.\1\[[^\n\]]*\]\(|\bin (?:\w+\()?self\.\1\b)"
VOCABULARY = Vocabulary(
    triggers=(
        Trigger("backward", is_step=True),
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
    tensor_methods=words("detach backward item"),
    cutting_methods=words("detach item data"),
    updates=(".step()",),
    fixed_answers=words("is_available"),
    suspects=(
        # The result of an activation, or of a block that may end in one, is overwritten.
        Suspect("forward", rf"{_SAVES_RESULT}\w*\([^\n]*\n(?:[^\n]*\n){{0,2}}? +\w+{_IS_WRITTEN}"),
        Suspect("forward", rf" (\w+) = self\.(?!{_KEEPS_NO_RESULT})[^\n]*\n+ +\1{_IS_WRITTEN}"),
        Suspect("forward", rf" (\w+) = [^\n]*{_SAVES_RESULT}\w*\([\s\S]{{0,400}}? \1{_IS_WRITTEN}"),
        # A tensor is written by item after some of it went into a call.
        Suspect("forward", r"\((\w+)\[[\s\S]{0,600}? \1\[[^\n]*\] [-+*/]?= "),
        Suspect("forward", r"Dropout\w*\([^\n]*inplace=True"),
        Suspect("forward", r" (\w+), [^\n]*\.(?:split|chunk|unbind)\([\s\S]{0,500}? \1 [-+*/]= "),
        Suspect("forward", r" (\w+) [*/]= [^\n]*\b\1\b"),
        # Layers go into a plain list or dict.
        Suspect("forward", r"self\.\w+ = (?:[\[{]|tuple\()\s*(?:[^\n\]]*?\bnn\.[A-Z]|[A-Z]\w*\()"),
        Suspect("forward", rf"self\.(\w+) = (?:\(?\s*[\[{{]|\(?[a-z_]+\)?\n){_ITEMS_ARE_CALLED}"),
        Suspect(
            "forward", r"self\.(\w+) = (?:\[\]|\{\})[\s\S]{0,3000}?self\.\1(?:\.append\(|\[.*\] = )"
        ),
        # A recurrent state is kept on `self`.
        Suspect("forward", r"self\.(\w+)\)? = self\.\w+\([^\n]*self\.\1\b"),
        Suspect("forward", r"Parameter\([^\n]*\)\.(?:to|cuda)\("),
        Suspect("forward", r"self\.\w+ = (?![^\n]*Parameter)[^\n]*\brandn?\([^\n]*requires_grad"),
        # A running statistic, and a loss that is made anew.
        Suspect("forward", r"self\.(?:running|moving)_\w+(?:\.\w+_\(| [+*]= | = [^\n]*self\.)"),
        Suspect("forward", r"class \w*Loss[\s\S]*?\b(?:[Tt]ensor|Variable)\(\[?[a-z_]*loss"),
        Suspect("forward", r"nn\.(?:Linear|Conv\dd)\([^\n]*\)\(\w"),
    ),
)
# With these, `backward` is their own or the project's, and keeps its graph by other rules.
OTHER_AUTODIFF = re.compile(
    r"^\s*(?:import|from)\s+(?:mxnet|chainer|paddle|mindspore|jittor|megengine|oneflow|tinygrad|"
    r"nnabla|dynet|micrograd|caffe|cntk|singa|tensorflow)\b",
    re.MULTILINE,
)
FORWARD_METHODS = words("forward __call__")
MODEL_BASES = words("Module Sequential ModuleList")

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
