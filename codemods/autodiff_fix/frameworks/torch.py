"""PyTorch, and the libraries that run its backward pass for the user."""

from __future__ import annotations

from autodiff_fix.frameworks.meanings import Meaning, table, words

CALLS = table(
    {
        Meaning.BACKWARD: "torch.autograd.backward torch.Tensor.backward",
        Meaning.GRAD: "torch.autograd.grad",
        Meaning.NO_GRAD: "torch.no_grad torch.autograd.no_grad",
        Meaning.ENABLE_GRAD: "torch.enable_grad torch.autograd.enable_grad",
        Meaning.SET_GRAD: """
            torch.set_grad_enabled torch.autograd.set_grad_enabled torch.inference_mode
        """,
        Meaning.DETACH: "torch.detach torch.Tensor.detach",
        Meaning.PARAMETER: "torch.nn.Parameter torch.nn.parameter.Parameter",
        Meaning.REWRAP: """
            torch.tensor torch.Tensor torch.FloatTensor torch.DoubleTensor torch.cuda.FloatTensor
            torch.autograd.Variable torch.autograd.variable.Variable torch.from_numpy
        """,
        Meaning.CONVERT: "torch.as_tensor",
        Meaning.CONSTANT: """
            torch.zeros torch.ones torch.empty torch.full torch.eye torch.arange torch.linspace
            torch.rand torch.randn torch.randint torch.randperm torch.normal torch.LongTensor
            torch.zeros_like torch.ones_like torch.empty_like torch.full_like torch.rand_like
            torch.randn_like torch.randint_like
        """,
        Meaning.IS_TENSOR: "torch.is_tensor",
        Meaning.LAYER_LIST: """
            torch.nn.ModuleList torch.nn.ModuleDict torch.nn.ParameterList torch.nn.ParameterDict
        """,
        Meaning.WRAPPER: """
            torch.compile torch.jit.script torch.nn.DataParallel torch.nn.parallel.DataParallel
            torch.nn.parallel.DistributedDataParallel torch.nn.utils.spectral_norm
            torch.nn.parallel.distributed.DistributedDataParallel torch.nn.utils.weight_norm
            torch.nn.utils.parametrizations.spectral_norm
            torch.nn.utils.parametrizations.weight_norm
            torch.nn.SyncBatchNorm.convert_sync_batchnorm
        """,
        Meaning.CHECKPOINT: "torch.utils.checkpoint.checkpoint",
        Meaning.HELPER: """
            torch.amp.GradScaler torch.cuda.amp.GradScaler torch.GradScaler torch.cpu.amp.GradScaler
            accelerate.Accelerator lightning.Fabric lightning.fabric.Fabric lightning_fabric.Fabric
        """,
        Meaning.HARMLESS: """
            torch.device torch.manual_seed torch.save torch.autocast
            torch.nn.utils.clip_grad_norm_ torch.nn.utils.clip_grad_value_
            torch.nn.utils.clip_grad_norm torch.autograd.set_detect_anomaly
            torch.autograd.detect_anomaly
        """,
        Meaning.FOREIGN: "torch.load torch.vmap",
    }
)

# The first prefix that fits decides for the names that `CALLS` lacks.
CLASSES = (
    ("torch.optim.lr_scheduler.", Meaning.HARMLESS),
    ("torch.optim.swa_utils.", Meaning.FOREIGN),
    ("torch.optim.", Meaning.OPTIMIZER),
    ("torch.distributions.", Meaning.DISTRIBUTION),
    ("torch.nn.", Meaning.LAYER),
)
FUNCTIONS = (
    ("torch.nn.init.", Meaning.HARMLESS),
    ("torch.cuda.", Meaning.HARMLESS),
    ("torch.amp.", Meaning.HARMLESS),
    ("torch.backends.", Meaning.HARMLESS),
    ("torch.nn.functional.", Meaning.OPERATION),
    ("torch.linalg.", Meaning.OPERATION),
    ("torch.special.", Meaning.OPERATION),
    ("torch.fft.", Meaning.OPERATION),
    ("torch.distributions.", Meaning.OPERATION),
)

INVERTED_GRAD_SWITCHES = words("inference_mode")
TENSOR_TYPES = words("torch.Tensor torch.autograd.Variable torch.nn.Parameter")
MODEL_BASES = words("Module LightningModule Sequential ModuleList")
LIGHTNING_BASES = words("LightningModule")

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
LAYERS_THAT_SAVE_NOTHING = words("Identity Flatten Unflatten")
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

ALL_WEIGHTS = words("parameters named_parameters")
ONE_WEIGHT = words("weight bias")
OVERWRITES_WEIGHTS = words("load_state_dict")
DETACHES_IN_PLACE = "torch.Tensor.detach_"
IN_PLACE_OPTION = "inplace"
ADDS_FORWARD_HOOK = "register_forward_hook"
SUBMODULES = words("children modules")
HELPER_PREPARES = words("prepare setup setup_module setup_optimizers prepare_model unwrap_model")
HELPER_BACKWARD = words("backward manual_backward")


REPEATS_CLOSURE = words("LBFGS")
WEIGHT_SWITCHES = words("affine elementwise_affine")
CUSTOM_OPERATION_BASES = words("Function")
KEEPS_GRADIENT = words("retain_grad register_hook")
# Losses and operations that compare embeddings, none of which is a label.
COMPARES_EMBEDDINGS = ("triplet", "cosine", "contrastive", "pairwise", "margin", "cdist", "matmul")
