"""The events that each framework's handlers record."""

from analysis.dumps import events

STEP = """
    import torch
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters())
"""


def test_a_torch_step():
    code = STEP + "    optimizer.zero_grad()\n    model(x).sum().backward()\n    optimizer.step()"
    assert events(code, "Zero", "Backward", "Step") == [
        "4 Zero subject=Optimizer@3",
        "5 Backward roots=[Tensor(sum)@5] loss=model(x).sum()",
        "6 Step optimizer=Optimizer@3",
    ]


def test_only_a_framework_makes_a_tensor():
    code = "import numpy, torch, mxnet\na = torch.ones(1)\nb = numpy.ones(1)\nc = mxnet.ones(1)"
    values = [line.partition("value=")[2] for line in events(code, "Write")]
    assert values == ["Tensor(ones)@2", "Array(ones)@3", "Unknown(call)@4"]


def test_accelerate_goes_backward_for_the_user():
    code = f"""{STEP}
    import accelerate
    helper = accelerate.Accelerator()
    model, optimizer = helper.prepare(model, optimizer)
    helper.backward(model(x))
    optimizer.step()
    """
    assert events(code, "Backward", "Step") == [
        "8 Backward roots=[Tensor(network)@8] loss=model(x)",
        "9 Step optimizer=Optimizer@3",
    ]


def test_lightning_hands_out_the_configured_optimizer():
    code = """
    import lightning, torch
    class Net(lightning.LightningModule):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())
        def training_step(self, loss):
            self.manual_backward(loss)
            self.optimizers().step()
    """
    assert events(code, "Backward", "Step") == [
        "6 Backward roots=[Unknown(plain)@5] loss=loss [iteration 0]",
        "7 Step optimizer=Optimizer@4 [iteration 0]",
        "6 Backward roots=[Unknown(plain)@5] loss=loss [iteration 1]",
        "7 Step optimizer=Optimizer@4 [iteration 1]",
    ]


def test_a_tape_in_a_trace():
    code = """
    import tensorflow as tf
    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
    """
    assert events(code, "Enter", "Watch") == [
        "4 Enter tape=Tape@4 [traced]",
        "5 Watch tape=Tape@4 watched=[Unknown(argument)@3] [traced]",
    ]


def test_keras_fit_traces_the_model_in_a_loop():
    code = "import keras\nmodel = keras.layers.Dense(1)\nmodel.compile()\nmodel.fit(x)"
    assert events(code, "Build") == [
        "4 Build subject=Layer@2 [iteration 0] [traced]",
        "4 Build subject=Layer@2 [iteration 1] [traced]",
    ]
