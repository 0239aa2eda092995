"""TensorFlow's names, and what is known of them besides their handlers."""

from __future__ import annotations

from autodiff_fix.index.vocabulary import Trigger, Vocabulary, words

TENSORFLOW = "tensorflow"
_DATASETS = ("tf.data", "tensorflow.data", ".data.Dataset.")
VOCABULARY = Vocabulary(
    triggers=(
        Trigger("GradientTape", beside=("tensorflow", "tf")),
        Trigger("gradient", is_called=True, is_step=True),
        Trigger("jacobian", is_called=True),
        Trigger("batch_jacobian", is_called=True),
        Trigger("function", beside=("tensorflow", "tf."), wraps=True),
        Trigger("map", beside=_DATASETS, is_called=True, is_local=True),
    ),
    packages=words("tensorflow"),
    usual_imports={"tf": "tensorflow", "tensorflow": "tensorflow"},
    aliases=((r"^tensorflow\.compat\.v[12]\b", "tensorflow"),),
    star_exports={
        "tensorflow": words("keras nn math random linalg data reduce_mean reduce_sum square matmul")
    },
    tensor_types=words("tensorflow.Tensor"),
    fixed_answers=words("executing_eagerly"),
)
MODULE_BASES = words("Module")
# Libraries whose functions compute with what they are given, on the caller's tape.
EXTENSIONS = ("tensorflow_probability.", "tensorflow_addons.")
# The cell of a variable that has the class which made it.
CONSTRUCTOR = "<constructor>"
# The cell of a metric's result that has the metric.
METRIC = "<metric>"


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
ALL_WEIGHTS = words("trainable_variables trainable_weights variables weights")
LEAVES_DATASET = words("as_numpy_iterator cardinality reduce get_single_element")
# Arguments of `tf.Variable` that a plain tensor also takes.
CONSTANT_ARGUMENTS = words("dtype name")
