"""A fix that changes a signature finds its callers wherever an import can reach."""

import pytest

import autodiff_fix
from command_line import save

METER = """\
import tensorflow as tf

class Meter:
    @tf.function
    def measure(self, x):
        self.size = tf.norm(x)

    def show(self):
        self.measure(tf.ones(2))
        print(self.size + 1)

Meter().show()
"""
LAYOUTS = {
    "src": ("src/pack/meter.py", "tests/use.py", "pack.meter"),
    "a script further down": ("work/pack/meter.py", "work/runs/a/use.py", "pack.meter"),
    "a folder as a package": ("work/pack/meter.py", "other/use.py", "work.pack.meter"),
    "folders without Python files": ("deep/er/meter.py", "use.py", "deep.er.meter"),
    "a loose module": ("work/meter.py", "other/use.py", "work.meter"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_caller_elsewhere_is_changed_too(tmp_path, layout):
    module, user, dotted = LAYOUTS[layout]
    use = f"from {dotted} import Meter\n\nmeter = Meter()\nmeter.measure(x)\n"
    markers = ["pyproject.toml", "work/setup.py", "src/pack/__init__.py", "work/pack/__init__.py"]
    save(tmp_path, {module: METER, user: use, **dict.fromkeys(markers, "")})
    (finding,) = autodiff_fix.check_paths(tmp_path / module).findings
    assert {edit.path for edit in finding.fix.edits} == {tmp_path / module, tmp_path / user}


UNFOLLOWED_IMPORTS = {
    "sys.path": "import sys\nsys.path.append('../lib')\nfrom meter import Meter\n",
    "importlib": "import importlib\nMeter = importlib.import_module('meter').Meter\n",
}


@pytest.mark.parametrize("kind", UNFOLLOWED_IMPORTS)
def test_no_signature_changes_under_a_caller_whose_import_is_not_followed(tmp_path, kind):
    use = UNFOLLOWED_IMPORTS[kind] + "meter = Meter()\nmeter.measure(x)\n"
    save(tmp_path, {"pyproject.toml": "", "lib/meter.py": METER, "tools/use.py": use})
    (finding,) = autodiff_fix.check_paths(tmp_path).findings
    assert finding.fix is None


def test_a_layer_that_one_module_freezes_and_another_thaws_is_reported(tmp_path):
    model = """\
import keras
import tensorflow as tf

net = keras.layers.Dense(1)
net.trainable = False

@tf.function
def slopes(x):
    with tf.GradientTape() as tape:
        y = net(x)
    return tape.gradient(y, net.trainable_weights)
"""
    script = "from model import net, slopes\n\nslopes(x)\nnet.trainable = True\nslopes(x)\n"
    save(tmp_path, {"model.py": model, "run.py": script})
    assert [each.rule for each in autodiff_fix.check_paths(tmp_path).findings] == [
        "frozen-attribute"
    ]


TRAINING = """\
import torch

net = torch.nn.Linear(2, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
if {test}:
    for x in batches:
        net(x).sum().backward()
        opt.step()
"""


@pytest.mark.parametrize("test", ["True", '__name__ == "__main__"'])
def test_a_script_that_is_also_imported_keeps_its_findings(tmp_path, test):
    importer = "from train import net\n\nfor x in batches:\n    print(net(x))\n"
    save(tmp_path, {"train.py": TRAINING.format(test=test), "evaluate.py": importer})
    findings = autodiff_fix.check_paths(tmp_path).findings
    assert [(each.path.name, each.rule) for each in findings] == [("train.py", "cut-graph")]
