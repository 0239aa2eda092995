"""TensorFlow and Keras. Names are canonical: see `names.canonical`."""

from __future__ import annotations

from autodiff_fix.frameworks.meanings import Meaning, table, words

CALLS = table(
    {
        Meaning.TAPE: """
            tensorflow.GradientTape tensorflow.autodiff.GradientTape
            tensorflow.python.eager.backprop.GradientTape
        """,
        Meaning.FUNCTION: "tensorflow.function tensorflow.python.eager.def_function.function",
        Meaning.VARIABLE: "tensorflow.Variable keras.Variable keras.backend.variable",
        Meaning.INIT_SCOPE: "tensorflow.init_scope",
        Meaning.RUN_EAGERLY: """
            tensorflow.config.run_functions_eagerly
            tensorflow.config.experimental_run_functions_eagerly
        """,
        Meaning.CUSTOM_GRADIENT: "tensorflow.custom_gradient keras.ops.custom_gradient",
        Meaning.COND: "tensorflow.cond keras.ops.cond",
        Meaning.DETACH: """
            tensorflow.stop_gradient keras.ops.stop_gradient keras.backend.stop_gradient
        """,
        Meaning.CONVERT: """
            tensorflow.convert_to_tensor tensorflow.constant keras.ops.convert_to_tensor
        """,
        Meaning.CONSTANT: """
            tensorflow.zeros tensorflow.ones tensorflow.eye tensorflow.range tensorflow.linspace
            tensorflow.zeros_like tensorflow.ones_like tensorflow.random.normal
            tensorflow.random.uniform tensorflow.random.truncated_normal
        """,
        Meaning.HOST_ARRAY: "tensorflow.get_static_value",
        Meaning.IS_TENSOR: "tensorflow.is_tensor",
        Meaning.INPUT: "keras.Input keras.layers.Input keras.layers.InputLayer",
        Meaning.LAYER: "keras.Sequential keras.Model keras.models.Sequential keras.models.Model",
        Meaning.WRAPPER: """
            keras.mixed_precision.LossScaleOptimizer keras.optimizers.LossScaleOptimizer
        """,
        Meaning.HARMLESS: """
            tensorflow.print tensorflow.device tensorflow.name_scope tensorflow.TensorSpec
            tensorflow.control_dependencies tensorflow.random.set_seed keras.backend.clear_session
            tensorflow.executing_eagerly tensorflow.inside_function
        """,
        Meaning.FOREIGN: """
            tensorflow.while_loop tensorflow.map_fn tensorflow.scan tensorflow.vectorized_map
            tensorflow.py_function tensorflow.numpy_function
            tensorflow.recompute_grad tensorflow.gradients tensorflow.case tensorflow.switch_case
        """,
    }
)

CLASSES = (
    ("keras.optimizers.schedules.", Meaning.HARMLESS),
    ("keras.optimizers.", Meaning.OPTIMIZER),
    ("keras.layers.", Meaning.LAYER),
    ("keras.losses.", Meaning.LAYER),
    ("keras.metrics.", Meaning.METRIC),
    ("keras.initializers.", Meaning.HARMLESS),
    ("keras.regularizers.", Meaning.HARMLESS),
    ("tensorflow.distribute.", Meaning.HELPER),
)
FUNCTIONS = (
    ("tensorflow.summary.", Meaning.HARMLESS),
    ("tensorflow.debugging.", Meaning.HARMLESS),
    *(
        (prefix, Meaning.OPERATION)
        for prefix in words("""
            tensorflow.math. tensorflow.nn. tensorflow.linalg. tensorflow.image. tensorflow.signal.
            tensorflow.random. keras.ops. keras.backend. keras.losses. keras.activations.
            keras.layers.
        """)
    ),
)

TENSOR_TYPES = words("tensorflow.Tensor")
KERAS_BASES = words("Model Layer Sequential")
MODULE_BASES = words("Module")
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

TAPE_ARGUMENTS = ("persistent", "watch_accessed_variables")
LISTS_WATCHED_VARIABLES = "watched_variables"
TAPE_QUERIES = words("gradient jacobian batch_jacobian")
JACOBIAN_ARGUMENTS = (
    "target",
    "sources",
    "unconnected_gradients",
    "parallel_iterations",
    "experimental_use_pfor",
)
OPTIMIZER_ASKS_TAPE = words("minimize compute_gradients")
SCALES_LOSS = words("scale_loss get_scaled_loss")
OPTIMIZER_APPLIES = words("apply_gradients apply")
ASSIGNMENTS = words("assign assign_add assign_sub")
ALL_WEIGHTS = words("trainable_variables trainable_weights variables weights")
ONE_WEIGHT = words("kernel embeddings")
PREDICTS_ON_HOST = words("predict predict_on_batch")
RUNS_FUNCTION = words("run experimental_run_v2")
FINDS_LAYER = "get_layer"
DATASETS = "tensorflow.data."
LEAVES_DATASET = words("as_numpy_iterator cardinality reduce get_single_element")
MAKES_WEIGHT = words("add_weight add_variable")
# Arguments of `tf.Variable` that a plain tensor also takes.
CONSTANT_ARGUMENTS = words("dtype name")
