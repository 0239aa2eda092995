"""Spellings that no fixture can run: other libraries, other versions, and pasted fragments."""

from dataclasses import dataclass
from textwrap import indent

import pytest

import autodiff_fix
from command_line import TAPE, TAPE_FIXED, run, save


@dataclass(frozen=True)
class Spelling:
    """A faulty program, and the replacements that make it a correct one."""

    rule: str
    faulty: str
    repair: dict[str, str]
    is_the_only_repair: bool = True

    @property
    def correct(self) -> str:
        code = self.faulty
        for old, new in self.repair.items():
            assert code.count(old) == 1, old
            code = code.replace(old, new)
        return code


DETACH = {"disc(fake), zeros": "disc(fake.detach()), zeros"}
GAN_ROUND = """\
fake = {0}gen(noise)
gen_loss = bce({0}disc(fake), ones)
gen_opt.zero_grad()
{1}
gen_opt.step()
disc_loss = bce({0}disc(real), ones) + bce({0}disc(fake), zeros)
disc_opt.zero_grad()
{2}
disc_opt.step()
"""
GAN_SCRIPT = """\
import torch
from torch import nn
{imports}

gen, disc, bce = nn.Linear(4, 4), nn.Linear(4, 1), nn.BCEWithLogitsLoss()
gen_opt = torch.optim.Adam(gen.parameters())
disc_opt = torch.optim.Adam(disc.parameters())
ones, zeros = torch.ones(8, 1), torch.zeros(8, 1)
{set_up}
for real in torch.randn(5, 8, 4):
    noise = torch.randn(8, 4)
"""
LIGHTNING = """\
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce
import {module} as L


class Gan(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.gen, self.disc = nn.Linear(4, 4), nn.Linear(4, 1)

    def configure_optimizers(self):
        first = torch.optim.Adam(self.gen.parameters())
        second = torch.optim.Adam(self.disc.parameters())
        return {optimizers}

    def training_step(self, batch, batch_idx):
        real, noise, ones, zeros = batch
        gen_opt, disc_opt = self.optimizers()
"""


def gan_round(backward: str, owner: str = "") -> str:
    return GAN_ROUND.format(owner, backward.format("gen_loss"), backward.format("disc_loss"))


def gan_script(imports: str, set_up: str, backward: str = "{}.backward()") -> str:
    return GAN_SCRIPT.format(imports=imports, set_up=set_up) + indent(gan_round(backward), " " * 4)


def lightning(body: str, module: str = "lightning", optimizers: str = "first, second") -> str:
    return LIGHTNING.format(module=module, optimizers=optimizers) + indent(body, " " * 8)


MANUAL_ROUND = gan_round("self.manual_backward({})", "self.")
TOGGLED_ROUND = "self.toggle_optimizer(gen_opt)\n" + MANUAL_ROUND.replace(
    "gen_opt.step()\n",
    "gen_opt.step()\nself.untoggle_optimizer(gen_opt)\nself.toggle_optimizer(disc_opt)\n",
).replace("disc_opt.step()\n", "disc_opt.step()\nself.untoggle_optimizer(disc_opt)\n")
# With the generator switched off while it makes `fake`, there is no graph to share.
TOGGLED_OFF = """\
self.toggle_optimizer(disc_opt)
fake = self.gen(noise)
for _ in range(2):
    disc_opt.zero_grad()
    self.manual_backward(bce(self.disc(fake), zeros))
    disc_opt.step()
self.untoggle_optimizer(disc_opt)
"""
ACCELERATE = gan_script(
    "from accelerate import Accelerator",
    "accelerator = Accelerator()\n"
    "gen, disc, gen_opt, disc_opt = accelerator.prepare(gen, disc, gen_opt, disc_opt)",
    "accelerator.backward({})",
)
FABRIC = gan_script(
    "from lightning.fabric import Fabric",
    "fabric = Fabric()\ngen, gen_opt = fabric.setup(gen, gen_opt)\n"
    "disc, disc_opt = fabric.setup(disc, disc_opt)",
    "fabric.backward({})",
)
DISTRIBUTED = gan_script(
    "from torch.nn.parallel import DistributedDataParallel as DDP",
    "gen, disc = DDP(gen), DDP(disc)",
)

KERAS_STEP = """\
import tensorflow as tf
{imports}


class Gan(keras.Model):
    def __init__(self):
        super().__init__()
        self.gen, self.disc = keras.layers.Dense(4), keras.layers.Dense(1)
        self.gen_opt, self.disc_opt = keras.optimizers.Adam(), keras.optimizers.Adam()

    def train_step(self, noise):
        with tf.GradientTape() as tape:
            score = self.disc(self.gen(noise))
            gen_loss = -tf.reduce_mean(score)
            disc_loss = tf.reduce_mean(score)
        {gen}
        {disc}
        return {{"loss": gen_loss}}
"""
MINIMIZE = "self.{0}_opt.minimize({0}_loss, self.{0}.trainable_variables, tape=tape)"
GRADIENT = "{0}_grads = tape.gradient({0}_loss, self.{0}.trainable_variables)"
SPLIT = {"as tape": "as gen_tape, tf.GradientTape() as disc_tape"}
SPLIT_GRADIENTS = SPLIT | {
    f"tape.gradient({n}_loss": f"{n}_tape.gradient({n}_loss" for n in ("gen", "disc")
}
# A tape that is passed on is not split, and a local one is freed on return.
KEPT_FOR_BOTH = {"Tape()": "Tape(persistent=True)"}


def keras_step(imports: str, update: str) -> str:
    return KERAS_STEP.format(imports=imports, gen=update.format("gen"), disc=update.format("disc"))


PASTED_TAPE = """\
with tf.GradientTape() as tape:
    fake = generator(noise)
    gen_loss = generator_loss(discriminator(fake))
    disc_loss = discriminator_loss(discriminator(real), discriminator(fake))
gen_grads = tape.gradient(gen_loss, generator.trainable_variables)
disc_grads = tape.gradient(disc_loss, discriminator.trainable_variables)
"""
PASTED_ATTRIBUTE = """\
class Learner:
    @tf.function
    def measure(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.model(x))
        self.gradients = tape.gradient(loss, self.model.trainable_variables)

    @tf.function
    def update(self):
        self.optimizer.apply_gradients(zip(self.gradients, self.model.trainable_variables))

    def learn(self, x):
        self.measure(x)
        self.update()
"""
PASTED_GAN = """\
fake = generator(noise)
gen_opt.zero_grad()
gen_loss = criterion(discriminator(fake), ones)
gen_loss.backward()
disc_opt.zero_grad()
disc_loss = criterion(discriminator(torch.cat([real, fake])), labels)
disc_loss.backward()
"""
PASTED_WITH_EVAL = PASTED_GAN.replace("disc_opt.zero", "generator.eval()\ndisc_opt.zero")
PASTED_FUNCTION = """\
@tf.function
def train_step(model, optimizer, x):
    with tf.GradientTape() as tape:
        loss = loss_fn(model(x))
    grads = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(grads, model.trainable_variables))

for x in dataset:
    train_step(model_a, optimizer_a, x)
    train_step(model_b, optimizer_b, x)
"""
PASTED_MONTE_CARLO = """\
with tf.GradientTape() as tape:
    tape.watch(theta)
    surface = expensive_set_up(theta)
for _ in range(rounds):
    with tape:
        value = simulate(surface, tf.random.normal([100]))
    total += tape.gradient(value, theta)
"""
IN_CAT = {"real, fake": "real, fake.detach()"}

SPELLINGS = {
    "lightning": Spelling("second-backward", lightning(MANUAL_ROUND), DETACH),
    "pytorch-lightning-lists": Spelling(
        "second-backward",
        lightning(MANUAL_ROUND, "pytorch_lightning", "[first, second], []"),
        DETACH,
    ),
    "lightning-dictionaries": Spelling(
        "second-backward",
        lightning(MANUAL_ROUND, "lightning.pytorch", "{'optimizer': first}, {'optimizer': second}"),
        DETACH,
    ),
    "lightning-toggled": Spelling("second-backward", lightning(TOGGLED_ROUND), DETACH),
    "lightning-retained": Spelling(
        "retain-graph",
        lightning(MANUAL_ROUND)
        .replace("(gen_loss)", "(gen_loss, retain_graph=True)")
        .replace("disc(fake), zeros", "disc(fake.detach()), zeros"),
        {", retain_graph=True": ""},
    ),
    "accelerate": Spelling("second-backward", ACCELERATE, DETACH),
    "accelerate-keyword": Spelling(
        "second-backward", ACCELERATE.replace("backward(", "backward(loss="), DETACH
    ),
    "accelerate-total": Spelling(
        "graph-accumulation",
        ACCELERATE.replace("disc(fake), zeros", "disc(fake.detach()), zeros").replace(
            "for real", "total = 0\nfor real"
        )
        + "    total += disc_loss\nprint(total)\n",
        {"+= disc_loss": "+= disc_loss.detach()"},
    ),
    "fabric": Spelling("second-backward", FABRIC, DETACH),
    "distributed": Spelling("second-backward", DISTRIBUTED, DETACH),
    "tf-keras": Spelling(
        "tape-reuse", keras_step("import tf_keras as keras", GRADIENT), SPLIT_GRADIENTS
    ),
    "tf-keras-minimize": Spelling(
        "tape-reuse", keras_step("import tf_keras as keras", MINIMIZE), KEPT_FOR_BOTH
    ),
    "keras-2-minimize": Spelling(
        "tape-reuse", keras_step("from tensorflow import keras", MINIMIZE), KEPT_FOR_BOTH
    ),
    "pasted-tape": Spelling("tape-reuse", PASTED_TAPE, SPLIT_GRADIENTS),
    "pasted-tape-function": Spelling(
        "tape-reuse", "def step(real, noise):\n" + indent(PASTED_TAPE, " " * 4), SPLIT_GRADIENTS
    ),
    "pasted-attribute": Spelling(
        "leaked-tensor",
        PASTED_ATTRIBUTE,
        {
            "self.gradients = tape": "return tape",
            "update(self)": "update(self, gradients)",
            "zip(self.gradients": "zip(gradients",
            "self.measure(x)": "gradients = self.measure(x)",
            "self.update()": "self.update(gradients)",
        },
        is_the_only_repair=False,
    ),
    "pasted-gan-without-steps": Spelling("second-backward", PASTED_GAN, IN_CAT),
    "pasted-gan-with-slip": Spelling(
        "second-backward", PASTED_GAN.replace("[real, fake]", "real, fake"), IN_CAT
    ),
    "pasted-gan-with-eval": Spelling("second-backward", PASTED_WITH_EVAL, IN_CAT),
    "pasted-gan-retained": Spelling(
        "retain-graph",
        PASTED_GAN.replace("gen_loss.backward()", "gen_loss.backward(retain_graph=True)"),
        IN_CAT | {"retain_graph=True": ""},
    ),
    "pasted-function": Spelling(
        "shared-function",
        PASTED_FUNCTION,
        {
            "@tf.function\n": "",
            "for x": "step_a, step_b = tf.function(train_step), tf.function(train_step)\nfor x",
            "train_step(model_a": "step_a(model_a",
            "train_step(model_b": "step_b(model_b",
        },
        is_the_only_repair=False,
    ),
    "pasted-monte-carlo": Spelling(
        "tape-reentry",
        PASTED_MONTE_CARLO,
        {
            "Tape()": "Tape(persistent=True)",
            "with tape:": "with tf.GradientTape() as inner:\n        inner.watch(surface)",
            "(value, theta)": "(surface, theta, inner.gradient(value, surface))\ndel tape",
        },
        is_the_only_repair=False,
    ),
}
spellings = pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)


def rules(code: str, **choices) -> list[str]:
    result = autodiff_fix.check_code(code, **choices)
    assert not result.errors
    return [finding.rule for finding in result.findings]


@spellings
def test_fault_is_found_and_repaired(spelling):
    found = autodiff_fix.check_code(spelling.faulty).findings
    assert [(f.rule, f.fix and f.fix.safety) for f in found] == [(spelling.rule, "safe")]
    repaired = autodiff_fix.fix_code(spelling.faulty).code
    assert rules(repaired) == []
    if spelling.is_the_only_repair:
        assert repaired == spelling.correct


@spellings
def test_correct_form_has_no_finding(spelling):
    assert rules(spelling.correct) == []


def test_toggled_off_network_makes_no_graph():
    assert rules(lightning(TOGGLED_OFF)) == []
    untoggled = "".join(line for line in TOGGLED_OFF.splitlines(True) if "toggle" not in line)
    assert rules(lightning(untoggled)) == ["second-backward"]


def test_message_says_that_eval_stops_no_gradient():
    (finding,) = autodiff_fix.check_code(PASTED_WITH_EVAL).findings
    assert "eval()" in finding.message + finding.why
    (finding,) = autodiff_fix.check_code(PASTED_GAN).findings
    assert "eval()" not in finding.message + finding.why


# Only the weights of Keras 2 are variables that a tape can watch.
WATCHES_WEIGHTS = """\
import tensorflow as tf
from tensorflow import keras

model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
with tf.GradientTape() as tape:
    tape.watch(model.trainable_variables)
    loss = tf.reduce_sum(model(tf.ones([2, 4])))
print(tape.gradient(loss, model.trainable_variables))
"""
SETTING = "[tool.autodiff-fix]\nkeras-version = {}\n"
VERSIONS = {
    "default": ({}, 3),
    "setting": ({"pyproject.toml": SETTING.format(2)}, 2),
    "old-tensorflow": ({"requirements.txt": "numpy\ntensorflow==2.15.0\n"}, 2),
    "new-tensorflow": ({"requirements.txt": "tensorflow>=2.16\n"}, 3),
    "old-keras": ({"pyproject.toml": '[project]\ndependencies = ["keras>=2.9,<3"]\n'}, 2),
    "range-across-both": ({"requirements.txt": "tensorflow>=2.10\n"}, 3),
    "pin-in-a-comment": ({"requirements.txt": "# tensorflow==2.12\ntensorflow==2.18\n"}, 3),
    "pin-over-setting": (
        {"requirements.txt": "keras==3.4\n", "pyproject.toml": SETTING.format(2)},
        3,
    ),
    "import-over-pin": (
        {
            "requirements.txt": "tensorflow==2.18\n",
            "train.py": WATCHES_WEIGHTS.replace("from tensorflow import", "import tf_keras as"),
        },
        2,
    ),
}


@pytest.mark.parametrize(("files", "version"), VERSIONS.values(), ids=VERSIONS)
def test_keras_version(files, version, tmp_path):
    save(tmp_path, {"pyproject.toml": "", "train.py": WATCHES_WEIGHTS} | files)
    found = [finding.rule for finding in autodiff_fix.check_paths(tmp_path).findings]
    assert found == (["tape-scope"] if version == 3 else [])


@pytest.mark.parametrize(
    ("pin", "is_traced"),
    [("-gpu==1.15", False), (">=1.12,<2", False), (">=1.12", True), ("==2.3", True)],
)
def test_a_layer_alone_is_not_traced_under_tensorflow_1(pin, is_traced, tmp_path):
    layer = (
        "import tensorflow as tf\nclass Stateful(tf.keras.layers.Layer):\n"
        "    def call(self, x):\n        return x + tf.Variable(tf.zeros(2))\n"
    )
    files = {"pyproject.toml": "", "layers.py": layer, "requirements.txt": f"tensorflow{pin}\n"}
    found = [each.rule for each in autodiff_fix.check_paths(save(tmp_path, files)).findings]
    assert found == ["variable-in-function"] * is_traced


TWO_QUESTIONS = Spelling("tape-reuse", PASTED_TAPE, SPLIT_GRADIENTS)
MADE_PERSISTENT = PASTED_TAPE.replace("Tape()", "Tape(persistent=True)") + "del tape\n"
STRATEGIES = {
    "auto-splits": ("auto", PASTED_TAPE, TWO_QUESTIONS.correct),
    "split": ("split", PASTED_TAPE, TWO_QUESTIONS.correct),
    "persistent": ("persistent", PASTED_TAPE, MADE_PERSISTENT),
    "auto-in-a-loop": ("auto", TAPE, TAPE_FIXED),
    "persistent-in-a-loop": ("persistent", TAPE, TAPE_FIXED),
}


@pytest.mark.parametrize(("strategy", "code", "repaired"), STRATEGIES.values(), ids=STRATEGIES)
def test_tape_strategy(strategy, code, repaired, tmp_path):
    save(tmp_path, {"pyproject.toml": "", "train.py": code})
    assert run(tmp_path, "--write", "--tape-strategy", strategy).status == 0
    assert (tmp_path / "train.py").read_text() == repaired


def test_verbose_lists_a_tape_that_goes_out_of_sight(tmp_path):
    code = "from elsewhere import inspect\n" + TWO_QUESTIONS.correct + "inspect(gen_tape)\n"
    save(tmp_path, {"pyproject.toml": "", "train.py": code})
    place = f"train.py:{len(code.splitlines())}"
    assert place not in run(tmp_path).err
    assert any(
        place in line and "out of sight" in line
        for line in run(tmp_path, "--verbose").err.splitlines()
    )
