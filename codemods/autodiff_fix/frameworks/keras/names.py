"""Keras's names, and what is known of them besides their handlers."""

from __future__ import annotations

import re

from autodiff_fix.index.vocabulary import Suspect, Trigger, Vocabulary, words

KERAS = "keras"
# The body of a method, up to the next one.
_IN_BODY = r"\((?:(?!\n *def )[\s\S])*?"
_IN_CALL = "def call" + _IN_BODY
_SETS_UP = "__init__|_?(?:build|make|create|get_|from_)"
_MAKER = r"\b(?:Dense|\w*Conv\dD\w*|\w+Normalization|Embedding|LSTM|GRU|MultiHeadAttention)\("
# Words in the name of a function that may make layers and apply them.
_OF_BLOCKS = "block|conv|dense|layer|mlp|module|unit|make|build|create"
# The start of what is assigned, which a formatter may have put on the next line.
_VALUE = r"(?:[^\n]*[(\[]\n)?[^\n]*"
VOCABULARY = Vocabulary(
    triggers=(
        Trigger("fit", beside=("compile",), is_called=True),
        Trigger("fit_generator", beside=("compile",), is_called=True),
        Trigger("minimize", beside=("optimizers",), is_called=True),
        Trigger("train_on_batch", beside=("compile",), is_called=True),
    ),
    packages=words("keras tf_keras"),
    usual_imports={"keras": "keras"},
    aliases=(
        (r"^(tensorflow(\.compat\.v[12]|\.python)?\.keras|tf_keras)\b", "keras"),
        (
            r"^tensorflow(?:\.compat\.v[12])?\.(optimizers|losses|metrics|initializers)\b",
            r"keras.\1",
        ),
        (r"^keras\.src\b", "keras"),
    ),
    star_exports={"keras": words("layers optimizers losses metrics")},
    suspects=(
        # `call`, or a method that it may use, makes weights.
        Suspect("call", _IN_CALL + r"\b(?:[Vv]ariable|add_weight)\("),
        Suspect("call", rf"def (?!{_SETS_UP})\w+{_IN_BODY}{_MAKER}"),
        Suspect("call", _IN_CALL + r"\s(\w+) = [\w.]*\b[A-Z]\w+\([\s\S]{0,400}?[ (]\1\("),
        Suspect("call", _IN_CALL + rf"[ (]\w*(?:{_OF_BLOCKS})\w*\("),
        Suspect("update_state", rf"def update_state{_IN_BODY}self\.\w+ \+?= "),
        # The method that makes a weight goes on to compute with it.
        Suspect("call", rf"self\.(\w+) = self\.add_weight{_IN_BODY}self\.\w+ = {_VALUE}self\.\1\b"),
        # `call` rebinds a weight, counts, or draws with Python or NumPy.
        Suspect(
            "call",
            r"self\.(\w+) = (?:self\.add_weight|tf\.Variable)\("
            r"[\s\S]*?\sdef [\s\S]*?self\.\1 [-+*]?= ",
        ),
        Suspect("call", _IN_CALL + r"self\.\w+ \+= 1\b"),
        Suspect("call", _IN_CALL + r"(?:np\.|numpy\.|[ (])random\.[a-z]"),
        # A callback assigns to a model or a layer.
        Suspect(
            "on_(?:epoch|batch|train_batch)_(?:begin|end)",
            r"Callback\b[\s\S]*?(?<!self)\.(?!stop_training|lr|learning_rate)\w+ [-+*/]?= ",
        ),
        # A layer is made and applied at once.
        Suspect("call", r"[ .][A-Z]\w+\([^\n]*\)\(\w"),
    ),
)
KERAS_BASES = words("Model Layer Sequential")
MAKES_LAYERS = re.compile(r"self\.add_weight\(|\bkeras\.layers\.[A-Z]")
LAYER_BASES = re.compile(r"keras\.layers\.(?:[a-z_]+\.)*([A-Z]\w*)")
METRIC_BASES = words("Metric Mean Sum MeanMetricWrapper MeanIoU AUC Precision Recall")
CALLBACK_HOOKS = (
    "on_epoch_begin",
    "on_train_batch_begin",
    "on_batch_begin",
    "on_train_batch_end",
    "on_batch_end",
    "on_epoch_end",
)
LAYERS_WITH_WEIGHTS = (
    "Dense",
    "EinsumDense",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvLSTM",
    "Separable",
    "Depthwise",
    "Embedding",
    "SimpleRNN",
    "GRU",
    "LSTM",
    "Bidirectional",
    "BatchNormalization",
    "LayerNormalization",
    "GroupNormalization",
    "PReLU",
    "MultiHeadAttention",
    "Model",
)
# Keras 3 keeps the random state of these in a variable.
LAYERS_WITH_SEED_STATE = ("Dropout", "SpatialDropout", "Gaussian", "AlphaDropout", "Random")
DECLARES_INPUT = words("input_shape input_dim batch_input_shape")
OPTIMIZERS_WITHOUT_SLOTS = words("SGD")
METRICS_THAT_ARE_LOSSES = words("""
    MeanSquaredError MeanAbsoluteError MeanAbsolutePercentageError MeanSquaredLogarithmicError
    BinaryCrossentropy CategoricalCrossentropy SparseCategoricalCrossentropy KLDivergence Poisson
    Hinge SquaredHinge CategoricalHinge
""")
