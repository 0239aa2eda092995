"""Framework behaviour that rules and repairs rely on. A failure here means a release changed it."""

import gc
import importlib
import weakref

import einops
import pytest

SECOND_PASS = "backward through the graph a second time"
VARIABLE_IN_TRACE = "only supports singleton tf.Variables|Creating variables on a non-first call"


# Imported on demand, so that collecting the suite stays quick.
@pytest.fixture(scope="module")
def tf():
    return importlib.import_module("tensorflow")


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def keras3(tf):
    keras = importlib.import_module("keras")
    if int(keras.__version__.split(".")[0]) < 3:
        pytest.skip("needs Keras 3")
    return keras


@pytest.fixture
def x(tf):
    return tf.Variable(3.0)


@pytest.fixture
def w(torch):
    return torch.tensor([3.0], requires_grad=True)


def squared_on_tape(tf, x, **options):
    with tf.GradientTape(**options) as tape:
        y = x * x
    return tape, y


def descend(tf, variable, optimizer):
    optimizer.apply_gradients([(tf.ones_like(variable), variable)])


class TestTapes:
    def test_what_build_computes_from_a_weight_is_on_no_later_tape(self, tf, keras3):
        class Gate(keras3.layers.Layer):
            def build(self, shape):
                self.raw = self.add_weight(shape=(2,))
                self.gate = tf.nn.sigmoid(self.raw)

            def call(self, x):
                return x * self.gate

        layer = Gate()
        layer(tf.ones(2))
        with tf.GradientTape() as tape:
            y = layer(tf.ones(2))
        assert tape.gradient(y, layer.trainable_weights) == [None]

    @pytest.mark.parametrize("method", ["gradient", "jacobian", "batch_jacobian"])
    def test_any_question_uses_the_tape_up(self, tf, method):
        x = tf.Variable([[3.0]])
        tape, y = squared_on_tape(tf, x)
        getattr(tape, method)(y, x)
        with pytest.raises(RuntimeError, match="non-persistent"):
            tape.gradient(y, x)

    def test_one_jacobian_without_pfor_needs_persistence(self, tf, x):
        tape, y = squared_on_tape(tf, x)
        with pytest.raises(RuntimeError, match="persistent=True"):
            tape.jacobian(y, x, experimental_use_pfor=False)

    def test_one_jacobian_with_parallel_iterations_needs_persistence(self, tf):
        x = tf.Variable([1.0, 2.0, 3.0])
        tape, y = squared_on_tape(tf, x)
        with pytest.raises(ValueError, match="vectorizing"):
            tape.jacobian(y, x, parallel_iterations=2)
        tape, y = squared_on_tape(tf, x, persistent=True)
        assert float(tf.linalg.trace(tape.jacobian(y, x, parallel_iterations=2))) == 12

    def test_two_tapes_share_one_forward_pass(self, tf, x):
        with tf.GradientTape() as first, tf.GradientTape() as second:
            y = x * x
            z = y * x
        assert (float(first.gradient(y, x)), float(second.gradient(z, x))) == (6, 27)

    @pytest.mark.parametrize(("persistent", "slope"), [(False, 9), (True, 27)])
    def test_spent_tape_forgets_shared_work(self, tf, x, persistent, slope):
        tape, shared = squared_on_tape(tf, x, persistent=persistent)
        tape.gradient(shared, x)
        with tape:
            z = shared * x
        assert float(tape.gradient(z, x)) == slope

    def test_spent_tape_forgets_what_it_watched(self, tf):
        c = tf.constant(3.0)
        with tf.GradientTape() as tape:
            tape.watch(c)
            y = c * c
        tape.gradient(y, c)
        with tape:
            y = c * c
        assert tape.gradient(y, c) is None

    def test_chain_rule_joins_tapes_when_one_shared_value_feeds_another(self, tf, x):
        with tf.GradientTape(persistent=True) as outer:
            square = x * x
            cube = square * x
        for _ in range(2):
            with tf.GradientTape() as inner:
                inner.watch([square, cube])
                y = x + square + cube
            direct, upstream = inner.gradient(y, (x, [square, cube]))
            shared = outer.gradient([square, cube], x, output_gradients=upstream)
            assert float(direct + shared) == 1 + 6 + 27

    def test_none_in_output_gradients_is_not_taken_for_zero(self, tf, x):
        tape, y = squared_on_tape(tf, x)
        with pytest.raises(ValueError, match="None"):
            tape.gradient([y], x, output_gradients=[None])

    def test_gradient_inside_the_block_stops_recording(self, tf, x):
        with tf.GradientTape() as tape:
            tape.gradient(x * x, x)
            later = x * x
        with tape:
            pass
        assert tape.gradient(later, x) is None

    def test_persistent_tape_is_stale_after_an_update(self, tf, x):
        tape, y = squared_on_tape(tf, x, persistent=True)
        x.assign(10.0)
        assert float(tape.gradient(y, x)) == 6

    def test_persistence_does_not_record_after_the_block(self, tf, x):
        tape, y = squared_on_tape(tf, x, persistent=True)
        assert tape.gradient(-y, x) is None

    def test_late_watch_works_only_where_the_operation_was_recorded_anyway(self, tf, x):
        c = tf.constant(2.0)
        with tf.GradientTape(persistent=True) as tape:
            with_variable, alone = c * x, c * c
            tape.watch(c)
        assert float(tape.gradient(with_variable, c)) == 3
        assert tape.gradient(alone, c) is None

    def test_assign_has_no_gradient(self, tf, x):
        state = tf.Variable(0.0)
        with tf.GradientTape() as tape:
            state.assign(x * x)
            y = 2 * state
        assert tape.gradient(y, x) is None

    def test_del_frees_a_persistent_tape_without_the_collector(self, tf, x):
        tape, y = squared_on_tape(tf, x, persistent=True)
        tape.gradient(y, x)
        alive = weakref.ref(tape)
        gc.disable()
        try:
            del tape
            assert alive() is None
        finally:
            gc.enable()

    def test_del_works_in_a_graph_loop(self, tf, x):
        @tf.function
        def total_slope():
            total = 0.0
            for _ in tf.range(2):
                tape, y = squared_on_tape(tf, x, persistent=True)
                total += tape.gradient(y, x)
                del tape
            return total

        assert float(total_slope()) == 12

    def test_branches_are_exclusive_only_for_a_python_condition(self, tf, x):
        @tf.function
        def slope(flip):
            tape, y = squared_on_tape(tf, x)
            if flip:
                return -tape.gradient(y, x)
            return tape.gradient(y, x)

        assert float(slope(True)) == -6
        with pytest.raises(RuntimeError, match="non-persistent"):
            slope(tf.constant(True))

    @pytest.mark.filterwarnings("ignore:__array__ implementation")
    def test_keras_3_weight_cannot_be_watched(self, tf, keras3):
        with tf.GradientTape() as tape, pytest.raises(ValueError, match="Passed in object"):
            tape.watch(keras3.Variable(1.0))

    def test_unconnected_keras_3_weight_cannot_get_zeros(self, tf, keras3, x):
        tape, y = squared_on_tape(tf, x)
        with pytest.raises(AttributeError, match="_type_enum"):
            tape.gradient(y, [keras3.Variable(1.0)], unconnected_gradients="zero")


class TestTracedFunctions:
    def test_tensor_that_leaves_a_trace_is_out_of_scope(self, tf, x):
        kept = []
        tf.function(lambda: kept.append(x * x), autograph=False)()
        with pytest.raises(TypeError, match="out of scope"):
            tf.function(lambda: kept[0] + 1, autograph=False)()

    @pytest.mark.parametrize("kind", ["number", "tensor", "variable"])
    def test_rebinding_what_a_trace_read_is_ignored(self, tf, kind):
        make = {"number": float, "tensor": tf.constant, "variable": tf.Variable}[kind]
        first = value = make(1.0)
        read = tf.function(lambda: tf.identity(value), autograph=False)
        read()
        value = make(2.0)
        assert float(read()) == float(first)

    def test_new_argument_breaks_an_input_signature(self, tf):
        with pytest.raises(TypeError, match="input_signature"):
            tf.function(lambda a, b: a + b, input_signature=[tf.TensorSpec([])])(1.0, 2.0)

    def test_optimizer_with_slots_needs_an_instance_of_its_own(self, tf, x):
        shared = tf.function(descend)
        shared(tf, x, tf.keras.optimizers.Adam())
        for still_shared in (shared, tf.function(shared)):
            with pytest.raises(ValueError, match=VARIABLE_IN_TRACE):
                still_shared(tf, x, tf.keras.optimizers.Adam())
        tf.function(descend)(tf, x, tf.keras.optimizers.Adam())

    def test_plain_sgd_may_share_an_instance(self, tf, x):
        shared = tf.function(descend)
        for _ in range(2):
            shared(tf, x, tf.keras.optimizers.SGD(1.0))
        assert float(x) == 1

    def test_decorated_method_has_an_instance_per_object(self, tf, x):
        class Trainer:
            def __init__(self):
                self.optimizer = tf.keras.optimizers.SGD(1.0, momentum=0.5)

            @tf.function
            def step(self):
                descend(tf, x, self.optimizer)

        for trainer in (Trainer(), Trainer()):
            trainer.step()
        assert float(x) == 1

    @pytest.mark.parametrize("kind", ["dropout", "metric", "optimizer"])
    def test_constructor_makes_variables(self, tf, keras3, kind):
        make = {
            "dropout": lambda: keras3.layers.Dropout(0.5),
            "metric": keras3.metrics.Mean,
            "optimizer": keras3.optimizers.SGD,
        }[kind]

        @tf.function(autograph=False)
        def step():
            make()

        with pytest.raises(ValueError, match=VARIABLE_IN_TRACE):
            step()

    def test_variable_is_no_drop_in_for_a_number(self, tf, x):
        with pytest.raises(RuntimeError, match="assign"):
            x *= 0.5
        history = [x]
        x.assign(1.0)
        assert float(history[0]) == 1
        with pytest.raises(tf.errors.InvalidArgumentError):
            x * tf.constant(1.0, tf.float64)

    def test_variable_has_no_number_format(self, tf, x):
        with pytest.raises(TypeError, match="format"):
            format(x, ".2f")

    def test_module_trains_a_variable_unless_told_not_to(self, tf):
        module = tf.Module()
        module.rate = tf.Variable(0.1)
        module.fixed_rate = tf.Variable(0.1, trainable=False)
        assert [id(variable) for variable in module.trainable_variables] == [id(module.rate)]


class TestTorch:
    def test_eval_cuts_nothing(self, torch):
        output = torch.nn.Linear(1, 1).eval()(torch.ones(1))
        output.backward()
        with pytest.raises(RuntimeError, match=SECOND_PASS):
            output.backward()

    def test_second_pass_is_silent_through_operations_that_save_nothing(self, torch, w):
        y = torch.cat([w + 1, w]).view(2, 1)[:1].sum()
        y.backward()
        y.backward()
        assert w.grad.item() == 2

    @pytest.mark.parametrize("flag", ["retain_graph", "create_graph"])
    def test_flag_retains_the_graph(self, torch, w, flag):
        y = w * w
        torch.autograd.grad(y, w, **{flag: True})
        y.backward()
        assert w.grad.item() == 6

    def test_pass_with_inputs_frees_only_what_it_goes_through(self, torch, w):
        head = torch.ones(1, requires_grad=True)
        shared = w * w
        (shared * head).backward(inputs=[head])
        assert w.grad is None
        shared.backward()
        assert w.grad.item() == 6

    def test_update_between_forward_and_backward_raises(self, torch, w):
        y = w * w
        with torch.no_grad():
            w -= 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward()

    def test_update_through_data_silently_changes_the_gradient(self, w):
        y = w * w
        w.data.sub_(1)
        y.backward()
        assert w.grad.item() == 4

    def test_update_of_a_weight_that_was_not_saved_is_silent(self, torch):
        layer = torch.nn.Linear(1, 1)
        y = layer(torch.ones(1, 1))
        with torch.no_grad():
            layer.weight += 1
        y.backward()
        assert layer.weight.grad.item() == 1

    @pytest.mark.parametrize(("split", "option"), [("chunk", 2), ("split", 1), ("unbind", 0)])
    def test_a_result_of_a_split_cannot_be_written(self, torch, split, option):
        first, _ = getattr(torch.ones(2, requires_grad=True) * 2, split)(option)
        with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
            first *= 2

    def test_einops_splits_and_reorders_axes_without_a_copy(self, torch):
        whole = torch.ones(4, 6, requires_grad=True).clone()
        part = einops.rearrange(whole.t().chunk(2)[1], "a (b c) -> c () a b", b=2)
        assert part._base is whole
        with pytest.raises(RuntimeError, match="is a view and is being modified"):
            part *= 2

    def test_detach_in_place_fails_on_a_view(self, w):
        with pytest.raises(RuntimeError, match="views in-place"):
            (w * w)[0].detach_()

    def test_total_keeps_a_graph_unless_detached(self, w):
        assert (0.0 + w * w).grad_fn is not None
        assert (0.0 + (w * w).detach()).grad_fn is None

    @pytest.mark.filterwarnings("ignore:Converting a tensor")
    def test_stack_keeps_graphs_and_tensor_drops_them(self, torch, w):
        losses = [(w * w).sum(), w.sum()]
        assert torch.stack(losses).requires_grad
        assert not torch.tensor(losses).requires_grad
